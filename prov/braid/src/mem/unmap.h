/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Learns from userfaultfd which addresses have lost their pages, by munmap,
 * mremap, madvise or brk, whoever made the call.  One monitor serves the
 * process.  Its user keeps the opening, the closing and collections apart.
 */
#ifndef BRAID_MEM_UNMAP_H
#define BRAID_MEM_UNMAP_H

#include "mem/range.h"
#include "util/error.h"

struct braid_unmap_event {
	struct braid_range lost;
	struct braid_range moved; /* mremap's target, still watched; or empty */
};

#define BRAID_UNMAP_HISTORY 64

/* Set before the maker of an event goes on, and cleared by a collection. */
extern atomic_bool braid_unmap_pending;

/* Returns a signal that each event sets, or a negative code. */
int braid_unmap_open(struct braid_error *error);
void braid_unmap_close(void);

/*
 * Watching part of a mapping splits it, so mem/mapping.h makes these calls.
 * The first is false if the pages cannot be watched.
 */
bool braid_unmap_watch(struct braid_range range);
void braid_unmap_unwatch(struct braid_range range);

/*
 * A second descriptor, which is mem/guard.h's to poll.  Pages are watched by
 * one or the other, and the events of both are collected together.  The read
 * lets the maker of one event go on.
 */
int braid_unmap_open_second(struct braid_error *error);
void braid_unmap_close_second(void);
bool braid_unmap_watch_second(struct braid_range range);
void braid_unmap_unwatch_second(struct braid_range range);
struct braid_unmap_event braid_unmap_read(int fd);

/* Call after pinning.  False if a page could change with no event. */
bool braid_unmap_private(struct braid_range range);

/*
 * Whether the range lies in one mapping that is watched and has no file behind
 * it, and no event is still on its way.  Any thread may make this one system
 * call.  The kernel frees an address before it reports that, so another thread
 * can map and use it first; and no event tells of shmat() with SHM_REMAP.
 */
bool braid_unmap_intact(struct braid_range range);

/*
 * The same for any number of mappings, after a short wait for events.  `*seam`
 * learns where two mappings join, which spares the next call the search.
 */
bool braid_unmap_all_intact(struct braid_range range, uintptr_t *seam);

/* Whether the range is known to be the whole of one watched mapping. */
bool braid_unmap_is_mapping(struct braid_range range);

/*
 * Copies the events since the last call, and returns their number.  When some
 * are missing, the one that it gives is the loss of all memory.
 */
size_t braid_unmap_collect(
	struct braid_unmap_event events[BRAID_UNMAP_HISTORY]);

#endif
