/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The worker's half of a connection's life: adopting lanes, failing, halting.
 */
#include <stdlib.h>
#include <string.h>

#include "cm/rtr.h"
#include "device/qp.h"
#include "msg/rndv_send.h"

#define DRAIN_MS 1000

/* How long to wait for news of a stopped QP that not every device gives. */
#define MAYBE_NEVER_MS 100

const char *braid_conn_lacks(const struct braid_device *device)
{
	const struct ibv_device_attr *attr = &device->attr;

	if (attr->max_qp_wr <= BRAID_LANE_SLACK || !attr->max_qp_rd_atom ||
	    !attr->max_qp_init_rd_atom)
		return "the device's queues are too short, or it has no RDMA READ";
	return NULL;
}

static void add_stats(const struct braid_lane *lane,
		      struct fi_braid_lane_stats *stats)
{
	stats->bytes += lane->bytes;
	stats->operations += lane->posted - lane->probes;
	stats->errors += lane->errors;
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
	add_stats(lane, stats);
	if (conn->ops->user_receives && lane->qp) {
		stats->qp_num = lane->qp->qp_num;
		stats->port = lane->port_seen ? lane->port_seen : stats->port;
	}
}

/* The lane's QP is destroyed, and none of its completions can come. */
static void free_side_lane(struct braid_conn *conn, unsigned int index)
{
	struct braid_lane *lane = conn->lanes[index];

	conn->past[index].bytes += lane->bytes;
	conn->past[index].operations += lane->posted - lane->probes;
	conn->past[index].errors += lane->errors;
	conn->lanes[index] = NULL;
	free(lane);
}

static void sync_side_lane(struct braid_conn *conn, unsigned int index)
{
	struct braid_lane *lane = conn->lanes[index];
	struct braid_error error;

	if (lane && lane->failed && lane->state == BRAID_LANE_UP) {
		braid_wc_error(&error, conn->ep->domain->device.id.name,
			       IBV_WC_RETRY_EXC_ERR, false);
		braid_join_lose(lane, &error, false);
	}
	if (lane && lane->state == BRAID_LANE_DEAD &&
	    braid_list_empty(&lane->busy)) {
		braid_striped_recover(lane);
		braid_lane_close(lane);
		free_side_lane(conn, index);
		lane = NULL;
	}
	if (!lane && conn->current[index] &&
	    conn->current[index]->state == BRAID_LANE_UP) {
		lane = conn->lanes[index] = conn->current[index];
		lane->adopted = true;
	}
	if (!lane)
		return;
	lane->usable = lane->state == BRAID_LANE_UP;
	lane->dead_seen = lane->state == BRAID_LANE_DEAD;
	lane->port_seen = lane->port;
	conn->usable += lane->usable;
}

/* Returns whether the connection is down. */
static bool catch_up(struct braid_conn *conn)
{
	bool down;

	if (!braid_list_linked(&conn->entry))
		braid_list_add(&conn->transport->conns, &conn->entry);
	braid_control_lock();
	if (conn->failed)
		braid_conn_disconnect(conn, &conn->fault);
	down = conn->state == BRAID_CONN_DOWN;
	conn->open = conn->first.usable = conn->state == BRAID_CONN_UP;
	conn->first.port_seen = conn->first.port;
	conn->route_seen = conn->first.route;
	conn->width = conn->lane_count;
	conn->usable = 1;
	for (unsigned int i = 1; i < conn->width && conn->open; i++)
		sync_side_lane(conn, i);
	braid_control_unlock();
	conn->slow |= !conn->open;
	return down;
}

bool braid_conn_sync(struct braid_conn *conn)
{
	return !conn->purged && !catch_up(conn);
}

/* siw never flushes what was posted after its QP had stopped. */
static void flush_by_hand(struct braid_lane *lane)
{
	struct braid_domain *domain = lane->conn->ep->domain;

	braid_worker_drain(&domain->worker);
	braid_control_lock();
	braid_lane_close(lane);
	braid_control_unlock();
	braid_worker_drain(&domain->worker);
	while (!braid_list_empty(&lane->busy))
		braid_ctrl_done(
			&container_of(lane->busy.next, struct braid_ctrl, entry)
				 ->wr,
			&(struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR });
}

