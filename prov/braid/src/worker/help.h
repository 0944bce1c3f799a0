/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Keeps all workers of a domain going while the application polls only some.
 * The thread that last polled a worker is its *driver*.  A thread whose poll
 * finds nothing also polls another worker that it drives, and adopts those
 * whose drivers have stopped.  Once the application sleeps in the domain, a
 * worker that has no driver is also served by its own thread.
 */
#ifndef BRAID_WORKER_HELP_H
#define BRAID_WORKER_HELP_H

#include "worker/workers.h"

void braid_worker_help(struct braid_worker *worker, bool idle);

/* Call after a poll, with no worker's lock.  `idle`: it has found nothing. */
static BRAID_INLINE void braid_worker_polled(struct braid_worker *worker,
					     bool idle)
{
	if (braid_unlikely(atomic_load_explicit(&worker->accompanied,
						memory_order_relaxed)))
		braid_worker_help(worker, idle);
}

/* The calling thread has armed the worker, and may sleep on its descriptors. */
void braid_worker_doze(struct braid_worker *worker);

/*
 * Like braid_worker_until(), for a control call that waits for a peer.  It runs
 * tasks, and unlocks the worker between polls, so that other threads go on.
 */
void braid_worker_linger(struct braid_worker *worker, bool (*done)(void *arg),
			 void *arg, size_t limit_ms);

#endif
