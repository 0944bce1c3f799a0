/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a MSG transfer promises, whether it takes one lane or all of them. */
#include "../common/transfer.h"

#include <stdlib.h>

#define LANES 4
#define SHORT_BY 1000

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_pair(uint64_t caps)
{
	fx_pair_open(&pair,
		     &(struct fx_config){ .caps = caps, .lanes = LANES });
}

static struct fi_cq_err_entry send_too_much(size_t len)
{
	struct fi_cq_err_entry entry;

	fx_need_braid();
	open_pair(0);
	fx_recv(b, 0, len - SHORT_BY);
	fx_fill(a->buf, len, 1);
	fx_post(a, &(struct fx_request){ .op = FX_SEND,
					 .len = len,
					 .flags = fx_is_iwarp(a->info)
							  ? FI_TRANSMIT_COMPLETE
							  : 0 });
	entry = fx_expect(b, b->rx_cq, b->buf, FI_ETRUNC);
	CHECK_ZERO(b->buf + len - SHORT_BY, SHORT_BY);
	return entry;
}

static void small_truncation_fails_at_both_ends(void)
{
	send_too_much(2000);
	CHECK(fx_next(a, a->tx_cq).err);
	if (fx_is_iwarp(a->info)) {
		fx_expect_event(a, FI_SHUTDOWN);
		fx_expect_event(b, FI_SHUTDOWN);
	} else {
		fx_checked_exchange(a, 2000);
	}
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	fx_pair_close(&pair);
}

/* With no memory windows, a send must be far longer to be striped. */
static void stripe_on_any_device(void)
{
	CHECK_OK(setenv("FI_BRAID_STRIPE_MIN", "16K", 1));
}

static void striped_truncation_fails_the_receive(void)
{
	struct fi_cq_err_entry entry;

	stripe_on_any_device();
	entry = send_too_much(FX_LARGE);

	CHECK_EQ(entry.len, FX_LARGE - SHORT_BY);
	CHECK_EQ(entry.olen, SHORT_BY);
	CHECK_PAYLOAD(b->buf, entry.len, 1);
	fx_expect_tx(a, a->buf);
	fx_checked_exchange(a, FX_LARGE);
	fx_pair_close(&pair);
}

/* Whatever announces a striped send must not need room in the user's buffer. */
static void striped_send_into_a_tiny_buffer(void)
{
	struct fi_cq_err_entry entry;

	fx_need_braid();
	stripe_on_any_device();
	open_pair(0);
	for (size_t room = 0; room < 2; room++) {
		fx_recv(b, 0, room);
		fx_send(a, 0, FX_LARGE, 1);
		entry = fx_expect(b, b->rx_cq, b->buf, FI_ETRUNC);
		CHECK_EQ(entry.olen, FX_LARGE - room);
		CHECK_PAYLOAD(b->buf, room, 1);
		CHECK_ZERO(b->buf + room, FX_LARGE);
		fx_expect_tx(a, a->buf);
	}
	fx_pair_close(&pair);
}

static void fence_orders_write_after_read(void)
{
	open_pair(FI_FENCE);
	for (uint64_t seed = 0; seed < 4; seed++) {
		fx_fill(b->buf, FX_LARGE, seed);
		fx_fill(a->buf + FX_LARGE, 64, 99);
		fx_post(a,
			&(struct fx_request){ .op = FX_READ, .len = FX_LARGE });
		fx_post(a, &(struct fx_request){
				   .op = FX_WRITE,
				   .at = FX_LARGE,
				   .len = 64,
				   .peer_at = FX_LARGE - 64,
				   .flags = FI_FENCE | FI_DELIVERY_COMPLETE });
		fx_expect_tx(a, a->buf);
		fx_expect_tx(a, a->buf + FX_LARGE);
		CHECK_PAYLOAD(a->buf, FX_LARGE, seed);
		CHECK_PAYLOAD(b->buf + FX_LARGE - 64, 64, 99);
	}
	fx_pair_close(&pair);
}

/* The send finds no receive at first, so the device sends it again. */
static void fence_outlasts_a_retry(void)
{
	open_pair(FI_FENCE);
	fx_fill(a->buf, 64, 1);
	fx_fill(b->buf + 64, 64, 2);
	fx_post(a, &(struct fx_request){
			   .op = FX_SEND, .len = 64, .flags = FI_FENCE });
	fx_post(a, &(struct fx_request){
			   .op = FX_READ, .at = 64, .len = 64, .peer_at = 64 });
	for (double since = 0; fx_linger(&since);)
		fx_progress(a);
	fx_recv(b, 0, 64);
	fx_received(b, 0, 64, 1);
	fx_expect_tx(a, a->buf);
	fx_expect_tx(a, a->buf + 64);
	CHECK_PAYLOAD(a->buf + 64, 64, 2);
	fx_pair_close(&pair);
}

/* A chain goes out when it ends, or else when the application makes progress.
 */
