/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Has the unmap monitor watch the process's mappings whole, and only while they
 * are needed.  A mapping that was watched in part would be split: that uses up
 * vm.max_map_count, and mremap() refuses it.  The user serializes the calls.
 */
#ifndef BRAID_MEM_MAPPING_H
#define BRAID_MEM_MAPPING_H

#include "mem/unmap.h"

struct braid_mapping;

/*
 * NULL unless all the pages are anonymous, and are watched from now on.  A
 * mapping that cannot be watched is remembered for a while.  `unwatched` hears
 * of each mapping that is about to be watched and was not; it may put mappings.
 */
struct braid_mapping *braid_mapping_get(struct braid_range pages,
					void (*unwatched)(struct braid_range));
void braid_mapping_put(struct braid_mapping *mapping);

/* Stops watching the mappings that meet the range, but for those in use. */
void braid_mapping_release(struct braid_range range);

#endif
