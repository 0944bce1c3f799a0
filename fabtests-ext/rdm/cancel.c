/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_cancel of an RDM send: before its receive, after it, and in between. */
#include <sys/mman.h>

#include "../common/rdm.h"

#define MANY 300
#define RACES 40

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_connected(void)
{
	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_checked_exchange(a, 8);
}

static void cancel(void *context)
{
	CHECK_OK(fi_cancel(&a->ep->fid, context));
}

static void expect_canceled(const void *context)
{
	struct fi_cq_err_entry entry = fx_find(a, a->tx_cq, context);

	CHECK_EQ(entry.err, FI_ECANCELED);
	CHECK_EQ(entry.prov_errno, FI_BRAID_CAUSE_CANCELED);
	CHECK(entry.flags & FI_SEND);
}

/* The peer has no message with this tag, and so gets the next that is sent. */
static void expect_gone(uint64_t tag)
{
	fx_trecv(b, 0, FX_LARGE, tag);
	fx_tsend(a, 0, FX_LARGE, tag, 77);
	fx_find_rx(b, 0, FX_LARGE, 77);
	fx_find_tx(a, 0);
}

static void unmatched_send_ends_and_frees_its_buffer(void)
{
	char *buf = mmap(NULL, FX_MIB, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(buf != MAP_FAILED);
	open_connected();
	FX_POST(a, fi_tsend(a->ep, buf, FX_MIB, NULL, a->peer_addr, 1, buf));
	fx_tsend(a, FX_LARGE, FX_MEDIUM, 2, 2);
	fx_await_arrival(b, 2);
	cancel(buf);
	cancel(buf);
	expect_canceled(buf);
	CHECK_OK(munmap(buf, FX_MIB));
	expect_gone(1);

	fx_trecv(b, 0, FX_MEDIUM, 2);
	fx_find_rx(b, 0, FX_MEDIUM, 2);
	fx_find_tx(a, FX_LARGE);
	CHECK_EQ(fx_faults(a->ep).suspensions, 0);
	fx_rdm_close(&pair);
}

static void untagged_send_ends(void)
{
	open_connected();
	fx_send(a, 0, FX_LARGE, 1);
	cancel(a->buf);
	expect_canceled(a->buf);
	fx_checked_exchange(a, FX_LARGE);
	fx_rdm_close(&pair);
}

static void first_send_ends_while_connecting(void)
{
	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	cancel(a->buf);
	expect_canceled(a->buf);
	expect_gone(1);
	fx_rdm_close(&pair);
}

static void many_sends_end(void)
{
	open_connected();
	for (size_t i = 0; i < MANY; i++)
		fx_post_tsend(a,
			      (struct fx_tagged){ .at = i,
						  .len = 8,
						  .tag = 1,
						  .flags = FI_MATCH_COMPLETE });
	for (size_t i = 0; i < MANY; i++)
		cancel(a->buf + i);
	for (size_t i = 0; i < MANY; i++)
		expect_canceled(a->buf + i);
	expect_gone(1);
	fx_rdm_close(&pair);
}

static void fenced_send_ends_and_its_fence_stays(void)
{
	open_connected();
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	fx_post_tsend(a, (struct fx_tagged){ .at = FX_LARGE,
					     .len = 8,
					     .tag = 2,
					     .flags = FI_FENCE });
	fx_tsend(a, FX_LARGE + 8, 8, 2, 3);
	cancel(a->buf + FX_LARGE);
	expect_canceled(a->buf + FX_LARGE);
	fx_trecv(b, FX_LARGE, 8, 2);
	fx_expect_quiet(b);

	fx_trecv(b, 0, FX_LARGE, 1);
	fx_find_rx(b, 0, FX_LARGE, 1);
	fx_find_rx(b, FX_LARGE, 8, 3);
	fx_find_tx(a, 0);
	fx_find_tx(a, FX_LARGE + 8);
	fx_rdm_close(&pair);
}

static void matched_send_completes(void)
{
	open_connected();
	fx_trecv(b, 0, FX_LARGE, 1);
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	cancel(a->buf);
	fx_find_rx(b, 0, FX_LARGE, 1);
	fx_find_tx(a, 0);
	fx_expect_quiet(a);
	fx_rdm_close(&pair);
}

/* Either both ends report the message, or neither does. */
static void cancel_races_the_receive(void)
{
	open_connected();
	for (uint64_t tag = 0; tag < RACES; tag++) {
		int err;

		fx_tsend(a, 0, FX_LARGE, tag, tag);
		cancel(a->buf);
		for (uint64_t turn = 0; turn < tag % 4; turn++)
			fx_progress(b);
		fx_trecv(b, 0, FX_LARGE, tag);
		err = fx_find(a, a->tx_cq, a->buf).err;
		if (!err) {
			fx_find_rx(b, 0, FX_LARGE, tag);
			continue;
		}
		CHECK_EQ(err, FI_ECANCELED);
		CHECK_OK(fi_cancel(&b->ep->fid, b->buf));
		CHECK_EQ(fx_find(b, b->rx_cq, b->buf).err, FI_ECANCELED);
	}
	fx_rdm_close(&pair);
}

static void open_impatient(void)
{
	CHECK_OK(setenv("FI_BRAID_TIMEOUT", "1s", 1));
	open_connected();
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	fx_await_arrival(b, 1);
}

static void claimed_send_stays(void)
{
	struct fi_context claim;

	open_impatient();
	fx_post_trecv(b, (struct fx_tagged){ .tag = 1,
					     .context = &claim,
					     .flags = FI_PEEK | FI_CLAIM });
	CHECK_OK(fx_find(b, b->rx_cq, &claim).err);
	cancel(a->buf);
	for (double until = fx_now() + 1.4; fx_now() < until;)
		fx_expect_quiet(a);
	fx_post_trecv(b, (struct fx_tagged){ .len = FX_LARGE,
					     .context = &claim,
					     .flags = FI_CLAIM });
	CHECK_OK(fx_find(b, b->rx_cq, &claim).err);
	CHECK_PAYLOAD(b->buf, FX_LARGE, 1);
	fx_find_tx(a, 0);
	fx_rdm_close(&pair);
}

/* The receive that comes too late fails, and gets no byte. */
static void silent_peer_loses_its_connection(void)
{
	struct fi_cq_err_entry entry;
	double start;

	open_impatient();
	memset(b->buf, 0, FX_LARGE);
	fx_expect_quiet(a);
	fx_wait_alone(a);
	start = fx_now();
	cancel(a->buf);
	entry = fx_expect(a, a->tx_cq, a->buf, FI_ECANCELED);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry), "has not answered");
	CHECK(fx_now() - start > 0.9);

	fx_link(a, b);
	fx_trecv(b, 0, FX_LARGE, 1);
	CHECK(fx_find(b, b->rx_cq, b->buf).err);
	CHECK_ZERO(b->buf, FX_LARGE);
	expect_gone(1);
	fx_rdm_close(&pair);
}