static void more_strands_nothing(void)
{
	const size_t count = 100, len = 200;

	open_pair(0);
	for (int ended = 1; ended >= 0; ended--) {
		for (size_t i = 0; i < count; i++) {
			struct fx_request request = { .op = FX_RECV,
						      .at = i * len,
						      .len = len };

			request.flags = ended && i == count - 1 ? 0 : FI_MORE;
			fx_post(b, &request);
			fx_fill(a->buf + i * len, len, i + ended);
			request.op = FX_SEND;
			fx_post(a, &request);
		}
		for (size_t i = 0; i < count; i++) {
			fx_received(b, i * len, len, i + ended);
			fx_expect_tx(a, a->buf + i * len);
		}
	}
	fx_pair_close(&pair);
}

static void check_completion_level(size_t len, uint64_t level)
{
	memset(b->buf, 0, len);
	fx_fill(a->buf, len, level);
	fx_recv(b, 0, len);
	fx_post(a, &(struct fx_request){
			   .op = FX_SEND, .len = len, .flags = level });
	fx_expect_tx(a, a->buf);
	if (level == FI_DELIVERY_COMPLETE)
		CHECK_PAYLOAD(b->buf, len, level);
	memset(a->buf, 0, len);
	fx_received(b, 0, len, level);
}

static void completion_levels(void)
{
	const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
				    FI_DELIVERY_COMPLETE };

	open_pair(0);
	for (size_t i = 0; i < FX_COUNT(levels); i++) {
		check_completion_level(8, levels[i]);
		check_completion_level(FX_LARGE, levels[i]);
	}
	fx_pair_close(&pair);
}

static void passive_target_serves_rma(void)
{
	open_pair(0);
	a->peer = NULL;
	fx_fill(a->buf, FX_LARGE, 1);
	for (size_t i = 0; i < 8; i++) {
		fx_post(a, &(struct fx_request){ .op = FX_WRITE,
						 .len = FX_LARGE });
		fx_post(a, &(struct fx_request){ .op = FX_READ,
						 .at = FX_LARGE,
						 .len = FX_LARGE });
		fx_expect_tx(a, a->buf);
		fx_expect_tx(a, a->buf + FX_LARGE);
		CHECK_PAYLOAD(a->buf + FX_LARGE, FX_LARGE, i + 1);
		fx_fill(a->buf, FX_LARGE, i + 2);
	}
	fx_close(b);
	fx_close(a);
}

/* Only one side makes calls at a time, and each transfer needs the other. */
static void automatic_progress(void)
{
	fx_pair_open(&pair, &(struct fx_config){ .progress = FI_PROGRESS_AUTO,
						 .lanes = LANES });
	CHECK_EQ(a->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	a->peer = b->peer = NULL;

	fx_recv(b, 0, FX_LARGE);
	fx_send(a, 0, FX_LARGE, 1);
	fx_expect_tx(a, a->buf);
	fx_received(b, 0, FX_LARGE, 1);

	fx_recv(b, 0, 1);
	fx_fill(a->buf, FX_LARGE, 2);
	if (fx_has_cq_data(a->info)) {
		fx_post(a, &(struct fx_request){ .op = FX_WRITE,
						 .len = FX_LARGE,
						 .flags = FI_REMOTE_CQ_DATA });
	} else {
		fx_post(a, &(struct fx_request){ .op = FX_WRITE,
						 .len = FX_LARGE });
		fx_send(a, FX_LARGE, 0, 0);
	}
	CHECK_EQ(fx_next(b, b->rx_cq).err, 0);
	CHECK_PAYLOAD(b->buf, FX_LARGE, 2);
	fx_pair_close(&pair);
}

static void receives_posted_late(void)
{
	const size_t lens[] = { 8, FX_LARGE, 8, FX_LARGE };
	size_t at[FX_COUNT(lens) + 1] = { 0 };

	open_pair(0);
	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_send(a, at[i], lens[i], i);
		at[i + 1] = at[i] + lens[i];
	}
	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_expect_quiet(b);
		fx_recv(b, at[i], lens[i]);
		fx_received(b, at[i], lens[i], i);
		fx_expect_tx(a, a->buf + at[i]);
	}
	fx_pair_close(&pair);
}

static void striped_sends_cross(void)
{
	open_pair(0);
	for (uint64_t seed = 0; seed < 8; seed += 2) {
		fx_send(a, 0, FX_LARGE, seed);
		fx_send(b, 0, FX_LARGE, seed + 1);
		fx_recv(a, FX_LARGE, FX_LARGE);
		fx_recv(b, FX_LARGE, FX_LARGE);
		fx_received(b, FX_LARGE, FX_LARGE, seed);
		fx_received(a, FX_LARGE, FX_LARGE, seed + 1);
		fx_expect_tx(a, a->buf);
		fx_expect_tx(b, b->buf);
	}
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(small_truncation_fails_at_both_ends),
	FX_CASE(striped_truncation_fails_the_receive),
	FX_CASE(striped_send_into_a_tiny_buffer),
	FX_CASE(fence_orders_write_after_read),
	FX_CASE(fence_outlasts_a_retry),
	FX_CASE(more_strands_nothing),
	FX_CASE(completion_levels),
	FX_CASE(passive_target_serves_rma),
	FX_CASE(automatic_progress),
	FX_CASE(receives_posted_late),
	FX_CASE(striped_sends_cross),
};

FX_MAIN(cases)
