/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The registration cache of a domain, made on first use. */
#include "core/cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/params.h"

/* Bounds the search for what an unmapping has touched. */
#define MOST_ENTRIES 1024

struct braid_cache {
	bool keeps;
	bool warned;
	uint64_t seen;
	uintptr_t page_mask;
	size_t bytes;
	struct braid_map by_start;
	struct braid_list entries;
};

static struct braid_pin *pin_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_pin, entry);
}

static void pin_free(struct braid_pin *pin)
{
	ibv_dereg_mr(pin->mr);
	free(pin);
}

static void evict(struct braid_cache *cache, struct braid_pin *pin)
{
	braid_map_del(&cache->by_start, &pin->node);
	braid_list_del(&pin->entry);
	cache->bytes -= pin->range.end - pin->range.start;
	pin->cached = false;
	if (!pin->users)
		pin_free(pin);
}

/* Returns whether it evicted any. */
static bool shrink(struct braid_cache *cache, size_t bytes)
{
	size_t before = cache->bytes;

	braid_list_for_each_safe(pos, &cache->entries) {
		if (cache->bytes <= bytes &&
		    cache->by_start.count <= MOST_ENTRIES)
			break;
		if (!pin_of(pos)->users)
			evict(cache, pin_of(pos));
	}
	return cache->bytes != before;
}

static void drop_stale(struct braid_cache *cache)
{
	struct braid_range lost[BRAID_UNMAP_HISTORY];
	size_t count = braid_unmap_collect(&cache->seen, lost);

	for (size_t i = 0; i < count; i++)
		braid_list_for_each_safe(pos, &cache->entries)
			if (pin_of(pos)->range.start < lost[i].end &&
			    lost[i].start < pin_of(pos)->range.end)
				evict(cache, pin_of(pos));
}

struct ibv_mr *braid_cache_register(struct braid_domain *domain, void *buf,
				    size_t len, unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr(domain->pd, buf, len, access);

	if (!mr && errno == ENOMEM && domain->cache && shrink(domain->cache, 0))
		mr = ibv_reg_mr(domain->pd, buf, len, access);
	return mr;
}

static struct braid_cache *cache_open(struct braid_domain *domain)
{
	struct braid_cache *cache = calloc(1, sizeof(*cache));

	if (!cache)
		return NULL;
	braid_list_init(&cache->entries);
	cache->page_mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;

	/* An older kernel lets fork() take pinned pages from the parent. */
	cache->keeps = braid_params.cache_size &&
		       ibv_is_fork_initialized() == IBV_FORK_UNNEEDED &&
		       braid_unmap_open(&cache->seen);
	if (!cache->keeps)
		braid_info("%s has no registration cache",
			   domain->device.id.name);
	return domain->cache = cache;
}

void braid_cache_close(struct braid_domain *domain)
{
	struct braid_cache *cache = domain->cache;

	if (!cache)
		return;
	shrink(cache, 0);
	braid_map_fini(&cache->by_start);
	if (cache->keeps)
		braid_unmap_close();
	free(cache);
}

static struct braid_pin *look_up(struct braid_cache *cache,
				 struct braid_range range, unsigned int access)
{
	drop_stale(cache);
	for (struct braid_map_node *node =
		     braid_map_find(&cache->by_start, range.start);
	     node; node = braid_map_next(node)) {
		struct braid_pin *pin =
			container_of(node, struct braid_pin, node);

		if (pin->range.end >= range.end &&
		    (pin->access & access) == access) {
			if (!braid_unmap_anonymous(pin->range)) {
				evict(cache, pin);
				return NULL;
			}
			braid_list_del(&pin->entry);
			braid_list_add(&cache->entries, &pin->entry);
			pin->users++;
			return pin;
		}
	}
	return NULL;
}

/*
 * Only writable pages are kept: a read-only pin can be of a page that the next
 * write to it replaces.
 */
static bool register_pin(struct braid_domain *domain, struct braid_pin *pin)
{
	struct braid_cache *cache = domain->cache;
	void *start = braid_ptr(pin->range.start);
	size_t len = pin->range.end - pin->range.start;
	bool watched = cache->keeps && len <= braid_params.cache_size &&
		       braid_unmap_watch(pin->range);

	pin->mr = braid_cache_register(domain, start, len,
				       pin->access | IBV_ACCESS_LOCAL_WRITE);
	if (pin->mr) {
		pin->access |= IBV_ACCESS_LOCAL_WRITE;
		pin->cached = watched && braid_unmap_private(pin->range) &&
			      braid_unmap_anonymous(pin->range);
	} else if (errno == EFAULT && !(pin->access & IBV_ACCESS_LOCAL_WRITE)) {
		pin->mr = braid_cache_register(domain, start, len, pin->access);
	}
	if (!pin->mr && !cache->warned) {
		cache->warned = true;
		braid_domain_refuse(domain,
				    "a registration, and so copies instead,");
	}
	return pin->mr != NULL;
}

struct braid_pin *braid_cache_pin(struct braid_domain *domain, const void *buf,
				  size_t len, enum braid_use use)
{
	static const unsigned int needs[] = {
		[BRAID_USE_SOURCE] = 0,
		[BRAID_USE_SINK] = IBV_ACCESS_LOCAL_WRITE,
		[BRAID_USE_OFFER] = IBV_ACCESS_REMOTE_READ,
	};
	struct braid_cache *cache =
		domain->cache ? domain->cache : cache_open(domain);
	struct braid_range range;
	struct braid_pin *pin;

	if (!cache)
		return NULL;
	range.start = (uintptr_t)buf & ~cache->page_mask;
	range.end =
		((uintptr_t)buf + len + cache->page_mask) & ~cache->page_mask;
	pin = cache->keeps ? look_up(cache, range, needs[use]) : NULL;
	if (pin)
		return pin;
	pin = malloc(sizeof(*pin));
	if (!pin)
		return NULL;
	*pin = (struct braid_pin){ .range = range,
				   .access = needs[use],
				   .users = 1 };
	if (!register_pin(domain, pin)) {
		free(pin);
		return NULL;
	}
	if (pin->cached) {
		braid_map_add(&cache->by_start, &pin->node, range.start);
		braid_list_add(&cache->entries, &pin->entry);
		cache->bytes += range.end - range.start;
	}
	return pin;
}

void braid_cache_unpin(struct braid_domain *domain, struct braid_pin *pin)
{
	if (--pin->users)
		return;
	if (pin->cached)
		shrink(domain->cache, braid_params.cache_size);
	else
		pin_free(pin);
}
