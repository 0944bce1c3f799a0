/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends ACKs, and completes the operations that they answer. */
#include "rdm/ack.h"

#include "rdm/tx.h"

void braid_ack_await(struct braid_rdm_conn *conn, struct braid_unacked *unacked,
		     const struct braid_request *request)
{
	unacked->context = request->context;
	unacked->flags = request->flags;
	braid_list_add(&conn->unacked, &unacked->entry);
	braid_rdm_count_awaiting(conn, request->flags, 1);
	braid_conn_watch(&conn->base);
}

static void complete_first(struct braid_rdm_conn *conn,
			   const struct braid_error *error)
{
	struct braid_unacked *unacked = container_of(
		braid_list_pop(&conn->unacked), struct braid_unacked, entry);

	braid_rdm_count_awaiting(conn, unacked->flags, (size_t)-1);
	braid_ep_sent(&conn->rdm->ep, unacked->context, unacked->flags, error);
	braid_pool_put(&conn->rdm->unacked_pool, unacked);
}

void braid_answer_error(const struct braid_rdm_conn *conn,
			enum braid_reply_status status,
			struct braid_error *error)
{
	struct braid_addr_text peer = braid_addr_text(&conn->peer->addr);

	if (status == BRAID_REPLY_DENIED)
		braid_error_format(
			error, FI_EACCES,
			"%s has no region with this key, range and access",
			peer.s);
	else
		braid_error_format(
			error, FI_EOPNOTSUPP,
			"%s does not have this operation, or its region is device memory, where atomics change only aligned 64-bit elements",
			peer.s);
	braid_warn("%s", error->data);
}

void braid_ack_take(struct braid_rdm_conn *conn,
		    const struct braid_packet *packet)
{
	struct braid_error error;

	for (uint32_t left = packet->id; left; left--) {
		bool failed = left == 1 && packet->code != BRAID_REPLY_OK;

		if (braid_list_empty(&conn->unacked)) {
			braid_rdm_conn_violation(
				conn,
				"an acknowledgement that nothing waits for");
			return;
		}
		if (failed)
			braid_answer_error(conn, packet->code, &error);
		complete_first(conn, failed ? &error : NULL);
	}
}

void braid_ack_fail_all(struct braid_rdm_conn *conn,
			const struct braid_error *error)
{
	while (!braid_list_empty(&conn->unacked))
		complete_first(conn, error);
}

void braid_ack_send(struct braid_rdm_conn *conn, enum braid_reply_status status)
{
	struct braid_packet ack = { .type = BRAID_PACKET_ACK,
				    .id = conn->acks_due,
				    .code = (uint8_t)status };

	conn->acks_due = 0;
	braid_packet_send(conn, &ack);
}

void braid_packet_answer(struct braid_rdm_conn *conn,
			 const struct braid_packet *packet,
			 enum braid_reply_status status)
{
	if (!(packet->flags & BRAID_PACKET_COUNTED)) {
		braid_packet_reply(conn, packet->id, status);
		return;
	}
	conn->acks_due++;
	if (status == BRAID_REPLY_OK)
		braid_conn_schedule(&conn->base, 0);
	else
		braid_ack_send(conn, status);
}
