/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A lock with two kinds of user.  Data calls *enter* it, and all others *seize*
 * it.  It is a mutex, but can be *biased* to the thread that keeps entering it.
 * That thread enters with a store and a few loads, and any other pays for both
 * sides with a membarrier(2).  Threads that take turns are left with the mutex.
 */
#ifndef BRAID_UTIL_LOCK_H
#define BRAID_UTIL_LOCK_H

#include <pthread.h>

#include "util/base.h"

#define BRAID_BIASES 64

/* It never passes to another thread, as a late store would then mislead. */
struct braid_bias {
	uintptr_t thread;
	atomic_bool entered; /* the thread is inside, without the mutex */
	atomic_bool revoked;
};

struct braid_lock {
	struct braid_bias *_Atomic bias; /* all others are revoked */
	bool biased; /* it may ever be */
	bool by_mutex; /* whoever is inside has the mutex */
	pthread_mutex_t mutex;

	/* Under the mutex. */
	uintptr_t last; /* the thread of the latest data call */
	size_t calls_left; /* until that thread gets the bias */
	size_t patience; /* the calls that the next thread will need */
	struct braid_bias biases[BRAID_BIASES]; /* the first is nobody's */
};

/* Differs between live threads, and is a multiple of 8 other than 0. */
static BRAID_INLINE uintptr_t braid_thread_self(void)
{
#if defined(__x86_64__)
	uintptr_t self;

	__asm__("mov %%fs:0, %0" : "=r"(self));
	return self;
#elif defined(__aarch64__)
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

/* The lock is left unbiased where the kernel has no membarrier(2). */
void braid_lock_init(struct braid_lock *lock, bool biased);

/* Any thread.  Several locks are taken in order, and share one membarrier. */
void braid_lock_seize(struct braid_lock *lock);
void braid_lock_seize_all(struct braid_lock *const *locks, size_t count);

/* Never waits.  Without `revokes`, it also fails if a thread has the bias. */
bool braid_lock_try_seize(struct braid_lock *lock, bool revokes);

/* Any thread.  Whether seizing would now take the bias from a thread. */
static inline bool braid_lock_is_lent(const struct braid_lock *lock)
{
	const struct braid_bias *bias = lock->bias;

	return !bias->revoked;
}

/* For one that has seized it, and will be back within so many data calls. */
static inline void braid_lock_withhold(struct braid_lock *lock, size_t calls)
{
	lock->calls_left = calls;
}

/* Enters a biased lock for a thread that does not have the bias. */
void braid_lock_contend(struct braid_lock *lock);

/* gcc spends an instruction on an atomic load, which x86 does not need. */
static BRAID_INLINE bool braid_bias_is_revoked(const struct braid_bias *bias)
{
#if defined(__x86_64__) && defined(__GCC_ASM_FLAG_OUTPUTS__) &&                \
	!defined(__SANITIZE_THREAD__) && !defined(__clang__)
	bool revoked;

	__asm__ volatile("cmpb $0, %1"
			 : "=@ccne"(revoked)
			 : "m"(bias->revoked)
			 : "memory");
	return revoked;
#else
	return atomic_load_explicit(&bias->revoked, memory_order_acquire);
#endif
}

/*
 * Enters by the bias, and returns that, or NULL.  braid_lock_enter() may follow
 * in either case.
 */
static BRAID_INLINE struct braid_bias *braid_lock_try(struct braid_lock *lock)
{
	struct braid_bias *bias =
		atomic_load_explicit(&lock->bias, memory_order_acquire);

	/* This spares the caller a test of the result. */
	if (!bias)
		__builtin_unreachable();
	if (braid_unlikely(bias->thread != braid_thread_self()))
		return NULL;
	atomic_store_explicit(&bias->entered, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (braid_likely(!braid_bias_is_revoked(bias)))
		return bias;
	atomic_store_explicit(&bias->entered, false, memory_order_release);
	return NULL;
}

/* Ends a try that has succeeded. */
static BRAID_INLINE void braid_bias_exit(struct braid_bias *bias)
{
	atomic_store_explicit(&bias->entered, false, memory_order_release);
}

static BRAID_INLINE void braid_lock_enter(struct braid_lock *lock)
{
	if (!lock->biased)
		pthread_mutex_lock(&lock->mutex);
	else if (braid_unlikely(!braid_lock_try(lock)))
		braid_lock_contend(lock);
}

/* Ends any way of taking the lock. */
static BRAID_INLINE void braid_lock_leave(struct braid_lock *lock)
{
	if (!lock->by_mutex) {
		braid_bias_exit(atomic_load_explicit(&lock->bias,
						     memory_order_relaxed));
		return;
	}
	lock->by_mutex = !lock->biased;
	pthread_mutex_unlock(&lock->mutex);
}

#endif
