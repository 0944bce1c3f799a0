/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds the bounds of mappings in /proc/self/maps, and counts their users. */
#include "mem/mapping.h"

#include "mem/guard.h"

#define REFUSALS 32
/* No event ends a refusal, so one is checked again after so many uses. */
#define REFUSAL_USES 256

/* The bounds are as last seen: the process can change them with no event. */
struct braid_mapping {
	struct braid_list entry;
	struct braid_range range;
	size_t users;
};

struct maps {
	FILE *file;
	char *line;
	size_t size;

	/* These describe the line that was read last. */
	struct braid_range range;
	bool anonymous, writable;
};

static struct braid_list watched = { &watched, &watched };

/* Mappings that cannot be watched.  A stale one costs time, but no bytes. */
static struct refusal {
	struct braid_range range;
	unsigned int uses_left;
} refusals[REFUSALS];
static size_t next_refusal;

static struct braid_mapping *mapping_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_mapping, entry);
}

static struct braid_range hull(struct braid_range a, struct braid_range b)
{
	return (struct braid_range){ braid_min(a.start, b.start),
				     braid_max(a.end, b.end) };
}

static struct maps maps_open(void)
{
	return (struct maps){ .file = fopen("/proc/self/maps", "re") };
}

/* Reads on to the next mapping that meets `wanted`. */
static bool maps_next(struct maps *maps, struct braid_range wanted)
{
	static const char anonymous[] = "p 00000000 00:00 0 ";

	while (maps->file &&
	       getline(&maps->line, &maps->size, maps->file) > 0) {
		char *rest;

		maps->range.start = strtoul(maps->line, &rest, 16);
		maps->range.end = strtoul(rest + 1, &rest, 16);
		if (maps->range.start >= wanted.end)
			break;
		if (maps->range.end <= wanted.start)
			continue;
		maps->writable = rest[strlen(" r")] == 'w';
		maps->anonymous = !strncmp(rest + strlen(" rwx"), anonymous,
					   strlen(anonymous));
		return true;
	}
	return false;
}

static void maps_close(struct maps *maps)
{
	if (maps->file)
		fclose(maps->file);
	free(maps->line);
}

static bool is_refused(struct braid_range pages)
{
	for (size_t i = 0; i < REFUSALS; i++) {
		if (refusals[i].uses_left &&
		    braid_ranges_meet(refusals[i].range, pages)) {
			refusals[i].uses_left--;
			return true;
		}
	}
	return false;
}

static bool is_intact(struct braid_range range)
{
	uintptr_t seam = 0;

	return braid_unmap_all_intact(range, &seam);
}

static bool watch_pages(struct braid_range pages)
{
	return braid_unmap_watch(pages) || braid_guard_covers(pages);
}

static bool watch_one(const struct maps *maps,
		      void (*unwatched)(struct braid_range))
{
	if (maps->anonymous && maps->writable) {
		if (!is_intact(maps->range))
			unwatched(maps->range);
		if (watch_pages(maps->range))
			return true;
	}
	refusals[next_refusal++ % REFUSALS] =
		(struct refusal){ maps->range, REFUSAL_USES };
	return false;
}

static struct braid_mapping *watch(struct braid_range pages,
				   void (*unwatched)(struct braid_range))
{
	struct braid_mapping *mapping = malloc(sizeof(*mapping));
	struct braid_range all = { UINTPTR_MAX, 0 };
	struct maps maps;

	if (!mapping)
		return NULL;
	maps = maps_open();
	while (all.end < pages.end && maps_next(&maps, pages) &&
	       watch_one(&maps, unwatched))
		all = hull(all, maps.range);
	maps_close(&maps);

	if (braid_range_encloses(all, pages) && is_intact(pages)) {
		*mapping = (struct braid_mapping){ .range = all, .users = 1 };
		braid_list_add(watched.next, &mapping->entry);
		return mapping;
	}
	if (all.end)
		braid_mapping_release(all);
	free(mapping);
	return NULL;
}

struct braid_mapping *braid_mapping_get(struct braid_range pages,
					void (*unwatched)(struct braid_range))
{
	if (is_refused(pages))
		return NULL;
	braid_list_for_each(pos, &watched) {
		struct braid_mapping *mapping = mapping_of(pos);

		if (!braid_range_encloses(mapping->range, pages))
			continue;

		/* Watching again fails only if the watch is another library's.
		 */
		if (!is_intact(pages) || !watch_pages(pages))
			break;
		mapping->users++;
		return mapping;
	}
	return watch(pages, unwatched);
}

void braid_mapping_put(struct braid_mapping *mapping)
{
	if (--mapping->users)
		return;
	braid_list_del(&mapping->entry);
	braid_mapping_release(mapping->range);
	free(mapping);
}

/* The kernel merges watched neighbours: the one in use answers for both. */
static void unwatch_or_hand_over(struct braid_range found)
{
	braid_list_for_each(pos, &watched) {
		struct braid_mapping *mapping = mapping_of(pos);

		if (braid_ranges_meet(mapping->range, found)) {
			mapping->range = hull(mapping->range, found);
			return;
		}
	}
	braid_unmap_unwatch(found);
}

void braid_mapping_release(struct braid_range range)
{
	struct maps maps;

	if (braid_unmap_is_mapping(range)) {
		unwatch_or_hand_over(range);
		return;
	}
	maps = maps_open();
	while (maps_next(&maps, range))
		if (maps.anonymous)
			unwatch_or_hand_over(maps.range);
	maps_close(&maps);
}
