/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends, and the RMA and atomics that the target's software carries out. */
#include "rdm/ack.h"
#include "rdm/atomic.h"
#include "rdm/keys.h"
#include "rdm/rx_pool.h"
#include "rdm/transfer.h"
#include "transport/credit.h"
#include "util/iov.h"

static BRAID_INLINE void count_awaiting(const struct braid_transfer *transfer,
					size_t change)
{
	struct braid_rdm_conn *conn = transfer->conn;

	braid_rdm_count_awaiting(conn, transfer->result.flags, change);
	if (transfer->large)
		conn->awaiting_large_rma += change;
	if (transfer->state == BRAID_TRANSFER_ASKED ||
	    !(transfer->result.flags & FI_SEND))
		return;
	conn->unmatched += change;
	if (transfer->result.flags & FI_INJECT) {
		conn->held_injects += change;
		if (!(transfer->result.flags &
		      (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)))
			conn->unfenced += change;
		braid_rdm_conn_note_debt(conn);
	}
}

static void answered(struct braid_transfer *transfer,
		     const struct braid_error *error)
{
	struct braid_ep *ep = &transfer->conn->rdm->ep;
	const struct fi_cq_tagged_entry *result = &transfer->result;

	count_awaiting(transfer, (size_t)-1);
	if (braid_unlikely(error))
		braid_ep_sent(ep, result->op_context, result->flags, error);
	else
		braid_ep_sent_fast(ep, result->op_context, result->flags);
}

bool braid_transfer_is_offered_send(const struct braid_transfer *transfer)
{
	return transfer->end == answered &&
	       transfer->state == BRAID_TRANSFER_RTS_SENT &&
	       transfer->result.flags & FI_SEND;
}

static BRAID_INLINE void describe(struct braid_packet *packet,
				  const struct braid_request *request)
{
	braid_packet_init(packet, BRAID_PACKET_WRITE);
	packet->len = packet->payload_len = request->len;
	if (request->flags & FI_REMOTE_CQ_DATA) {
		packet->flags = BRAID_PACKET_CQ_DATA;
		packet->data = request->data;
	}
	if (request->flags & FI_SEND) {
		packet->type = request->flags & FI_TAGGED
				       ? BRAID_PACKET_TAGGED
				       : BRAID_PACKET_MESSAGE;
		packet->tag = request->flags & FI_TAGGED ? request->tag : 0;
		return;
	}
	packet->addr = request->addr;
	packet->key = request->key;
	if (request->atomic) {
		packet->type = BRAID_PACKET_ATOMIC;
		packet->flags |=
			request->flags & FI_READ ? BRAID_PACKET_FETCH : 0;
		packet->code = (uint8_t)request->atomic->op;
		packet->datatype = (uint8_t)request->atomic->datatype;
		packet->len = request->atomic->size;
		packet->payload_len +=
			request->atomic->compare.count ? packet->len : 0;
	} else if (request->flags & FI_READ) {
		packet->type = BRAID_PACKET_READ;
		packet->payload_len = 0;
	}
}

/* A prefixed message takes the request's last bytes; others start at 0. */
static BRAID_INLINE struct braid_op *load(struct braid_rdm_conn *conn,
					  const struct braid_packet *packet,
					  const struct braid_request *request)
{
	size_t offset = packet->flags & BRAID_PACKET_PREFIXED
				? request->len - packet->payload_len
				: 0;
	char *payload;
	struct braid_op *op = braid_packet_load(conn, packet, &payload);

	if (!op || !packet->payload_len)
		return op;
	payload += braid_iov_gather(payload, request->iov, request->count,
				    offset, packet->payload_len);
	if (request->atomic)
		braid_iov_gather(payload, request->atomic->compare.iov,
				 request->atomic->compare.count, 0,
				 packet->len);
	return op;
}

