/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A lock with two kinds of user.  Data calls *enter* it, and all others *seize*
 * it.  If the application makes its data calls one at a time, the lock is
 * *biased*: entering is then a store and a load, and whoever seizes pays for
 * both sides with a membarrier(2).  Otherwise it is a plain mutex.
 */
#ifndef BRAID_UTIL_LOCK_H
#define BRAID_UTIL_LOCK_H

#include <pthread.h>

#include "util/base.h"

struct braid_lock {
	atomic_bool entered; /* a data call is inside, without the mutex */
	atomic_bool revoked; /* the next data call must wait for the mutex */
	bool biased;
	pthread_mutex_t mutex;
};

/* The lock is left unbiased where the kernel has no membarrier(2). */
void braid_lock_init(struct braid_lock *lock, bool biased);

/* Any thread.  Unlocking the mutex ends it. */
void braid_lock_seize(struct braid_lock *lock);

/* Waits out whoever has seized a biased lock, and enters it. */
BRAID_COLD void braid_lock_restore_bias(struct braid_lock *lock);

/* For a biased lock.  Whatever it returns, braid_lock_enter() may follow. */
static BRAID_INLINE bool braid_lock_try(struct braid_lock *lock)
{
	atomic_store_explicit(&lock->entered, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	return braid_likely(
		!atomic_load_explicit(&lock->revoked, memory_order_acquire));
}

/* Ends a try that has succeeded. */
static BRAID_INLINE void braid_lock_exit(struct braid_lock *lock)
{
	atomic_store_explicit(&lock->entered, false, memory_order_release);
}

static BRAID_INLINE void braid_lock_enter(struct braid_lock *lock)
{
	if (!lock->biased)
		pthread_mutex_lock(&lock->mutex);
	else if (!braid_lock_try(lock))
		braid_lock_restore_bias(lock);
}

static BRAID_INLINE void braid_lock_leave(struct braid_lock *lock)
{
	if (lock->biased)
		braid_lock_exit(lock);
	else
		pthread_mutex_unlock(&lock->mutex);
}

#endif
