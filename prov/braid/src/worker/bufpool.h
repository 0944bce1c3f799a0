/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A buffer pool is a pool of work requests.  Each object is on a queue at most
 * once and owns an entry of the hardware CQ for as long as it exists, so the CQ
 * cannot overrun and posting has nothing to count.
 */
#ifndef BRAID_WORKER_BUFPOOL_H
#define BRAID_WORKER_BUFPOOL_H

#include "util/pool.h"
#include "worker/worker.h"

struct braid_bufpool;

struct braid_bufpool_kind {
	const char *what;
	size_t per_slab;
	enum braid_budget budget; /* BRAID_BUDGETS: takes no CQ entries */
	bool registered; /* the device reads or writes the objects */

	/* Prepares a zeroed object, once. */
	void (*init)(struct braid_bufpool *bufpool, void *object,
		     uint32_t lkey);
};

struct braid_bufpool {
	struct braid_pool pool;
	const struct braid_bufpool_kind *kind;
	struct braid_worker *worker;
	size_t count, limit;
	bool warned;
};

/* The limit is rounded up to whole slabs. */
void braid_bufpool_init(struct braid_bufpool *bufpool,
			const struct braid_bufpool_kind *kind,
			struct braid_worker *worker, size_t size, size_t limit);
void braid_bufpool_fini(struct braid_bufpool *bufpool);

/* -FI_EAGAIN if it may not grow and has objects that will come back. */
int braid_bufpool_grow(struct braid_bufpool *bufpool);

static inline size_t braid_bufpool_round(const struct braid_bufpool_kind *kind,
					 size_t limit)
{
	return (limit + kind->per_slab - 1) / kind->per_slab * kind->per_slab;
}

static inline void *braid_bufpool_get(struct braid_bufpool *bufpool)
{
	if (braid_unlikely(!bufpool->pool.free) &&
	    (braid_bufpool_grow(bufpool) || !bufpool->pool.free))
		return NULL;
	return braid_pool_pop(&bufpool->pool);
}

static inline void braid_bufpool_put(struct braid_bufpool *bufpool,
				     void *object)
{
	braid_pool_put(&bufpool->pool, object);
}

#endif
