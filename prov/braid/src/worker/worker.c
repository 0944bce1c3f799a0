/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The hardware CQ and the task list. */
#include "worker/worker.h"

#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "device/async.h"
#include "mem/cache.h"
#include "util/thread.h"
#include "worker/thread.h"

#define FIRST_CQ_SIZE 32767
/* Where it cannot grow, a CQ must start larger. */
#define FIXED_CQ_SIZE 131071

/* Outside the budgets, for the markers with which queues are drained. */
#define SPARE_ENTRIES 2
#define LINGER_PAUSE_US 50

void braid_task_init(struct braid_task *task,
		     void (*run)(struct braid_task *task))
{
	braid_list_init(&task->entry);
	task->run = run;
}

void braid_task_post(struct braid_domain *domain, struct braid_task *task)
{
	pthread_mutex_lock(&domain->task_lock);
	if (!braid_list_linked(&task->entry)) {
		braid_list_add(&domain->tasks, &task->entry);
		domain->task_count++;
		domain->has_tasks = true;
	}
	if (domain->sleepy)
		braid_signal_set(domain->signal_fd);
	domain->sleepy = false;
	pthread_mutex_unlock(&domain->task_lock);
}

static void unlist(struct braid_domain *domain, struct braid_task *task)
{
	braid_list_del(&task->entry);
	domain->has_tasks = --domain->task_count != 0;
}

void braid_task_cancel(struct braid_domain *domain, struct braid_task *task)
{
	pthread_mutex_lock(&domain->task_lock);
	if (braid_list_linked(&task->entry))
		unlist(domain, task);
	pthread_mutex_unlock(&domain->task_lock);
}

/* A task that posts itself again runs in the next round, not in this one. */
void braid_worker_run_tasks(struct braid_domain *domain)
{
	pthread_mutex_lock(&domain->task_lock);
	for (size_t left = domain->task_count; left && domain->task_count;
	     left--) {
		struct braid_task *task = container_of(
			domain->tasks.next, struct braid_task, entry);

		unlist(domain, task);
		pthread_mutex_unlock(&domain->task_lock);
		task->run(task);
		pthread_mutex_lock(&domain->task_lock);
	}
	pthread_mutex_unlock(&domain->task_lock);
}

void braid_worker_broken(struct braid_domain *domain, const char *reason)
{
	if (domain->lost)
		return;
	braid_control_lock();
	braid_async_lose(domain, reason);
	braid_control_unlock();
}

/* The bound keeps a flood of new completions from holding the caller. */
void braid_worker_drain(struct braid_domain *domain)
{
	size_t batches = domain->hw_size / BRAID_POLL_BATCH + 1;

	while (braid_worker_poll(domain) == BRAID_POLL_BATCH && batches--)
		;
}

void braid_worker_until(struct braid_domain *domain, bool (*settled)(void *arg),
			void *arg, size_t limit_ms)
{
	uint64_t deadline = braid_now_ms() + limit_ms;

	while (!settled(arg) && !domain->lost && braid_now_ms() < deadline)
		if (!braid_worker_poll(domain))
			sched_yield();
}

void braid_worker_linger(struct braid_domain *domain,
			 bool (*settled)(void *arg), void *arg, size_t limit_ms)
{
	uint64_t deadline = braid_now_ms() + limit_ms;

	while (!settled(arg) && !domain->lost && braid_now_ms() < deadline) {
		braid_domain_unlock(domain);
		usleep(LINGER_PAUSE_US);
		braid_domain_lock(domain);
		braid_worker_drain(domain);
		braid_worker_run_tasks(domain);
	}
}

void braid_worker_arm(struct braid_domain *domain)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(domain->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	if (ibv_req_notify_cq(domain->hw_cq, 0))
		braid_worker_broken(domain,
				    "its completion queue cannot be armed");
	braid_worker_drain(domain);
	braid_worker_run_tasks(domain);

	pthread_mutex_lock(&domain->task_lock);
	if (domain->task_count)
		braid_signal_set(domain->signal_fd);
	else if (!domain->sleepy)
		braid_signal_clear(domain->signal_fd);
	domain->sleepy = !domain->task_count;
	pthread_mutex_unlock(&domain->task_lock);
}

static void share_out(struct braid_domain *domain, size_t entries)
{
	domain->hw_size += entries;
	domain->room[BRAID_BUDGET_CONTROL] += entries / 8;
	domain->room[BRAID_BUDGET_TRANSMIT] += entries / 4 - entries / 16;
	domain->room[BRAID_BUDGET_SPARE] += entries / 16;
	domain->room[BRAID_BUDGET_RECEIVE] +=
		entries - entries / 8 - entries / 4;
}

bool braid_worker_reserve(struct braid_domain *domain, enum braid_budget budget,
			  size_t count)
{
	while (domain->room[budget] < count) {
		size_t size = domain->hw_size + SPARE_ENTRIES;
		size_t larger = braid_min(2 * size + 1,
					  (size_t)domain->device.attr.max_cqe);

		if (larger == size ||
		    domain->device.quirks & BRAID_QUIRK_FIXED_CQ ||
		    ibv_resize_cq(domain->hw_cq, (int)larger))
			return false;
		share_out(domain, larger - size);
	}
	domain->room[budget] -= count;
	return true;
}

static void close_queue(struct braid_domain *domain)
{
	if (domain->hw_cq)
		ibv_destroy_cq(domain->hw_cq);
	if (domain->channel)
		ibv_destroy_comp_channel(domain->channel);
	close(domain->signal_fd);
	pthread_mutex_destroy(&domain->task_lock);
}

static int open_queue(struct braid_domain *domain)
{
	struct ibv_context *context = domain->device.context;
	size_t size = braid_min(domain->device.quirks & BRAID_QUIRK_FIXED_CQ
					? FIXED_CQ_SIZE
					: FIRST_CQ_SIZE,
				(size_t)domain->device.attr.max_cqe);

	domain->channel = ibv_create_comp_channel(context);
	if (!domain->channel || braid_fd_nonblock(domain->channel->fd))
		return braid_domain_refuse(domain, "a completion channel");
	do
		domain->hw_cq = ibv_create_cq(context, (int)size, NULL,
					      domain->channel, 0);
	while (!domain->hw_cq && braid_cache_give_way());
	if (!domain->hw_cq)
		return braid_domain_refuse(domain, "a completion queue");
	share_out(domain, size - SPARE_ENTRIES);
	return 0;
}

int braid_worker_start(struct braid_domain *domain)
{
	int ret;

	domain->signal_fd = braid_signal_open();
	if (domain->signal_fd < 0)
		return domain->signal_fd;
	pthread_mutex_init(&domain->task_lock, NULL);
	braid_list_init(&domain->tasks);
	ret = open_queue(domain);
	if (!ret)
		ret = braid_worker_thread_start(domain);
	if (ret)
		close_queue(domain);
	return ret;
}

void braid_worker_stop(struct braid_domain *domain)
{
	braid_worker_thread_stop(domain);
	close_queue(domain);
}
