/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The control thread's loop. */
#include "util/control.h"

#include <poll.h>
#include <sys/epoll.h>

#include "util/error.h"
#include "util/log.h"
#include "util/thread.h"

/*
 * Timers are spread over lists by their delay.  Those of one delay expire in
 * the order of their starts, so a start seldom has to pass another.
 */
#define TIMER_LISTS 31

static struct {
	pthread_mutex_t refs_lock;
	unsigned int refs;
	pthread_t thread;
	int epoll_fd;
	int signal_fd;

	pthread_mutex_t lock;
	struct braid_list timers[TIMER_LISTS]; /* each has its soonest first */
	uint64_t wakes_by; /* the thread looks at the timers by then, unasked */
	bool stopping;
} control = {
	.refs_lock = PTHREAD_MUTEX_INITIALIZER,
	.lock = PTHREAD_MUTEX_INITIALIZER,
};

void braid_control_lock(void)
{
	pthread_mutex_lock(&control.lock);
}

void braid_control_unlock(void)
{
	pthread_mutex_unlock(&control.lock);
}

static struct braid_timer *timer_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_timer, entry);
}

static struct braid_timer *soonest_timer(void)
{
	struct braid_timer *soonest = NULL;

	for (size_t i = 0; i < TIMER_LISTS; i++) {
		const struct braid_list *list = &control.timers[i];

		if (!braid_list_empty(list) &&
		    (!soonest ||
		     timer_of(list->next)->deadline < soonest->deadline))
			soonest = timer_of(list->next);
	}
	return soonest;
}

/* Returns the deadline of the next. */
static uint64_t run_timers(void)
{
	struct braid_timer *timer;

	while ((timer = soonest_timer()) && !braid_time_left(timer->deadline)) {
		braid_list_del(&timer->entry);
		timer->expired(timer);
	}
	return timer ? timer->deadline : BRAID_NEVER;
}

/*
 * The thread sleeps on the epoll descriptor but takes events from it only
 * under the lock and one at a time, so it never holds one for a stopped watch.
 */
static void *run(void *unused)
{
	struct pollfd fds[] = {
		{ .fd = control.epoll_fd, .events = POLLIN },
		{ .fd = control.signal_fd, .events = POLLIN },
	};

	braid_control_lock();
	while (!control.stopping) {
		struct epoll_event event;
		int timeout;

		control.wakes_by = run_timers();
		timeout = braid_time_left(control.wakes_by);
		braid_control_unlock();
		if (poll(fds, count_of(fds), timeout) > 0 && fds[1].revents)
			braid_signal_clear(control.signal_fd);
		braid_control_lock();
		control.wakes_by = 0;
		if (epoll_wait(control.epoll_fd, &event, 1, 0) == 1) {
			struct braid_watch *watch = event.data.ptr;

			watch->ready(watch);
		}
	}
	braid_control_unlock();
	return NULL;
}

static int start(void)
{
	int ret;

	control.signal_fd = braid_signal_open();
	if (control.signal_fd < 0)
		return control.signal_fd;
	control.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (control.epoll_fd < 0) {
		ret = braid_errno();
		braid_warn("cannot open an epoll descriptor: %s",
			   fi_strerror(-ret));
		goto close_signal;
	}
	for (size_t i = 0; i < TIMER_LISTS; i++)
		braid_list_init(&control.timers[i]);
	control.stopping = false;
	ret = braid_thread_start(&control.thread, "braid-control", run, NULL);
	if (!ret)
		return 0;
	close(control.epoll_fd);
close_signal:
	close(control.signal_fd);
	return ret;
}

static void stop(void)
{
	braid_control_lock();
	control.stopping = true;
	braid_control_unlock();
	braid_signal_set(control.signal_fd);
	pthread_join(control.thread, NULL);
	close(control.epoll_fd);
	close(control.signal_fd);
}

int braid_control_get(void)
{
	int ret = 0;

	pthread_mutex_lock(&control.refs_lock);
	if (!control.refs)
		ret = start();
	if (!ret)
		control.refs++;
	pthread_mutex_unlock(&control.refs_lock);
	return ret;
}

void braid_control_put(void)
{
	pthread_mutex_lock(&control.refs_lock);
	if (!--control.refs)
		stop();
	pthread_mutex_unlock(&control.refs_lock);
}

int braid_watch_start(struct braid_watch *watch)
{
	int ret = braid_fd_nonblock(watch->fd);

	if (!ret)
		ret = braid_epoll_add(control.epoll_fd, watch->fd, watch);
	if (ret)
		braid_warn("cannot watch descriptor %d: %s", watch->fd,
			   fi_strerror(-ret));
	return ret;
}

void braid_watch_stop(struct braid_watch *watch)
{
	epoll_ctl(control.epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void braid_timer_init(struct braid_timer *timer,
		      void (*expired)(struct braid_timer *timer))
{
	braid_list_init(&timer->entry);
	timer->expired = expired;
}

void braid_timer_start(struct braid_timer *timer, size_t delay_ms)
{
	struct braid_list *list = &control.timers[delay_ms % TIMER_LISTS];
	struct braid_list *pos = list;

	braid_list_del(&timer->entry);
	timer->deadline = braid_now_ms() + delay_ms;
	while (pos->prev != list &&
	       timer_of(pos->prev)->deadline > timer->deadline)
		pos = pos->prev;
	braid_list_add(pos, &timer->entry);
	if (timer->deadline < control.wakes_by) {
		control.wakes_by = 0;
		braid_signal_set(control.signal_fd);
	}
}

void braid_timer_stop(struct braid_timer *timer)
{
	braid_list_del(&timer->entry);
}
