/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's directory tells peers the device's key for each region whose own
 * key is not the device's.  They READ it, so the target's CPU has no part.
 * docs/wire.md is the specification.
 *
 * Each registration has device addresses that no other has had.  So a stale
 * listing is always refused, even if the device has used its key again.
 */
#ifndef BRAID_MEM_DIRECTORY_H
#define BRAID_MEM_DIRECTORY_H

#include "device/device.h"

#define BRAID_DIRECTORY_BUCKETS 256
#define BRAID_BUCKET_SLOTS 4

enum {
	BRAID_LISTED_READ = 1,
	BRAID_LISTED_WRITE = 2,
	BRAID_LISTED_COUNTS = 4, /* the target wants to hear of each access */
};

/* What a directory says of one region. */
struct braid_listing {
	uint64_t base, len; /* in the application's addresses */
	uint64_t iova; /* the device's address for `base` */
	uint32_t rkey;
	uint32_t flags; /* BRAID_LISTED_* */
};

struct braid_bucket {
	struct braid_slot {
		uint64_t check, base, len, iova, access;
	} slots[BRAID_BUCKET_SLOTS];
};

struct braid_directory_words {
	uint64_t word; /* that flushes read */
	struct braid_bucket buckets[BRAID_DIRECTORY_BUCKETS];
};

struct braid_directory {
	struct braid_directory_words words;
	struct ibv_mr *mr;
	const struct braid_device *device;
	uint64_t last_iova;
	size_t pinned; /* bytes */
	bool warned;
};

/* A region's place in the directory; all zeroes if it has none. */
struct braid_listed {
	struct ibv_mr *mr;
	struct braid_slot *slot;
};

int braid_directory_open(const struct braid_device *device,
			 struct braid_directory **out);
void braid_directory_close(struct braid_directory *directory);

/*
 * Registers a region and lists it; `listing` has its base, length and flags.
 * If that cannot be, it is left to the target's software.
 */
struct braid_listed braid_directory_add(struct braid_directory *directory,
					uint64_t key, void *buf,
					struct braid_listing listing);
/* No peer's device reaches the region afterwards. */
void braid_directory_remove(struct braid_directory *directory,
			    struct braid_listed *listed);

/* A peer's side: where in the words a key's bucket is, and what that says. */
size_t braid_bucket_offset(uint64_t key);
bool braid_bucket_find(const struct braid_bucket *bucket, uint64_t key,
		       struct braid_listing *listing);

#endif
