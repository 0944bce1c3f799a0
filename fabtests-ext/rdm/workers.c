/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Endpoints of one domain that have workers of their own, or share some. */
#include <pthread.h>
#include <unistd.h>

#include "sides.h"

#define ELEMENTS 512

static size_t rounds(void)
{
	return fx_env_number("BRAID_ROUNDS", 60);
}

static void *exchange(void *object)
{
	static const size_t lens[] = { 8, 5000, 8, FX_MEDIUM, 100, FX_LARGE };
	const size_t index = (struct fx_side *)object - sides;
	struct fx_side *side = object;

	for (size_t i = 0; i < rounds(); i++) {
		size_t len = lens[i % (i % 5 ? 5 : FX_COUNT(lens))];

		fx_trecv(side, FX_LARGE, FX_LARGE, i);
		fx_fill(side->buf, 8, i);
		fx_post(side,
			&(struct fx_request){ .op = FX_WRITE,
					      .len = 8,
					      .peer_at = 2 * FX_LARGE + 8 * i,
					      .flags = FI_DELIVERY_COMPLETE });
		fx_find_tx(side, 0);
		fx_tsend(side, 0, len, i, SIDES * i + index);
		fx_find_rx(side, FX_LARGE, len, SIDES * i + (index ^ 1));
		CHECK_PAYLOAD(side->buf + 2 * FX_LARGE + 8 * i, 8, i);
		fx_find_tx(side, 0);
	}
	running--;
	return NULL;
}

/* Makes the tables that the workers read grow and shrink under them. */
static void *churn(void *unused)
{
	union fx_sockaddr name = fx_sockaddr(elder.config.addr, 0);
	struct fid_mr *mrs[40];
	fi_addr_t addrs[40];

	while (running) {
		for (size_t i = 0; i < FX_COUNT(mrs); i++) {
			name.in.sin_port = htons((uint16_t)(1 + i));
			addrs[i] = fx_insert_name(&elder, &name);
			mrs[i] = fx_register(&elder, elder.buf, 64,
					     FI_REMOTE_READ);
		}
		CHECK_OK(fi_av_remove(elder.av, addrs, FX_COUNT(addrs), 0));
		for (size_t i = 0; i < FX_COUNT(mrs); i++)
			CHECK_OK(fi_close(&mrs[i]->fid));
		usleep(1000);
	}
	return NULL;
}

static void run_threads(const char *workers, struct fx_config config)
{
	pthread_t thread;

	open_sides(workers, config);
	fx_expect_workers(strtoul(workers, NULL, 10));
	CHECK_OK(pthread_create(&thread, NULL, churn, NULL));
	fx_in_threads(exchange, sides, sizeof(*sides), SIDES);
	CHECK_OK(pthread_join(thread, NULL));
	close_sides();
}

/* As Chapel does, though FI_THREAD_DOMAIN does not allow it. */
static void threads_at_level_domain(void)
{
	run_threads("4", (struct fx_config){ 0 });
}

static void threads_at_level_completion(void)
{
	run_threads("4", (struct fx_config){ .threading = FI_THREAD_COMPLETION,
					     .own_keys = true });
}

static void threads_at_level_safe(void)
{
	run_threads("4", (struct fx_config){ .threading = FI_THREAD_SAFE });
}

static void threads_with_automatic_progress(void)
{
	run_threads("4", (struct fx_config){ .progress = FI_PROGRESS_AUTO });
}

static void threads_outnumber_workers(void)
{
	run_threads("2", (struct fx_config){ .threading = FI_THREAD_FID });
}

static void sharing_a_cq_shares_a_worker(void)
{
	struct fid_ep *eps[3];

	open_domain("4", (struct fx_config){ 0 });
	for (size_t i = 0; i < FX_COUNT(eps); i++)
		eps[i] = fx_endpoint(&elder, elder.info);
	fx_expect_workers(1);
	for (int i = 0; i < 3; i++) {
		fx_sibling_open(a, &elder);
		a->ep = fx_endpoint(a, elder.info);
		fx_expect_workers(2);
		fx_sibling_close(a);
	}
	for (size_t i = 0; i < FX_COUNT(eps); i++)
		CHECK_OK(fi_close(&eps[i]->fid));
	fx_close(&elder);
}

