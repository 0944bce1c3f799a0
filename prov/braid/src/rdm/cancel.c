/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks a peer to drop the RTS of a send, and answers such requests. */
#include "rdm/cancel.h"

#include "rdm/ack.h"
#include "rdm/defer.h"
#include "rdm/transfer.h"
#include "rdm/unexpected.h"

/*
 * The peer's time is counted in ticks that the worker has seen.  So an answer
 * that has waited for this end's progress is not taken for silence.
 */
#define TICKS 8

/* In a send's flags, since its context may pass to a later one. */
#define CANCELLING 1ULL

/* It names its transfer by id, and may outlive it. */
struct cancel {
	struct braid_list entry;
	struct braid_map_node node;
	struct braid_rdm_conn *conn;
	const void *eager; /* the context of a send that has no RTS, or NULL */
	uint64_t last_tick;
	bool sent;
};

static struct cancel *find_cancel(const struct braid_rdm_ep *rdm, uint64_t id)
{
	struct braid_map_node *node = braid_map_find(&rdm->cancels.by_id, id);

	return node ? container_of(node, struct cancel, node) : NULL;
}

static struct braid_transfer *find_send(const struct braid_rdm_ep *rdm,
					uint64_t id)
{
	struct braid_map_node *node = braid_map_find(&rdm->transfers, id);
	struct braid_transfer *transfer =
		node ? container_of(node, struct braid_transfer, node) : NULL;

	return transfer && braid_transfer_is_offered_send(transfer) ? transfer
								    : NULL;
}

/* The flags of a send with no RTS that is queued, or waits for its ACK. */
static uint64_t *find_eager(const struct braid_rdm_conn *conn,
			    const void *context, uint64_t flag)
{
	for (struct braid_op *op = conn->base.head; op; op = op->next)
		if (op->flags & flag && op->context == context)
			return &op->flags;
	braid_list_for_each(pos, &conn->unacked) {
		struct braid_unacked *unacked =
			container_of(pos, struct braid_unacked, entry);

		if (unacked->flags & flag && unacked->context == context)
			return &unacked->flags;
	}
	return NULL;
}

static void forget(struct braid_rdm_ep *rdm, struct cancel *cancel)
{
	braid_list_del(&cancel->entry);
	braid_map_del(&rdm->cancels.by_id, &cancel->node);
	free(cancel);
}

static void send_step(struct braid_rdm_conn *conn, uint64_t id,
		      enum braid_cancel_step step)
{
	braid_packet_send(conn,
			  &(struct braid_packet){ .type = BRAID_PACKET_CANCEL,
						  .id = (uint32_t)id,
						  .code = (uint8_t)step });
}

static void give_up(struct braid_rdm_conn *conn)
{
	struct braid_error error;

	braid_error_format(
		&error, FI_ECANCELED,
		"%s has not answered the cancelling of a send in %zu ms (see FI_BRAID_TIMEOUT)",
		braid_addr_text(&conn->peer->addr).s, braid_params.timeout_ms);
	braid_conn_set_failed(&conn->base, &error);
}

static void tick(struct braid_task *task)
{
	struct braid_rdm_ep *rdm =
		container_of(task, struct braid_rdm_ep, cancels.alarm.task);

	rdm->cancels.ticks++;
	braid_list_for_each_safe(pos, &rdm->cancels.asked) {
		struct cancel *cancel = container_of(pos, struct cancel, entry);

		if (cancel->last_tick >= rdm->cancels.ticks) {
			braid_alarm_set(&rdm->cancels.alarm,
					braid_params.timeout_ms / TICKS);
			return;
		}
		if (cancel->eager ? find_eager(cancel->conn, cancel->eager,
					       CANCELLING) != NULL
				  : find_send(rdm, cancel->node.key) != NULL)
			give_up(cancel->conn);
		forget(rdm, cancel);
	}
}

static int ask(struct braid_rdm_conn *conn, struct cancel *cancel)
{
	if (!braid_conn_is_up(&conn->base))
		return 0;
	if (!braid_rdm_peer_has(conn, BRAID_FEATURE_CANCEL)) {
		bool eager = cancel->eager;

		forget(conn->rdm, cancel);
		return eager ? 0
			     : braid_refuse(
				       FI_EOPNOTSUPP,
				       "%s runs an older braid, so a send to it cannot be cancelled",
				       braid_addr_text(&conn->peer->addr).s);
	}
	cancel->sent = true;
	send_step(conn, cancel->node.key, BRAID_CANCEL_ASK);
	return 0;
}

void braid_cancels_send(struct braid_rdm_conn *conn)
{
	braid_list_for_each_safe(pos, &conn->rdm->cancels.asked) {
		struct cancel *cancel = container_of(pos, struct cancel, entry);

		if (cancel->conn == conn && !cancel->sent)
			ask(conn, cancel);
	}
}

void braid_cancels_drop(struct braid_rdm_conn *conn)
{
	braid_list_for_each_safe(pos, &conn->rdm->cancels.asked) {
		struct cancel *cancel = container_of(pos, struct cancel, entry);

		if (cancel->conn == conn)
			forget(conn->rdm, cancel);
	}
}

