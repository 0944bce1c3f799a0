/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Starts deferred requests, and defers again those with a stale listing. */
#include "rdm/atomic.h"
#include "rdm/defer.h"
#include "rdm/keys.h"

/* A fence waits for the queue to be empty, so that is brought up to date. */
void braid_deferred_start(struct braid_rdm_conn *conn)
{
	struct braid_error error;

	conn->rdm->ep.worker->needed = true;
	braid_queue_complete(&conn->base);
	while (conn->deferred_count && !braid_conn_has_failed(&conn->base)) {
		ssize_t ret = braid_rdm_start(conn, braid_deferred_first(conn));

		if (ret == -FI_EAGAIN)
			braid_conn_retry(&conn->base);
		if (ret == -FI_EAGAIN || ret == BRAID_RDM_LATER)
			return;
		if (ret)
			braid_error_format(
				&error, (int)ret,
				"a queued request could not start: %s",
				fi_strerror((int)-ret));
		braid_deferred_drop(conn, ret ? &error : NULL);
	}
}

/*
 * Those behind the refused one go back with it, so that they keep their order.
 * Each stays in the queue as a failure that reports to nobody.
 */
void braid_rdm_recall(struct braid_conn *base, struct braid_op *stale)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);
	struct braid_list *before = conn->deferred.next;

	for (struct braid_op *op = stale; op; op = op->next) {
		if (!(op->flags & BRAID_OP_BY_KEY) || op->bare ||
		    op->stage == BRAID_OP_POSTED || braid_op_is_refused(op))
			continue;
		if (op->stale)
			braid_key_distrust(conn, op);
		op->stale = false;
		if (op->flags & FI_ATOMIC)
			braid_rdm_recall_atomic(op, before);
		else
			braid_rdm_recall_rma(op, before);
		braid_op_refuse(op, IBV_WC_REM_ACCESS_ERR, FI_BRAID_CAUSE_NONE);
	}
}
