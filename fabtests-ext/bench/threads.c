/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Replaces libc's poll() and usleep() with ones that can hold their caller. */
#include "threads.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "batch.h"

#define MOST_DESCRIPTORS 16

/* A thread that is away for this long has ended, or waits in another call. */
#define TURN_SECONDS 2

struct waiter {
	struct waiter *next;
	pid_t thread;
	const struct pollfd *fds;
	nfds_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct waiter *waiters; /* in the order of their thread ids */
static pid_t admitted, running;
static bool held;
static unsigned int starts;

static void enter(struct waiter *waiter)
{
	struct waiter **link = &waiters;

	pthread_mutex_lock(&lock);
	while (*link && (*link)->thread < waiter->thread)
		link = &(*link)->next;
	waiter->next = *link;
	*link = waiter;
	if (running == waiter->thread) {
		running = 0;
		pthread_cond_broadcast(&changed);
	}
	pthread_mutex_unlock(&lock);
}

static void leave(struct waiter *waiter)
{
	struct waiter **link = &waiters;

	pthread_mutex_lock(&lock);
	while (held && admitted != waiter->thread)
		pthread_cond_wait(&changed, &lock);
	if (admitted == waiter->thread)
		admitted = 0;
	while (*link != waiter)
		link = &(*link)->next;
	*link = waiter->next;
	pthread_mutex_unlock(&lock);
}

static int wait_for(struct pollfd *fds, nfds_t count, long microseconds)
{
	const struct timespec limit = { microseconds / 1000000,
					microseconds % 1000000 * 1000 };
	const struct timespec *timeout = microseconds < 0 ? NULL : &limit;
	struct waiter waiter = { .fds = fds, .count = count };
	unsigned int start;
	int ret, error;

	if (!microseconds || count > MOST_DESCRIPTORS)
		return ppoll(fds, count, timeout, NULL);
	waiter.thread = (pid_t)syscall(SYS_gettid);
	if (waiter.thread == getpid())
		return ppoll(fds, count, timeout, NULL);

	start = starts;
	BATCH_UNCOUNT();
	enter(&waiter);
	ret = ppoll(fds, count, timeout, NULL);
	error = errno;
	leave(&waiter);
	if (start == starts)
		BATCH_COUNT();
	errno = error;
	return ret;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int poll(struct pollfd *fds, nfds_t count, int milliseconds)
{
	return wait_for(fds, count, milliseconds * 1000L);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int usleep(useconds_t microseconds)
{
	return wait_for(NULL, 0, microseconds);
}

void threads_hold(bool hold)
{
	pthread_mutex_lock(&lock);
	if (held && !hold)
		pthread_cond_broadcast(&changed);
	held = hold;
	pthread_mutex_unlock(&lock);
}

void threads_counting(void)
{
	starts++;
}

static bool is_ready(const struct waiter *waiter)
{
	struct pollfd fds[MOST_DESCRIPTORS];

	for (nfds_t i = 0; i < waiter->count; i++)
		fds[i] = waiter->fds[i];
	return waiter->count && poll(fds, waiter->count, 0) > 0;
}

/* Gives a turn to the first ready thread after this one, and returns its id. */
static pid_t run_next(pid_t after)
{
	struct waiter *waiter;
	struct timespec limit;
	pid_t thread = 0;

	pthread_mutex_lock(&lock);
	waiter = held ? waiters : NULL;
	while (waiter && (waiter->thread <= after || !is_ready(waiter)))
		waiter = waiter->next;
	if (waiter) {
		thread = admitted = running = waiter->thread;
		pthread_cond_broadcast(&changed);
		clock_gettime(CLOCK_REALTIME, &limit);
		limit.tv_sec += TURN_SECONDS;
		while (running &&
		       !pthread_cond_timedwait(&changed, &lock, &limit))
			;
	}
	pthread_mutex_unlock(&lock);
	return thread;
}

void threads_take_turns(void (*settle)(void))
{
	for (pid_t thread = run_next(0); thread; thread = run_next(thread))
		settle();
}
