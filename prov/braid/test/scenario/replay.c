/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What becomes of each kind of operation that was on lane 0 when it was lost.
 */
#include <rdma/fi_atomic.h>

#include "bed.h"

#define WORD sizeof(uint64_t)
#define SLOT (32 * FX_KIB)
#define RETRY_MS 20

static const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_RDM };

/* Only the mlx5 and rxe profiles can say how many packets have arrived. */
static const uint64_t zero;

static void open_broken(const char *profile, enum fi_ep_type type,
			enum sim_break how)
{
	bed_open(profile, (struct fx_config){ .type = type,
					      .caps = FI_ATOMIC,
					      .lanes = 1 });
	fx_checked_exchange(a, WORD);
	memset(b->buf, 0, WORD);
	/* An RDM endpoint's first atomic on a page waits for a round trip. */
	CHECK_OK(fi_atomic(a->ep, &zero, 1, NULL, a->peer_addr, a->peer_buf,
			   a->peer_key, FI_UINT64, FI_SUM, a));
	fx_expect_tx(a, a);
	sim_set_retry(RETRY_MS);
	CHECK(sim_break_qp(bed_newest_qp(), how));
}

static void finish(void)
{
	CHECK_EQ(fx_faults(a->ep).resumes, 1);
	fx_checked_exchange(a, 3 * WORD);
	bed_close();
}

static void post_write(size_t slot, size_t len)
{
	fx_fill(a->buf + slot * SLOT, len, slot);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = slot * SLOT,
					 .peer_at = slot * SLOT,
					 .len = len });
}

static void post_message(size_t slot, size_t len)
{
	fx_recv(b, slot * SLOT, SLOT);
	fx_send(a, slot * SLOT, len, slot);
}

static void expect_lost(void *context, enum fi_braid_cause cause,
			const char *text)
{
	struct fi_cq_err_entry entry = fx_expect(a, a->tx_cq, context, FI_EIO);

	CHECK_EQ(entry.prov_errno, cause);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry), text);
}

/* The target sees a write, and uses its place for something else. */
static void move_on(size_t slot)
{
	double since = 0;

	while (!memcmp(b->buf + slot * SLOT, &(uint64_t){ 0 }, WORD)) {
		sim_writes_in_flight();
		fx_idle(&since, "the write to land");
	}
	sim_writes_in_flight();
	CHECK_PAYLOAD(b->buf + slot * SLOT, WORD, slot);
	memset(b->buf + slot * SLOT, 0, WORD);
}

static void check_messages(enum fi_ep_type type, enum sim_break how)
{
	static const size_t lens[] = { WORD, 0, 9000, 300, 9000, 1 };

	open_broken("roce", type, how);
	for (size_t i = 0; i < FX_COUNT(lens); i++)
		post_message(i, lens[i]);
	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_expect_tx(a, a->buf + i * SLOT);
		fx_received(b, i * SLOT, lens[i], i);
	}
	if (how != SIM_CUT_SHORT)
		CHECK_EQ(fx_faults(a->ep).replayed,
			 how == SIM_LOSE_ACKS ? 0 : FX_COUNT(lens));
	finish();
}

static void messages_arrive_once(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		check_messages(types[i], SIM_LOSE_REQUESTS);
		check_messages(types[i], SIM_LOSE_ACKS);
		check_messages(types[i], SIM_CUT_SHORT);
	}
}

static void injects_keep_their_bytes(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_broken("roce", types[i], SIM_LOSE_REQUESTS);
		fx_recv(b, 0, SLOT);
		fx_fill(a->buf, 100, 1);
		CHECK_OK(fi_injectdata(a->ep, a->buf, 100, 77, a->peer_addr));
		memset(a->buf, 0, 100);
		CHECK_EQ(fx_received(b, 0, 100, 1).data, 77);
		finish();
	}
}

/* The send behind the read has arrived, and must not go with it. */
static void read_is_repeated(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_broken("roce", types[i], SIM_LOSE_ACKS);
		fx_fill(b->buf, 9000, 5);
		fx_post(a, &(struct fx_request){ .op = FX_READ, .len = 9000 });
		post_message(1, WORD);
		fx_expect_tx(a, a->buf);
		CHECK_PAYLOAD(a->buf, 9000, 5);
		fx_expect_tx(a, a->buf + SLOT);
		fx_received(b, SLOT, WORD, 1);
		CHECK_EQ(fx_faults(a->ep).replayed, 1);
		finish();
	}
}

static void later_message_proves_a_write(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_broken("roce", types[i], SIM_LOSE_ACKS);
		post_write(1, WORD);
		post_message(2, WORD);
		move_on(1);
		fx_expect_tx(a, a->buf + SLOT);
		fx_expect_tx(a, a->buf + 2 * SLOT);
		fx_received(b, 2 * SLOT, WORD, 2);
		CHECK_ZERO(b->buf + SLOT, WORD);
		finish();
	}
}

