/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Packets are built in an operation's own bytes or in a bounce buffer.  The
 * application hears -FI_EAGAIN when there is none; the provider's own packets
 * wait in a backlog.
 */
#include "rdm/tx.h"

#include "rdm/transfer.h"
#include "util/iov.h"

/* Of answers with bytes: above what a peer's own limits let it wait for. */
#define BACKLOG_LIMIT (4 * BRAID_AWAITING_LIMIT)

/* Of a connection's operations, the most that its streams take. */
#define STREAM_WINDOW 16

struct waiting_packet {
	struct braid_list entry;
	size_t size;
	bool loaded; /* it has a payload */
	char bytes[];
};

static void init_bounce(struct braid_bufpool *bufpool, void *object,
			uint32_t lkey)
{
	((struct braid_bounce *)object)->lkey = lkey;
}

static const struct braid_bufpool_kind bounce_kind = { "bounce buffers", 8,
						       BRAID_BUDGETS, true,
						       init_bounce };

void braid_bounces_init(struct braid_rdm_ep *rdm)
{
	braid_bufpool_init(&rdm->bounces, &bounce_kind, rdm->ep.worker,
			   sizeof(struct braid_bounce), SIZE_MAX);
	rdm->bounces_left = rdm->ep.tx.size;
}

void braid_txbuf_unload(struct braid_rdm_conn *conn, struct braid_op *op)
{
	struct braid_bounce *bounce = op->user[0];

	if (!bounce)
		return;
	++*bounce->quota;
	braid_bufpool_put(&conn->rdm->bounces, bounce);
	op->user[0] = NULL;
}

void braid_txbuf_put(struct braid_rdm_conn *conn, struct braid_op *op)
{
	braid_txbuf_unload(conn, op);
	op->finish = NULL;
	braid_conn_put_op(&conn->base, op);
}

static bool has_waiting(const struct braid_rdm_conn *conn)
{
	return conn->backlog_count || !braid_list_empty(&conn->streams);
}

/* A packet fails only with its connection, and whoever waits hears of that. */
static BRAID_INLINE void quiet_done(struct braid_op *op,
				    const struct braid_error *error)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(op->conn);

	braid_txbuf_unload(conn, op);
	if (has_waiting(conn))
		braid_conn_schedule(&conn->base, 0);
}

void braid_txbuf_silence(struct braid_op *op)
{
	if (!op->finish)
		op->user[0] = NULL;
	op->finish = quiet_done;
}

void braid_txbuf_sent(struct braid_op *op, const struct braid_error *error)
{
	if (braid_unlikely(error))
		braid_ep_sent(op->conn->ep, op->context, op->flags, error);
	else if (op->flags & (FI_COMPLETION | BRAID_COUNTED))
		braid_ep_sent_fast(op->conn->ep, op->context, op->flags);
	quiet_done(op, error);
}

void braid_txbuf_unload_all(struct braid_op *first, unsigned int count)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(first->conn);

	for (struct braid_op *op = first; count; op = op->next, count--) {
		braid_txbuf_unload(conn, op);
		op->finish = NULL;
		op->wr.done = braid_op_done;
	}
	if (has_waiting(conn))
		braid_conn_schedule(&conn->base, 0);
}

static BRAID_INLINE void txbuf_done(struct braid_wr *wr,
				    const struct ibv_wc *wc, bool read)
{
	struct braid_op *op = container_of(wr, struct braid_op, wr);
	struct braid_rdm_conn *conn = braid_rdm_conn_of(op->conn);

	if (braid_unlikely(has_waiting(conn) || !braid_op_retire(op, wc))) {
		braid_op_done_in_full(wr, wc);
		return;
	}
	op->finish = NULL;
	op->wr.done = braid_op_done;
	if (read)
		braid_copy(op->user[1], braid_ptr(op->sges[0].addr),
			   op->sges[0].length);
	braid_txbuf_unload(conn, op);
	if (op->flags & (FI_COMPLETION | BRAID_COUNTED))
		braid_ep_sent_fast(conn->base.ep, op->context, op->flags);
}

void braid_txbuf_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	txbuf_done(wr, wc, false);
}

void braid_txbuf_read_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	txbuf_done(wr, wc, true);
}

void braid_txbuf_read(struct braid_op *op, const struct braid_error *error)
{
	if (!error)
		braid_copy(op->user[1], braid_ptr(op->sges[0].addr),
			   op->sges[0].length);
	braid_txbuf_sent(op, error);
}

