/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The trips that transfers wait for, and what lanes cost, in modelled time. */
#include "timed.h"

#define LARGEST (8 * FX_MIB)
#define MOST_LENS 32
#define SLOWEST 1.05
#define LEAST_OF_PORT 0.95

/* The figures of the model, with another port. */
static void open_at(unsigned int gbits, struct fx_config config)
{
	struct sim_figures figures = timed_figures;

	figures.port_gbits = gbits;
	timed_open(config, &figures);
}

static void check_near(double got, double want)
{
	if (got < want * 0.99 || got > want * 1.01)
		FAIL("the clock says %.3f us, not %.3f", got, want);
}

/* On one lane a MSG transfer is one request, whose time is easy to work out. */
static void clock_keeps_its_figures(void)
{
	double trip = (double)timed_figures.delay_ns / 1000;
	double port;

	timed_open((struct fx_config){ .lanes = 1, .buf_size = LARGEST },
		   &timed_figures);
	port = timed_port_us(FX_MIB);
	check_near(timed_run(TIMED_SEND, 8, 1).arrived_us, trip);
	check_near(timed_run(TIMED_SEND, FX_MIB, 1).arrived_us, trip + port);
	check_near(timed_run(TIMED_WRITE, FX_MIB, 1).arrived_us,
		   2 * trip + port);
	check_near(timed_run(TIMED_READ, FX_MIB, 4).arrived_us,
		   2 * trip + 4 * port);
	CHECK_EQ(timed_run(TIMED_READ, FX_MIB, 4).requests, 4);
	check_near(timed_trips(TIMED_READ, FX_MIB), 2);
	bed_close();
}

/* With no cache, a small write is copied and a large one is registered. */
static void clock_charges_the_host(void)
{
	double trip = (double)timed_figures.delay_ns / 1000;
	size_t small = 8 * FX_KIB, large = 2 * FX_MIB;

	bed_set("FI_BRAID_CACHE_SIZE", 0);
	timed_open((struct fx_config){ .type = FI_EP_RDM,
				       .no_desc = true,
				       .lanes = 1,
				       .buf_size = large },
		   &timed_figures);
	check_near(timed_run(TIMED_WRITE, small, 1).arrived_us,
		   (double)small / timed_figures.copy_gbytes / 1000 + 2 * trip +
			   timed_port_us(small));
	check_near(timed_run(TIMED_WRITE, large, 1).arrived_us,
		   (double)timed_figures.registration_ns / 1000 + 2 * trip +
			   timed_port_us(large));
	bed_close();
}

/* The slowest port stripes from 256 KiB, as Soft-RoCE does. */
static void check_trips(enum fi_ep_type type)
{
	for (unsigned int gbits = 25; gbits <= 400; gbits *= 4) {
		open_at(gbits,
			(struct fx_config){ .type = type, .buf_size = FX_MIB });
		CHECK_EQ(timed_far_trips(TIMED_SEND, FX_EAGER), 1);
		CHECK(timed_far_trips(TIMED_SEND, 256 * FX_KIB) <= 3);
		CHECK_EQ(timed_far_trips(TIMED_WRITE, 256 * FX_KIB), 2);
		CHECK_EQ(timed_far_trips(TIMED_READ, 256 * FX_KIB), 2);
		bed_close();
	}
}

/* Steps of a half and a third, so that each threshold has a size close by. */
static size_t next_len(size_t len)
{
	if (len < 128 * FX_KIB)
		return len * 4;
	return len & (len - 1) ? len / 3 * 4 : len / 2 * 3;
}

static void time_all(struct timed_result results[MOST_LENS][TIMED_OPS])
{
	for (size_t len = 8, i = 0; len <= LARGEST; len = next_len(len), i++)
		for (enum timed_op op = 0; op < TIMED_OPS; op++)
			results[i][op] = timed_run(op, len, 1);
}

static void check_no_slower(enum timed_op op, size_t len, double all,
			    double one)
{
	if (all > one * SLOWEST)
		FAIL("a %s of %zu bytes takes %.2f us, and %.2f on one lane",
		     timed_op_names[op], len, all, one);
}

