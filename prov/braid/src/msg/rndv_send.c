/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The sender's side of a large send. */
#include "msg/rndv_send.h"

#include <stdlib.h>

#include "mem/cache.h"
#include "util/params.h"

/* From this many times FI_BRAID_STRIPE_MIN, the lanes repay a registration. */
#define REPAYS_REGISTRATION 16

int braid_lending_open(struct braid_conn *conn, struct braid_cm_data *cm_data,
		       struct braid_error *error)
{
	struct braid_domain *domain = conn->ep->domain;
	struct braid_lending *lending = calloc(1, sizeof(*lending));

	if (!lending)
		return braid_error_set(error, FI_ENOMEM,
				       "no memory for a mailbox");
	lending->mr = braid_cache_register(
		&domain->device, &lending->mailbox, sizeof(lending->mailbox),
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			IBV_ACCESS_REMOTE_READ);
	if (!lending->mr) {
		int ret = braid_device_error(error, domain->device.id.name,
					     "a mailbox");

		free(lending);
		return ret;
	}
	conn->lending = lending;
	cm_data->features |= BRAID_FEATURE_MAILBOX;
	cm_data->addr = (uintptr_t)&lending->mailbox;
	cm_data->key = lending->mr->rkey;
	return 0;
}

/* The count is cumulative, so a late or repeated one does no harm. */
static void take_ack(struct braid_lending *lending, uint64_t count)
{
	if (count > lending->acked && count <= lending->announced)
		lending->acked = count;
}

static bool ack_received(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_lending *lending = ctrl->lane->conn->lending;

	if (braid_wc_ok(wc) && wc->wc_flags & IBV_WC_WITH_IMM)
		take_ack(lending,
			 lending->acked + (uint32_t)(be32toh(wc->imm_data) -
						     (uint32_t)lending->acked));
	return false;
}

static const struct braid_ctrl_kind ack_receive = { true, ack_received };

/* One for each slot, so that an acknowledgement never has to wait. */
static bool post_ack_receives(struct braid_conn *conn)
{
	for (unsigned int i = 1; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		while (lane && lane->usable &&
		       lane->receives < BRAID_MAILBOX_SLOTS) {
			struct braid_ctrl *ctrl =
				braid_ctrl_get(lane, &ack_receive);

			if (!ctrl)
				return false;
			braid_ctrl_receive(ctrl);
		}
	}
	return true;
}

bool braid_lend_is_possible(struct braid_conn *conn)
{
	if (!conn->lending ||
	    !(conn->greeting.features & BRAID_FEATURE_MAILBOX) ||
	    conn->usable == 1)
		return false;
	conn->lending->lends = post_ack_receives(conn) || conn->lending->lends;
	return conn->lending->lends;
}

bool braid_lend_can_announce(struct braid_conn *conn)
{
	return braid_lend_is_possible(conn) &&
	       conn->lending->announced - conn->lending->returned <
		       BRAID_MAILBOX_SLOTS;
}

static bool repays_registration(const struct braid_op *op)
{
	return op->striped.len / REPAYS_REGISTRATION >= braid_params.stripe_min;
}

bool braid_lend_pays(const struct braid_conn *conn, const struct braid_op *op)
{
	bool windows = !conn->transport->windows.unusable;

	if (op->striped.len < braid_params.stripe_min)
		return false;
	for (size_t i = 0; i < op->striped.local.count; i++)
		windows &= op->regions[i] != NULL;
	return windows || repays_registration(op);
}

static struct braid_loan *loan_at(struct braid_lending *lending, uint64_t count)
{
	return &lending->loans[count % BRAID_MAILBOX_SLOTS];
}

static bool is_busy(const struct braid_loan *loan)
{
	for (size_t i = 0; i < BRAID_IOV_LIMIT; i++)
		if (loan->windows[i] && loan->windows[i]->busy)
			return true;
	return false;
}

bool braid_lend_is_busy(const struct braid_conn *conn)
{
	for (size_t i = 0; i < BRAID_MAILBOX_SLOTS && conn->lending; i++)
		if (is_busy(&conn->lending->loans[i]))
			return true;
	return false;
}

static void window_done(struct braid_window *window, bool success)
{
	braid_conn_pump(window->user);
}

/* `shut` says that the windows have no keys any more. */
static void clear(struct braid_loan *loan, bool shut)
{
	for (size_t i = 0; i < BRAID_IOV_LIMIT; i++) {
		if (loan->regions[i])
			ibv_dereg_mr(loan->regions[i]);
		if (loan->windows[i])
			braid_window_put(loan->windows[i], !shut);
	}
	*loan = (struct braid_loan){ 0 };
}

