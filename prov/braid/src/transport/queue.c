/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Decides how and when each operation goes, and posts it. */
#include "device/qp.h"
#include "transport/credit.h"
#include "transport/queue.h"
#include "transport/sizing.h"
#include "transport/stripe.h"
#include "transport/timers.h"
#include "util/params.h"

#define CHAIN 16

#define ORDER_WAW (FI_ORDER_WAW | FI_ORDER_RMA_WAW)
#define ORDER_RAR (FI_ORDER_RAR | FI_ORDER_RMA_RAR)

#define SPARE_DIVISOR 128
/* A write with CQ data takes two operations at once. */
#define FEWEST_SPARE_OPS 2

#define IN(stage) BRAID_IN(BRAID_OP_##stage)
#define ROW(to, from)                                                          \
	[BRAID_OP_##to] = { "operation: " #to, from, BRAID_OP_##to }

/*
 * Indexed by the stage that is entered.  A replay leads back from POSTED, a
 * refusal straight to it, and a purge ends an operation in any.
 */
/* clang-format off */
static const struct braid_transition transitions[] = {
	ROW(WAITING,	IN(POSTED) | IN(STRIPING)),
	ROW(STRIPING,	IN(WAITING) | IN(POSTED)),
	ROW(ANNOUNCING,	IN(WAITING) | IN(STRIPING) | IN(READY) | IN(POSTED)),
	ROW(READY,	IN(WAITING) | IN(ANNOUNCING) | IN(POSTED)),
	ROW(POSTED,	IN(WAITING) | IN(READY) | IN(STRIPING)),
};
/* clang-format on */

static BRAID_INLINE void enter(struct braid_op *op, enum braid_op_stage stage)
{
	braid_fsm_take(&transitions[stage], op->stage, op);
	op->stage = stage;
}

/*
 * A connection's share of the reserve shrinks as the reserve fills, so that
 * hundreds of peers can stall before another is left with nothing.
 */
static size_t spare_share(const struct braid_transport *transport)
{
	size_t unused = transport->spare_ops.count +
			transport->worker->room[BRAID_BUDGET_SPARE] -
			transport->spare_ops_taken;

	return braid_max(unused / SPARE_DIVISOR, FEWEST_SPARE_OPS);
}

struct braid_op *braid_conn_get_op(struct braid_conn *conn)
{
	struct braid_transport *transport = conn->transport;
	struct braid_op *op = braid_bufpool_get(&transport->ops);

	if (op)
		return op;

	/* Unsignalled operations come back only behind a signalled request. */
	transport->short_of_ops = true;
	braid_conn_retry(conn);
	if (conn->spare_ops < spare_share(transport))
		op = braid_bufpool_get(&transport->spare_ops);
	conn->spare_ops += op != NULL;
	transport->spare_ops_taken += op != NULL;
	return op;
}

/* Requests that go to the ordered lane with one call. */
struct chain {
	size_t count;
	struct ibv_send_wr *first, *last;
};

static void post_chain(struct braid_conn *conn, struct chain *chain)
{
	struct ibv_send_wr *bad;
	int ret;

	if (!chain->count)
		return;
	chain->count = 0;
	ret = ibv_post_send(conn->ordered->qp, chain->first, &bad);
	if (ret)
		braid_conn_refused(conn, bad, ret);

	/* Outside a chain, a request has one element and links to no other. */
	for (struct ibv_send_wr *next, *wr = chain->first; wr; wr = next) {
		next = wr->next;
		wr->next = NULL;
		wr->num_sge = 1;
	}
}

static BRAID_INLINE void describe_atomic(const struct braid_op *op,
					 struct ibv_send_wr *wr)
{
	wr->opcode = op->kind == BRAID_OP_SWAP ? IBV_WR_ATOMIC_CMP_AND_SWP
					       : IBV_WR_ATOMIC_FETCH_AND_ADD;
	wr->wr.atomic.remote_addr = op->striped.remote.pieces->addr;
	wr->wr.atomic.rkey = op->striped.remote.pieces->key;
	wr->wr.atomic.compare_add = op->compare_add;
	wr->wr.atomic.swap = op->swap;
}

static void describe(const struct braid_op *op, struct ibv_send_wr *wr)
{
	static const enum ibv_wr_opcode opcodes[][2] = {
		[BRAID_OP_SEND] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM },
		[BRAID_OP_WRITE] = { IBV_WR_RDMA_WRITE,
				     IBV_WR_RDMA_WRITE_WITH_IMM },
		[BRAID_OP_READ] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_READ },
	};
	const struct braid_piece *remote = op->striped.remote.pieces;

	wr->imm_data = htobe32(op->imm);
	wr->num_sge = op->bare ? 0 : (int)op->striped.local.count;
	for (int i = 0; i < wr->num_sge; i++) {
		const struct braid_piece *piece = &op->striped.local.pieces[i];

		wr->sg_list[i] =
			(struct ibv_sge){ piece->addr, (uint32_t)piece->len,
					  piece->key };
	}
	if (!wr->num_sge)
		wr->num_sge = braid_no_bytes(op->conn->ep->device, wr->sg_list,
					     op->conn->transport->sink_mr);
	if (op->kind >= BRAID_OP_FETCH_ADD) {
		describe_atomic(op, wr);
	} else {
		wr->opcode =
			opcodes[op->kind][!!(op->flags & FI_REMOTE_CQ_DATA)];
		wr->wr.rdma.remote_addr = remote->addr;
		wr->wr.rdma.rkey = remote->key;
	}

	/* siw answers an empty READ wrongly, so that reads the flush word. */
	if (op->kind == BRAID_OP_READ && !op->striped.len &&
	    op->conn->ep->device->iwarp)
		braid_ctrl_describe_flush(op->conn, wr);
}