static void lost_message_clears_a_write(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_broken("roce", types[i], SIM_LOSE_REQUESTS);
		post_message(1, WORD);
		post_write(2, WORD);
		fx_expect_tx(a, a->buf + SLOT);
		fx_expect_tx(a, a->buf + 2 * SLOT);
		fx_received(b, SLOT, WORD, 1);
		CHECK_PAYLOAD(b->buf + 2 * SLOT, WORD, 2);
		finish();
	}
}

static void unknown_write_fails_alone(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_broken("roce", types[i], SIM_LOSE_REQUESTS);
		post_write(1, WORD);
		post_message(2, WORD);
		expect_lost(a->buf + SLOT, FI_BRAID_CAUSE_OUTCOME_UNKNOWN,
			    "unknown whether");
		fx_expect_tx(a, a->buf + 2 * SLOT);
		fx_received(b, 2 * SLOT, WORD, 2);
		CHECK_ZERO(b->buf + SLOT, WORD);
		CHECK_EQ(fx_faults(a->ep).unsettled, 1);
		finish();
	}
}

static void unknown_write_sends_no_cq_data(void)
{
	open_broken("roce", FI_EP_RDM, SIM_LOSE_REQUESTS);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = WORD,
					 .data = 1ULL << 32,
					 .flags = FI_REMOTE_CQ_DATA });
	expect_lost(a->buf, FI_BRAID_CAUSE_OUTCOME_UNKNOWN, "unknown whether");
	fx_expect_quiet(b);
	finish();
}

/* CQ data that fits makes the write one request, which is a message. */
static void write_with_immediate_data_happens_once(void)
{
	static const enum sim_break breaks[] = { SIM_LOSE_REQUESTS,
						 SIM_LOSE_ACKS };

	for (size_t i = 0; i < FX_COUNT(breaks); i++) {
		struct fi_cq_err_entry entry;

		open_broken("roce", FI_EP_RDM, breaks[i]);
		fx_fill(a->buf, WORD, 1);
		fx_post(a, &(struct fx_request){ .op = FX_WRITE,
						 .len = WORD,
						 .data = UINT32_MAX,
						 .flags = FI_REMOTE_CQ_DATA });
		fx_expect_tx(a, a->buf);
		entry = fx_next(b, b->rx_cq);
		CHECK_EQ(entry.err, 0);
		CHECK_EQ(entry.data, UINT32_MAX);
		CHECK_EQ(entry.len, WORD);
		CHECK_PAYLOAD(b->buf, WORD, 1);
		fx_expect_quiet(b);
		finish();
	}
}

static void harmless_write_is_repeated(void)
{
	bed_set("FI_BRAID_REPEAT_WRITES", 1);
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		open_broken("roce", types[i], SIM_LOSE_REQUESTS);
		post_write(1, WORD);
		fx_expect_tx(a, a->buf + SLOT);
		CHECK_PAYLOAD(b->buf + SLOT, WORD, 1);
		finish();
	}
}

static void check_counted_writes(enum fi_ep_type type, enum sim_break how)
{
	open_broken("mlx5", type, how);
	for (size_t slot = 1; slot <= 4; slot++)
		post_write(slot, slot == 1 ? WORD : 9000);
	if (how == SIM_LOSE_ACKS)
		move_on(1);
	for (size_t slot = 1; slot <= 4; slot++)
		fx_expect_tx(a, a->buf + slot * SLOT);
	if (how == SIM_LOSE_ACKS)
		CHECK_ZERO(b->buf + SLOT, WORD);
	else
		CHECK_PAYLOAD(b->buf + SLOT, WORD, 1);
	for (size_t slot = 2; slot <= 4; slot++)
		CHECK_PAYLOAD(b->buf + slot * SLOT, 9000, slot);
	finish();
}

static void packets_settle_every_write(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		check_counted_writes(types[i], SIM_LOSE_REQUESTS);
		check_counted_writes(types[i], SIM_LOSE_ACKS);
		check_counted_writes(types[i], SIM_CUT_SHORT);
	}
}

/* Adds 1, and then 2 with a fetch.  The contexts are a->buf and the result. */
static uint64_t *post_adds(void)
{
	uint64_t *words = (uint64_t *)(void *)a->buf;

	words[0] = 1;
	words[1] = 2;
	CHECK_OK(fi_atomic(a->ep, words, 1, a->desc, a->peer_addr, a->peer_buf,
			   a->peer_key, FI_UINT64, FI_SUM, words));
	CHECK_OK(fi_fetch_atomic(a->ep, words + 1, 1, a->desc, words + 2,
				 a->desc, a->peer_addr, a->peer_buf,
				 a->peer_key, FI_UINT64, FI_SUM, words + 2));
	return words + 2;
}

static void finish_with_sum(uint64_t sum)
{
	fx_expect_quiet(a);
	CHECK_EQ(*(uint64_t *)(void *)b->buf, sum);
	finish();
}

