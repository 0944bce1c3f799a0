/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tag matching, in posting order and in arrival order.  Receives that ignore no
 * bit are found through a hash of tag and source; the others are on one list.
 */
#ifndef BRAID_RDM_MATCH_H
#define BRAID_RDM_MATCH_H

#include "util/list.h"
#include "util/map.h"

/* A hash table whose buckets keep the order of insertion. */
struct braid_ordered_table {
	struct braid_list *buckets;
	size_t mask, count;
	struct braid_list lone_bucket; /* until, or unless, it can grow */
};

struct braid_ordered_node {
	struct braid_list entry;
	uint64_t hash;
};

struct braid_posted {
	struct braid_ordered_node node;
	uint64_t tag, ignore;
	fi_addr_t source; /* FI_ADDR_UNSPEC: any */
	uint64_t seq;
};

struct braid_arrived {
	struct braid_ordered_node node;
	struct braid_list in_order;
	uint64_t tag;
};

struct braid_matcher {
	struct braid_ordered_table exact;
	struct braid_list wild;
	size_t directed; /* posted receives that name a source */
	uint64_t seq;

	struct braid_ordered_table arrived;
	struct braid_list arrivals;
};

void braid_matcher_init(struct braid_matcher *matcher);
void braid_matcher_fini(struct braid_matcher *matcher);
void braid_ordered_grow(struct braid_ordered_table *table);

static BRAID_INLINE uint64_t braid_match_hash(uint64_t tag, fi_addr_t source)
{
	return braid_hash(tag ^ (source + 1) << 20);
}

static BRAID_INLINE void braid_ordered_add(struct braid_ordered_table *table,
					   struct braid_ordered_node *node,
					   uint64_t hash)
{
	node->hash = hash;
	braid_list_add(&table->buckets[hash & table->mask], &node->entry);
	if (braid_unlikely(++table->count > table->mask))
		braid_ordered_grow(table);
}

/* The caller has set the tag, the bits to ignore and the source. */
static BRAID_INLINE void braid_match_post(struct braid_matcher *matcher,
					  struct braid_posted *posted)
{
	posted->seq = matcher->seq++;
	matcher->directed += posted->source != FI_ADDR_UNSPEC;
	if (posted->ignore)
		braid_list_add(&matcher->wild, &posted->node.entry);
	else
		braid_ordered_add(
			&matcher->exact, &posted->node,
			braid_match_hash(posted->tag, posted->source));
}

static BRAID_INLINE void braid_match_unpost(struct braid_matcher *matcher,
					    const struct braid_posted *posted)
{
	braid_list_unlink(&posted->node.entry);
	matcher->directed -= posted->source != FI_ADDR_UNSPEC;
	matcher->exact.count -= !posted->ignore;
}

static BRAID_INLINE struct braid_posted *braid_match_exact(
	const struct braid_matcher *matcher, uint64_t tag, fi_addr_t source)
{
	const struct braid_list *bucket =
		&matcher->exact.buckets[braid_match_hash(tag, source) &
					matcher->exact.mask];

	braid_list_for_each(pos, bucket) {
		struct braid_posted *posted =
			container_of(pos, struct braid_posted, node.entry);

		if (posted->tag == tag && posted->source == source)
			return posted;
	}
	return NULL;
}

/* The oldest receive for a message.  Only directed ones look at `source`. */
struct braid_posted *braid_match_posted(const struct braid_matcher *matcher,
					uint64_t tag, fi_addr_t source);

/* The first posted receive, in no order, that `test` accepts. */
struct braid_posted *braid_match_search(
	const struct braid_matcher *matcher,
	bool (*test)(const struct braid_posted *posted, const void *arg),
	const void *arg);

void braid_match_arrive(struct braid_matcher *matcher,
			struct braid_arrived *arrived, uint64_t tag);
void braid_match_take(struct braid_matcher *matcher,
		      struct braid_arrived *arrived);

/* The oldest message for a receive. */
struct braid_arrived *braid_match_arrived(
	const struct braid_matcher *matcher, const struct braid_posted *wanted,
	fi_addr_t (*source_of)(struct braid_arrived *arrived));

#endif
