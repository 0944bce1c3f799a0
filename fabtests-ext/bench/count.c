/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Measures the cells that its arguments name.  A count takes in both sides, all
 * threads, the calls of this loop and the device's user driver.
 */
#include "count.h"

#include "../common/harness.h"
#include "threads.h"

#define LARGEST (1 << 20)

/* A window that needs more rounds is waiting for a connection or a timer. */
#define PROMPT_ROUNDS 16

#define CONNECTING_ROUNDS 64

static struct count_plan plan;
static unsigned int rounds;
static double waiting_since;

void count_allocate(struct count_plan *new)
{
	static char *from, *to;
	static uint64_t *fetched;

	CHECK(new->size <= LARGEST);
	if (!from) {
		from = batch_buffer(LARGEST);
		to = batch_buffer(LARGEST);
		fetched = batch_buffer(sizeof(*fetched));
	}
	new->from = from;
	new->to = to;
	new->fetched = fetched;
}

void count_settle(void)
{
	BATCH_UNCOUNT();
	if (++rounds > PROMPT_ROUNDS) {
		threads_hold(false);
		fx_idle(&waiting_since, "a window to complete");
	}
	batch_settle();
	BATCH_COUNT();
}

static void take_turn(enum count_side side)
{
	count_settle();
	count_poll(side);
}

void count_make_room(void)
{
	take_turn(COUNT_TARGET);
	take_turn(COUNT_INITIATOR);
}

/*
 * The initiator is polled even if it awaits nothing, since that is where it
 * frees its queue.  The target of a one-sided call is polled only if needed.
 */
static void transfer(void)
{
	count_post();
	if (plan.effect == COUNT_MESSAGE)
		take_turn(COUNT_TARGET);
	take_turn(COUNT_INITIATOR);
	while (count_pending()) {
		take_turn(COUNT_TARGET);
		take_turn(COUNT_INITIATOR);
	}
}

static void check_sums(const uint64_t *before)
{
	const uint64_t *operands = (void *)plan.from, *sums = (void *)plan.to;

	for (size_t n = 0; n < BATCH_WINDOW; n++) {
		CHECK_EQ(sums[n], before[n] + operands[n]);
		if (plan.effect == COUNT_FETCH_ADD)
			CHECK_EQ(plan.fetched[n], before[n]);
	}
}

static void run_window(uint64_t seed)
{
	uint64_t before[BATCH_WINDOW];

	batch_stamp(plan.from, plan.size, seed);
	memcpy(before, plan.to, sizeof(before));
	rounds = 0;
	waiting_since = 0;

	BATCH_COUNT();
	transfer();
	BATCH_UNCOUNT();

	count_verify();
	if (plan.effect == COUNT_ADD || plan.effect == COUNT_FETCH_ADD)
		check_sums(before);
	else if (plan.effect != COUNT_NOTHING)
		CHECK(!memcmp(plan.to, plan.from, BATCH_WINDOW * plan.size));
}

/*
 * A subject may go on connecting after its first transfer, as braid does with
 * its further lanes.  The cheapest batch would then be one from before it ends.
 */
static void finish_connecting(void)
{
	run_window(UINT32_MAX);
	for (int round = 0; round < CONNECTING_ROUNDS; round++) {
		batch_settle();
		count_poll(round % 2 ? COUNT_INITIATOR : COUNT_TARGET);
	}
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		fprintf(stderr, "usage: %s CELL...\nscripts/bench runs this.\n",
			argv[0]);
		return 2;
	}
	/* The measure script follows these lines to learn which cell failed. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	batch_start();
	for (int i = 1; i < argc; i++) {
		struct cell cell = cell_parse(argv[i]);
		double start = fx_now();
		const char *obstacle =
			cell.gpu && !fx_is_braid()
				? "only braid is measured on device memory"
				: count_open(&cell, &plan);

		if (obstacle) {
			printf("skipped %s: %s\n", cell.name, obstacle);
			continue;
		}
		if (!plan.windows)
			plan.windows = batch_windows(plan.size);
		finish_connecting();
		batch_measure(cell.name, plan.size, plan.windows, run_window);
		count_close();
		printf("counted %s in %.1f s\n", cell.name, fx_now() - start);
	}
	return 0;
}
