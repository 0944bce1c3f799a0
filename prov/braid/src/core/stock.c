/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Grows a stock by registered slabs, against the hardware CQ's budgets. */
#include "core/stock.h"

#include "core/cache.h"

static int prepare(struct braid_pool *pool, void *objects, void **handle)
{
	struct braid_stock *stock =
		container_of(pool, struct braid_stock, pool);
	struct braid_domain *domain = stock->domain;
	struct ibv_mr *mr = NULL;

	if (stock->kind->registered) {
		mr = braid_cache_register(domain, objects,
					  pool->size * pool->per_slab,
					  IBV_ACCESS_LOCAL_WRITE);
		if (!mr)
			return stock->warned
				       ? -FI_ENOMEM
				       : braid_domain_refuse(domain,
							     stock->kind->what);
	}
	for (size_t i = 0; i < pool->per_slab; i++)
		stock->kind->init(stock, (char *)objects + i * pool->size,
				  mr ? mr->lkey : 0);
	*handle = mr;
	return 0;
}

static void retire(void *mr)
{
	if (mr)
		ibv_dereg_mr(mr);
}

static const struct braid_pool_ops pool_ops = { prepare, retire };

void braid_stock_init(struct braid_stock *stock,
		      const struct braid_stock_kind *kind,
		      struct braid_domain *domain, size_t size, size_t limit)
{
	*stock = (struct braid_stock){ .kind = kind,
				       .domain = domain,
				       .limit = limit };
	braid_pool_init(&stock->pool, size, kind->per_slab, &pool_ops);
}

static void release(struct braid_stock *stock, size_t count)
{
	if (stock->kind->budget != BRAID_BUDGETS)
		braid_progress_release(stock->domain, stock->kind->budget,
				       count);
}

void braid_stock_fini(struct braid_stock *stock)
{
	if (!stock->count)
		return;
	braid_pool_fini(&stock->pool);
	release(stock, stock->count);
	stock->count = 0;
}

int braid_stock_grow(struct braid_stock *stock)
{
	const struct braid_stock_kind *kind = stock->kind;
	int ret;

	if (stock->count >= stock->limit)
		return -FI_EAGAIN;
	if (kind->budget != BRAID_BUDGETS &&
	    !braid_progress_reserve(stock->domain, kind->budget,
				    kind->per_slab))
		return stock->count
			       ? -FI_EAGAIN
			       : braid_refuse(
					 FI_ENOSPC,
					 "the completion queue of %s has no room for more %s",
					 stock->domain->device.id.name,
					 kind->what);
	ret = braid_pool_grow(&stock->pool);
	if (!ret) {
		stock->count += kind->per_slab;
		return 0;
	}
	if (!stock->warned)
		braid_warn("cannot add %s to the %zu there are: %s", kind->what,
			   stock->count, fi_strerror(-ret));
	stock->warned = true;
	release(stock, kind->per_slab);
	return stock->count ? -FI_EAGAIN : ret;
}
