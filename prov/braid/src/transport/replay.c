/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Settles the operations in doubt by the peer's receipt. */
#include "transport/replay.h"

#include "transport/queue.h"
#include "transport/stripe.h"
#include "util/params.h"

/* InfiniBand lets half of all PSNs be unacknowledged. */
#define PSN_WINDOW (BRAID_PSN_MASK / 2)

/* Where the peer stopped, in the numbers of the lane's requests. */
struct place {
	uint64_t ran; /* all up to this one have been carried out */
	uint64_t cut; /* none from this one on has been, in whole */
};

static bool is_in_doubt(const struct braid_conn *conn,
			const struct braid_op *op)
{
	return op->seq > conn->doubt.settled && op->stage == BRAID_OP_POSTED &&
	       op->status != IBV_WC_SUCCESS;
}

/* The messages that the peer lacks are the last ones that were posted. */
static bool count_messages(const struct braid_conn *conn,
			   const struct braid_receipt *receipt,
			   struct place *place)
{
	uint32_t lacking = conn->ordered->messages - receipt->messages;
	uint32_t left = 0;

	for (const struct braid_op *op = conn->head; op; op = op->next)
		left += is_in_doubt(conn, op) && braid_op_is_message(op);
	if (lacking > left)
		return false;

	for (const struct braid_op *op = conn->head; op; op = op->next) {
		if (!is_in_doubt(conn, op) || !braid_op_is_message(op))
			continue;
		if (left-- <= lacking) {
			place->cut = op->seq;
			break;
		}
		place->ran = op->seq;
	}
	return true;
}

/* A count that disagrees with all else that is known is not used. */
static bool count_packets(const struct braid_conn *conn,
			  const struct braid_receipt *receipt,
			  struct place *place)
{
	uint64_t taken =
		(receipt->packets - conn->doubt.first_psn) & BRAID_PSN_MASK;
	uint64_t psn = conn->doubt.first_psn + taken, ran = place->ran;

	if (!receipt->has_packets || taken > PSN_WINDOW ||
	    psn > conn->ordered->psn)
		return false;
	for (const struct braid_op *op = conn->head; op; op = op->next) {
		if (!is_in_doubt(conn, op) || op->psn > psn)
			continue;
		if (op->seq >= place->cut && !braid_op_is_refused(op))
			return false;
		ran = braid_max(ran, op->seq);
	}
	*place = (struct place){ ran, ran + 1 };
	return true;
}

/* An atomic that only reads must not see a later one that has been done. */
static bool changes_nothing(const struct braid_op *op)
{
	return op->kind == BRAID_OP_READ ||
	       (op->kind == BRAID_OP_FETCH_ADD && !op->compare_add &&
		!(op->conn->ep->order & FI_ORDER_ATOMIC_WAR)) ||
	       (!op->striped.len && !braid_op_is_message(op));
}

static void settle(struct braid_conn *conn, struct braid_op *op,
		   const struct place *place)
{
	bool ran = op->seq <= place->ran;
	bool harmless =
		op->kind == BRAID_OP_WRITE && braid_params.repeat_writes;
	bool repeats = changes_nothing(op) || op->seq >= place->cut || harmless;

	if (braid_op_may_be_stale(op, op->status)) {
		op->stale = true;
		braid_op_rewind(op);
	} else if (braid_op_is_refused(op)) {
		braid_op_refuse(op, op->status, op->loss);
	} else if (ran && (op->kind <= BRAID_OP_WRITE ||
			   !(repeats || op->flags & FI_READ))) {
		op->status = IBV_WC_SUCCESS;
	} else if (repeats) {
		braid_op_rewind(op);
		conn->ep->faults.replayed++;
	} else {
		braid_op_refuse(op, op->status,
				ran ? FI_BRAID_CAUSE_RESULT_LOST
				    : FI_BRAID_CAUSE_OUTCOME_UNKNOWN);
		conn->ep->faults.unsettled++;
	}
}

/* Whether a control request that an operation depends on may have been lost. */
static bool lost_its_start(const struct braid_op *op)
{
	if (!op->bare || braid_op_is_refused(op))
		return false;
	if (op->flags & BRAID_OP_ANNOUNCED)
		return op->stage == BRAID_OP_READY;
	return op->stage == BRAID_OP_POSTED &&
	       op->striped.barrier == BRAID_NO_BARRIER_YET;
}

/* The peer's QP has stopped, so what it had carried out is in its memory. */
static void renumber(struct braid_conn *conn,
		     const struct braid_receipt *receipt)
{
	struct braid_lane *lane = conn->ordered;

	lane->messages = receipt->messages;
	lane->psn = receipt->packets;
	conn->flush.placed = conn->flush.seq = lane->posted;
	conn->flush.ops = braid_lane_ops_posted(lane);
	conn->flush.status = IBV_WC_SUCCESS;
	conn->doubt.settled = lane->posted;
	conn->doubt.settled_ms = braid_now_ms();
	conn->doubt.first = conn->doubt.refused = 0;
}

bool braid_replay(struct braid_conn *conn, const struct braid_receipt *receipt)
{
	struct place place = { 0, UINT64_MAX };
	struct braid_error error;

	if (!count_messages(conn, receipt, &place)) {
		braid_error_format(
			&error, EPROTO,
			"the peer has counted %u messages of the %u that were sent, which cannot be",
			receipt->messages, conn->ordered->messages);
		braid_conn_set_failed(conn, &error);
		return false;
	}
	if (!count_packets(conn, receipt, &place) && conn->doubt.refused &&
	    conn->doubt.refused >= place.ran)
		place.cut = braid_min(place.cut, conn->doubt.refused);

	braid_striped_resume(conn);
	for (struct braid_op *op = conn->head; op; op = op->next) {
		if (receipt->refused)
			op->strikes = 0;
		if (is_in_doubt(conn, op))
			settle(conn, op, &place);
		else if (lost_its_start(op))
			braid_op_rewind(op);
	}
	braid_queue_rewind(conn);
	renumber(conn, receipt);
	return true;
}
