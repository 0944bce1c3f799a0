/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How MSG completions and events are reported: formats, waits and counters. */
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "../common/transfer.h"

#define WAIT_MS 15000
#define BRIEF_MS 20
#define BATCH 3

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void check_entry(const char *bytes, size_t size, size_t index)
{
	struct fi_cq_tagged_entry entry = { .flags = FI_MSG | FI_RECV,
					    .len = 10 + index };

	memcpy(&entry, bytes, size);
	CHECK(entry.op_context == b->buf + 64 * index);
	CHECK_EQ(entry.flags, FI_MSG | FI_RECV);
	CHECK_EQ(entry.len, 10 + index);
	CHECK_EQ(entry.tag, 0);
	CHECK_PAYLOAD(entry.op_context, entry.len, index);
}

static void read_format(enum fi_cq_format format, size_t size)
{
	struct fi_cq_tagged_entry room[BATCH + 1] = { 0 };
	char *entries = (char *)room;
	double since = 0;
	size_t got = 0;

	fx_pair_open(&pair, &(struct fx_config){ .cq_format = format });
	for (size_t i = 0; i < BATCH; i++) {
		fx_recv(b, 64 * i, 64);
		fx_send(a, 64 * i, 10 + i, i);
	}
	for (size_t i = 0; i < BATCH; i++)
		fx_expect_tx(a, a->buf + 64 * i);
	while (got < BATCH) {
		ssize_t ret =
			fi_cq_read(b->rx_cq, entries + got * size, BATCH - got);

		CHECK(ret > 0 || ret == -FI_EAGAIN);
		got += ret > 0 ? ret : 0;
		fx_idle(&since, "the receive completions");
	}
	for (size_t i = 0; i < BATCH; i++)
		check_entry(entries + i * size, size, i);
	CHECK_ZERO(entries + BATCH * size, sizeof(room) - BATCH * size);
	fx_pair_close(&pair);
}

static void formats(void)
{
	read_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	read_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	read_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	read_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

static void blocking_read(struct fid_cq *cq, const void *context)
{
	struct fi_cq_data_entry entry;

	CHECK_EQ(fi_cq_sread(cq, &entry, 1, NULL, WAIT_MS), 1);
	CHECK(entry.op_context == context);
}

static bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds) == 1;
}

/* Waits as fi_poll(3) prescribes, so a lost wake-up is a time-out. */
static void descriptor_read(struct fid_cq *cq, const void *context)
{
	struct fid_fabric *fabric = cq == a->tx_cq ? a->fabric : b->fabric;
	struct fi_cq_err_entry entry;
	struct fid *fid = &cq->fid;
	int fd;

	CHECK_OK(fi_control(fid, FI_GETWAIT, &fd));
	while (!fx_poll(cq, &entry))
		if (!fi_trywait(fabric, &fid, 1))
			CHECK(readable(fd, WAIT_MS));
	CHECK_EQ(entry.err, 0);
	CHECK(entry.op_context == context);
}

static const size_t waited_sizes[] = { 8, FX_LARGE, 8 };
static void (*waiting_read)(struct fid_cq *cq, const void *context);

static void *send_late(void *unused)
{
	for (size_t i = 0; i < FX_COUNT(waited_sizes); i++) {
		usleep(BRIEF_MS * 1000);
		fx_send(a, 0, waited_sizes[i], i);
		waiting_read(a->tx_cq, a->buf);
	}
	return NULL;
}

static void transfer_asleep(enum fi_wait_obj wait)
{
	pthread_t sender;

	fx_pair_open(&pair, &(struct fx_config){ .cq_wait = wait });
	a->peer = b->peer = NULL;
	CHECK_OK(pthread_create(&sender, NULL, send_late, NULL));
	for (size_t i = 0; i < FX_COUNT(waited_sizes); i++) {
		fx_recv(b, 0, FX_LARGE);
		waiting_read(b->rx_cq, b->buf);
		CHECK_PAYLOAD(b->buf, waited_sizes[i], i);
	}
	CHECK_OK(pthread_join(sender, NULL));
	fx_pair_close(&pair);
}

static void sread_wakes(void)
{
	waiting_read = blocking_read;
	transfer_asleep(FI_WAIT_UNSPEC);
}

static void cq_descriptor_wakes(void)
{
	waiting_read = descriptor_read;
	transfer_asleep(FI_WAIT_FD);
}

static void *signal_late(void *cq)
{
	usleep(BRIEF_MS * 1000);
	CHECK_OK(fi_cq_signal(cq));
	return NULL;
}

static void waits_end_without_completion(void)
{
	struct fi_cq_data_entry entry;
	struct fi_eq_cm_entry event;
	pthread_t thread;
	uint32_t type;
	ssize_t ret;

	fx_pair_open(&pair, &(struct fx_config){ .cq_wait = FI_WAIT_FD });
	CHECK_EQ(fi_cq_sread(a->rx_cq, &entry, 1, NULL, BRIEF_MS), -FI_EAGAIN);
	CHECK_EQ(fi_eq_sread(a->eq, &type, &event, sizeof(event), BRIEF_MS, 0),
		 -FI_EAGAIN);

	CHECK_OK(pthread_create(&thread, NULL, signal_late, a->rx_cq));
	ret = fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1);
	CHECK(ret == -FI_EAGAIN || ret == -FI_ECANCELED);
	CHECK_OK(pthread_join(thread, NULL));
	fx_pair_close(&pair);
}

