/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Memory regions.  In a domain whose mr_mode fits the device, a region is
 * registered with it and has its key.  Otherwise peers find the device's key in
 * the domain's directory, or reach the region through the target's software.
 */
#ifndef BRAID_MEM_REGION_H
#define BRAID_MEM_REGION_H

#include <pthread.h>

#include <rdma/fi_domain.h>

#include "mem/pin.h"
#include "util/map.h"

/* A domain's regions. */
struct braid_regions {
	struct braid_map by_key; /* the regions that peers may reach */
	struct braid_map by_desc; /* every region, by its own address */
	struct braid_map by_lkey; /* the regions of device memory */
	struct braid_list gpus; /* one of those for each GPU */
	uint64_t last_key;

	struct braid_directory *directory; /* NULL if peers need none */
	struct ibv_mr *directory_mr, *taint_mr;
	size_t atomic_size; /* of the narrowest that the device takes, or 0 */

	/*
	 * Guards the rest and the regions' holds, and is held while the CPU is
	 * in an atomic.  It is taken after a worker's, and before the control
	 * lock.
	 */
	_Alignas(BRAID_CACHE_LINE) pthread_mutex_t lock;
	struct braid_pins pins; /* with no directory unless it lists regions */
	struct braid_list atomic; /* the regions that it may take them on */
};

/* A descriptor is the address of one of these. */
struct braid_mr {
	struct fid_mr fid;
	uint32_t lkey;
	uint32_t sink_lkey; /* for the local side of a READ */
	struct ibv_mr *hw; /* NULL if the device does not know the region */
	bool windows; /* memory windows can be bound to `hw` */
	bool takes_reads; /* `sink_lkey` serves */
	struct ibv_mr *sink; /* iWARP only; its key is never published */
	struct ibv_mr *source; /* by which a peer may READ it, or NULL */
	bool on_device; /* the CPU must not touch it */
	struct {
		enum fi_hmem_iface iface;
		int number;
		bool atomics; /* `hw` takes them */
		struct braid_map_node by_lkey;
		struct braid_list first; /* in `gpus`, or in no list */
		struct braid_list ring; /* with the others of the same GPU */
	} gpu;
	struct braid_pin pin;
	struct braid_list atomic; /* in that list, or in none */
	struct braid_domain *domain;
	struct braid_map_node node, descriptor;
	char *buf;
	size_t len;
	uint64_t base; /* the address by which peers name `buf` */
	uint64_t access;
	struct braid_cntr *cntr; /* counts remote writes */
	struct braid_list holds;
};

/* A peer's access that is still going on when fi_close() revokes the key. */
struct braid_mr_hold {
	struct braid_list entry;
	struct braid_mr *mr; /* NULL while nothing is held */
	struct braid_regions *regions;

	/* Stops all access to the region, and releases the hold. */
	void (*revoke)(struct braid_mr_hold *hold);
};

static inline bool braid_key_is_hardware(uint64_t key)
{
	return key <= UINT32_MAX;
}

/*
 * Checks a peer's key, range and access, and finds the local address.  NULL if
 * any of them is wrong.
 */
struct braid_mr *braid_mr_resolve(struct braid_regions *regions, uint64_t key,
				  uint64_t addr, uint64_t len, uint64_t access,
				  char **buf);

/*
 * Without FI_MR_LOCAL a descriptor may be anything.  NULL unless it is of an
 * open region that holds these bytes.
 */
static BRAID_INLINE const struct braid_mr *braid_mr_covering(
	const struct braid_regions *regions, const void *desc, const void *buf,
	size_t len)
{
	const struct braid_mr *mr = desc;

	if (!mr || !braid_map_find(&regions->by_desc, (uintptr_t)mr) ||
	    !braid_within((uintptr_t)buf, len, (uintptr_t)mr->buf, mr->len))
		return NULL;
	return mr;
}

/* NULL unless the descriptor is of an open region of device memory. */
static inline const struct braid_mr *braid_mr_on_device(
	const struct braid_regions *regions, const void *desc)
{
	const struct braid_mr *mr = desc;

	return mr && braid_map_find(&regions->by_desc, (uintptr_t)mr) &&
			       mr->on_device
		       ? mr
		       : NULL;
}

/* These three are for regions of device memory alone. */
void braid_mr_add_to_gpu(struct braid_regions *regions, struct braid_mr *mr);
void braid_mr_remove_from_gpu(struct braid_regions *regions,
			      struct braid_mr *mr);
const struct braid_mr *braid_mr_by_lkey(const struct braid_regions *regions,
					uint32_t lkey);

/* Whether the device takes atomics on these bytes of a region, and how. */
bool braid_mr_atomic_key(const struct braid_mr *mr, const char *buf, size_t len,
			 uint64_t *iova, uint32_t *rkey);
/* Whether it takes them on any of these bytes, by any region. */
bool braid_regions_have_atomics(const struct braid_regions *regions,
				const char *buf, size_t len);

void braid_mr_hold(struct braid_mr_hold *hold, struct braid_regions *regions,
		   struct braid_mr *mr);
void braid_mr_release(struct braid_mr_hold *hold);

/* NULL if no region that peers may reach has this key. */
struct braid_mr *braid_mr_find(const struct braid_regions *regions,
			       uint64_t key);

#endif
