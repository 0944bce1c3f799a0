/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every call of fi_msg(3) and fi_rma(3) on a MSG endpoint, small and striped.
 */
#include "../common/transfer.h"

#define CQ_DATA 0xfeedc0deU
#define GAP 64
#define SLOT (400 * FX_KIB)

static const size_t sizes[] = { 0, 1, 8, 61, 4097, FX_LARGE };

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* Pieces of the buffer with gaps between them. */
struct scatter {
	struct iovec iov[FX_IOVS];
	void *desc[FX_IOVS];
	size_t count;
};

static struct scatter scatter(struct fx_side *side, size_t len, size_t count)
{
	struct scatter list = { .count = count };
	char *place = side->buf;

	for (size_t i = 0; i < count; i++) {
		size_t piece = i + 1 < count ? len / count : len;

		list.iov[i] = (struct iovec){ place, piece };
		list.desc[i] = side->desc;
		place += piece + GAP;
		len -= piece;
	}
	return list;
}

/* The second slot holds the contiguous form of a scattered payload. */
static void fill_scattered(struct fx_side *side, const struct scatter *list,
			   size_t len)
{
	char *whole = side->buf + SLOT;

	fx_fill(whole, len, len);
	for (size_t i = 0; i < list->count; i++) {
		memcpy(list->iov[i].iov_base, whole, list->iov[i].iov_len);
		whole += list->iov[i].iov_len;
	}
}

static void check_scattered(struct fx_side *side, const struct scatter *list,
			    size_t len)
{
	char *whole = side->buf + SLOT;

	for (size_t i = 0; i < list->count; i++) {
		const struct iovec *piece = &list->iov[i];

		whole = mempcpy(whole, piece->iov_base, piece->iov_len);
		CHECK_ZERO((char *)piece->iov_base + piece->iov_len, GAP);
	}
	CHECK_PAYLOAD(side->buf + SLOT, len, len);
}

/* Each call starts with a's buffer holding the pattern len, and b's zeroed. */
static void for_sizes(void (*call)(size_t len), bool injected)
{
	size_t limit;

	fx_pair_open(&pair, &(struct fx_config){ .lanes = 3 });
	limit = injected ? a->info->tx_attr->inject_size : SLOT - 4 * GAP;
	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		size_t len = sizes[i] < limit ? sizes[i] : limit;

		memset(b->buf, 0, SLOT);
		fx_fill(a->buf, len, len);
		call(len);
	}
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	fx_pair_close(&pair);
}

static void sent(uint64_t flags)
{
	CHECK_EQ(fx_expect_tx(a, a->buf).flags, flags);
}

static void check_cq_data(const struct fi_cq_err_entry *entry, bool present)
{
	CHECK_EQ(!!(entry->flags & FI_REMOTE_CQ_DATA), present);
	if (present)
		CHECK_EQ(entry->data, CQ_DATA);
}

static void received(size_t len, bool with_data)
{
	struct fi_cq_err_entry entry = fx_received(b, 0, len, len);

	CHECK_EQ(entry.flags & ~FI_REMOTE_CQ_DATA, FI_MSG | FI_RECV);
	check_cq_data(&entry, with_data);
	CHECK_ZERO(b->buf + len, GAP);
}

static void do_send(size_t len)
{
	fx_recv(b, 0, SLOT);
	CHECK_OK(fi_send(a->ep, a->buf, len, a->desc, 0, a->buf));
	received(len, false);
	sent(FI_MSG | FI_SEND);
	if (!fx_has_cq_data(a->info))
		return;

	memset(b->buf, 0, len);
	fx_recv(b, 0, len);
	CHECK_OK(fi_senddata(a->ep, a->buf, len, a->desc, CQ_DATA, 0, a->buf));
	received(len, true);
	sent(FI_MSG | FI_SEND);
}

static void do_sendv(size_t len)
{
	struct scatter from = scatter(a, len, FX_IOVS);
	struct scatter to = scatter(b, len, FX_IOVS - 1);

	fill_scattered(a, &from, len);
	CHECK_OK(fi_recvv(b->ep, to.iov, to.desc, to.count, 0, b->buf));
	CHECK_OK(fi_sendv(a->ep, from.iov, from.desc, from.count, 0, a->buf));
	fx_expect_rx(b, b->buf, len);
	check_scattered(b, &to, len);
	sent(FI_MSG | FI_SEND);
}

static void do_sendmsg(size_t len)
{
	bool with_data = fx_has_cq_data(a->info);

	fx_post(b, &(struct fx_request){
			   .op = FX_RECV, .len = SLOT, .iovs = FX_IOVS });
	fx_post(a, &(struct fx_request){ .op = FX_SEND,
					 .len = len,
					 .iovs = 2,
					 .flags = with_data ? FI_REMOTE_CQ_DATA
							    : 0,
					 .data = CQ_DATA });
	received(len, with_data);
	sent(FI_MSG | FI_SEND);
}

static void before_inject(size_t len)
{
	memset(b->buf, 0, len);
	if (fx_is_iwarp(a->info))
		fx_recv(b, 0, SLOT);
}