static void check_lanes_cost_little(enum fi_ep_type type, unsigned int gbits)
{
	static struct timed_result all[MOST_LENS][TIMED_OPS],
		one[MOST_LENS][TIMED_OPS];
	struct fx_config config = { .type = type, .buf_size = LARGEST };

	open_at(gbits, config);
	time_all(all);
	CHECK(fx_ep_info(a->ep).lanes > 1);
	bed_close();
	config.lanes = 1;
	open_at(gbits, config);
	time_all(one);
	bed_close();
	for (size_t len = 8, i = 0; len <= LARGEST; len = next_len(len), i++)
		for (enum timed_op op = 0; op < TIMED_OPS; op++) {
			check_no_slower(op, len, all[i][op].arrived_us,
					one[i][op].arrived_us);
			check_no_slower(op, len, all[i][op].completed_us,
					one[i][op].completed_us);
		}
}

static void check_bursts_fill_the_port(enum fi_ep_type type)
{
	timed_open((struct fx_config){ .type = type,
				       .buf_size = TIMED_BURST * LARGEST / 2 },
		   &timed_figures);
	for (size_t len = FX_MIB; len < LARGEST; len *= 2)
		for (enum timed_op op = 0; op < TIMED_OPS; op++) {
			double share =
				timed_port_us(TIMED_BURST * len) /
				timed_run(op, len, TIMED_BURST).completed_us;

			if (share < LEAST_OF_PORT || share > 1)
				FAIL("a burst of %s, of %zu bytes, has %.3f of the port's rate",
				     timed_op_names[op], len, share);
		}
	bed_close();
}

/* Each is far shorter than a round trip, and none waits for another's. */
static void short_pulls_fill_the_wire(void)
{
	double trip = (double)timed_figures.delay_ns / 1000;
	size_t len = 40 * FX_KIB;

	timed_open((struct fx_config){ .type = FI_EP_RDM,
				       .lanes = 1,
				       .buf_size = FX_MIB },
		   &timed_figures);
	check_near(timed_run(TIMED_SEND, len, TIMED_BURST).arrived_us,
		   3 * trip + timed_port_us(TIMED_BURST * len));
	bed_close();
}

static uint64_t side_lane_bytes(void)
{
	return fx_lane(a->ep, 1).bytes + fx_lane(b->ep, 1).bytes;
}

static bool is_striped(enum timed_op op, size_t len)
{
	uint64_t before = side_lane_bytes();

	timed_run(op, len, 1);
	return side_lane_bytes() - before >= len / 4;
}

static void check_threshold(unsigned int gbits, size_t whole, size_t striped)
{
	open_at(gbits, (struct fx_config){ .buf_size = LARGEST });
	for (enum timed_op op = 0; op < TIMED_OPS; op++) {
		CHECK(!is_striped(op, whole));
		CHECK(is_striped(op, striped));
	}
	bed_close();
}

static void threshold_follows_the_port(void)
{
	check_threshold(25, 255 * FX_KIB, 512 * FX_KIB);
	check_threshold(100, 768 * FX_KIB, FX_MIB);
	check_threshold(400, 3 * FX_MIB, 4 * FX_MIB);
}

static void chosen_threshold_holds_on_any_port(void)
{
	const size_t chosen = 64 * FX_KIB;

	bed_set("FI_BRAID_STRIPE_MIN", chosen);
	for (unsigned int gbits = 25; gbits <= 400; gbits *= 4)
		check_threshold(gbits, chosen - 1, chosen);
}

#define CASES(name, type)                                                      \
	static void name##_trips(void)                                         \
	{                                                                      \
		check_trips(type);                                             \
	}                                                                      \
	static void name##_lanes_cost_little(void)                             \
	{                                                                      \
		for (unsigned int gbits = 25; gbits <= 400; gbits *= 4)        \
			check_lanes_cost_little(type, gbits);                  \
	}                                                                      \
	static void name##_bursts_fill_the_port(void)                          \
	{                                                                      \
		check_bursts_fill_the_port(type);                              \
	}

CASES(msg, FI_EP_MSG)
CASES(rdm, FI_EP_RDM)

static const struct fx_case cases[] = {
	FX_CASE(clock_keeps_its_figures),
	FX_CASE(clock_charges_the_host),
	FX_CASE(threshold_follows_the_port),
	FX_CASE(chosen_threshold_holds_on_any_port),
	FX_CASE(msg_trips),
	FX_CASE(msg_lanes_cost_little),
	FX_CASE(msg_bursts_fill_the_port),
	FX_CASE(rdm_trips),
	FX_CASE(rdm_lanes_cost_little),
	FX_CASE(rdm_bursts_fill_the_port),
	FX_CASE(short_pulls_fill_the_wire),
};

FX_MAIN(cases)
