/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polling and waiting in a domain that has several workers. */
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "sides.h"

static void *touch(void *object)
{
	fx_progress(object);
	return NULL;
}

/* A rendezvous from a, which needs progress at b. */
static void start_large_send(uint64_t seed)
{
	fx_trecv(b, 0, FX_LARGE, seed);
	fx_tsend(a, 0, FX_LARGE, seed, seed);
}

/* b is polled by nobody, by this thread, and by a thread that has ended. */
static void serve_unpolled(struct fx_config config, void (*await)(void))
{
	open_sides("4", config);
	for (uint64_t seed = 0; seed < 3; seed++) {
		start_large_send(seed);
		await();
		fx_find_rx(b, 0, FX_LARGE, seed);
		if (seed)
			fx_in_threads(touch, b, sizeof(*b), 1);
	}
	close_sides();
}

static void await_polling(void)
{
	fx_find_tx(a, 0);
}

static void await_reading(void)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(a->tx_cq, &entry, 1, NULL, PATIENCE_MS), 1);
}

static void await_descriptor(void)
{
	struct pollfd fd = { .events = POLLIN };
	struct fi_cq_err_entry entry;
	struct fid *fid = &a->tx_cq->fid;

	CHECK_OK(fi_control(fid, FI_GETWAIT, &fd.fd));
	while (!fx_poll(a->tx_cq, &entry))
		if (!fi_trywait(elder.fabric, &fid, 1))
			CHECK_EQ(poll(&fd, 1, PATIENCE_MS), 1);
	CHECK_OK(entry.err);
}

/* b's descriptor is readied too, but nobody looks at it. */
static void await_one_of_two(void)
{
	fi_trywait(elder.fabric, &(struct fid *){ &b->tx_cq->fid }, 1);
	await_descriptor();
}

static void one_cq_read_serves_all(void)
{
	serve_unpolled((struct fx_config){ 0 }, await_polling);
	serve_unpolled((struct fx_config){ .threading = FI_THREAD_SAFE },
		       await_polling);
}

static void one_blocking_read_serves_all(void)
{
	serve_unpolled((struct fx_config){ .cq_wait = FI_WAIT_UNSPEC },
		       await_reading);
	serve_unpolled((struct fx_config){ .cq_wait = FI_WAIT_YIELD },
		       await_reading);
}

static void one_descriptor_serves_all(void)
{
	serve_unpolled((struct fx_config){ .cq_wait = FI_WAIT_FD },
		       await_descriptor);
	serve_unpolled((struct fx_config){ .cq_wait = FI_WAIT_FD },
		       await_one_of_two);
}

/* No read comes back empty, as each follows a peek that finds a message. */
static void busy_cq_serves_all(void)
{
	struct fx_side *busy = &sides[2];
	struct fi_cq_tagged_entry entry;
	double since = 0;

	open_sides("4", (struct fx_config){ 0 });
	fx_tsend(&sides[3], 0, 8, 1, 1);
	fx_await_arrival(busy, 1);
	fx_trecv(b, 0, 8, 2);
	fx_tsend(a, 0, 8, 2, 2);
	while (memcmp(a->buf, b->buf, 8) != 0) {
		fx_post_trecv(busy,
			      (struct fx_tagged){ .tag = 1, .flags = FI_PEEK });
		CHECK_EQ(fi_cq_read(busy->rx_cq, &entry, 1), 1);
		fx_idle(&since, "the other endpoints' progress");
	}
	fx_find_rx(b, 0, 8, 2);
	close_sides();
}

static void *read_one(void *object)
{
	struct fx_side *side = object;
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(side->rx_cq, &entry, 1, NULL, PATIENCE_MS), 1);
	return NULL;
}