static void check_adds(const char *profile, enum fi_ep_type type,
		       enum sim_break how)
{
	uint64_t *result;

	open_broken(profile, type, how);
	result = post_adds();
	CHECK(!fx_find(a, a->tx_cq, a->buf).err);
	CHECK(!fx_find(a, a->tx_cq, result).err);
	CHECK_EQ(*result, 1);
	finish_with_sum(3);
}

static void software_atomics_happen_once(void)
{
	bed_set("FI_BRAID_DEVICE_ATOMICS", 0);
	check_adds("roce", FI_EP_RDM, SIM_LOSE_REQUESTS);
	check_adds("roce", FI_EP_RDM, SIM_LOSE_ACKS);
}

static void check_device_adds(enum fi_ep_type type)
{
	uint64_t *result;

	check_adds("mlx5", type, SIM_LOSE_REQUESTS);

	open_broken("mlx5", type, SIM_LOSE_ACKS);
	result = post_adds();
	fx_expect_tx(a, a->buf);
	expect_lost(result, FI_BRAID_CAUSE_RESULT_LOST, "result was lost");
	finish_with_sum(3);

	open_broken("roce", type, SIM_LOSE_ACKS);
	result = post_adds();
	expect_lost(a->buf, FI_BRAID_CAUSE_OUTCOME_UNKNOWN, "unknown whether");
	expect_lost(result, FI_BRAID_CAUSE_OUTCOME_UNKNOWN, "unknown whether");
	finish_with_sum(3);
}

static void device_atomics_never_happen_twice(void)
{
	for (size_t i = 0; i < FX_COUNT(types); i++)
		check_device_adds(types[i]);
}

/* Even a count of packets cannot tell whether the guess was right. */
static void loop_never_happens_twice(void)
{
	static const uint64_t bits = 5;

	for (int lost = 0; lost < 2; lost++) {
		open_broken("mlx5", FI_EP_RDM,
			    lost ? SIM_LOSE_ACKS : SIM_LOSE_REQUESTS);
		CHECK_OK(fi_atomic(a->ep, &bits, 1, NULL, a->peer_addr,
				   a->peer_buf, a->peer_key, FI_UINT64, FI_BXOR,
				   a));
		if (lost)
			expect_lost(a, FI_BRAID_CAUSE_OUTCOME_UNKNOWN,
				    "unknown whether");
		else
			fx_expect_tx(a, a);
		finish_with_sum(bits);
	}
}

static void add_vector(void)
{
	static const uint64_t ones[] = { 1, 1 };

	CHECK_OK(fi_atomic(a->ep, ones, 2, NULL, a->peer_addr, a->peer_buf,
			   a->peer_key, FI_UINT64, FI_SUM, a));
	fx_expect_tx(a, a);
}

/* The page is tainted, so a vector goes through that QP. */
static void loopback_is_replaced(void)
{
	uint64_t *sums;

	open_broken("mlx5", FI_EP_RDM, SIM_LOSE_REQUESTS);
	fx_checked_exchange(a, WORD);
	sums = memset(b->buf, 0, 2 * WORD);
	add_vector();
	CHECK(sim_fail_loopback());
	fx_expect_quiet(b);
	add_vector();
	CHECK_EQ(sums[0], 2);
	CHECK_EQ(sums[1], 2);
	finish();
}

/* A striped read must wait for the replay of the write before it. */
static void stripes_follow_the_replay(void)
{
	bed_open("mlx5", (struct fx_config){ .lanes = 4 });
	bed_traffic(FX_LARGE);
	sim_set_retry(RETRY_MS);
	CHECK(sim_break_qp(fx_lane(a->ep, 0).qp_num, SIM_LOSE_REQUESTS));
	fx_fill(a->buf + FX_LARGE, WORD, 1);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = FX_LARGE,
					 .len = WORD,
					 .peer_at = FX_LARGE - WORD });
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = FX_LARGE });
	sim_jitter(1, 2000);
	fx_expect_tx(a, a->buf + FX_LARGE);
	fx_expect_tx(a, a->buf);
	CHECK_PAYLOAD(a->buf + FX_LARGE - WORD, WORD, 1);
	finish();
}

static const struct fx_case cases[] = {
	FX_CASE(messages_arrive_once),
	FX_CASE(injects_keep_their_bytes),
	FX_CASE(read_is_repeated),
	FX_CASE(later_message_proves_a_write),
	FX_CASE(lost_message_clears_a_write),
	FX_CASE(unknown_write_fails_alone),
	FX_CASE(unknown_write_sends_no_cq_data),
	FX_CASE(write_with_immediate_data_happens_once),
	FX_CASE(harmless_write_is_repeated),
	FX_CASE(packets_settle_every_write),
	FX_CASE(software_atomics_happen_once),
	FX_CASE(device_atomics_never_happen_twice),
	FX_CASE(loop_never_happens_twice),
	FX_CASE(loopback_is_replaced),
	FX_CASE(stripes_follow_the_replay),
};

FX_MAIN(cases)
