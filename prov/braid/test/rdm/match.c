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

static fi_addr_t source_of(const struct braid_arrived *message)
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

/* MPI uses a few masks.  Many are more than the matcher has patterns for. */
static bool many_masks;

static uint64_t pick_mask(void)
{
	return many_masks ? pick_tag() : 1ULL << 62 | (pick(4) ? 0 : 63);
}

/* As when the address vector changes. */
static void renumber(size_t n)
{
	for (size_t i = 0; i < n; i++)
		sources[i] = pick(4) ? pick(3) : FI_ADDR_NOTAVAIL;
	braid_match_forget_sources(&matcher);
}

static void post(size_t n)
{
	size_t oldest = 0;

	receives[n].context = &receives[n];
	receives[n].tag = pick_tag();
	receives[n].ignore = pick(2) ? 0 : pick_mask();
	receives[n].source = pick(2) ? FI_ADDR_UNSPEC : pick(3);
	while (oldest < n && !(waiting[oldest] == MESSAGE && fits(n, oldest)))
		oldest++;
	assert_ptr_equal(braid_match_arrived(&matcher, &receives[n], source_of),
			 oldest < n ? &messages[oldest] : NULL);
	if (oldest < n)
		braid_match_remove(&matcher, &messages[oldest].entry);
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
		braid_match_remove(&matcher, &receives[oldest].entry);
	else
		braid_match_arrive(&matcher, &messages[n], messages[n].tag);
	waiting[oldest] = oldest < n ? NOTHING : MESSAGE;
}

/* Receives pile up at first and messages later, so that both tables grow. */
static void play(bool with_memory)
{
	memset(waiting, 0, sizeof(waiting));
	braid_matcher_init(&matcher);
	for (size_t n = 0; n < STEPS; n++) {
		sim_fail_call(with_memory ? 0 : 1);
		if (!pick(200))
			renumber(n);
		if (pick(10) < (n < STEPS / 3 ? 9U : 2U))
			post(n);
		else
			arrive(n);
	}
	sim_fail_call(0);
	assert_int_equal(matcher.filed > STEPS / 4, with_memory);
	for (size_t n = STEPS; n--;)
		assert_ptr_equal(braid_match_context(&matcher, &receives[n]),
				 waiting[n] == RECEIVE ? &receives[n] : NULL);
	braid_matcher_fini(&matcher);
}

static void oldest_partner_wins(void **state)
{
	play(true);
}

static void also_with_many_masks(void **state)
{
	many_masks = true;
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
		cmocka_unit_test(also_with_many_masks),
		cmocka_unit_test(also_when_tables_cannot_grow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
