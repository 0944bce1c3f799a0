/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What only iWARP does.  These cases run on siw, whose packets cross lo. */
#include "../common/inspect.h"
#include "../common/transfer.h"

#define CONNECTIONS 12
#define WORD sizeof(uint64_t)
#define AUTOCORKING "/proc/sys/net/ipv4/tcp_autocorking"

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void need_iwarp(void)
{
	fx_need_braid();
	if (!fx_on_iwarp())
		fx_skip("the device is not iWARP");
}

static void impair(const char *netem)
{
	fx_sh("tc qdisc add dev lo root netem %s", netem);
	fx_undo("tc qdisc delete dev lo root");
}

static void connect_and_greet(uint16_t port, uint64_t seed)
{
	fx_dial(a, b->config.addr, port);
	fx_recv(a, 0, WORD);
	fx_adopt(b, fx_expect_event(b, FI_CONNREQ).info);
	CHECK_OK(fi_accept(b->ep, NULL, 0));
	/* This wait reads the CQs of both ends. */
	fx_expect_event(b, FI_CONNECTED);
	fx_send(b, 0, WORD, seed);

	fx_expect_event(a, FI_CONNECTED);
	fx_received(a, 0, WORD, seed);
	fx_expect_tx(b, b->buf);
	fx_close_ep(a);
	fx_close_ep(b);
}

/*
 * A caller fails to connect if anything arrives with the listener's MPA reply,
 * as it does when packets come in bursts and the listener has sent too early.
 */
static void listener_sends_at_once(void)
{
	uint16_t port;

	need_iwarp();
	fx_undo("echo %ld >" AUTOCORKING, fx_sh("cat " AUTOCORKING));
	fx_sh("echo 0 >" AUTOCORKING);
	impair("delay 10ms slot 50ms 50ms");

	fx_pair_prepare(&pair, &(struct fx_config){ 0 },
			&(struct fx_config){ 0 });
	port = fx_listen(b, b->config.addr);
	for (size_t i = 0; i < CONNECTIONS; i++) {
		a->config.lanes = b->config.lanes = 1 + i % 2;
		connect_and_greet(port, i);
	}
	fx_pair_close(&pair);
}

/* The receiver makes no call after it has posted the receive. */
static void send_without_receive_waits(void)
{
	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	CHECK_EQ(a->info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	fx_wait_alone(a);
	for (size_t n = 0; n < 3; n++) {
		fx_send(a, n * WORD, WORD, n);
		fx_expect_quiet(a);
		fx_recv(b, n * WORD, WORD);
		fx_expect_tx(a, a->buf + n * WORD);
	}
	for (size_t n = 0; n < 3; n++)
		fx_received(b, n * WORD, WORD, n);
	fx_pair_close(&pair);
}

static void send_without_receive_ends_an_unmanaged_connection(void)
{
	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ .unmanaged = true });
	fx_post(a, &(struct fx_request){ .op = FX_SEND,
					 .len = WORD,
					 .flags = FI_TRANSMIT_COMPLETE });
	CHECK(fx_next(a, a->tx_cq).err);
	fx_expect_event(a, FI_SHUTDOWN);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	fx_pair_close(&pair);
}

static void cq_data_is_refused(void)
{
	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	CHECK_REFUSED(fi_senddata(a->ep, a->buf, WORD, a->desc, 1, 0, NULL),
		      -FI_EBADFLAGS);
	CHECK_REFUSED(fi_injectdata(a->ep, a->buf, WORD, 1, 0), -FI_EBADFLAGS);
	CHECK_REFUSED(fi_writedata(a->ep, a->buf, WORD, a->desc, 1, 0,
				   a->peer_buf, a->peer_key, NULL),
		      -FI_EBADFLAGS);
	fx_checked_exchange(a, WORD);
	fx_pair_close(&pair);
}

