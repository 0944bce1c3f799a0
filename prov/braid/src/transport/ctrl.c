/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posts control requests, and decides what a failed one means. */
#include "transport/ctrl.h"

#include "transport/timers.h"

static struct braid_bufpool *pool_of(const struct braid_conn *conn,
				     const struct braid_ctrl_kind *kind)
{
	struct braid_transport *transport = conn->transport;

	return kind->receive ? &transport->ctrl_receives : &transport->ctrls;
}

static struct braid_ctrl *get(struct braid_lane *lane,
			      const struct braid_ctrl_kind *kind)
{
	struct braid_ctrl *ctrl = braid_bufpool_get(pool_of(lane->conn, kind));

	if (!ctrl) {
		braid_conn_retry(lane->conn);
		return NULL;
	}
	ctrl->kind = kind;
	ctrl->conn = lane->conn;
	ctrl->lane = lane;
	ctrl->striped = NULL;
	ctrl->strikes = 0;
	return ctrl;
}

struct braid_ctrl *braid_ctrl_get(struct braid_lane *lane,
				  const struct braid_ctrl_kind *kind)
{
	return kind->receive || braid_lane_has_room(lane) ? get(lane, kind)
							  : NULL;
}

void braid_ctrl_put(struct braid_ctrl *ctrl)
{
	braid_bufpool_put(pool_of(ctrl->conn, ctrl->kind), ctrl);
}

/* `ret` is the result of posting the request. */
static BRAID_INLINE bool enlist(struct braid_ctrl *ctrl, int ret)
{
	struct braid_lane *lane = ctrl->lane;

	if (ret) {
		braid_ctrl_put(ctrl);
		braid_conn_refused(lane->conn, NULL, ret);
		return false;
	}
	braid_list_add(&lane->busy, &ctrl->entry);
	ctrl->busy = true;
	if (ctrl->kind->receive) {
		lane->receives++;
	} else {
		ctrl->seq = ++lane->posted;
		lane->ctrls_posted++;
		lane->ctrls++;
	}
	return true;
}

static BRAID_INLINE bool post(struct braid_ctrl *ctrl, struct ibv_send_wr *wr,
			      uint32_t packets)
{
	struct ibv_send_wr *bad;

	wr->wr_id = (uintptr_t)&ctrl->wr;
	wr->send_flags |= IBV_SEND_SIGNALED;
	ctrl->psn = ctrl->lane->psn;
	ctrl->lane->psn += packets;
	return enlist(ctrl, ibv_post_send(ctrl->lane->qp, wr, &bad));
}

bool braid_ctrl_post(struct braid_ctrl *ctrl, struct ibv_send_wr *wr)
{
	return post(ctrl, wr,
		    braid_lane_packets(ctrl->lane,
				       wr->num_sge ? wr->sg_list->length : 0));
}

void braid_ctrl_post_receive(struct braid_ctrl *ctrl)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = (uintptr_t)&ctrl->wr };

	enlist(ctrl, ibv_post_recv(ctrl->lane->qp, &wr, &bad));
}

bool braid_ctrl_post_write(struct braid_ctrl *ctrl, struct ibv_sge from,
			   size_t offset)
{
	const struct braid_cm_data *remote = &ctrl->lane->conn->cm.remote;
	struct ibv_send_wr wr = {
		.sg_list = &from,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { remote->addr + offset, remote->key },
	};

	return braid_ctrl_post(ctrl, &wr);
}

bool braid_ctrl_post_word(struct braid_ctrl *ctrl, uint64_t value,
			  size_t offset)
{
	struct ibv_sge from = { (uintptr_t)&ctrl->word, sizeof(value),
				ctrl->lkey };

	ctrl->word = htole64(value);
	return braid_ctrl_post_write(ctrl, from, offset);
}

bool braid_ctrl_post_read(struct braid_ctrl *ctrl, size_t len, size_t offset)
{
	const struct braid_cm_data *remote = &ctrl->lane->conn->cm.remote;
	struct ibv_sge to = { (uintptr_t)&ctrl->word, (uint32_t)len,
			      ctrl->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &to,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = { remote->addr + offset, remote->key },
	};

	return braid_ctrl_post(ctrl, &wr);
}

void braid_ctrl_post_marker(struct braid_lane *lane)
{
	static const struct braid_ctrl_kind kind = { false, NULL };
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE };
	struct braid_ctrl *ctrl = get(lane, &kind);

	lane->marked = ctrl && braid_ctrl_post(ctrl, &wr);
	lane->uncounted += lane->marked;
}

/*
 * A flush reads a word, as a device may answer an empty READ at once.  On iWARP
 * that word is the peer's grant.
 */
void braid_ctrl_describe_flush(const struct braid_conn *conn,
			       struct ibv_send_wr *wr)
{
	const struct ibv_mr *sink = conn->transport->sink_mr;
	const struct braid_rtr *rtr = conn->cm.rtr;