static void run_task(struct braid_task *task)
{
	struct braid_conn *conn = container_of(task, struct braid_conn, task);
	bool down = catch_up(conn);

	if (conn->ops->synced)
		conn->ops->synced(conn);
	for (unsigned int i = 1; i < conn->width && !down; i++)
		if (conn->lanes[i] && conn->lanes[i]->dead_seen)
			flush_by_hand(conn->lanes[i]);
	if (down)
		braid_conn_purge(conn);
	else
		braid_conn_pump(conn);
}

static void run_flush(struct braid_task *task)
{
	braid_conn_pump(container_of(task, struct braid_conn, flush));
}

static void marker_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_conn *conn = container_of(wr, struct braid_conn, marker);

	conn->first.reaped = conn->first.posted;
}

void braid_conn_init(struct braid_conn *conn, const struct braid_conn_ops *ops,
		     struct braid_ep *ep, struct braid_transport *transport,
		     size_t size)
{
	memset(conn, 0, sizeof(*conn));
	conn->ops = ops;
	conn->ep = ep;
	conn->transport = transport;
	conn->size = braid_min(size, braid_send_depth(&ep->domain->device) -
					     BRAID_LANE_SLACK);
	conn->credits = (int)conn->size;
	conn->quiet_left = 1;
	/* Where a flush reports them all, only its own completion clears one.
	 */
	conn->signal_interval =
		ep->domain->device.quirks & BRAID_QUIRK_FLUSHES_ALL
			? 1
			: (unsigned int)braid_min(BRAID_POLL_BATCH, conn->size);
	conn->slow = true;
	conn->tail = &conn->head;
	conn->wr.sg_list = &conn->sge;
	conn->wr.num_sge = 1;
	conn->marker.done = marker_done;
	braid_lane_init(&conn->first, conn, 0);
	conn->lanes[0] = &conn->first;
	braid_list_init(&conn->striped_ops);
	braid_list_init(&conn->entry);
	braid_task_init(&conn->task, run_task);
	braid_task_init(&conn->flush, run_flush);
	braid_conn_init_control(conn);
}

void braid_conn_widen(struct braid_conn *conn)
{
	if (conn->widened)
		return;
	conn->widened = true;
	braid_control_lock();
	if (!conn->wide && conn->state == BRAID_CONN_UP)
		braid_join_dial(conn);
	conn->wide = true;
	braid_control_unlock();
}

void braid_conn_set_failed(struct braid_conn *conn,
			   const struct braid_error *error)
{
	if (conn->failed || conn->purged)
		return;
	conn->failed = conn->slow = true;
	conn->open = false;
	conn->fault = *error;
	braid_task_post(conn->ep->worker, &conn->task);
}

static bool port_is_down(const struct braid_conn *conn)
{
	struct ibv_port_attr attr;

	return conn->first.port_seen &&
	       !ibv_query_port(conn->ep->domain->device.context,
			       conn->first.port_seen, &attr) &&
	       attr.state != IBV_PORT_ACTIVE;
}

/* These two say nothing of the request that got them. */
static bool is_of_the_path(enum ibv_wc_status status)
{
	return status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_RETRY_EXC_ERR;
}

void braid_conn_fail_wc(struct braid_conn *conn, enum ibv_wc_status status,
			bool receive)
{
	const char *device = conn->ep->domain->device.id.name;
	struct braid_error error;

	if (conn->failed || conn->purged)
		return;
	if (status == IBV_WC_WR_FLUSH_ERR)
		braid_error_format(
			&error, FI_ECONNABORTED,
			"%s stopped the queue pair and gave no reason, as it does after a bad request from the peer",
			device);
	else
		braid_wc_error(&error, device, status, receive);
	if (is_of_the_path(status) && port_is_down(conn))
		braid_error_format(&error, error.code,
				   "the link of port %u of %s is down",
				   conn->first.port_seen, device);
	conn->blames_request = !is_of_the_path(status);
	braid_conn_set_failed(conn, &error);
}

ssize_t braid_conn_refused(struct braid_conn *conn,
			   const struct ibv_send_wr *bad, int code)
{
	struct braid_error error;

	for (; bad; bad = bad->next)
		container_of(braid_ptr(bad->wr_id), struct braid_op, wr)
			->status = IBV_WC_WR_FLUSH_ERR;
	braid_error_format(&error, code, "%s refused a request: %s",
			   conn->ep->domain->device.id.name,
			   fi_strerror(-braid_negate(code)));
	braid_conn_set_failed(conn, &error);
	return 0;
}

