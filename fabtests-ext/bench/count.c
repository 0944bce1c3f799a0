/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sends messages between two endpoints of one process under callgrind, which
 * writes one dump for each batch, labelled "MESSAGES W=WINDOW".  The count
 * takes in both sides, all threads, this loop and the device's user driver.
 */
#include "count.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "../common/harness.h"
#include "../common/payload.h"

#define BATCH 128
#define WARM_UP_BATCHES 2
#define COUNTED_BATCHES 8
#define BATCH_LIMIT 60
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

/* Not usleep(), which costs more in a process that has a second thread. */
static void doze(const struct timespec *pause)
{
	syscall(SYS_nanosleep, pause, NULL);
}

static void run_batch(size_t window, const struct timespec *pause)
{
	for (size_t first = 0; first < BATCH; first += window) {
		count_post(first, window);
		/* Sleep until all are delivered, so that no poll spins. */
		doze(pause);
		count_reap(window);
	}
}

/* A batch that had to wait measures the machine's load, and is run again. */
static void measure(const struct count_arrays *arrays, size_t window)
{
	useconds_t pause = WINDOW_MICROSECONDS + window * MESSAGE_MICROSECONDS;
	char label[32];

	snprintf(label, sizeof(label), "%d W=%zu", BATCH, window);
	for (int batch = 0, counted = 0; counted < COUNTED_BATCHES; batch++) {
		const struct timespec span = { pause / 1000000,
					       pause % 1000000 * 1000L };

		if (batch == BATCH_LIMIT)
			FAIL("too many polls were empty: the machine is busy");
		fx_fill(arrays->from, BATCH * sizeof(uint64_t), window + batch);
		empty_polls = 0;
		waiting_since = 0;

		CALLGRIND_ZERO_STATS;
		run_batch(window, &span);
		if (batch >= WARM_UP_BATCHES && !empty_polls) {
			CALLGRIND_DUMP_STATS_AT(label);
			counted++;
		} else if (batch >= WARM_UP_BATCHES) {
			pause += pause / 4;
		}
		CHECK_PAYLOAD(arrays->to, BATCH * sizeof(uint64_t),
			      window + batch);
	}
}

int main(int argc, char **argv)
{
	struct count_arrays arrays;

	if (argc < 3 || !count_open(argv[1], BATCH, &arrays)) {
		fprintf(stderr,
			"usage: %s %s WINDOW...\nscripts/bench runs this.\n",
			argv[0], count_modes);
		return 2;
	}
	CALLGRIND_START_INSTRUMENTATION;
	for (int i = 2; i < argc; i++) {
		size_t window = strtoul(argv[i], NULL, 10);

		if (!window || BATCH % window)
			FAIL("a window must divide %d", BATCH);
		measure(&arrays, window);
	}
	CALLGRIND_STOP_INSTRUMENTATION;
	count_close();
	return 0;
}