static bool prepare_rts(struct braid_transfer *transfer,
			struct braid_packet *packet,
			const struct braid_request *request)
{
	braid_buffers_set(&transfer->buffers, request);
	transfer->len = request->len;
	if (request->flags & FI_INJECT && request->len) {
		transfer->injected = malloc(request->len);
		if (!transfer->injected)
			return false;
		braid_iov_gather(transfer->injected, request->iov,
				 request->count, 0, request->len);
		transfer->buffers.iov[0] =
			(struct iovec){ transfer->injected, request->len };
		transfer->buffers.count = 1;
	}
	braid_transfer_make_rts(transfer, packet);

	/* With more pieces, an RTS would cost the peer more to hold. */
	if (transfer->conn->base.credit.held && packet->source.count > 1)
		packet->source.count = 0;
	return true;
}

/* Says where the bytes of the reply go, if it has any. */
static void expect(struct braid_transfer *transfer, struct braid_packet *packet,
		   const struct braid_request *request)
{
	const struct braid_atomic *atomic = request->atomic;

	braid_transfer_enter(transfer, BRAID_TRANSFER_ASKED);
	transfer->buffers.count = 0;
	if (request->flags & FI_SEND)
		packet->flags |= BRAID_PACKET_ANSWER;
	if (!(request->flags & FI_READ))
		return;
	braid_buffers_set(
		&transfer->buffers,
		atomic ? &(struct braid_request){ .iov = atomic->result.iov,
						  .count =
							  atomic->result.count }
		       : request);
	transfer->len = packet->len;
}

/*
 * A send by RTS ends only when the peer's application receives it, which may
 * first need a later one; so those are not counted.  A peer without the feature
 * would fail the connection for its backlog of answers.
 */
static bool awaits_too_much(struct braid_rdm_conn *conn)
{
	if (conn->awaiting < BRAID_AWAITING_LIMIT)
		return false;
	if (!braid_conn_is_up(&conn->base))
		return true;
	if (conn->base.cm.remote.features & BRAID_FEATURE_MANY_RTS)
		return conn->awaiting - conn->unmatched >= BRAID_AWAITING_LIMIT;

	if (conn->unmatched == conn->awaiting && !conn->warned) {
		braid_warn(
			"%s runs an older braid, which holds at most %d unmatched sends: more wait until it receives one",
			braid_addr_text(&conn->peer->addr).s,
			BRAID_AWAITING_LIMIT);
		conn->warned = true;
	}
	return true;
}

static ssize_t ask(struct braid_rdm_conn *conn,
		   const struct braid_request *request, bool rendezvous)
{
	struct braid_packet packet;
	struct braid_transfer *transfer;
	struct braid_op *op;

	if (awaits_too_much(conn))
		return -FI_EAGAIN;
	transfer = braid_transfer_new(conn, answered);
	if (!transfer)
		return -FI_ENOMEM;
	describe(&packet, request);
	packet.id = braid_transfer_name(transfer);
	transfer->on_device = request->flags & BRAID_ON_DEVICE;
	if (!rendezvous) {
		expect(transfer, &packet, request);
	} else if (!prepare_rts(transfer, &packet, request)) {
		braid_transfer_free(transfer);
		return braid_refuse(FI_ENOMEM, "no memory to hold an inject");
	}
	op = load(conn, &packet, request);
	if (!op) {
		braid_transfer_free(transfer);
		return -FI_EAGAIN;
	}
	transfer->result =
		(struct fi_cq_tagged_entry){ .op_context = request->context,
					     .flags = request->flags };
	transfer->large =
		request->flags & FI_RMA && request->len > BRAID_EAGER_SIZE;
	count_awaiting(transfer, 1);

	/* This read must follow one that the device may be doing. */
	op->flags = request->flags & (FI_INJECT | FI_MORE);
	if (request->flags & FI_READ &&
	    conn->rdm->ep.order & BRAID_RDM_RMA_ORDER)
		op->flags |= FI_FENCE;
	braid_conn_submit_send(&conn->base, op);
	return 0;
}

