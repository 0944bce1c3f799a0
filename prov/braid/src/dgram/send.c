/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sending datagrams.  Each is signalled, so a close knows when all left. */
#include "dgram/dgram.h"
#include "util/iov.h"

static void finish(struct braid_dgram_send *send,
		   const struct braid_error *error)
{
	struct braid_dgram_ep *dgram = send->dgram;

	braid_bufpool_put(&dgram->sends, send);
	braid_ep_sent(&dgram->ep, send->context, send->flags, error);
}

/* Our own buffers cannot be at fault, so the QP is not worth reviving. */
static BRAID_NOINLINE void send_failed(struct braid_dgram_send *send,
				       enum ibv_wc_status status)
{
	struct braid_dgram_ep *dgram = send->dgram;
	struct braid_error error;

	dgram->errors += status != IBV_WC_WR_FLUSH_ERR;
	braid_wc_error(&error, dgram->ep.local.device.name, status, false);
	braid_task_post(dgram->ep.worker, &dgram->stop);
	finish(send, &error);
}

static void send_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_dgram_send *send =
		container_of(wr, struct braid_dgram_send, wr);
	struct braid_dgram_ep *dgram = send->dgram;

	dgram->reaped++;
	if (braid_unlikely(wc->status != IBV_WC_SUCCESS)) {
		send_failed(send, wc->status);
		return;
	}
	braid_bufpool_put(&dgram->sends, send);
	braid_ep_sent_fast(&dgram->ep, send->context, send->flags);
}

static void init_send(struct braid_bufpool *bufpool, void *object,
		      uint32_t lkey)
{
	struct braid_dgram_send *send = object;

	send->wr.done = send_done;
	send->dgram = container_of(bufpool, struct braid_dgram_ep, sends);
	send->lkey = lkey;
}

static const struct braid_bufpool_kind send_kind = { "datagram sends", 16,
						     BRAID_BUDGET_RECEIVE, true,
						     init_send };

void braid_dgram_sends_init(struct braid_dgram_ep *dgram, size_t depth)
{
	braid_bufpool_init(&dgram->sends, &send_kind, dgram->ep.worker,
			   sizeof(struct braid_dgram_send), depth);
	dgram->wr = (struct ibv_send_wr){
		.sg_list = &dgram->sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		.wr.ud.remote_qkey = RDMA_UDP_QKEY,
	};
}

static BRAID_NOINLINE int refused(struct braid_dgram_send *send, int code)
{
	struct braid_error error;

	send->dgram->posted--;
	braid_error_format(&error, code, "%s refused a send: %s",
			   send->dgram->ep.local.device.name,
			   fi_strerror(-braid_negate(code)));
	braid_warn("%s", error.data);
	finish(send, &error);
	return 0;
}

static BRAID_INLINE int post(struct braid_dgram_ep *dgram,
			     struct braid_dgram_send *send,
			     struct ibv_send_wr *wr,
			     const struct braid_dgram_dest *dest, size_t len)
{
	struct ibv_send_wr *bad;
	int ret;

	wr->wr_id = (uintptr_t)&send->wr;
	wr->wr.ud.ah = dest->ah;
	wr->wr.ud.remote_qpn = dest->name.qp_num;
	dgram->posted++;
	dgram->bytes += len;
	ret = ibv_post_send(dgram->qp, wr, &bad);
	return braid_unlikely(ret) ? refused(send, ret) : 0;
}

void braid_dgram_dispatch(struct braid_dgram_send *send,
			  struct braid_dgram_dest *dest,
			  const struct braid_error *error)
{
	struct braid_dgram_ep *dgram = send->dgram;
	struct ibv_sge sge = { (uintptr_t)send->data, send->len, send->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = send->len != 0,
		.opcode = send->flags & FI_REMOTE_CQ_DATA ? IBV_WR_SEND_WITH_IMM
							  : IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED |
			      (send->len && send->len <= dgram->inline_size
				       ? IBV_SEND_INLINE
				       : 0),
		.imm_data = htobe32(send->imm),
		.wr.ud.remote_qkey = RDMA_UDP_QKEY,
	};
	struct braid_error own;

	if (!error && !dest->ah && braid_dgram_dest_reach(dgram, dest, &own)) {
		braid_warn("%s", own.data);
		error = &own;
	}
	if (error)
		finish(send, error);
	else
		post(dgram, send, &wr, dest, send->len);
}

/* NULL unless the send can go inline at once. */
static BRAID_INLINE const struct braid_dgram_dest *fast_dest(
	struct braid_dgram_ep *dgram, const void *buf, size_t len,
	fi_addr_t peer)
{
	const struct braid_dgram_dest *dest =
		braid_ep_try(&dgram->ep.fid)
			? braid_peers_get(&dgram->ep.peers, peer)
			: NULL;

	return dest && dest->ah && len - 1 < dgram->inline_size && buf &&
			       dgram->sends.pool.free
		       ? dest
		       : NULL;
}

static BRAID_INLINE ssize_t fast_post(struct braid_dgram_ep *dgram,
				      const struct braid_dgram_dest *dest,
				      const void *buf, size_t len,
				      void *context, uint64_t flags)
{
	struct braid_dgram_send *send = braid_pool_pop(&dgram->sends.pool);

	send->context = context;
	send->flags = flags;
	dgram->sge.addr = (uintptr_t)buf;
	dgram->sge.length = (uint32_t)len;
	return braid_ep_exit(&dgram->ep,
			     post(dgram, send, &dgram->wr, dest, len));
}

static ssize_t fast_send(struct fid_ep *fid, const void *buf, size_t len,
			 void *desc, fi_addr_t peer, void *context)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(braid_ep_of(fid));
	const struct braid_dgram_dest *dest = fast_dest(dgram, buf, len, peer);

	if (braid_unlikely(!dest))
		return braid_msg_ops.send(fid, buf, len, desc, peer, context);
	return fast_post(dgram, dest, buf, len, context,
			 FI_MSG | FI_SEND | FI_COMPLETION);
}

static ssize_t fast_inject(struct fid_ep *fid, const void *buf, size_t len,
			   fi_addr_t peer)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(braid_ep_of(fid));
	const struct braid_dgram_dest *dest = fast_dest(dgram, buf, len, peer);

	if (braid_unlikely(!dest))
		return braid_msg_ops.inject(fid, buf, len, peer);
	return fast_post(dgram, dest, buf, len, NULL, FI_MSG | FI_SEND);
}

void braid_dgram_choose_transmit(struct braid_dgram_ep *dgram)
{
	struct braid_ep *ep = &dgram->ep;

	if (!braid_ep_allows_fast(ep,
				  FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE))
		return;
	ep->msg_ops.inject = fast_inject;
	if ((ep->tx.op_flags | ep->tx.always) & FI_COMPLETION)
		ep->msg_ops.send = fast_send;
}
