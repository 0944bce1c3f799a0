/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The worker adopts lanes, recovers from lost ones, and purges a connection. */
#include "transport/life.h"

#include "device/qp.h"
#include "transport/farewell.h"
#include "transport/credit.h"
#include "transport/resume.h"
#include "transport/stripe.h"

#define INLINE_WISH 220 /* fills a 256-byte request on mlx5 */
#define DRAIN_MS 1000

const char *braid_conn_lacks(const struct braid_device *device)
{
	const struct ibv_device_attr *attr = &device->attr;

	if (attr->max_qp_wr <= BRAID_CTRL_DEPTH || !attr->max_qp_rd_atom ||
	    !attr->max_qp_init_rd_atom)
		return "the device's queues are too short, or it has no RDMA READ";
	return NULL;
}

void braid_conn_stats(const struct braid_conn *conn, unsigned int index,
		      struct fi_braid_lane_stats *stats)
{
	const struct braid_lane *lane = conn->lanes[index];

	stats->bytes += conn->past[index].bytes;
	stats->operations += conn->past[index].operations;
	stats->errors += conn->past[index].errors;
	if (!lane)
		return;
	stats->bytes += lane->bytes;
	stats->operations += lane->posted - lane->uncounted;
	stats->errors += lane->errors;
}

/* With the control lock. */
static void report_failure(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;
	struct braid_error error = conn->fault;

	if (lane->state != BRAID_LANE_FAILED ||
	    lane->cm.state >= BRAID_CM_LANE_FENCING)
		return;
	if (lane != conn->ordered)
		braid_wc_error(&error, conn->ep->device->id.name, lane->status,
			       false);
	braid_cm_lose_qp(&lane->cm, &error);
}

/* With the control lock. */
static void sync_ordered(struct braid_conn *conn)
{
	struct braid_lane *lane = conn->ordered;

	if (conn->state == BRAID_CONN_CONNECTING) {
		braid_conn_fire(conn, BRAID_CONN_UP);
		lane->mtu_shift = lane->cm.mtu_shift;
		lane->rtr_due = conn->cm.rtr && conn->cm.active;
		if (conn->cm.rtr)
			braid_credit_grant(conn, conn->credit.granted, false);
	}
	lane->port = lane->cm.port;
	if (lane->cm.state < BRAID_CM_LANE_FENCING)
		return;
	braid_lane_fire(lane, BRAID_LANE_FENCE);
	if (braid_conn_is_open(conn))
		braid_conn_fire(conn, BRAID_CONN_SUSPEND);
}

/* With the control lock. */
static void sync_side_lane(struct braid_conn *conn, unsigned int index)
{
	struct braid_cm_lane *latest = conn->cm.lanes[index];
	struct braid_lane *lane = conn->lanes[index];

	if (!lane && latest && latest->state == BRAID_CM_LANE_UP)
		lane = braid_lane_adopt(conn, latest);
	if (!lane)
		return;
	report_failure(lane);
	if (lane->cm.state >= BRAID_CM_LANE_FENCING)
		braid_lane_fire(lane, BRAID_LANE_FENCE);
	if (lane->cm.state == BRAID_CM_LANE_DEAD)
		braid_lane_fire(lane, BRAID_LANE_FENCE_DONE);
	lane->port = lane->cm.port;
}

bool braid_conn_sync(struct braid_conn *conn)
{
	if (conn->state >= BRAID_CONN_PURGING)
		return false;

	braid_control_lock();
	if (conn->ordered) {
		conn->ordered->qp = conn->ordered->cm.qp;
		conn->inline_size = conn->ordered->cm.max_inline;
	}
	if (conn->state == BRAID_CONN_FAILED)
		braid_cm_disconnect(&conn->cm, &conn->fault);
	else if (conn->ordered)
		report_failure(conn->ordered);
	if (conn->cm.state == BRAID_CM_DOWN)
		braid_conn_set_failed(conn, &conn->cm.error);
	else if (conn->ordered && conn->cm.state >= BRAID_CM_UP)
		sync_ordered(conn);
	conn->width = conn->cm.lane_count;
	for (unsigned int i = 1; i < conn->width && braid_conn_is_open(conn);
	     i++)
		sync_side_lane(conn, i);
	braid_control_unlock();
	return !braid_conn_has_failed(conn);
}

