/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The control thread, one for the process, and the control lock.  The thread
 * sleeps on descriptors and timers and runs their handlers under the lock, so
 * connections are made and lost whatever the application is doing.
 *
 * Lock order: a worker's lock, the control lock, then any leaf lock.  Handlers
 * therefore never enter a worker; they post it a task.
 */
#ifndef BRAID_UTIL_CONTROL_H
#define BRAID_UTIL_CONTROL_H

#include "util/list.h"

struct braid_watch {
	int fd;
	void (*ready)(struct braid_watch *watch);
};

struct braid_timer {
	struct braid_list entry;
	uint64_t deadline;
	void (*expired)(struct braid_timer *timer);
};

/* The thread runs while there is a reference.  Call without the lock. */
int braid_control_get(void);
void braid_control_put(void);

void braid_control_lock(void);
void braid_control_unlock(void);

void braid_timer_init(struct braid_timer *timer,
		      void (*expired)(struct braid_timer *timer));

/* Call with the lock.  No handler runs after its stop has returned. */
int braid_watch_start(struct braid_watch *watch);
void braid_watch_stop(struct braid_watch *watch);
void braid_timer_start(struct braid_timer *timer, size_t delay_ms);
void braid_timer_stop(struct braid_timer *timer);

#endif
