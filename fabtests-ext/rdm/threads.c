/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RDM endpoints under automatic progress, and under several threads. */
#include <pthread.h>
#include <stdatomic.h>

#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define THREADS 3
#define ROUNDS 30

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* b makes no call from before the connection until all is done. */
static void serve_unattended(enum fi_threading threading)
{
	uint64_t *word;

	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
					       .progress = FI_PROGRESS_AUTO,
					       .threading = threading,
					       .own_keys = true });
	CHECK_EQ(b->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	CHECK_EQ(b->info->domain_attr->threading, threading);
	a->peer = b->peer = NULL;
	fx_trecv(b, FX_LARGE, FX_LARGE, 1);
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	fx_find_tx(a, 0);

	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = FX_LARGE,
					 .flags = FI_DELIVERY_COMPLETE });
	fx_find_tx(a, 0);
	word = (uint64_t *)a->buf;
	*word = 0;
	FX_POST(a, fi_fetch_atomic(a->ep, NULL, 1, NULL, word, NULL,
				   a->peer_addr, 0, a->peer_key, FI_UINT64,
				   FI_ATOMIC_READ, word));
	fx_find_tx(a, 0);
	CHECK_PAYLOAD(word, WORD, 1);
	fx_find_rx(b, FX_LARGE, FX_LARGE, 1);
	CHECK_PAYLOAD(b->buf, FX_LARGE, 1);

	/* And now the sender makes none. */
	fx_tsend(b, 0, FX_LARGE, 2, 2);
	fx_trecv(a, 0, FX_LARGE, 2);
	fx_find_rx(a, 0, FX_LARGE, 2);
	fx_find_tx(b, 0);
	fx_rdm_close(&pair);
}

static void automatic_progress(void)
{
	serve_unattended(FI_THREAD_DOMAIN);
	serve_unattended(FI_THREAD_SAFE);
}

/* Whichever thread reads a completion raises the flag that is its context. */
static void await_flag(atomic_bool *flag)
{
	struct fi_cq_err_entry entry;
	double since = 0;

	while (!atomic_exchange(flag, false)) {
		fx_idle(&since, "a thread's completion");
		while (fx_poll(a->tx_cq, &entry) || fx_poll(b->rx_cq, &entry)) {
			CHECK_OK(-entry.err);
			CHECK(!atomic_exchange((atomic_bool *)entry.op_context,
					       true));
		}
	}
}

static void *work(void *place)
{
	static const size_t lens[] = { 8, 5000, FX_MEDIUM, 8, 100, FX_LARGE };
	const size_t at = (char *)place - a->buf;
	atomic_bool sent = false, received = false;

	for (size_t i = 0; i < ROUNDS; i++) {
		size_t len = lens[i % (i % 5 ? 5 : FX_COUNT(lens))];

		fx_fill(place, len, at + i);
		FX_POST(a, fi_tsend(a->ep, place, len, NULL, a->peer_addr, at,
				    &sent));
		FX_POST(b, fi_trecv(b->ep, b->buf + at, len, NULL,
				    FI_ADDR_UNSPEC, at, 0, &received));
		await_flag(&received);
		await_flag(&sent);
		CHECK_PAYLOAD(b->buf + at, len, at + i);

		FX_POST(a, fi_atomic(a->ep, &(uint64_t){ 1 }, 1, NULL,
				     a->peer_addr, a->peer_buf, a->peer_key,
				     FI_UINT64, FI_SUM, &sent));
		await_flag(&sent);
	}
	return NULL;
}

static void share_endpoints(enum fi_progress progress)
{
	pthread_t threads[THREADS];
	uint64_t sum;

	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
					       .threading = FI_THREAD_SAFE,
					       .progress = progress });
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, work,
					a->buf + WORD + i * FX_LARGE));
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	FX_POST(a, fi_fetch_atomic(a->ep, NULL, 1, NULL, &sum, NULL,
				   a->peer_addr, a->peer_buf, a->peer_key,
				   FI_UINT64, FI_ATOMIC_READ, a->buf));
	fx_find_tx(a, 0);
	CHECK_EQ(sum, THREADS * ROUNDS);
	fx_rdm_close(&pair);
}

static void thread_safe(void)
{
	share_endpoints(FI_PROGRESS_MANUAL);
}

static void thread_safe_with_automatic_progress(void)
{
	share_endpoints(FI_PROGRESS_AUTO);
}

static void *bounce(void *argument)
{
	struct fx_side *side = argument;

	for (size_t i = 0; i < ROUNDS; i++) {
		size_t len = i % 10 ? 8 + i * FX_KIB : FX_LARGE;

		fx_trecv(side, FX_LARGE, FX_LARGE, i);
		fx_tsend(side, 0, len, i, 2 * i + (side == a));
		fx_find_rx(side, FX_LARGE, len, 2 * i + (side != a));
		fx_find_tx(side, 0);
	}
	return NULL;
}

/* Two domains without locks still share the process's registration monitor. */
static void one_domain_for_each_thread(void)
{
	pthread_t thread;

	fx_rdm_open(&pair, (struct fx_config){ .threading = FI_THREAD_DOMAIN });
	a->peer = b->peer = NULL;
	CHECK_OK(pthread_create(&thread, NULL, bounce, b));
	bounce(a);
	CHECK_OK(pthread_join(thread, NULL));
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(automatic_progress),
	FX_CASE(thread_safe),
	FX_CASE(thread_safe_with_automatic_progress),
	FX_CASE(one_domain_for_each_thread),
};

FX_MAIN(cases)
