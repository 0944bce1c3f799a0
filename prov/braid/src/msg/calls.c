/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The call forms of MSG endpoints, for one buffer that is one request. */
#include "api/forms.h"
#include "msg/msg.h"

static BRAID_INLINE size_t brief_limit(uint64_t kind)
{
	return SIZE_MAX;
}

static BRAID_INLINE bool try_transmit(struct braid_ep *ep,
				      const struct braid_request *request)
{
	struct braid_msg_ep *msg = braid_msg_of(ep);
	const struct braid_mr *mr = braid_request_mr(request, 0);
	struct ibv_sge sge = { (uintptr_t)request->iov->iov_base,
			       (uint32_t)request->len, 0 };
	bool has_data = request->flags & FI_REMOTE_CQ_DATA;
	bool copies = request->flags & FI_INJECT || (!mr && !request->brief);
	enum ibv_wr_opcode opcode =
		has_data ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
	struct braid_op *op;

	if (request->kind & FI_TAGGED || request->count != 1 ||
	    request->len - 1 >= msg->fast_limit ||
	    !braid_conn_ready(&msg->conn, 0) ||
	    (copies ? request->kind & FI_READ ||
			      request->len > (request->brief
						      ? BRAID_SMALL_COPY
						      : BRAID_INJECT_SIZE)
		    : !mr) ||
	    (request->kind & FI_RMA &&
	     (has_data || !braid_key_is_hardware(request->key))))
		return false;
	op = braid_conn_take(&msg->conn, request);
	if (copies) {
		braid_copy(op->data, request->iov->iov_base, request->len);
		sge.addr = (uintptr_t)op->data;
		sge.lkey = op->lkey;
	} else {
		sge.lkey = request->kind & FI_READ ? mr->sink_lkey : mr->lkey;
	}
	if (request->kind & FI_RMA) {
		opcode = request->kind & FI_READ ? IBV_WR_RDMA_READ
						 : IBV_WR_RDMA_WRITE;
		op->request.wr.rdma.remote_addr = request->addr;
		op->request.wr.rdma.rkey = (uint32_t)request->key;
	} else if (has_data) {
		op->request.imm_data = htobe32((uint32_t)request->data);
	}
	braid_op_describe(&msg->conn, op, opcode, sge,
			  request->flags & (FI_COMPLETION | BRAID_COUNTED));
	braid_conn_post(&msg->conn, op, request->len,
			!(request->kind & FI_RMA));
	return true;
}

static BRAID_INLINE bool try_receive(struct braid_ep *ep,
				     const struct braid_request *request,
				     ssize_t *ret)
{
	struct braid_msg_ep *msg = braid_msg_of(ep);
	const struct braid_mr *mr = braid_request_mr(request, 0);
	struct braid_msg_receive *receive;
	struct ibv_recv_wr *bad;
	int code;

	if (request->kind & FI_TAGGED || request->count != 1 ||
	    !msg->own.bufpool.pool.free || !mr || request->len - 1 >= INT32_MAX)
		return false;
	receive = braid_pool_pop(&msg->own.bufpool.pool);
	receive->context = request->context;
	receive->flags = request->flags & FI_COMPLETION;
	receive->sges[0] = (struct ibv_sge){ (uintptr_t)request->iov->iov_base,
					     (uint32_t)request->len, mr->lkey };
	code = ibv_post_recv(msg->conn.ordered->qp, &receive->request, &bad);
	if (braid_unlikely(code))
		*ret = braid_msg_refused(receive, code);
	return true;
}

struct braid_calls braid_msg_calls[BRAID_INSTANCES] = { BRAID_FORMS(_full),
							BRAID_FORMS(),
							BRAID_FORMS(_hmem) };
