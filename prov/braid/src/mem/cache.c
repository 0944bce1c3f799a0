/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The registration cache of a domain, made on first use. */
#include "mem/cache.h"

#include <pthread.h>

#include "util/log.h"
#include "util/params.h"
#include "util/thread.h"

#define FEWEST_ENTRIES 16

/* The caches that keep anything. */
static struct {
	pthread_mutex_t lock; /* a leaf */
	struct braid_list all;
	atomic_bool dropping; /* events are collected, but not acted on yet */
	pthread_mutex_t spare_lock; /* may be taken under `lock` */
	pthread_mutex_t open_lock; /* taken before the control lock */

	/* Under the control lock. */
	size_t count; /* with the users of guards */
	struct braid_watch news; /* of the unmap monitor */
} caches = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.spare_lock = PTHREAD_MUTEX_INITIALIZER,
	.open_lock = PTHREAD_MUTEX_INITIALIZER,
	.all = { &caches.all, &caches.all },
};

static struct braid_cache *cache_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_cache, entry);
}

static struct braid_cache_entry *entry_of(struct braid_range *range)
{
	return range ? container_of(range, struct braid_cache_entry, range)
		     : NULL;
}

static struct braid_range_set *set_of(struct braid_cache *cache,
				      const struct braid_cache_entry *entry)
{
	return entry->readable ? &cache->readable : &cache->local;
}

/* An entry's memory stays its cache's, since a stale look-up may read it. */
static struct braid_cache_entry *take_spare(struct braid_cache *cache)
{
	struct braid_cache_entry *entry;

	pthread_mutex_lock(&caches.spare_lock);
	entry = cache->spare;
	if (entry)
		cache->spare = entry->next_spare;
	pthread_mutex_unlock(&caches.spare_lock);
	if (!entry && (entry = braid_alloc_apart(sizeof(*entry))))
		entry->cache = cache;
	return entry;
}

static void put_spare(struct braid_cache_entry *entry)
{
	pthread_mutex_lock(&caches.spare_lock);
	entry->next_spare = entry->cache->spare;
	entry->cache->spare = entry;
	pthread_mutex_unlock(&caches.spare_lock);
}

static BRAID_NOINLINE void entry_free(struct braid_cache_entry *entry)
{
	ibv_dereg_mr(entry->mr);
	put_spare(entry);
}

/* An entry that is in use lasts until it is put. */
static void evict(struct braid_cache *cache, struct braid_cache_entry *entry)
{
	entry->cached = false;
	braid_range_del(set_of(cache, entry), &entry->range);
	braid_list_del(&entry->lru);
	cache->bytes -= braid_range_len(entry->range);
	cache->count--;
	braid_mapping_put(entry->mapping);
	if (!--entry->refs)
		entry_free(entry);
}

static bool fits(const struct braid_cache *cache, size_t bytes)
{
	return cache->bytes <= bytes && cache->count <= cache->most_entries;
}

/* Evicts idle entries down to `bytes`, and returns whether there were any. */
static bool shrink(struct braid_cache *cache, size_t bytes)
{
	size_t before = cache->count, reprieves = before;

	braid_list_for_each_safe(pos, &cache->entries) {
		struct braid_cache_entry *entry =
			container_of(pos, struct braid_cache_entry, lru);

		if (fits(cache, bytes))
			break;
		if (reprieves && pos->next != &cache->entries &&
		    atomic_exchange(&entry->used, false)) {
			reprieves--;
			braid_list_unlink(pos);
			braid_list_add(&cache->entries, pos);
		} else if (entry->refs == 1) {
			evict(cache, entry);
		}
	}
	cache->over_limit = !fits(cache, braid_params.cache_size);
	return cache->count != before;
}

static void evict_everywhere(struct braid_range lost)
{
	braid_list_for_each(pos, &caches.all) {
		struct braid_cache *cache = cache_of(pos);
		struct braid_range *found;

		while ((found = braid_range_meeting(&cache->local, lost)) ||
		       (found = braid_range_meeting(&cache->readable, lost)))
			evict(cache, entry_of(found));
	}
}

static BRAID_NOINLINE void drop_stale(void)
{
	struct braid_unmap_event events[BRAID_UNMAP_HISTORY];
	size_t count;

	caches.dropping = true;
	count = braid_unmap_collect(events);
	for (size_t i = 0; i < count; i++) {
		evict_everywhere(events[i].lost);
		if (events[i].moved.end) {
			evict_everywhere(events[i].moved);
			braid_mapping_release(events[i].moved);
		}
	}
	caches.dropping = false;
}

