/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ordered queue of a connection.  Most operations are one request on the
 * ordered lane, where the device keeps their order.  Work that leaves that lane
 * starts only when all before it is placed, and holds back what must follow it.
 */
#ifndef BRAID_TRANSPORT_QUEUE_H
#define BRAID_TRANSPORT_QUEUE_H

#include "transport/conn.h"

/* NULL if the connection can have no more until progress returns some. */
struct braid_op *braid_conn_get_op(struct braid_conn *conn);

static inline void braid_conn_put_op(struct braid_conn *conn,
				     struct braid_op *op)
{
	conn->spare_ops -= op->spare;
	conn->transport->spare_ops_taken -= op->spare;
	braid_bufpool_put(op->spare ? &conn->transport->spare_ops
				    : &conn->transport->ops,
			  op);
}

/*
 * Queues an operation, even beyond the room.  The caller sets its context,
 * flags, kind and spans.
 */
void braid_conn_submit(struct braid_conn *conn, struct braid_op *op);

/*
 * The same for an API call, which may post at once: an atomic that fetches into
 * its data, and a send of one piece that is not empty and has no CQ data.
 */
void braid_conn_submit_atomic(struct braid_conn *conn, struct braid_op *op);
void braid_conn_submit_send(struct braid_conn *conn, struct braid_op *op);

/* These two are steps of braid_conn_progress(). */
void braid_queue_issue(struct braid_conn *conn);
void braid_queue_complete(struct braid_conn *conn);

/* Whether a described operation's own request takes a receive at the peer. */
static inline bool braid_op_is_message(const struct braid_op *op)
{
	return op->kind == BRAID_OP_SEND || op->flags & FI_REMOTE_CQ_DATA;
}

/* Any operation that gets a status must be compound, by this or already. */
static inline void braid_op_doubt(struct braid_op *op)
{
	op->conn->compound -= braid_op_is_compound(op);
	op->doubted = true;
	op->conn->compound += braid_op_is_compound(op);
}

/* Has a replay post an operation again, with its RTS if it had one. */
void braid_op_rewind(struct braid_op *op);

/* Whether the peer may have refused it only because its key was stale. */
static inline bool braid_op_may_be_stale(const struct braid_op *op,
					 enum ibv_wc_status status)
{
	return op->flags & BRAID_OP_BY_KEY && status == IBV_WC_REM_ACCESS_ERR;
}

/* Has the queue go on from the first operation that is not posted. */
void braid_queue_rewind(struct braid_conn *conn);

/* Fails an operation, and the one that is tied to it, and no other. */
void braid_op_refuse(struct braid_op *op, enum ibv_wc_status status,
		     enum fi_braid_cause loss);

/* Completes every operation, once the connection's QPs are destroyed. */
void braid_queue_cancel_all(struct braid_conn *conn);

/*
 * Callbacks for an operation's request.  One in its pool has the first, which
 * knows no finish().  The second serves any, and puts the first back.
 */
void braid_op_done(struct braid_wr *wr, const struct ibv_wc *wc);
void braid_op_done_in_full(struct braid_wr *wr, const struct ibv_wc *wc);

/* Pools an operation that has succeeded, if it is first and nothing waits. */
static BRAID_INLINE bool braid_op_retire(struct braid_op *op,
					 const struct ibv_wc *wc)
{
	struct braid_conn *conn = op->conn;

	if (braid_unlikely(wc->status != IBV_WC_SUCCESS || conn->waits ||
			   op != conn->head))
		return false;
	conn->ordered->reaped = op->seq;
	conn->room++;
	conn->head = op->next;
	if (!op->next)
		conn->tail = &conn->head;
	braid_bufpool_put(&conn->transport->ops, op);
	return true;
}

/*
 * Whether braid_conn_take() may be used.  `also` is BRAID_WAIT_BATCH for a
 * send, which could stall, and the flush behind it.
 */
