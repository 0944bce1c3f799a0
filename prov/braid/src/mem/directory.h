/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's directory is what peers' devices read, and change, to reach its
 * regions with no help from its CPU.  docs/wire.md is the specification.
 *
 * It *lists* the device's key for regions whose own key is not the device's.
 * And it has the *taints*: a device's atomics are not atomic with the CPU's, so
 * a peer taints a page before its first, and the CPU keeps off such pages.
 */
#ifndef BRAID_MEM_DIRECTORY_H
#define BRAID_MEM_DIRECTORY_H

#include "device/device.h"

#define BRAID_DIRECTORY_BUCKETS 256
#define BRAID_BUCKET_SLOTS 4
#define BRAID_TAINTS 256
#define BRAID_TAINT_SIZE 4096

enum {
	BRAID_LISTED_READ = 1,
	BRAID_LISTED_WRITE = 2,
	BRAID_LISTED_COUNTS_WRITES = 4, /* the target wants to hear of each */
	BRAID_LISTED_COUNTS_READS = 8,
	BRAID_LISTED_ATOMIC = 16,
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

struct braid_directory {
	uint64_t word; /* that flushes read */
	_Atomic uint64_t busy; /* the CPU is in an atomic operation */
	uint64_t taint_key; /* the device's, for the only words that peers
			       change */
	_Atomic uint64_t taints[BRAID_TAINTS];
	struct braid_bucket buckets[BRAID_DIRECTORY_BUCKETS];
};

/* The target's side.  NULL if the key's bucket is full. */
struct braid_slot *braid_directory_free_slot(struct braid_directory *directory,
					     uint64_t key);
void braid_slot_write(struct braid_slot *slot, uint64_t key,
		      const struct braid_listing *listing);

/*
 * False if a peer has tainted any of these bytes.  Otherwise no device atomic
 * touches them until braid_directory_leave().
 */
bool braid_directory_enter(struct braid_directory *directory, const void *buf,
			   size_t len);

static inline void braid_directory_leave(struct braid_directory *directory)
{
	atomic_store_explicit(&directory->busy, 0, memory_order_release);
}

/* A peer's side: where a key's bucket is, and what that says. */
size_t braid_bucket_offset(uint64_t key);
bool braid_bucket_find(const struct braid_bucket *bucket, uint64_t key,
		       struct braid_listing *listing);

/* A device address and the CPU's for the same byte have the same taint. */
static inline unsigned int braid_taint_of(uint64_t addr)
{
	return addr / BRAID_TAINT_SIZE % BRAID_TAINTS;
}

static inline size_t braid_taint_offset(unsigned int index)
{
	return offsetof(struct braid_directory, taints) +
	       index * sizeof(uint64_t);
}

#endif
