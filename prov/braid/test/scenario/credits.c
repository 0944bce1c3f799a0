/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RDM's credits, and the buffers and lanes that come and go with need. */
#include <unistd.h>

#include "bed.h"

#define SENDERS 3
#define WORD sizeof(uint64_t)

static struct fx_side sides[SENDERS + 1];
static struct fx_side *const sink = &sides[SENDERS];
static uint64_t sent[SENDERS], received[SENDERS];

static void open_sides(const char *profile)
{
	sim_reset(profile);
	fx_group_open(sides, FX_COUNT(sides),
		      (struct fx_config){ .addr = SIM0_ADDR });
}

/* Injects numbered messages until the sender's queue is full. */
static void fill(size_t from, size_t len)
{
	uint64_t words[FX_KIB / WORD] = { 0 };
	ssize_t ret;

	do {
		words[0] = sent[from];
		ret = fi_tinject(sides[from].ep, words, len, SENDERS, from);
		sent[from] += !ret;
	} while (!ret);
	CHECK_EQ(ret, -FI_EAGAIN);
}

static void take(size_t from)
{
	fx_trecv(sink, 0, FX_KIB, from);
	CHECK_OK(-fx_find(sink, sink->rx_cq, sink->buf).err);
	CHECK_EQ(*(uint64_t *)sink->buf, received[from]++);
}

/* Each sender always has more to send than the receiver takes. */
static void stream(size_t rounds, size_t len)
{
	for (size_t round = 0; round < rounds; round++) {
		for (size_t i = 0; i < SENDERS; i++)
			fill(i, len);
		for (size_t i = 0; i < SENDERS; i++)
			while (received[i] < sent[i] / 4 * 3)
				take(i);
	}
}

static void close_sides(void)
{
	for (size_t i = 0; i < SENDERS; i++)
		while (received[i] < sent[i])
			take(i);
	fx_group_close(sides, FX_COUNT(sides));
	bed_check_leaks();
}

/* The shared queue must have grown first, which takes retries. */
static void stream_steadily(const char *profile, size_t len)
{
	size_t retries;

	open_sides(profile);
	for (size_t i = 0; i < 3; i++) {
		stream(1, len);
		for (double since = 0; fx_linger(&since);)
			for (size_t j = 0; j < SENDERS; j++)
				fill(j, len);
	}
	stream(2, len);
	retries = sim_rnr_retries();
	stream(10, len);
	CHECK_EQ(sim_rnr_retries(), retries);
	close_sides();
}

static void shared_queue_needs_no_retry(void)
{
	stream_steadily("roce", WORD);
}

static void rings_need_no_retry(void)
{
	stream_steadily("no-srq", FX_KIB);
}

/* The first sender has used all its credit, and the receiver computes. */
static void greedy_sender_leaves_room(const char *profile)
{
	open_sides(profile);
	stream(1, WORD);
	for (size_t i = 1; i < SENDERS; i++)
		while (received[i] < sent[i])
			take(i);
	for (double since = 0; fx_linger(&since);) {
		uint64_t before = sent[0];

		fill(0, WORD);
		since = sent[0] == before ? since : 0;
	}
	fx_wait_alone(&sides[1]);
	sides[1].peer_addr = SENDERS;
	fx_tsend(&sides[1], 0, WORD, SENDERS, 1);
	fx_find_tx(&sides[1], 0);
	sides[1].ring = &sides[2];
	fx_trecv(sink, 0, WORD, SENDERS);
	fx_find_rx(sink, 0, WORD, 1);
	close_sides();
}

static void greedy_sender_leaves_shared_buffers(void)
{
	greedy_sender_leaves_room("roce");
}

static void greedy_sender_leaves_other_rings(void)
{
	greedy_sender_leaves_room("iwarp");
}

static void survive_breaks(const char *profile)
{
	struct sim_qp_info qps[BED_QPS];

	open_sides(profile);
	for (size_t round = 0; round < 12; round++) {
		size_t count;

		stream(1, round < 4 ? WORD : FX_KIB);
		count = bed_qps(0, qps);
		CHECK(count && sim_fail_qp(qps[round % count].qp_num));
	}
	close_sides();
}

