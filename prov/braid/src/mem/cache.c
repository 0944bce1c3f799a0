/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The registration cache of a domain, made on first use. */
#include "mem/cache.h"

#include <pthread.h>

#include "util/log.h"
#include "util/params.h"
#include "util/thread.h"

/* Bounds the search for what an unmapping has touched. */
#define MOST_ENTRIES 1024

/* The caches that keep anything. */
static struct {
	pthread_mutex_t lock; /* a leaf */
	struct braid_list all;

	/* Under the control lock. */
	size_t count;
	struct braid_watch news; /* of the unmap monitor */
} caches = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.all = { &caches.all, &caches.all },
};

static struct braid_cache *cache_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_cache, entry);
}

static struct braid_cache_entry *entry_of(struct braid_list *node)
{
	return container_of(node, struct braid_cache_entry, lru);
}

static void entry_free(struct braid_cache_entry *entry)
{
	ibv_dereg_mr(entry->mr);
	free(entry);
}

static void evict(struct braid_cache *cache, struct braid_cache_entry *entry)
{
	braid_map_del(&cache->by_start, &entry->node);
	braid_list_del(&entry->lru);
	cache->bytes -= entry->range.end - entry->range.start;
	braid_mapping_put(entry->mapping);
	entry->mapping = NULL;
	if (!entry->users)
		entry_free(entry);
}

/* Evicts idle entries down to `bytes`, and returns whether there were any. */
static bool shrink(struct braid_cache *cache, size_t bytes)
{
	size_t before = cache->bytes;

	braid_list_for_each_safe(pos, &cache->entries) {
		if (cache->bytes <= bytes &&
		    cache->by_start.count <= MOST_ENTRIES)
			break;
		if (!entry_of(pos)->users)
			evict(cache, entry_of(pos));
	}
	return cache->bytes != before;
}

static void evict_range(struct braid_cache *cache, struct braid_range lost)
{
	braid_list_for_each_safe(pos, &cache->entries)
		if (braid_ranges_meet(entry_of(pos)->range, lost))
			evict(cache, entry_of(pos));
}

static void drop_stale(bool exact)
{
	struct braid_unmap_event events[BRAID_UNMAP_HISTORY];
	size_t count = braid_unmap_collect(events, exact);

	for (size_t i = 0; i < count; i++) {
		braid_list_for_each(pos, &caches.all)
			evict_range(cache_of(pos), events[i].lost);
		if (events[i].moved.end)
			braid_mapping_release(events[i].moved);
	}
}

/* The control thread unpins unmapped memory, even if no domain is called. */
static void on_news(struct braid_watch *watch)
{
	braid_signal_clear(watch->fd);
	pthread_mutex_lock(&caches.lock);
	drop_stale(false);
	pthread_mutex_unlock(&caches.lock);
}

bool braid_cache_give_way(void)
{
	int cause = errno;
	bool freed = false;

	/* mmap() reports the limit as EAGAIN. */
	if (cause != ENOMEM && cause != EAGAIN)
		return false;
	pthread_mutex_lock(&caches.lock);
	braid_list_for_each(pos, &caches.all)
		freed |= shrink(cache_of(pos), 0);
	pthread_mutex_unlock(&caches.lock);
	errno = cause;
	return freed;
}

struct ibv_mr *braid_cache_register(const struct braid_device *device,
				    void *buf, size_t len, unsigned int access)
{
	struct ibv_mr *mr;

	do
		mr = ibv_reg_mr(device->pd, buf, len, access);
	while (!mr && braid_cache_give_way());
	return mr;
}

static bool start_monitor(void)
{
	caches.news = (struct braid_watch){ braid_unmap_open(), on_news };
	if (caches.news.fd >= 0 && !braid_watch_start(&caches.news))
		return true;
	braid_unmap_close();
	return false;
}

static bool enlist(struct braid_cache *cache)
{
	bool watched;

	braid_control_lock();
	watched = caches.count || start_monitor();
	caches.count += watched;
	braid_control_unlock();
	if (watched) {
		pthread_mutex_lock(&caches.lock);
		braid_list_add(&caches.all, &cache->entry);
		pthread_mutex_unlock(&caches.lock);
	}
	return watched;
}

static void delist(struct braid_cache *cache)
{
	pthread_mutex_lock(&caches.lock);
	shrink(cache, 0);
	braid_list_del(&cache->entry);
	pthread_mutex_unlock(&caches.lock);

	braid_control_lock();
	if (!--caches.count) {
		braid_watch_stop(&caches.news);
		braid_unmap_close();
	}
	braid_control_unlock();
}