/* Sends all of a request now, behind a PREFIX if it needs one. */
static ssize_t send_eager(struct braid_rdm_conn *conn,
			  const struct braid_request *request, bool counted)
{
	struct braid_packet packet;
	struct braid_op *op, *prefix = NULL;
	struct braid_unacked *unacked = NULL;

	if (counted && awaits_too_much(conn))
		return -FI_EAGAIN;
	if (counted && !(unacked = braid_pool_get(&conn->rdm->unacked_pool)))
		return braid_refuse(FI_ENOMEM, "no memory for a transfer");
	describe(&packet, request);
	packet.flags |= counted ? BRAID_PACKET_COUNTED : 0;
	if (request->len > BRAID_EAGER_SIZE) {
		packet.flags |= BRAID_PACKET_PREFIXED;
		packet.payload_len -= BRAID_EAGER_SIZE;
		prefix = load(conn,
			      &(struct braid_packet){
				      .type = BRAID_PACKET_PREFIX,
				      .payload_len = BRAID_EAGER_SIZE },
			      request);
	}
	op = prefix || request->len <= BRAID_EAGER_SIZE
		     ? load(conn, &packet, request)
		     : NULL;
	if (!op) {
		if (prefix)
			braid_txbuf_put(conn, prefix);
		if (unacked)
			braid_pool_put(&conn->rdm->unacked_pool, unacked);
		return -FI_EAGAIN;
	}
	if (prefix) {
		prefix->flags = 0;
		braid_conn_submit(&conn->base, prefix);
	}
	if (counted) {
		op->flags = request->flags & (FI_INJECT | FI_MORE);
		braid_ack_await(conn, unacked, request);
	} else {
		braid_txbuf_report(op, request);
	}
	braid_conn_submit_send(&conn->base, op);
	return 0;
}

/* For what has no answer but its status. */
static ssize_t ask_status(struct braid_rdm_conn *conn,
			  const struct braid_request *request)
{
	if (braid_rdm_peer_has(conn, BRAID_FEATURE_ACKS))
		return send_eager(conn, request, true);
	return ask(conn, request, request->len > BRAID_EAGER_SIZE);
}

/* The device's completion says that the message is in the peer's buffers. */
static ssize_t send_message(struct braid_rdm_conn *conn,
			    const struct braid_request *request)
{
	size_t packets = braid_rdm_peer_has(conn, BRAID_FEATURE_PREFIX) ? 2 : 1;

	/* A small inject costs the peer no more than an RTS would. */
	bool small = request->flags & FI_INJECT &&
		     sizeof(struct braid_packet_header) + request->len <=
			     BRAID_SMALL_PACKET;

	if (braid_unlikely(conn->base.credit.held) && conn->base.cm.rtr) {
		braid_credit_refresh(&conn->base);
		braid_rdm_conn_gate(conn);
	}
	if (request->len > packets * BRAID_EAGER_SIZE ||
	    request->flags & (FI_MATCH_COMPLETE | BRAID_ON_DEVICE) ||
	    (conn->base.credit.held && !small))
		return ask(conn, request, true);
	if (request->flags & FI_DELIVERY_COMPLETE)
		return ask_status(conn, request);
	return send_eager(conn, request, false);
}

static BRAID_INLINE bool must_wait(struct braid_rdm_conn *conn,
				   const struct braid_request *request,
				   bool by_device)
{
	struct braid_conn *base = &conn->base;

	if (request->flags & FI_FENCE &&
	    (conn->awaiting != conn->unfenced || base->head)) {
		braid_conn_reap(base);
		return true;
	}
	return conn->rdm->ep.order & BRAID_RDM_RMA_ORDER &&
	       ((conn->atomics && !request->atomic) ||
		(by_device ? conn->awaiting_rma : conn->awaiting_large_rma));
}

