/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An intrusive hash table on 64-bit keys.  Keys may repeat, so a caller with a
 * longer key stores its hash and compares the rest.  Adding cannot fail: a
 * table that cannot grow only gets slower.  The caller serializes all calls.
 */
#ifndef BRAID_UTIL_MAP_H
#define BRAID_UTIL_MAP_H

#include "util/base.h"

struct braid_map_node {
	struct braid_map_node *next;
	uint64_t key;
};

/* All zeroes is an empty table. */
struct braid_map {
	struct braid_map_node **buckets;
	struct braid_map_node *lone_bucket;
	size_t mask;
	size_t count;
};

void braid_map_fini(struct braid_map *map);
void braid_map_add(struct braid_map *map, struct braid_map_node *node,
		   uint64_t key);
void braid_map_del(struct braid_map *map, struct braid_map_node *node);

uint64_t braid_hash_bytes(const void *bytes, size_t len, uint64_t seed);

static inline uint64_t braid_hash(uint64_t key)
{
	key = (key ^ key >> 32) * 0x9e3779b97f4a7c15ULL;
	return key ^ key >> 32;
}

/* The first node from `node` on that has this key. */
static inline struct braid_map_node *braid_map_scan(struct braid_map_node *node,
						    uint64_t key)
{
	while (node && node->key != key)
		node = node->next;
	return node;
}

static inline struct braid_map_node *braid_map_find(const struct braid_map *map,
						    uint64_t key)
{
	return braid_map_scan(
		map->buckets ? map->buckets[braid_hash(key) & map->mask]
			     : map->lone_bucket,
		key);
}

static inline struct braid_map_node *braid_map_next(struct braid_map_node *node)
{
	return braid_map_scan(node->next, node->key);
}

#endif