static void cache_open(struct braid_cache *cache)
{
	braid_list_init(&cache->entries);
	cache->page_mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;

	/* An older kernel lets fork() take pinned pages from the parent. */
	cache->keeps = braid_params.cache_size &&
		       ibv_is_fork_initialized() == IBV_FORK_UNNEEDED &&
		       enlist(cache);
	if (!cache->keeps)
		braid_info("%s has no registration cache",
			   cache->device->id.name);
}

void braid_cache_close(struct braid_cache *cache)
{
	if (cache->keeps)
		delist(cache);
	braid_map_fini(&cache->by_start);
}

static struct braid_cache_entry *look_up(struct braid_cache *cache,
					 struct braid_range range,
					 unsigned int access)
{
	drop_stale(true);
	for (struct braid_map_node *node =
		     braid_map_find(&cache->by_start, range.start);
	     node; node = braid_map_next(node)) {
		struct braid_cache_entry *entry =
			container_of(node, struct braid_cache_entry, node);

		if (entry->range.end >= range.end &&
		    (entry->access & access) == access) {
			if (!braid_unmap_anonymous(entry->range)) {
				evict(cache, entry);
				return NULL;
			}
			braid_list_del(&entry->lru);
			braid_list_add(&cache->entries, &entry->lru);
			entry->users++;
			return entry;
		}
	}
	return NULL;
}

/* The pages are in use, so none can be lost between pinning and watching. */
static void keep(struct braid_cache *cache, struct braid_cache_entry *entry)
{
	size_t len = entry->range.end - entry->range.start;

	if (!cache->keeps || len > braid_params.cache_size ||
	    !braid_unmap_private(entry->range))
		return;
	pthread_mutex_lock(&caches.lock);
	entry->mapping = braid_mapping_get(entry->range);
	if (entry->mapping) {
		braid_map_add(&cache->by_start, &entry->node,
			      entry->range.start);
		braid_list_add(&cache->entries, &entry->lru);
		cache->bytes += len;
	}
	pthread_mutex_unlock(&caches.lock);
}

/*
 * Only writable pages are kept: a read-only pin can be of a page that the next
 * write to it replaces.
 */
static bool register_entry(struct braid_cache *cache,
			   struct braid_cache_entry *entry)
{
	void *start = braid_ptr(entry->range.start);
	size_t len = entry->range.end - entry->range.start;

	entry->mr =
		braid_cache_register(cache->device, start, len,
				     entry->access | IBV_ACCESS_LOCAL_WRITE);
	if (entry->mr) {
		entry->access |= IBV_ACCESS_LOCAL_WRITE;
		keep(cache, entry);
	} else if (errno == EFAULT &&
		   !(entry->access & IBV_ACCESS_LOCAL_WRITE)) {
		entry->mr = braid_cache_register(cache->device, start, len,
						 entry->access);
	}
	if (!entry->mr && !cache->warned) {
		cache->warned = true;
		braid_device_refuse(cache->device,
				    "a registration, and so copies instead,");
	}
	return entry->mr != NULL;
}

struct braid_cache_entry *braid_cache_get(struct braid_cache *cache,
					  const void *buf, size_t len,
					  enum braid_use use)
{
	static const unsigned int needs[] = {
		[BRAID_USE_SOURCE] = 0,
		[BRAID_USE_SINK] = IBV_ACCESS_LOCAL_WRITE,
		[BRAID_USE_REMOTE_READ] = IBV_ACCESS_REMOTE_READ,
	};

	struct braid_cache_entry *entry = NULL;
	struct braid_range range;

	if (!cache->page_mask)
		cache_open(cache);
	range.start = (uintptr_t)buf & ~cache->page_mask;
	range.end =
		((uintptr_t)buf + len + cache->page_mask) & ~cache->page_mask;
	if (cache->keeps) {
		pthread_mutex_lock(&caches.lock);
		entry = look_up(cache, range, needs[use]);
		pthread_mutex_unlock(&caches.lock);
	}
	if (entry)
		return entry;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct braid_cache_entry){ .range = range,
					     .access = needs[use],
					     .users = 1 };
	if (!register_entry(cache, entry)) {
		free(entry);
		return NULL;
	}

	return entry;
}

void braid_cache_put(struct braid_cache *cache, struct braid_cache_entry *entry)
{
	bool ends;

	pthread_mutex_lock(&caches.lock);
	ends = !--entry->users && !entry->mapping;
	if (entry->mapping)
		shrink(cache, braid_params.cache_size);
	pthread_mutex_unlock(&caches.lock);
	if (ends)
		entry_free(entry);
}