/* FI_INJECT has a closing endpoint wait until the packet has left. */
static BRAID_INLINE struct braid_op *get_txbuf(struct braid_rdm_conn *conn,
					       size_t *quota, size_t size,
					       char **bytes)
{
	struct braid_op *op = braid_conn_get_op(&conn->base);
	struct braid_bounce *bounce = NULL;

	if (!op)
		return NULL;
	if (size > sizeof(op->data) &&
	    (!*quota || !(bounce = braid_bufpool_get(&conn->rdm->bounces)))) {
		braid_conn_put_op(&conn->base, op);
		return NULL;
	}
	op->kind = BRAID_OP_SEND;
	op->flags = FI_INJECT;
	op->finish = quiet_done;
	op->user[0] = bounce;
	*bytes = bounce ? bounce->data : op->data;
	braid_op_use_data(op, size);
	if (bounce) {
		bounce->quota = quota;
		--*quota;
		op->striped.local.pieces[0] =
			(struct braid_piece){ (uintptr_t)bounce->data, size,
					      bounce->lkey };
	}
	return op;
}

static BRAID_COLD bool send_grows(struct braid_rdm_conn *conn, size_t *quota)
{
	while (conn->grows_due) {
		struct braid_op *op;
		char *bytes;

		if (!braid_rdm_peer_has(conn, BRAID_FEATURE_RING)) {
			conn->grows_due = 0;
			break;
		}
		op = get_txbuf(conn, quota, sizeof(struct braid_packet_header),
			       &bytes);
		if (!op)
			return false;
		braid_packet_encode(
			&(struct braid_packet){ .type = BRAID_PACKET_GROW },
			bytes);
		braid_conn_submit(&conn->base, op);
		conn->grows_due--;
	}
	return true;
}

/* A large packet follows those that use up the peer's small buffers. */
static BRAID_INLINE struct braid_op *get_packet(struct braid_rdm_conn *conn,
						size_t *quota, size_t size,
						char **bytes)
{
	if (braid_unlikely(conn->grows_due) && size > BRAID_OP_DATA &&
	    !send_grows(conn, quota))
		return NULL;
	return get_txbuf(conn, quota, size, bytes);
}

static size_t *application_quota(struct braid_rdm_conn *conn)
{
	return conn->rdm->bounces_left ? &conn->rdm->bounces_left
				       : &conn->spare_bounces;
}

struct braid_op *braid_txbuf_get(struct braid_rdm_conn *conn, size_t size,
				 char **bytes)
{
	return get_txbuf(conn, application_quota(conn), size, bytes);
}

void braid_txbuf_report(struct braid_op *op,
			const struct braid_request *request)
{
	op->context = request->context;
	op->flags = request->flags & ~(FI_REMOTE_CQ_DATA | FI_FENCE);
	op->finish = op->user[0] ? braid_txbuf_sent : NULL;
}

static struct braid_op *load_packet(struct braid_rdm_conn *conn, size_t *quota,
				    const struct braid_packet *packet,
				    char **payload)
{
	size_t size = braid_packet_head_size(packet) + packet->payload_len;
	char *bytes;
	struct braid_op *op = get_packet(conn, quota, size, &bytes);

	if (!op)
		return NULL;
	*payload = bytes + braid_packet_encode(packet, bytes);
	if (BRAID_DEBUG)
		braid_packet_trace(conn, "sends", bytes, size);

	/* Its transfer waits for the peer, so an RTS need not be signalled. */
	if (packet->flags & BRAID_PACKET_RTS &&
	    packet->type != BRAID_PACKET_REPLY)
		op->finish = NULL;
	return op;
}

struct braid_op *braid_packet_load(struct braid_rdm_conn *conn,
				   const struct braid_packet *packet,
				   char **payload)
{
	return load_packet(conn, application_quota(conn), packet, payload);
}

/* A peer that has stopped reading must not take all the operations. */
static bool has_room(const struct braid_rdm_conn *conn)
{
	return conn->base.room > -(int)conn->rdm->ep.tx.size;
}

static void defer(struct braid_rdm_conn *conn,
		  const struct braid_packet *packet)
{
	struct waiting_packet *waiting = NULL;
	struct braid_error error;

	if (!packet->payload_len || conn->backlog_loaded < BACKLOG_LIMIT)
		waiting = malloc(sizeof(*waiting) + BRAID_PACKET_HEAD_MAX +
				 packet->payload_len);
	if (!waiting) {
		braid_error_format(&error, FI_ENOMEM,
				   "no room for more than %zu unsent answers",
				   conn->backlog_count);
		braid_conn_set_failed(&conn->base, &error);
		return;
	}
	waiting->size = braid_packet_encode(packet, waiting->bytes);
	braid_copy(waiting->bytes + waiting->size, packet->payload,
		   packet->payload_len);
	waiting->size += packet->payload_len;
	braid_list_add(&conn->backlog, &waiting->entry);
	conn->backlog_count++;
	conn->backlog_loaded += waiting->loaded = packet->payload_len != 0;
	braid_rdm_conn_note_debt(conn);
	braid_conn_retry(&conn->base);
}

