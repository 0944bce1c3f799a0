/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds the bounds of mappings in /proc/self/maps, and counts their users. */
#include "mem/mapping.h"

#include "util/list.h"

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
};

static struct braid_list watched = { &watched, &watched };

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

/* Reads on to the next private mapping with no file that meets `wanted`. */
static bool maps_next(struct maps *maps, struct braid_range wanted,
		      struct braid_range *found)
{
	static const char anonymous[] = "p 00000000 00:00 0 ";

	while (maps->file &&
	       getline(&maps->line, &maps->size, maps->file) > 0) {
		char *rest;

		found->start = strtoul(maps->line, &rest, 16);
		found->end = strtoul(rest + 1, &rest, 16);
		if (found->start >= wanted.end)
			break;
		if (found->end > wanted.start &&
		    !strncmp(rest + strlen(" rwx"), anonymous,
			     strlen(anonymous)))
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

static struct braid_mapping *watch(struct braid_range pages)
{
	struct braid_mapping *mapping = malloc(sizeof(*mapping));
	struct braid_range found, all = { UINTPTR_MAX, 0 };
	struct maps maps;

	if (!mapping)
		return NULL;
	maps = maps_open();
	while (all.end < pages.end && maps_next(&maps, pages, &found) &&
	       braid_unmap_watch(found))
		all = hull(all, found);
	maps_close(&maps);

	if (all.end && braid_unmap_anonymous(pages)) {
		*mapping = (struct braid_mapping){ .range = all, .users = 1 };
		braid_list_add(watched.next, &mapping->entry);
		return mapping;
	}
	if (all.end)
		braid_mapping_release(all);
	free(mapping);
	return NULL;
}

struct braid_mapping *braid_mapping_get(struct braid_range pages)
{
	braid_list_for_each(pos, &watched) {
		struct braid_mapping *mapping = mapping_of(pos);

		if (mapping->range.start > pages.start ||
		    mapping->range.end < pages.end)
			continue;
		if (!braid_unmap_anonymous(pages))
			break;
		mapping->users++;
		return mapping;
	}
	return watch(pages);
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
static bool hand_to_user(struct braid_range found)
{
	braid_list_for_each(pos, &watched) {
		struct braid_mapping *mapping = mapping_of(pos);

		if (braid_ranges_meet(mapping->range, found)) {
			mapping->range = hull(mapping->range, found);
			return true;
		}
	}
	return false;
}

void braid_mapping_release(struct braid_range range)
{
	struct maps maps = maps_open();
	struct braid_range found;

	while (maps_next(&maps, range, &found))
		if (!hand_to_user(found))
			braid_unmap_unwatch(found);
	maps_close(&maps);
}
