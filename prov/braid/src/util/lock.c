/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Revoking and restoring a lock's bias. */
#include "util/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>

#include "util/log.h"

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

void braid_lock_init(struct braid_lock *lock, bool biased)
{
	*lock = (struct braid_lock){
		.biased =
			biased &&
			!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	if (biased && !lock->biased)
		braid_info(
			"data calls take a mutex, as membarrier fails here: %s",
			fi_strerror(errno));
}

/* The bias stays revoked until a data call, so a run of these pays once. */
void braid_lock_seize(struct braid_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	if (!lock->biased || atomic_exchange(&lock->revoked, true))
		return;

	/* Once the process is registered, only a lack of memory fails this. */
	while (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) && errno == ENOMEM)
		sched_yield();
	while (lock->entered)
		sched_yield();
}

void braid_lock_restore_bias(struct braid_lock *lock)
{
	braid_lock_exit(lock);
	pthread_mutex_lock(&lock->mutex);
	lock->entered = true;
	lock->revoked = false;
	pthread_mutex_unlock(&lock->mutex);
}