/* siw rejects IBV_SEND_FENCE on a READ, so it is left out. */
static bool is_fenced(const struct braid_op *op)
{
	return op->flags & FI_FENCE && op->kind != BRAID_OP_READ;
}

static bool device_fences(const struct braid_conn *conn)
{
	return !(conn->ep->device->quirks & BRAID_QUIRK_FENCE_STALLS);
}

/* Stands in for the device's fence.  If true, a completion will come. */
static bool awaits_read(struct braid_conn *conn, const struct braid_op *op)
{
	for (const struct braid_op *pos = conn->head; pos != op;
	     pos = pos->next) {
		if (pos->seq <= conn->ordered->reaped ||
		    pos->request.opcode != IBV_WR_RDMA_READ)
			continue;
		if (!(pos->request.send_flags & IBV_SEND_SIGNALED))
			conn->waits |= BRAID_WAIT_FLUSH;
		return true;
	}
	return false;
}

static unsigned int send_flags(struct braid_conn *conn,
			       const struct braid_op *op, size_t len)
{
	bool awaited = op->flags & (FI_COMPLETION | BRAID_COUNTED) ||
		       op->finish || braid_op_is_compound(op);
	unsigned int flags =
		awaited ? IBV_SEND_SIGNALED : braid_conn_pace(conn);

	if (is_fenced(op) && device_fences(conn))
		flags |= IBV_SEND_FENCE;
	return flags |
	       (op->kind <= BRAID_OP_WRITE && len && len <= conn->inline_size &&
				!(op->flags & BRAID_ON_DEVICE)
			? IBV_SEND_INLINE
			: 0);
}

static bool add_request(struct braid_conn *conn, struct braid_op *op,
			struct chain *chain)
{
	struct ibv_send_wr *wr = &op->request;
	size_t len = op->bare ? 0 : op->striped.len;
	bool message = braid_op_is_message(op);

	if (braid_lane_ops_outstanding(conn->ordered) >= (int64_t)conn->size ||
	    (is_fenced(op) && !device_fences(conn) && awaits_read(conn, op)) ||
	    (message && !braid_credit_is_left(conn) &&
	     !braid_credit_renew(conn)))
		return false;
	*(chain->count ? &chain->last->next : &chain->first) = wr;
	chain->last = wr;
	wr->send_flags = send_flags(conn, op, len);
	describe(op, wr);
	braid_op_number(conn->ordered, op, len,
			braid_lane_packets(conn->ordered, len), message);
	enter(op, BRAID_OP_POSTED);
	if (op->flushes)
		conn->waits |= BRAID_WAIT_FLUSH;
	if (!len && message && !op->doubted)
		conn->empty_requests++;
	if (++chain->count == CHAIN)
		post_chain(conn, chain);
	return true;
}

