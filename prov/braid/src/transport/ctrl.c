/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posts control requests, and decides what a failed one means. */
#include "transport/ctrl.h"

static struct braid_bufpool *bufpool_of(const struct braid_lane *lane,
					const struct braid_ctrl_kind *kind)
{
	return kind->receive ? &lane->conn->transport->ack_receives
			     : &lane->conn->transport->ctrls;
}

struct braid_ctrl *braid_ctrl_get(struct braid_lane *lane,
				  const struct braid_ctrl_kind *kind)
{
	struct braid_ctrl *ctrl;

	if (!kind->receive && !braid_lane_has_room(lane))
		return NULL;
	ctrl = braid_bufpool_get(bufpool_of(lane, kind));
	if (!ctrl) {
		braid_transport_retry(lane->conn->transport);
		return NULL;
	}
	ctrl->kind = kind;
	ctrl->lane = lane;
	return ctrl;
}

void braid_ctrl_put(struct braid_ctrl *ctrl)
{
	braid_bufpool_put(bufpool_of(ctrl->lane, ctrl->kind), ctrl);
}

/* A refusal fails the connection, whose purge then ends the control request. */
static void enlist(struct braid_ctrl *ctrl, int ret)
{
	struct braid_lane *lane = ctrl->lane;

	braid_list_add(ret ? &lane->refused : &lane->busy, &ctrl->entry);
	if (ret) {
		lane->usable = false;
		braid_conn_refused(lane->conn, NULL, ret);
	} else if (ctrl->kind->receive) {
		lane->receives++;
	} else {
		ctrl->seq = ++lane->posted;
		lane->aside++;
		lane->ctrls++;
	}
}

void braid_ctrl_post(struct braid_ctrl *ctrl, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	wr->wr_id = (uintptr_t)&ctrl->wr;
	wr->send_flags |= IBV_SEND_SIGNALED;
	enlist(ctrl, ibv_post_send(ctrl->lane->qp, wr, &bad));
}

void braid_ctrl_post_uncounted(struct braid_ctrl *ctrl, struct ibv_send_wr *wr)
{
	braid_ctrl_post(ctrl, wr);
	ctrl->lane->probes += !ctrl->lane->conn->failed;
}

void braid_ctrl_receive(struct braid_ctrl *ctrl)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = (uintptr_t)&ctrl->wr };

	enlist(ctrl, ibv_post_recv(ctrl->lane->qp, &wr, &bad));
}

/* Not an empty READ, which a device may answer without touching memory. */
void braid_ctrl_flush(struct braid_ctrl *ctrl)
{
	const struct braid_conn *conn = ctrl->lane->conn;
	struct ibv_sge sink = { (uintptr_t)&conn->transport->sink,
				sizeof(conn->transport->sink),
				conn->transport->sink_mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sink,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = { conn->greeting.addr, conn->greeting.key },
	};

	braid_ctrl_post_uncounted(ctrl, &wr);
}

static bool barrier_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_conn *conn = ctrl->lane->conn;

	if (braid_wc_ok(wc))
		conn->settled = ctrl->seq;
	else if (wc && wc->status != IBV_WC_WR_FLUSH_ERR)
		conn->barrier_status = wc->status;
	return false;
}

static const struct braid_ctrl_kind barrier = { false, barrier_done };

void braid_conn_settle(struct braid_conn *conn)
{
	struct braid_ctrl *ctrl;

	conn->settle_due &= braid_plain_posted(conn) != conn->barrier_plain;
	conn->probe_due &= conn->settled >= conn->barrier_seq;
	if (!conn->settle_due && !conn->probe_due)
		return;
	ctrl = braid_ctrl_get(&conn->first, &barrier);
	if (!ctrl) {
		conn->slow = true;
		return;
	}
	braid_ctrl_flush(ctrl);
	conn->settle_due = conn->probe_due = false;
	conn->barrier_plain = braid_plain_posted(conn);
	conn->barrier_seq = conn->first.posted;
}

bool braid_first_lane_is_clear(struct braid_conn *conn)
{
	if (!conn->ops->user_receives || conn->width == 1 ||
	    !braid_plain_outstanding(conn))
		return true;
	conn->settle_due = true;
	return false;
}

struct braid_lane *braid_idlest_side_lane(const struct braid_conn *conn)
{
	struct braid_lane *best = NULL;

	for (unsigned int i = 1; i < conn->width; i++)
		if (braid_lane_has_room(conn->lanes[i]) &&
		    (!best || conn->lanes[i]->ctrls < best->ctrls))
			best = conn->lanes[i];
	return best;
}

/* Only a silent path is worth another try: an access error would repeat. */
static void take_failure(struct braid_lane *lane, enum ibv_wc_status status)
{
	struct braid_conn *conn = lane->conn;

	lane->errors += status != IBV_WC_WR_FLUSH_ERR;
	if (!lane->index ||
	    (status != IBV_WC_WR_FLUSH_ERR && status != IBV_WC_RETRY_EXC_ERR)) {
		braid_conn_fail_wc(conn, status, false);
		return;
	}
	conn->usable -= lane->usable;
	lane->usable = false;
	lane->failed = true;
}

void braid_ctrl_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_ctrl *ctrl = container_of(wr, struct braid_ctrl, wr);
	struct braid_lane *lane = ctrl->lane;
	struct braid_conn *conn = lane->conn;

	braid_list_del(&ctrl->entry);
	if (ctrl->kind->receive) {
		lane->receives--;
	} else {
		lane->ctrls--;
		lane->reaped = ctrl->seq;
	}
	if (wc->status)
		take_failure(lane, wc->status);
	if (!lane->usable)
		braid_task_post(conn->ep->worker, &conn->task);
	if (!ctrl->kind->done(ctrl, wc))
		braid_ctrl_put(ctrl);
	braid_conn_pump(conn);
}

void braid_ctrls_drop(struct braid_lane *lane)
{
	struct braid_list *lists[] = { &lane->busy, &lane->refused,
				       &lane->lost };

	for (size_t i = 0; i < count_of(lists); i++) {
		while (!braid_list_empty(lists[i])) {
			struct braid_ctrl *ctrl =
				container_of(braid_list_pop(lists[i]),
					     struct braid_ctrl, entry);

			if (lists[i] == &lane->lost ||
			    !ctrl->kind->done(ctrl, NULL))
				braid_ctrl_put(ctrl);
		}
	}
}
