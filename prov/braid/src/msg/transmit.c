/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends, RMA and atomics on a MSG endpoint. */
#include "api/mr.h"
#include "msg/msg.h"
#include "util/iov.h"

size_t braid_msg_atomic_count(const struct braid_device *device,
			      enum fi_datatype datatype, enum fi_op op)
{
	return device->attr.atomic_cap != IBV_ATOMIC_NONE && !device->iwarp &&
	       (datatype == FI_INT64 || datatype == FI_UINT64) &&
	       (op == FI_SUM || op == FI_ATOMIC_READ || op == FI_CSWAP);
}

static void atomic_done(struct braid_op *op, const struct braid_error *error)
{
	if (!error && op->user[0])
		memcpy(op->user[0], op->data, sizeof(uint64_t));
	braid_ep_sent(op->conn->ep, op->context, op->flags, error);
}

static int prepare_atomic(struct braid_op *op,
			  const struct braid_request *request)
{
	const struct braid_atomic *atomic = request->atomic;
	uint64_t operand = 0;

	if (!atomic->size || request->addr % sizeof(operand) ||
	    request->flags & FI_REMOTE_CQ_DATA)
		return braid_refuse(
			FI_EINVAL,
			"the device's atomics take one aligned word and no CQ data");
	braid_iov_gather(&operand, request->iov, request->count, 0,
			 sizeof(operand));
	op->kind = atomic->op == FI_CSWAP ? BRAID_OP_SWAP : BRAID_OP_FETCH_ADD;
	op->compare_add = op->swap = operand;
	braid_iov_gather(&op->compare_add, atomic->compare.iov,
			 atomic->compare.count, 0, sizeof(operand));
	op->user[0] = NULL;
	for (size_t i = 0; i < atomic->result.count; i++)
		if (atomic->result.iov[i].iov_len)
			op->user[0] = atomic->result.iov[i].iov_base;
	op->finish = atomic_done;
	braid_op_use_data(op, sizeof(operand));
	return 0;
}

static int prepare_transfer(struct braid_op *op,
			    const struct braid_request *request)
{
	op->kind = request->flags & FI_SEND   ? BRAID_OP_SEND
		   : request->flags & FI_READ ? BRAID_OP_READ
					      : BRAID_OP_WRITE;
	if (!(request->flags & FI_INJECT) && braid_op_use_regions(op, request))
		return 0;
	if (op->kind == BRAID_OP_READ || request->len > BRAID_INJECT_SIZE)
		return braid_refuse(
			FI_EINVAL,
			"a buffer of a MSG endpoint has no descriptor (see FI_MR_LOCAL)");
	braid_iov_gather(op->data, request->iov, request->count, 0,
			 request->len);
	braid_op_use_data(op, request->len);
	return 0;
}

/*
 * Operands and inline bytes are taken during the call.  So a fence, and with it
 * all that follows, is pushed back while a buffer is still to be filled.
 */
static bool is_fetching(const struct braid_conn *conn)
{
	for (const struct braid_op *op = conn->head; op; op = op->next)
		if (op->flags & FI_READ)
			return true;
	return false;
}

/* A peer's message can come before FI_CONNECTED, so a reply is queued. */
ssize_t braid_msg_transmit(struct braid_ep *ep,
			   const struct braid_request *request)
{
	struct braid_msg_ep *msg = braid_msg_of(ep);
	struct braid_conn *conn = &msg->conn;
	struct braid_op *op;
	int ret;

	if (conn->state == BRAID_CONN_CONNECTING)
		braid_conn_sync(conn);
	if (!msg->started || conn->state >= BRAID_CONN_PURGING)
		return braid_refuse(FI_EOPBADSTATE,
				    "the endpoint is not connected");
	if (request->flags & FI_REMOTE_CQ_DATA && ep->device->iwarp)
		return braid_refuse(FI_EBADFLAGS,
				    "iWARP has no remote CQ data");
	if (request->flags & FI_REMOTE_CQ_DATA && request->flags & FI_RMA &&
	    !msg->writes_data)
		return braid_refuse(
			FI_EBADFLAGS,
			"a write with CQ data takes a receive at the peer, so the hints must have the mode FI_RX_CQ_DATA");
	if (request->flags & (FI_RMA | FI_ATOMIC) &&
	    !braid_key_is_hardware(request->key))
		return braid_refuse(FI_EINVAL, "%#llx is not a key of a device",
				    (unsigned long long)request->key);
	if (request->flags & FI_FENCE && is_fetching(conn)) {
		braid_conn_reap(conn);
		return -FI_EAGAIN;
	}
	op = conn->credits > 0 ? braid_conn_get_op(conn) : NULL;
	if (!op)
		return -FI_EAGAIN;
	ret = request->atomic ? prepare_atomic(op, request)
			      : prepare_transfer(op, request);
	if (ret) {
		braid_conn_put_op(conn, op);
		return ret;
	}
	op->context = request->context;
	op->flags = request->flags;
	op->imm = (uint32_t)request->data;
	braid_op_aim(op, request->addr, (uint32_t)request->key);
	braid_conn_submit(conn, op);
	return 0;
}

/* The fast calls take the common case, and pass on all others untouched. */
static BRAID_INLINE struct braid_msg_ep *msg_of(struct fid_ep *fid)
{
	return braid_msg_of(braid_ep_of(fid));
}

static BRAID_INLINE bool is_ready(struct braid_msg_ep *msg)
{
	return braid_ep_try(&msg->ep.fid) && braid_conn_ready(&msg->conn);
}

static BRAID_INLINE bool can_inline(const struct braid_msg_ep *msg,
				    const void *buf, size_t len)
{
	return len - 1 < msg->conn.inline_size && buf;
}