static void cqs_of_two_workers(void)
{
	struct fx_side both, *sender = &sides[2];
	struct fi_cq_err_entry entry;

	open_sides("4", (struct fx_config){ .cq_wait = FI_WAIT_UNSPEC });
	both = *b;
	both.tx_cq = a->tx_cq;
	both.ep = fx_endpoint(&both, elder.info);
	fx_sibling_aim(sender, &both);
	for (size_t i = 0; i < 100; i++) {
		fx_trecv(&both, 8 * i, 8, 1);
		fx_tsend(sender, 0, 8, 1, i);
		fx_find_tx(sender, 0);
	}
	for (size_t i = 0; i < 100; i++) {
		struct fi_cq_tagged_entry read;

		CHECK_EQ(fi_cq_sread(b->rx_cq, &read, 1, NULL, PATIENCE_MS), 1);
		CHECK(read.op_context == both.buf + 8 * i);
		CHECK_PAYLOAD(read.op_context, 8, i);
	}
	fx_trecv(&both, 0, 8, 2);
	fx_tsend(sender, 0, 11, 2, 2);
	entry = fx_expect(&both, b->rx_cq, both.buf, FI_ETRUNC);
	CHECK_EQ(entry.olen, 3);
	fx_find_tx(sender, 0);

	/* This completion is never read. */
	fx_trecv(&both, 0, 8, 3);
	CHECK_OK(fi_cancel(&both.ep->fid, both.buf));
	fx_close_ep(&both);
	close_sides();
}

static void counter_of_all_workers(void)
{
	struct fid_cntr *sent, *written;

	open_sides("4", (struct fx_config){ .caps = FI_RMA_EVENT,
					    .threading = FI_THREAD_SAFE });
	sent = open_counter(FI_WAIT_UNSPEC);
	written = open_counter(FI_WAIT_UNSPEC);
	for (size_t i = SIDES; i--;) {
		CHECK_OK(fi_ep_bind(sides[i].ep, &sent->fid, FI_SEND));
		CHECK_OK(fi_mr_bind(sides[i].mr, &written->fid,
				    FI_REMOTE_WRITE));
	}
	fx_in_threads(exchange, sides, sizeof(*sides), SIDES);
	CHECK_EQ(fi_cntr_read(sent), SIDES * rounds());
	CHECK_OK(fi_cntr_wait(written, SIDES * rounds(), PATIENCE_MS));
	CHECK_EQ(fi_cntr_read(written), SIDES * rounds());
	for (size_t i = 0; i < SIDES; i++)
		fx_sibling_close(&sides[i]);
	CHECK_OK(fi_close(&sent->fid));
	CHECK_OK(fi_close(&written->fid));
	fx_close(&elder);
}

/* Every side is the target of another's sums, and all are on one vector. */
static void *add_up(void *object)
{
	struct fx_side *side = object;
	uint32_t *ones = (uint32_t *)side->buf;
	double since = 0;

	for (size_t i = 0; i < ELEMENTS; i++)
		ones[i] = 1;
	for (size_t i = 0; i < 10 * rounds(); i++) {
		FX_POST(side, fi_atomic(side->ep, ones, ELEMENTS, NULL,
					side->peer_addr,
					fx_rma_addr(&elder, elder.buf),
					fi_mr_key(elder.mr), FI_UINT32, FI_SUM,
					ones));
		if (i % 10 == 9)
			for (int n = 0; n < 10; n++)
				fx_find_tx(side, 0);
	}
	for (running--; running; fx_idle(&since, "the other threads"))
		fx_progress(side);
	return NULL;
}

