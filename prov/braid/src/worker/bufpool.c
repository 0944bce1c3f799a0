/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Grows a buffer pool by registered slabs, within the CQ's budgets. */
#include "worker/bufpool.h"

#include "mem/cache.h"
#include "util/log.h"

static int prepare(struct braid_pool *pool, void *objects, void **handle)
{
	struct braid_bufpool *bufpool =
		container_of(pool, struct braid_bufpool, pool);
	struct braid_worker *worker = bufpool->worker;
	struct ibv_mr *mr = NULL;

	if (bufpool->kind->registered) {
		mr = braid_cache_register(worker->device, objects,
					  pool->size * pool->per_slab,
					  IBV_ACCESS_LOCAL_WRITE);
		if (!mr)
			return bufpool->warned ? -FI_ENOMEM
					       : braid_device_refuse(
							 worker->device,
							 bufpool->kind->what);
	}
	for (size_t i = 0; i < pool->per_slab; i++)
		bufpool->kind->init(bufpool, (char *)objects + i * pool->size,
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

void braid_bufpool_init(struct braid_bufpool *bufpool,
			const struct braid_bufpool_kind *kind,
			struct braid_worker *worker, size_t size, size_t limit)
{
	*bufpool = (struct braid_bufpool){ .kind = kind,
					   .worker = worker,
					   .limit = limit };
	braid_pool_init(&bufpool->pool, size, kind->per_slab, &pool_ops);
}

static void release(struct braid_bufpool *bufpool, size_t count)
{
	if (bufpool->kind->budget != BRAID_BUDGETS)
		braid_worker_release(bufpool->worker, bufpool->kind->budget,
				     count);
}

void braid_bufpool_fini(struct braid_bufpool *bufpool)
{
	if (!bufpool->count)
		return;
	braid_pool_fini(&bufpool->pool);
	release(bufpool, bufpool->count);
	bufpool->count = 0;
}

int braid_bufpool_grow(struct braid_bufpool *bufpool)
{
	const struct braid_bufpool_kind *kind = bufpool->kind;
	int ret;

	if (bufpool->count >= bufpool->limit)
		return -FI_EAGAIN;
	if (kind->budget != BRAID_BUDGETS &&
	    !braid_worker_reserve(bufpool->worker, kind->budget,
				  kind->per_slab))
		return bufpool->count
			       ? -FI_EAGAIN
			       : braid_refuse(
					 FI_ENOSPC,
					 "the completion queue of %s has no room for more %s",
					 bufpool->worker->device->id.name,
					 kind->what);
	ret = braid_pool_grow(&bufpool->pool);
	if (!ret) {
		bufpool->count += kind->per_slab;
		return 0;
	}
	if (!bufpool->warned)
		braid_warn("cannot add %s to the %zu there are: %s", kind->what,
			   bufpool->count, fi_strerror(-ret));
	bufpool->warned = true;
	release(bufpool, kind->per_slab);
	return bufpool->count ? -FI_EAGAIN : ret;
}
