/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Growth, insertion and removal for the hash table. */
#include "util/map.h"

static struct braid_map_node **bucket_of(struct braid_map *map, uint64_t key)
{
	return map->buckets ? &map->buckets[braid_hash(key) & map->mask]
			    : &map->lone_bucket;
}

static void push(struct braid_map *map, struct braid_map_node *node)
{
	struct braid_map_node **bucket = bucket_of(map, node->key);

	node->next = *bucket;
	*bucket = node;
}

static BRAID_COLD void grow(struct braid_map *map)
{
	struct braid_map old = *map;
	size_t size = braid_max(16, 2 * (map->mask + 1));
	struct braid_map_node **buckets = calloc(size, sizeof(void *));

	if (!buckets)
		return;
	map->buckets = buckets;
	map->mask = size - 1;
	for (size_t i = 0; i <= old.mask; i++) {
		struct braid_map_node *node =
			old.buckets ? old.buckets[i] : old.lone_bucket;

		while (node) {
			struct braid_map_node *next = node->next;

			push(map, node);
			node = next;
		}
	}
	free(old.buckets);
}

void braid_map_fini(struct braid_map *map)
{
	free(map->buckets);
	*map = (struct braid_map){ 0 };
}

void braid_map_add(struct braid_map *map, struct braid_map_node *node,
		   uint64_t key)
{
	if (map->count++ > map->mask)
		grow(map);
	node->key = key;
	push(map, node);
}

void braid_map_del(struct braid_map *map, struct braid_map_node *node)
{
	struct braid_map_node **link = bucket_of(map, node->key);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	map->count--;
}

uint64_t braid_hash_bytes(const void *bytes, size_t len, uint64_t seed)
{
	const unsigned char *byte = bytes;
	uint64_t hash = braid_hash(seed + 1);

	for (size_t i = 0; i < len; i++)
		hash = (hash ^ byte[i]) * 0x100000001b3ULL;
	return hash;
}