static BRAID_INLINE bool braid_conn_ready(const struct braid_conn *conn,
					  unsigned int also)
{
	return !(conn->waits & ((BRAID_WAIT_PLACED - 1) | also)) &&
	       conn->room > 0 && conn->transport->ops.pool.free;
}

/* IBV_SEND_SIGNALED, now and then, for operations that nobody waits for. */
static BRAID_INLINE unsigned int braid_conn_pace(struct braid_conn *conn)
{
	if (braid_likely(--conn->until_signal))
		return 0;
	conn->until_signal = conn->signal_interval;
	if (!braid_list_linked(&conn->unsignalled))
		braid_list_add(&conn->transport->unsignalled,
			       &conn->unsignalled);
	return IBV_SEND_SIGNALED;
}

static BRAID_INLINE void braid_conn_append(struct braid_conn *conn,
					   struct braid_op *op)
{
	op->next = NULL;
	op->conn = conn;
	*conn->tail = op;
	conn->tail = &op->next;
	conn->room--;
}

/* Queues an operation for a request, which the caller must then post. */
static BRAID_INLINE struct braid_op *braid_conn_take(
	struct braid_conn *conn, const struct braid_request *request)
{
	struct braid_op *op = braid_pool_pop(&conn->transport->ops.pool);

	braid_conn_append(conn, op);
	op->context = request->context;
	op->flags = request->flags;
	return op;
}

/*
 * For an operation that is one request, neither empty nor large.  The caller
 * sets the remote side or the immediate data in op->request.
 */
static BRAID_INLINE void braid_op_describe(struct braid_conn *conn,
					   struct braid_op *op,
					   enum ibv_wr_opcode opcode,
					   struct ibv_sge sge, bool awaited)
{
	unsigned int flags =
		awaited ? IBV_SEND_SIGNALED : braid_conn_pace(conn);

	if (opcode != IBV_WR_RDMA_READ && sge.length <= conn->inline_size)
		flags |= IBV_SEND_INLINE;
	op->sges[0] = sge;
	op->request.opcode = opcode;
	op->request.send_flags = flags;
}

static BRAID_INLINE bool braid_conn_has_batch(const struct braid_conn *conn)
{
	return conn->waits & BRAID_WAIT_BATCH;
}

void braid_conn_start_batch(struct braid_conn *conn);

/*
 * Has a write complete behind a flush.  The first gets one before the worker is
 * left, and those that follow it share the one that the next progress posts.
 * While writes keep coming in bursts, the first shares that one too.
 */
static BRAID_INLINE void braid_conn_flush_behind(struct braid_conn *conn,
						 struct braid_op *op)
{
	op->flushes = true;
	if (braid_unlikely(!braid_conn_has_batch(conn)))
		braid_conn_start_batch(conn);
	conn->flushing++;
}

/* Numbers an operation's request as the ordered lane and its peer will. */
static BRAID_INLINE void braid_op_number(struct braid_lane *lane,
					 struct braid_op *op, size_t len,
					 uint32_t packets, bool message)
{
	op->seq = ++lane->posted;
	op->psn = lane->psn;
	lane->psn += packets;
	lane->messages += message;
	lane->bytes += len;
}

/* Posts an operation that is taken and described; a `message` is a SEND. */
static BRAID_INLINE void braid_conn_post(struct braid_conn *conn,
					 struct braid_op *op, size_t len,
					 bool message)
{
	struct braid_lane *lane = conn->ordered;
	uint32_t length = op->sges[0].length;
	/* No MTU is below 256, so the calls for short requests need no sum. */
	bool is_short = __builtin_constant_p(len <= 256) && len <= 256;
	int ret;

	braid_op_number(lane, op, length,
			is_short ? 1 : braid_lane_packets_of(lane, length),
			message);
	ret = ibv_post_send(lane->qp, &op->request, &conn->bad);
	if (braid_unlikely(ret))
		braid_conn_refused(conn, conn->bad, ret);
}

#endif
