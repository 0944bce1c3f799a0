/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Cuts transfers into stripes, and recovers those of a lost lane. */
#include "transport/stripe.h"
#include "transport/sizing.h"

static struct braid_striped *striped_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_striped, entry);
}

static BRAID_COLD void fail(const struct braid_conn *conn,
			    struct braid_striped *striped)
{
	struct braid_error error;

	braid_conn_work_error(conn, striped->status, false, &error);
	striped->done(striped, &error);
}

static BRAID_INLINE void finish_if_done(const struct braid_conn *conn,
					struct braid_striped *striped)
{
	if (striped->pending || striped->scheduled < striped->len ||
	    striped->dirty)
		return;
	braid_list_del(&striped->entry);
	if (braid_blames_request(striped->status))
		fail(conn, striped);
	else
		striped->done(striped, NULL);
}

/* What failed with its lane stays pending until the lane is fenced. */
static bool flush_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_striped *striped = ctrl->striped;

	if (wc->status == IBV_WC_SUCCESS) {
		striped->pending--;
		finish_if_done(ctrl->conn, striped);
		return false;
	}
	if (!braid_blames_request(striped->status) &&
	    (braid_blames_request(wc->status) ||
	     (wc->status == IBV_WC_RETRY_EXC_ERR &&
	      ctrl->lane == ctrl->conn->ordered)))
		striped->status = wc->status;
	ctrl->conn->stripes_refused |= braid_blames_request(striped->status);
	braid_list_add(&ctrl->lane->lost, &ctrl->entry);
	return true;
}

static bool stripe_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	ctrl->lane->stripes--;
	ctrl->lane->window += (ssize_t)ctrl->len;
	return flush_done(ctrl, wc);
}

static const struct braid_ctrl_kind stripe = { false, stripe_done };
static const struct braid_ctrl_kind flush = { false, flush_done };

/* The rest of the piece that holds `offset`. */
static struct braid_piece piece_at(const struct braid_span *span, size_t offset)
{
	const struct braid_piece *piece = span->pieces;

	for (; offset >= piece->len; piece++)
		offset -= piece->len;
	return (struct braid_piece){ piece->addr + offset, piece->len - offset,
				     piece->key };
}

static void post_stripe(struct braid_ctrl *ctrl)
{
	struct braid_striped *striped = ctrl->striped;
	struct braid_piece local = piece_at(&striped->local, ctrl->offset);
	struct braid_piece remote = piece_at(&striped->remote, ctrl->offset);
	struct ibv_sge sge = { local.addr, (uint32_t)ctrl->len, local.key };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = striped->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.wr.rdma = { remote.addr, remote.key },
	};

	ctrl->lane->stripes++;
	ctrl->lane->window -= (ssize_t)ctrl->len;
	ctrl->lane->bytes += ctrl->len;
	striped->dirty |= (uint32_t)striped->write << ctrl->lane->cm.index;
	braid_ctrl_post(ctrl, &wr);
}

static bool has_stripes(const struct braid_striped *striped)
{
	return striped->scheduled < striped->len ||
	       !braid_list_empty(&striped->redo);
}

/* Posts a stripe that was lost, or else a new one of up to `most` bytes. */
static bool schedule_one(struct braid_striped *striped, struct braid_lane *lane,
			 size_t most)
{
	struct braid_ctrl *ctrl;

	if (!braid_list_empty(&striped->redo)) {
		ctrl = container_of(braid_list_pop(&striped->redo),
				    struct braid_ctrl, entry);
		ctrl->lane = lane;
	} else {
		size_t len = braid_min(most, striped->len - striped->scheduled);

		ctrl = braid_ctrl_get(lane, &stripe);
		if (!ctrl)
			return false;
		len = braid_min(
			len, piece_at(&striped->local, striped->scheduled).len);
		ctrl->len = braid_min(
			len,
			piece_at(&striped->remote, striped->scheduled).len);
		ctrl->offset = striped->scheduled;
		ctrl->striped = striped;
		striped->scheduled += ctrl->len;
		striped->pending++;
	}
	post_stripe(ctrl);
	return true;
}

static bool wants_stripe(const struct braid_lane *lane)
{
	return lane->stripes < BRAID_STRIPES_IN_FLIGHT ||
	       (lane->window > 0 &&
		lane->stripes < BRAID_SHORT_STRIPES_IN_FLIGHT);
}

/* The ordered lane loses a tie if it has had the transfer's lead. */
static bool is_better(const struct braid_lane *lane,
		      const struct braid_lane *best,
		      const struct braid_striped *striped)
{
	return !best || lane->stripes < best->stripes ||
	       (lane->stripes == best->stripes && striped->lead &&
		best == lane->conn->ordered);
}

static struct braid_lane *choose_lane(struct braid_conn *conn,
				      const struct braid_striped *striped)
{
	struct braid_lane *best = NULL;

	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		if (lane && is_better(lane, best, striped) &&
		    wants_stripe(lane) && braid_lane_has_room(lane) &&
		    (lane != conn->ordered ||
		     braid_ordered_lane_is_clear(conn)))
			best = lane;
	}
	return best;
}

