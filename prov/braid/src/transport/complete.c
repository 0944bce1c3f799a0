/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completes a connection's operations, in the order of their submission. */
#include "transport/queue.h"

/* A send that has outlived a replay by so long was waiting for a receive. */
#define AT_ONCE_MS 100

static bool has_succeeded(const struct braid_conn *conn,
			  const struct braid_op *op)
{
	static_assert(!BRAID_OP_POSTED && !IBV_WC_SUCCESS, "tested as zero");

	return !((unsigned int)op->stage | (unsigned int)op->status |
		 op->waits) &&
	       (op->flushes ? conn->flush.placed : conn->ordered->reaped) >=
		       op->seq;
}

static BRAID_INLINE void report(struct braid_conn *conn, struct braid_op *op,
				const struct braid_error *error)
{
	if (op->finish) {
		op->finish(op, error);
		op->finish = NULL;
		op->wr.done = braid_op_done;
	} else if (!error) {
		braid_ep_sent_fast(conn->ep, op->context, op->flags);
	} else if (op->flags & BRAID_CLASS_FLAGS) {
		braid_ep_sent(conn->ep, op->context, op->flags, error);
	}
}

/* Takes the first `count` operations off the queue. */
static BRAID_INLINE void unlink_through(struct braid_conn *conn,
					const struct braid_op *last,
					unsigned int count)
{
	conn->room += (int)count;
	conn->head = last->next;
	if (!last->next)
		conn->tail = &conn->head;
}

static BRAID_INLINE void complete_first(struct braid_conn *conn,
					const struct braid_error *error)
{
	struct braid_op *op = conn->head;
	bool plain = !error && !(op->bare | op->spare | op->doubted);

	if (conn->next == op)
		conn->next = op->next;
	unlink_through(conn, op, 1);
	conn->flushing -= op->flushes;
	op->flushes = false;
	if (braid_likely(plain)) {
		report(conn, op, NULL);
		braid_bufpool_put(&conn->transport->ops, op);
		return;
	}
	conn->compound -= braid_op_is_compound(op);
	report(conn, op, error);
	op->stage = BRAID_OP_POSTED;
	op->status = IBV_WC_SUCCESS;
	op->waits = 0;
	op->bare = op->doubted = false;
	op->loss = FI_BRAID_CAUSE_NONE;
	op->stale = false;
	op->strikes = 0;
	braid_conn_put_op(conn, op);
}

static void fail_first(struct braid_conn *conn)
{
	struct braid_error error;

	if (conn->head->loss)
		braid_error_cause(&error, FI_EIO, conn->head->loss, NULL, 0);
	else
		braid_conn_work_error(conn, conn->head->status, false, &error);
	complete_first(conn, &error);
}

/*
 * Completes the first operation and those like it, such as the puts that one
 * flush has placed.  All of the connection's are posted, and none is compound.
 */
static BRAID_INLINE void complete_alike(struct braid_conn *conn, bool reported)
{
	struct braid_op *first = conn->head, *last, *op = first;
	struct braid_ep *ep = conn->ep;
	uint64_t flags = op->flags;
	bool flushes = op->flushes;
	uint64_t done = flushes ? conn->flush.placed : conn->ordered->reaped;
	unsigned int count = 0;

	do {
		BRAID_ASSERT(has_succeeded(conn, op));
		if (reported)
			braid_ep_sent_fast(ep, op->context,
					   (flags | FI_COMPLETION) &
						   ~BRAID_COUNTED);
		op->flushes = false;
		count++;
		last = op;
		op = op->next;
	} while (op && op->seq <= done && op->flags == flags &&
		 op->flushes == flushes && op->finish == first->finish);
	if (first->finish)
		conn->ops->unload(first, count);
	conn->flushing -= flushes ? count : 0;
	unlink_through(conn, last, count);
	braid_pool_put_list(&conn->transport->ops.pool, first, last);
	if (flags & BRAID_COUNTED)
		braid_cntr_count(ep->worker, ep->cntrs[braid_counted_as(flags)],
				 count, false);
}

/* A refused operation waits for the resume: until then it could still land. */
void braid_queue_complete(struct braid_conn *conn)
{
	while (conn->head) {
		const struct braid_op *op = conn->head;

		if (!has_succeeded(conn, op)) {
			if (!op->doubted || op->stage != BRAID_OP_POSTED ||
			    !braid_conn_is_open(conn) ||
			    !braid_op_is_refused(op))
				return;
			fail_first(conn);
		} else if ((op->finish && op->finish != conn->ops->bounced) ||
			   conn->next || conn->compound) {
			complete_first(conn, NULL);
		} else if (op->flags & FI_COMPLETION) {
			complete_alike(conn, true);
		} else {
			complete_alike(conn, false);
		}
	}
}

