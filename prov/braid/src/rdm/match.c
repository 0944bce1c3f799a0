/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The searches of tag matching, and the filing of what they pass. */
#include "rdm/match.h"

/* Passing so many entries costs less than filing one. */
#define LEFT_UNFILED 8

/* The key of the receives whose patterns found no room. */
#define OTHER_PATTERNS 0

/* Filings with one key form a ring by age, whose oldest is in the map. */
struct braid_filing {
	struct braid_filing *next; /* of the same entry */
	struct braid_map_node node;
	struct braid_list ring;
	uint64_t oldest : 1, number : 63;
	struct braid_match_entry *entry;
	struct braid_match_index *index;
};

struct search {
	struct braid_matcher *matcher;
	struct braid_list *list;
	struct braid_match_index *index;
	bool (*fits)(const struct search *search,
		     const struct braid_match_entry *entry);
	uint64_t (*key_of)(const struct search *search,
			   const struct braid_match_entry *entry);

	/* What is looked for. */
	const struct braid_posted *wanted;
	fi_addr_t (*source_of)(const struct braid_arrived *arrived);
};

void braid_matcher_init(struct braid_matcher *matcher)
{
	*matcher =
		(struct braid_matcher){ .posted_by_key.last = &matcher->posted,
					.posted_by_context.last =
						&matcher->posted };
	for (size_t i = 0; i < BRAID_MATCH_PATTERNS; i++)
		matcher->arrived_by_key[i].last = &matcher->arrived;
	braid_list_init(&matcher->posted);
	braid_list_init(&matcher->arrived);
	braid_pool_init(&matcher->filings, sizeof(struct braid_filing), 256,
			NULL);
}

void braid_matcher_fini(struct braid_matcher *matcher)
{
	braid_map_fini(&matcher->posted_by_key.map);
	braid_map_fini(&matcher->posted_by_context.map);
	for (size_t i = 0; i < BRAID_MATCH_PATTERNS; i++)
		braid_map_fini(&matcher->arrived_by_key[i].map);
	braid_pool_fini(&matcher->filings);
}

static struct braid_match_entry *entry_of(struct braid_list *in_order)
{
	return container_of(in_order, struct braid_match_entry, in_order);
}

static struct braid_filing *younger(const struct braid_filing *filing)
{
	return container_of(filing->ring.next, struct braid_filing, ring);
}

static struct braid_filing *oldest_with(const struct braid_match_index *index,
					uint64_t key)
{
	struct braid_map_node *node = braid_map_find(&index->map, key);

	return node ? container_of(node, struct braid_filing, node) : NULL;
}

/* Files the entry after the index's last.  Without memory it stays unfiled. */
static bool file_next(struct braid_matcher *matcher,
		      struct braid_match_index *index, uint64_t key)
{
	struct braid_match_entry *entry = entry_of(index->last->next);
	struct braid_filing *oldest = oldest_with(index, key);
	struct braid_filing *filing = braid_pool_get(&matcher->filings);

	if (!filing)
		return false;
	*filing = (struct braid_filing){ .next = entry->filings,
					 .oldest = !oldest,
					 .number = matcher->filed++ & INT64_MAX,
					 .entry = entry,
					 .index = index };
	braid_list_init(&filing->ring);
	if (oldest)
		braid_list_add(&oldest->ring, &filing->ring);
	else
		braid_map_add(&index->map, &filing->node, key);
	entry->filings = filing;
	index->last = &entry->in_order;
	return true;
}

void braid_match_unfile(struct braid_matcher *matcher,
			struct braid_match_entry *entry)
{
	while (entry->filings) {
		struct braid_filing *filing = entry->filings;
		struct braid_match_index *index = filing->index;

		if (filing->oldest)
			braid_map_del(&index->map, &filing->node);
		if (filing->oldest && braid_list_linked(&filing->ring)) {
			younger(filing)->oldest = true;
			braid_map_add(&index->map, &younger(filing)->node,
				      filing->node.key);
		}
		braid_list_unlink(&filing->ring);
		if (index->last == &entry->in_order)
			index->last = entry->in_order.prev;
		entry->filings = filing->next;
		braid_pool_put(&matcher->filings, filing);
	}
}