static int start(struct braid_rdm_conn *conn, uint32_t id, const void *eager)
{
	struct braid_rdm_ep *rdm = conn->rdm;
	struct cancel *cancel = calloc(1, sizeof(*cancel));

	if (!cancel)
		return braid_refuse(FI_ENOMEM, "no memory to cancel a send");
	if (!rdm->cancels.alarm.worker)
		braid_alarm_init(&rdm->cancels.alarm, rdm->ep.worker, tick);
	if (braid_list_empty(&rdm->cancels.asked))
		braid_alarm_set(&rdm->cancels.alarm,
				braid_params.timeout_ms / TICKS);
	cancel->conn = conn;
	cancel->eager = eager;
	cancel->last_tick = rdm->cancels.ticks + TICKS;
	braid_list_add(&rdm->cancels.asked, &cancel->entry);
	braid_map_add(&rdm->cancels.by_id, &cancel->node, id);
	return ask(conn, cancel);
}

/* The send goes to the back of its list, out of the next search's way. */
static int start_offered(struct braid_transfer *send)
{
	braid_list_del(&send->entry);
	braid_list_add(&send->conn->transfers, &send->entry);
	return start(send->conn, send->id, NULL);
}

/* No RTS has this id, so the answer only shows that the peer is reading. */
static int start_eager(struct braid_rdm_conn *conn, const void *context)
{
	struct braid_rdm_ep *rdm = conn->rdm;

	while (braid_map_find(&rdm->transfers, ++rdm->last_id))
		;
	return start(conn, rdm->last_id, context);
}

static struct braid_transfer *send_with(const struct braid_rdm_conn *conn,
					const void *context)
{
	braid_list_for_each(pos, &conn->transfers) {
		struct braid_transfer *transfer =
			container_of(pos, struct braid_transfer, entry);

		if (braid_transfer_is_offered_send(transfer) &&
		    transfer->result.op_context == context &&
		    !find_cancel(conn->rdm, transfer->id))
			return transfer;
	}
	return NULL;
}

static void describe(struct braid_error *error)
{
	braid_error_cause(error, FI_ECANCELED, FI_BRAID_CAUSE_CANCELED, NULL,
			  0);
}

int braid_cancel_send(struct braid_ep *ep, void *context)
{
	struct braid_error error;

	if (!context)
		return 0;
	describe(&error);
	braid_list_for_each(pos, &braid_rdm_of(ep)->conns) {
		struct braid_rdm_conn *conn =
			container_of(pos, struct braid_rdm_conn, entry);
		struct braid_transfer *send =
			conn->unmatched ? send_with(conn, context) : NULL;
		uint64_t *flags;

		if (send)
			return start_offered(send);
		flags = find_eager(conn, context, FI_SEND);
		if (flags) {
			*flags |= CANCELLING;
			return start_eager(conn, context);
		}
		if (braid_deferred_cancel(conn, context, &error))
			break;
	}
	return 0;
}

/* A message that FI_CLAIM has taken is matched, and is not in the matcher. */
static bool drop_rts(struct braid_rdm_conn *conn, struct braid_matcher *matcher,
		     uint32_t id)
{
	braid_list_for_each(pos, &matcher->arrived) {
		struct braid_unexpected *message = braid_unexpected_of(pos);
		struct braid_packet_header header;

		memcpy(&header, message->bytes, sizeof(header));
		if (header.flags & BRAID_PACKET_RTS &&
		    le32toh(header.id) == id &&
		    braid_unexpected_conn(message) == conn) {
			braid_match_remove(matcher, &message->arrived.entry);
			braid_unexpected_free(conn->rdm, message);
			return true;
		}
	}
	return false;
}

static void answer(struct braid_rdm_conn *conn, uint32_t id)
{
	struct braid_rdm_queue *queue = conn->rdm->queue;

	send_step(conn, id,
		  drop_rts(conn, &queue->tagged, id) ||
				  drop_rts(conn, &queue->untagged, id)
			  ? BRAID_CANCEL_DONE
			  : BRAID_CANCEL_TOO_LATE);
}

/* A send that was matched may have ended before the answer comes. */
void braid_cancel_hear(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet)
{
	struct cancel *cancel = find_cancel(conn->rdm, packet->id);
	struct braid_transfer *send = find_send(conn->rdm, packet->id);
	bool own = cancel && cancel->conn == conn;
	struct braid_error error;

	if (packet->code == BRAID_CANCEL_ASK) {
		answer(conn, packet->id);
	} else if (packet->code == BRAID_CANCEL_TOO_LATE) {
		if (own)
			forget(conn->rdm, cancel);
	} else if (packet->code == BRAID_CANCEL_DONE && own && send) {
		forget(conn->rdm, cancel);
		describe(&error);
		braid_transfer_finish(send, &error);
	} else if (!braid_conn_has_failed(&conn->base)) {
		braid_rdm_conn_violation(
			conn, "a cancellation that nobody asked for");
	}
}

void braid_cancels_close(struct braid_rdm_ep *rdm)
{
	if (rdm->cancels.alarm.worker)
		braid_alarm_stop(&rdm->cancels.alarm);
	braid_map_fini(&rdm->cancels.by_id);
}
