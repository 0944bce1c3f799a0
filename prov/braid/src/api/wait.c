/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Wait objects, as an epoll descriptor over an object's and a worker's. */
#include "api/wait.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>

static int watch(const struct braid_wait *wait,
		 const struct braid_worker *worker)
{
	int ret = braid_epoll_add(wait->fd, worker->signal_fd, NULL);

	return ret ? ret : braid_epoll_add(wait->fd, worker->channel->fd, NULL);
}

static void unwatch(const struct braid_wait *wait,
		    const struct braid_worker *worker)
{
	epoll_ctl(wait->fd, EPOLL_CTL_DEL, worker->signal_fd, NULL);
	epoll_ctl(wait->fd, EPOLL_CTL_DEL, worker->channel->fd, NULL);
}

static int refuse_descriptor(int code)
{
	return braid_refuse(-code, "cannot make a wait descriptor: %s",
			    fi_strerror(-code));
}

static int open_descriptors(struct braid_wait *wait)
{
	int ret;

	for (size_t i = 0; i < BRAID_WAITERS; i++) {
		wait->signals[i] = braid_signal_open();
		if (wait->signals[i] < 0)
			return wait->signals[i];
	}
	wait->fd = epoll_create1(EPOLL_CLOEXEC);
	ret = wait->fd < 0
		      ? braid_errno()
		      : braid_epoll_add(wait->fd,
					wait->signals[BRAID_WAITER_PROGRAM],
					NULL);
	if (!ret)
		ret = watch(wait, wait->worker);
	return ret ? refuse_descriptor(ret) : 0;
}

int braid_wait_open(struct braid_wait *wait, struct braid_worker *worker,
		    enum fi_wait_obj kind, struct fid_wait *set,
		    bool (*has_news)(struct braid_wait_member *member),
		    void (*collect)(struct braid_task *task))
{
	int ret = braid_wait_check(kind);

	if (ret)
		return ret;
	*wait = (struct braid_wait){
		.worker = worker, .kind = kind, .signals = { -1, -1 }, .fd = -1
	};
	braid_task_init(&wait->collect, collect);
	wait->followers_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_cond_init(&wait->followers);
	if (braid_wait_has_fd(kind))
		ret = open_descriptors(wait);
	if (!ret)
		ret = braid_wait_set_add(kind, set, &wait->member, wait->fd,
					 has_news);
	if (ret)
		braid_wait_close(wait);
	return ret;
}

void braid_wait_close(struct braid_wait *wait)
{
	struct braid_worker *worker = wait->worker;

	braid_wait_set_remove(&wait->member);
	if (wait->placed) {
		braid_worker_lock(worker);
		braid_task_cancel(worker, &wait->collect);
		braid_worker_unlock(worker);
		worker->users -= wait->bound;
	}
	if (wait->fd >= 0)
		close(wait->fd);
	for (size_t i = 0; i < BRAID_WAITERS; i++)
		if (wait->signals[i] >= 0)
			close(wait->signals[i]);
	pthread_cond_destroy(&wait->followers);
}

int braid_wait_move(struct braid_wait *wait, struct braid_worker *to)
{
	int ret = wait->fd < 0 ? 0 : watch(wait, to);

	if (wait->fd >= 0)
		unwatch(wait, ret ? to : wait->worker);
	if (ret)
		return refuse_descriptor(ret);
	wait->worker = to;
	if (wait->armed)
		braid_worker_arm(to);
	braid_wait_signal(wait, 1U << BRAID_WAITER_CALL);
	return 0;
}

void braid_wait_signal(const struct braid_wait *wait, unsigned int waiters)
{
	for (size_t i = 0; i < BRAID_WAITERS; i++)
		if (waiters & 1U << i && wait->signals[i] >= 0)
			braid_signal_set(wait->signals[i]);
}

void braid_wait_arm(struct braid_wait *wait, enum braid_waiter waiter)
{
	struct braid_worker *worker = wait->worker;

	if (wait->fd < 0) {
		braid_worker_progress(worker);
		return;
	}
	/* The signal is the leader's: clearing it could take its wake-up. */
	if (!wait->led || waiter != BRAID_WAITER_CALL) {
		wait->armed &= ~(1U << waiter);
		braid_signal_clear(wait->signals[waiter]);
	}
	braid_worker_arm(worker);
	wait->armed |= 1U << waiter;
	braid_worker_doze(worker);

	/* The channel of a device that is gone is readable for ever. */
	if (worker->device->lost)
		epoll_ctl(wait->fd, EPOLL_CTL_DEL, worker->channel->fd, NULL);
}

/* The leader enters the worker before it calls them, so none misses that. */
static void follow(struct braid_wait *wait, struct braid_worker *worker,
		   uint64_t deadline)
{
	struct timespec until = { (time_t)(deadline / 1000),
				  (long)(deadline % 1000) * 1000000 };

	braid_worker_run(worker);
	pthread_mutex_lock(&wait->followers_lock);
	braid_lock_leave(&worker->lock);
	if (deadline == BRAID_NEVER)
		pthread_cond_wait(&wait->followers, &wait->followers_lock);
	else
		pthread_cond_timedwait(&wait->followers, &wait->followers_lock,
				       &until);
	pthread_mutex_unlock(&wait->followers_lock);
}

bool braid_wait_sleep(struct braid_wait *wait, uint64_t deadline)
{
	struct braid_worker *worker = wait->worker;
	struct pollfd fds[] = {
		{ .fd = wait->signals[BRAID_WAITER_CALL], .events = POLLIN },
		{ .fd = worker->signal_fd, .events = POLLIN },
		{ .fd = worker->channel->fd, .events = POLLIN },
	};
	int timeout = braid_time_left(deadline);
	int ret;

	if (!timeout)
		return false;
	if (wait->led) {
		follow(wait, worker, deadline);
		braid_wait_enter(wait);
		return true;
	}
	wait->led = true;
	braid_worker_leave(worker);
	if (wait->fd < 0)
		braid_worker_polled(worker, true);
	ret = wait->fd < 0 ? sched_yield()
			   : poll(fds, count_of(fds) - worker->device->lost,
				  timeout);
	braid_wait_enter(wait);
	wait->led = false;
	pthread_mutex_lock(&wait->followers_lock);
	pthread_cond_broadcast(&wait->followers);
	pthread_mutex_unlock(&wait->followers_lock);
	return ret >= 0;
}