/*
 * Destroys a stopped lane's QP, and ends the control requests that it has not
 * flushed: siw never flushes what was posted after the stop.  Some drivers
 * discard the completions of a QP with it, and others leave them in the CQ.
 */
static void destroy_qp(struct braid_lane *lane)
{
	struct braid_worker *worker = lane->conn->ep->worker;

	braid_worker_drain(worker);
	braid_control_lock();
	braid_cm_lane_close(&lane->cm);
	braid_control_unlock();
	braid_worker_drain(worker);
	braid_ctrl_flush_all(lane);
}

/* Gives a lane's failed stripes to the others, and keeps its figures. */
static void free_lane(struct braid_conn *conn, unsigned int index)
{
	struct braid_lane *lane = conn->lanes[index];

	braid_striped_recover(lane);
	conn->past[index].bytes += lane->bytes;
	conn->past[index].operations += lane->posted - lane->uncounted;
	conn->past[index].errors += lane->errors;
	conn->lanes[index] = NULL;
	free(lane);
}

static void on_cm_change(struct braid_task *task)
{
	struct braid_conn *conn =
		container_of(task, struct braid_conn, cm.task);

	braid_conn_sync(conn);
	if (conn->ops->synced)
		conn->ops->synced(conn);
	if (conn->state == BRAID_CONN_SUSPENDED) {
		braid_resume_step(conn);
		braid_conn_sync(conn);
	}
	for (unsigned int i = 1; i < conn->width && braid_conn_is_open(conn);
	     i++) {
		if (!conn->lanes[i] ||
		    conn->lanes[i]->state != BRAID_LANE_FENCED)
			continue;
		destroy_qp(conn->lanes[i]);
		free_lane(conn, i);
		braid_conn_sync(conn);
	}

	if (braid_conn_has_failed(conn))
		braid_conn_purge(conn);
	else
		braid_conn_schedule(conn, 0);
}

static void end_chain(struct braid_task *task)
{
	braid_conn_schedule(container_of(task, struct braid_conn, more), 0);
}

static void marker_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_lane *lane =
		container_of(wr, struct braid_conn, marker)->ordered;

	lane->reaped = lane->posted;
}

void braid_conn_init(struct braid_conn *conn, const struct braid_conn_ops *ops,
		     struct braid_ep *ep, size_t size)
{
	const struct braid_device *device = ep->device;

	memset(conn, 0, sizeof(*conn));
	conn->ops = ops;
	conn->ep = ep;
	conn->size =
		braid_min(size, braid_send_depth(device) - BRAID_CTRL_DEPTH);
	conn->room = (int)conn->size;
	conn->waits = BRAID_WAIT_OPEN;
	conn->tail = &conn->head;

	/* Where a flush reports every request, each must be signalled. */
	conn->until_signal = 1;
	conn->signal_interval =
		device->quirks & BRAID_QUIRK_FLUSHES_ALL
			? 1
			: (unsigned int)braid_min(BRAID_POLL_BATCH, conn->size);

	conn->marker.done = marker_done;
	conn->runnable.run = braid_conn_progress;
	braid_list_init(&conn->runnable.entry);
	braid_list_init(&conn->striped_ops);
	braid_list_init(&conn->retrying);
	braid_list_init(&conn->unsignalled);
	braid_list_init(&conn->watched);
	braid_task_init(&conn->more, end_chain);

	braid_cm_init(&conn->cm, &ops->cm, ep, sizeof(struct braid_lane));
	braid_task_init(&conn->cm.task, on_cm_change);
	braid_conn_take_transport(conn);
}

