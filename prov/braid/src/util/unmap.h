/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Learns from userfaultfd which addresses have lost their pages, by munmap,
 * mremap, madvise or brk, whoever made the call.  One monitor serves the
 * process; any thread may call these.
 */
#ifndef BRAID_UTIL_UNMAP_H
#define BRAID_UTIL_UNMAP_H

#include "util/base.h"

struct braid_range {
	uintptr_t start, end;
};

#define BRAID_UNMAP_HISTORY 64

/* False where the kernel offers no such monitor.  Else sets `*seen`. */
bool braid_unmap_open(uint64_t *seen);
void braid_unmap_close(void);

/* Call before pinning these whole pages.  False if they cannot be watched. */
bool braid_unmap_watch(struct braid_range range);

/* Call after pinning.  False if a page could change with no event. */
bool braid_unmap_private(struct braid_range range);

/*
 * Whether the range is still watched, and no file is behind it.  No event tells
 * of shmat() with SHM_REMAP, nor of the truncation of a privately mapped file.
 */
bool braid_unmap_anonymous(struct braid_range range);

/*
 * Copies the ranges that were lost since `*seen`, and returns their number.
 * When it cannot be sure, the one range that it gives is all of memory.
 */
size_t braid_unmap_collect(uint64_t *seen,
			   struct braid_range lost[BRAID_UNMAP_HISTORY]);

#endif
