/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Learns from userfaultfd which addresses have lost their pages, by munmap,
 * mremap, madvise or brk, whoever made the call.  One monitor serves the
 * process.  Its user keeps the opening, the closing and collections apart.
 */
#ifndef BRAID_MEM_UNMAP_H
#define BRAID_MEM_UNMAP_H

#include "util/base.h"

struct braid_range {
	uintptr_t start, end;
};

static inline bool braid_ranges_meet(struct braid_range a, struct braid_range b)
{
	return a.start < b.end && b.start < a.end;
}

struct braid_unmap_event {
	struct braid_range lost;
	struct braid_range moved; /* mremap's target, still watched; or empty */
};

#define BRAID_UNMAP_HISTORY 64

/* Returns a signal that each event sets, or -1 if there can be no monitor. */
int braid_unmap_open(void);
void braid_unmap_close(void);

/*
 * Watching part of a mapping splits it, so mem/mapping.h makes these calls.
 * The first is false if the pages cannot be watched.
 */
bool braid_unmap_watch(struct braid_range range);
void braid_unmap_unwatch(struct braid_range range);

/* Call after pinning.  False if a page could change with no event. */
bool braid_unmap_private(struct braid_range range);

/*
 * Whether the range is still watched, and no file is behind it.  No event tells
 * of shmat() with SHM_REMAP, nor of the truncation of a privately mapped file.
 */
bool braid_unmap_anonymous(struct braid_range range);

/*
 * Copies the events since the last call, and returns their number.  When some
 * are missing, the one that it gives is the loss of all memory.  With `exact`,
 * those that other threads are just causing count as well.
 */
size_t braid_unmap_collect(struct braid_unmap_event events[BRAID_UNMAP_HISTORY],
			   bool exact);

#endif