void braid_conn_take_transport(struct braid_conn *conn)
{
	conn->transport = conn->ep->worker->transport;
	conn->cm.local.addr = (uintptr_t)&conn->transport->word;
	conn->cm.local.key = conn->transport->word_mr->rkey;
}

int braid_conn_open(struct braid_conn *conn, struct ibv_srq *srq,
		    size_t receives, struct braid_error *error)
{
	const struct braid_ep *ep = conn->ep;
	struct ibv_qp_cap cap = {
		.max_send_wr = (uint32_t)conn->size + BRAID_CTRL_DEPTH,
		.max_recv_wr = srq ? 0 : (uint32_t)receives,
		.max_send_sge = (uint32_t)braid_min(
			ep->tx.iov_limit, (size_t)ep->device->attr.max_sge),
		.max_recv_sge = srq ? 0
				: conn->ops->user_receives
					? (uint32_t)ep->rx.iov_limit
					: 1,
		.max_inline_data = INLINE_WISH,
	};
	struct braid_cm_lane *lane =
		braid_cm_add_lane(&conn->cm, 0, srq, cap, error);

	if (!lane)
		return -error->code;
	conn->ordered = braid_lane_adopt(conn, lane);
	return 0;
}

bool braid_conn_holds_inject(struct braid_conn *conn)
{
	const struct braid_op *op =
		braid_conn_has_failed(conn) ? NULL : conn->head;

	while (op && !(op->flags & FI_INJECT))
		op = op->next;
	if (op)
		braid_conn_reap(conn);
	return op != NULL;
}

static bool is_drained(void *arg)
{
	struct braid_conn *conn = arg;

	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++) {
		const struct braid_lane *lane = conn->lanes[i];

		if (lane && (lane->reaped != lane->posted || lane->receives ||
			     !braid_lane_has_left_srq(lane)))
			return false;
	}
	return !conn->ops->drained || conn->ops->drained(conn);
}

/*
 * A stopped QP flushes all that it has not done.  So the unsignalled requests
 * that have no completion when a marker behind them has one succeeded.
 */
static void drain(struct braid_conn *conn)
{
	struct braid_worker *worker = conn->ep->worker;
	struct braid_lane *lane = conn->ordered;
	struct ibv_send_wr *bad, marker = {
		.wr_id = (uintptr_t)&conn->marker,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
	};

	if (lane->reaped != lane->posted && !lane->marked &&
	    !ibv_post_send(lane->qp, &marker, &bad)) {
		lane->posted++;
		lane->ctrls_posted++;
		lane->uncounted++;
	}
	braid_worker_until(worker, is_drained, conn,
			   worker->device->iwarp ? BRAID_MAYBE_NEVER_MS
						 : DRAIN_MS);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i])
			destroy_qp(conn->lanes[i]);
}

void braid_conn_purge(struct braid_conn *conn)
{
	struct braid_error error;

	if (conn->state >= BRAID_CONN_PURGING)
		return;
	braid_error_format(&error, FI_ECANCELED, "it was closed at this end");
	braid_conn_set_failed(conn, &error);
	braid_conn_sync(conn);
	if (conn->ops->synced)
		conn->ops->synced(conn);
	braid_conn_fire(conn, BRAID_CONN_PURGE);
	if (conn->ordered) {
		drain(conn);
		braid_farewell_take(conn);
	}

	braid_striped_cancel_all(conn);
	conn->ops->stopped(conn);
	braid_queue_cancel_all(conn);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i])
			free_lane(conn, i);
	conn->ordered = NULL;

	braid_list_del(&conn->runnable.entry);
	braid_list_del(&conn->retrying);
	braid_list_del(&conn->unsignalled);
	braid_list_del(&conn->watched);
	braid_task_cancel(conn->ep->worker, &conn->cm.task);
	braid_task_cancel(conn->ep->worker, &conn->more);
	braid_cm_fini(&conn->cm);
	braid_conn_fire(conn, BRAID_CONN_PURGED);
	conn->ops->closed(conn);
}
