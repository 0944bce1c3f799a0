/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Full queues, extreme CQ sizes, shared contexts and threads on MSG endpoints.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "../common/transfer.h"

#define WORD sizeof(uint64_t)
#define MORE_THAN_ANY_QUEUE 60000
#define THREADS 3
#define PER_THREAD 200

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* Posts one-word requests until the queue pushes back; returns how many. */
static size_t fill_queue(struct fx_side *side, enum fx_op op)
{
	struct fx_request request = { .op = op, .len = WORD };
	ssize_t ret;

	while (!(ret = fx_try(side, &request))) {
		request.at += WORD;
		CHECK(request.at < MORE_THAN_ANY_QUEUE * WORD);
	}
	CHECK_EQ(ret, -FI_EAGAIN);
	return request.at / WORD;
}

static void full_queues_push_back(void)
{
	size_t sends, receives;

	fx_need_braid();
	fx_pair_open(&pair, &(struct fx_config){ .queue_size = 32 });
	fx_fill(a->buf, MORE_THAN_ANY_QUEUE * WORD, 1);
	sends = fill_queue(a, FX_SEND);
	CHECK(sends >= a->info->tx_attr->size);
	receives = fill_queue(a, FX_RECV);
	CHECK(receives >= a->info->rx_attr->size);

	for (size_t at = 0; at < sends * WORD; at += WORD) {
		fx_recv(b, at, WORD);
		fx_expect_rx(b, b->buf + at, WORD);
		fx_expect_tx(a, a->buf + at);
	}
	CHECK_PAYLOAD(b->buf, sends * WORD, 1);
	fx_checked_write(a, FX_LARGE);
	fx_pair_close(&pair);
}

/* How many of a stream's sends may be posted, after this many receives. */
static size_t sendable(size_t count, size_t receives)
{
	return fx_is_iwarp(a->info) ? receives : count;
}

/* Reaps only when it has to, so that the CQs are as full as they can get. */
static void stream(size_t count, size_t len)
{
	size_t posted[] = { 0, 0 }, reaped[] = { 0, 0 };
	struct fx_side *sides[] = { b, a };
	const enum fx_op ops[] = { FX_RECV, FX_SEND };
	struct fid_cq *cqs[] = { b->rx_cq, a->tx_cq };
	struct fi_cq_err_entry entry;
	double since = 0;

	fx_fill(a->buf, count * len, len);
	while (reaped[0] < count || reaped[1] < count) {
		for (int i = 0; i < 2; i++)
			while (posted[i] < (i ? sendable(count, posted[0])
					      : count) &&
			       !fx_try(sides[i], &(struct fx_request){
							 .op = ops[i],
							 .at = posted[i] * len,
							 .len = len }))
				posted[i]++;
		fx_idle(&since, "the stream to move");
		for (int i = 0; i < 2; i++)
			for (; fx_poll(cqs[i], &entry); reaped[i]++) {
				CHECK_EQ(entry.err, 0);
				CHECK(entry.op_context ==
				      sides[i]->buf + reaped[i] * len);
				since = 0;
			}
	}
	CHECK_PAYLOAD(b->buf, count * len, len);
}

static void stream_with(struct fx_config config)
{
	fx_need_braid();
	config.buf_size = 8 * FX_LARGE;
	fx_pair_open(&pair, &config);
	stream(3000, WORD);
	stream(8, FX_LARGE);
	fx_pair_close(&pair);
}

static void tiny_cq(void)
{
	stream_with((struct fx_config){ .cq_size = 1, .lanes = 16 });
}

static void huge_cq(void)
{
	stream_with((struct fx_config){ .cq_size = 1 << 24 });
}

static void tiny_queues(void)
{
	stream_with((struct fx_config){ .queue_size = 1, .lanes = 4 });
}

static void injects_alone_never_stall(void)
{
	size_t count;

	fx_pair_open(&pair, &(struct fx_config){ 0 });
	count = 3 * a->info->tx_attr->size;
	fx_fill(a->buf, count * WORD, 1);
	for (size_t at = 0; at < count * WORD; at += WORD)
		FX_POST(a, fi_inject_write(a->ep, a->buf + at, WORD, 0,
					   a->peer_buf + at, a->peer_key));
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = 1 });
	fx_expect_tx(a, a->buf);
	CHECK_PAYLOAD(b->buf, count * WORD, 1);
	fx_pair_close(&pair);
}