/* Whether the operation must follow work that is on the side lanes. */
static bool must_wait(const struct braid_conn *conn, const struct braid_op *op)
{
	uint64_t order = conn->ep->order;

	if (op->flags & FI_FENCE || op->kind >= BRAID_OP_FETCH_ADD)
		return conn->writes || conn->reads || conn->pulled_sends;
	if (op->kind == BRAID_OP_SEND)
		return conn->writes;
	if (op->kind == BRAID_OP_WRITE)
		return conn->pulled_sends ||
		       (conn->writes &&
			(order & ORDER_WAW || op->flags & FI_REMOTE_CQ_DATA));
	return conn->pulled_sends || conn->writes ||
	       (conn->reads && order & ORDER_RAR);
}

/* Some transfers are cut up for the device's limits, even on one lane. */
static bool needs_stripes(struct braid_conn *conn, const struct braid_op *op)
{
	const struct ibv_device_attr *device = &conn->ep->device->attr;
	size_t sges = (size_t)(op->kind == BRAID_OP_READ && device->max_sge_rd
				       ? device->max_sge_rd
				       : device->max_sge);

	if (op->striped.local.count > sges ||
	    op->striped.len > conn->ep->local.port_attr.max_msg_sz)
		return true;
	return op->striped.len >= braid_params.stripe_min &&
	       op->striped.len >= braid_sizing_threshold(conn) &&
	       braid_conn_active_lanes(conn) > 1 &&
	       (!(op->flags & FI_REMOTE_CQ_DATA) ||
		conn->ops->can_announce(conn));
}

/*
 * Posts a flush behind all that the ordered lane was given.  Stripes may start
 * once it is posted, and those of a fenced operation once it has completed.
 */
static bool may_stripe(struct braid_conn *conn, const struct braid_op *op,
		       struct chain *chain)
{
	if (braid_lane_ops_posted(conn->ordered) != conn->flush.ops) {
		post_chain(conn, chain);
		conn->waits |= BRAID_WAIT_FLUSH;
		braid_ctrl_send_flush(conn);
	}
	return braid_lane_ops_posted(conn->ordered) == conn->flush.ops &&
	       (!(op->flags & FI_FENCE) ||
		conn->flush.placed >= conn->flush.seq);
}

/* The next is a send, which has not started or has not arrived. */
void braid_op_refuse(struct braid_op *op, enum ibv_wc_status status,
		     enum fi_braid_cause loss)
{
	if (op->flags & BRAID_OP_BY_KEY && loss != FI_BRAID_CAUSE_RESULT_LOST)
		op->conn->ops->missed(op->conn, op);
	for (;; op = op->next) {
		braid_op_doubt(op);
		op->status = status;
		op->loss = loss;
		if (!(op->flags & BRAID_OP_TIED))
			return;
	}
}

void braid_op_rewind(struct braid_op *op)
{
	op->status = IBV_WC_SUCCESS;
	if (op->flags & BRAID_OP_ANNOUNCED && op->bare)
		enter(op, BRAID_OP_ANNOUNCING);
	else
		enter(op, op->bare ? BRAID_OP_STRIPING : BRAID_OP_READY);
}

void braid_queue_rewind(struct braid_conn *conn)
{
	conn->rewound = true;
	conn->next = conn->head;
	while (conn->next && conn->next->stage == BRAID_OP_POSTED)
		conn->next = conn->next->next;
}

/* What had to follow a striped operation has not started. */
static void restart(struct braid_op *op)
{
	op->conn->compound -= braid_op_is_compound(op);
	enter(op, BRAID_OP_WAITING);
	op->waits--;
	op->bare = false;
	op->doubted = true;
	op->stale = true;
	braid_queue_rewind(op->conn);
}

