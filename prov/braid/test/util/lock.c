/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The biased lock: whom it favours, and that it excludes all the same. */
#include "../unit.h"

#include <sched.h>

#include "util/lock.h"

#define THREADS 3
#define RUNS 300
#define LONG_RUN 1000

static struct braid_lock lock;
static size_t sum; /* under the lock */

static void open_biased(void)
{
	braid_lock_init(&lock, true);
	sum = 0;
	if (!lock.biased)
		skip();
}

/* Whoever came in meanwhile would have its addition undone. */
static void add(bool slowly)
{
	size_t before = sum;

	if (slowly)
		sched_yield();
	sum = before + 1;
}

static void call(size_t times)
{
	for (size_t i = 1; i <= times; i++) {
		braid_lock_enter(&lock);
		add(i == LONG_RUN);
		braid_lock_leave(&lock);
	}
}

static void *call_once(void *unused)
{
	call(1);
	return NULL;
}

static void interrupt(void)
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, call_once, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static size_t calls_until_lent(void)
{
	size_t calls = 0;

	for (; !braid_lock_is_lent(&lock); calls++)
		call(1);
	return calls;
}

static void each_loss_makes_the_bias_dearer(void **state)
{
	size_t calls;

	open_biased();
	assert_int_equal(calls_until_lent(), 1);
	interrupt();
	calls = calls_until_lent();
	assert_true(calls > 1);
	interrupt();
	assert_int_equal(calls_until_lent(), 2 * calls);
}

static void seizer_can_withhold_the_bias(void **state)
{
	open_biased();
	call(1);
	braid_lock_seize(&lock);
	braid_lock_leave(&lock);
	assert_int_equal(calls_until_lent(), 1);

	braid_lock_seize(&lock);
	braid_lock_withhold(&lock, 100);
	braid_lock_leave(&lock);
	assert_int_equal(calls_until_lent(), 100);
}

/* Each run gives the bias away at once, so that it keeps changing hands. */
static void *call_in_runs(void *unused)
{
	for (size_t run = 0; run < RUNS; run++) {
		braid_lock_seize(&lock);
		add(true);
		lock.last = 0;
		braid_lock_withhold(&lock, 0);
		braid_lock_leave(&lock);
		call(LONG_RUN);
	}
	return NULL;
}

static void no_addition_is_lost(void **state)
{
	pthread_t threads[THREADS];

	open_biased();
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(
			pthread_create(&threads[i], NULL, call_in_runs, NULL),
			0);
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(sum, THREADS * RUNS * (LONG_RUN + 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_loss_makes_the_bias_dearer),
		cmocka_unit_test(seizer_can_withhold_the_bias),
		cmocka_unit_test(no_addition_is_lost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
