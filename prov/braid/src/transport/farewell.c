/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writes a farewell to the peer, and reads the peer's. */
#include "transport/farewell.h"

#include "transport/credit.h"
#include "transport/ctrl.h"
#include "transport/queue.h"

static bool farewell_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	ctrl->conn->farewell.done = true;
	return false;
}

bool braid_farewell_is_due(struct braid_conn *conn)
{
	static const struct braid_ctrl_kind kind = { false, farewell_done };
	struct braid_ctrl *ctrl;

	if (!conn->cm.rtr || !conn->received || !braid_conn_is_open(conn) ||
	    !braid_conn_has_credits(conn))
		return false;
	if (!conn->farewell.posted &&
	    (ctrl = braid_ctrl_get(conn->ordered, &kind))) {
		conn->farewell.posted = true;
		conn->ordered->uncounted += braid_ctrl_post_word(
			ctrl, braid_rtr_word(conn->received),
			offsetof(struct braid_rtr_words, farewell));
	}
	return !conn->farewell.done;
}

static bool is_posted_send(const struct braid_op *op)
{
	return op->stage == BRAID_OP_POSTED && op->seq &&
	       op->request.opcode == IBV_WR_SEND;
}

void braid_farewell_take(struct braid_conn *conn)
{
	uint32_t number = conn->ordered->messages;
	uint64_t word =
		conn->cm.rtr ? le64toh(conn->cm.rtr->words.farewell) : 0;

	if (word != braid_rtr_word((uint32_t)word))
		return;
	for (const struct braid_op *op = conn->head; op; op = op->next)
		number -= is_posted_send(op);
	for (struct braid_op *op = conn->head; op; op = op->next) {
		if (!is_posted_send(op))
			continue;
		if ((int32_t)((uint32_t)word - ++number) < 0)
			return;
		conn->flushing -= op->flushes;
		op->flushes = false;
	}
}
