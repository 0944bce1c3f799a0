/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ordered queue of a connection.  Most operations are one request on lane
 * 0, and the device keeps their order.  Work that leaves lane 0 starts only
 * when all before it there is placed, and holds back whatever must follow it.
 */
#include "cm/rtr.h"
#include "device/qp.h"
#include "msg/rndv_send.h"
#include "util/params.h"

#define CHAIN 16

#define ORDER_WAW (FI_ORDER_WAW | FI_ORDER_RMA_WAW)
#define ORDER_RAR (FI_ORDER_RAR | FI_ORDER_RMA_RAR)

/* Requests that go to lane 0 with one call. */
struct chain {
	size_t count;
	struct ibv_send_wr wrs[CHAIN];
	struct ibv_sge sges[CHAIN][BRAID_IOV_LIMIT];
};

static void post_chain(struct braid_conn *conn, struct chain *chain)
{
	struct ibv_send_wr *bad;
	int ret;

	if (!chain->count)
		return;
	chain->wrs[chain->count - 1].next = NULL;
	chain->count = 0;
	ret = ibv_post_send(conn->first.qp, chain->wrs, &bad);
	if (ret)
		braid_conn_refused(conn, bad, ret);
}

static void describe(const struct braid_op *op, struct ibv_send_wr *wr)
{
	static const enum ibv_wr_opcode opcodes[][2] = {
		[BRAID_OP_SEND] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM },
		[BRAID_OP_WRITE] = { IBV_WR_RDMA_WRITE,
				     IBV_WR_RDMA_WRITE_WITH_IMM },
		[BRAID_OP_READ] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_READ },
		[BRAID_OP_FETCH_ADD] = { IBV_WR_ATOMIC_FETCH_AND_ADD,
					 IBV_WR_ATOMIC_FETCH_AND_ADD },
		[BRAID_OP_SWAP] = { IBV_WR_ATOMIC_CMP_AND_SWP,
				    IBV_WR_ATOMIC_CMP_AND_SWP },
	};
	const struct braid_piece *remote = op->striped.remote.pieces;

	wr->wr_id = (uintptr_t)&op->wr;
	wr->opcode = opcodes[op->kind][!!(op->flags & FI_REMOTE_CQ_DATA)];
	wr->imm_data = htobe32(op->imm);
	wr->num_sge = op->bare ? 0 : (int)op->striped.local.count;
	for (int i = 0; i < wr->num_sge; i++) {
		const struct braid_piece *piece = &op->striped.local.pieces[i];

		wr->sg_list[i] =
			(struct ibv_sge){ piece->addr, (uint32_t)piece->len,
					  piece->key };
	}
	if (!wr->num_sge)
		wr->num_sge = braid_no_bytes(&op->conn->ep->domain->device,
					     wr->sg_list,
					     op->conn->transport->sink_mr);
	if (op->kind >= BRAID_OP_FETCH_ADD) {
		wr->wr.atomic.remote_addr = remote->addr;
		wr->wr.atomic.rkey = remote->key;
		wr->wr.atomic.compare_add = op->compare_add;
		wr->wr.atomic.swap = op->swap;
	} else {
		wr->wr.rdma.remote_addr = remote->addr;
		wr->wr.rdma.rkey = remote->key;
	}
}

static unsigned int send_flags(struct braid_conn *conn,
			       const struct braid_op *op, size_t len)
{
	bool awaited = op->flags & FI_COMPLETION || op->finish || op->bare ||
		       op->spare || conn->ep->tx.counted;
	unsigned int flags =
		awaited ? IBV_SEND_SIGNALED : braid_conn_pace(conn);

	/* Nobody fences a READ behind another, which siw would refuse. */
	if (op->flags & FI_FENCE && op->kind != BRAID_OP_READ)
		flags |= IBV_SEND_FENCE;
	return flags |
	       (op->kind <= BRAID_OP_WRITE && len && len <= conn->inline_size
			? IBV_SEND_INLINE
			: 0);
}

static bool add_request(struct braid_conn *conn, struct braid_op *op,
			struct chain *chain)
{
	struct ibv_send_wr *wr = &chain->wrs[chain->count];
	size_t len = op->bare ? 0 : op->striped.len;

	if (braid_plain_outstanding(conn) >= conn->size)
		return false;
	wr->next = wr + 1;
	wr->sg_list = chain->sges[chain->count];
	wr->send_flags = send_flags(conn, op, len);
	describe(op, wr);
	op->seq = ++conn->first.posted;
	op->stage = BRAID_OP_POSTED;
	conn->first.bytes += len;
	conn->settle_due |= op->settles;
	if (conn->lending && !len &&
	    (op->kind == BRAID_OP_SEND || op->flags & FI_REMOTE_CQ_DATA))
		conn->lending->empties_sent++;
	if (++chain->count == CHAIN)
		post_chain(conn, chain);
	return true;
}

