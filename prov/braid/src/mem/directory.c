/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The format of a directory, for its owner and for peers. */
#include "mem/directory.h"

static_assert(sizeof(struct braid_bucket) == 160, "the format is fixed");

static uint64_t scramble(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

/* Adding the key again makes the function one that cannot be run backwards. */
static uint64_t mix(uint64_t key, uint64_t salt)
{
	return scramble(scramble(key ^ salt) + key) + key;
}

size_t braid_bucket_offset(uint64_t key)
{
	return offsetof(struct braid_directory, buckets) +
	       mix(key, 1) % BRAID_DIRECTORY_BUCKETS *
		       sizeof(struct braid_bucket);
}

/* It is never 0, which marks a free slot, and it shows a slot that is torn. */
static uint64_t check_of(uint64_t key, const struct braid_slot *slot)
{
	uint64_t sum = mix(key, le64toh(slot->base));

	sum = mix(key, sum ^ le64toh(slot->len));
	sum = mix(key, sum ^ le64toh(slot->iova));
	return htole64(mix(key, sum ^ le64toh(slot->access)) | 1);
}

/* Only who knows a region's key can tell its slot, or unmask the device's. */
void braid_slot_write(struct braid_slot *slot, uint64_t key,
		      const struct braid_listing *listing)
{
	uint64_t access = (uint64_t)listing->flags << 32 | listing->rkey;

	slot->base = htole64(listing->base ^ mix(key, 2));
	slot->len = htole64(listing->len ^ mix(key, 3));
	slot->iova = htole64(listing->iova ^ mix(key, 4));
	slot->access = htole64(access ^ mix(key, 5));
	slot->check = check_of(key, slot);
}

bool braid_bucket_find(const struct braid_bucket *bucket, uint64_t key,
		       struct braid_listing *listing)
{
	for (size_t i = 0; i < BRAID_BUCKET_SLOTS; i++) {
		const struct braid_slot *slot = &bucket->slots[i];
		uint64_t access = le64toh(slot->access) ^ mix(key, 5);

		if (slot->check != check_of(key, slot))
			continue;
		*listing = (struct braid_listing){
			le64toh(slot->base) ^ mix(key, 2),
			le64toh(slot->len) ^ mix(key, 3),
			le64toh(slot->iova) ^ mix(key, 4), (uint32_t)access,
			(uint32_t)(access >> 32)
		};
		return true;
	}
	return false;
}

struct braid_slot *braid_directory_free_slot(struct braid_directory *directory,
					     uint64_t key)
{
	struct braid_bucket *bucket =
		(void *)((char *)directory + braid_bucket_offset(key));

	for (size_t i = 0; i < BRAID_BUCKET_SLOTS; i++)
		if (!bucket->slots[i].check)
			return &bucket->slots[i];
	return NULL;
}

/*
 * A peer taints and then reads `busy`, and this does the reverse.  So at least
 * one of them sees the other.
 */
bool braid_directory_enter(struct braid_directory *directory, const void *buf,
			   size_t len)
{
	uintptr_t end = (uintptr_t)buf + len;

	directory->busy = 1;
	for (uintptr_t at =
		     (uintptr_t)buf / BRAID_TAINT_SIZE * BRAID_TAINT_SIZE;
	     at < end; at += BRAID_TAINT_SIZE) {
		if (directory->taints[braid_taint_of(at)]) {
			braid_directory_leave(directory);
			return false;
		}
	}
	return true;
}