/* The oldest filed entry with this key that fits; others may share the key. */
static BRAID_INLINE const struct braid_filing *look_up(
	const struct search *search, uint64_t key)
{
	const struct braid_filing *oldest = oldest_with(search->index, key);
	const struct braid_filing *filing = oldest;

	while (filing && !search->fits(search, filing->entry))
		filing = younger(filing) == oldest ? NULL : younger(filing);
	return filing;
}

/* The oldest entry that fits among the unfiled, which are the youngest. */
static BRAID_INLINE struct braid_match_entry *scan(const struct search *search)
{
	struct braid_match_index *index = search->index;
	struct braid_list *pos = index ? index->last->next : search->list->next;
	size_t passed = 0;

	for (; pos != search->list && !search->fits(search, entry_of(pos));
	     pos = pos->next)
		passed++;
	while (index && passed > LEFT_UNFILED && index->last->next != pos &&
	       file_next(search->matcher, index,
			 search->key_of(search, entry_of(index->last->next))))
		;
	return pos == search->list ? NULL : entry_of(pos);
}

static BRAID_INLINE struct braid_match_entry *find(const struct search *search,
						   uint64_t key)
{
	const struct braid_filing *filing =
		search->index && search->index->map.count ? look_up(search, key)
							  : NULL;

	return filing ? filing->entry : scan(search);
}

static uint64_t key_for(struct braid_pattern pattern, uint64_t tag,
			fi_addr_t source)
{
	return braid_hash(tag | pattern.ignore) +
	       (pattern.directed ? source : FI_ADDR_UNSPEC);
}

static struct braid_pattern pattern_of(const struct braid_posted *posted)
{
	return (struct braid_pattern){ posted->ignore,
				       posted->source != FI_ADDR_UNSPEC };
}

/* The pattern's place, where it is added if new; the limit if all are taken. */
static size_t place_of(struct braid_pattern *patterns, size_t *count,
		       struct braid_pattern pattern)
{
	for (size_t i = 0; i < *count; i++)
		if (patterns[i].ignore == pattern.ignore &&
		    patterns[i].directed == pattern.directed)
			return i;
	if (*count == BRAID_MATCH_PATTERNS)
		return BRAID_MATCH_PATTERNS;
	patterns[*count] = pattern;
	return (*count)++;
}

static struct braid_posted *posted_of(const struct braid_match_entry *entry)
{
	return entry ? container_of(entry, struct braid_posted, entry) : NULL;
}

static struct braid_arrived *arrived_of(const struct braid_match_entry *entry)
{
	return entry ? container_of(entry, struct braid_arrived, entry) : NULL;
}

static bool takes_message(const struct search *search,
			  const struct braid_match_entry *entry)
{
	return braid_match_fits(posted_of(entry), search->wanted->tag,
				search->wanted->source);
}

static uint64_t key_of_posted(const struct search *search,
			      const struct braid_match_entry *entry)
{
	const struct braid_posted *posted = posted_of(entry);
	struct braid_matcher *matcher = search->matcher;

	if (place_of(matcher->posted_patterns, &matcher->posted_pattern_count,
		     pattern_of(posted)) == BRAID_MATCH_PATTERNS)
		return OTHER_PATTERNS;
	return key_for(pattern_of(posted), posted->tag, posted->source);
}

