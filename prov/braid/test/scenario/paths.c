/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Slow and lost lanes, lanes on two ports, and path migration. */
#include "bed.h"

#define LANES 4
#define RETRY_MS 10

static void (*const transfers[])(struct fx_side *side, size_t len) = {
	fx_checked_send,
	fx_checked_write,
	fx_checked_read,
};

static size_t lanes_up(unsigned int device)
{
	struct sim_qp_info qps[BED_QPS];

	return bed_qps(device, qps);
}

/* An RDM connection gets its other lanes with its first large transfer. */
static void open_lanes(const char *profile, enum fi_ep_type type)
{
	bed_open(profile, (struct fx_config){ .type = type, .lanes = LANES });
	bed_traffic(FX_LARGE);
	BED_AWAIT(lanes_up(0) == LANES && lanes_up(1) == LANES);
	sim_set_retry(RETRY_MS);
}

static uint32_t newest_qp(void)
{
	struct sim_qp_info qps[BED_QPS];

	CHECK_EQ(bed_qps(0, qps), LANES);
	return qps[LANES - 1].qp_num;
}

static bool replaced(uint32_t qp_num)
{
	return lanes_up(0) == LANES && lanes_up(1) == LANES &&
	       newest_qp() != qp_num;
}

static uint64_t carried(unsigned int lane)
{
	return fx_lane(a->ep, lane).bytes + fx_lane(b->ep, lane).bytes;
}

static bool write_uses_every_lane(void)
{
	uint64_t before[LANES];
	bool all = true;

	for (unsigned int lane = 0; lane < LANES; lane++)
		before[lane] = carried(lane);
	fx_checked_write(a, FX_LARGE);
	for (unsigned int lane = 0; lane < LANES; lane++)
		all &= carried(lane) > before[lane] + FX_KIB;
	return all;
}

/* The last write forwards what the slow read fetches. */
static void fence_holds_back_what_follows(void)
{
	bed_open("roce", (struct fx_config){ .caps = FI_FENCE, .lanes = 1 });
	CHECK(sim_delay_qp(fx_lane(a->ep, 0).qp_num, 50));
	fx_fill(b->buf, 64, 1);
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = 64 });
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = 64,
					 .len = 8,
					 .peer_at = 64,
					 .flags = FI_FENCE });
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = 64,
					 .peer_at = 128,
					 .flags = FI_DELIVERY_COMPLETE });
	fx_expect_tx(a, a->buf);
	fx_expect_tx(a, a->buf + 64);
	fx_expect_tx(a, a->buf);
	CHECK_PAYLOAD(b->buf + 128, 64, 1);
	bed_close();
}

static void send_follows_late_stripes(void)
{
	bed_open("roce",
		 (struct fx_config){ .lanes = LANES, .order = FI_ORDER_SAW });
	sim_place_late(newest_qp(), 60000);
	fx_recv(b, FX_LARGE, 8);
	fx_fill(a->buf, FX_LARGE, 1);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = FX_LARGE });
	fx_send(a, FX_LARGE, 8, 2);
	fx_received(b, FX_LARGE, 8, 2);
	CHECK_PAYLOAD(b->buf, FX_LARGE, 1);
	bed_close();
}

/* Posts a write of the last word of FX_LARGE, which lane 0 is slow to carry. */
static void write_last_word_slowly(enum fi_ep_type type)
{
	struct sim_qp_info qps[BED_QPS];
	const size_t word = sizeof(uint64_t);

	bed_open("roce", (struct fx_config){ .type = type,
					     .lanes = LANES,
					     .order = FI_ORDER_RMA_WAW |
						      FI_ORDER_RMA_RAW });
	bed_traffic(FX_LARGE);
	BED_AWAIT(lanes_up(0) == LANES && lanes_up(1) == LANES);
	bed_qps(0, qps);
	CHECK(sim_delay_qp(qps[0].qp_num, 50));
	fx_fill(a->buf + FX_LARGE, word, 1);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = FX_LARGE,
					 .len = word,
					 .peer_at = FX_LARGE - word });
}

static void check_stripes_follow_lane_0(enum fi_ep_type type, enum fx_op op)
{
	const size_t word = sizeof(uint64_t);

	write_last_word_slowly(type);
	fx_fill(a->buf, FX_LARGE, 2);
	fx_post(a, &(struct fx_request){ .op = op, .len = FX_LARGE });
	fx_find_tx(a, FX_LARGE);
	fx_find_tx(a, 0);
	if (op == FX_WRITE)
		CHECK_PAYLOAD(b->buf, FX_LARGE, 2);
	else
		CHECK_PAYLOAD(a->buf + FX_LARGE - word, word, 1);
	bed_close();
}