/* Whether work off lane 0 is under way that this operation must follow. */
static bool must_wait(const struct braid_conn *conn, const struct braid_op *op)
{
	uint64_t order = conn->ep->order;

	if (op->flags & FI_FENCE || op->kind >= BRAID_OP_FETCH_ADD)
		return conn->writes || conn->reads || conn->loans;
	if (op->kind == BRAID_OP_SEND)
		return conn->writes;
	if (op->kind == BRAID_OP_WRITE)
		return conn->loans ||
		       (conn->writes &&
			(order & ORDER_WAW || op->flags & FI_REMOTE_CQ_DATA));
	return conn->loans || conn->writes ||
	       (conn->reads && order & ORDER_RAR);
}

/* Some transfers are cut up for the device's limits, even on one lane. */
static bool needs_stripes(struct braid_conn *conn, const struct braid_op *op)
{
	const struct ibv_device_attr *device = &conn->ep->domain->device.attr;
	size_t sges = (size_t)(op->kind == BRAID_OP_READ && device->max_sge_rd
				       ? device->max_sge_rd
				       : device->max_sge);

	if (op->striped.local.count > sges ||
	    op->striped.len > conn->ep->port_addr.port_attr.max_msg_sz)
		return true;
	return op->striped.len >= braid_params.stripe_min && conn->usable > 1 &&
	       (!(op->flags & FI_REMOTE_CQ_DATA) ||
		braid_lend_can_announce(conn));
}

static bool is_placed(struct braid_conn *conn)
{
	if (braid_plain_posted(conn) == conn->barrier_plain)
		return conn->settled >= conn->barrier_seq;
	conn->settle_due = true;
	return false;
}

static void op_striped_done(struct braid_striped *striped,
			    const struct braid_error *error)
{
	struct braid_op *op = container_of(striped, struct braid_op, striped);

	--*(striped->write ? &op->conn->writes : &op->conn->reads);
	if (error)
		op->status = striped->status;
	else
		op->waits--;
}

static void start_stripes(struct braid_conn *conn, struct braid_op *op)
{
	op->stage = BRAID_OP_STRIPING;
	op->waits++;
	op->striped.write = op->kind == BRAID_OP_WRITE;
	op->striped.done = op_striped_done;
	++*(op->striped.write ? &conn->writes : &conn->reads);
	braid_striped_start(conn, &op->striped);
}

/* iWARP completes a request when its bytes have left, not when they arrive. */
static bool needs_barrier(const struct braid_conn *conn,
			  const struct braid_op *op)
{
	uint64_t levels =
		FI_DELIVERY_COMPLETE |
		(conn->ep->domain->device.iwarp ? FI_TRANSMIT_COMPLETE : 0);

	return op->kind <= BRAID_OP_WRITE && op->flags & levels;
}

/* Chooses how an operation goes, if it may start. */
static bool start(struct braid_conn *conn, struct braid_op *op)
{
	if (must_wait(conn, op))
		return false;
	op->stage = BRAID_OP_READY;
	if (op->kind == BRAID_OP_SEND && braid_lend_pays(conn, op) &&
	    braid_lend_is_possible(conn)) {
		op->stage = braid_lend_can_announce(conn) ? BRAID_OP_ANNOUNCING
							  : BRAID_OP_WAITING;
		if (op->stage == BRAID_OP_ANNOUNCING)
			braid_lend_start(conn, op);
	} else if ((op->kind == BRAID_OP_WRITE || op->kind == BRAID_OP_READ) &&
		   needs_stripes(conn, op)) {
		op->stage = BRAID_OP_WAITING;
		if (is_placed(conn))
			start_stripes(conn, op);
	}
	if (op->stage == BRAID_OP_WAITING)
		return false;
	op->bare = op->stage != BRAID_OP_READY;
	op->settles = !op->bare && needs_barrier(conn, op);
	conn->involved += op->bare || op->settles;
	return true;
}

/* Takes the first operation that is not posted as far as it can go. */
static bool advance(struct braid_conn *conn, struct braid_op *op,
		    struct chain *chain)
{
	if (op->stage == BRAID_OP_WAITING && !start(conn, op))
		return false;
	if (op->stage == BRAID_OP_STRIPING) {
		if (!(op->flags & FI_REMOTE_CQ_DATA)) {
			op->stage = BRAID_OP_POSTED;
			return true;
		}
		if (op->waits)
			return false;
		op->stage = BRAID_OP_ANNOUNCING;
	}
	if (op->stage == BRAID_OP_ANNOUNCING) {
		post_chain(conn, chain);
		if (!braid_lend_announce(conn, op))
			return false;
		op->stage = BRAID_OP_READY;
	}
	return add_request(conn, op, chain);
}

