/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What CQs and counters share: the worker whose lock guards them, and sleeping
 * until they have news, while progress goes on.
 */
#ifndef BRAID_API_WAIT_H
#define BRAID_API_WAIT_H

#include "api/domain.h"
#include "api/wait_set.h"
#include "util/thread.h"

/* Each has a signal of its own, so that neither takes the other's wake-up. */
enum braid_waiter {
	BRAID_WAITER_CALL, /* a blocking call */
	BRAID_WAITER_PROGRAM, /* on the descriptor, or on a wait set */
	BRAID_WAITERS
};

struct braid_wait {
	/* The domain's first, until it is placed (api/place.h). */
	struct braid_worker *_Atomic worker;
	bool placed; /* under the lock of the domain's workers */
	bool bound; /* likewise: it has had an endpoint, and is a worker's user
		     */
	struct braid_task collect; /* takes what other workers have reported */

	uint8_t armed; /* a bit for each waiter that wants its signal set */
	bool led; /* a blocking call sleeps; others follow it */
	enum fi_wait_obj kind;
	int signals[BRAID_WAITERS];
	int fd; /* readable for the program's signal, or when progress is due */
	pthread_mutex_t followers_lock; /* a leaf */
	pthread_cond_t followers;
	struct braid_wait_member member;
};

/* Call these two with no lock, and the first once has_news() can work. */
int braid_wait_open(struct braid_wait *wait, struct braid_worker *worker,
		    enum fi_wait_obj kind, struct fid_wait *set,
		    bool (*has_news)(struct braid_wait_member *member),
		    void (*collect)(struct braid_task *task));
void braid_wait_close(struct braid_wait *wait);

/* With both workers locked.  Only once, and before any report. */
int braid_wait_move(struct braid_wait *wait, struct braid_worker *to);

/* Enters or locks the object's worker, and returns it. */
static BRAID_INLINE struct braid_worker *braid_wait_take(
	struct braid_wait *wait, void (*take)(struct braid_worker *worker))
{
	for (;;) {
		struct braid_worker *worker = wait->worker;

		take(worker);
		if (braid_likely(worker == wait->worker))
			return worker;
		braid_worker_leave(worker);
	}
}

#define braid_wait_enter(wait) braid_wait_take(wait, braid_worker_enter)
#define braid_wait_lock(wait) braid_wait_take(wait, braid_worker_lock)

/*
 * To sleep: arm, which makes progress; look at the object; then sleep, or let
 * the application sleep on the descriptor.
 */
void braid_wait_arm(struct braid_wait *wait, enum braid_waiter waiter);

/*
 * Leaves the worker meanwhile, and enters the one that the object has by then.
 * False if the time is up or a signal came.
 */
bool braid_wait_sleep(struct braid_wait *wait, uint64_t deadline);

/* Any thread.  `waiters` has a bit for each. */
void braid_wait_signal(const struct braid_wait *wait, unsigned int waiters);

static inline void braid_wait_wake(struct braid_wait *wait)
{
	if (braid_unlikely(wait->armed)) {
		braid_wait_signal(wait, wait->armed);
		wait->armed = 0;
	}
}

#endif