static void stripes_follow_a_slow_write(void)
{
	check_stripes_follow_lane_0(FI_EP_MSG, FX_WRITE);
	check_stripes_follow_lane_0(FI_EP_MSG, FX_READ);
	check_stripes_follow_lane_0(FI_EP_RDM, FX_WRITE);
	check_stripes_follow_lane_0(FI_EP_RDM, FX_READ);
}

static void lose_lane(enum sim_break how, size_t transfer)
{
	uint32_t lost = newest_qp();

	CHECK(sim_break_qp(lost, how));
	transfers[transfer](a, FX_LARGE);
	memset(b->buf, 0, FX_LARGE);
	BED_AWAIT(!sim_writes_in_flight());
	CHECK_ZERO(b->buf, FX_LARGE);
	BED_AWAIT(replaced(lost));
	BED_AWAIT(write_uses_every_lane());
}

static void lose_lanes(enum fi_ep_type type)
{
	open_lanes("roce", type);
	for (size_t i = 0; i < FX_COUNT(transfers); i++)
		lose_lane(SIM_STALE_WRITES, i);
	lose_lane(SIM_LOSE_ACKS, 1);
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	bed_close();
}

static void lost_msg_lane_comes_back(void)
{
	lose_lanes(FI_EP_MSG);
}

static void lost_rdm_lane_comes_back(void)
{
	lose_lanes(FI_EP_RDM);
}

/* Side b makes no progress while the lane stops, and then posts to it. */
static void stripes_that_are_never_flushed_move_too(void)
{
	struct fi_cq_tagged_entry entry;
	double since = 0;

	open_lanes("iwarp", FI_EP_MSG);
	fx_checked_write(b, FX_LARGE);
	CHECK(sim_break_qp(newest_qp(), SIM_LOSE_REQUESTS));
	fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = FX_LARGE });
	while (fi_cq_read(a->tx_cq, &entry, 1) != 1)
		fx_idle(&since, "the write");
	fx_checked_write(b, FX_LARGE);
	bed_close();
}

static void error_after_disconnect_is_no_second_event(void)
{
	open_lanes("roce", FI_EP_MSG);
	sim_err_after_disconnect();
	CHECK_OK(fi_shutdown(a->ep, 0));
	fx_expect_event(a, FI_SHUTDOWN);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	bed_close();
}

/* Side a posts the receive for b's send only when its own is complete. */
static void moved_stripes_avoid_a_stalled_send(void)
{
	bed_open("roce", (struct fx_config){ .lanes = 2 });
	bed_traffic(FX_LARGE);
	sim_set_retry(RETRY_MS);
	CHECK(sim_break_qp(fx_lane(b->ep, 1).qp_num, SIM_LOSE_REQUESTS));
	fx_recv(b, 0, FX_LARGE);
	fx_send(b, FX_LARGE, 8, 1);
	fx_send(a, 0, FX_LARGE, 2);
	fx_expect_tx(a, a->buf);
	fx_received(b, 0, FX_LARGE, 2);
	fx_recv(a, FX_LARGE, 8);
	fx_received(a, FX_LARGE, 8, 1);
	bed_close();
}

/* As with a peer that runs the first release. */
static void do_not_resume(void)
{
	bed_set("FI_BRAID_RESUME", 0);
}

static void write_behind_a_lost_barrier_times_out(void)
{
	do_not_resume();
	open_lanes("roce", FI_EP_MSG);
	fx_checked_send(a, 8);
	CHECK(sim_break_qp(fx_lane(a->ep, 0).qp_num, SIM_LOSE_REQUESTS));
	fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = FX_LARGE });
	fx_expect(a, a->tx_cq, a->buf, FI_ETIMEDOUT);
	bed_close();
}

static void lost_first_lane_ends_the_connection(void)
{
	do_not_resume();
	open_lanes("roce", FI_EP_MSG);
	sim_break_qp(fx_lane(a->ep, 0).qp_num, SIM_LOSE_REQUESTS);
	fx_recv(b, 0, 8);
	fx_send(a, 0, 8, 1);
	fx_expect(a, a->tx_cq, a->buf, FI_ETIMEDOUT);
	fx_expect_event(a, FI_SHUTDOWN);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_expect(b, b->rx_cq, b->buf, FI_ECANCELED);
	bed_close();
}

