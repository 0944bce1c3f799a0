/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Granting and revoking a lock's bias. */
#include "util/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>

#include "util/log.h"

#define LEAST_PATIENCE 32
#define MOST_PATIENCE (1 << 20)
#define MOST_YIELDS 100
#define PAUSE_US 50

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

void braid_lock_init(struct braid_lock *lock, bool biased)
{
	*lock = (struct braid_lock){
		.bias = lock->biases,
		.biased =
			biased &&
			!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.patience = LEAST_PATIENCE,
		.biases[0].revoked = true,
	};
	lock->by_mutex = !lock->biased;
	if (biased && !lock->biased)
		braid_info(
			"data calls take a mutex, as membarrier fails here: %s",
			fi_strerror(errno));
}

/* Returns whether a barrier must follow before the mutex is unlocked. */
static bool revoke_bias(struct braid_lock *lock)
{
	struct braid_bias *bias = lock->bias;

	if (bias->revoked)
		return false;
	bias->revoked = true;
	return bias->thread != braid_thread_self();
}

/* Once the process is registered, only a lack of memory fails this. */
static BRAID_COLD void barrier(void)
{
	while (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) && errno == ENOMEM)
		sched_yield();
}

static bool is_entered(const struct braid_lock *lock)
{
	const struct braid_bias *bias = lock->bias;

	return bias->entered;
}

/* The thread may be in a long call, or have a lower priority than this one. */
static BRAID_COLD void await_exit(const struct braid_lock *lock)
{
	for (size_t turns = 0; is_entered(lock); turns++) {
		if (turns < MOST_YIELDS)
			sched_yield();
		else
			usleep(PAUSE_US);
	}
}

/* A bias stays revoked until a data call, so a run of these pays once. */
static BRAID_INLINE void seize(struct braid_lock *const *locks, size_t count)
{
	bool revoked = false;

	for (size_t i = 0; i < count; i++) {
		pthread_mutex_lock(&locks[i]->mutex);
		revoked |= revoke_bias(locks[i]);
	}
	if (revoked)
		barrier();
	for (size_t i = 0; i < count; i++) {
		if (braid_unlikely(is_entered(locks[i])))
			await_exit(locks[i]);
		locks[i]->by_mutex = true;
	}
}

void braid_lock_seize_all(struct braid_lock *const *locks, size_t count)
{
	seize(locks, count);
}

void braid_lock_seize(struct braid_lock *lock)
{
	seize(&lock, 1);
}

bool braid_lock_try_seize(struct braid_lock *lock, bool revokes)
{
	const struct braid_bias *bias = lock->bias;

	if (bias->entered || !(revokes || bias->revoked) ||
	    pthread_mutex_trylock(&lock->mutex))
		return false;
	if (revoke_bias(lock))
		barrier();
	if (is_entered(lock)) {
		pthread_mutex_unlock(&lock->mutex);
		return false;
	}
	lock->by_mutex = true;
	return true;
}

/* NULL if too many threads have had one. */
static struct braid_bias *bias_of(struct braid_lock *lock, uintptr_t thread)
{
	for (size_t i = 1; i < BRAID_BIASES; i++) {
		if (!lock->biases[i].thread)
			lock->biases[i].thread = thread;
		if (lock->biases[i].thread == thread)
			return &lock->biases[i];
	}
	return NULL;
}

/* Each time that a thread loses the bias to another, it is harder to get. */
static bool earns_bias(struct braid_lock *lock, uintptr_t thread)
{
	if (lock->last && lock->last != thread) {
		if (!lock->calls_left)
			lock->patience =
				braid_min(2 * lock->patience, MOST_PATIENCE);
		lock->calls_left = lock->patience;
	}
	lock->last = thread;
	return !lock->calls_left || !--lock->calls_left;
}

void braid_lock_contend(struct braid_lock *lock)
{
	uintptr_t self = braid_thread_self();
	struct braid_bias *bias;

	seize(&lock, 1);
	if (!earns_bias(lock, self))
		return;
	bias = bias_of(lock, self);
	if (!bias) {
		lock->calls_left = MOST_PATIENCE;
		return;
	}
	bias->entered = true;
	bias->revoked = false;
	lock->bias = bias;
	lock->by_mutex = false;
	pthread_mutex_unlock(&lock->mutex);
}
