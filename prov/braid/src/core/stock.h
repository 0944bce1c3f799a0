/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A stock is a pool of work requests.  Each object is on a queue at most once
 * and owns an entry of the hardware CQ for as long as it exists, so the CQ
 * cannot overrun and posting has nothing to count.
 */
#ifndef BRAID_CORE_STOCK_H
#define BRAID_CORE_STOCK_H

#include "core/progress.h"
#include "util/pool.h"

struct braid_stock;

struct braid_stock_kind {
	const char *what;
	size_t per_slab;
	enum braid_budget budget; /* BRAID_BUDGETS: takes no CQ entries */
	bool registered; /* objects hold bytes that the device reads or writes
			  */

	/* Prepares a zeroed object, once. */
	void (*init)(struct braid_stock *stock, void *object, uint32_t lkey);
};

struct braid_stock {
	struct braid_pool pool;
	const struct braid_stock_kind *kind;
	struct braid_domain *domain;
	size_t count, limit;
	bool warned;
};

/* The limit is rounded up to whole slabs. */
void braid_stock_init(struct braid_stock *stock,
		      const struct braid_stock_kind *kind,
		      struct braid_domain *domain, size_t size, size_t limit);
void braid_stock_fini(struct braid_stock *stock);

/* -FI_EAGAIN if it may not grow and has objects that will come back. */
int braid_stock_grow(struct braid_stock *stock);

static inline size_t braid_stock_round(const struct braid_stock_kind *kind,
				       size_t limit)
{
	return (limit + kind->per_slab - 1) / kind->per_slab * kind->per_slab;
}

static inline void *braid_stock_get(struct braid_stock *stock)
{
	if (braid_unlikely(!stock->pool.free) &&
	    (braid_stock_grow(stock) || !stock->pool.free))
		return NULL;
	return braid_pool_pop(&stock->pool);
}

static inline void braid_stock_put(struct braid_stock *stock, void *object)
{
	braid_pool_put(&stock->pool, object);
}

#endif
