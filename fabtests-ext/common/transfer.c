/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posts the data transfers that most cases need, and checks what they moved. */
#include "transfer.h"

/* Far from the small seeds that cases choose. */
static _Thread_local uint64_t last_seed = 1ULL << 32;

static ssize_t try_rma(struct fx_side *side, const struct fx_request *request,
		       const struct fi_msg *local)
{
	struct fi_rma_iov remote = { side->peer_buf + request->peer_at,
				     request->len, side->peer_key };
	struct fi_msg_rma msg = { .msg_iov = local->msg_iov,
				  .desc = local->desc,
				  .iov_count = local->iov_count,
				  .addr = local->addr,
				  .rma_iov = &remote,
				  .rma_iov_count = 1,
				  .context = local->context,
				  .data = local->data };

	if (request->op == FX_READ)
		return fi_readmsg(side->ep, &msg, request->flags);
	return fi_writemsg(side->ep, &msg, request->flags);
}

ssize_t fx_try(struct fx_side *side, const struct fx_request *request)
{
	char *place = side->buf + request->at;
	struct iovec iov[FX_IOVS];
	void *desc[FX_IOVS];
	size_t left = request->len;
	struct fi_msg msg = { .msg_iov = iov,
			      .desc = desc,
			      .iov_count = request->iovs ? request->iovs : 1,
			      .addr = side->peer_addr,
			      .context = place,
			      .data = request->data };

	CHECK(msg.iov_count <= FX_IOVS);
	for (size_t i = 0; i < msg.iov_count; i++) {
		size_t len = i + 1 < msg.iov_count ? left / 3 : left;

		iov[i] = (struct iovec){ place, len };
		desc[i] = side->desc;
		place += len;
		left -= len;
	}
	if (request->op == FX_SEND)
		return fi_sendmsg(side->ep, &msg, request->flags);
	if (request->op != FX_RECV)
		return try_rma(side, request, &msg);
	msg.addr = FI_ADDR_UNSPEC;
	return fi_recvmsg(side->srx ? side->srx : side->ep, &msg,
			  request->flags);
}

void fx_post(struct fx_side *side, const struct fx_request *request)
{
	FX_POST(side, fx_try(side, request));
}

void fx_recv(struct fx_side *side, size_t at, size_t len)
{
	FX_POST(side, fi_recv(side->srx ? side->srx : side->ep, side->buf + at,
			      len, side->desc, FI_ADDR_UNSPEC, side->buf + at));
}

void fx_send(struct fx_side *side, size_t at, size_t len, uint64_t seed)
{
	fx_fill(side->buf + at, len, seed);
	FX_POST(side, fi_send(side->ep, side->buf + at, len, side->desc,
			      side->peer_addr, side->buf + at));
}

struct fi_cq_err_entry fx_received(struct fx_side *side, size_t at, size_t len,
				   uint64_t seed)
{
	struct fi_cq_err_entry entry = fx_expect_rx(side, side->buf + at, len);

	CHECK_PAYLOAD(side->buf + at, len, seed);
	return entry;
}

void fx_checked_send(struct fx_side *side, size_t len)
{
	fx_recv(side->peer, 0, len);
	fx_send(side, 0, len, ++last_seed);
	fx_received(side->peer, 0, len, last_seed);
	fx_expect_tx(side, side->buf);
}

void fx_checked_write(struct fx_side *side, size_t len)
{
	fx_fill(side->buf, len, ++last_seed);
	fx_post(side, &(struct fx_request){ .op = FX_WRITE,
					    .len = len,
					    .flags = FI_DELIVERY_COMPLETE });
	fx_expect_tx(side, side->buf);
	CHECK_PAYLOAD(side->peer->buf, len, last_seed);
}

void fx_checked_read(struct fx_side *side, size_t len)
{
	fx_fill(side->peer->buf, len, ++last_seed);
	FX_POST(side,
		fi_read(side->ep, side->buf, len, side->desc, side->peer_addr,
			side->peer_buf, side->peer_key, side->buf));
	fx_expect_tx(side, side->buf);
	CHECK_PAYLOAD(side->buf, len, last_seed);
}

void fx_failed_write(struct fx_side *side)
{
	struct fx_request request = { .op = FX_WRITE, .len = 8 };

	if (fx_is_iwarp(side->info))
		request.flags = FI_TRANSMIT_COMPLETE;
	side->peer_key++;
	fx_post(side, &request);
	CHECK(fx_next(side, side->tx_cq).err);
}

void fx_checked_exchange(struct fx_side *side, size_t len)
{
	fx_checked_send(side, len);
	fx_checked_send(side->peer, len);
}