/* The device completes the first two, though nothing reaches the peer. */
static void shutdown_cancels_what_has_only_left(void)
{
	const struct fx_request requests[] = {
		{ .op = FX_SEND,
		  .at = 0,
		  .len = WORD,
		  .flags = FI_TRANSMIT_COMPLETE },
		{ .op = FX_WRITE,
		  .at = 1,
		  .len = WORD,
		  .flags = FI_DELIVERY_COMPLETE },
		{ .op = FX_READ, .at = 2, .len = WORD },
		{ .op = FX_READ, .at = 3, .len = FX_LARGE },
	};

	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fx_checked_exchange(a, WORD);
	fx_recv(b, 0, WORD);
	impair("loss 100%");
	for (size_t i = 0; i < FX_COUNT(requests); i++)
		fx_post(a, &requests[i]);
	fx_expect_quiet(a);

	CHECK_OK(fi_shutdown(a->ep, 0));
	fx_expect_event(a, FI_SHUTDOWN);
	for (size_t i = 0; i < FX_COUNT(requests); i++)
		fx_expect(a, a->tx_cq, a->buf + requests[i].at, FI_ECANCELED);
	fx_expect_quiet(a);
	fx_pair_close(&pair);
}

/* siw completes the write when it has left, and the read a round trip later. */
static void write_does_not_complete_an_earlier_read(void)
{
	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fx_fill(b->buf, WORD, 1);
	impair("delay 100ms");
	FX_POST(a, fi_read(a->ep, a->buf, WORD, a->desc, 0, a->peer_buf,
			   a->peer_key, a->buf));
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = WORD,
					 .len = WORD,
					 .peer_at = WORD });
	fx_expect_tx(a, a->buf);
	CHECK_PAYLOAD(a->buf, WORD, 1);
	fx_expect_tx(a, a->buf + WORD);
	fx_pair_close(&pair);
}

/* siw gives a wrong answer to an empty READ that waits behind another. */
static void empty_read_follows_a_long_one(void)
{
	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ .lanes = 1 });
	fx_fill(b->buf, FX_LARGE, 1);
	impair("delay 10ms");
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = FX_LARGE });
	fx_post(a, &(struct fx_request){ .op = FX_READ, .at = FX_LARGE });
	fx_expect_tx(a, a->buf);
	fx_expect_tx(a, a->buf + FX_LARGE);
	CHECK_PAYLOAD(a->buf, FX_LARGE, 1);
	fx_pair_close(&pair);
}

/* The lane's stripe completes, because it has left, and then the lane is lost.
 */
static void lost_lane_loses_no_stripe(void)
{
	long port;

	need_iwarp();
	fx_pair_open(&pair, &(struct fx_config){ .lanes = 2 });
	fx_checked_write(a, FX_LARGE);
	port = fx_lane_tcp_port(a->ep, 1);
	fx_sh("tc qdisc add dev lo root handle 1: prio bands 4");
	fx_undo("tc qdisc delete dev lo root");
	fx_sh("tc qdisc add dev lo parent 1:4 netem loss 100%%; "
	      "tc filter add dev lo parent 1: protocol ip u32 "
	      "match ip protocol 6 0xff match ip sport %ld 0xffff flowid 1:4",
	      port);

	fx_fill(a->buf, FX_LARGE, 1);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = FX_LARGE,
					 .flags = FI_DELIVERY_COMPLETE });
	fx_expect_quiet(a);
	fx_sh("ss -K dport = :%ld", port);
	fx_expect_tx(a, a->buf);
	CHECK_PAYLOAD(b->buf, FX_LARGE, 1);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(listener_sends_at_once),
	FX_CASE(send_without_receive_waits),
	FX_CASE(send_without_receive_ends_an_unmanaged_connection),
	FX_CASE(cq_data_is_refused),
	FX_CASE(shutdown_cancels_what_has_only_left),
	FX_CASE(write_does_not_complete_an_earlier_read),
	FX_CASE(empty_read_follows_a_long_one),
	FX_CASE(lost_lane_loses_no_stripe),
};

FX_MAIN(cases)
