/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A loop that has guessed wrong goes back to the head of the deferred requests.
 * Later atomics wait for a loop, and so keep their order.  An atomic read is a
 * READ, because the device's atomics write the word back.
 */
#include "rdm/atomic.h"

#include "rdm/defer.h"
#include "rdm/keys.h"
#include "rdm/word.h"
#include "transport/ctrl.h"
#include "util/iov.h"

/* In an operation's data. */
struct state {
	uint64_t found; /* the device writes it */
	uint64_t guess;
	struct braid_word_op word;
	void *result; /* or NULL */
	uint64_t flags; /* the request's */
	enum braid_access counted; /* of a loop, which counts when it ends */
	bool loops;
};

static struct state *state_of(struct braid_op *op)
{
	return (struct state *)(void *)op->data;
}

static bool key_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(ctrl->conn);

	conn->tainting = false;
	conn->has_taint_key = wc->status == IBV_WC_SUCCESS;
	conn->taint_key = (uint32_t)le64toh(ctrl->word);
	return false;
}

static bool taint_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(ctrl->conn);

	conn->tainting = false;
	if (wc->status == IBV_WC_SUCCESS && !ctrl->word)
		conn->tainted[ctrl->key / 64] |= 1ULL << ctrl->key % 64;
	return false;
}

/* If the target's CPU is in an atomic of its own, this is done again. */
static BRAID_COLD void taint(struct braid_rdm_conn *conn, unsigned int index)
{
	static const struct braid_ctrl_kind ask = { false, key_done };
	static const struct braid_ctrl_kind add = { false, NULL };
	static const struct braid_ctrl_kind check = { false, taint_done };
	struct braid_lane *lane = conn->base.ordered;
	struct braid_ctrl *ctrl;
	struct ibv_sge sge;
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.wr.atomic = { conn->base.cm.remote.addr +
				       braid_taint_offset(index),
			       1, 0, conn->taint_key },
	};

	if (conn->tainting ||
	    !(ctrl = braid_ctrl_get(lane, conn->has_taint_key ? &add : &ask)))
		return;
	if (!conn->has_taint_key) {
		conn->tainting = braid_ctrl_post_read(
			ctrl, BRAID_WORD,
			offsetof(struct braid_directory, taint_key));
		return;
	}
	sge = (struct ibv_sge){ (uintptr_t)&ctrl->word, BRAID_WORD,
				ctrl->lkey };
	if (!braid_ctrl_post(ctrl, &wr) ||
	    !(ctrl = braid_ctrl_get(lane, &check)))
		return;
	ctrl->key = index;
	conn->tainting = braid_ctrl_post_read(
		ctrl, BRAID_WORD, offsetof(struct braid_directory, busy));
}

static bool requeue(struct braid_op *op, struct braid_list *before)
{
	struct state *state = state_of(op);
	size_t len = state->word.len;
	struct braid_atomic atomic = {
		state->word.datatype,
		state->word.op,
		1,
		len,
		{ { { &state->word.compare, len } },
		  braid_op_compares(state->word.op) },
		{ { { state->result, len } }, state->result != NULL },
	};
	bool operand = state->word.op != FI_ATOMIC_READ;
	struct braid_request request = {
		.flags = state->flags | FI_INJECT,
		.iov = &(struct iovec){ &state->word.operand, len },
		.count = operand,
		.len = operand ? len : 0,
		.context = op->context,
		.addr = op->addr,
		.key = op->key,
		.atomic = &atomic,
	};

	return braid_defer_again(braid_rdm_conn_of(op->conn), &request, before);
}

static BRAID_INLINE void count_out(struct braid_op *op)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(op->conn);

	conn->atomics--;
	if (state_of(op)->loops) {
		conn->looping = false;
		braid_rdm_conn_note_debt(conn);
	}
	if (conn->deferred_count)
		braid_conn_schedule(&conn->base, 0);
}

