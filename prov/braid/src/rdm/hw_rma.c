/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RMA that the devices carry out, with no help from the target's software. */
#include "rdm/keys.h"
#include "rdm/transfer.h"
#include "util/iov.h"

static void ended(struct braid_transfer *transfer,
		  const struct braid_error *error)
{
	if (transfer->result.flags)
		braid_ep_sent(&transfer->conn->rdm->ep,
			      transfer->result.op_context,
			      transfer->result.flags, error);
}

static void op_done(struct braid_op *op, const struct braid_error *error)
{
	struct braid_transfer *transfer = op->user[1];
	bool copied = op->kind == BRAID_OP_READ && transfer->moved;

	if (copied && !error)
		braid_iov_scatter(transfer->buffers.iov,
				  transfer->buffers.count, 0,
				  braid_ptr(op->striped.local.pieces[0].addr),
				  transfer->moved);
	braid_txbuf_unload(transfer->conn, op);
	braid_transfer_finish(transfer, error);
}

/* Small transfers pass through the provider's memory; large ones are pinned. */
static int prepare_local(struct braid_transfer *transfer,
			 const struct braid_request *request,
			 struct braid_op **op)
{
	bool write = request->flags & FI_WRITE;
	bool copies = request->len <= BRAID_INJECT_SIZE ||
		      request->flags & FI_INJECT ||
		      (request->len <= BRAID_EAGER_SIZE &&
		       !braid_mr_covering(
			       &transfer->conn->rdm->ep.domain->regions,
			       braid_request_mr(request, 0),
			       request->iov->iov_base, request->iov->iov_len));
	char *bytes;

	*op = braid_txbuf_get(transfer->conn, copies ? request->len : 0,
			      &bytes);
	if (!*op)
		return -FI_EAGAIN;
	braid_buffers_set(&transfer->buffers, request);
	transfer->len = (*op)->striped.len = request->len;
	if (copies) {
		transfer->moved = request->len;
		if (write)
			braid_iov_gather(bytes, request->iov, request->count, 0,
					 request->len);
	} else if (!braid_transfer_register(
			   transfer, write ? BRAID_USE_SOURCE : BRAID_USE_SINK,
			   false, &(*op)->striped.local)) {
		braid_txbuf_put(transfer->conn, *op);
		return -FI_ENOKEY;
	}
	return 0;
}

/* With a key from the directory, braid_key_aim() has the last word. */
static BRAID_INLINE void submit(struct braid_rdm_conn *conn,
				struct braid_op *op,
				const struct braid_request *request,
				struct braid_key *key)
{
	braid_op_aim(op, request->addr, (uint32_t)request->key);
	if (key)
		braid_key_use(conn, key, op, request->flags & FI_READ,
			      request->addr);
	braid_conn_submit(&conn->base, op);
}

/* A small write needs nothing after its request has completed. */
static ssize_t write_small(struct braid_rdm_conn *conn,
			   const struct braid_request *request,
			   struct braid_key *key)
{
	char *bytes;
	struct braid_op *op = braid_txbuf_get(conn, request->len, &bytes);

	if (!op)
		return -FI_EAGAIN;
	braid_iov_gather(bytes, request->iov, request->count, 0, request->len);
	op->kind = BRAID_OP_WRITE;
	braid_txbuf_report(op, request);
	submit(conn, op, request, key);
	return 0;
}

/* CQ data follows in a packet, whose completion is then the operation's. */
ssize_t braid_rdm_hw_rma(struct braid_rdm_conn *conn,
			 const struct braid_request *request,
			 struct braid_key *key)
{
	struct braid_packet wrote = { .type = BRAID_PACKET_WROTE,
				      .flags = BRAID_PACKET_CQ_DATA,
				      .code = key != NULL,
				      .key = key ? request->key : 0,
				      .data = request->data,
				      .len = request->len };
	bool has_data = request->flags & FI_REMOTE_CQ_DATA;
	struct braid_op *op, *news = NULL;
	struct braid_transfer *transfer;
	char *unused;
	int ret;

	if (request->flags & FI_WRITE && !has_data &&
	    request->len <= BRAID_INJECT_SIZE)
		return write_small(conn, request, key);
	if (has_data && !(news = braid_packet_load(conn, &wrote, &unused)))
		return -FI_EAGAIN;
	transfer = braid_transfer_new(conn, ended);
	ret = transfer ? prepare_local(transfer, request, &op) : -FI_ENOMEM;
	if (ret) {
		if (transfer)
			braid_transfer_free(transfer);
		if (news)
			braid_txbuf_put(conn, news);
		return ret;
	}
	transfer->result =
		(struct fi_cq_tagged_entry){ .op_context = request->context,
					     .flags = news ? 0
							   : request->flags };
	op->kind = request->flags & FI_WRITE ? BRAID_OP_WRITE : BRAID_OP_READ;
	op->flags = news ? BRAID_OP_TIED : request->flags & ~FI_FENCE;
	op->finish = op_done;
	op->user[1] = transfer;
	submit(conn, op, request, key);
	if (news) {
		braid_txbuf_report(news, request);
		braid_conn_submit(&conn->base, news);
	}
	return 0;
}