static void op_striped_done(struct braid_striped *striped,
			    const struct braid_error *error)
{
	struct braid_op *op = container_of(striped, struct braid_op, striped);

	--*(striped->write ? &op->conn->writes : &op->conn->reads);
	if (!error)
		op->waits--;
	else if (braid_conn_has_failed(op->conn))
		op->status = striped->status;
	else if (braid_op_may_be_stale(op, striped->status))
		restart(op);
	else
		braid_op_refuse(op, striped->status, FI_BRAID_CAUSE_NONE);
	if (error)
		braid_conn_schedule(op->conn, 0);
}

static void start_stripes(struct braid_conn *conn, struct braid_op *op)
{
	op->waits++;
	op->striped.write = op->kind == BRAID_OP_WRITE;
	op->striped.done = op_striped_done;
	++*(op->striped.write ? &conn->writes : &conn->reads);
	braid_striped_follow(conn, &op->striped);
}

/*
 * iWARP completes a request when its bytes have left, not when they arrive.
 * There RDM flushes whatever somebody waits for, as a closing endpoint does for
 * an inject.
 */
static BRAID_INLINE bool needs_flush(const struct braid_conn *conn,
				     const struct braid_op *op)
{
	uint64_t levels = FI_DELIVERY_COMPLETE;

	if (conn->ep->device->iwarp)
		levels |= conn->ops->user_receives
				  ? FI_TRANSMIT_COMPLETE
				  : FI_TRANSMIT_COMPLETE | FI_COMPLETION |
					    BRAID_COUNTED | FI_INJECT;
	if (op->kind == BRAID_OP_READ)
		return conn->ep->device->quirks & BRAID_QUIRK_READS_LAG;
	return op->kind <= BRAID_OP_WRITE && op->flags & levels;
}

/* Chooses how an operation goes.  False if it may not start yet. */
static bool start(struct braid_conn *conn, struct braid_op *op,
		  struct chain *chain)
{
	enum braid_op_stage stage = BRAID_OP_READY;

	if (must_wait(conn, op))
		return false;
	if (op->kind == BRAID_OP_SEND && conn->ops->start_send)
		stage = conn->ops->start_send(conn, op);
	else if ((op->kind == BRAID_OP_WRITE || op->kind == BRAID_OP_READ) &&
		 needs_stripes(conn, op))
		stage = may_stripe(conn, op, chain) ? BRAID_OP_STRIPING
						    : BRAID_OP_WAITING;
	if (stage == BRAID_OP_WAITING)
		return false;

	enter(op, stage);
	op->bare = stage != BRAID_OP_READY;
	op->flushes = !op->bare && needs_flush(conn, op);
	conn->compound += braid_op_is_compound(op);
	conn->flushing += op->flushes;
	if (stage == BRAID_OP_STRIPING)
		start_stripes(conn, op);
	return true;
}

/* Whether an operation needs no request: it is settled, or has been refused. */
static BRAID_COLD bool passes(struct braid_conn *conn, struct braid_op *op)
{
	if (op->stage == BRAID_OP_POSTED)
		return true;
	if (op->stale)
		conn->ops->recall(conn, op);
	if (!braid_op_is_refused(op))
		return false;
	braid_conn_schedule(conn, 0);
	conn->compound += op->stage == BRAID_OP_WAITING;
	enter(op, BRAID_OP_POSTED);
	return true;
}

/* Takes the first operation that is not posted as far as it can go. */
static bool advance(struct braid_conn *conn, struct braid_op *op,
		    struct chain *chain)
{
	if (braid_unlikely(op->doubted || op->stage == BRAID_OP_POSTED) &&
	    passes(conn, op))
		return true;
	if (op->stage == BRAID_OP_WAITING && !start(conn, op, chain))
		return false;
	if (op->stage == BRAID_OP_STRIPING) {
		if (op->striped.barrier == BRAID_NO_BARRIER_YET) {
			if (!may_stripe(conn, op, chain))
				return false;
			op->striped.barrier = conn->flush.seq;
		}
		if (!(op->flags & FI_REMOTE_CQ_DATA)) {
			enter(op, BRAID_OP_POSTED);
			return true;
		}
		if (op->waits)
			return false;
		enter(op, BRAID_OP_ANNOUNCING);
	}
	if (op->stage == BRAID_OP_ANNOUNCING) {
		post_chain(conn, chain);
		if (!conn->ops->announce(conn, op))
			return false;
		op->flags |= BRAID_OP_ANNOUNCED;
		enter(op, BRAID_OP_READY);
	}
	return add_request(conn, op, chain);
}

