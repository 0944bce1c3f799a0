/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Lists regions in a directory, and finds them in a peer's. */
#include "mem/directory.h"

#include <sys/random.h>

#include "mem/cache.h"
#include "util/params.h"

/* A device address keeps the buffer's low bits, so huge pages stay whole. */
#define IOVA_GRAIN (1ULL << 30)
#define IOVA_LIMIT (1ULL << 62)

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
	return offsetof(struct braid_directory_words, buckets) +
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
static void write_slot(struct braid_slot *slot, uint64_t key,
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

static struct braid_slot *free_slot(struct braid_directory *directory,
				    uint64_t key)
{
	struct braid_bucket *bucket =
		(void *)((char *)&directory->words + braid_bucket_offset(key));

	for (size_t i = 0; i < BRAID_BUCKET_SLOTS; i++)
		if (!bucket->slots[i].check)
			return &bucket->slots[i];
	return NULL;
}

static uint64_t new_iova(struct braid_directory *directory, const void *buf,
			 size_t len)
{
	uint64_t iova = (directory->last_iova / IOVA_GRAIN + 1) * IOVA_GRAIN %
				IOVA_LIMIT +
			(uintptr_t)buf % IOVA_GRAIN;

	directory->last_iova = iova + len;
	return iova;
}

static struct ibv_mr *pin(const struct braid_directory *directory, void *buf,
			  const struct braid_listing *listing)
{
	unsigned int access =
		(listing->flags & BRAID_LISTED_READ ? IBV_ACCESS_REMOTE_READ
						    : 0) |
		(listing->flags & BRAID_LISTED_WRITE
			 ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
			 : 0);
	struct ibv_mr *mr;

	do
		mr = ibv_reg_mr_iova2(directory->device->pd, buf, listing->len,
				      listing->iova, access);
	while (!mr && braid_cache_give_way());
	return mr;
}

/* A region that is not all mapped is lawful, as for MPI's dynamic windows. */
static void explain(struct braid_directory *directory, uint64_t key,
		    const char *reason, bool lawful)
{
	braid_log(
		lawful || directory->warned ? FI_LOG_INFO : FI_LOG_WARN,
		__func__, __LINE__,
		"RMA on the region with key %#llx will need this process's progress: %s",
		(unsigned long long)key, reason);
	directory->warned |= !lawful;
}

struct braid_listed braid_directory_add(struct braid_directory *directory,
					uint64_t key, void *buf,
					struct braid_listing listing)
{
	struct braid_listed listed = { NULL, free_slot(directory, key) };
	struct braid_error error;

	if (listing.len > braid_params.pin_size - directory->pinned) {
		explain(directory, key, "it is over FI_BRAID_PIN_SIZE", !buf);
		return (struct braid_listed){ 0 };
	}
	if (!listed.slot) {
		explain(directory, key, "the directory has no room", false);
		return listed;
	}
	listing.iova = new_iova(directory, buf, listing.len);
	listed.mr = pin(directory, buf, &listing);
	if (!listed.mr) {
		bool unmapped = errno == EFAULT;

		braid_device_error(&error, directory->device->id.name,
				   "a memory region");
		explain(directory, key, error.data, unmapped);
		return (struct braid_listed){ 0 };
	}
	directory->pinned += listing.len;
	listing.rkey = listed.mr->rkey;
	write_slot(listed.slot, key, &listing);
	return listed;
}

void braid_directory_remove(struct braid_directory *directory,
			    struct braid_listed *listed)
{
	if (!listed->mr)
		return;
	memset(listed->slot, 0, sizeof(*listed->slot));
	directory->pinned -= listed->mr->length;
	ibv_dereg_mr(listed->mr);
	*listed = (struct braid_listed){ 0 };
}

int braid_directory_open(const struct braid_device *device,
			 struct braid_directory **out)
{
	struct braid_directory *directory = calloc(1, sizeof(*directory));
	int ret = 0;

	if (!directory)
		return braid_refuse(FI_ENOMEM, "no memory for a directory");
	directory->device = device;
	if (getrandom(&directory->last_iova, sizeof(uint64_t), 0) < 0)
		ret = braid_refuse(FI_EIO, "cannot draw a random number: %s",
				   fi_strerror(errno));
	else if (!(directory->mr = braid_cache_register(
			   device, &directory->words, sizeof(directory->words),
			   IBV_ACCESS_REMOTE_READ)))
		ret = braid_device_refuse(device, "a directory of regions");
	if (ret)
		free(directory);
	else
		*out = directory;
	return ret;
}

void braid_directory_close(struct braid_directory *directory)
{
	if (directory)
		ibv_dereg_mr(directory->mr);
	free(directory);
}
