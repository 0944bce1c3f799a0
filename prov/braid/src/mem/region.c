/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finding regions by key and by descriptor. */
#include "mem/region.h"

struct braid_mr *braid_mr_find(const struct braid_regions *regions,
			       uint64_t key)
{
	struct braid_map_node *node = braid_map_find(&regions->by_key, key);

	return node ? container_of(node, struct braid_mr, node) : NULL;
}

struct braid_mr *braid_mr_resolve(struct braid_regions *regions, uint64_t key,
				  uint64_t addr, uint64_t len, uint64_t access,
				  char **buf)
{
	struct braid_mr *mr = braid_mr_find(regions, key);

	if (!mr || (mr->access & access) != access ||
	    !braid_within(addr, len, mr->base, mr->len))
		return NULL;
	*buf = braid_ptr((uintptr_t)mr->buf + (addr - mr->base));
	return mr;
}

void braid_mr_add_to_gpu(struct braid_regions *regions, struct braid_mr *mr)
{
	braid_map_add(&regions->by_lkey, &mr->gpu.by_lkey, mr->lkey);
	braid_list_init(&mr->gpu.first);
	braid_list_init(&mr->gpu.ring);
	braid_list_for_each(pos, &regions->gpus) {
		struct braid_mr *first =
			container_of(pos, struct braid_mr, gpu.first);

		if (first->gpu.iface == mr->gpu.iface &&
		    first->gpu.number == mr->gpu.number) {
			braid_list_add(&first->gpu.ring, &mr->gpu.ring);
			return;
		}
	}
	braid_list_add(&regions->gpus, &mr->gpu.first);
}

void braid_mr_remove_from_gpu(struct braid_regions *regions,
			      struct braid_mr *mr)
{
	struct braid_mr *next =
		container_of(mr->gpu.ring.next, struct braid_mr, gpu.ring);

	if (braid_list_linked(&mr->gpu.first) && next != mr)
		braid_list_add(&regions->gpus, &next->gpu.first);
	braid_list_del(&mr->gpu.first);
	braid_list_del(&mr->gpu.ring);
	braid_map_del(&regions->by_lkey, &mr->gpu.by_lkey);
}

const struct braid_mr *braid_mr_by_lkey(const struct braid_regions *regions,
					uint32_t lkey)
{
	struct braid_map_node *node = braid_map_find(&regions->by_lkey, lkey);

	return node ? container_of(node, struct braid_mr, gpu.by_lkey) : NULL;
}

static bool takes_atomics(const struct braid_mr *mr)
{
	return braid_list_linked(&mr->atomic) && (!mr->pin.buf || mr->pin.mr);
}

bool braid_mr_atomic_key(const struct braid_mr *mr, const char *buf, size_t len,
			 uint64_t *iova, uint32_t *rkey)
{
	if (!takes_atomics(mr) ||
	    !braid_within((uintptr_t)buf, len, (uintptr_t)mr->buf, mr->len))
		return false;
	*iova = mr->pin.mr ? mr->pin.listing.iova + (uint64_t)(buf - mr->buf)
			   : (uintptr_t)buf;
	*rkey = (mr->pin.mr ? mr->pin.mr : mr->hw)->rkey;
	return true;
}

bool braid_regions_have_atomics(const struct braid_regions *regions,
				const char *buf, size_t len)
{
	braid_list_for_each(pos, &regions->atomic) {
		const struct braid_mr *mr =
			container_of(pos, struct braid_mr, atomic);

		if (takes_atomics(mr) && buf < mr->buf + mr->len &&
		    mr->buf < buf + len)
			return true;
	}
	return false;
}

void braid_mr_hold(struct braid_mr_hold *hold, struct braid_regions *regions,
		   struct braid_mr *mr)
{
	hold->mr = mr;
	hold->regions = regions;
	pthread_mutex_lock(&regions->lock);
	braid_list_add(&mr->holds, &hold->entry);
	pthread_mutex_unlock(&regions->lock);
}

void braid_mr_release(struct braid_mr_hold *hold)
{
	pthread_mutex_lock(&hold->regions->lock);
	braid_list_del(&hold->entry);
	pthread_mutex_unlock(&hold->regions->lock);
	hold->mr = NULL;
}
