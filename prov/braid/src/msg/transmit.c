/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends, RMA and atomics on a MSG endpoint. */
#include "api/hmem.h"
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

static void device_read_done(struct braid_op *op,
			     const struct braid_error *error)
{
	struct braid_ep *ep = op->conn->ep;
	struct braid_error unflushed;

	if (!error)
		error = braid_hmem_flush(ep, &op->striped.local, &unflushed);
	braid_ep_sent(ep, op->context, op->flags, error);
}

static int prepare_on_device(struct braid_ep *ep, struct braid_op *op,
			     const struct braid_request *request)
{
	struct braid_request staged = *request;

	if (request->flags & FI_INJECT) {
		braid_op_use_data(op, request->len);
		return braid_hmem_stage(ep, &staged,
					&(struct iovec){ op->data, 0 });
	}
	if (!braid_op_use_regions(op, request))
		return braid_refuse(
			FI_EINVAL,
			"a buffer of a MSG endpoint has no descriptor (see FI_MR_LOCAL)");
	if (op->kind == BRAID_OP_READ)
		op->finish = device_read_done;
	return 0;
}

static int prepare_transfer(struct braid_ep *ep, struct braid_op *op,
			    const struct braid_request *request)
{
	op->kind = request->flags & FI_SEND   ? BRAID_OP_SEND
		   : request->flags & FI_READ ? BRAID_OP_READ
					      : BRAID_OP_WRITE;
	if (request->flags & BRAID_ON_DEVICE)
		return prepare_on_device(ep, op, request);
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
	op = conn->room > 0 ? braid_conn_get_op(conn) : NULL;
	if (!op)
		return -FI_EAGAIN;
	ret = request->atomic ? prepare_atomic(op, request)
			      : prepare_transfer(ep, op, request);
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
