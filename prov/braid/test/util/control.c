/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The control thread's timers, watches and references. */
#include "../unit.h"

#include <unistd.h>

#include "util/control.h"
#include "util/thread.h"

static struct braid_timer timers[4];
static char calls[16]; /* under the control lock */

static void expect_calls(const char *want)
{
	uint64_t deadline = braid_deadline(10000);
	char got[sizeof(calls)];

	do {
		usleep(1000);
		braid_control_lock();
		memcpy(got, calls, sizeof(got));
		braid_control_unlock();
	} while (strlen(got) < strlen(want) && braid_time_left(deadline));
	assert_string_equal(got, want);
}

static void expired(struct braid_timer *timer)
{
	calls[strlen(calls)] = (char)('0' + (timer - timers));
}

static int start_control(void **state)
{
	memset(calls, 0, sizeof(calls));
	for (size_t i = 0; i < count_of(timers); i++)
		braid_timer_init(&timers[i], expired);
	return braid_control_get();
}

static int stop_control(void **state)
{
	braid_control_put();
	return 0;
}

static void timers_expire_soonest_first(void **state)
{
	braid_control_lock();
	braid_timer_start(&timers[2], 1);
	braid_timer_start(&timers[3], 1);
	braid_timer_start(&timers[1], 0);
	braid_timer_start(&timers[0], 100);
	braid_timer_start(&timers[2], 120);
	braid_timer_stop(&timers[3]);
	braid_control_unlock();
	expect_calls("102");
}

static void start_while_it_sleeps(size_t timer, size_t delay_ms)
{
	usleep(20000);
	braid_control_lock();
	braid_timer_start(&timers[timer], delay_ms);
	braid_control_unlock();
}

static void sooner_timer_wakes_the_thread(void **state)
{
	start_while_it_sleeps(0, 1);
	expect_calls("0");
	start_while_it_sleeps(2, 600000);
	start_while_it_sleeps(1, 1);
	expect_calls("01");
	braid_control_lock();
	braid_timer_stop(&timers[2]);
	braid_control_unlock();
}

static void ready(struct braid_watch *watch)
{
	calls[strlen(calls)] = 'w';
	braid_watch_stop(watch);
	braid_timer_start(&timers[0], 20);
}

static void stopped_watch_stays_quiet(void **state)
{
	struct braid_watch watch = { .fd = braid_signal_open(),
				     .ready = ready };
	int ret;

	braid_control_lock();
	ret = braid_watch_start(&watch);
	braid_control_unlock();
	assert_int_equal(ret, 0);
	braid_signal_set(watch.fd);
	expect_calls("w0");
	close(watch.fd);
}

static int lowest_free_fd(void)
{
	int fd = dup(STDOUT_FILENO);

	close(fd);
	return fd;
}

static void failed_start_leaves_nothing(void **state)
{
	int before = lowest_free_fd();
	long nth = 0;

	do {
		assert_int_equal(lowest_free_fd(), before);
		sim_fail_call(++nth);
	} while (braid_control_get());
	assert_null(sim_failed_call());
	sim_fail_call(0);
	assert_true(nth > 3);
	braid_control_put();
	assert_int_equal(lowest_free_fd(), before);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(timers_expire_soonest_first,
						start_control, stop_control),
		cmocka_unit_test_setup_teardown(sooner_timer_wakes_the_thread,
						start_control, stop_control),
		cmocka_unit_test_setup_teardown(stopped_watch_stays_quiet,
						start_control, stop_control),
		cmocka_unit_test(failed_start_leaves_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
