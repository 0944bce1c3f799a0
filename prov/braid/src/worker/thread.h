/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A worker's own thread.  With FI_PROGRESS_AUTO it makes all progress; but
 * while all the work is the device's, it wakes at most once in a millisecond,
 * and leaves the worker to a thread that has the lock's bias and keeps polling.
 *
 * With manual progress it is a backstop: it sleeps unless something that the
 * provider has accepted is not in the device yet, and steps in only if the
 * application then makes no progress itself.  It also stands in for a missing
 * driver, once the application sleeps in the domain (worker/help.h).
 */
#ifndef BRAID_WORKER_THREAD_H
#define BRAID_WORKER_THREAD_H

#include "worker/workers.h"

/* Call these two without the worker's lock. */
int braid_worker_thread_start(struct braid_worker *worker);
void braid_worker_thread_stop(struct braid_worker *worker);

/* Any thread.  Has the tasks that are waiting run soon, by whomever. */
void braid_worker_insist(struct braid_worker *worker);

/* Any thread.  Has the thread look again whether it must stand in. */
void braid_worker_nudge(struct braid_worker *worker);

void braid_worker_toggle_debt(struct braid_worker *worker, bool *owes);

/*
 * Says whether an object holds work that needs progress to leave.  `*owes` is
 * the object's record of that, which must be false in the end.
 */
static inline void braid_worker_owe(struct braid_worker *worker, bool *owes,
				    bool now)
{
	if (braid_unlikely(*owes != now))
		braid_worker_toggle_debt(worker, owes);
}

#endif