/* The control thread unpins unmapped memory, even if no domain is called. */
static void on_news(struct braid_watch *watch)
{
	braid_signal_clear(watch->fd);
	pthread_mutex_lock(&caches.lock);
	drop_stale();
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

/* Returns the monitor's signal, or a negative code. */
static int open_monitor(struct braid_error *error)
{
	if (ibv_is_fork_initialized() != IBV_FORK_UNNEEDED)
		return braid_error_set(
			error, FI_ENOSYS,
			"the kernel does not say, as Linux 5.13 does, that fork(2) leaves pinned pages with the parent");
	return braid_unmap_open(error);
}

int braid_cache_probe(struct braid_error *error)
{
	int ret = open_monitor(error);

	braid_unmap_close();
	return ret < 0 ? ret : 0;
}

static int start_monitor(struct braid_error *error)
{
	int ret = open_monitor(error);

	if (ret < 0)
		return ret;
	caches.news = (struct braid_watch){ ret, on_news };
	ret = braid_watch_start(&caches.news);
	if (!ret)
		return 0;
	braid_unmap_close();
	return braid_error_set(error, ret, "cannot watch the unmap monitor");
}

/* These two need the control lock. */
static int get_monitor(struct braid_error *error)
{
	int ret = caches.count ? 0 : start_monitor(error);

	caches.count += !ret;
	return ret;
}

static void put_monitor(void)
{
	if (--caches.count)
		return;
	braid_watch_stop(&caches.news);
	braid_guard_stop();
	braid_unmap_close();
}

int braid_cache_join_guards(struct braid_guard_user *user,
			    struct braid_error *error)
{
	int ret;

	braid_control_lock();
	ret = get_monitor(error);
	if (!ret && (ret = braid_guard_join(user, error)))
		put_monitor();
	braid_control_unlock();
	return ret;
}

void braid_cache_leave_guards(struct braid_guard_user *user)
{
	braid_control_lock();
	braid_guard_leave(user);
	put_monitor();
	braid_control_unlock();
}

/* An entry whose pages were not watched would pass for intact once they are. */
bool braid_cache_guard(struct braid_guard *guard, const void *buf, size_t len)
{
	uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
	struct braid_range pages = { (uintptr_t)buf & ~mask,
				     ((uintptr_t)buf + len + mask) & ~mask };
	bool guarded;

	pthread_mutex_lock(&caches.lock);
	evict_everywhere(pages);
	guarded = pages.start < pages.end && braid_guard_add(guard, pages);
	pthread_mutex_unlock(&caches.lock);
	return guarded;
}

static int enlist(struct braid_cache *cache, struct braid_error *error)
{
	int ret;

	if (!braid_params.cache_size)
		return braid_error_set(error, FI_EINVAL,
				       "FI_BRAID_CACHE_SIZE is 0");
	braid_control_lock();
	ret = get_monitor(error);
	braid_control_unlock();
	if (ret)
		return ret;
	pthread_mutex_lock(&caches.lock);
	braid_list_add(&caches.all, &cache->entry);
	pthread_mutex_unlock(&caches.lock);
	return 0;
}

static void delist(struct braid_cache *cache)
{
	pthread_mutex_lock(&caches.lock);
	shrink(cache, 0);
	braid_list_del(&cache->entry);
	pthread_mutex_unlock(&caches.lock);

	braid_control_lock();
	put_monitor();
	braid_control_unlock();
}

static void start(struct braid_cache *cache)
{
	size_t cpus = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
	struct braid_error error;

	braid_list_init(&cache->entries);

	/* With a rank on each CPU, half of the device's regions stay free. */
	cache->most_entries = braid_max(
		(size_t)cache->device->attr.max_mr / 2 / cpus, FEWEST_ENTRIES);
	cache->keeps = !enlist(cache, &error);
	if (!cache->keeps)
		braid_info("%s has no registration cache: %s",
			   cache->device->id.name, error.data);
	cache->page_mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
}

static BRAID_NOINLINE uintptr_t cache_open(struct braid_cache *cache)
{
	pthread_mutex_lock(&caches.open_lock);
	if (!cache->page_mask)
		start(cache);
	pthread_mutex_unlock(&caches.open_lock);
	return cache->page_mask;
}

void braid_cache_close(struct braid_cache *cache)
{
	if (cache->keeps)
		delist(cache);
	while (cache->spare)
		free(take_spare(cache));
}

static BRAID_NOINLINE struct braid_cache_entry *search(
	struct braid_cache *cache, struct braid_range range, bool readable)
{
	struct braid_range *found =
		readable ? NULL : braid_range_enclosing(&cache->local, range);

	return entry_of(found ? found
			      : braid_range_enclosing(&cache->readable, range));
}

/* The hash spreads buffers that are a power of two apart. */
static BRAID_INLINE size_t recent_index(struct braid_range range)
{
	return (range.start * 0x9e3779b97f4a7c15ULL) /
	       (UINT64_MAX / BRAID_CACHE_RECENT + 1);
}

/* Call this after the check that the range is intact, so no event is missed. */
static struct braid_cache_entry *find(struct braid_cache *cache,
				      struct braid_range range, bool readable)
{
	if (braid_unmap_pending)
		drop_stale();
	return search(cache, range, readable);
}

/*
 * The same with no lock.  A reference keeps an entry from beginning anew, so
 * one is taken before anything else is read.
 */
static BRAID_INLINE struct braid_cache_entry *take_recent(
	struct braid_cache *cache, struct braid_range range, bool readable)
{
	struct braid_cache_entry *entry = cache->recent[recent_index(range)];
	unsigned int refs;

	if (!entry || braid_unmap_pending || caches.dropping)
		return NULL;
	refs = entry->refs;
	if (!refs ||
	    !atomic_compare_exchange_strong(&entry->refs, &refs, refs + 1))
		return NULL;
	if (braid_likely(entry->cached && entry->readable >= readable &&
			 braid_range_encloses(entry->range, range))) {
		atomic_store_explicit(&entry->used, true, memory_order_relaxed);
		return entry;
	}
	if (!--entry->refs)
		entry_free(entry);
	return NULL;
}

/* The range spans mappings, has been replaced, or an event is on its way. */
static BRAID_NOINLINE struct braid_cache_entry *revalidate(
	struct braid_cache *cache, struct braid_cache_entry *entry,
	struct braid_range range, bool readable)
{
	if (braid_unmap_all_intact(range, &entry->seam))
		return find(cache, range, readable);
	evict_everywhere(range);
	return NULL;
}

static BRAID_NOINLINE struct braid_cache_entry *take_any(
	struct braid_cache *cache, struct braid_range range, bool readable,
	bool intact)
{
	struct braid_cache_entry *entry;

	pthread_mutex_lock(&caches.lock);
	entry = find(cache, range, readable);
	if (entry && !intact)
		entry = revalidate(cache, entry, range, readable);
	if (entry) {
		braid_list_unlink(&entry->lru);
		braid_list_add(&cache->entries, &entry->lru);
		entry->refs++;
		cache->recent[recent_index(range)] = entry;
	}
	pthread_mutex_unlock(&caches.lock);
	return entry;
}

static BRAID_INLINE struct braid_cache_entry *look_up(struct braid_cache *cache,
						      struct braid_range range,
						      bool readable)
{
	bool intact = braid_unmap_intact(range);
	struct braid_cache_entry *entry =
		braid_likely(intact) ? take_recent(cache, range, readable)
				     : NULL;

	return braid_likely(entry) ? entry
				   : take_any(cache, range, readable, intact);
}

/*
 * NULL if the range cannot be cached.  An entry in a mapping that is not
 * watched has lost its pages with no event, and would pass for intact once it
 * is.
 */
static struct braid_mapping *watch(struct braid_cache *cache,
				   struct braid_range range)
{
	struct braid_mapping *mapping;

	if (!cache->keeps || braid_range_len(range) > braid_params.cache_size)
		return NULL;
	pthread_mutex_lock(&caches.lock);
	mapping = braid_mapping_get(range, evict_everywhere);
	pthread_mutex_unlock(&caches.lock);
	return mapping;
}

/*
 * An entry replaces those that it can serve for.  It is not merged with those
 * that it only overlaps: a walk along an array would pin it again at each step.
 */
static bool keep(struct braid_cache *cache, struct braid_cache_entry *entry,
		 struct braid_mapping *mapping)
{
	struct braid_range *found;

	while ((found = braid_range_inside(&cache->local, entry->range)) ||
	       (found = braid_range_inside(set_of(cache, entry), entry->range)))
		evict(cache, entry_of(found));
	if (!braid_range_add(set_of(cache, entry), &entry->range))
		return false;
	entry->mapping = mapping;
	entry->refs++;
	entry->cached = true;
	braid_list_add(&cache->entries, &entry->lru);
	cache->bytes += braid_range_len(entry->range);
	cache->count++;
	shrink(cache, braid_params.cache_size);
	return true;
}

/* A source that cannot be registered as writable is registered as read-only. */
static struct braid_cache_entry *entry_new(struct braid_cache *cache,
					   struct braid_range range,
					   enum braid_use use, bool *writable)
{
	struct braid_cache_entry *entry = take_spare(cache);
	bool readable = use == BRAID_USE_REMOTE_READ;
	unsigned int access = readable ? IBV_ACCESS_REMOTE_READ : 0;
	void *start = braid_ptr(range.start);
	size_t len = braid_range_len(range);
	struct ibv_mr *mr;

	if (!entry)
		return NULL;
	if (use == BRAID_USE_SINK && cache->device->iwarp)
		access = IBV_ACCESS_REMOTE_WRITE;
	mr = braid_cache_register(cache->device, start, len,
				  access | IBV_ACCESS_LOCAL_WRITE);
	*writable = mr != NULL;
	if (!mr && errno == EFAULT && use != BRAID_USE_SINK)
		mr = braid_cache_register(cache->device, start, len, access);
	if (mr) {
		entry->mr = mr;
		entry->range = range;
		entry->readable = readable;
		entry->seam = 0;
		entry->used = false;
		entry->refs = 1;
		return entry;
	}
	if (!cache->warned)
		braid_device_refuse(cache->device,
				    "a registration, and so copies instead,");
	cache->warned = true;
	put_spare(entry);
	return NULL;
}

/*
 * The pages are in use, so none can be lost before the entry is kept.  Only
 * writable ones are kept: a write can replace a page that was pinned read-only.
 */
static BRAID_NOINLINE struct braid_cache_entry *miss(struct braid_cache *cache,
						     struct braid_range range,
						     enum braid_use use,
						     bool only_cached)
{
	struct braid_mapping *mapping = watch(cache, range);
	struct braid_cache_entry *entry;
	bool cacheable = false;

	if (!mapping && only_cached)
		return NULL;
	entry = entry_new(cache, range, use, &cacheable);
	if (!mapping)
		return entry;
	cacheable = cacheable && braid_unmap_private(range);
	pthread_mutex_lock(&caches.lock);
	if (!cacheable || !keep(cache, entry, mapping))
		braid_mapping_put(mapping);
	pthread_mutex_unlock(&caches.lock);
	return entry;
}

static BRAID_INLINE struct braid_cache_entry *get(struct braid_cache *cache,
						  uintptr_t buf, size_t len,
						  enum braid_use use,
						  bool only_cached)
{
	struct braid_cache_entry *entry = NULL;
	uintptr_t mask = cache->page_mask;
	struct braid_range range;

	if (use == BRAID_USE_SINK && cache->device->iwarp)
		return entry_new(cache, (struct braid_range){ buf, buf + len },
				 use, &(bool){ false });
	if (braid_unlikely(!mask))
		mask = cache_open(cache);
	range.start = buf & ~mask;
	range.end = (buf + len + mask) & ~mask;
	if (braid_likely(cache->keeps))
		entry = look_up(cache, range, use == BRAID_USE_REMOTE_READ);
	return braid_likely(entry) ? entry
				   : miss(cache, range, use, only_cached);
}

struct braid_cache_entry *braid_cache_get(struct braid_cache *cache,
					  const void *buf, size_t len,
					  enum braid_use use)
{
	return get(cache, (uintptr_t)buf, len, use, false);
}

struct braid_cache_entry *braid_cache_try_get(struct braid_cache *cache,
					      const void *buf, size_t len,
					      enum braid_use use)
{
	return get(cache, (uintptr_t)buf, len, use, true);
}

static BRAID_NOINLINE void shrink_to_limit(struct braid_cache *cache)
{
	pthread_mutex_lock(&caches.lock);
	shrink(cache, braid_params.cache_size);
	pthread_mutex_unlock(&caches.lock);
}

void braid_cache_put(struct braid_cache *cache, struct braid_cache_entry *entry)
{
	if (!--entry->refs)
		entry_free(entry);
	else if (braid_unlikely(cache->over_limit))
		shrink_to_limit(cache);
}
