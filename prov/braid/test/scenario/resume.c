/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connections that lose lane 0, a path, a port or their peer. */
#include "bed.h"

#define WORD sizeof(uint64_t)
#define RETRY_MS 10
#define QUEUE 32
#define LOW_BITS (FI_BRAID_MAX_LANES - 1)

static const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_RDM };

static void open_up(const char *profile, struct fx_config config)
{
	bed_open(profile, config);
	fx_checked_exchange(a, WORD);
	sim_set_retry(RETRY_MS);
}

static size_t count_in(const char *text, const char *part)
{
	size_t count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

static void each_end_warns_once(void)
{
	struct fi_braid_fault_stats stats;
	const char *log;

	open_up("roce", (struct fx_config){ .lanes = 1 });
	fx_log_take();
	CHECK(sim_break_qp(bed_newest_qp(), SIM_LOSE_REQUESTS));
	sim_lose_cm(0, 3);
	fx_checked_exchange(a, WORD);
	log = fx_log_take();
	CHECK_EQ(count_in(log, "<warn>"), 2);
	CHECK_EQ(count_in(log, "resumed after a suspension of"), 2);
	CHECK_TEXT(log, "with " SIM1_ADDR);
	CHECK_TEXT(log, "the peer stopped answering");

	stats = fx_faults(a->ep);
	CHECK(stats.suspensions == 1 && stats.resumes == 1 && !stats.suspended);
	CHECK(stats.suspended_ms >= 3ULL * RETRY_MS);
	fx_expect_quiet(a);
	bed_close();
}

/* Also each step of the handshake that follows, at either end. */
static void forced_error_is_survived(void)
{
	for (size_t i = 0; i < 4; i++) {
		open_up("roce", (struct fx_config){ .type = types[i % 2],
						    .lanes = 1,
						    .shared = i / 2 });
		for (unsigned int step = 0; step < 12; step++) {
			BED_AWAIT(!fx_faults(a->ep).suspended);
			sim_fail_at_cm(step / 2, step % 2);
			CHECK(sim_fail_qp(bed_newest_qp()));
			fx_checked_exchange(a, FX_MEDIUM);
			fx_checked_exchange(a, WORD);
		}
		CHECK(fx_faults(a->ep).resumes >= 12);
		bed_close();
	}
}

static void computing_target_resumes(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_up("roce",
			(struct fx_config){ .type = types[i],
					    .lanes = 1,
					    .threading = FI_THREAD_DOMAIN });
		fx_fill(b->buf, WORD, 9);
		fx_wait_alone(a);
		CHECK(sim_break_qp(bed_newest_qp(), SIM_LOSE_REQUESTS));
		fx_post(a, &(struct fx_request){ .op = FX_READ, .len = WORD });
		fx_expect_tx(a, a->buf);
		CHECK_PAYLOAD(a->buf, WORD, 9);
		bed_close();
	}
}

/* The lane stops before the receive is posted, and nobody has polled. */
static void late_receive_is_drained(void)
{
	open_up("rxe", (struct fx_config){ .lanes = 1 });
	CHECK(sim_fail_qp(bed_newest_qp()));
	fx_recv(a, 0, WORD);
	fx_send(b, 0, WORD, 1);
	fx_received(a, 0, WORD, 1);
	bed_close();
}

static void computing_sender_resumes(void)
{
	open_up("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	fx_expect_quiet(a);
	fx_wait_alone(b);
	CHECK(sim_break_qp(bed_newest_qp(), SIM_LOSE_REQUESTS));
	fx_fill(a->buf, WORD, 1);
	CHECK_OK(fi_inject(a->ep, a->buf, WORD, a->peer_addr));
	fx_recv(b, 0, WORD);
	fx_received(b, 0, WORD, 1);
	bed_close();
}

static void calls_queue_through_an_outage(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		size_t count = 1;
		ssize_t ret;

		open_up("roce", (struct fx_config){ .type = types[i],
						    .queue_size = QUEUE });
		fx_expect_quiet(a);
		sim_set_port(1, 1, false);
		fx_send(a, 0, WORD, 0);
		BED_AWAIT(fx_faults(a->ep).suspended);
		do {
			fx_fill(a->buf + count * WORD, WORD, count);
			ret = fx_try(a,
				     &(struct fx_request){ .at = count * WORD,
							   .len = WORD });
		} while (!ret && ++count <= QUEUE);
		CHECK_EQ(ret, -FI_EAGAIN);
		CHECK_EQ(count, QUEUE);
		fx_expect_quiet(a);
		CHECK_EQ(fx_ep_info(a->ep).peers, 1);

		sim_set_port(1, 1, true);
		for (size_t n = 0; n < count; n++) {
			fx_recv(b, 0, WORD);
			fx_received(b, 0, WORD, n);
			fx_expect_tx(a, a->buf + n * WORD);
		}
		bed_close();
	}
}

static void set_timeout_ends_the_wait(void)
{
	bed_set("FI_BRAID_TIMEOUT", 400);
	open_up("roce", (struct fx_config){ 0 });
	sim_set_port(1, 1, false);
	fx_send(a, 0, WORD, 1);
	fx_expect(a, a->tx_cq, a->buf, FI_ETIMEDOUT);
	fx_expect_event(a, FI_SHUTDOWN);
	CHECK_TEXT(fx_log_take(), "failed after a suspension of");
	CHECK(fx_faults(a->ep).suspended_ms >= 300);
	CHECK(!fx_faults(a->ep).suspended);
	bed_close();
}

