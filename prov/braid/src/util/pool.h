/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A pool of equal objects that grows by slabs and never shrinks.  A free
 * object's first pointer is overwritten; the rest keeps its contents.
 * The caller serializes all calls.
 */
#ifndef BRAID_UTIL_POOL_H
#define BRAID_UTIL_POOL_H

#include "util/base.h"

struct braid_pool;

struct braid_pool_ops {
	/* Prepares a new, zeroed slab.  `*handle` comes back in retire(). */
	int (*prepare)(struct braid_pool *pool, void *objects, void **handle);
	void (*retire)(void *handle);
};

struct braid_pool {
	void *free;
	struct braid_slab *slabs;
	size_t size;
	size_t per_slab;
	const struct braid_pool_ops *ops;
};

/* `ops`, and its retire(), may be NULL. */
void braid_pool_init(struct braid_pool *pool, size_t size, size_t per_slab,
		     const struct braid_pool_ops *ops);

/* Frees every object, in use or not. */
void braid_pool_fini(struct braid_pool *pool);

int braid_pool_grow(struct braid_pool *pool);

/* These two are slow, for teardown.  `visit` may put objects back. */
size_t braid_pool_count_free(const struct braid_pool *pool);
void braid_pool_each_taken(struct braid_pool *pool,
			   void (*visit)(void *object, void *arg), void *arg);

/* The pool must have a free object. */
static inline void *braid_pool_pop(struct braid_pool *pool)
{
	void *object = pool->free;

	pool->free = *(void **)object;
	return object;
}

static inline void *braid_pool_get(struct braid_pool *pool)
{
	if (braid_unlikely(!pool->free) &&
	    (braid_pool_grow(pool) || !pool->free))
		return NULL;
	return braid_pool_pop(pool);
}

/* Puts back objects that are linked through their first pointers. */
static inline void braid_pool_put_list(struct braid_pool *pool, void *first,
				       void *last)
{
	*(void **)last = pool->free;
	pool->free = first;
}

static inline void braid_pool_put(struct braid_pool *pool, void *object)
{
	braid_pool_put_list(pool, object, object);
}

#endif