static BRAID_INLINE bool can_point(const struct braid_msg_ep *msg, size_t len,
				   const void *desc)
{
	return len - 1 < msg->fast_limit && desc;
}

static BRAID_INLINE ssize_t post(struct braid_msg_ep *msg,
				 enum ibv_wr_opcode opcode,
				 unsigned int send_flags, const void *buf,
				 size_t len, void *context, uint64_t flags)
{
	struct braid_conn *conn = &msg->conn;

	conn->wr.opcode = opcode;
	conn->wr.send_flags = send_flags;
	return braid_ep_exit(&msg->ep,
			     braid_conn_post(conn, buf, len, context, flags));
}

static BRAID_INLINE void aim(struct braid_msg_ep *msg, uint64_t addr,
			     uint64_t key)
{
	msg->conn.wr.wr.rdma.remote_addr = addr;
	msg->conn.wr.wr.rdma.rkey = (uint32_t)key;
}

static BRAID_NOINLINE ssize_t pointing_send(struct fid_ep *fid, const void *buf,
					    size_t len, void *desc,
					    fi_addr_t peer, void *context)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (braid_unlikely(!is_ready(msg) || !can_point(msg, len, desc)))
		return braid_msg_ops.send(fid, buf, len, desc, peer, context);
	msg->conn.sge.lkey = ((const struct braid_mr *)desc)->lkey;
	return post(msg, IBV_WR_SEND, IBV_SEND_SIGNALED, buf, len, context,
		    FI_MSG | FI_SEND | FI_COMPLETION);
}

static ssize_t fast_send(struct fid_ep *fid, const void *buf, size_t len,
			 void *desc, fi_addr_t peer, void *context)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (!can_inline(msg, buf, len) || !is_ready(msg))
		return pointing_send(fid, buf, len, desc, peer, context);
	return post(msg, IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_INLINE, buf,
		    len, context, FI_MSG | FI_SEND | FI_COMPLETION);
}

static BRAID_NOINLINE ssize_t pointing_write(struct fid_ep *fid,
					     const void *buf, size_t len,
					     void *desc, fi_addr_t peer,
					     uint64_t addr, uint64_t key,
					     void *context)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (braid_unlikely(!is_ready(msg) || !can_point(msg, len, desc) ||
			   !braid_key_is_hardware(key)))
		return braid_rma_ops.write(fid, buf, len, desc, peer, addr, key,
					   context);
	msg->conn.sge.lkey = ((const struct braid_mr *)desc)->lkey;
	aim(msg, addr, key);
	return post(msg, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, buf, len,
		    context, FI_RMA | FI_WRITE | FI_COMPLETION);
}

static ssize_t fast_write(struct fid_ep *fid, const void *buf, size_t len,
			  void *desc, fi_addr_t peer, uint64_t addr,
			  uint64_t key, void *context)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (!can_inline(msg, buf, len) || !braid_key_is_hardware(key) ||
	    !is_ready(msg))
		return pointing_write(fid, buf, len, desc, peer, addr, key,
				      context);
	aim(msg, addr, key);
	return post(msg, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		    buf, len, context, FI_RMA | FI_WRITE | FI_COMPLETION);
}

static ssize_t fast_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
			 fi_addr_t peer, uint64_t addr, uint64_t key,
			 void *context)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (braid_unlikely(!is_ready(msg) || !can_point(msg, len, desc) ||
			   !braid_key_is_hardware(key)))
		return braid_rma_ops.read(fid, buf, len, desc, peer, addr, key,
					  context);
	msg->conn.sge.lkey = ((const struct braid_mr *)desc)->sink_lkey;
	aim(msg, addr, key);
	return post(msg, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, buf, len, context,
		    FI_RMA | FI_READ | FI_COMPLETION);
}

static ssize_t fast_inject(struct fid_ep *fid, const void *buf, size_t len,
			   fi_addr_t peer)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (braid_unlikely(!is_ready(msg) || !can_inline(msg, buf, len) ||
			   len > BRAID_INJECT_SIZE))
		return braid_msg_ops.inject(fid, buf, len, peer);
	return post(msg, IBV_WR_SEND,
		    IBV_SEND_INLINE | braid_conn_pace(&msg->conn), buf, len,
		    NULL, FI_MSG | FI_SEND | FI_INJECT);
}

static ssize_t fast_inject_write(struct fid_ep *fid, const void *buf,
				 size_t len, fi_addr_t peer, uint64_t addr,
				 uint64_t key)
{
	struct braid_msg_ep *msg = msg_of(fid);

	if (braid_unlikely(!is_ready(msg) || !can_inline(msg, buf, len) ||
			   len > BRAID_INJECT_SIZE ||
			   !braid_key_is_hardware(key)))
		return braid_rma_ops.inject(fid, buf, len, peer, addr, key);
	aim(msg, addr, key);
	return post(msg, IBV_WR_RDMA_WRITE,
		    IBV_SEND_INLINE | braid_conn_pace(&msg->conn), buf, len,
		    NULL, FI_RMA | FI_WRITE | FI_INJECT);
}

void braid_msg_choose_transmit(struct braid_msg_ep *msg)
{
	struct braid_ep *ep = &msg->ep;

	if (!braid_ep_allows_fast(
		    ep, FI_INJECT_COMPLETE |
				(ep->device->iwarp ? 0 : FI_TRANSMIT_COMPLETE)))
		return;
	if ((ep->tx.op_flags | ep->tx.always) & FI_COMPLETION) {
		ep->msg_ops.send = fast_send;
		ep->rma_ops.write = fast_write;
		if (!ep->device->iwarp)
			ep->rma_ops.read = fast_read;
	}
	if (!ep->tx.counted) {
		ep->msg_ops.inject = fast_inject;
		ep->rma_ops.inject = fast_inject_write;
	}
}
