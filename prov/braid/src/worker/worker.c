/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The hardware CQ and the task list. */
#include "worker/worker.h"

#include <poll.h>
#include <sched.h>

#include "mem/cache.h"
#include "util/thread.h"

#define FIRST_CQ_SIZE 32767
/* Where it cannot grow, a CQ must start larger. */
#define FIXED_CQ_SIZE 131071

/* Outside the budgets, for the markers with which queues are drained. */
#define SPARE_ENTRIES 2

void braid_worker_run_all(struct braid_worker *worker)
{
	while (!braid_list_empty(&worker->runnables)) {
		struct braid_runnable *runnable =
			container_of(braid_list_pop(&worker->runnables),
				     struct braid_runnable, entry);

		runnable->run(runnable);
	}
}

void braid_task_init(struct braid_task *task,
		     void (*run)(struct braid_task *task))
{
	braid_list_init(&task->entry);
	task->run = run;
}

void braid_task_post(struct braid_worker *worker, struct braid_task *task)
{
	pthread_mutex_lock(&worker->task_lock);
	if (!braid_list_linked(&task->entry)) {
		braid_list_add(&worker->tasks, &task->entry);
		worker->task_count++;
		worker->has_tasks = true;
	}
	if (worker->sleepy)
		braid_signal_set(worker->signal_fd);
	worker->sleepy = false;
	pthread_mutex_unlock(&worker->task_lock);
}

static void unlist(struct braid_worker *worker, struct braid_task *task)
{
	braid_list_del(&task->entry);
	worker->has_tasks = --worker->task_count != 0;
}

void braid_task_cancel(struct braid_worker *worker, struct braid_task *task)
{
	pthread_mutex_lock(&worker->task_lock);
	if (braid_list_linked(&task->entry))
		unlist(worker, task);
	pthread_mutex_unlock(&worker->task_lock);
}

/* A task that posts itself again runs in the next round, not in this one. */
void braid_worker_run_tasks(struct braid_worker *worker)
{
	pthread_mutex_lock(&worker->task_lock);
	for (size_t left = worker->task_count; left && worker->task_count;
	     left--) {
		struct braid_task *task = container_of(
			worker->tasks.next, struct braid_task, entry);

		unlist(worker, task);
		pthread_mutex_unlock(&worker->task_lock);
		task->run(task);
		braid_worker_run(worker);
		pthread_mutex_lock(&worker->task_lock);
	}
	pthread_mutex_unlock(&worker->task_lock);
}

void braid_worker_broken(struct braid_worker *worker, const char *reason)
{
	if (worker->device->lost)
		return;
	braid_control_lock();
	braid_async_lose(worker->device, reason);
	braid_control_unlock();
}

/* The bound keeps a flood of new completions from holding the caller. */
void braid_worker_drain(struct braid_worker *worker)
{
	size_t batches = worker->hw_size / BRAID_POLL_BATCH + 1;

	while (braid_worker_poll(worker) == BRAID_POLL_BATCH && batches--)
		;
}

void braid_worker_until(struct braid_worker *worker, bool (*done)(void *arg),
			void *arg, size_t limit_ms)
{
	uint64_t deadline = braid_now_ms() + limit_ms;

	while (!done(arg) && !worker->device->lost && braid_now_ms() < deadline)
		if (!braid_worker_poll(worker))
			sched_yield();
}

void braid_worker_arm(struct braid_worker *worker)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(worker->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	if (ibv_req_notify_cq(worker->hw_cq, 0))
		braid_worker_broken(worker,
				    "its completion queue cannot be armed");
	if (!worker->armed)
		worker->armed = true;
	braid_worker_drain(worker);
	braid_worker_run_tasks(worker);

	pthread_mutex_lock(&worker->task_lock);
	if (worker->task_count)
		braid_signal_set(worker->signal_fd);
	else if (!worker->sleepy)
		braid_signal_clear(worker->signal_fd);
	worker->sleepy = !worker->task_count;
	pthread_mutex_unlock(&worker->task_lock);
}

static void share_out(struct braid_worker *worker, size_t entries)
{
	worker->hw_size += entries;
	worker->room[BRAID_BUDGET_CONTROL] += entries / 8;
	worker->room[BRAID_BUDGET_TRANSMIT] += entries / 4 - entries / 16;
	worker->room[BRAID_BUDGET_SPARE] += entries / 16;
	worker->room[BRAID_BUDGET_RECEIVE] +=
		entries - entries / 8 - entries / 4;
}

bool braid_worker_reserve(struct braid_worker *worker, enum braid_budget budget,
			  size_t count)
{
	while (worker->room[budget] < count) {
		size_t size = worker->hw_size + SPARE_ENTRIES;
		size_t larger = braid_min(2 * size + 1,
					  (size_t)worker->device->attr.max_cqe);

		if (larger == size ||
		    worker->device->quirks & BRAID_QUIRK_FIXED_CQ ||
		    ibv_resize_cq(worker->hw_cq, (int)larger))
			return false;
		share_out(worker, larger - size);
	}
	worker->room[budget] -= count;
	return true;
}

void braid_worker_close(struct braid_worker *worker)
{
	if (worker->hw_cq)
		ibv_destroy_cq(worker->hw_cq);
	if (worker->channel)
		ibv_destroy_comp_channel(worker->channel);
	free(worker->last_closed);
	close(worker->signal_fd);
	pthread_mutex_destroy(&worker->task_lock);
	pthread_mutex_destroy(&worker->lock.mutex);
}

static int open_queue(struct braid_worker *worker)
{
	struct ibv_context *context = worker->device->context;
	size_t size = braid_min(worker->device->quirks & BRAID_QUIRK_FIXED_CQ
					? FIXED_CQ_SIZE
					: FIRST_CQ_SIZE,
				(size_t)worker->device->attr.max_cqe);

	worker->channel = ibv_create_comp_channel(context);
	if (!worker->channel || braid_fd_nonblock(worker->channel->fd))
		return braid_device_refuse(worker->device,
					   "a completion channel");
	do
		worker->hw_cq = ibv_create_cq(context, (int)size, NULL,
					      worker->channel, 0);
	while (!worker->hw_cq && braid_cache_give_way());
	if (!worker->hw_cq)
		return braid_device_refuse(worker->device,
					   "a completion queue");
	share_out(worker, size - SPARE_ENTRIES);
	return 0;
}

int braid_worker_open(struct braid_worker *worker, struct braid_device *device,
		      bool automatic, bool one_sided)
{
	int ret;

	*worker =
		(struct braid_worker){ .device = device,
				       .automatic = automatic,
				       .one_sided = one_sided,
				       .signal_fd = braid_signal_open(),
				       .task_lock = PTHREAD_MUTEX_INITIALIZER };
	if (worker->signal_fd < 0)
		return worker->signal_fd;

	/* A thread that wakes for every message would keep revoking a bias. */
	braid_lock_init(&worker->lock, !automatic || one_sided);
	braid_list_init(&worker->tasks);
	braid_list_init(&worker->runnables);

	ret = open_queue(worker);
	if (ret)
		braid_worker_close(worker);
	return ret;
}
