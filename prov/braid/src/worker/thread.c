/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two loops of a domain's thread. */
#include "worker/thread.h"

#include <poll.h>
#include <unistd.h>

#include "util/thread.h"

/* How long the backstop leaves to the application; it doubles in a stall. */
#define SHORTEST_GRACE_US 1000
#define LONGEST_GRACE_US 16000

/* A task that shows whether anybody is making progress. */
struct heartbeat {
	struct braid_task task;
	atomic_bool heard;
};

static void *run_automatic(void *arg)
{
	struct braid_domain *domain = arg;
	struct pollfd fds[] = {
		{ .fd = domain->thread.signal_fd, .events = POLLIN },
		{ .fd = domain->signal_fd, .events = POLLIN },
		{ .fd = domain->channel->fd, .events = POLLIN },
	};

	while (!domain->thread.stopping) {
		braid_domain_lock(domain);
		braid_worker_arm(domain);
		braid_domain_unlock(domain);

		/* The channel of a device that is gone is readable for ever. */
		poll(fds, count_of(fds) - domain->lost, -1);
	}
	return NULL;
}

static void hear(struct braid_task *task)
{
	container_of(task, struct heartbeat, task)->heard = true;
}

/* Returns whether any request had completed. */
static bool step_in(struct braid_domain *domain)
{
	bool moved;

	braid_domain_lock(domain);
	moved = braid_worker_poll(domain) > 0;
	braid_worker_drain(domain);
	braid_worker_run_tasks(domain);
	braid_domain_unlock(domain);
	return moved;
}

/* Tasks run in order, so a heartbeat vouches for those posted before it. */
static void *run_backstop(void *arg)
{
	struct braid_domain *domain = arg;
	struct pollfd signal_fd = { .fd = domain->thread.signal_fd,
				    .events = POLLIN };
	struct heartbeat heartbeat;
	size_t grace = SHORTEST_GRACE_US;

	braid_task_init(&heartbeat.task, hear);
	for (;;) {
		domain->thread.watching = false;
		if (!domain->thread.debts) {
			poll(&signal_fd, 1, -1);
			grace = SHORTEST_GRACE_US;
		}
		domain->thread.watching = true;
		braid_signal_clear(signal_fd.fd);
		if (domain->thread.stopping)
			return NULL;

		heartbeat.heard = false;
		braid_task_post(domain, &heartbeat.task);
		usleep((useconds_t)grace);
		grace = !heartbeat.heard && step_in(domain)
				? SHORTEST_GRACE_US
				: braid_min(2 * grace, LONGEST_GRACE_US);
	}
}

void braid_worker_insist(struct braid_domain *domain)
{
	if (!domain->automatic)
		braid_signal_set(domain->thread.signal_fd);
}

void braid_worker_toggle_debt(struct braid_domain *domain, bool *owes)
{
	*owes = !*owes;
	if (!*owes)
		domain->thread.debts--;
	else if (!domain->thread.debts++ && !domain->thread.watching)
		braid_worker_insist(domain);
}

int braid_worker_thread_start(struct braid_domain *domain)
{
	int ret = domain->thread.signal_fd = braid_signal_open();

	if (ret < 0)
		return ret;
	ret = braid_thread_start(
		&domain->thread.id, "braid-progress",
		domain->automatic ? run_automatic : run_backstop, domain);
	if (ret)
		close(domain->thread.signal_fd);
	return ret;
}

void braid_worker_thread_stop(struct braid_domain *domain)
{
	domain->thread.stopping = true;
	braid_signal_set(domain->thread.signal_fd);
	pthread_join(domain->thread.id, NULL);
	close(domain->thread.signal_fd);
}
