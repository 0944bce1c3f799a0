/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The guards, and the thread that holds whoever unmaps their pages. */
#include "mem/guard.h"

#include <poll.h>

#include "util/thread.h"

/* The thread that is held may have a lock that a user needs. */
#define LONGEST_ALERT_MS 2000
#define ALERT_PAUSE_US 200

static struct {
	pthread_mutex_t lock; /* nothing is allocated or freed under it */
	struct braid_list guards, users;
	unsigned int alert;

	/* Under the control lock. */
	pthread_t thread;
	int fd, signal_fd;
	pid_t owner; /* the process that has the thread, or 0 */
} all = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.guards = { &all.guards, &all.guards },
	.users = { &all.users, &all.users },
};

static struct braid_guard *guard_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_guard, entry);
}

static struct braid_guard_user *user_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_guard_user, entry);
}

/* The first part of a range that no guard has; empty if there is none. */
static struct braid_range first_gap(struct braid_range range)
{
	for (;;) {
		struct braid_range gap = range;

		braid_list_for_each(pos, &all.guards) {
			struct braid_range pages = guard_of(pos)->pages;

			if (guard_of(pos)->lost ||
			    !braid_ranges_meet(pages, range))
				continue;
			if (pages.start <= range.start)
				gap.start = braid_max(gap.start, pages.end);
			else
				gap.end = braid_min(gap.end, pages.start);
		}
		if (gap.start == range.start)
			return gap;
		if (gap.start >= range.end)
			return (struct braid_range){ range.end, range.end };
		range.start = gap.start;
	}
}

/* Moves the pages that no guard has to the second descriptor, or off it. */
static bool move_gaps(struct braid_range range, bool guarded)
{
	for (;;) {
		struct braid_range gap = first_gap(range);

		if (!braid_range_len(gap))
			return true;
		if (!guarded)
			braid_unmap_unwatch_second(gap);
		else if (!braid_unmap_watch_second(gap))
			return false;
		range.start = gap.end;
	}
}

static void announce(unsigned int alert)
{
	all.alert = alert;
	braid_list_for_each(pos, &all.users)
		user_of(pos)->notify(user_of(pos));
}

static bool is_heeded(void)
{
	bool heeded = true;

	pthread_mutex_lock(&all.lock);
	braid_list_for_each(pos, &all.users)
		heeded &= user_of(pos)->answered == all.alert;
	pthread_mutex_unlock(&all.lock);
	return heeded;
}

static void take_event(unsigned int alert)
{
	uint64_t deadline = braid_now_ms() + LONGEST_ALERT_MS;
	struct braid_unmap_event event;

	pthread_mutex_lock(&all.lock);
	announce(alert);
	pthread_mutex_unlock(&all.lock);
	while (!is_heeded() && braid_now_ms() < deadline)
		usleep(ALERT_PAUSE_US);

	pthread_mutex_lock(&all.lock);
	event = braid_unmap_read(all.fd);
	braid_list_for_each(pos, &all.guards)
		if (braid_ranges_meet(guard_of(pos)->pages, event.lost))
			guard_of(pos)->lost = true;
	move_gaps(event.moved, false);
	announce(0);
	pthread_mutex_unlock(&all.lock);
}

static void *run(void *unused)
{
	struct pollfd fds[] = {
		{ .fd = all.fd, .events = POLLIN },
		{ .fd = all.signal_fd, .events = POLLIN },
	};
	unsigned int alert = 1; /* it stays odd, and so is never 0 */

	while (poll(fds, count_of(fds), -1) < 0 || !fds[1].revents)
		if (fds[0].revents)
			take_event(alert += 2);
	braid_unmap_close_second();
	return NULL;
}

static int start(struct braid_error *error)
{
	all.fd = braid_unmap_open_second(error);
	if (all.fd < 0)
		return all.fd;
	all.signal_fd = braid_signal_open();
	if (all.signal_fd >= 0 &&
	    !braid_thread_start(&all.thread, "braid-guard", run, NULL)) {
		all.owner = getpid();
		return 0;
	}
	if (all.signal_fd >= 0)
		close(all.signal_fd);
	braid_unmap_close_second();
	return braid_error_set(error, FI_ENOMEM,
			       "cannot start the thread that guards regions");
}

int braid_guard_join(struct braid_guard_user *user, struct braid_error *error)
{
	int ret = all.owner ? 0 : start(error);

	if (ret)
		return ret;
	if (all.owner != getpid())
		return braid_error_set(
			error, FI_EBUSY,
			"this process was forked from one that had domains open");
	pthread_mutex_lock(&all.lock);
	braid_list_add(&all.users, &user->entry);
	user->answered = all.alert;
	pthread_mutex_unlock(&all.lock);
	return 0;
}

void braid_guard_leave(struct braid_guard_user *user)
{
	pthread_mutex_lock(&all.lock);
	braid_list_del(&user->entry);
	pthread_mutex_unlock(&all.lock);
}

void braid_guard_stop(void)
{
	if (all.owner != getpid())
		return;
	braid_signal_set(all.signal_fd);
	pthread_join(all.thread, NULL);
	close(all.signal_fd);
	all.owner = 0;
}

bool braid_guard_add(struct braid_guard *guard, struct braid_range pages)
{
	bool guarded;

	guard->pages = pages;
	guard->lost = false;
	pthread_mutex_lock(&all.lock);
	guarded = move_gaps(pages, true);
	if (guarded)
		braid_list_add(&all.guards, &guard->entry);
	else
		move_gaps(pages, false);
	pthread_mutex_unlock(&all.lock);
	return guarded;
}

void braid_guard_del(struct braid_guard *guard)
{
	pthread_mutex_lock(&all.lock);
	braid_list_del(&guard->entry);
	move_gaps(guard->pages, false);
	pthread_mutex_unlock(&all.lock);
}

unsigned int braid_guard_alert(void)
{
	unsigned int alert;

	pthread_mutex_lock(&all.lock);
	alert = all.alert;
	pthread_mutex_unlock(&all.lock);
	return alert;
}

bool braid_guard_covers(struct braid_range pages)
{
	bool covered;

	pthread_mutex_lock(&all.lock);
	covered = !braid_range_len(first_gap(pages));
	pthread_mutex_unlock(&all.lock);
	return covered;
}
