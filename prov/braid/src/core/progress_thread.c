/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two loops of a domain's thread. */
#include "core/progress_thread.h"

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
		{ .fd = domain->thread.bell, .events = POLLIN },
		{ .fd = domain->bell, .events = POLLIN },
		{ .fd = domain->channel->fd, .events = POLLIN },
	};

	while (!domain->thread.stopping) {
		braid_domain_lock(domain);
		braid_progress_arm(domain);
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
	moved = braid_progress_poll(domain) > 0;
	braid_progress_drain(domain);
	braid_progress_tasks(domain);
	braid_domain_unlock(domain);
	return moved;
}

/* Tasks run in order, so a heartbeat vouches for those posted before it. */
static void *run_backstop(void *arg)
{
	struct braid_domain *domain = arg;
	struct pollfd bell = { .fd = domain->thread.bell, .events = POLLIN };
	struct heartbeat heartbeat;
	size_t grace = SHORTEST_GRACE_US;

	braid_task_init(&heartbeat.task, hear);
	for (;;) {
		domain->thread.watching = false;
		if (!domain->thread.debts) {
			poll(&bell, 1, -1);
			grace = SHORTEST_GRACE_US;
		}
		domain->thread.watching = true;
		braid_bell_clear(bell.fd);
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

void braid_progress_insist(struct braid_domain *domain)
{
	if (!domain->automatic)
		braid_bell_ring(domain->thread.bell);
}

void braid_progress_toggle_debt(struct braid_domain *domain, bool *owes)
{
	*owes = !*owes;
	if (!*owes)
		domain->thread.debts--;
	else if (!domain->thread.debts++ && !domain->thread.watching)
		braid_progress_insist(domain);
}

int braid_progress_thread_start(struct braid_domain *domain)
{
	int ret = domain->thread.bell = braid_bell_open();

	if (ret < 0)
		return ret;
	ret = braid_thread_start(
		&domain->thread.id, "braid-progress",
		domain->automatic ? run_automatic : run_backstop, domain);
	if (ret)
		close(domain->thread.bell);
	return ret;
}

void braid_progress_thread_stop(struct braid_domain *domain)
{
	domain->thread.stopping = true;
	braid_bell_ring(domain->thread.bell);
	pthread_join(domain->thread.id, NULL);
	close(domain->thread.bell);
}