static void shared_grants_survive_lost_lanes(void)
{
	survive_breaks("roce");
}

static void rings_survive_lost_lanes(void)
{
	survive_breaks("no-srq");
}

static size_t qp_count(void)
{
	struct sim_qp_info qps[BED_QPS];

	return sim_list_qps(qps, BED_QPS);
}

static void lanes_come_and_go(const char *profile)
{
	bed_set("FI_BRAID_TIMEOUT", 300);
	bed_open(profile, (struct fx_config){ .type = FI_EP_RDM, .lanes = 4 });
	for (size_t round = 0; round < 2; round++) {
		for (double since = 0; qp_count() < 8;
		     fx_idle(&since, "side lanes"))
			(round ? fx_checked_send : fx_checked_write)(a,
								     FX_LARGE);
		BED_AWAIT(qp_count() == 2);
		fx_expect_quiet(a);
		CHECK_EQ(qp_count(), 2);
	}
	CHECK_EQ(fx_faults(a->ep).side_lanes_lost, 0);
	CHECK_EQ(fx_faults(b->ep).side_lanes_lost, 0);
	bed_close();
}

static void idle_lanes_go(void)
{
	lanes_come_and_go("roce");
}

static void idle_lanes_go_on_iwarp(void)
{
	lanes_come_and_go("iwarp");
}

/* Each pause would send a packet, and a ring has room for about 30. */
static void passive_target_outlasts_idle_lanes(void)
{
	bed_set("FI_BRAID_TIMEOUT", 100);
	bed_open("no-srq", (struct fx_config){ .type = FI_EP_RDM });
	for (double since = 0; qp_count() < 4; fx_idle(&since, "side lanes"))
		fx_checked_write(a, FX_LARGE);
	fx_wait_alone(a);
	for (size_t round = 0; round < 36; round++) {
		fx_post(a, &(struct fx_request){ .op = FX_WRITE,
						 .len = FX_LARGE });
		fx_expect_tx(a, a->buf);
		for (double until = fx_now() + 0.22; fx_now() < until;
		     usleep(1000))
			fx_progress(a);
	}
	fx_link(a, b);
	BED_AWAIT(qp_count() == 2);
	bed_close();
}

/* The sender has heard of the hold, and is idle when that ends. */
static void idle_sender_is_released_on_iwarp(void)
{
	const size_t count = 24;

	bed_set("FI_BRAID_UNEXPECTED_SIZE", 16 * FX_KIB);
	bed_open("iwarp", (struct fx_config){ .type = FI_EP_RDM });
	for (size_t i = 0; i < count; i++) {
		FX_POST(a, fi_tinject(a->ep, a->buf, FX_KIB, a->peer_addr, i));
		fx_await_arrival(b, i);
	}
	fx_expect_quiet(a);
	for (size_t i = count; i--;) {
		fx_trecv(b, 0, FX_KIB, i);
		CHECK_OK(-fx_find(b, b->rx_cq, b->buf).err);
		fx_expect_quiet(a);
	}
	fx_tsend(a, 0, FX_KIB, count, 1);
	fx_find_tx(a, 0);
	fx_trecv(b, 0, FX_KIB, count);
	fx_find_rx(b, 0, FX_KIB, 1);
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(shared_queue_needs_no_retry),
	FX_CASE(rings_need_no_retry),
	FX_CASE(greedy_sender_leaves_shared_buffers),
	FX_CASE(greedy_sender_leaves_other_rings),
	FX_CASE(shared_grants_survive_lost_lanes),
	FX_CASE(rings_survive_lost_lanes),
	FX_CASE(idle_lanes_go),
	FX_CASE(idle_lanes_go_on_iwarp),
	FX_CASE(passive_target_outlasts_idle_lanes),
	FX_CASE(idle_sender_is_released_on_iwarp),
};

FX_MAIN(cases)