/* The CQ changes its worker under two threads that are waiting for it. */
static void enable_under_readers(enum fi_wait_obj wait)
{
	pthread_t threads[2];

	open_domain("4", (struct fx_config){ .threading = FI_THREAD_SAFE,
					     .cq_wait = wait });
	elder.ep = fx_endpoint(&elder, elder.info);
	fx_sibling_open(a, &elder);
	for (size_t i = 0; i < FX_COUNT(threads); i++)
		CHECK_OK(pthread_create(&threads[i], NULL, read_one, a));
	usleep(20000);
	a->ep = fx_endpoint(a, elder.info);
	fx_sibling_aim(&elder, a);
	for (size_t i = 0; i < FX_COUNT(threads); i++) {
		fx_trecv(a, 8 * i, 8, 1);
		fx_tsend(&elder, 8 * i, 8, 1, i);
	}
	for (size_t i = 0; i < FX_COUNT(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	CHECK_PAYLOAD(a->buf + 8, 8, 1);
	fx_sibling_close(a);
	fx_close(&elder);
}

static void enabling_under_readers(void)
{
	enable_under_readers(FI_WAIT_UNSPEC);
	enable_under_readers(FI_WAIT_YIELD);
}

static void *read_until_signal(void *cq)
{
	struct fi_cq_tagged_entry entry;

	running++;
	CHECK_EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

static void one_signal_ends_all_reads(void)
{
	pthread_t threads[3];

	open_domain("4", (struct fx_config){ .threading = FI_THREAD_SAFE,
					     .cq_wait = FI_WAIT_UNSPEC });
	for (size_t i = 0; i < FX_COUNT(threads); i++)
		CHECK_OK(pthread_create(&threads[i], NULL, read_until_signal,
					elder.rx_cq));
	while (running < FX_COUNT(threads))
		usleep(1000);
	usleep(500000);
	CHECK_OK(fi_cq_signal(elder.rx_cq));
	for (size_t i = 0; i < FX_COUNT(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	fx_close(&elder);
}

/* The blocking call stands for another thread's. */
static void counter_wait_leaves_the_descriptor_alone(void)
{
	struct pollfd fd = { .events = POLLIN };
	struct fid_cntr *cntr;

	open_domain("4", (struct fx_config){ .threading = FI_THREAD_SAFE });
	cntr = open_counter(FI_WAIT_FD);
	CHECK_OK(fi_control(&cntr->fid, FI_GETWAIT, &fd.fd));
	CHECK_OK(fi_trywait(elder.fabric, &(struct fid *){ &cntr->fid }, 1));
	CHECK_OK(fi_cntr_add(cntr, 1));
	CHECK_EQ(fi_cntr_wait(cntr, 2, 10), -FI_ETIMEDOUT);
	CHECK_EQ(poll(&fd, 1, 0), 1);
	CHECK_OK(fi_close(&cntr->fid));
	fx_close(&elder);
}

static void poll_set_of_all_workers(void)
{
	struct fid_poll *set;
	double since = 0;
	void *contexts[SIDES];

	open_sides("4", (struct fx_config){ 0 });
	CHECK_OK(fi_poll_open(elder.domain, &(struct fi_poll_attr){ 0 }, &set));
	for (size_t i = 0; i < SIDES; i++)
		CHECK_OK(fi_poll_add(set, &sides[i].rx_cq->fid, 0));
	for (size_t i = 0; i < SIDES; i++) {
		fx_trecv(&sides[i], 8, 8, 1);
		fx_tsend(&sides[i], 0, 8, 1, i);
	}
	while (fi_poll(set, contexts, SIDES) != SIDES)
		fx_idle(&since, "all members of a poll set");
	for (size_t i = 0; i < SIDES; i++)
		fx_find_rx(&sides[i], 8, 8, i ^ 1);
	CHECK_OK(fi_close(&set->fid));
	close_sides();
}

static const struct fx_case cases[] = {
	FX_CASE(one_cq_read_serves_all),
	FX_CASE(one_blocking_read_serves_all),
	FX_CASE(one_descriptor_serves_all),
	FX_CASE(busy_cq_serves_all),
	FX_CASE(enabling_under_readers),
	FX_CASE(one_signal_ends_all_reads),
	FX_CASE(counter_wait_leaves_the_descriptor_alone),
	FX_CASE(poll_set_of_all_workers),
};

FX_MAIN(cases)
