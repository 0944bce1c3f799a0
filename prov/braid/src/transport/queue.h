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
 * Queues an operation, even beyond the credits.  The caller sets its context,
 * flags, kind and spans.
 */
void braid_conn_submit(struct braid_conn *conn, struct braid_op *op);

/* These two are steps of braid_conn_progress(). */
void braid_queue_issue(struct braid_conn *conn);
void braid_queue_complete(struct braid_conn *conn);

/* Completes every operation, once the connection's QPs are destroyed. */
void braid_queue_cancel_all(struct braid_conn *conn);

void braid_op_done(struct braid_wr *wr, const struct ibv_wc *wc);

/*
 * The fast path, for one request that is not empty and not large: if the
 * connection is ready, set the opcode, flags and keys in conn->wr, and post.
 */
static BRAID_INLINE bool braid_conn_ready(const struct braid_conn *conn)
{
	return !conn->waits && conn->credits > 0 &&
	       conn->transport->ops.pool.free;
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

static BRAID_INLINE ssize_t braid_conn_post(struct braid_conn *conn,
					    const void *buf, size_t len,
					    void *context, uint64_t flags)
{
	struct braid_op *op = braid_pool_pop(&conn->transport->ops.pool);
	struct braid_lane *lane = conn->ordered;
	int ret;

	op->next = NULL;
	op->conn = conn;
	op->context = context;
	op->flags = flags;
	op->seq = ++lane->posted;
	*conn->tail = op;
	conn->tail = &op->next;
	conn->credits--;
	lane->bytes += len;
	conn->sge.addr = (uintptr_t)buf;
	conn->sge.length = (uint32_t)len;
	conn->wr.wr_id = (uintptr_t)&op->wr;
	ret = ibv_post_send(lane->qp, &conn->wr, &conn->bad);
	return braid_unlikely(ret) ? braid_conn_refused(conn, conn->bad, ret)
				   : 0;
}

#endif