/* Only a send that is stuck at a silent peer costs the connection. */
static void silent_peer_holds_a_small_send(void)
{
	const struct fx_tagged delivered = { .len = 8,
					     .tag = 1,
					     .flags = FI_DELIVERY_COMPLETE };
	struct fi_cq_err_entry entry;

	CHECK_OK(setenv("FI_BRAID_TIMEOUT", "500ms", 1));
	open_connected();
	fx_post_tsend(a, delivered);
	cancel(a->buf);
	fx_find_tx(a, 0);

	fx_expect_quiet(a);
	fx_wait_alone(a);
	fx_tsend(a, 0, 8, 2, 2);
	cancel(a->buf);
	fx_find_tx(a, 0);

	/* This has the context of the one that was cancelled too late. */
	fx_post_tsend(a, delivered);
	for (double until = fx_now() + 0.8; fx_now() < until;)
		fx_expect_quiet(a);
	CHECK_EQ(fx_ep_info(a->ep).peers, 1);

	cancel(a->buf);
	entry = fx_expect(a, a->tx_cq, a->buf, FI_ECANCELED);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry), "has not answered");
	fx_rdm_close(&pair);
}

static void endpoint_closes_while_cancelling(void)
{
	open_connected();
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	cancel(a->buf);
	fx_close_ep(a);
	fx_await_peers(b, 0);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(unmatched_send_ends_and_frees_its_buffer),
	FX_CASE(untagged_send_ends),
	FX_CASE(first_send_ends_while_connecting),
	FX_CASE(many_sends_end),
	FX_CASE(fenced_send_ends_and_its_fence_stays),
	FX_CASE(matched_send_completes),
	FX_CASE(cancel_races_the_receive),
	FX_CASE(claimed_send_stays),
	FX_CASE(silent_peer_loses_its_connection),
	FX_CASE(silent_peer_holds_a_small_send),
	FX_CASE(endpoint_closes_while_cancelling),
};

FX_MAIN(cases)
