/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The sender's side of a large send. */
#include "conn/lend.h"

#include <stdlib.h>

#include "core/cache.h"

int braid_lending_open(struct braid_conn *conn, struct braid_hello *hello,
		       struct braid_error *error)
{
	struct braid_domain *domain = conn->ep->domain;
	struct braid_lending *lending = calloc(1, sizeof(*lending));

	if (!lending)
		return braid_error_set(error, FI_ENOMEM,
				       "no memory for a mailbox");
	lending->mr = ibv_reg_mr(
		domain->pd, &lending->mailbox, sizeof(lending->mailbox),
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			IBV_ACCESS_REMOTE_READ);
	if (!lending->mr) {
		int ret = braid_device_error(error, domain->device.id.name,
					     "a mailbox");

		free(lending);
		return ret;
	}
	conn->lending = lending;
	hello->features |= BRAID_FEATURE_MAILBOX;
	hello->addr = (uintptr_t)&lending->mailbox;
	hello->key = lending->mr->rkey;
	return 0;
}

/* The count is cumulative, so a late or repeated one does no harm. */
static void take_ack(struct braid_lending *lending, uint64_t count)
{
	if (count > lending->acked && count <= lending->announced)
		lending->acked = count;
}

static bool ack_received(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	struct braid_lending *lending = chunk->lane->conn->lending;

	if (braid_wc_ok(wc) && wc->wc_flags & IBV_WC_WITH_IMM)
		take_ack(lending,
			 lending->acked + (uint32_t)(be32toh(wc->imm_data) -
						     (uint32_t)lending->acked));
	return false;
}

static const struct braid_chunk_kind ack_receive = { true, ack_received };

