/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The work that a connection carries: ordered operations and striped
 * operations. */
#ifndef BRAID_TRANSPORT_OP_H
#define BRAID_TRANSPORT_OP_H

#include "api/mr.h"
#include "api/request.h"
#include "cm/wire.h"

/* Room for an inject behind an RDM header. */
#define BRAID_OP_DATA 256

/* An RDMA READ or WRITE that is cut into stripes and dealt to the lanes. */
struct braid_striped {
	struct braid_span local, remote;
	size_t len; /* no more than either span */
	bool write;

	/* Called once.  After success the bytes are in place at both ends. */
	void (*done)(struct braid_striped *striped,
		     const struct braid_error *error);

	struct braid_list entry;
	struct braid_list redo; /* stripes of a lane that was lost */
	size_t dealt;
	size_t pending; /* requests that have not succeeded yet */
	uint32_t dirty; /* lanes whose writes are not known to be placed */
	enum ibv_wc_status status;
};

enum braid_op_kind {
	BRAID_OP_SEND,
	BRAID_OP_WRITE,
	BRAID_OP_READ,
	BRAID_OP_FETCH_ADD,
	BRAID_OP_SWAP,
};

/* An operation passes these from the top, and leaves out those it can. */
enum braid_op_stage {
	BRAID_OP_WAITING = 1, /* for operations that it must follow */
	BRAID_OP_STRIPING, /* as a striped operation */
	BRAID_OP_ANNOUNCING, /* in the peer's mailbox */
	BRAID_OP_READY, /* for its own request on lane 0 */
	BRAID_OP_POSTED = 0,
};

/*
 * Operations complete in the order of their submission.  One in the buffer pool
 * has zeroes from `finish` to `settles`, and the fast path's callback in `wr`.
 */
struct braid_op {
	struct braid_op *next;
	struct braid_wr wr;
	struct braid_conn *conn;
	uint64_t seq; /* of its request on lane 0 */
	void *context;

	/*
	 * As in a braid_request.  FI_REMOTE_CQ_DATA sends `imm`; FI_FENCE,
	 * FI_MORE and the completion levels are acted on too.
	 */
	uint64_t flags;

	/* If set, called in place of reporting to the endpoint. */
	void (*finish)(struct braid_op *op, const struct braid_error *error);
	enum braid_op_stage stage;
	enum ibv_wc_status status;
	unsigned int waits; /* for a striped operation or a loan */
	bool bare; /* the bytes go another way than its own request */
	bool settles; /* completes only when known to be placed */

	enum braid_op_kind kind;
	uint32_t imm;
	uint32_t lkey; /* of `data` */
	bool spare; /* of the hub's reserve */
	uint64_t compare_add, swap;
	void *user[2];
	struct ibv_mr *regions[BRAID_IOV_LIMIT]; /* where windows can bind */
	struct braid_striped
		striped; /* its spans and length are the operation's */
	_Alignas(16) char data[BRAID_OP_DATA];
};

/* Makes the first `len` bytes of op->data the local side. */
static inline void braid_op_use_data(struct braid_op *op, size_t len)
{
	op->striped.local.count = 0;
	op->striped.len = len;
	braid_span_add(&op->striped.local, (uintptr_t)op->data, len, op->lkey);
}

/* Makes the request's buffers the local side, if the device knows them all. */
static inline bool braid_op_use_regions(struct braid_op *op,
					const struct braid_request *request)
{
	struct braid_span *local = &op->striped.local;

	local->count = 0;
	op->striped.len = request->len;
	for (size_t i = 0; i < request->count; i++) {
		const struct braid_mr *mr = braid_request_mr(request, i);

		if (!request->iov[i].iov_len)
			continue;
		if (!mr || !mr->hw)
			return false;
		op->regions[local->count] = mr->windows ? mr->hw : NULL;
		braid_span_add(local, (uintptr_t)request->iov[i].iov_base,
			       request->iov[i].iov_len,
			       request->flags & FI_READ ? mr->sink_lkey
							: mr->lkey);
	}
	return true;
}

/* Call once the length is set. */
static inline void braid_op_aim(struct braid_op *op, uint64_t addr,
				uint32_t key)
{
	op->striped.remote.pieces[0] =
		(struct braid_piece){ addr, op->striped.len, key };
	op->striped.remote.count = 1;
}

#endif