static void rdm_connects_again(void)
{
	struct sim_qp_info qps[BED_QPS];

	do_not_resume();
	open_lanes("roce", FI_EP_RDM);
	bed_qps(0, qps);
	sim_break_qp(qps[0].qp_num, SIM_LOSE_REQUESTS);
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = 8 });
	CHECK(fx_next(a, a->tx_cq).err);
	bed_traffic(FX_LARGE);
	bed_close();
}

static void access_error_is_not_retried(void)
{
	uint64_t before;

	do_not_resume();
	open_lanes("roce", FI_EP_MSG);
	before = carried(0);
	a->peer_key++;
	fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = FX_LARGE });
	fx_expect(a, a->tx_cq, a->buf, FI_EACCES);
	fx_expect_event(a, FI_SHUTDOWN);
	CHECK(carried(0) - before < FX_LARGE / 2);
	bed_close();
}

static size_t lanes_on_port(unsigned int device, unsigned int port)
{
	struct sim_qp_info qps[BED_QPS];
	size_t count = 0;

	for (size_t i = bed_qps(device, qps); i--;)
		count += qps[i].port == port;
	return count;
}

static void lanes_share_a_port_by_default(void)
{
	open_lanes("ports", FI_EP_MSG);
	CHECK_EQ(lanes_on_port(0, 1), LANES);
	CHECK_EQ(lanes_on_port(1, 1), LANES);
	bed_close();
}

static void spread_lanes_outlive_a_port(void)
{
	bed_set("FI_BRAID_SPREAD_PORTS", 1);
	open_lanes("ports", FI_EP_MSG);
	CHECK_EQ(lanes_on_port(0, 2), LANES / 2);
	CHECK_EQ(fx_lane(a->ep, 1).port, 2);
	CHECK(write_uses_every_lane());

	sim_set_port(0, 2, false);
	bed_traffic(FX_LARGE);
	sim_set_port(0, 2, true);
	BED_AWAIT(write_uses_every_lane());
	fx_expect_quiet(a);
	bed_close();
}

static bool all_armed(void)
{
	struct sim_qp_info qps[BED_QPS];
	bool all = true;

	for (size_t i = sim_list_qps(qps, BED_QPS); i--;)
		all &= qps[i].armed;
	return all;
}

static void migrate_and_return(enum fi_ep_type type)
{
	uint32_t last;

	open_lanes("apm", type);
	last = newest_qp();
	for (unsigned int port = 1; port <= 2; port++) {
		BED_AWAIT(all_armed());
		sim_set_port(0, port, false);
		bed_traffic(FX_LARGE);
		CHECK_EQ(lanes_on_port(0, 3 - port), LANES);
		if (type == FI_EP_MSG)
			BED_AWAIT(fx_lane(a->ep, 0).port == 3 - port);
		sim_set_port(0, port, true);
	}
	CHECK_EQ(newest_qp(), last);
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	bed_close();
}

static void msg_migrates_and_arms_again(void)
{
	migrate_and_return(FI_EP_MSG);
}

static void rdm_migrates_and_arms_again(void)
{
	migrate_and_return(FI_EP_RDM);
}

static const struct fx_case cases[] = {
	FX_CASE(fence_holds_back_what_follows),
	FX_CASE(send_follows_late_stripes),
	FX_CASE(stripes_follow_a_slow_write),
	FX_CASE(lost_msg_lane_comes_back),
	FX_CASE(lost_rdm_lane_comes_back),
	FX_CASE(stripes_that_are_never_flushed_move_too),
	FX_CASE(error_after_disconnect_is_no_second_event),
	FX_CASE(moved_stripes_avoid_a_stalled_send),
	FX_CASE(write_behind_a_lost_barrier_times_out),
	FX_CASE(lost_first_lane_ends_the_connection),
	FX_CASE(rdm_connects_again),
	FX_CASE(access_error_is_not_retried),
	FX_CASE(lanes_share_a_port_by_default),
	FX_CASE(spread_lanes_outlive_a_port),
	FX_CASE(msg_migrates_and_arms_again),
	FX_CASE(rdm_migrates_and_arms_again),
};

FX_MAIN(cases)
