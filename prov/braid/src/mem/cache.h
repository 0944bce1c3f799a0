/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Registrations that the provider makes over user memory, and their cache.
 * One is kept only while every way of losing its pages is reported; otherwise
 * it ends with its last use.  None is remotely writable but the sink of a READ
 * on iWARP, which covers just its buffer and is never kept.
 *
 * Locked memory is the process's, so the caches of all domains share one lock
 * and give way to each other.  A hit on a recent entry does without that lock.
 */
#ifndef BRAID_MEM_CACHE_H
#define BRAID_MEM_CACHE_H

#include "device/device.h"
#include "mem/guard.h"
#include "mem/mapping.h"

enum braid_use {
	BRAID_USE_SOURCE, /* the device reads it */
	BRAID_USE_SINK, /* the device writes it */
	BRAID_USE_REMOTE_READ, /* a peer reads it */
};

#define BRAID_CACHE_RECENT 1024

/* A domain's cache.  Zero it and set `device`; its first use opens it. */
struct braid_cache {
	const struct braid_device *device;
	atomic_uintptr_t page_mask; /* 0 until it is open */
	bool keeps; /* false if each registration ends with its last use */
	atomic_bool warned;
	atomic_bool over_limit; /* entries in use have kept it from shrinking */
	size_t most_entries;

	/* Under the caches' lock. */
	struct braid_list entry;
	size_t bytes, count;
	struct braid_range_set local, readable; /* peers may read the latter */
	struct braid_list entries; /* roughly by their last use */

	/* By address.  Any may have ended, or begun anew, since it was put. */
	struct braid_cache_entry *_Atomic recent[BRAID_CACHE_RECENT];
	struct braid_cache_entry *spare; /* under the lock of the spares */
};

/* Its users read only `mr`, which may hold more than they asked for. */
struct braid_cache_entry {
	struct ibv_mr *mr;
	struct braid_range range;
	bool readable; /* by peers */
	atomic_uint refs; /* its users', and the cache's while it is cached */
	atomic_bool cached;
	atomic_bool used; /* since it last went to the back of the list */
	struct braid_cache *cache;
	struct braid_cache_entry *next_spare;
	uintptr_t seam; /* for braid_unmap_all_intact() */
	struct braid_mapping *mapping;
	struct braid_list lru;
};

/*
 * Finds or makes a registration of a buffer that is not empty.  NULL if the
 * memory cannot be registered, so that it must be copied.  A hit makes one
 * system call.  Any thread.
 */
struct braid_cache_entry *braid_cache_get(struct braid_cache *cache,
					  const void *buf, size_t len,
					  enum braid_use use);

/*
 * The same, for a caller that would rather copy than register for one use.  It
 * also gives NULL, without registering, if the buffer cannot be cached: the
 * cache is off or too small, or the pages are shared, huge or a file's.
 */
struct braid_cache_entry *braid_cache_try_get(struct braid_cache *cache,
					      const void *buf, size_t len,
					      enum braid_use use);
void braid_cache_put(struct braid_cache *cache,
		     struct braid_cache_entry *entry);

/* Guards share the caches' monitor, and take its watch over. */
int braid_cache_join_guards(struct braid_guard_user *user,
			    struct braid_error *error);
void braid_cache_leave_guards(struct braid_guard_user *user);
bool braid_cache_guard(struct braid_guard *guard, const void *buf, size_t len);

/* Tries whether the host allows a cache.  The process must have none open. */
int braid_cache_probe(struct braid_error *error);

/*
 * Any thread, after a verbs call has failed.  If errno says that memory is
 * short, ends all idle registrations; returns whether to try the call again.
 */
bool braid_cache_give_way(void);

/* For the provider's own words that a peer reads and writes. */
#define BRAID_PEER_ACCESS                                                      \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |                    \
	 IBV_ACCESS_REMOTE_READ)

/* ibv_reg_mr(), to which the caches give way. */
struct ibv_mr *braid_cache_register(const struct braid_device *device,
				    void *buf, size_t len, unsigned int access);

void braid_cache_close(struct braid_cache *cache);

#endif
