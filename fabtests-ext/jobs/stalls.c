/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that stall, flood or vanish, and what that may cost the others. */
#include <pthread.h>
#include <unistd.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_tagged.h>

#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define SIDES 3
/* With these, a few peers ask for more requests than a hardware CQ holds. */
#define DEEP_QUEUE 4000
#define STALLED 5
#define UNMATCHED 17000

static struct fx_side sides[SIDES];
static struct fx_side *const a = &sides[0], *const b = &sides[1];
static struct fx_side *const c = &sides[2];

/* Side a sends to b, and c to b. */
static void open_sides(struct fx_config config)
{
	fx_need_braid();
	fx_group_open(sides, SIDES, config);
	a->peer_addr = c->peer_addr = 1;
}

static void deliver(struct fx_side *from, struct fx_side *to, size_t len)
{
	fx_trecv(to, 0, len, len);
	fx_tsend(from, 0, len, len, len);
	fx_find_rx(to, 0, len, len);
	fx_find_tx(from, 0);
}

/* Sends with no completions until no more is taken.  Returns how many were. */
static size_t fill_queue(struct fid_ep *ep, fi_addr_t to, size_t len)
{
	struct fi_msg msg = {
		&(struct iovec){ a->buf, len }, &a->desc, 1, to, NULL, 0
	};
	size_t count = 0;

	for (double since = 0; fx_linger(&since);) {
		ssize_t ret;

		for (; !(ret = fi_sendmsg(ep, &msg, 0)); count++)
			since = 0;
		CHECK_EQ(ret, -FI_EAGAIN);
	}
	return count;
}

/* Side b stops making progress: a and c go on, with c as a's peer. */
static void leave_out_b(void)
{
	a->ring = c;
	c->ring = a;
	a->peer_addr = 2;
}

/* The stalled side goes first, so that no close waits for it. */
static void close_all(void)
{
	for (size_t i = 1; i <= SIDES; i++)
		fx_close(&sides[i % SIDES]);
}

static void reach_c_at_every_size(void)
{
	static const size_t sizes[] = { WORD, FX_KIB, FX_MEDIUM, FX_LARGE };

	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		fx_trecv(c, 0, sizes[i], 1);
		fx_fill(a->buf, sizes[i], i);
		fx_post_tsend(a, (struct fx_tagged){ .len = sizes[i],
						     .tag = 1,
						     .flags = FI_COMPLETION });
		fx_find_rx(c, 0, sizes[i], i);
		fx_find_tx(a, 0);
	}
}

static void rdm_stalled_peer_leaves_buffers(void)
{
	open_sides((struct fx_config){ .selective = true });
	leave_out_b();
	CHECK(fill_queue(a->ep, 1, FX_KIB) > a->info->tx_attr->size * 9 / 10);
	reach_c_at_every_size();
	close_all();
}

static void rdm_stalled_peers_leave_requests(void)
{
	struct fid_ep *stalled[STALLED];

	open_sides((struct fx_config){ .selective = true,
				       .queue_size = DEEP_QUEUE });
	leave_out_b();
	for (size_t i = 0; i < STALLED; i++) {
		stalled[i] = fx_endpoint(b, b->info);
		CHECK(fill_queue(a->ep, fx_insert(a, stalled[i]), WORD));
	}
	reach_c_at_every_size();
	for (size_t i = 0; i < STALLED; i++)
		CHECK_OK(fi_close(&stalled[i]->fid));
	close_all();
}

static void msg_stalled_peers_leave_requests(void)
{
	const struct fx_config config = { .queue_size = DEEP_QUEUE };
	struct fid_ep *ends[STALLED][2];
	uint16_t port;

	fx_need_braid();
	fx_open(a, &config);
	fx_open(b, &config);
	fx_link(a, b);
	port = fx_listen(b, b->config.addr);
	for (size_t i = 0; i < STALLED; i++) {
		fx_connect(a, port);
		CHECK(fill_queue(a->ep, 0, WORD));
		ends[i][0] = a->ep;
		ends[i][1] = b->ep;
	}
	fx_connect(a, port);
	fx_checked_exchange(a, WORD);
	fx_checked_exchange(a, FX_LARGE);
	fx_checked_write(a, FX_LARGE);
	for (size_t i = 0; i < 2 * (size_t)STALLED; i++)
		CHECK_OK(fi_close(&ends[i / 2][i % 2]->fid));
	fx_close(a);
	fx_close(b);
}

static void light_sender_is_not_paused(void)
{
	CHECK_OK(setenv("FI_BRAID_UNEXPECTED_SIZE", "256K", 1));
	open_sides((struct fx_config){ 0 });
	for (size_t i = 0; i < 20; i++)
		fx_tsend(a, 0, FX_EAGER, 1, 1);
	fx_tsend(a, FX_EAGER, WORD, 2, 1);
	fx_await_arrival(b, 2);

	/* A paused send would not complete before its receive. */
	for (uint64_t tag = 3; tag < 6; tag++) {
		fx_tsend(c, 0, FX_KIB, tag, tag);
		fx_find_tx(c, 0);
		fx_await_arrival(b, tag);
		fx_expect_quiet(c);
	}
	close_all();
}

