/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tag matching, in posting order and in arrival order.  Receives and messages
 * wait in one list each, where a match is mostly at the front.  A search that
 * passes more than a few entries *files* them in a hash table, so that no later
 * search of its kind passes them again.  A match therefore takes constant time,
 * amortized, for any few masks and whatever the source.
 */
#ifndef BRAID_RDM_MATCH_H
#define BRAID_RDM_MATCH_H

#include "util/list.h"
#include "util/map.h"
#include "util/pool.h"

/* Searches with further patterns are linear. */
#define BRAID_MATCH_PATTERNS 8

struct braid_match_entry {
	struct braid_list in_order;
	struct braid_filing *filings;
};

struct braid_posted {
	struct braid_match_entry entry;
	uint64_t tag, ignore;
	fi_addr_t source; /* FI_ADDR_UNSPEC: any */
	void *context;
};

struct braid_arrived {
	struct braid_match_entry entry;
	uint64_t tag;
};

/* What a receive compares: which bits of the tag, and whether the source. */
struct braid_pattern {
	uint64_t ignore;
	bool directed;
};

/* The entries of a list up to `last`, by some key. */
struct braid_match_index {
	struct braid_map map;
	struct braid_list *last;
};

struct braid_matcher {
	struct braid_list posted, arrived;
	struct braid_pool filings;
	uint64_t filed; /* numbers the filings, whose order is their entries' */

	struct braid_match_index posted_by_key, posted_by_context;
	struct braid_pattern posted_patterns[BRAID_MATCH_PATTERNS];
	size_t posted_pattern_count;

	/* A message is filed once for each pattern that has passed it. */
	struct braid_match_index arrived_by_key[BRAID_MATCH_PATTERNS];
	struct braid_pattern arrived_patterns[BRAID_MATCH_PATTERNS];
	size_t arrived_pattern_count;
};

void braid_matcher_init(struct braid_matcher *matcher);
void braid_matcher_fini(struct braid_matcher *matcher);
void braid_match_unfile(struct braid_matcher *matcher,
			struct braid_match_entry *entry);

static BRAID_INLINE bool braid_match_fits(const struct braid_posted *posted,
					  uint64_t tag, fi_addr_t source)
{
	return !((posted->tag ^ tag) & ~posted->ignore) &&
	       (posted->source == source || posted->source == FI_ADDR_UNSPEC);
}

/* The caller has set all but the entry. */
static BRAID_INLINE void braid_match_post(struct braid_matcher *matcher,
					  struct braid_posted *posted)
{
	posted->entry.filings = NULL;
	braid_list_add(&matcher->posted, &posted->entry.in_order);
}

static BRAID_INLINE void braid_match_arrive(struct braid_matcher *matcher,
					    struct braid_arrived *arrived,
					    uint64_t tag)
{
	arrived->tag = tag;
	arrived->entry.filings = NULL;
	braid_list_add(&matcher->arrived, &arrived->entry.in_order);
}

/* For a receive or a message. */
static BRAID_INLINE void braid_match_remove(struct braid_matcher *matcher,
					    struct braid_match_entry *entry)
{
	if (braid_unlikely(entry->filings))
		braid_match_unfile(matcher, entry);
	braid_list_unlink(&entry->in_order);
}

struct braid_posted *braid_match_search_posted(struct braid_matcher *matcher,
					       uint64_t tag, fi_addr_t source);

/* The oldest of all receives, which there must be. */
static BRAID_INLINE struct braid_posted *braid_match_first(
	const struct braid_matcher *matcher)
{
	return container_of(matcher->posted.next, struct braid_posted,
			    entry.in_order);
}

/* The oldest receive for a message, or NULL. */
static BRAID_INLINE struct braid_posted *braid_match_posted(
	struct braid_matcher *matcher, uint64_t tag, fi_addr_t source)
{
	if (braid_list_empty(&matcher->posted))
		return NULL;
	if (braid_match_fits(braid_match_first(matcher), tag, source))
		return braid_match_first(matcher);
	return braid_match_search_posted(matcher, tag, source);
}

/* The oldest receive with this context, or NULL. */
struct braid_posted *braid_match_context(struct braid_matcher *matcher,
					 const void *context);

/* The oldest message for a receive, or NULL. */
struct braid_arrived *braid_match_arrived(
	struct braid_matcher *matcher, const struct braid_posted *wanted,
	fi_addr_t (*source_of)(const struct braid_arrived *arrived));

/* Call before the next search if source_of() may give other answers now. */
void braid_match_forget_sources(struct braid_matcher *matcher);

#endif