/* A message has another key under each pattern that the receives have. */
struct braid_posted *braid_match_search_posted(struct braid_matcher *matcher,
					       uint64_t tag, fi_addr_t source)
{
	const struct braid_posted message = { .tag = tag, .source = source };
	const struct search search = {
		matcher,       &matcher->posted, &matcher->posted_by_key,
		takes_message, key_of_posted,	 &message,
		NULL
	};
	const struct braid_filing *best = NULL;

	if (!search.index->map.count)
		matcher->posted_pattern_count = 0;
	if (matcher->posted_pattern_count == BRAID_MATCH_PATTERNS)
		best = look_up(&search, OTHER_PATTERNS);
	for (size_t i = 0; i < matcher->posted_pattern_count; i++) {
		const struct braid_filing *filing =
			look_up(&search, key_for(matcher->posted_patterns[i],
						 tag, source));

		if (filing && (!best || filing->number < best->number))
			best = filing;
	}
	return posted_of(best ? best->entry : scan(&search));
}

static bool has_context(const struct search *search,
			const struct braid_match_entry *entry)
{
	return posted_of(entry)->context == search->wanted->context;
}

static uint64_t context_of(const struct search *search,
			   const struct braid_match_entry *entry)
{
	return (uintptr_t)posted_of(entry)->context;
}

struct braid_posted *braid_match_context(struct braid_matcher *matcher,
					 const void *context)
{
	const struct braid_posted wanted = { .context = (void *)context };
	const struct search search = {
		matcher,     &matcher->posted, &matcher->posted_by_context,
		has_context, context_of,       &wanted,
		NULL
	};

	return posted_of(find(&search, (uintptr_t)context));
}

static fi_addr_t compared_source(const struct search *search,
				 const struct braid_match_entry *entry)
{
	return search->wanted->source == FI_ADDR_UNSPEC
		       ? FI_ADDR_UNSPEC
		       : search->source_of(arrived_of(entry));
}

static bool is_wanted(const struct search *search,
		      const struct braid_match_entry *entry)
{
	const struct braid_posted *wanted = search->wanted;

	return braid_match_fits(wanted, arrived_of(entry)->tag,
				wanted->source) &&
	       compared_source(search, entry) == wanted->source;
}

static uint64_t key_of_arrived(const struct search *search,
			       const struct braid_match_entry *entry)
{
	return key_for(pattern_of(search->wanted), arrived_of(entry)->tag,
		       compared_source(search, entry));
}

/* An index that has nothing filed may change its pattern.  NULL if all have. */
static struct braid_match_index *index_for(struct braid_matcher *matcher,
					   struct braid_pattern pattern)
{
	size_t place = place_of(matcher->arrived_patterns,
				&matcher->arrived_pattern_count, pattern);

	if (place < BRAID_MATCH_PATTERNS)
		return &matcher->arrived_by_key[place];
	for (size_t i = 0; i < BRAID_MATCH_PATTERNS; i++) {
		if (!matcher->arrived_by_key[i].map.count) {
			matcher->arrived_patterns[i] = pattern;
			return &matcher->arrived_by_key[i];
		}
	}
	return NULL;
}

struct braid_arrived *braid_match_arrived(
	struct braid_matcher *matcher, const struct braid_posted *wanted,
	fi_addr_t (*source_of)(const struct braid_arrived *arrived))
{
	struct braid_pattern pattern = pattern_of(wanted);
	const struct search search = {
		matcher,   &matcher->arrived, index_for(matcher, pattern),
		is_wanted, key_of_arrived,    wanted,
		source_of
	};

	return arrived_of(
		find(&search, key_for(pattern, wanted->tag, wanted->source)));
}

/* Youngest first, so that each index's `last` goes back to the list's head. */
void braid_match_forget_sources(struct braid_matcher *matcher)
{
	bool stale = false;

	for (size_t i = 0; i < matcher->arrived_pattern_count; i++)
		stale |= matcher->arrived_patterns[i].directed &&
			 matcher->arrived_by_key[i].map.count;
	for (struct braid_list *pos = matcher->arrived.prev;
	     stale && pos != &matcher->arrived; pos = pos->prev)
		braid_match_unfile(matcher, entry_of(pos));
}