static void issue(struct braid_conn *conn)
{
	struct chain chain;

	chain.count = 0;
	conn->chained = 0;
	while (conn->next && conn->open && advance(conn, conn->next, &chain))
		conn->next = conn->next->next;
	post_chain(conn, &chain);
}

static bool has_succeeded(const struct braid_conn *conn,
			  const struct braid_op *op)
{
	return op->stage == BRAID_OP_POSTED && op->status == IBV_WC_SUCCESS &&
	       !op->waits &&
	       (op->settles ? conn->settled : conn->first.reaped) >= op->seq;
}

static BRAID_INLINE void pop(struct braid_conn *conn, struct braid_op *op)
{
	conn->head = op->next;
	if (!op->next)
		conn->tail = &conn->head;
	conn->credits++;
}

static void complete_first(struct braid_conn *conn,
			   const struct braid_error *error)
{
	struct braid_op *op = conn->head;

	pop(conn, op);
	conn->involved -= op->bare || op->settles;
	if (op->finish)
		op->finish(op, error);
	else
		braid_ep_sent(conn->ep, op->context, op->flags, error);
	op->wr.done = braid_op_done;
	op->finish = NULL;
	op->stage = BRAID_OP_POSTED;
	op->status = IBV_WC_SUCCESS;
	op->waits = 0;
	op->bare = op->settles = false;
	braid_conn_put_op(conn, op);
}

/* A completion may submit more, so this must not run inside itself. */
void braid_conn_pump(struct braid_conn *conn)
{
	conn->pump_again = true;
	if (conn->pumping)
		return;
	conn->pumping = true;
	while (conn->pump_again) {
		conn->pump_again = false;
		if (conn->open && conn->rtr)
			braid_rtr_send(conn);
		if (conn->lending)
			braid_lend_pump(conn);
		if (conn->open && conn->next)
			issue(conn);
		if (conn->open && !braid_list_empty(&conn->striped_ops))
			braid_striped_deal(conn);
		if (conn->open && (conn->settle_due || conn->probe_due))
			braid_conn_settle(conn);

		while (conn->head && has_succeeded(conn, conn->head))
			complete_first(conn, NULL);
	}
	conn->pumping = false;
	conn->slow = !conn->open || conn->next || conn->involved ||
		     conn->settle_due || !braid_list_empty(&conn->striped_ops);
	braid_worker_owe(conn->ep->worker, &conn->owes, conn->next);
}

static BRAID_NOINLINE void submitted_done(struct braid_wr *wr,
					  const struct ibv_wc *wc)
{
	struct braid_op *op = container_of(wr, struct braid_op, wr);
	struct braid_conn *conn = op->conn;

	conn->first.reaped = op->seq;
	if (wc->status != IBV_WC_SUCCESS) {
		op->status = wc->status;
		conn->first.errors += wc->status != IBV_WC_WR_FLUSH_ERR;
		braid_conn_fail_wc(conn, wc->status, false);
	}
	braid_conn_pump(conn);
}

/* An operation of the fast path has nothing to reset. */
void braid_op_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_op *op = container_of(wr, struct braid_op, wr);
	struct braid_conn *conn = op->conn;

	if (braid_unlikely(wc->status != IBV_WC_SUCCESS || op != conn->head ||
			   conn->slow)) {
		submitted_done(wr, wc);
		return;
	}
	conn->first.reaped = op->seq;
	pop(conn, op);
	braid_bufpool_put(&conn->transport->ops, op);
	braid_ep_sent_fast(conn->ep, op->context, op->flags);
}

void braid_conn_submit(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_domain *domain = conn->ep->domain;

	op->next = NULL;
	op->wr.done = submitted_done;
	op->conn = conn;
	op->seq = 0;
	op->stage = BRAID_OP_WAITING;
	*conn->tail = op;
	conn->tail = &op->next;
	conn->credits--;
	if (!conn->next)
		conn->next = op;

	/* A chain that never ends goes out with the next progress. */
	if (!(op->flags & FI_MORE) || domain->worker.automatic ||
	    conn->credits <= 0 || ++conn->chained >= CHAIN) {
		braid_conn_pump(conn);
	} else {
		conn->slow = true;
		braid_task_post(&domain->worker, &conn->flush);
		braid_worker_owe(&domain->worker, &conn->owes, true);
	}
}

/* A flush's failure is told by the first operation that it has held up. */
void braid_conn_cancel_ops(struct braid_conn *conn)
{
	enum ibv_wc_status untold = conn->barrier_status;
	struct braid_error error;

	conn->pumping = true;
	while (conn->head) {
		if (has_succeeded(conn, conn->head)) {
			complete_first(conn, NULL);
			continue;
		}
		braid_conn_work_error(conn,
				      untold ? untold : conn->head->status,
				      false, &error);
		untold = IBV_WC_SUCCESS;
		complete_first(conn, &error);
	}
	conn->next = NULL;
	braid_worker_owe(conn->ep->worker, &conn->owes, false);
}