void braid_queue_issue(struct braid_conn *conn)
{
	struct chain chain;

	chain.count = 0;
	conn->chained = 0;
	while (conn->next && braid_conn_is_open(conn) &&
	       advance(conn, conn->next, &chain))
		conn->next = conn->next->next;
	post_chain(conn, &chain);
}

void braid_conn_start_batch(struct braid_conn *conn)
{
	if (!conn->flushing && !conn->in_bursts) {
		braid_conn_schedule(conn, BRAID_WAIT_FLUSH);
		return;
	}
	conn->waits |= BRAID_WAIT_BATCH;
	braid_task_post(conn->ep->worker, &conn->more);
	braid_worker_owe(conn->ep->worker, &conn->owes, true);
}

void braid_conn_submit(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_worker *worker = conn->ep->worker;

	op->seq = 0;
	op->flags |= BRAID_OP_DESCRIBED;
	if (op->finish)
		op->wr.done = braid_op_done_in_full;
	enter(op, BRAID_OP_WAITING);
	braid_conn_append(conn, op);
	if (!conn->next)
		conn->next = op;

	/* A chain that never ends goes out with the next progress. */
	if (!(op->flags & FI_MORE) || worker->automatic || conn->room <= 0 ||
	    ++conn->chained >= CHAIN) {
		braid_conn_schedule(conn, 0);
	} else {
		conn->waits |= BRAID_WAIT_WORK;
		braid_task_post(worker, &conn->more);
		braid_worker_owe(worker, &conn->owes, true);
	}
}

/* `also` is as for braid_conn_ready(). */
static BRAID_INLINE bool may_go_now(const struct braid_conn *conn,
				    const struct braid_op *op,
				    unsigned int also)
{
	return !(conn->waits & ((BRAID_WAIT_PLACED - 1) | also)) &&
	       conn->room > 0 && !op->spare &&
	       !(op->flags & (FI_MORE | FI_FENCE));
}

void braid_conn_submit_send(struct braid_conn *conn, struct braid_op *op)
{
	const struct braid_piece *piece = op->striped.local.pieces;

	if (!may_go_now(conn, op, BRAID_WAIT_BATCH) || needs_flush(conn, op) ||
	    !braid_credit_is_left(conn)) {
		braid_conn_submit(conn, op);
		return;
	}
	op->flags |= BRAID_OP_DESCRIBED;
	if (op->finish)
		op->wr.done = braid_op_done_in_full;
	braid_op_describe(conn, op, IBV_WR_SEND,
			  (struct ibv_sge){ piece->addr, (uint32_t)piece->len,
					    piece->key },
			  op->finish ||
				  op->flags & (FI_COMPLETION | BRAID_COUNTED));
	braid_conn_append(conn, op);
	braid_conn_post(conn, op, piece->len, true);
}

void braid_conn_submit_atomic(struct braid_conn *conn, struct braid_op *op)
{
	if (!may_go_now(conn, op, 0) || op->kind == BRAID_OP_READ) {
		braid_conn_submit(conn, op);
		return;
	}
	op->flags |= BRAID_OP_DESCRIBED;
	op->wr.done = braid_op_done_in_full;
	op->request.send_flags = IBV_SEND_SIGNALED;
	op->sges[0] = (struct ibv_sge){ (uintptr_t)op->data, sizeof(uint64_t),
					op->lkey };
	describe_atomic(op, &op->request);
	braid_conn_append(conn, op);
	braid_conn_post(conn, op, sizeof(uint64_t), false);
}
