/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The searches of tag matching, and its hash table. */
#include "rdm/match.h"

static void table_init(struct braid_ordered_table *table)
{
	*table = (struct braid_ordered_table){ .buckets = &table->lone_bucket };
	braid_list_init(&table->lone_bucket);
}

static void table_fini(struct braid_ordered_table *table)
{
	if (table->buckets != &table->lone_bucket)
		free(table->buckets);
}

/* A table that cannot grow only gets slower. */
void braid_ordered_grow(struct braid_ordered_table *table)
{
	size_t size = braid_max(256, 4 * (table->mask + 1));
	struct braid_list *buckets = calloc(size, sizeof(*buckets));

	if (!buckets)
		return;
	for (size_t i = 0; i < size; i++)
		braid_list_init(&buckets[i]);
	for (size_t i = 0; i <= table->mask; i++) {
		while (!braid_list_empty(&table->buckets[i])) {
			struct braid_ordered_node *node =
				container_of(braid_list_pop(&table->buckets[i]),
					     struct braid_ordered_node, entry);

			braid_list_add(&buckets[node->hash & (size - 1)],
				       &node->entry);
		}
	}
	table_fini(table);
	table->buckets = buckets;
	table->mask = size - 1;
}

void braid_matcher_init(struct braid_matcher *matcher)
{
	*matcher = (struct braid_matcher){ .seq = 0 };
	table_init(&matcher->exact);
	table_init(&matcher->arrived);
	braid_list_init(&matcher->wild);
	braid_list_init(&matcher->arrivals);
}

void braid_matcher_fini(struct braid_matcher *matcher)
{
	table_fini(&matcher->exact);
	table_fini(&matcher->arrived);
}

static struct braid_posted *posted_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_posted, node.entry);
}

static bool tag_fits(const struct braid_posted *posted, uint64_t tag)
{
	return !((posted->tag ^ tag) & ~posted->ignore);
}

struct braid_posted *braid_match_posted(const struct braid_matcher *matcher,
					uint64_t tag, fi_addr_t source)
{
	struct braid_posted *best = NULL;

	if (matcher->exact.count) {
		struct braid_posted *directed =
			matcher->directed
				? braid_match_exact(matcher, tag, source)
				: NULL;

		best = braid_match_exact(matcher, tag, FI_ADDR_UNSPEC);
		if (directed && (!best || directed->seq < best->seq))
			best = directed;
	}
	braid_list_for_each(pos, &matcher->wild) {
		struct braid_posted *posted = posted_of(pos);

		if (best && posted->seq > best->seq)
			break;
		if (tag_fits(posted, tag) &&
		    (posted->source == FI_ADDR_UNSPEC ||
		     posted->source == source))
			return posted;
	}
	return best;
}

struct braid_posted *braid_match_search(
	const struct braid_matcher *matcher,
	bool (*test)(const struct braid_posted *posted, const void *arg),
	const void *arg)
{
	braid_list_for_each(pos, &matcher->wild)
		if (test(posted_of(pos), arg))
			return posted_of(pos);
	for (size_t i = 0; i <= matcher->exact.mask && matcher->exact.count;
	     i++)
		braid_list_for_each(pos, &matcher->exact.buckets[i])
			if (test(posted_of(pos), arg))
				return posted_of(pos);
	return NULL;
}

void braid_match_arrive(struct braid_matcher *matcher,
			struct braid_arrived *arrived, uint64_t tag)
{
	arrived->tag = tag;
	braid_list_add(&matcher->arrivals, &arrived->in_order);
	braid_ordered_add(&matcher->arrived, &arrived->node, braid_hash(tag));
}

void braid_match_take(struct braid_matcher *matcher,
		      struct braid_arrived *arrived)
{
	braid_list_del(&arrived->in_order);
	braid_list_del(&arrived->node.entry);
	matcher->arrived.count--;
}

struct braid_arrived *braid_match_arrived(
	const struct braid_matcher *matcher, const struct braid_posted *wanted,
	fi_addr_t (*source_of)(struct braid_arrived *arrived))
{
	const struct braid_ordered_table *table = &matcher->arrived;
	const struct braid_list *list =
		wanted->ignore ? &matcher->arrivals
			       : &table->buckets[braid_hash(wanted->tag) &
						 table->mask];

	braid_list_for_each(pos, list) {
		struct braid_arrived *arrived =
			wanted->ignore ? container_of(pos, struct braid_arrived,
						      in_order)
				       : container_of(pos, struct braid_arrived,
						      node.entry);

		if (tag_fits(wanted, arrived->tag) &&
		    (wanted->source == FI_ADDR_UNSPEC ||
		     wanted->source == source_of(arrived)))
			return arrived;
	}
	return NULL;
}
