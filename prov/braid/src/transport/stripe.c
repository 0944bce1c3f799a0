/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Bulk transfers.  Each lane holds a few stripes and gets the next when one
 * completes, so a slow lane carries less and does not set the pace.  A write is
 * done when a READ has followed it on every lane that it used.
 */
#include "transport/ctrl.h"
#include "util/params.h"

#define STRIPES_IN_FLIGHT 3 /* on one lane */
#define STRIPES_PER_LANE 8 /* of one transfer, within the next two limits */
#define SMALLEST_STRIPE (32 << 10)
#define LARGEST_STRIPE (1 << 20)

static struct braid_striped *striped_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_striped, entry);
}

static void finish_if_done(struct braid_striped *striped)
{
	if (striped->dealt < striped->len || striped->pending || striped->dirty)
		return;
	braid_list_del(&striped->entry);
	striped->done(striped, NULL);
}

/* What failed with its lane stays pending until the lane is fenced. */
static bool flush_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_striped *striped = ctrl->striped;

	if (braid_wc_ok(wc)) {
		striped->pending--;
		finish_if_done(striped);
		return false;
	}
	if (wc && !ctrl->lane->failed && striped->status == IBV_WC_SUCCESS &&
	    wc->status != IBV_WC_WR_FLUSH_ERR)
		striped->status = wc->status;
	braid_list_add(&ctrl->lane->lost, &ctrl->entry);
	return true;
}

static bool stripe_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	ctrl->lane->stripes--;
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
	ctrl->lane->bytes += ctrl->len;
	striped->dirty |= (uint32_t)striped->write << ctrl->lane->index;
	braid_ctrl_post(ctrl, &wr);
}

static size_t stripe_size(const struct braid_conn *conn, size_t len)
{
	size_t share = (len + conn->usable - 1) / conn->usable;

	if (conn->usable == 1 || len < braid_params.stripe_min)
		return LARGEST_STRIPE;
	return braid_min(braid_max(share / STRIPES_PER_LANE,
				   braid_min(share, SMALLEST_STRIPE)),
			 LARGEST_STRIPE);
}

static bool has_stripes(const struct braid_striped *striped)
{
	return striped->dealt < striped->len ||
	       !braid_list_empty(&striped->redo);
}

static bool deal_one(struct braid_striped *striped, struct braid_lane *lane)
{
	struct braid_ctrl *ctrl;

	if (!braid_list_empty(&striped->redo)) {
		ctrl = container_of(braid_list_pop(&striped->redo),
				    struct braid_ctrl, entry);
		ctrl->lane = lane;
	} else {
		size_t len = braid_min(stripe_size(lane->conn, striped->len),
				       striped->len - striped->dealt);

		ctrl = braid_ctrl_get(lane, &stripe);
		if (!ctrl)
			return false;
		len = braid_min(len,
				piece_at(&striped->local, striped->dealt).len);
		ctrl->len = braid_min(
			len, piece_at(&striped->remote, striped->dealt).len);
		ctrl->offset = striped->dealt;
		ctrl->striped = striped;
		striped->dealt += ctrl->len;
		striped->pending++;
	}
	post_stripe(ctrl);
	return true;
}

static struct braid_lane *choose_lane(struct braid_conn *conn)
{
	struct braid_lane *best = NULL;

	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		if (braid_lane_has_room(lane) &&
		    lane->stripes <
			    (best ? best->stripes : STRIPES_IN_FLIGHT) &&
		    (i || braid_first_lane_is_clear(conn)))
			best = lane;
	}
	return best;
}

static void flush_dirty_lanes(struct braid_conn *conn,
			      struct braid_striped *striped)
{
	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_ctrl *ctrl =
			striped->dirty >> i & 1
				? braid_ctrl_get(conn->lanes[i], &flush)
				: NULL;

		if (!ctrl)
			continue;
		ctrl->striped = striped;
		striped->dirty &= ~(1U << i);
		striped->pending++;
		braid_ctrl_flush(ctrl);
	}
}

void braid_striped_deal(struct braid_conn *conn)
{
	bool room = true;

	braid_list_for_each(pos, &conn->striped_ops) {
		struct braid_striped *striped = striped_of(pos);

		while (room && has_stripes(striped)) {
			struct braid_lane *lane = choose_lane(conn);

			room = lane && deal_one(striped, lane);
		}
		if (striped->dirty && !has_stripes(striped))
			flush_dirty_lanes(conn, striped);
	}
}

void braid_striped_start(struct braid_conn *conn, struct braid_striped *striped)
{
	striped->dealt = striped->pending = striped->dirty = 0;
	striped->status = IBV_WC_SUCCESS;
	braid_list_init(&striped->redo);
	braid_list_add(&conn->striped_ops, &striped->entry);
	finish_if_done(striped);
}

void braid_conn_pull(struct braid_conn *conn, struct braid_striped *striped)
{
	striped->write = false;
	braid_striped_start(conn, striped);
	braid_conn_pump(conn);
}

/*
 * What the peer's QP acknowledged before it stopped is in place, so those
 * stripes need no READ.  The caller holds the control lock: nothing completes
 * here, and a transfer that has nothing left to post gets a flush on lane 0.
 */
void braid_striped_recover(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;

	while (!braid_list_empty(&lane->lost)) {
		struct braid_ctrl *ctrl = container_of(
			braid_list_pop(&lane->lost), struct braid_ctrl, entry);

		ctrl->lane = &conn->first;
		if (ctrl->kind == &stripe) {
			braid_list_add(&ctrl->striped->redo, &ctrl->entry);
			continue;
		}
		ctrl->striped->pending--;
		ctrl->striped->dirty |= 1;
		braid_ctrl_put(ctrl);
	}
	braid_list_for_each(pos, &conn->striped_ops)
		if (striped_of(pos)->dirty >> lane->index & 1)
			striped_of(pos)->dirty = (striped_of(pos)->dirty &
						  ~(1U << lane->index)) |
						 1;
}

void braid_striped_cancel_all(struct braid_conn *conn)
{
	while (!braid_list_empty(&conn->striped_ops)) {
		struct braid_striped *striped =
			striped_of(braid_list_pop(&conn->striped_ops));
		struct braid_error error;

		while (!braid_list_empty(&striped->redo))
			braid_ctrl_put(
				container_of(braid_list_pop(&striped->redo),
					     struct braid_ctrl, entry));
		braid_conn_work_error(conn, striped->status, false, &error);
		striped->done(striped, &error);
	}
}
