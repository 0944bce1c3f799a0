/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The receiver's side of a large send. */
#include <string.h>

#include "msg/rndv_send.h"

static bool ack_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_lending *lending = ctrl->lane->conn->lending;

	lending->acks_in_flight--;
	if (!braid_wc_ok(wc))
		lending->told = 0;
	return false;
}

static const struct braid_ctrl_kind ack = { false, ack_done };

static struct braid_lane *lane_for_ack(struct braid_conn *conn)
{
	if (conn->usable > 1)
		return braid_idlest_side_lane(conn);
	return braid_first_lane_is_clear(conn) ? &conn->first : NULL;
}

/* Lane 0 has the application's receives, so there it is a plain write. */
void braid_borrow_acknowledge(struct braid_conn *conn)
{
	struct braid_lending *lending = conn->lending;
	struct braid_lane *lane = lane_for_ack(conn);
	struct braid_ctrl *ctrl = lane ? braid_ctrl_get(lane, &ack) : NULL;
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND_WITH_IMM,
				  .imm_data = htobe32(
					  (uint32_t)lending->released) };
	struct ibv_sge sge;

	if (!ctrl)
		return;
	if (!lane->index) {
		ctrl->word = htole64(lending->released);
		sge = (struct ibv_sge){ (uintptr_t)&ctrl->word,
					sizeof(ctrl->word), ctrl->lkey };
		wr = (struct ibv_send_wr){
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.wr.rdma = { conn->greeting.addr +
					     offsetof(struct braid_mailbox,
						      acked),
				     conn->greeting.key },
		};
	}
	lending->told = lending->released;
	lending->acks_in_flight++;
	braid_ctrl_post(ctrl, &wr);
}

bool braid_borrow_owes(const struct braid_conn *conn)
{
	return conn->lending->acks_in_flight ||
	       conn->lending->told != conn->lending->released;
}

/* The acknowledgement goes first: after its completion a program may stop. */
static void pull_done(struct braid_striped *striped,
		      const struct braid_error *error)
{
	struct braid_borrowing *borrowing =
		container_of(striped, struct braid_borrowing, striped);
	struct braid_conn *conn = borrowing->conn;
	struct braid_lending *lending = conn->lending;

	borrowing->done = !error;
	while (lending->released != lending->taken &&
	       lending->borrowings[lending->released % BRAID_MAILBOX_SLOTS]
		       .done)
		lending->released++;
	if (conn->open && lending->told != lending->released)
		braid_borrow_acknowledge(conn);
	conn->ops->pulled(conn, borrowing->user, error);
}

static size_t span_len(const struct braid_span *span)
{
	size_t len = 0;

	for (size_t i = 0; i < span->count; i++)
		len += span->pieces[i].len;
	return len;
}

int braid_borrow(struct braid_conn *conn, const struct braid_span *into,
		 void *user, size_t *len)
{
	struct braid_lending *lending = conn->lending;
	struct braid_borrowing *borrowing;
	struct braid_wire_rts *slot, copy;
	struct braid_msg_rts rts;
	struct braid_error error;
	int ret;

	if (!lending)
		return 0;
	slot = &lending->mailbox.slots[lending->taken % BRAID_MAILBOX_SLOTS];
	copy = *slot;
	ret = braid_msg_rts_decode(&rts, &copy, ++lending->empties_received);
	if (!ret)
		return 0;
	if (ret < 0 ||
	    lending->taken - lending->released == BRAID_MAILBOX_SLOTS ||
	    !into != !rts.source.count) {
		braid_error_format(
			&error, EPROTO,
			"the peer announced a large transfer wrongly");
		braid_conn_set_failed(conn, &error);
		return -EPROTO;
	}
	memset(slot, 0, sizeof(*slot));
	*len = rts.len;
	borrowing =
		&lending->borrowings[lending->taken++ % BRAID_MAILBOX_SLOTS];
	*borrowing = (struct braid_borrowing){ .striped.done = pull_done,
					       .conn = conn,
					       .user = user };
	if (into) {
		borrowing->striped.local = *into;
		borrowing->striped.remote = rts.source;
		borrowing->striped.len = braid_min(rts.len, span_len(into));
	}
	braid_conn_pull(conn, &borrowing->striped);
	return 1;
}