/*
 * While the connection waits for nothing, the operations before this one are
 * unsignalled, and so have nobody to tell.
 */
static void retire_through(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_op *first = conn->head;
	unsigned int count = 1;

	conn->ordered->reaped = op->seq;
	for (const struct braid_op *pos = first; pos != op; pos = pos->next)
		count++;
	unlink_through(conn, op, count);
	report(conn, op, NULL);
	braid_pool_put_list(&conn->transport->ops.pool, first, op);
}

/* An operation that started inline has only its request. */
static void describe_posted(struct braid_op *op)
{
	const struct ibv_send_wr *wr = &op->request;
	const struct ibv_sge *sge = op->sges;

	op->kind = wr->opcode == IBV_WR_RDMA_READ    ? BRAID_OP_READ
		   : wr->opcode == IBV_WR_RDMA_WRITE ? BRAID_OP_WRITE
						     : BRAID_OP_SEND;
	op->flags |= BRAID_OP_DESCRIBED;
	if (wr->opcode != IBV_WR_SEND_WITH_IMM)
		op->flags &= ~FI_REMOTE_CQ_DATA;
	op->imm = be32toh(wr->imm_data);
	op->striped.len = sge->length;
	op->striped.local.count = 0;
	braid_span_add(&op->striped.local, sge->addr, sge->length, sge->lkey);
	braid_op_aim(op, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey);
}

/* RDM's packets and MSG's empty messages are numbered, so none may drop out. */
static bool fails_alone(const struct braid_op *op)
{
	return !braid_op_is_message(op) ||
	       ((op->conn->ops->user_receives || op->kind == BRAID_OP_WRITE) &&
		!op->bare && op->striped.len);
}

/* From here on op->psn is where the request's packets end. */
static BRAID_COLD void take_failure(struct braid_op *op,
				    enum ibv_wc_status status)
{
	struct braid_lane *lane = op->conn->ordered;

	if (!(op->flags & BRAID_OP_DESCRIBED))
		describe_posted(op);
	braid_op_doubt(op);
	if (braid_now_ms() < op->conn->doubt.settled_ms + AT_ONCE_MS)
		status = braid_lane_blame(lane, status, &op->strikes);
	op->status = status;
	braid_lane_doubt(lane, op->seq, op->psn, status,
			 op->kind >= BRAID_OP_READ);
	op->psn += braid_lane_packets(lane, op->bare ? 0 : op->striped.len);
	braid_lane_fail(lane, status, false, fails_alone(op));
}

BRAID_NOINLINE void braid_op_done_in_full(struct braid_wr *wr,
					  const struct ibv_wc *wc)
{
	struct braid_op *op = container_of(wr, struct braid_op, wr);
	struct braid_conn *conn = op->conn;

	if (wc->status == IBV_WC_SUCCESS && !conn->waits) {
		retire_through(conn, op);
		return;
	}
	braid_lane_reap(conn->ordered, op->seq);
	if (wc->status != IBV_WC_SUCCESS)
		take_failure(op, wc->status);
	braid_conn_schedule(conn, 0);
}

void braid_op_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_op *op = container_of(wr, struct braid_op, wr);

	if (braid_op_retire(op, wc))
		braid_ep_sent_fast(op->conn->ep, op->context, op->flags);
	else
		braid_op_done_in_full(wr, wc);
}

/* A send that has only been waiting for the peer to get it needed no flush. */
static bool is_held_up(const struct braid_op *op)
{
	return !braid_op_is_refused(op) &&
	       (op->kind != BRAID_OP_SEND || !op->bare ||
		op->stage != BRAID_OP_POSTED || op->status != IBV_WC_SUCCESS);
}

/* The first operation that a failed flush has held up reports that failure. */
void braid_queue_cancel_all(struct braid_conn *conn)
{
	enum ibv_wc_status untold = conn->flush.status;

	while (conn->head) {
		if (has_succeeded(conn, conn->head)) {
			complete_first(conn, NULL);
			continue;
		}
		if (untold && is_held_up(conn->head)) {
			conn->head->status = untold;
			untold = IBV_WC_SUCCESS;
		}
		fail_first(conn);
	}
	braid_worker_owe(conn->ep->worker, &conn->owes, false);
}