/* One for each slot, so that an acknowledgement never has to wait. */
static bool post_ack_receives(struct braid_conn *conn)
{
	for (unsigned int i = 1; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		while (lane && lane->usable &&
		       lane->receives < BRAID_MAILBOX_SLOTS) {
			struct braid_chunk *chunk =
				braid_chunk_get(lane, &ack_receive);

			if (!chunk)
				return false;
			braid_chunk_receive(chunk);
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

static struct ibv_mw *get_window(struct braid_hub *hub)
{
	if (hub->window_count)
		return hub->windows[--hub->window_count];
	if (!(hub->domain->device.attr.device_cap_flags &
	      IBV_DEVICE_MEM_WINDOW))
		return NULL;
	return ibv_alloc_mw(hub->domain->pd, IBV_MW_TYPE_1);
}

static bool unbind_done(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	struct braid_hub *hub = chunk->lane->conn->hub;

	if (braid_wc_ok(wc) && hub->window_count < BRAID_SPARE_WINDOWS)
		hub->windows[hub->window_count++] = chunk->window;
	else
		ibv_dealloc_mw(chunk->window);
	chunk->op->waits--;
	return false;
}

static bool nothing_to_do(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	return false;
}

static const struct braid_chunk_kind unbind = { false, unbind_done };
static const struct braid_chunk_kind preamble = { false, nothing_to_do };

/* Not on lane 0, where a later send may be waiting for a receive. */
static void revoke_window(struct braid_conn *conn, struct braid_op *op,
			  size_t piece, struct ibv_mw *window)
{
	struct braid_lane *lane =
		conn->open ? braid_idlest_side_lane(conn) : NULL;
	struct braid_chunk *chunk =
		lane ? braid_chunk_get(lane, &unbind) : NULL;

	if (!chunk) {
		ibv_dealloc_mw(window);
		return;
	}
	chunk->op = op;
	chunk->window = window;
	op->waits++;
	braid_chunk_bind(
		chunk, &(struct ibv_mw_bind_info){ .mr = op->regions[piece] });
}

static void revoke_keys(struct braid_conn *conn, struct braid_loan *loan)
{
	for (size_t i = 0; i < BRAID_IOV_LIMIT; i++) {
		if (loan->regions[i])
			ibv_dereg_mr(loan->regions[i]);
		if (loan->windows[i] && i < loan->bound)
			revoke_window(conn, loan->op, i, loan->windows[i]);
		else if (loan->windows[i])
			ibv_dealloc_mw(loan->windows[i]);
	}
	*loan = (struct braid_loan){ 0 };
}

static struct braid_loan *loan_at(struct braid_lending *lending, uint64_t count)
{
	return &lending->loans[count % BRAID_MAILBOX_SLOTS];
}

/* Without windows, a registration of just these bytes does the same. */
bool braid_lend_start(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_loan *loan =
		loan_at(conn->lending, conn->lending->announced);
	struct braid_domain *domain = conn->ep->domain;

	for (size_t i = 0; i < op->bulk.local.count; i++) {
		const struct braid_piece *piece = &op->bulk.local.pieces[i];

		loan->windows[i] =
			op->regions[i] ? get_window(conn->hub) : NULL;
		if (!loan->windows[i])
			loan->regions[i] = braid_cache_register(
				domain, braid_ptr(piece->addr), piece->len,
				IBV_ACCESS_REMOTE_READ);
		if (!loan->windows[i] && !loan->regions[i]) {
			braid_domain_refuse(
				domain,
				"a key for a large send, which takes one lane instead,");
			revoke_keys(conn, loan);
			return false;
		}
	}
	loan->op = op;
	op->waits++;
	conn->loans++;
	return true;
}

static bool bind_windows(struct braid_conn *conn, struct braid_loan *loan)
{
	for (; loan->bound < loan->op->bulk.local.count; loan->bound++) {
		const struct braid_piece *piece =
			&loan->op->bulk.local.pieces[loan->bound];
		struct braid_chunk *chunk;

		if (!loan->windows[loan->bound])
			continue;
		chunk = braid_chunk_get(&conn->first, &preamble);
		if (!chunk)
			return false;
		chunk->window = loan->windows[loan->bound];
		braid_chunk_bind(chunk, &(struct ibv_mw_bind_info){
						loan->op->regions[loan->bound],
						piece->addr, piece->len,
						IBV_ACCESS_REMOTE_READ });
	}
	return true;
}

bool braid_lend_announce(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_lending *lending = conn->lending;
	struct braid_loan *loan = loan_at(lending, lending->announced);
	struct braid_notice notice = { .number = lending->empties_sent + 1,
				       .len = op->bulk.len };
	size_t slot = offsetof(struct braid_mailbox, notices) +
		      (size_t)(loan - lending->loans) *
			      sizeof(struct braid_wire_notice);
	struct ibv_sge sge = { (uintptr_t)op->data,
			       sizeof(struct braid_wire_notice), op->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { conn->greeting.addr + slot, conn->greeting.key },
	};
	struct braid_chunk *chunk;

	if (loan->op && !bind_windows(conn, loan))
		return false;
	chunk = braid_chunk_get(&conn->first, &preamble);
	if (!chunk)
		return false;
	for (size_t i = 0; loan->op && i < op->bulk.local.count; i++)
		braid_span_add(&notice.source, op->bulk.local.pieces[i].addr,
			       op->bulk.local.pieces[i].len,
			       loan->windows[i] ? loan->windows[i]->rkey
						: loan->regions[i]->rkey);
	braid_notice_encode(&notice, (struct braid_wire_notice *)op->data);
	braid_chunk_post(chunk, &wr);
	lending->announced++;
	return true;
}

/* A peer cannot end a loan whose windows are still being bound. */
static void take_back(struct braid_conn *conn)
{
	struct braid_lending *lending = conn->lending;

	for (; lending->returned < lending->acked; lending->returned++) {
		struct braid_loan *loan = loan_at(lending, lending->returned);
		struct braid_op *op = loan->op;

		if (!op)
			continue;
		if (op->stage != BRAID_OP_POSTED ||
		    conn->first.reaped < op->seq)
			return;
		revoke_keys(conn, loan);
		op->waits--;
		conn->loans--;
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
			braid_hub_hurry(conn->hub);
	}
	if (lending->told != lending->released)
		braid_borrow_acknowledge(conn);
}

void braid_lending_close(struct braid_conn *conn)
{
	struct braid_lending *lending = conn->lending;

	if (!lending)
		return;
	braid_lend_pump(conn);
	for (size_t i = 0; i < BRAID_MAILBOX_SLOTS; i++)
		revoke_keys(conn, &lending->loans[i]);
	ibv_dereg_mr(lending->mr);
	free(lending);
	conn->lending = NULL;
}