static void eq_descriptor_wakes(void)
{
	struct fi_eq_cm_entry event;
	struct fid *fid;
	uint32_t type;
	int fd;

	fx_need_braid();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fid = &b->eq->fid;
	CHECK_OK(fi_control(fid, FI_GETWAIT, &fd));
	CHECK_OK(fi_trywait(b->fabric, &fid, 1));
	CHECK(!readable(fd, BRIEF_MS));

	CHECK_OK(fi_shutdown(a->ep, 0));
	CHECK(readable(fd, WAIT_MS));
	CHECK_EQ(fi_trywait(b->fabric, &fid, 1), -FI_EAGAIN);
	CHECK_EQ(fi_eq_sread(b->eq, &type, &event, sizeof(event), WAIT_MS, 0),
		 sizeof(event));
	CHECK_EQ(type, FI_SHUTDOWN);
	fx_pair_close(&pair);
}

static void eq_write_and_peek(void)
{
	struct fi_eq_entry in = { .context = &pair, .data = 42 }, out;
	uint32_t type;

	fx_open(a, &(struct fx_config){ 0 });
	CHECK_EQ(fi_eq_write(a->eq, FI_NOTIFY, &in, sizeof(in), 0), sizeof(in));
	for (int peek = 1; peek >= 0; peek--) {
		memset(&out, 0, sizeof(out));
		CHECK_EQ(fi_eq_read(a->eq, &type, &out, sizeof(out),
				    peek ? FI_PEEK : 0),
			 sizeof(out));
		CHECK_EQ(type, FI_NOTIFY);
		CHECK(out.context == in.context && out.data == in.data);
	}
	CHECK_EQ(fi_eq_read(a->eq, &type, &out, sizeof(out), 0), -FI_EAGAIN);
	fx_close(a);
}

static void selective_completion(void)
{
	size_t count = 0;

	fx_pair_open(&pair, &(struct fx_config){ .selective = true });
	/* Silent operations must give their queue slots back. */
	while (count++ < 2 * a->info->tx_attr->size)
		fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = 8 });

	fx_recv(b, 0, FX_LARGE);
	fx_send(a, 0, FX_LARGE, 1);
	fx_received(b, 0, FX_LARGE, 1);
	fx_post(a, &(struct fx_request){ .op = FX_READ,
					 .at = FX_LARGE,
					 .len = FX_LARGE,
					 .flags = FI_COMPLETION });
	fx_expect_tx(a, a->buf + FX_LARGE);
	CHECK_PAYLOAD(a->buf + FX_LARGE, FX_LARGE, 1);
	fx_expect_quiet(a);

	fx_failed_write(a);
	fx_pair_close(&pair);
}

static void counters(void)
{
	fx_pair_open(&pair, &(struct fx_config){ .counters = true });
	fx_checked_send(a, 8);
	fx_checked_send(a, FX_LARGE);
	fx_checked_write(a, FX_LARGE);
	fx_checked_read(a, FX_LARGE);
	CHECK_EQ(fi_cntr_read(a->tx_cntr), 4);
	CHECK_EQ(fi_cntr_read(a->rx_cntr), 0);
	CHECK_EQ(fi_cntr_read(b->rx_cntr), 2);
	CHECK_EQ(fi_cntr_read(b->tx_cntr), 0);

	/* An inject has no completion, yet it counts. */
	fx_recv(b, 0, 8);
	CHECK_OK(fi_inject(a->ep, "counted", 8, 0));
	CHECK_OK(fi_cntr_wait(a->tx_cntr, 5, WAIT_MS));
	CHECK_OK(fi_cntr_wait(b->rx_cntr, 3, WAIT_MS));
	CHECK_TEXT(b->buf, "counted");
	CHECK_EQ(fi_cntr_wait(a->tx_cntr, 6, BRIEF_MS), -FI_ETIMEDOUT);

	CHECK_OK(fi_cntr_set(a->tx_cntr, 100));
	CHECK_OK(fi_cntr_add(a->tx_cntr, 11));
	fx_failed_write(a);
	CHECK_EQ(fi_cntr_readerr(a->tx_cntr), 1);
	CHECK_EQ(fi_cntr_read(a->tx_cntr), 111);
	fx_pair_close(&pair);
}

static void delivery_does_not_wait_for_a_later_send(void)
{
	fx_need_braid();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fx_checked_exchange(a, 8);
	fx_recv(b, 0, 8);
	/* On iWARP a send cannot wait for its receive. */
	if (fx_is_iwarp(a->info))
		fx_recv(b, 8, 8);
	fx_fill(a->buf, 8, 1);
	fx_post(a, &(struct fx_request){ .op = FX_SEND,
					 .len = 8,
					 .flags = FI_DELIVERY_COMPLETE });
	fx_send(a, 8, 8, 2);
	fx_expect_tx(a, a->buf);
	fx_received(b, 0, 8, 1);
	if (!fx_is_iwarp(a->info))
		fx_recv(b, 8, 8);
	fx_received(b, 8, 8, 2);
	fx_expect_tx(a, a->buf + 8);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(formats),
	FX_CASE(sread_wakes),
	FX_CASE(cq_descriptor_wakes),
	FX_CASE(waits_end_without_completion),
	FX_CASE(eq_descriptor_wakes),
	FX_CASE(eq_write_and_peek),
	FX_CASE(selective_completion),
	FX_CASE(counters),
	FX_CASE(delivery_does_not_wait_for_a_later_send),
};

FX_MAIN(cases)
