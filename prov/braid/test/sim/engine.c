/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The lock, the clock and the event queues.  Work is done by whoever leaves the
 * lock, and by a thread that lives while something is set for a later time.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

#define MILLION 1000000
#define DEADLOCK_US (10 * MILLION)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;

/* LeakSanitizer can crash on the dynamic storage of a loaded library. */
static _Thread_local bool inside __attribute__((tls_model("initial-exec")));

static uint64_t alarm_at = BRAID_NEVER;
static bool ticking;

void sim_abort(const char *format, ...)
{
	va_list args;

	fputs("simulated device: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	abort();
}

void *sim_alloc(size_t size)
{
	void *object = calloc(1, size);

	SIM_REQUIRE(object, "out of memory");
	return object;
}

void *sim_new(enum sim_kind kind, size_t size)
{
	sim.live[kind]++;
	return sim_alloc(size);
}

void sim_delete(enum sim_kind kind, void *object)
{
	sim.live[kind]--;
	free(object);
}

uint64_t sim_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * MILLION + (uint64_t)now.tv_nsec / 1000;
}

/* Deadlines are in sim_now()'s clock; glibc 2.28 must be told so in advance. */
__attribute__((constructor)) static void init_changed(void)
{
	pthread_condattr_t attr;

	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(&changed, &attr);
	pthread_condattr_destroy(&attr);
}

static void sleep_until(uint64_t when)
{
	struct timespec until = { (time_t)(when / MILLION),
				  (long)(when % MILLION * 1000) };

	/* NOLINTNEXTLINE(cert-con36-c): the callers loop */
	pthread_cond_timedwait(&changed, &lock, &until);
}

static void run(void)
{
	while (sim.stirred) {
		sim.stirred = false;
		sim_run_late_writes();
		sim_run_qps();
		sim_run_cm();
	}
}

static void *tick(void *unused)
{
	SIM_LOCKED;

	while (alarm_at != BRAID_NEVER) {
		if (sim_now() < alarm_at) {
			sleep_until(alarm_at);
			continue;
		}
		alarm_at = BRAID_NEVER;
		sim.stirred = true;
		run();
	}
	ticking = false;
	return NULL;
}

static void start_ticking(void)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	SIM_REQUIRE(!pthread_create(&thread, NULL, tick, NULL), "no thread");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_detach(thread);
	ticking = true;
}

bool sim_due(uint64_t when)
{
	if (!when || when <= sim_now())
		return true;
	if (when < alarm_at) {
		alarm_at = when;
		pthread_cond_broadcast(&changed);
	}
	if (!ticking)
		start_ticking();
	return false;
}

int sim_enter(void)
{
	pthread_mutex_lock(&lock);
	inside = true;
	if (!sim.profile) {
		const char *name = getenv("BRAID_SIM");

		sim_build(name ? name : "roce");
	}
	return 0;
}

void sim_leave(const int *held)
{
	int saved = errno;

	run();
	inside = false;
	pthread_mutex_unlock(&lock);
	errno = saved;
}

bool sim_inside(void)
{
	return inside;
}

void sim_await_acks(const unsigned int *unacked, const char *what)
{
	uint64_t limit = sim_now() + DEADLOCK_US;

	while (*unacked) {
		SIM_REQUIRE(sim_now() < limit,
			    "%s is destroyed with unacknowledged events", what);
		sleep_until(limit);
	}
}

void sim_acked(unsigned int *unacked, unsigned int count)
{
	SIM_REQUIRE(count <= *unacked, "an event is acknowledged twice");
	*unacked -= count;
	pthread_cond_broadcast(&changed);
}

void sim_queue_open(struct sim_queue *queue)
{
	braid_list_init(&queue->events);
	queue->fd = eventfd(0, EFD_CLOEXEC);
	SIM_REQUIRE(queue->fd >= 0, "out of descriptors");
}

void sim_queue_close(struct sim_queue *queue)
{
	while (!braid_list_empty(&queue->events))
		free(SIM_ENTRY(braid_list_pop(&queue->events), sim_event));
	SIM_REQUIRE(!close(queue->fd), "the user closed an event descriptor");
}

void sim_queue_push(struct sim_queue *queue, struct sim_event *event)
{
	braid_list_add(&queue->events, &event->entry);
	eventfd_write(queue->fd, 1);
}

void sim_queue_remove(struct sim_queue *queue, struct sim_event *event)
{
	eventfd_t count;

	braid_list_del(&event->entry);
	if (braid_list_empty(&queue->events))
		eventfd_read(queue->fd, &count);
}

size_t sim_queue_forget(struct sim_queue *queue, const void *about)
{
	size_t count = 0;

	braid_list_for_each_safe(node, &queue->events) {
		struct sim_event *event = SIM_ENTRY(node, sim_event);

		if (event->about == about) {
			sim_queue_remove(queue, event);
			free(event);
			count++;
		}
	}
	return count;
}

struct sim_event *sim_queue_pop(struct sim_queue *queue)
{
	struct pollfd ready = { .fd = queue->fd, .events = POLLIN };
	struct sim_event *event;

	while (braid_list_empty(&queue->events)) {
		if (fcntl(queue->fd, F_GETFL) & O_NONBLOCK) {
			errno = EAGAIN;
			return NULL;
		}
		pthread_mutex_unlock(&lock);
		poll(&ready, 1, -1);
		pthread_mutex_lock(&lock);
	}
	event = SIM_ENTRY(queue->events.next, sim_event);
	sim_queue_remove(queue, event);
	return event;
}
