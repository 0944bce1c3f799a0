/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two loops of a worker's thread. */
#include "worker/thread.h"

#include <poll.h>

#include "util/thread.h"

/* How long the backstop leaves to the application; it doubles in a stall. */
#define SHORTEST_GRACE_US 1000
#define LONGEST_GRACE_US 16000

/* The automatic thread naps once it has not been needed for so long. */
#define CALM_MS 100
#define NAP_US 1000

/* Data calls that earn the bias back from that thread, calm or not. */
#define CALM_PATIENCE 128
#define BUSY_PATIENCE 65536

/* The automatic thread's round, which a polling thread may do for it. */
struct round {
	struct braid_task task;
	struct braid_worker *worker;
	uint64_t needed_ms;
	bool calm;
	atomic_bool done;
};

/* A task that shows whether anybody is making progress. */
struct heartbeat {
	struct braid_task task;
	atomic_bool heard;
};

static void do_round(struct braid_task *task)
{
	struct round *round = container_of(task, struct round, task);
	struct braid_worker *worker = round->worker;

	braid_worker_arm(worker);
	if (worker->needed)
		round->needed_ms = braid_now_ms();
	worker->needed = false;
	round->calm = worker->one_sided &&
		      braid_now_ms() > round->needed_ms + CALM_MS;
	round->done = true;
}

static void take_round(struct round *round)
{
	struct braid_worker *worker = round->worker;

	braid_worker_lock(worker);
	braid_task_cancel(worker, &round->task);
	do_round(&round->task);
	braid_lock_withhold(&worker->lock,
			    round->calm ? CALM_PATIENCE : BUSY_PATIENCE);
	braid_worker_unlock(worker);
}

/* Sleeps until there is progress to make.  False if it was signalled. */
static bool await_work(const struct braid_worker *worker)
{
	struct pollfd fds[] = {
		{ .fd = worker->thread.signal_fd, .events = POLLIN },
		{ .fd = worker->signal_fd, .events = POLLIN },
		{ .fd = worker->channel->fd, .events = POLLIN },
	};

	/* The channel of a device that is gone is readable for ever. */
	poll(fds, count_of(fds) - worker->device->lost, -1);
	return !fds[0].revents;
}

static void *run_automatic(void *arg)
{
	struct braid_worker *worker = arg;
	struct round round = { .worker = worker };

	braid_task_init(&round.task, do_round);
	while (!worker->thread.stopping) {
		if (round.calm && braid_lock_is_lent(&worker->lock)) {
			round.done = false;
			braid_task_post(worker, &round.task);
			usleep(NAP_US);
			if (!round.done)
				take_round(&round);
		} else {
			take_round(&round);
			if (round.calm)
				usleep(NAP_US);
		}
		await_work(worker);
	}
	return NULL;
}

static void hear(struct braid_task *task)
{
	container_of(task, struct heartbeat, task)->heard = true;
}

/* Returns whether any request had completed. */
static bool step_in(struct braid_worker *worker)
{
	bool moved;

	braid_worker_lock(worker);
	moved = braid_worker_poll(worker) > 0;
	braid_worker_drain(worker);
	braid_worker_run_tasks(worker);
	braid_worker_unlock(worker);
	return moved;
}

/* Takes the worker from a driver that does not poll within the grace. */
static void await_driver(struct braid_worker *worker, size_t *grace)
{
	struct pollfd signal_fd = { .fd = worker->thread.signal_fd,
				    .events = POLLIN };
	uintptr_t driver;

	worker->thread.pausing = true;
	driver = atomic_fetch_or(&worker->driver, BRAID_DRIVER_UNHEARD);
	if (braid_driver_thread(driver) &&
	    !poll(&signal_fd, 1, (int)(*grace / 1000))) {
		driver = worker->driver;
		if (driver & BRAID_DRIVER_UNHEARD)
			atomic_compare_exchange_strong(&worker->driver, &driver,
						       0);
		*grace = braid_min(2 * *grace, LONGEST_GRACE_US);
	}
	worker->thread.pausing = false;
}

static void stand_in(struct braid_worker *worker, size_t *grace)
{
	if (!braid_driver_thread(worker->driver)) {
		braid_worker_lock(worker);
		braid_worker_arm(worker);
		braid_worker_unlock(worker);
		*grace = SHORTEST_GRACE_US;
	}
	if (!worker->armed || await_work(worker))
		await_driver(worker, grace);
}

/* Returns when somebody insists. */
static void stand_by(struct braid_worker *worker)
{
	struct pollfd signal_fd = { .fd = worker->thread.signal_fd,
				    .events = POLLIN };
	size_t grace = SHORTEST_GRACE_US;

	while (!worker->thread.insisted && !worker->thread.stopping) {
		if (worker->accompanied && worker->workers->sleeps)
			stand_in(worker, &grace);
		else
			poll(&signal_fd, 1, -1);
		braid_signal_clear(signal_fd.fd);
	}
}

/* Tasks run in order, so a heartbeat vouches for those posted before it. */
static void *run_backstop(void *arg)
{
	struct braid_worker *worker = arg;
	struct heartbeat heartbeat;
	size_t grace = SHORTEST_GRACE_US;

	braid_task_init(&heartbeat.task, hear);
	for (;;) {
		worker->thread.watching = false;
		if (!worker->thread.debts) {
			stand_by(worker);
			grace = SHORTEST_GRACE_US;
		}
		worker->thread.watching = true;
		worker->thread.insisted = false;
		if (worker->thread.stopping)
			return NULL;

		heartbeat.heard = false;
		braid_task_post(worker, &heartbeat.task);
		usleep((useconds_t)grace);
		grace = !heartbeat.heard && step_in(worker)
				? SHORTEST_GRACE_US
				: braid_min(2 * grace, LONGEST_GRACE_US);
	}
}

void braid_worker_nudge(struct braid_worker *worker)
{
	if (!worker->automatic)
		braid_signal_set(worker->thread.signal_fd);
}

void braid_worker_insist(struct braid_worker *worker)
{
	worker->thread.insisted = true;
	braid_worker_nudge(worker);
}

void braid_worker_toggle_debt(struct braid_worker *worker, bool *owes)
{
	*owes = !*owes;
	if (!*owes)
		worker->thread.debts--;
	else if (!worker->thread.debts++ && !worker->thread.watching)
		braid_worker_insist(worker);
}

int braid_worker_thread_start(struct braid_worker *worker)
{
	int ret = worker->thread.signal_fd = braid_signal_open();

	if (ret < 0)
		return ret;
	ret = braid_thread_start(
		&worker->thread.id, "braid-progress",
		worker->automatic ? run_automatic : run_backstop, worker);
	if (ret)
		close(worker->thread.signal_fd);
	return ret;
}

void braid_worker_thread_stop(struct braid_worker *worker)
{
	worker->thread.stopping = true;
	braid_signal_set(worker->thread.signal_fd);
	pthread_join(worker->thread.id, NULL);
	close(worker->thread.signal_fd);
}
