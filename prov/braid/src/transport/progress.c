/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The steps of a connection's run, and the invariants that follow them. */
#include "transport/credit.h"
#include "transport/queue.h"
#include "transport/stripe.h"

static void check_lane(const struct braid_conn *conn,
		       const struct braid_lane *lane)
{
	size_t busy = 0;

	braid_list_for_each(pos, &lane->busy)
		busy++;
	BRAID_ASSERT(lane->conn == conn && conn->lanes[lane->cm.index] == lane);
	BRAID_ASSERT(busy == lane->ctrls + lane->receives);
	BRAID_ASSERT(lane->reaped <= lane->posted &&
		     lane->posted - lane->reaped <=
			     BRAID_CTRL_DEPTH +
				     (lane == conn->ordered ? conn->size : 0));
	BRAID_ASSERT(lane == conn->ordered || !braid_lane_ops_posted(lane));
	BRAID_ASSERT(!braid_conn_is_open(conn) || lane->stripes <= lane->ctrls);
	BRAID_ASSERT(!braid_conn_is_open(conn) || !braid_lane_is_active(lane) ||
		     braid_list_empty(&lane->lost));
}

static void check_queue(const struct braid_conn *conn)
{
	struct braid_op *const *end = &conn->head;
	unsigned int compound = 0, flushing = 0, spare = 0;
	bool posted = true;
	int count = 0;

	for (; *end; end = &(*end)->next, count++) {
		const struct braid_op *op = *end;

		posted &= op != conn->next;
		BRAID_ASSERT(op->conn == conn);
		/* A replay passes over the operations that it has settled. */
		BRAID_ASSERT(posted == (op->stage == BRAID_OP_POSTED) ||
			     (!posted && conn->rewound));
		compound += braid_op_is_compound(op);
		flushing += op->flushes;
		spare += op->spare;
	}
	BRAID_ASSERT(end == conn->tail && posted == !conn->next);
	BRAID_ASSERT(count == (int)conn->size - conn->room);
	BRAID_ASSERT(compound == conn->compound && spare == conn->spare_ops);
	BRAID_ASSERT(flushing == conn->flushing);
	BRAID_ASSERT(conn->writes + conn->reads + conn->pulled_sends <=
		     compound);
}

static void check(const struct braid_conn *conn)
{
	BRAID_ASSERT(!(conn->waits & BRAID_WAIT_OPEN) ==
		     braid_conn_is_open(conn));
	BRAID_ASSERT(!(conn->waits & BRAID_WAIT_RUN) ==
		     !braid_list_linked(&conn->runnable.entry));
	BRAID_ASSERT(conn->flush.placed <= conn->flush.seq);
	check_queue(conn);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i])
			check_lane(conn, conn->lanes[i]);
}

/*
 * What the endpoint type submits in the first step goes out in this run.  What
 * a completion submits in the last step schedules another.
 */
void braid_conn_progress(struct braid_runnable *runnable)
{
	struct braid_conn *conn =
		container_of(runnable, struct braid_conn, runnable);

	conn->ops->progress(conn);
	if (braid_conn_has_batch(conn) && braid_conn_is_open(conn)) {
		conn->in_bursts = conn->flushing > 1;
		conn->waits |= BRAID_WAIT_FLUSH;
		braid_ctrl_send_flush(conn);
	}
	conn->waits &= ~(BRAID_WAIT_RUN | BRAID_WAIT_WORK | BRAID_WAIT_PLACED |
			 BRAID_WAIT_BATCH);
	if (braid_conn_is_open(conn)) {
		if (conn->cm.rtr) {
			braid_ctrl_send_rtr(conn);
			braid_credit_refresh(conn);
		}
		if (conn->credit.due)
			braid_credit_send(conn);
		if (conn->next)
			braid_queue_issue(conn);
		if (!braid_list_empty(&conn->striped_ops))
			braid_striped_schedule(conn);
		if (conn->waits & (BRAID_WAIT_FLUSH | BRAID_WAIT_PROBE))
			braid_ctrl_send_flush(conn);
	}
	braid_queue_complete(conn);

	if (conn->next || conn->compound ||
	    !braid_list_empty(&conn->striped_ops)) {
		conn->waits |= BRAID_WAIT_WORK;
		conn->ep->worker->needed = true;
	}
	if (conn->flushing)
		conn->waits |= BRAID_WAIT_PLACED;
	braid_worker_owe(conn->ep->worker, &conn->owes,
			 conn->next || braid_conn_is_draining(conn));
	if (BRAID_DEBUG)
		check(conn);
}
