/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The application may free a closed context's buffers, but only the end of a
 * connection stops a transfer.  So transfers get a moment to end by themselves.
 */
#include "rdm/half.h"

#include "rdm/transfer.h"

#define LINGER_MS 1000

struct half {
	struct braid_rdm_ep *rdm;
	uint64_t direction;
};

static bool is_receiving(const struct braid_rdm_conn *conn)
{
	braid_list_for_each(pos, &conn->transfers)
		if (container_of(pos, struct braid_transfer, entry)->receive)
			return true;
	return false;
}

static bool is_transmitting(struct braid_rdm_conn *conn)
{
	braid_conn_reap(&conn->base);
	for (const struct braid_op *op = conn->base.head; op; op = op->next)
		if (op->flags & BRAID_CLASS_FLAGS)
			return true;
	return conn->awaiting || conn->deferred_count || conn->atomics;
}

static struct braid_rdm_conn *find_busy(const struct half *half)
{
	braid_list_for_each(pos, &half->rdm->conns) {
		struct braid_rdm_conn *conn =
			container_of(pos, struct braid_rdm_conn, entry);

		if (half->direction == FI_RECV ? is_receiving(conn)
					       : is_transmitting(conn))
			return conn;
	}
	return NULL;
}

static bool is_idle(void *half)
{
	return !find_busy(half);
}

static bool holds_no_inject(void *arg)
{
	const struct braid_rdm_ep *rdm = arg;
	bool holds = false;

	braid_list_for_each(pos, &rdm->conns) {
		struct braid_rdm_conn *conn =
			container_of(pos, struct braid_rdm_conn, entry);

		holds |= braid_conn_holds_inject(&conn->base) ||
			 braid_rdm_conn_owes(conn);
	}
	return !holds;
}

void braid_rdm_close_half(struct braid_ep *ep, uint64_t direction)
{
	struct half half = { braid_rdm_of(ep), direction };
	struct braid_rdm_conn *conn;
	struct braid_error error;

	braid_error_format(&error, FI_ECANCELED,
			   "a context was closed while it used the connection");
	if (direction == FI_RECV)
		braid_rdm_withdraw_receives(half.rdm, &error);
	else
		braid_worker_linger(ep->worker, holds_no_inject, half.rdm,
				    braid_params.timeout_ms);
	braid_worker_linger(ep->worker, is_idle, &half, LINGER_MS);
	while ((conn = find_busy(&half))) {
		braid_conn_set_failed(&conn->base, &error);
		braid_conn_purge(&conn->base);
	}
}
