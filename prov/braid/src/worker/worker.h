/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's progress: the completions of its one hardware CQ, and the tasks
 * that other threads hand to its owner.  Its cost does not depend on how many
 * endpoints, connections or lanes there are.
 */
#ifndef BRAID_WORKER_WORKER_H
#define BRAID_WORKER_WORKER_H

#include "api/domain.h"

#define BRAID_POLL_BATCH 16

/* Every wr_id is the address of one of these. */
struct braid_wr {
	/* Must not poll: whatever has to drain the CQ goes in a task. */
	void (*done)(struct braid_wr *wr, const struct ibv_wc *wc);
};

struct braid_task {
	struct braid_list entry;
	void (*run)(struct braid_task *task);
};

int braid_worker_start(struct braid_domain *domain);
void braid_worker_stop(struct braid_domain *domain);

/* Any thread.  A task that is already waiting runs once. */
void braid_task_init(struct braid_task *task,
		     void (*run)(struct braid_task *task));
void braid_task_post(struct braid_domain *domain, struct braid_task *task);
void braid_task_cancel(struct braid_domain *domain, struct braid_task *task);

void braid_worker_run_tasks(struct braid_domain *domain);
/* Gives up a device that has failed a call that cannot fail otherwise. */
void braid_worker_broken(struct braid_domain *domain, const char *reason);

/* Handles one batch of completions and returns its size.  Runs no task. */
static BRAID_INLINE int braid_worker_poll(struct braid_domain *domain)
{
	struct ibv_wc wcs[BRAID_POLL_BATCH];
	int count = ibv_poll_cq(domain->hw_cq, BRAID_POLL_BATCH, wcs);

	if (count > 0) {
		const struct ibv_wc *wc = wcs, *end = wcs + count;

		do {
			struct braid_wr *wr = braid_ptr(wc->wr_id);

			wr->done(wr, wc);
		} while (++wc != end);
	} else if (braid_unlikely(count)) {
		braid_worker_broken(domain,
				    "its completion queue cannot be read");
	}
	return count;
}

/* Returns whether more completions may be waiting. */
static BRAID_INLINE bool braid_worker_progress(struct braid_domain *domain)
{
	int count = braid_worker_poll(domain);

	if (braid_unlikely(atomic_load_explicit(&domain->has_tasks,
						memory_order_relaxed)))
		braid_worker_run_tasks(domain);
	return count == BRAID_POLL_BATCH;
}

/* Handles every completion that is in the CQ now.  Runs no task. */
void braid_worker_drain(struct braid_domain *domain);

/*
 * Polls, for at most `limit_ms`, until `settled` holds or the device is lost.
 * Only API calls and tasks may call this.  It runs no task.
 */
void braid_worker_until(struct braid_domain *domain, bool (*settled)(void *arg),
			void *arg, size_t limit_ms);

/*
 * The same, for a control call that waits for a peer.  It runs tasks, and
 * unlocks the domain between polls, so that other threads go on.
 */
void braid_worker_linger(struct braid_domain *domain,
			 bool (*settled)(void *arg), void *arg,
			 size_t limit_ms);

/*
 * Makes progress, and has the channel or the signal become readable when there
 * is more to make.  Whoever takes an event from those does it here, so that no
 * other sleeper loses its wake-up.
 */
void braid_worker_arm(struct braid_domain *domain);

/* Takes room in the hardware CQ, which grows if the device lets it. */
bool braid_worker_reserve(struct braid_domain *domain, enum braid_budget budget,
			  size_t count);

static inline void braid_worker_release(struct braid_domain *domain,
					enum braid_budget budget, size_t count)
{
	domain->room[budget] += count;
}

#endif
