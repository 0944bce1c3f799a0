/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A peer that falls silent while the first host has nothing on the wire and
 * only waits for the other half of a long transfer.
 */
#include <unistd.h>

#include "../common/rdm.h"
#include "../common/remote.h"

#define TIMEOUT_SECONDS 2
#define LENGTH FX_MIB

static struct fx_remote remote;
static struct fx_side side;

static void open_side(enum fi_ep_type type)
{
	struct fx_config config = { .buf_size = 2 * LENGTH };
	char timeout[16];

	fx_need_braid();
	snprintf(timeout, sizeof(timeout), "%d", 1000 * TIMEOUT_SECONDS);
	CHECK_OK(setenv("FI_BRAID_TIMEOUT", timeout, 1));
	if (type == FI_EP_RDM)
		config = fx_rdm(config);
	remote = fx_remote_meet();
	fx_open(&side, &config);
	fx_remote_join(&remote, &side);
	fx_remote_exchange(&remote, &side, FX_LARGE);
}

/* Drops what arrives beyond the first so many bytes. */
static void cut_wire(size_t bytes)
{
	fx_undo("nft delete table ip silence");
	fx_sh("nft 'add table ip silence; "
	      "add chain ip silence in { type filter hook input priority 0; }; "
	      "add rule ip silence in udp dport 4791 quota over %zu bytes drop'",
	      bytes);
}

static void expect_given_up(struct fid_cq *cq)
{
	double start = fx_now();

	/* On MSG only a request that is on the wire times out. */
	fx_expect(&side, cq, side.buf, side.av ? FI_ETIMEDOUT : FI_ECANCELED);
	if (fx_now() - start > 2 * TIMEOUT_SECONDS)
		FAIL("the silence was reported after %.1f s", fx_now() - start);
	if (!side.av)
		fx_expect_event(&side, FI_SHUTDOWN);
	CHECK_EQ(fx_ep_info(side.ep).peers, 0);
	fx_expect_quiet(&side);
}

static void finish(void)
{
	fx_remote_sync(&remote, NULL);
	fx_close(&side);
}

/* The second host's device acknowledges, but its provider is never called. */
static void post_unanswered_send(void)
{
	if (!remote.first)
		fx_recv(&side, 0, LENGTH);
	fx_remote_sync(&remote, NULL);
	if (remote.first) {
		fx_send(&side, 0, LENGTH, 1);
		fx_expect_quiet(&side);
	}
}

static void sender_waits(enum fi_ep_type type)
{
	open_side(type);
	post_unanswered_send();
	if (remote.first) {
		cut_wire(1);
		expect_given_up(side.tx_cq);
	}
	finish();
}

static void receiver_waits(enum fi_ep_type type)
{
	open_side(type);
	if (remote.first) {
		/* Enough for a striped send's first slice, but not for all. */
		cut_wire(LENGTH * 3 / 4);
		fx_recv(&side, 0, LENGTH);
	}
	fx_remote_sync(&remote, &side);
	if (remote.first)
		expect_given_up(side.rx_cq);
	else
		fx_send(&side, 0, LENGTH, 1);
	fx_remote_sync(&remote, &side);
	finish();
}

/* A peer that computes for longer than the timeout is not silent. */
static void busy_peer(enum fi_ep_type type)
{
	open_side(type);
	post_unanswered_send();
	if (remote.first) {
		fx_expect_tx(&side, side.buf);
	} else {
		sleep(2 * TIMEOUT_SECONDS + 1);
		fx_received(&side, 0, LENGTH, 1);
	}
	fx_remote_sync(&remote, &side);
	finish();
}

#define BOTH_TYPES(test)                                                       \
	static void msg_##test(void)                                           \
	{                                                                      \
		test(FI_EP_MSG);                                               \
	}                                                                      \
	static void rdm_##test(void)                                           \
	{                                                                      \
		test(FI_EP_RDM);                                               \
	}

BOTH_TYPES(sender_waits)
BOTH_TYPES(receiver_waits)
BOTH_TYPES(busy_peer)

static const struct fx_case cases[] = {
	FX_CASE(msg_sender_waits),   FX_CASE(rdm_sender_waits),
	FX_CASE(msg_receiver_waits), FX_CASE(rdm_receiver_waits),
	FX_CASE(msg_busy_peer),	     FX_CASE(rdm_busy_peer),
};

FX_MAIN(cases)
