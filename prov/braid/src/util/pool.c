/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Slabs for object pools. */
#include "util/pool.h"

struct braid_slab {
	struct braid_slab *next;
	void *handle;
	_Alignas(BRAID_CACHE_LINE) char objects[];
};

void braid_pool_init(struct braid_pool *pool, size_t size, size_t per_slab,
		     const struct braid_pool_ops *ops)
{
	*pool = (struct braid_pool){
		.size = (size + BRAID_CACHE_LINE - 1) / BRAID_CACHE_LINE *
			BRAID_CACHE_LINE,
		.per_slab = per_slab,
		.ops = ops,
	};
}

void braid_pool_fini(struct braid_pool *pool)
{
	while (pool->slabs) {
		struct braid_slab *slab = pool->slabs;

		pool->slabs = slab->next;
		if (pool->ops && pool->ops->retire)
			pool->ops->retire(slab->handle);
		free(slab);
	}
	pool->free = NULL;
}

int braid_pool_grow(struct braid_pool *pool)
{
	size_t bytes = sizeof(struct braid_slab) + pool->size * pool->per_slab;
	struct braid_slab *slab = aligned_alloc(BRAID_CACHE_LINE, bytes);

	if (!slab)
		return -FI_ENOMEM;
	memset(slab, 0, bytes);
	if (pool->ops) {
		int ret =
			pool->ops->prepare(pool, slab->objects, &slab->handle);

		if (ret) {
			free(slab);
			return ret;
		}
	}
	slab->next = pool->slabs;
	pool->slabs = slab;
	for (size_t i = pool->per_slab; i > 0; i--)
		braid_pool_put(pool, slab->objects + (i - 1) * pool->size);
	return 0;
}

size_t braid_pool_count_free(const struct braid_pool *pool)
{
	size_t count = 0;

	for (void *object = pool->free; object; object = *(void **)object)
		count++;
	return count;
}

static bool is_free(const struct braid_pool *pool, const void *wanted)
{
	void *object = pool->free;

	while (object && object != wanted)
		object = *(void **)object;
	return object != NULL;
}

void braid_pool_each_taken(struct braid_pool *pool,
			   void (*visit)(void *object, void *arg), void *arg)
{
	size_t total = 0;

	for (const struct braid_slab *slab = pool->slabs; slab;
	     slab = slab->next)
		total += pool->per_slab;
	if (total == braid_pool_count_free(pool))
		return;
	for (struct braid_slab *slab = pool->slabs; slab; slab = slab->next)
		for (size_t i = 0; i < pool->per_slab; i++)
			if (!is_free(pool, slab->objects + i * pool->size))
				visit(slab->objects + i * pool->size, arg);
}