static void shared_contexts(void)
{
	const size_t lens[] = { 8, FX_LARGE, FX_LARGE, 8 };
	struct fid_ep *callers[2], *first_accepted;
	uint16_t port;

	fx_need_braid();
	fx_pair_prepare(&pair, &(struct fx_config){ 0 },
			&(struct fx_config){ .shared = true,
					     .buf_size = 4 * FX_LARGE });
	for (size_t i = 0; i < FX_COUNT(lens); i++)
		fx_recv(b, i * FX_LARGE, FX_LARGE);
	port = fx_listen(b, b->config.addr);
	fx_connect(a, port);
	callers[0] = a->ep;
	first_accepted = b->ep;
	fx_connect(a, port);
	callers[1] = a->ep;

	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		a->ep = callers[i % 2];
		fx_send(a, 0, lens[i], i);
		fx_received(b, i * FX_LARGE, lens[i], i);
		fx_expect_tx(a, a->buf);
	}
	CHECK_EQ(fi_close(&b->srx->fid), -FI_EBUSY);

	/* A receive belongs to the context, and outlives one connection. */
	fx_recv(b, 0, 8);
	CHECK_OK(fi_close(&first_accepted->fid));
	CHECK_OK(fi_close(&callers[0]->fid));
	fx_send(a, 0, 8, 9);
	fx_received(b, 0, 8, 9);
	fx_expect_tx(a, a->buf);
	fx_checked_send(b, FX_LARGE);
	fx_pair_close(&pair);
}

static atomic_size_t completions, sends_begun, receives_posted;

static void reap_any(void)
{
	struct fi_cq_err_entry entry;

	while (fx_poll(a->tx_cq, &entry)) {
		CHECK_EQ(entry.err, 0);
		completions++;
	}
}

/*
 * A message's number tells its thread and its place among that thread's.  It
 * goes as CQ data, or where there is none, in the length.
 */
static size_t threaded_length(size_t number)
{
	size_t mark = fx_has_cq_data(a->info) ? 0 : number;

	return number / THREADS % 100 ? WORD + mark : FX_LARGE - mark;
}

static size_t number_of(const struct fi_cq_err_entry *entry)
{
	if (fx_has_cq_data(b->info))
		return entry->data;
	return entry->len < FX_LARGE / 2 ? entry->len - WORD
					 : FX_LARGE - entry->len;
}

static void send_numbered(void *place, size_t number)
{
	size_t len = threaded_length(number), turn = sends_begun++;
	double since = 0;

	while (fx_is_iwarp(a->info) && turn >= receives_posted)
		fx_idle(&since, "a receive to be posted");
	if (fx_has_cq_data(a->info))
		FX_POST(a, fi_senddata(a->ep, place, len, a->desc, number, 0,
				       NULL));
	else
		FX_POST(a, fi_send(a->ep, place, len, a->desc, 0, NULL));
}

static void *send_from_thread(void *place)
{
	size_t at = (char *)place - a->buf, thread = at / FX_LARGE;

	fx_fill(place, FX_LARGE, thread);
	for (size_t i = 0; i < PER_THREAD; i++) {
		send_numbered(place, i * THREADS + thread);
		reap_any();
	}
	return NULL;
}

static void thread_safe(void)
{
	size_t next[THREADS] = { 0 }, total = (size_t)THREADS * PER_THREAD;
	pthread_t threads[THREADS];
	double since = 0;

	fx_pair_open(&pair, &(struct fx_config){ .threading = FI_THREAD_SAFE });
	for (size_t i = 0; i < THREADS; i++) {
		fx_recv(b, i * FX_LARGE, FX_LARGE);
		receives_posted++;
		CHECK_OK(pthread_create(&threads[i], NULL, send_from_thread,
					a->buf + i * FX_LARGE));
	}
	for (size_t i = 0; i < total; i++) {
		struct fi_cq_err_entry entry = fx_next(b, b->rx_cq);
		size_t number = number_of(&entry), thread = number % THREADS;

		CHECK_EQ(entry.err, 0);
		CHECK_EQ(number / THREADS, next[thread]++);
		CHECK_EQ(entry.len, threaded_length(number));
		CHECK_PAYLOAD(entry.op_context, entry.len, thread);
		fx_recv(b, (char *)entry.op_context - b->buf, FX_LARGE);
		receives_posted++;
		reap_any();
	}
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	for (; completions < total; reap_any()) {
		fx_progress(a);
		fx_idle(&since, "the last send completions");
	}
	fx_expect_quiet(a);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(full_queues_push_back),
	FX_CASE(tiny_cq),
	FX_CASE(huge_cq),
	FX_CASE(tiny_queues),
	FX_CASE(injects_alone_never_stall),
	FX_CASE(shared_contexts),
	FX_CASE(thread_safe),
};

FX_MAIN(cases)