void braid_packet_send(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet)
{
	struct braid_op *op = NULL;
	char *payload;

	if (braid_conn_has_failed(&conn->base))
		return;
	if (!conn->backlog_count && has_room(conn))
		op = load_packet(conn, &conn->bounces_left, packet, &payload);
	if (!op) {
		defer(conn, packet);
		return;
	}
	braid_copy(payload, packet->payload, packet->payload_len);
	braid_conn_submit(&conn->base, op);
}

void braid_packet_reply(struct braid_rdm_conn *conn, uint32_t id,
			enum braid_reply_status status)
{
	struct braid_packet reply;

	braid_packet_init(&reply, BRAID_PACKET_REPLY);
	reply.id = id;
	reply.code = (uint8_t)status;
	braid_packet_send(conn, &reply);
}

static struct waiting_packet *first_waiting(const struct braid_rdm_conn *conn)
{
	return container_of(conn->backlog.next, struct waiting_packet, entry);
}

static void drop_first_waiting(struct braid_rdm_conn *conn)
{
	conn->backlog_loaded -= first_waiting(conn)->loaded;
	free(container_of(braid_list_pop(&conn->backlog), struct waiting_packet,
			  entry));
	conn->backlog_count--;
	braid_rdm_conn_note_debt(conn);
}

void braid_rdm_drop_backlog(struct braid_rdm_conn *conn)
{
	if (conn->backlog_count)
		braid_warn("dropping %zu unsent answers to %s",
			   conn->backlog_count,
			   braid_addr_text(&conn->peer->addr).s);
	while (conn->backlog_count)
		drop_first_waiting(conn);
}

static struct braid_op *load_waiting(struct braid_rdm_conn *conn)
{
	char *bytes;
	struct braid_op *op =
		has_room(conn) ? get_packet(conn, &conn->bounces_left,
					    first_waiting(conn)->size, &bytes)
			       : NULL;

	if (!op)
		return NULL;
	memcpy(bytes, first_waiting(conn)->bytes, first_waiting(conn)->size);
	if (BRAID_DEBUG)
		braid_packet_trace(conn, "sends", bytes,
				   first_waiting(conn)->size);
	drop_first_waiting(conn);
	return op;
}

static void data_done(struct braid_op *op, const struct braid_error *error)
{
	braid_rdm_conn_of(op->conn)->data_under_way--;
	quiet_done(op, error);
}

static struct braid_op *load_stream(struct braid_rdm_conn *conn)
{
	struct braid_transfer *transfer = container_of(
		conn->streams.next, struct braid_transfer, streaming);
	struct braid_packet packet = {
		.type = BRAID_PACKET_DATA,
		.id = transfer->peer_id,
		.offset = transfer->moved,
		.payload_len = braid_min(transfer->len - transfer->moved,
					 BRAID_EAGER_SIZE),
	};
	struct braid_op *op = NULL;
	struct braid_error error;
	char *payload;

	if (conn->data_under_way < STREAM_WINDOW && has_room(conn))
		op = load_packet(conn, &conn->bounces_left, &packet, &payload);
	if (!op)
		return NULL;
	if (!transfer->on_device) {
		braid_iov_gather(payload, transfer->buffers.iov,
				 transfer->buffers.count, transfer->moved,
				 packet.payload_len);
	} else if (braid_hmem_gather(&conn->rdm->ep, payload,
				     &transfer->buffers, transfer->moved,
				     packet.payload_len, &error)) {
		braid_txbuf_put(conn, op);
		braid_conn_set_failed(&conn->base, &error);
		return NULL;
	}
	op->finish = data_done;
	conn->data_under_way++;
	transfer->moved += packet.payload_len;
	if (transfer->moved == transfer->len)
		braid_list_del(&transfer->streaming);
	return op;
}

void braid_rdm_send_waiting(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	while (has_waiting(conn) && !braid_conn_has_failed(base)) {
		struct braid_op *op = conn->backlog_count ? load_waiting(conn)
							  : load_stream(conn);

		if (!op) {
			braid_conn_retry(base);
			break;
		}
		braid_conn_submit(base, op);
	}
}