static void atomics_across_workers(void)
{
	open_sides("4", (struct fx_config){ 0 });
	for (size_t i = 0; i < SIDES; i++)
		CHECK_OK(fi_control(
			&sides[i].ep->fid, FI_SETOPSFLAG,
			&(uint64_t){ FI_TRANSMIT | FI_DELIVERY_COMPLETE }));
	fx_in_threads(add_up, sides, sizeof(*sides), SIDES);
	for (size_t i = 0; i < ELEMENTS; i++)
		CHECK_EQ(((uint32_t *)elder.buf)[i], 10 * rounds() * SIDES);
	close_sides();
}

static void *set_options(void *ep)
{
	while (running)
		CHECK_OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
				   &(size_t){ 64 }, sizeof(size_t)));
	return NULL;
}

static void enabling_under_a_control_call(void)
{
	open_domain("8", (struct fx_config){ 0 });
	elder.ep = fx_endpoint(&elder, elder.info);
	for (size_t i = 0; i < SIDES; i++) {
		struct fx_side *side = &sides[i];
		pthread_t thread;

		fx_sibling_open(side, &elder);
		CHECK_OK(
			fi_endpoint(elder.domain, elder.info, &side->ep, NULL));
		CHECK_OK(fi_ep_bind(side->ep, &side->av->fid, 0));
		CHECK_OK(fi_ep_bind(side->ep, &side->tx_cq->fid,
				    FI_TRANSMIT | FI_RECV));
		running = 1;
		CHECK_OK(pthread_create(&thread, NULL, set_options, side->ep));
		usleep(5000);
		CHECK_OK(fi_enable(side->ep));
		running = 0;
		CHECK_OK(pthread_join(thread, NULL));
		fx_sibling_aim(side, &elder);
	}
	close_sides();
}

/* Only an answer from b lets a's close end before its time-out. */
static void closing_serves_a_sibling(void)
{
	struct fid_cntr *cntr;

	open_sides("4", (struct fx_config){ 0 });
	cntr = open_counter(FI_WAIT_NONE);
	CHECK_OK(fi_ep_bind(b->ep, &cntr->fid, FI_RECV));
	for (size_t i = 0; i < 500; i++) {
		fx_trecv(b, 8 * i, 8, 1);
		fx_fill(a->buf, 8, i);
		FX_POST(a, fi_tinject(a->ep, a->buf, 8, a->peer_addr, 1));
	}
	fx_log_take();
	fx_close_ep(a);
	CHECK(!strstr(fx_log_take(), "dropped"));
	CHECK_OK(fi_cntr_wait(cntr, 500, PATIENCE_MS));
	for (size_t i = 0; i < 500; i++)
		CHECK_PAYLOAD(b->buf + 8 * i, 8, i);
	fx_close_ep(b);
	CHECK_OK(fi_close(&cntr->fid));
	close_sides();
}

static void *ping(void *object)
{
	struct fx_side *side = object;

	for (size_t i = 0; i < rounds(); i++)
		fx_checked_send(side, i % 10 ? 8 : FX_LARGE);
	return NULL;
}