/* The peer's disconnection is lost, and another endpoint takes its name. */
static void successor_gets_no_replay(void)
{
	struct fx_name name;

	open_up("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	name = fx_name_of(b->ep);
	sim_set_port(1, 1, false);
	fx_send(a, 0, WORD, 1);
	BED_AWAIT(fx_faults(a->ep).suspended);
	fx_close_ep(b);
	sim_set_port(1, 1, true);
	fx_reopen_as(b, &name);
	CHECK(fx_next(a, a->tx_cq).err);
	CHECK_TEXT(fx_log_take(), "has exited");
	fx_checked_exchange(a, 2 * WORD);
	bed_close();
}

static void close_waits_for_a_suspended_inject(void)
{
	open_up("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	CHECK(sim_break_qp(bed_newest_qp(), SIM_LOSE_REQUESTS));
	fx_fill(a->buf, WORD, 1);
	CHECK_OK(fi_inject(a->ep, a->buf, WORD, a->peer_addr));
	fx_close_ep(a);
	fx_recv(b, 0, WORD);
	fx_received(b, 0, WORD, 1);
	bed_close();
}

static void lose_ports(enum fi_ep_type type, unsigned int device,
		       struct fx_side *sender)
{
	open_up("ports", (struct fx_config){ .type = type, .lanes = 2 });
	bed_traffic(FX_LARGE);
	for (unsigned int port = 1; port <= 2; port++) {
		sim_set_port(device, port, false);
		fx_checked_send(sender, WORD);
		fx_checked_send(sender, FX_LARGE);
		bed_traffic(FX_LARGE);
		CHECK_EQ(fx_faults(a->ep).resumes >= port, true);
		sim_set_port(device, port, true);
	}
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	bed_close();
}

static void either_port_can_be_lost(void)
{
	for (unsigned int i = 0; i < 8; i++)
		lose_ports(types[i % 2], i / 2 % 2, i / 4 ? a : b);
}

static void spread_lanes_lose_either_port(void)
{
	bed_set("FI_BRAID_SPREAD_PORTS", 1);
	for (unsigned int i = 0; i < 4; i++)
		lose_ports(types[i % 2], i / 2, a);
}

static void flow_labels_differ_in_their_low_bits(void)
{
	for (size_t lanes = 2; lanes <= FI_BRAID_MAX_LANES; lanes *= 2) {
		struct sim_qp_info qps[BED_QPS];

		open_up("roce", (struct fx_config){ .lanes = lanes });
		for (unsigned int device = 0; device < 2; device++) {
			size_t seen = 0;

			CHECK_EQ(bed_qps(device, qps), lanes);
			for (size_t i = 0; i < lanes; i++)
				seen |= 1U << qps[i].flow_label % lanes;
			CHECK_EQ(seen, (1U << lanes) - 1);
		}
		bed_close();
	}
}

/* As where a member of a bond is dead, and the lowest bit chooses it. */
static void new_lane_avoids_a_dead_flow(void)
{
	struct sim_qp_info qps[BED_QPS];

	for (size_t i = 0; i < 4; i++) {
		open_up("roce",
			(struct fx_config){ .type = types[i % 2], .lanes = 1 });
		bed_qps(0, qps);
		sim_block_flows(i / 2 ? 0x3fff : LOW_BITS, qps[0].flow_label);
		bed_traffic(WORD);
		CHECK(fx_faults(a->ep).resumes);
		bed_close();
	}
}

static void path_that_only_connects_is_given_up(void)
{
	struct fi_cq_err_entry entry;

	bed_set("FI_BRAID_TIMEOUT", 2000);
	open_up("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	sim_limit_packets(1500);
	fx_send(a, 0, 9000, 1);
	entry = fx_expect(a, a->tx_cq, a->buf, FI_ETIMEDOUT);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry), "MTU");
	bed_close();
}

/* Each round costs the receiver's shared queue one of its 256 buffers. */
static void leaked_buffers_are_made_up_for(void)
{
	open_up("rxe", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	sim_set_retry(1);
	for (size_t round = 0; round < 300; round++) {
		CHECK(sim_break_qp(bed_newest_qp(), SIM_CUT_SHORT));
		for (size_t n = 0; n < 3; n++) {
			fx_recv(b, n * FX_EAGER, FX_EAGER);
			fx_send(a, n * FX_EAGER, FX_EAGER, n);
		}
		for (size_t n = 0; n < 3; n++) {
			fx_received(b, n * FX_EAGER, FX_EAGER, n);
			fx_expect_tx(a, a->buf + n * FX_EAGER);
		}
	}
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(each_end_warns_once),
	FX_CASE(forced_error_is_survived),
	FX_CASE(computing_target_resumes),
	FX_CASE(late_receive_is_drained),
	FX_CASE(computing_sender_resumes),
	FX_CASE(calls_queue_through_an_outage),
	FX_CASE(set_timeout_ends_the_wait),
	FX_CASE(successor_gets_no_replay),
	FX_CASE(close_waits_for_a_suspended_inject),
	FX_CASE(either_port_can_be_lost),
	FX_CASE(spread_lanes_lose_either_port),
	FX_CASE(flow_labels_differ_in_their_low_bits),
	FX_CASE(new_lane_avoids_a_dead_flow),
	FX_CASE(path_that_only_connects_is_given_up),
	FX_CASE(leaked_buffers_are_made_up_for),
};

FX_MAIN(cases)
