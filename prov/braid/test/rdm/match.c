/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tag matching, against a linear search in order of age. */
#include "../unit.h"

#include "rdm/match.h"

#define STEPS 3000

/* Step n adds receive n or message n, unless it finds its partner. */
static struct braid_posted receives[STEPS];
static struct braid_arrived messages[STEPS];
static fi_addr_t sources[STEPS];
static enum {
	NOTHING,
	RECEIVE,
	MESSAGE
} waiting[STEPS];
static struct braid_matcher matcher;

static uint64_t pick(uint64_t count)
{
	static uint64_t draws;

	return braid_hash(braid_hash(++draws)) % count;
}

static fi_addr_t source_of(struct braid_arrived *message)
{
	return sources[message - messages];
}

static bool fits(size_t receive, size_t message)
{
	const struct braid_posted *posted = &receives[receive];

	return (posted->tag | posted->ignore) ==
		       (messages[message].tag | posted->ignore) &&
	       (posted->source == FI_ADDR_UNSPEC ||
		posted->source == sources[message]);
}

static uint64_t pick_tag(void)
{
	return pick(4) << 62 | pick(40);
}

static void post(size_t n)
{
	size_t oldest = 0;

	receives[n].tag = pick_tag();
	receives[n].ignore = pick(8) ? 0 : pick_tag();
	receives[n].source = pick(2) ? FI_ADDR_UNSPEC : pick(3);
	while (oldest < n && !(waiting[oldest] == MESSAGE && fits(n, oldest)))
		oldest++;
	assert_ptr_equal(braid_match_arrived(&matcher, &receives[n], source_of),
			 oldest < n ? &messages[oldest] : NULL);
	if (oldest < n)
		braid_match_take(&matcher, &messages[oldest]);
	else
		braid_match_post(&matcher, &receives[n]);
	waiting[oldest] = oldest < n ? NOTHING : RECEIVE;
}

/* A stranger's source is FI_ADDR_NOTAVAIL, which equals FI_ADDR_UNSPEC. */
static void arrive(size_t n)
{
	size_t oldest = 0;

	messages[n].tag = pick_tag();
	sources[n] = pick(4) ? pick(3) : FI_ADDR_NOTAVAIL;
	while (oldest < n && !(waiting[oldest] == RECEIVE && fits(oldest, n)))
		oldest++;
	assert_ptr_equal(
		braid_match_posted(&matcher, messages[n].tag, sources[n]),
		oldest < n ? &receives[oldest] : NULL);
	if (oldest < n)
		braid_match_unpost(&matcher, &receives[oldest]);
	else
		braid_match_arrive(&matcher, &messages[n], messages[n].tag);
	waiting[oldest] = oldest < n ? NOTHING : MESSAGE;
}

static bool is(const struct braid_posted *posted, const void *wanted)
{
	return posted == wanted;
}

/* Receives pile up at first and messages later, so that both tables grow. */
static void play(bool with_memory)
{
	memset(waiting, 0, sizeof(waiting));
	braid_matcher_init(&matcher);
	for (size_t n = 0; n < STEPS; n++) {
		sim_fail_call(with_memory ? 0 : 1);
		if (pick(10) < (n < STEPS / 3 ? 9U : 2U))
			post(n);
		else
			arrive(n);
	}
	sim_fail_call(0);
	assert_int_equal(matcher.exact.mask > 255, with_memory);
	assert_int_equal(matcher.arrived.mask > 255, with_memory);
	for (size_t n = 0; n < STEPS; n++)
		assert_int_equal(
			braid_match_search(&matcher, is, &receives[n]) != NULL,
			waiting[n] == RECEIVE);
	braid_matcher_fini(&matcher);
}

static void oldest_partner_wins(void **state)
{
	play(true);
}

static void also_when_tables_cannot_grow(void **state)
{
	play(false);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(oldest_partner_wins),
		cmocka_unit_test(also_when_tables_cannot_grow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
