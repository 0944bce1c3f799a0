/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A guard is a range of pages that peers reach with no help from this process.
 * Whoever unmaps any guarded page is held until no peer can reach them, so a
 * peer never writes to a page that the process has replaced.
 *
 * The kernel tells which pages they are only as it lets that thread go on.  So
 * an *alert* comes first, in which the users withdraw all that is guarded.
 */
#ifndef BRAID_MEM_GUARD_H
#define BRAID_MEM_GUARD_H

#include "mem/unmap.h"
#include "util/list.h"

struct braid_guard {
	struct braid_list entry;
	struct braid_range pages;
	atomic_bool lost; /* some of the pages; it guards nothing any more */
};

struct braid_guard_user {
	struct braid_list entry;
	/* An alert has begun or ended.  Must not allocate, or wait. */
	void (*notify)(struct braid_guard_user *user);
	atomic_uint answered; /* the user sets it to the alert it has heeded */
};

/* Under the control lock, while the unmap monitor is open. */
int braid_guard_join(struct braid_guard_user *user, struct braid_error *error);
void braid_guard_leave(struct braid_guard_user *user);
/* Before that monitor closes. */
void braid_guard_stop(void);

/* False if the pages cannot be watched.  Use it through mem/cache.h. */
bool braid_guard_add(struct braid_guard *guard, struct braid_range pages);
void braid_guard_del(struct braid_guard *guard);

/* The number of the alert that is on, or 0. */
unsigned int braid_guard_alert(void);

bool braid_guard_covers(struct braid_range pages);

#endif
