/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The workers of a domain.  The first exists from the start; others are made
 * on demand, up to FI_BRAID_WORKERS, and last as long as the domain.
 *
 * What they all read, such as address vectors and regions, is changed only with
 * all of them locked, so that a worker needs no further lock to read it.  Call
 * these functions without any worker's lock.
 */
#ifndef BRAID_WORKER_WORKERS_H
#define BRAID_WORKER_WORKERS_H

#include "util/params.h"
#include "worker/worker.h"

struct braid_workers {
	struct braid_worker *all[BRAID_MOST_WORKERS];
	atomic_size_t count;
	atomic_bool sleeps; /* the application has waited on a descriptor */
	_Atomic uint64_t surveyed_ms; /* see worker/help.c */

	struct braid_device *device;
	bool automatic, one_sided; /* for each worker */
	pthread_mutex_t lock; /* taken before any worker's */
	bool full; /* making one more has failed */
};

/* Zero the structure, and set `device` and the three flags. */
int braid_workers_open(struct braid_workers *workers);
void braid_workers_close(struct braid_workers *workers);

/*
 * With workers->lock: a worker that has no users, which may be a new one, or
 * else the one with the fewest.
 */
struct braid_worker *braid_workers_choose(struct braid_workers *workers);

/* These take workers->lock too. */
void braid_workers_lock(struct braid_workers *workers);
void braid_workers_unlock(struct braid_workers *workers);

static inline struct braid_worker *braid_workers_first(
	const struct braid_workers *workers)
{
	return workers->all[0];
}

#endif
