/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RMA that the devices carry out, with no help from the target's software. */
#include "rdm/defer.h"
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
	struct braid_error unflushed;

	if (braid_unlikely(transfer->on_device) && op->kind == BRAID_OP_READ &&
	    !error)
		error = braid_hmem_flush(op->conn->ep, &op->striped.local,
					 &unflushed);
	if (copied && !error)
		braid_iov_scatter(transfer->buffers.iov,
				  transfer->buffers.count, 0,
				  braid_ptr(op->striped.local.pieces[0].addr),
				  transfer->moved);
	braid_txbuf_unload(transfer->conn, op);
	braid_transfer_finish(transfer, error);
}

/*
 * Small transfers pass through the provider's memory; large ones are pinned.
 * So is any READ on iWARP, whose sink a peer may write.
 */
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

	transfer->on_device = request->flags & BRAID_ON_DEVICE;
	copies &= !transfer->on_device &&
		  (write || !transfer->conn->rdm->ep.device->iwarp);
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

static BRAID_INLINE void submit(struct braid_rdm_conn *conn,
				struct braid_op *op,
				const struct braid_request *request,
				struct braid_key *key)
{
	op->imm = (uint32_t)request->data;
	if (key) {
		braid_op_aim(op, braid_key_iova(key, request->addr),
			     key->listing.rkey);
		braid_key_use(conn, key, op, request,
			      op->flags & BRAID_OP_TIED
				      ? BRAID_ACCESS_NONE
				      : braid_key_counts(
						key, braid_rma_access(
							     request->flags)));
	} else {
		braid_op_aim(op, request->addr, (uint32_t)request->key);
	}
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
	op->flags |= request->flags & FI_REMOTE_CQ_DATA;
	submit(conn, op, request, key);
	return 0;
}

/* A region's counter needs the key, and stripes have no one request. */
static bool carries_data(const struct braid_rdm_conn *conn,
			 const struct braid_request *request,
			 const struct braid_key *key)
{
	return braid_rdm_peer_has(conn, BRAID_FEATURE_IMMEDIATE) &&
	       request->data <= UINT32_MAX && request->count == 1 &&
	       request->len - 1 < braid_rdm_unstriped(&conn->rdm->ep) &&
	       !braid_key_counts(key, BRAID_ACCESS_WRITE);
}

/* Other CQ data follows in a packet, whose completion is the operation's. */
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
	bool follows = request->flags & FI_REMOTE_CQ_DATA &&
		       !carries_data(conn, request, key);
	struct braid_op *op, *news = NULL;
	struct braid_transfer *transfer;
	char *unused;
	int ret;

	if ((request->flags & (FI_WRITE | BRAID_ON_DEVICE)) == FI_WRITE &&
	    !follows && request->len <= BRAID_INJECT_SIZE)
		return write_small(conn, request, key);
	if (follows && !(news = braid_packet_load(conn, &wrote, &unused)))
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
	op->flags = news ? BRAID_OP_TIED | (request->flags & BRAID_ON_DEVICE)
			 : request->flags & ~FI_FENCE;
	op->finish = op_done;
	op->user[1] = transfer;
	submit(conn, op, request, key);
	if (news) {
		braid_txbuf_report(news, request);
		braid_conn_submit(&conn->base, news);
	}
	return 0;
}

/* Bytes that were copied may have been reused since, so they are injected. */
void braid_rdm_recall_rma(struct braid_op *op, struct braid_list *before)
{
	struct braid_transfer *transfer =
		op->finish == op_done ? op->user[1] : NULL;
	struct braid_op *news = op->flags & BRAID_OP_TIED ? op->next : NULL;
	struct iovec local = { braid_ptr(op->striped.local.pieces->addr),
			       op->striped.len };
	struct braid_request request = {
		.flags = (news ? news : op)->flags & ~BRAID_OP_FLAGS,
		.iov = &local,
		.count = 1,
		.len = op->striped.len,
		.context = transfer && !news ? transfer->result.op_context
					     : (news ? news : op)->context,
		.data = op->imm,
		.addr = op->addr,
		.key = op->key,
	};
	struct braid_packet wrote;

	if (news) {
		braid_packet_decode(&wrote, news->data, news->striped.len);
		request.flags |= FI_REMOTE_CQ_DATA;
		request.data = wrote.data;
	}
	if (transfer && (op->kind == BRAID_OP_READ || !transfer->moved)) {
		request.iov = transfer->buffers.iov;
		request.desc = (void **)transfer->buffers.descs;
		request.count = transfer->buffers.count;
	} else if (op->finish == braid_txbuf_read) {
		local.iov_base = op->user[1];
	} else if (op->kind == BRAID_OP_WRITE &&
		   (op->finish || local.iov_base == op->data)) {
		request.flags |= FI_INJECT;
	}
	if (!braid_defer_again(braid_rdm_conn_of(op->conn), &request, before))
		return;
	if (transfer)
		transfer->result.flags = 0;
	else
		braid_txbuf_silence(op);
	if (news)
		braid_txbuf_silence(news);
}
