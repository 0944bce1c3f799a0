/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A worker is one progress context: a lock, a hardware CQ, the objects that
 * have work to do, and the tasks that other threads hand in.  The cost of
 * progress does not depend on how many endpoints, connections or lanes there
 * are.
 *
 * "The worker" also stands for whichever thread has entered or locked it.
 * Unless a header says otherwise, only that thread may call its functions.
 */
#ifndef BRAID_WORKER_WORKER_H
#define BRAID_WORKER_WORKER_H

#include "device/async.h"
#include "util/lock.h"

#define BRAID_POLL_BATCH 16

/* Every wr_id is the address of one of these. */
struct braid_wr {
	/* Records what happened and schedules what follows.  Must not poll. */
	void (*done)(struct braid_wr *wr, const struct ibv_wc *wc);
};

/* Work for the worker itself, done before it is left.  Must not poll. */
struct braid_runnable {
	struct braid_list entry;
	void (*run)(struct braid_runnable *runnable);
};

/* Work that any thread may hand in, for the next progress.  May poll. */
struct braid_task {
	struct braid_list entry;
	void (*run)(struct braid_task *task);
};

/* Shares of the hardware CQ, so that no kind of work can starve another. */
enum braid_budget {
	BRAID_BUDGET_RECEIVE, /* and whatever else no peer can stall */
	BRAID_BUDGET_TRANSMIT,
	BRAID_BUDGET_SPARE, /* transmits, when stalled peers hold the rest */
	BRAID_BUDGET_CONTROL,
	BRAID_BUDGETS
};

struct braid_worker {
	struct ibv_cq *hw_cq;
	atomic_bool has_tasks;
	atomic_bool accompanied; /* the domain has other workers */
	struct braid_list runnables;
	struct braid_lock lock;
	bool automatic; /* its own thread makes all progress */
	bool one_sided; /* it serves only RMA and atomics */
	bool needed; /* it has had work since its thread last looked */
	struct braid_device *device;
	struct braid_workers *workers;
	unsigned int index; /* among those */
	struct ibv_comp_channel *channel;
	atomic_bool armed; /* from now on, a completion shows on the channel */
	size_t hw_size;
	size_t room[BRAID_BUDGETS]; /* entries of the CQ that nothing owns */

	int signal_fd; /* set for a task while some thread sleeps */
	pthread_mutex_t task_lock; /* a leaf; guards the next three */
	struct braid_list tasks;
	size_t task_count;
	bool sleepy;

	struct {
		pthread_t id;
		int signal_fd;
		atomic_bool stopping;
		atomic_bool watching; /* it reads `debts` unprompted */
		atomic_bool insisted;
		atomic_bool pausing; /* to see whether the driver comes back */
		atomic_size_t debts;
	} thread;

	/* Where its pollers are in helping the others (worker/help.h). */
	struct {
		atomic_uint polls;
		atomic_size_t next;
		_Atomic uint64_t swept_ms;
	} help;

	/* What the worker's endpoints share; NULL while none uses it. */
	struct braid_transport *transport;
	struct braid_windows *windows;
	void *last_closed; /* an endpoint, for free() */

	/* Other workers' pollers read these two, and nothing else. */
	_Alignas(BRAID_CACHE_LINE) atomic_uintptr_t driver;
	atomic_uint users; /* the endpoints, CQs and counters placed here */
};

/* A driver is braid_thread_self() or 0, with marks that its poll clears. */
enum {
	BRAID_DRIVER_DOUBTED = 1, /* by another thread that polls */
	BRAID_DRIVER_UNHEARD = 2, /* by the worker's own thread */
	BRAID_DRIVER_ASLEEP = 4,
	BRAID_DRIVER_MARKS = 7,
};

static inline uintptr_t braid_driver_thread(uintptr_t driver)
{
	return driver & ~(uintptr_t)BRAID_DRIVER_MARKS;
}

int braid_worker_open(struct braid_worker *worker, struct braid_device *device,
		      bool automatic, bool one_sided);
void braid_worker_close(struct braid_worker *worker);

void braid_worker_run_all(struct braid_worker *worker);

/* Runs the runnables, and those that they schedule in turn. */
static BRAID_INLINE void braid_worker_run(struct braid_worker *worker)
{
	if (braid_unlikely(!braid_list_empty(&worker->runnables)))
		braid_worker_run_all(worker);
}

/* For data transfer and completion calls, which may earn the lock's bias. */
static BRAID_INLINE void braid_worker_enter(struct braid_worker *worker)
{
	braid_lock_enter(&worker->lock);
}

static BRAID_INLINE void braid_worker_leave(struct braid_worker *worker)
{
	braid_worker_run(worker);
	braid_lock_leave(&worker->lock);
}

/* For control calls and the provider's threads, which may come at any time. */
static inline void braid_worker_lock(struct braid_worker *worker)
{
	braid_lock_seize(&worker->lock);
}

static inline void braid_worker_unlock(struct braid_worker *worker)
{
	braid_worker_leave(worker);
}

/* Any thread.  A task that is already waiting runs once. */
void braid_task_init(struct braid_task *task,
		     void (*run)(struct braid_task *task));
void braid_task_post(struct braid_worker *worker, struct braid_task *task);
void braid_task_cancel(struct braid_worker *worker, struct braid_task *task);

void braid_worker_run_tasks(struct braid_worker *worker);
/* Gives up a device that has failed a call that cannot fail otherwise. */
void braid_worker_broken(struct braid_worker *worker, const char *reason);

/* Handles one batch of completions and returns its size.  Runs no task. */
static BRAID_INLINE int braid_worker_poll(struct braid_worker *worker)
{
	struct ibv_wc wcs[BRAID_POLL_BATCH];
	int count = ibv_poll_cq(worker->hw_cq, BRAID_POLL_BATCH, wcs);

	if (count > 0) {
		const struct ibv_wc *wc = wcs, *end = wcs + count;

		do {
			struct braid_wr *wr = braid_ptr(wc->wr_id);

			wr->done(wr, wc);
		} while (++wc != end);
		braid_worker_run(worker);
	} else if (braid_unlikely(count)) {
		braid_worker_broken(worker,
				    "its completion queue cannot be read");
	}
	return count;
}

/* Returns whether more completions may be waiting. */
static BRAID_INLINE bool braid_worker_progress(struct braid_worker *worker)
{
	int count = braid_worker_poll(worker);

	if (braid_unlikely(atomic_load_explicit(&worker->has_tasks,
						memory_order_relaxed)))
		braid_worker_run_tasks(worker);
	return count == BRAID_POLL_BATCH;
}

/* Handles every completion that is in the CQ now.  Runs no task. */
void braid_worker_drain(struct braid_worker *worker);

/*
 * Polls, for at most `limit_ms`, until `done` holds or the device is lost.
 * Only API calls and tasks may call this.  It runs no task.
 */
void braid_worker_until(struct braid_worker *worker, bool (*done)(void *arg),
			void *arg, size_t limit_ms);

/*
 * Makes progress, and has the channel or the signal become readable when there
 * is more to make.  Whoever takes an event from those does it here, so that no
 * other sleeper loses its wake-up.
 */
void braid_worker_arm(struct braid_worker *worker);

/* Takes room in the hardware CQ, which grows if the device lets it. */
bool braid_worker_reserve(struct braid_worker *worker, enum braid_budget budget,
			  size_t count);

static inline void braid_worker_release(struct braid_worker *worker,
					enum braid_budget budget, size_t count)
{
	worker->room[budget] += count;
}

#endif