/* Except on iWARP, the buffer is overwritten before the receive is posted. */
static void injected(size_t len, bool with_data)
{
	memset(a->buf, 0, len);
	if (!fx_is_iwarp(a->info))
		fx_recv(b, 0, SLOT);
	received(len, with_data);
	fx_fill(a->buf, len, len);
}

static void do_inject(size_t len)
{
	before_inject(len);
	CHECK_OK(fi_inject(a->ep, a->buf, len, 0));
	injected(len, false);
	if (fx_has_cq_data(a->info)) {
		before_inject(len);
		CHECK_OK(fi_injectdata(a->ep, a->buf, len, CQ_DATA, 0));
		injected(len, true);
	}
	before_inject(len);
	fx_post(a, &(struct fx_request){ .op = FX_SEND,
					 .len = len,
					 .iovs = 2,
					 .flags = FI_INJECT });
	injected(len, false);
	sent(FI_MSG | FI_SEND);
}

/* A later send shows that the write before it has been placed. */
static void written(size_t len)
{
	fx_recv(b, 2 * SLOT, 1);
	CHECK_OK(fi_inject(a->ep, "", 1, 0));
	fx_expect_rx(b, b->buf + 2 * SLOT, 1);
	CHECK_PAYLOAD(b->buf, len, len);
	CHECK_ZERO(b->buf + len, GAP);
	memset(b->buf, 0, len);
}

static void written_with_data(size_t len)
{
	struct fi_cq_err_entry entry = fx_next(b, b->rx_cq);

	CHECK_EQ(entry.err, 0);
	CHECK_PAYLOAD(b->buf, len, len);
	CHECK_EQ(entry.flags & ~FI_REMOTE_CQ_DATA, FI_RMA | FI_REMOTE_WRITE);
	check_cq_data(&entry, true);
	memset(b->buf, 0, len);
}

static void do_write(size_t len)
{
	struct scatter from = scatter(a, len, FX_IOVS);

	CHECK_OK(fi_write(a->ep, a->buf, len, a->desc, 0, a->peer_buf,
			  a->peer_key, a->buf));
	written(len);
	sent(FI_RMA | FI_WRITE);

	fill_scattered(a, &from, len);
	CHECK_OK(fi_writev(a->ep, from.iov, from.desc, from.count, 0,
			   a->peer_buf, a->peer_key, a->buf));
	written(len);
	sent(FI_RMA | FI_WRITE);
}

static void do_writedata(size_t len)
{
	fx_recv(b, SLOT, 0);
	CHECK_OK(fi_writedata(a->ep, a->buf, len, a->desc, CQ_DATA, 0,
			      a->peer_buf, a->peer_key, a->buf));
	written_with_data(len);
	sent(FI_RMA | FI_WRITE);

	fx_recv(b, SLOT, 0);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = len,
					 .iovs = FX_IOVS,
					 .flags = FI_REMOTE_CQ_DATA,
					 .data = CQ_DATA });
	written_with_data(len);
	sent(FI_RMA | FI_WRITE);
}

static void do_inject_write(size_t len)
{
	CHECK_OK(fi_inject_write(a->ep, a->buf, len, 0, a->peer_buf,
				 a->peer_key));
	memset(a->buf, 0, len);
	written(len);
	if (!fx_has_cq_data(a->info))
		return;

	fx_fill(a->buf, len, len);
	CHECK_OK(fi_inject_writedata(a->ep, a->buf, len, CQ_DATA, 0,
				     a->peer_buf, a->peer_key));
	memset(a->buf, 0, len);
	fx_recv(b, SLOT, 0);
	written_with_data(len);
}

static void fetched(void)
{
	CHECK_EQ(fx_expect_tx(b, b->buf).flags, FI_RMA | FI_READ);
}

static void do_read(size_t len)
{
	struct scatter to = scatter(b, len, FX_IOVS);

	CHECK_OK(fi_readv(b->ep, to.iov, to.desc, to.count, 0, b->peer_buf,
			  b->peer_key, b->buf));
	fetched();
	check_scattered(b, &to, len);

	fx_post(b,
		&(struct fx_request){ .op = FX_READ, .len = len, .iovs = 2 });
	fetched();
	CHECK_PAYLOAD(b->buf, len, len);

	fx_checked_read(b, len);
}

static void sends(void)
{
	for_sizes(do_send, false);
}

static void scattered_sends(void)
{
	for_sizes(do_sendv, false);
}

static void message_sends(void)
{
	for_sizes(do_sendmsg, false);
}

static void injected_sends(void)
{
	for_sizes(do_inject, true);
}

static void writes(void)
{
	for_sizes(do_write, false);
}

static void writes_with_data(void)
{
	for_sizes(do_writedata, false);
}

static void injected_writes(void)
{
	for_sizes(do_inject_write, true);
}

static void reads(void)
{
	for_sizes(do_read, false);
}

static const struct fx_case cases[] = {
	FX_CASE(sends),		  FX_CASE(scattered_sends),
	FX_CASE(message_sends),	  FX_CASE(injected_sends),
	FX_CASE(writes),	  FX_CASE(writes_with_data),
	FX_CASE(injected_writes), FX_CASE(reads),
};

FX_MAIN(cases)
