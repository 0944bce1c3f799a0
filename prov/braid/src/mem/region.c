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

void braid_mr_hold(struct braid_mr_hold *hold, struct braid_mr *mr)
{
	hold->mr = mr;
	braid_list_add(&mr->holds, &hold->entry);
}

void braid_mr_release(struct braid_mr_hold *hold)
{
	if (hold->mr)
		braid_list_del(&hold->entry);
	hold->mr = NULL;
}