static void flush_dirty_lanes(struct braid_conn *conn,
			      struct braid_striped *striped)
{
	for (uint32_t left = striped->dirty; left; left &= left - 1) {
		int i = __builtin_ctz(left);
		struct braid_ctrl *ctrl =
			braid_ctrl_get(conn->lanes[i], &flush);

		if (!ctrl)
			continue;
		ctrl->striped = striped;
		striped->dirty &= ~(1U << i);
		striped->pending++;
		braid_ctrl_post_flush(ctrl);
	}
}

/* Posts the transfer's next stripe.  False if no lane has room for it. */
static bool schedule_next(struct braid_conn *conn,
			  struct braid_striped *striped)
{
	struct braid_lane *lane = choose_lane(conn, striped);

	return lane && schedule_one(striped, lane,
				    braid_sizing_stripe(conn, striped->len,
							striped->lead));
}

static void drop_stripes(struct braid_striped *striped)
{
	striped->scheduled = striped->len;
	for (; !braid_list_empty(&striped->redo); striped->pending--)
		braid_ctrl_put(container_of(braid_list_pop(&striped->redo),
					    struct braid_ctrl, entry));
}

/* A transfer that is refused ends when nothing of it can land any more. */
static BRAID_COLD void wind_up_refused(struct braid_conn *conn)
{
	conn->stripes_refused = false;
	braid_list_for_each_safe(pos, &conn->striped_ops) {
		struct braid_striped *striped = striped_of(pos);

		if (!braid_blames_request(striped->status))
			continue;
		conn->stripes_refused = true;
		drop_stripes(striped);
		flush_dirty_lanes(conn, striped);
		finish_if_done(conn, striped);
	}
}

void braid_striped_schedule(struct braid_conn *conn)
{
	bool room = true;

	if (conn->stripes_refused)
		wind_up_refused(conn);
	braid_list_for_each(pos, &conn->striped_ops) {
		struct braid_striped *striped = striped_of(pos);

		while (room && has_stripes(striped) &&
		       striped->barrier <= conn->flush.placed)
			room = schedule_next(conn, striped);
		if (striped->dirty && !has_stripes(striped))
			flush_dirty_lanes(conn, striped);

		/* A long queue of reads is not walked for each completion. */
		if (!room && !conn->writes)
			return;
	}
}

static void enlist(struct braid_conn *conn, struct braid_striped *striped)
{
	striped->barrier = striped->lead = 0;
	striped->scheduled = striped->pending = striped->dirty = 0;
	striped->status = IBV_WC_SUCCESS;
	braid_list_init(&striped->redo);
	braid_list_add(&conn->striped_ops, &striped->entry);
}

void braid_striped_start(struct braid_conn *conn, struct braid_striped *striped)
{
	enlist(conn, striped);
	striped->fails_alone = false;
	finish_if_done(conn, striped);
}

/*
 * The lead is posted at once, so that no later send can come before it and
 * stall.  An earlier send may, but the transfer has to follow that anyway.
 */
void braid_striped_follow(struct braid_conn *conn,
			  struct braid_striped *striped)
{
	struct braid_lane *lane = conn->ordered;

	enlist(conn, striped);
	striped->fails_alone = true;
	if (conn->flush.placed < conn->flush.seq) {
		size_t lead = braid_sizing_lead(conn, striped->len);

		while (striped->scheduled < lead &&
		       lane->stripes < BRAID_STRIPES_IN_FLIGHT &&
		       schedule_one(striped, lane, lead - striped->scheduled))
			;
		striped->lead = striped->scheduled;
		striped->barrier = conn->flush.seq;
	}
	finish_if_done(conn, striped);
}

/*
 * What the peer's QP acknowledged before it stopped is in place, so those
 * stripes need no flush.  A transfer gets one on the ordered lane all the same,
 * since it may have nothing else left whose completion would end it.  On iWARP
 * a completed stripe has only left, so the whole write goes again.
 */
void braid_striped_recover(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;
	uint32_t lost = 1U << lane->cm.index;

	while (!braid_list_empty(&lane->lost)) {
		struct braid_ctrl *ctrl = container_of(
			braid_list_pop(&lane->lost), struct braid_ctrl, entry);

		if (ctrl->kind == &stripe) {
			braid_list_add(&ctrl->striped->redo, &ctrl->entry);
			continue;
		}
		ctrl->striped->pending--;
		ctrl->striped->dirty |= lost;
		braid_ctrl_put(ctrl);
	}
	braid_list_for_each(pos, &conn->striped_ops) {
		struct braid_striped *striped = striped_of(pos);

		if (!(striped->dirty & lost))
			continue;
		striped->dirty = (striped->dirty & ~lost) |
				 1U << conn->ordered->cm.index;
		if (conn->ep->device->iwarp)
			striped->scheduled = 0;
	}
}

void braid_striped_resume(struct braid_conn *conn)
{
	braid_list_for_each(pos, &conn->striped_ops) {
		struct braid_striped *striped = striped_of(pos);

		if (!braid_blames_request(striped->status))
			striped->status = IBV_WC_SUCCESS;
		if (striped->barrier > conn->flush.placed)
			striped->barrier = BRAID_NO_BARRIER_YET;
	}
}

void braid_striped_cancel_all(struct braid_conn *conn)
{
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i])
			braid_striped_recover(conn->lanes[i]);

	while (!braid_list_empty(&conn->striped_ops)) {
		struct braid_striped *striped =
			striped_of(braid_list_pop(&conn->striped_ops));

		drop_stripes(striped);
		fail(conn, striped);
	}
}