static void try_again(struct braid_op *op)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(op->conn);
	struct braid_error error;

	if (braid_conn_has_failed(op->conn))
		braid_error_format(
			&error, FI_ECANCELED,
			"the connection ended before an atomic operation took effect");
	else if (requeue(op, conn->deferred.next))
		return;
	else
		braid_error_format(&error, FI_ENOMEM,
				   "no memory to repeat an atomic operation");
	braid_ep_sent(op->conn->ep, op->context, state_of(op)->flags, &error);
}

/* Only its answer tells whether a loop's swap took place. */
static BRAID_COLD void fail(struct braid_op *op,
			    const struct braid_error *error)
{
	struct braid_error unknown;

	if (state_of(op)->loops && error->cause == FI_BRAID_CAUSE_RESULT_LOST) {
		braid_error_cause(&unknown, FI_EIO,
				  FI_BRAID_CAUSE_OUTCOME_UNKNOWN, NULL, 0);
		error = &unknown;
	}
	braid_ep_sent(op->conn->ep, op->context, state_of(op)->flags, error);
}

/* Returns whether the loop is over. */
static bool take_guess(struct braid_op *op)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(op->conn);
	const struct state *state = state_of(op);

	conn->guess.addr = op->striped.remote.pieces->addr;
	conn->guess.value = state->found;
	if (!braid_word_is_done(&state->word, state->guess, state->found)) {
		try_again(op);
		return false;
	}
	if (state->found == state->guess)
		conn->guess.value = op->swap;
	if (state->counted)
		braid_key_count_done(conn, op->key, state->counted);
	return true;
}

static void done(struct braid_op *op, const struct braid_error *error)
{
	const struct state *state = state_of(op);

	if (braid_unlikely(error)) {
		fail(op, error);
	} else if (!state->loops || take_guess(op)) {
		if (state->result)
			braid_place(state->result,
				    (const char *)&state->found +
					    state->word.offset,
				    state->word.len);
		braid_ep_sent_fast(op->conn->ep, op->context, state->flags);
	}
	count_out(op);
}

static void recalled(struct braid_op *op, const struct braid_error *error)
{
}

void braid_rdm_recall_atomic(struct braid_op *op, struct braid_list *before)
{
	if (!requeue(op, before))
		return;
	count_out(op);
	op->finish = recalled;
}

/* The one element of a vector, or NULL. */
static BRAID_INLINE void *element(const struct iovec *iov, size_t count)
{
	if (!count)
		return NULL;
	while (braid_unlikely(!iov->iov_len))
		iov++;
	return iov->iov_base;
}

static BRAID_INLINE uint64_t value_of(const void *bytes, size_t len)
{
	uint64_t value = 0;

	if (bytes && len == sizeof(uint64_t))
		memcpy(&value, bytes, sizeof(uint64_t));
	else if (bytes)
		memcpy(&value, bytes, sizeof(uint32_t));
	return value;
}

static BRAID_INLINE enum braid_access access_of(
	const struct braid_request *request)
{
	if (!(request->flags & FI_READ))
		return BRAID_ACCESS_WRITE;
	return request->atomic->op == FI_ATOMIC_READ ? BRAID_ACCESS_READ
						     : BRAID_ACCESS_BOTH;
}

static BRAID_INLINE ssize_t post(struct braid_rdm_conn *conn,
				 const struct braid_request *request,
				 struct braid_key *key, uint64_t iova)
{
	const struct braid_atomic *atomic = request->atomic;
	struct braid_op *op = braid_conn_get_op(&conn->base);
	bool reads = atomic->op == FI_ATOMIC_READ;
	struct braid_word_step step = { 0 };
	struct state *state;

	if (!op)
		return -FI_EAGAIN;
	state = state_of(op);
	state->word = (struct braid_word_op){
		atomic->datatype,
		atomic->op,
		reads ? 0 : iova % BRAID_WORD,
		atomic->size,
		value_of(element(request->iov, request->count), atomic->size),
		value_of(element(atomic->compare.iov, atomic->compare.count),
			 atomic->size),
	};
	iova -= state->word.offset;
	state->result = element(atomic->result.iov, atomic->result.count);
	state->flags = request->flags;
	state->loops = !reads && braid_word_loops(&state->word);
	state->guess = conn->guess.addr == iova ? conn->guess.value : 0;
	if (!reads)
		step = braid_word_plan(&state->word, state->guess);