static atomic_bool closing, closed;

static void *close_a(void *unused)
{
	closing = true;
	fx_close_ep(a);
	closed = true;
	return NULL;
}

/* The close ends only when b reads, which it does after the other transfer. */
static void close_holds_up_no_thread(void)
{
	struct fid_ep *other;
	pthread_t closer;
	size_t count = 0;

	open_sides((struct fx_config){ 0 });
	deliver(a, b, WORD);
	other = fx_endpoint(a, a->info);
	leave_out_b();
	for (double since = 0; fx_linger(&since);)
		for (; !fi_tinject(a->ep, "", 1, 1, 7); count++)
			since = 0;

	CHECK_OK(pthread_create(&closer, NULL, close_a, NULL));
	for (double since = 0; !closing || fx_linger(&since);)
		;
	fx_trecv(c, 0, WORD, 1);
	CHECK_OK(fi_tsend(other, a->buf, WORD, NULL, 2, 1, a->buf));
	fx_expect_rx(c, c->buf, WORD);
	fx_expect_tx(a, a->buf);
	CHECK(!closed);

	fx_wait_alone(b);
	for (; count; count--) {
		fx_trecv(b, 0, 1, 7);
		fx_expect_rx(b, b->buf, 1);
	}
	CHECK_OK(pthread_join(closer, NULL));
	a->ep = other;
	close_all();
}

static void rdm_close_says_what_it_drops(void)
{
	CHECK_OK(setenv("FI_BRAID_TIMEOUT", "2000", 1));
	open_sides((struct fx_config){ 0 });
	deliver(a, b, WORD);
	fx_log_take();
	fx_close_ep(c);
	CHECK(!strstr(fx_log_take(), "dropped"));

	leave_out_b();

	/* b's own thread takes packets until its buffers outnumber a's credit.
	 */
	for (double until = fx_now() + 1; fx_now() < until; usleep(1000))
		while (!fi_tinject(a->ep, "", 1, 1, 7))
			until = fx_now() + 1;
	fx_close_ep(a);
	CHECK_TEXT(fx_log_take(),
		   "transmits that were not known to have arrived");
	fx_wait_alone(b);
	fx_await_arrival(b, 7);
	fx_close_ep(b);
	CHECK_TEXT(fx_log_take(), "messages that no receive had taken");
	close_all();
}

static void msg_close_says_what_it_drops(void)
{
	static struct fx_pair pair;

	fx_need_braid();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	for (int i = 0; i < 3; i++)
		CHECK_OK(fi_inject(pair.a.ep, "", 1, 0));
	fx_close_ep(&pair.a);
	CHECK_TEXT(fx_log_take(), "dropped 3 transmits");
	fx_pair_close(&pair);
}

static void late_message_passes_any_number(void)
{
	open_sides((struct fx_config){ .selective = true });
	for (size_t i = 0; i < UNMATCHED; i++)
		fx_post_tsend(a,
			      (struct fx_tagged){ .tag = 1,
						  .flags = FI_MATCH_COMPLETE });
	fx_trecv(b, 0, FX_MEDIUM, 2);
	fx_fill(a->buf, FX_MEDIUM, 2);
	fx_post_tsend(a, (struct fx_tagged){ .len = FX_MEDIUM,
					     .tag = 2,
					     .flags = FI_COMPLETION });
	fx_find_rx(b, 0, FX_MEDIUM, 2);
	fx_find_tx(a, 0);
	close_all();
}

static void lost_message_fails_its_receive(void)
{
	open_sides((struct fx_config){ 0 });
	fx_tsend(a, 0, FX_MEDIUM, 1, 1);
	fx_tsend(a, FX_MEDIUM, WORD, 1, 2);
	fx_tsend(a, FX_MEDIUM + WORD, WORD, 2, 3);
	fx_await_arrival(b, 2);
	fx_close_ep(a);
	fx_await_peers(b, 0);
	fx_expect_quiet(b);

	fx_trecv(b, 0, FX_MEDIUM, 1);
	fx_expect(b, b->rx_cq, b->buf, FI_ECONNRESET);
	fx_trecv(b, 0, FX_MEDIUM, 1);
	fx_find_rx(b, 0, WORD, 2);
	close_all();
}

static const struct fx_case cases[] = {
	FX_CASE(rdm_stalled_peer_leaves_buffers),
	FX_CASE(rdm_stalled_peers_leave_requests),
	FX_CASE(msg_stalled_peers_leave_requests),
	FX_CASE(light_sender_is_not_paused),
	FX_CASE(close_holds_up_no_thread),
	FX_CASE(rdm_close_says_what_it_drops),
	FX_CASE(msg_close_says_what_it_drops),
	FX_CASE(late_message_passes_any_number),
	FX_CASE(lost_message_fails_its_receive),
};

FX_MAIN(cases)
