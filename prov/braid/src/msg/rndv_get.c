/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The receiver's side of a rendezvous. */
#include "msg/msg.h"

/* Acknowledgements are cumulative, so a lost one is replaced by the latest. */
static bool ack_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_rndv *rndv = braid_msg_of_conn(ctrl->lane->conn)->rndv;

	rndv->acks_in_flight--;
	if (wc->status != IBV_WC_SUCCESS)
		rndv->acks_sent = 0;
	return false;
}

/* The idlest side lane; the ordered lane only if there is no other. */
static struct braid_lane *lane_for_ack(struct braid_conn *conn)
{
	struct braid_lane *best = NULL;

	if (braid_conn_active_lanes(conn) == 1)
		return braid_ordered_lane_is_clear(conn) ? conn->ordered : NULL;
	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		if (lane != conn->ordered && braid_lane_has_room(lane) &&
		    (!best || lane->ctrls < best->ctrls))
			best = lane;
	}
	return best;
}

/* The ordered lane has the application's receives, so there it is a WRITE. */
void braid_rndv_acknowledge(struct braid_rndv *rndv)
{
	static const struct braid_ctrl_kind kind = { false, ack_done };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND_WITH_IMM,
				    .imm_data =
					    htobe32((uint32_t)rndv->finished) };
	struct braid_lane *lane;
	struct braid_ctrl *ctrl;

	if (rndv->acks_sent == rndv->finished ||
	    !(lane = lane_for_ack(rndv->conn)) ||
	    !(ctrl = braid_ctrl_get(lane, &kind)))
		return;
	rndv->acks_sent = rndv->finished;
	rndv->acks_in_flight +=
		lane == rndv->conn->ordered
			? braid_ctrl_post_word(
				  ctrl, rndv->finished,
				  offsetof(struct braid_mailbox, acked))
			: braid_ctrl_post(ctrl, &send);
}

static void get_done(struct braid_striped *striped,
		     const struct braid_error *error)
{
	struct braid_rndv_get *get =
		container_of(striped, struct braid_rndv_get, striped);
	struct braid_rndv *rndv = get->rndv;

	get->done = !error;
	while (rndv->finished != rndv->taken &&
	       rndv->gets[rndv->finished % BRAID_MAILBOX_SLOTS].done)
		rndv->finished++;
	rndv->got(rndv->conn, get->receive, error);
}

int braid_rndv_get(struct braid_rndv *rndv, const struct braid_span *into,
		   void *receive, size_t *len)
{
	struct braid_wire_rts *slot =
		&rndv->mailbox.slots[rndv->taken % BRAID_MAILBOX_SLOTS];
	struct braid_wire_rts copy = *slot;
	struct braid_rndv_get *get;
	struct braid_error error;
	struct braid_msg_rts rts;
	int ret = braid_msg_rts_decode(&rts, &copy, ++rndv->empty_requests);

	if (!ret)
		return 0;
	if (ret < 0 || rndv->taken - rndv->finished == BRAID_MAILBOX_SLOTS ||
	    !into != !rts.source.count) {
		braid_error_format(
			&error, EPROTO,
			"the peer announced a large transfer wrongly");
		braid_conn_set_failed(rndv->conn, &error);
		return -EPROTO;
	}
	braid_trace("%p receives RTS %llu, of %llu bytes", (void *)rndv->conn,
		    (unsigned long long)rndv->taken,
		    (unsigned long long)rts.len);
	memset(slot, 0, sizeof(*slot));
	*len = rts.len;

	get = &rndv->gets[rndv->taken++ % BRAID_MAILBOX_SLOTS];
	*get = (struct braid_rndv_get){ .striped.done = get_done,
					.rndv = rndv,
					.receive = receive };
	if (into) {
		get->striped.local = *into;
		get->striped.remote = rts.source;
		get->striped.len = braid_min(rts.len, braid_span_len(into));
	}
	braid_conn_pull(rndv->conn, &get->striped);
	return 1;
}
