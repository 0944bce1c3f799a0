/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The receiver's side of a large send. */
#include <string.h>

#include "conn/lend.h"

static bool ack_done(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	struct braid_lending *lending = chunk->lane->conn->lending;

	lending->acks_in_flight--;
	if (!braid_wc_ok(wc))
		lending->told = 0;
	return false;
}

static const struct braid_chunk_kind ack = { false, ack_done };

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
	struct braid_chunk *chunk = lane ? braid_chunk_get(lane, &ack) : NULL;
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND_WITH_IMM,
				  .imm_data = htobe32(
					  (uint32_t)lending->released) };
	struct ibv_sge sge;

	if (!chunk)
		return;
	if (!lane->index) {
		chunk->word = htole64(lending->released);
		sge = (struct ibv_sge){ (uintptr_t)&chunk->word,
					sizeof(chunk->word), chunk->lkey };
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
	braid_chunk_post(chunk, &wr);
}

bool braid_borrow_owes(const struct braid_conn *conn)
{
	return conn->lending->acks_in_flight ||
	       conn->lending->told != conn->lending->released;
}

/* The acknowledgement goes first: after its completion a program may stop. */
static void pull_done(struct braid_bulk *bulk, const struct braid_error *error)
{
	struct braid_borrowing *borrowing =
		container_of(bulk, struct braid_borrowing, bulk);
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
	struct braid_wire_notice *slot, copy;
	struct braid_notice notice;
	struct braid_error error;
	int ret;

	if (!lending)
		return 0;
	slot = &lending->mailbox.notices[lending->taken % BRAID_MAILBOX_SLOTS];
	copy = *slot;
	ret = braid_notice_decode(&notice, &copy, ++lending->empties_received);
	if (!ret)
		return 0;
	if (ret < 0 ||
	    lending->taken - lending->released == BRAID_MAILBOX_SLOTS ||
	    !into != !notice.source.count) {
		braid_error_format(
			&error, EPROTO,
			"the peer announced a large transfer wrongly");
		braid_conn_fail(conn, &error);
		return -EPROTO;
	}
	memset(slot, 0, sizeof(*slot));
	*len = notice.len;
	borrowing =
		&lending->borrowings[lending->taken++ % BRAID_MAILBOX_SLOTS];
	*borrowing = (struct braid_borrowing){ .bulk.done = pull_done,
					       .conn = conn,
					       .user = user };
	if (into) {
		borrowing->bulk.local = *into;
		borrowing->bulk.remote = notice.source;
		borrowing->bulk.len = braid_min(notice.len, span_len(into));
	}
	braid_conn_pull(conn, &borrowing->bulk);
	return 1;
}