/* Where a window has failed or cannot be had, a registration does the same. */
static bool register_rest(struct braid_conn *conn, struct braid_loan *loan,
			  const struct braid_span *source)
{
	struct braid_domain *domain = conn->ep->domain;

	for (size_t i = 0; i < source->count; i++) {
		if (loan->regions[i] ||
		    (loan->windows[i] && loan->windows[i]->mw))
			continue;
		if (!repays_registration(loan->op))
			return false;
		loan->regions[i] = braid_cache_register(
			&domain->device, braid_ptr(source->pieces[i].addr),
			source->pieces[i].len, IBV_ACCESS_REMOTE_READ);
		if (!loan->regions[i]) {
			braid_device_refuse(
				&domain->device,
				"a key for a large send, which takes one lane instead,");
			return false;
		}
	}
	return true;
}

void braid_lend_start(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_loan *loan =
		loan_at(conn->lending, conn->lending->announced);

	for (size_t i = 0; i < op->striped.local.count; i++) {
		struct braid_window *window = NULL;

		if (op->regions[i])
			window = braid_window_open(
				&conn->transport->windows, &conn->route_seen,
				op->regions[i], &op->striped.local.pieces[i]);
		if (window) {
			window->done = window_done;
			window->user = conn;
		}
		loan->windows[i] = window;
	}
	loan->op = op;
	op->waits++;
	conn->loans++;
}

static void end_loan(struct braid_conn *conn, struct braid_loan *loan,
		     bool shut)
{
	loan->op->waits--;
	conn->loans--;
	clear(loan, shut);
}

static bool notice_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	return false;
}

static const struct braid_ctrl_kind notice_kind = { false, notice_done };

bool braid_lend_announce(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_lending *lending = conn->lending;
	struct braid_loan *loan = loan_at(lending, lending->announced);
	struct braid_msg_rts rts = { .number = lending->empties_sent + 1,
				     .len = op->striped.len };
	size_t slot =
		offsetof(struct braid_mailbox, slots) +
		(size_t)(loan - lending->loans) * sizeof(struct braid_wire_rts);
	struct ibv_sge sge = { (uintptr_t)op->data,
			       sizeof(struct braid_wire_rts), op->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { conn->greeting.addr + slot, conn->greeting.key },
	};
	struct braid_ctrl *ctrl;

	if (is_busy(loan))
		return false;
	if (loan->op && !register_rest(conn, loan, &op->striped.local)) {
		end_loan(conn, loan, false);
		op->bare = false;
		op->settles = true;
		return true;
	}
	ctrl = braid_ctrl_get(&conn->first, &notice_kind);
	if (!ctrl)
		return false;
	for (size_t i = 0; loan->op && i < op->striped.local.count; i++)
		braid_span_add(&rts.source, op->striped.local.pieces[i].addr,
			       op->striped.local.pieces[i].len,
			       loan->regions[i] ? loan->regions[i]->rkey
						: loan->windows[i]->mw->rkey);
	braid_msg_rts_encode(&rts, (struct braid_wire_rts *)op->data);
	braid_ctrl_post(ctrl, &wr);
	lending->announced++;
	return true;
}

/* A send completes only when the peer can no longer read its buffer. */
static void take_back(struct braid_conn *conn)
{
	struct braid_lending *lending = conn->lending;

	for (; lending->shut < lending->acked; lending->shut++) {
		struct braid_loan *loan = loan_at(lending, lending->shut);

		for (size_t i = 0; i < BRAID_IOV_LIMIT; i++)
			if (loan->windows[i])
				braid_window_shut(loan->windows[i]);
	}
	for (; lending->returned < lending->shut; lending->returned++) {
		struct braid_loan *loan = loan_at(lending, lending->returned);

		if (is_busy(loan))
			return;
		if (loan->op)
			end_loan(conn, loan, true);
	}
}

void braid_lend_pump(struct braid_conn *conn)
{
	struct braid_lending *lending = conn->lending;

	if (lending->returned != lending->announced) {
		take_ack(lending,
			 le64toh(__atomic_load_n(&lending->mailbox.acked,
						 __ATOMIC_ACQUIRE)));
		take_back(conn);
	}
	if (!conn->open)
		return;
	if (lending->returned != lending->announced) {
		post_ack_receives(conn);

		/* With no side lane, an acknowledgement is a write that wakes
		 * nobody. */
		if (conn->usable == 1)
			braid_transport_retry(conn->transport);
	}
	if (lending->told != lending->released)
		braid_borrow_acknowledge(conn);
}

void braid_lending_close(struct braid_conn *conn)
{
	struct braid_lending *lending = conn->lending;

	if (!lending)
		return;
	take_ack(lending, le64toh(lending->mailbox.acked));
	for (; lending->returned < lending->acked; lending->returned++)
		if (loan_at(lending, lending->returned)->op)
			end_loan(conn, loan_at(lending, lending->returned),
				 false);
	for (size_t i = 0; i < BRAID_MAILBOX_SLOTS; i++)
		clear(&lending->loans[i], false);
	ibv_dereg_mr(lending->mr);
	free(lending);
	conn->lending = NULL;
}