	*wr->sg_list = (struct ibv_sge){
		(uintptr_t)(rtr ? &rtr->words.grant : sink->addr),
		sizeof(uint64_t), (rtr ? rtr->mr : sink)->lkey
	};
	wr->num_sge = 1;
	wr->wr.rdma.remote_addr = conn->cm.remote.addr;
	wr->wr.rdma.rkey = conn->cm.remote.key;
}

void braid_ctrl_post_flush(struct braid_ctrl *ctrl)
{
	struct braid_lane *lane = ctrl->lane;
	struct ibv_sge sge;
	struct ibv_send_wr wr = { .sg_list = &sge, .opcode = IBV_WR_RDMA_READ };

	braid_ctrl_describe_flush(lane->conn, &wr);
	lane->uncounted += post(ctrl, &wr, 1);
}

static bool flush_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_conn *conn = ctrl->lane->conn;

	if (wc->status == IBV_WC_SUCCESS)
		conn->flush.placed = ctrl->seq;
	else if (wc->status != IBV_WC_WR_FLUSH_ERR)
		conn->flush.status = wc->status;
	return false;
}

void braid_ctrl_send_flush(struct braid_conn *conn)
{
	static const struct braid_ctrl_kind kind = { false, flush_done };
	struct braid_lane *lane = conn->ordered;
	struct braid_ctrl *ctrl;

	if (braid_lane_ops_posted(lane) == conn->flush.ops)
		conn->waits &= ~BRAID_WAIT_FLUSH;
	if (conn->flush.placed < conn->flush.seq)
		conn->waits &= ~BRAID_WAIT_PROBE;
	if (!(conn->waits & (BRAID_WAIT_FLUSH | BRAID_WAIT_PROBE)) ||
	    !(ctrl = braid_ctrl_get(lane, &kind)))
		return;

	braid_ctrl_post_flush(ctrl);
	conn->waits &= ~(BRAID_WAIT_FLUSH | BRAID_WAIT_PROBE);
	conn->flush.ops = braid_lane_ops_posted(lane);
	conn->flush.seq = lane->posted;
}

/* A peer without RTR words gets a flush as the first message instead. */
void braid_ctrl_send_rtr(struct braid_conn *conn)
{
	static const struct braid_ctrl_kind kind = { false, NULL };

	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];
		struct braid_ctrl *ctrl;

		if (!lane || !lane->rtr_due ||
		    !(ctrl = braid_ctrl_get(lane, &kind)))
			continue;
		lane->rtr_due = false;
		lane->rtrs++;
		if (conn->cm.remote.features & BRAID_FEATURE_RTR)
			lane->uncounted += braid_ctrl_post_word(
				ctrl, 1,
				offsetof(struct braid_rtr_words, lanes) +
					i * sizeof(uint64_t));
		else
			braid_ctrl_post_flush(ctrl);
	}
}

bool braid_ordered_lane_is_clear(struct braid_conn *conn)
{
	if (!conn->ops->user_receives || conn->width == 1 ||
	    braid_lane_ops_outstanding(conn->ordered) <= 0)
		return true;
	conn->waits |= BRAID_WAIT_FLUSH;
	return false;
}

static BRAID_INLINE void finish(struct braid_ctrl *ctrl,
				const struct ibv_wc *wc)
{
	struct braid_lane *lane = ctrl->lane;

	braid_list_del(&ctrl->entry);
	ctrl->busy = false;
	if (ctrl->kind->receive)
		lane->receives--;
	else
		lane->ctrls--;
	braid_conn_schedule(lane->conn, 0);
	if (!ctrl->kind->done || !ctrl->kind->done(ctrl, wc))
		braid_ctrl_put(ctrl);
}

static BRAID_COLD void take_failure(struct braid_ctrl *ctrl, struct ibv_wc wc)
{
	const struct braid_striped *striped = ctrl->striped;

	wc.status = braid_lane_blame(ctrl->lane, wc.status, &ctrl->strikes);
	if (!ctrl->kind->receive)
		braid_lane_doubt(ctrl->lane, ctrl->seq, ctrl->psn, wc.status,
				 !striped || !striped->write);
	braid_lane_fail(ctrl->lane, wc.status, false,
			striped && striped->fails_alone);
	finish(ctrl, &wc);
}

void braid_ctrl_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_ctrl *ctrl = container_of(wr, struct braid_ctrl, wr);

	/* siw can complete a READ twice, if its QP stops while sending it. */
	if (braid_unlikely(!ctrl->busy))
		return;
	if (!ctrl->kind->receive)
		braid_lane_reap(ctrl->lane, ctrl->seq);
	if (wc->status == IBV_WC_SUCCESS)
		finish(ctrl, wc);
	else
		take_failure(ctrl, *wc);
}

/* `reaped` stays, since no completion has vouched for earlier requests. */
void braid_ctrl_flush_all(struct braid_lane *lane)
{
	static const struct ibv_wc flushed = { .status = IBV_WC_WR_FLUSH_ERR };

	while (!braid_list_empty(&lane->busy))
		finish(container_of(lane->busy.next, struct braid_ctrl, entry),
		       &flushed);
}