/* Each connection has CQs of its own, and its other end is a sibling's. */
static void connect_many(size_t count, bool shared, size_t workers)
{
	struct fx_side *ends = calloc(2 * count, sizeof(*ends));
	struct fx_side server;
	uint16_t port;

	CHECK(ends);
	open_domain("8", (struct fx_config){ .type = FI_EP_MSG,
					     .queue_size = 16,
					     .buf_size = FX_LARGE });
	fx_open(&server, &elder.config);
	port = fx_listen(&server, server.config.addr);
	for (size_t i = 0; i < count; i++) {
		struct fx_side *client = &ends[i], *served = &ends[count + i];
		struct fx_event event;

		fx_sibling_open(client, &elder);
		fx_sibling_open(served, &server);
		served->config.shared = shared;
		if (shared) {
			CHECK_OK(fi_stx_context(server.domain, NULL,
						&served->stx, NULL));
			CHECK_OK(fi_srx_context(server.domain, NULL,
						&served->srx, NULL));
		}
		fx_link(client, served);
		fx_dial(client, server.config.addr, port);
		event = fx_expect_event(&server, FI_CONNREQ);
		fx_accept(served, event.info);
		fx_checked_exchange(client, 8);
	}
	fx_expect_workers(2 * workers);
	fx_in_threads(ping, ends, sizeof(*ends), SIDES);
	for (size_t i = 0; i < 2 * count; i++) {
		fx_close_ep(&ends[i]);
		if (ends[i].srx) {
			CHECK_OK(fi_close(&ends[i].srx->fid));
			CHECK_OK(fi_close(&ends[i].stx->fid));
		}
		fx_sibling_close(&ends[i]);
	}
	fx_close(&server);
	fx_close(&elder);
	free(ends);
}

static void msg_workers_are_bounded(void)
{
	connect_many(fx_env_number("BRAID_PEERS", 24), false, 8);
}

static void msg_receive_contexts(void)
{
	connect_many(SIDES, true, SIDES);
}

/* Two receives are posted, as the peer may be one datagram ahead. */
static void *swap_datagrams(void *object)
{
	const size_t index = (struct fx_side *)object - sides;
	struct fx_side *side = object;

	fx_recv(side, 64, 8);
	for (size_t i = 1; i <= rounds(); i++) {
		fx_recv(side, 64 + 8 * (i % 2), 8);
		fx_send(side, 0, 8, SIDES * i + index);
		fx_received(side, 64 + 8 * !(i % 2), 8,
			    SIDES * i + (index ^ 1));
		fx_expect_tx(side, side->buf);
	}
	return NULL;
}

/* A QP whose number has been given out cannot follow to another worker. */
static void datagrams(void)
{
	struct fx_side *early = &sides[SIDES - 1];
	struct fx_name name;

	open_domain("8", (struct fx_config){ .type = FI_EP_DGRAM });
	for (size_t i = 0; i < SIDES; i++)
		fx_sibling_open(&sides[i], &elder);
	for (size_t i = 0; i < SIDES - 1; i++)
		sides[i].ep = fx_endpoint(&sides[i], elder.info);
	CHECK_OK(fi_endpoint(elder.domain, elder.info, &early->ep, NULL));
	name = fx_name_of(early->ep);
	CHECK_OK(fi_ep_bind(early->ep, &elder.av->fid, 0));
	CHECK_OK(fi_ep_bind(early->ep, &early->tx_cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_ep_bind(early->ep, &early->rx_cq->fid, FI_RECV));
	CHECK_OK(fi_enable(early->ep));
	CHECK(!memcmp(name.bytes, fx_name_of(early->ep).bytes, name.len));
	fx_expect_workers(SIDES - 1);
	for (size_t i = 0; i < SIDES; i++)
		fx_sibling_aim(&sides[i], &sides[i ^ 1]);
	fx_in_threads(swap_datagrams, sides, sizeof(*sides), SIDES);
	close_sides();
}

static const struct fx_case cases[] = {
	FX_CASE(threads_at_level_domain),
	FX_CASE(threads_at_level_completion),
	FX_CASE(threads_at_level_safe),
	FX_CASE(threads_with_automatic_progress),
	FX_CASE(threads_outnumber_workers),
	FX_CASE(sharing_a_cq_shares_a_worker),
	FX_CASE(cqs_of_two_workers),
	FX_CASE(counter_of_all_workers),
	FX_CASE(atomics_across_workers),
	FX_CASE(enabling_under_a_control_call),
	FX_CASE(closing_serves_a_sibling),
	FX_CASE(msg_workers_are_bounded),
	FX_CASE(msg_receive_contexts),
	FX_CASE(datagrams),
};

FX_MAIN(cases)