/* With RMA order, nothing may pass an operation that could be recalled. */
static BRAID_COLD bool awaits_keys(struct braid_rdm_conn *conn)
{
	for (const struct braid_op *op = conn->base.head; op; op = op->next) {
		if (op->flags & BRAID_OP_BY_KEY) {
			braid_conn_reap(&conn->base);
			return true;
		}
	}
	conn->by_key = false;
	braid_rdm_conn_gate(conn);
	return false;
}

/* These two return -FI_ENOKEY if the request has no such way. */
static ssize_t start_listed(struct braid_rdm_conn *conn,
			    const struct braid_request *request)
{
	struct braid_key *key = NULL;
	ssize_t ret;

	if (!braid_keys_may_be_listed(conn))
		return -FI_ENOKEY;
	ret = braid_key_resolve(conn, request, braid_rma_access(request->flags),
				request->len, &key);
	if (ret || !key)
		return ret ? ret : -FI_ENOKEY;
	return must_wait(conn, request, true)
		       ? BRAID_RDM_LATER
		       : braid_rdm_hw_rma(conn, request, key);
}

static BRAID_INLINE ssize_t start_by_key(struct braid_rdm_conn *conn,
					 const struct braid_request *request)
{
	ssize_t ret = request->atomic ? braid_rdm_hw_atomic(conn, request)
				      : start_listed(conn, request);

	if (!ret && conn->rdm->ep.order & BRAID_RDM_RMA_ORDER) {
		conn->by_key = true;
		braid_rdm_conn_gate(conn);
	}
	return ret == -FI_ENOKEY && request->atomic && conn->atomics
		       ? BRAID_RDM_LATER
		       : ret;
}

ssize_t braid_rdm_start_as_is(struct braid_rdm_conn *conn,
			      const struct braid_request *request)
{
	bool by_device =
		request->flags & FI_RMA && request->key < conn->rdm->hw_keys;
	ssize_t ret;

	/*
	 * The size of the peer's buffers is not known before the handshake.  A
	 * key is looked up only for a request that could start otherwise.
	 */
	if ((conn->grows_due && conn->base.state == BRAID_CONN_CONNECTING) ||
	    must_wait(conn, request, by_device))
		return BRAID_RDM_LATER;
	if (!(request->flags & FI_SEND) && !by_device &&
	    (ret = start_by_key(conn, request)) != -FI_ENOKEY)
		return ret;
	if (braid_unlikely(conn->by_key) && awaits_keys(conn))
		return BRAID_RDM_LATER;
	if (request->flags & FI_SEND)
		return send_message(conn, request);
	if (by_device &&
	    (ret = braid_rdm_hw_rma(conn, request, NULL)) != -FI_ENOKEY)
		return ret;
	if (request->flags & (FI_READ | BRAID_ON_DEVICE) ||
	    request->len > BRAID_EAGER_SIZE)
		return ask(conn, request, request->flags & FI_WRITE);
	return ask_status(conn, request);
}

/*
 * What may go in a packet is copied out, and goes on as an inject; but not
 * before what it must follow, which may be filling its buffer.
 */
ssize_t braid_rdm_start_on_device(struct braid_rdm_conn *conn,
				  const struct braid_request *request)
{
	char bytes[BRAID_EAGER_SIZE];
	struct iovec copy = { bytes, 0 };
	struct braid_request staged = *request;
	bool by_device =
		request->flags & FI_RMA && request->key < conn->rdm->hw_keys;
	int ret;

	if (request->flags & FI_READ || request->len > sizeof(bytes) ||
	    (by_device && request->count == 1))
		return braid_rdm_start_as_is(conn, request);
	if (must_wait(conn, request, by_device))
		return BRAID_RDM_LATER;
	ret = braid_hmem_stage(&conn->rdm->ep, &staged, &copy);
	return ret ? ret : braid_rdm_start_as_is(conn, &staged);
}