	op->kind = reads       ? BRAID_OP_READ
		   : step.adds ? BRAID_OP_FETCH_ADD
			       : BRAID_OP_SWAP;
	op->compare_add = step.compare_add;
	op->swap = step.swap;
	op->context = request->context;
	op->flags =
		request->flags & (FI_ATOMIC | FI_READ | FI_INJECT | FI_MORE);

	/* A READ may be carried out late, or again, or be refused half way. */
	if (conn->has_read && !reads)
		op->flags |= FI_FENCE;
	conn->has_read = reads;
	op->finish = done;
	braid_op_use_data(op, reads ? atomic->size : BRAID_WORD);
	braid_op_aim(op, iova,
		     key ? key->listing.rkey : (uint32_t)request->key);
	state->counted = braid_key_counts(key, access_of(request));
	braid_key_use(conn, key, op, request,
		      state->loops ? BRAID_ACCESS_NONE : state->counted);
	conn->atomics++;
	if (state->loops) {
		op->flags |= FI_READ;
		conn->looping = true;
		braid_rdm_conn_note_debt(conn);
	}
	braid_conn_submit_atomic(&conn->base, op);
	return 0;
}

static BRAID_INLINE bool suits(const struct braid_rdm_conn *conn,
			       const struct braid_request *request)
{
	uint16_t features = conn->base.cm.remote.features;
	size_t size = request->atomic->size;

	return features & BRAID_FEATURE_ATOMICS && conn->base.cm.resumes &&
	       !(request->flags & FI_REMOTE_CQ_DATA) &&
	       request->atomic->count == 1 &&
	       (size == BRAID_WORD ||
		(size == sizeof(uint32_t) &&
		 (features & BRAID_FEATURE_NARROW ||
		  request->atomic->op == FI_ATOMIC_READ)));
}

static BRAID_INLINE bool takes_atomics(const struct braid_key *key,
				       uint64_t iova)
{
	return key->listing.flags & BRAID_LISTED_ATOMIC &&
	       braid_within(iova / BRAID_WORD * BRAID_WORD, BRAID_WORD,
			    key->listing.iova, key->listing.len);
}

ssize_t braid_rdm_hw_atomic(struct braid_rdm_conn *conn,
			    const struct braid_request *request)
{
	bool reads = request->atomic->op == FI_ATOMIC_READ;
	size_t size = request->atomic->size;
	struct braid_key *key = NULL;
	uint64_t iova = request->addr;
	unsigned int index;
	ssize_t ret;

	if (!conn->rdm->ep.domain->posts_atomics)
		return -FI_ENOKEY;
	if (conn->base.state == BRAID_CONN_CONNECTING)
		return BRAID_RDM_LATER;
	if (!braid_conn_is_up(&conn->base) || !suits(conn, request))
		return -FI_ENOKEY;
	if (conn->awaiting_rma || conn->looping)
		return BRAID_RDM_LATER;
	if (conn->base.cm.remote.features & BRAID_FEATURE_DIRECTORY) {
		ret = braid_key_resolve(conn, request, access_of(request), size,
					&key);
		if (ret)
			return ret;
		if (!key)
			return -FI_ENOKEY;
		iova = braid_key_iova(key, request->addr);
		if (!reads && !takes_atomics(key, iova))
			return -FI_ENOKEY;
	} else if (!braid_key_is_hardware(request->key) ||
		   (conn->keys.count &&
		    braid_key_was_refused(conn, request->key))) {
		return -FI_ENOKEY;
	}
	if (iova & (size - 1))
		return -FI_ENOKEY;
	index = braid_taint_of(iova);
	if (reads || conn->tainted[index / 64] >> index % 64 & 1)
		return post(conn, request, key, iova);
	taint(conn, index);
	return BRAID_RDM_LATER;
}
