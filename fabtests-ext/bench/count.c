/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sends 8-byte messages between two endpoints of one process under callgrind,
 * which writes one dump for each window, labelled "WINDOW MESSAGES".  The count
 * takes in both sides, all threads, this loop and the device's user driver.
 */
#include "count.h"

#include <unistd.h>
#include <valgrind/callgrind.h>

#include "../common/harness.h"
#include "../common/payload.h"

#define WARM_UP 256
#define MESSAGES 1024
#define ATTEMPTS 4
#define MESSAGE_MICROSECONDS 300
#define WINDOW_MICROSECONDS 1500

static size_t empty_polls;
static double waiting_since;

void count_wait(void)
{
	empty_polls++;
	usleep(WINDOW_MICROSECONDS);
	fx_idle(&waiting_since, "a completion");
}

static void run(size_t first, size_t end, size_t window, useconds_t pause)
{
	for (; first < end; first += window) {
		count_post(first, window);
		/* Sleep until all are delivered, so that no poll spins. */
		usleep(pause);
		count_reap(window);
	}
}

static void measure(const struct count_arrays *arrays, size_t window)
{
	const size_t bytes = (WARM_UP + MESSAGES) * sizeof(uint64_t);
	useconds_t pause = WINDOW_MICROSECONDS + window * MESSAGE_MICROSECONDS;
	char label[32];

	snprintf(label, sizeof(label), "%zu %d", window, MESSAGES);
	/* Empty polls are counted too, so try again if there were many. */
	for (int attempt = 0; attempt < ATTEMPTS; attempt++, pause *= 2) {
		fx_fill(arrays->from, bytes, window + attempt);
		waiting_since = 0;
		run(0, WARM_UP, window, pause);
		empty_polls = 0;
		waiting_since = 0;

		CALLGRIND_ZERO_STATS;
		run(WARM_UP, WARM_UP + MESSAGES, window, pause);
		if (empty_polls <= MESSAGES / 200) {
			CALLGRIND_DUMP_STATS_AT(label);
			CHECK_PAYLOAD(arrays->to, bytes, window + attempt);
			return;
		}
	}
	FAIL("%zu polls were empty: the machine is too busy", empty_polls);
}

int main(int argc, char **argv)
{
	struct count_arrays arrays;

	if (argc != 2 || !count_open(argv[1], WARM_UP + MESSAGES, &arrays)) {
		fprintf(stderr, "usage: %s %s\nscripts/bench runs this.\n",
			argv[0], count_modes);
		return 2;
	}
	CALLGRIND_START_INSTRUMENTATION;
	measure(&arrays, 1);
	measure(&arrays, 64);
	CALLGRIND_STOP_INSTRUMENTATION;
	count_close();
	return 0;
}