void braid_conn_work_error(const struct braid_conn *conn,
			   enum ibv_wc_status status, bool receive,
			   struct braid_error *error)
{
	bool moved = conn->error.code == FI_EDOMAIN;
	bool timed_out = status == IBV_WC_RETRY_EXC_ERR;

	if (!moved && timed_out && conn->error.code == FI_ETIMEDOUT)
		*error = conn->error;
	else if (!moved && status != IBV_WC_SUCCESS &&
		 status != IBV_WC_WR_FLUSH_ERR)
		braid_wc_error(error, conn->ep->domain->device.id.name, status,
			       receive);
	else if (!moved && conn->blames_request)
		braid_error_format(
			error, FI_ECANCELED,
			"the connection ended: another operation on it has failed (%s)",
			fi_strerror(conn->fault.code));
	else if (conn->ops->user_receives)
		braid_error_format(error, FI_ECANCELED,
				   "the connection ended: %.200s",
				   braid_error_text(&conn->error));
	else
		braid_error_format(error, conn->error.code, "%s",
				   braid_error_text(&conn->error));
}

void braid_conn_reap(struct braid_conn *conn)
{
	if (!conn->open || !conn->head)
		return;
	conn->settle_due = true;
	braid_conn_settle(conn);
}

bool braid_conn_owes(struct braid_conn *conn)
{
	if (conn->failed || conn->purged)
		return false;
	for (const struct braid_op *op = conn->head; op; op = op->next) {
		if (op->flags & FI_INJECT) {
			conn->settle_due = true;
			braid_conn_pump(conn);
			return true;
		}
	}
	return conn->lending && braid_borrow_owes(conn);
}

/* Some drivers discard the completions of a QP when it is destroyed. */
static bool has_left_srq(const struct braid_conn *conn)
{
	return !conn->srq || conn->first.left_srq ||
	       braid_now_ms() > conn->first.stopped_ms + MAYBE_NEVER_MS;
}

static bool is_drained(void *arg)
{
	struct braid_conn *conn = arg;

	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i] && !braid_list_empty(&conn->lanes[i]->busy))
			return false;
	return conn->first.reaped == conn->first.posted &&
	       !braid_lend_is_busy(conn) && has_left_srq(conn) &&
	       (!conn->ops->drained || conn->ops->drained(conn));
}

/*
 * A stopped QP flushes all that it has not done.  So the unsignalled requests
 * that have no completion when a marker behind them has one succeeded.
 */
static void drain(struct braid_conn *conn)
{
	struct braid_domain *domain = conn->ep->domain;
	struct ibv_send_wr *bad, marker = {
		.wr_id = (uintptr_t)&conn->marker,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
	};

	if (conn->first.reaped != conn->first.posted &&
	    !ibv_post_send(conn->first.qp, &marker, &bad)) {
		conn->first.posted++;
		conn->first.probes++;
	}
	braid_worker_until(&domain->worker, is_drained, conn,
			   domain->device.iwarp ? MAYBE_NEVER_MS : DRAIN_MS);
	braid_worker_drain(&domain->worker);

	braid_control_lock();
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i])
			braid_lane_close(conn->lanes[i]);
	braid_control_unlock();

	/* Some drivers leave a destroyed QP's completions in the CQ. */
	braid_worker_drain(&domain->worker);
}

void braid_conn_purge(struct braid_conn *conn)
{
	struct braid_domain *domain = conn->ep->domain;
	struct braid_error error;

	if (conn->purged)
		return;
	braid_error_format(&error, FI_ECANCELED, "it was closed at this end");
	braid_conn_set_failed(conn, &error);
	catch_up(conn);
	conn->purged = true;
	if (conn->first.qp)
		drain(conn);

	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++) {
		if (conn->lanes[i])
			braid_ctrls_drop(conn->lanes[i]);
		if (conn->lanes[i] && i)
			free_side_lane(conn, i);
	}
	braid_striped_cancel_all(conn);
	braid_lending_close(conn);
	braid_rtr_close(conn);
	braid_conn_cancel_ops(conn);
	braid_list_del(&conn->entry);
	braid_task_cancel(&domain->worker, &conn->task);
	braid_task_cancel(&domain->worker, &conn->flush);
	conn->ops->purged(conn);
}
