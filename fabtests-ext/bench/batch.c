/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Runs a cell's batches under callgrind, and waits for the device. */
#include "batch.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../common/harness.h"
#include "../common/payload.h"
#include "threads.h"

#define COUNTED_BATCHES 3
#define MOST_WINDOWS 16
#define BATCH_BYTES (2 << 20)

#define PAUSE_MICROSECONDS 200
#define BYTES_A_MICROSECOND 1000
#define IDLE_SIGHTINGS 2

/* No packet is shorter than this, so each one carries a stamp. */
#define STAMP_STRIDE 256

static int load_fd = -1;
static useconds_t pause_length = PAUSE_MICROSECONDS;
static bool instrumented;

void batch_start(void)
{
	if (fx_env_number("BRAID_BENCH_ALONE", 0)) {
		load_fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
		CHECK(load_fd >= 0);
	}
}

void batch_suspend(void)
{
	CALLGRIND_STOP_INSTRUMENTATION;
	instrumented = false;
}

/* Starting the instrumentation makes every thread count again. */
static void resume(void)
{
	if (instrumented)
		return;
	CALLGRIND_START_INSTRUMENTATION;
	BATCH_UNCOUNT();
	threads_counting();
	instrumented = true;
}

static long runnable_threads(void)
{
	char text[128];
	ssize_t len = pread(load_fd, text, sizeof(text), 0);
	const char *field;

	CHECK(len > 0);
	field = memchr(text, '/', len);
	CHECK(field);
	field = memrchr(text, ' ', field - text);
	CHECK(field);
	return strtol(field, NULL, 10);
}

/*
 * A software device works in kernel threads.  On a machine that runs nothing
 * else it has therefore finished when only this thread can run, however slow
 * the emulator is at the moment.  Elsewhere a pause has to do.
 */
static void await_device(void)
{
	double since = 0;

	if (load_fd < 0) {
		usleep(pause_length);
		return;
	}
	for (int seen = 0; seen < IDLE_SIGHTINGS;) {
		if (runnable_threads() == 1) {
			seen++;
		} else {
			seen = 0;
			fx_idle(&since, "the machine to fall idle");
		}
	}
}

void batch_settle(void)
{
	await_device();
	threads_take_turns(await_device);
}

size_t batch_windows(size_t size)
{
	size_t windows = BATCH_BYTES / (BATCH_WINDOW * size);

	if (windows > MOST_WINDOWS)
		return MOST_WINDOWS;
	return windows ? windows : 1;
}

void batch_measure(const char *cell, size_t size, size_t windows,
		   void (*window)(uint64_t seed))
{
	static uint64_t seed;
	char label[128];

	pause_length =
		PAUSE_MICROSECONDS + BATCH_WINDOW * size / BYTES_A_MICROSECOND;
	resume();
	/* Batch 0 connects, and fills pools and caches. */
	for (int batch = 0; batch <= COUNTED_BATCHES; batch++) {
		if (batch == 1)
			CALLGRIND_ZERO_STATS;
		for (size_t i = 0; i < windows; i++) {
			threads_hold(true);
			window(++seed);
		}
		snprintf(label, sizeof(label), "%zu %s %d",
			 windows * BATCH_WINDOW, cell, batch);
		if (batch)
			CALLGRIND_DUMP_STATS_AT(label);
	}
	threads_hold(false);
}

/*
 * A registration cache watches whole mappings, and unmapping a part of one
 * waits for its thread, which valgrind would never let run.  The guard pages
 * keep the kernel from merging a buffer with memory that might be unmapped.
 */
void *batch_buffer(size_t size)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), len = BATCH_WINDOW * size;
	char *buf = mmap(NULL, page + len + page, PROT_NONE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(buf != MAP_FAILED);
	CHECK_OK(mprotect(buf + page, len, PROT_READ | PROT_WRITE));
	return buf + page;
}

/*
 * Rewriting every byte would take most of the time under callgrind.  The stamps
 * move with the seed, so that no part of a payload stays zero.
 */
void batch_stamp(void *buf, size_t size, uint64_t seed)
{
	size_t stride = size < STAMP_STRIDE ? size : STAMP_STRIDE;
	size_t words = stride / sizeof(uint64_t), place = seed % words;
	uint64_t *payload = buf;

	CHECK(size % stride == 0 && stride % sizeof(uint64_t) == 0);
	for (size_t i = 0; i < BATCH_WINDOW * size / stride; i++) {
		payload[i * words + place] = fx_random(&seed);
		payload[i * words + words - 1] = fx_random(&seed);
	}
}
