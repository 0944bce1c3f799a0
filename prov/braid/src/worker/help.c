/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds the workers that a polling thread must drive besides its own. */
#include "worker/help.h"

#include "worker/thread.h"

/* A driver that has not polled between two surveys loses its worker. */
#define SURVEY_MS 4
/* A thread whose polls always find something helps after so many. */
#define BUSY_POLLS 64
#define MOST_BATCHES 64
#define LINGER_PAUSE_US 50

/* Threads that share a worker may race on these hints, which does no harm. */
#define PEEK(hint) atomic_load_explicit(&(hint), memory_order_relaxed)
#define POKE(hint, value)                                                      \
	atomic_store_explicit(&(hint), value, memory_order_relaxed)

static uint64_t coarse_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Other threads read the driver's cache line, so it is seldom written. */
static void claim(struct braid_worker *worker, uintptr_t driver)
{
	if (PEEK(worker->driver) != driver)
		POKE(worker->driver, driver);
}

/* Only a sweep revokes a bias, since its thread may be posting all the time. */
static void visit(struct braid_worker *worker, bool sweeps)
{
	uintptr_t self = braid_thread_self(), driver = PEEK(worker->driver);
	uintptr_t thread = braid_driver_thread(driver);

	if ((thread && thread != self) || !PEEK(worker->users))
		return;
	claim(worker, self | (driver & BRAID_DRIVER_ASLEEP));
	if (!braid_lock_try(&worker->lock) &&
	    !braid_lock_try_seize(&worker->lock, sweeps))
		return;
	for (int i = 0; braid_worker_progress(worker) && i < MOST_BATCHES; i++)
		;
	braid_worker_leave(worker);
}

/* The worker's own thread watches over a driver that sleeps. */
static void survey(struct braid_worker *worker)
{
	uintptr_t driver = PEEK(worker->driver);

	if (driver && !(driver & BRAID_DRIVER_ASLEEP))
		atomic_compare_exchange_strong(
			&worker->driver, &driver,
			driver & BRAID_DRIVER_DOUBTED
				? 0
				: driver | BRAID_DRIVER_DOUBTED);
}

static BRAID_NOINLINE void sweep(struct braid_worker *own, uint64_t now)
{
	struct braid_workers *workers = own->workers;
	uint64_t last = workers->surveyed_ms;
	bool surveys = now >= last + SURVEY_MS &&
		       atomic_compare_exchange_strong(&workers->surveyed_ms,
						      &last, now);

	for (size_t i = 0; i < workers->count; i++) {
		if (i == own->index)
			continue;
		if (surveys)
			survey(workers->all[i]);
		visit(workers->all[i], true);
	}
}

/*
 * The first help in each tick of the clock goes to all workers, so a program
 * that polls seldom gets the whole domain's progress each time.  Otherwise it
 * goes to the next in turn, so its cost does not grow with their number.
 */
static BRAID_NOINLINE void help_others(struct braid_worker *own)
{
	const struct braid_workers *workers = own->workers;
	size_t next = PEEK(own->help.next), count = workers->count;
	uint64_t now = coarse_ms();

	if (now != PEEK(own->help.swept_ms)) {
		POKE(own->help.swept_ms, now);
		sweep(own, now);
		return;
	}
	next = next + 1 < count ? next + 1 : 0;
	if (next == own->index)
		next = next + 1 < count ? next + 1 : 0;
	POKE(own->help.next, next);
	visit(workers->all[next], false);
}

void braid_worker_help(struct braid_worker *worker, bool idle)
{
	unsigned int polls = idle ? BUSY_POLLS : PEEK(worker->help.polls) + 1;

	claim(worker, braid_thread_self());
	POKE(worker->help.polls, polls % BUSY_POLLS);
	if (polls == BUSY_POLLS)
		help_others(worker);
}

/* The thread gives up the workers that it drives and will not sleep on. */
void braid_worker_doze(struct braid_worker *worker)
{
	struct braid_workers *workers = worker->workers;
	bool first = !workers->sleeps;
	uintptr_t self = braid_thread_self();

	if (first)
		workers->sleeps = true;
	if (!worker->accompanied)
		return;
	claim(worker, self | BRAID_DRIVER_ASLEEP);
	for (size_t i = 0; i < workers->count; i++) {
		struct braid_worker *other = workers->all[i];
		uintptr_t driver = other->driver;
		bool released = braid_driver_thread(driver) == self &&
				!(driver & BRAID_DRIVER_ASLEEP);

		if (released)
			other->driver = 0;
		if (first || (released && other->thread.pausing))
			braid_worker_nudge(other);
	}
}

void braid_worker_linger(struct braid_worker *worker, bool (*done)(void *arg),
			 void *arg, size_t limit_ms)
{
	uint64_t deadline = braid_now_ms() + limit_ms;

	while (!done(arg) && !worker->device->lost &&
	       braid_now_ms() < deadline) {
		braid_worker_unlock(worker);
		usleep(LINGER_PAUSE_US);
		braid_worker_polled(worker, true);
		braid_worker_lock(worker);
		braid_worker_drain(worker);
		braid_worker_run_tasks(worker);
	}
}
