/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a connection carries: ordered operations and striped transfers. */
#ifndef BRAID_TRANSPORT_OP_H
#define BRAID_TRANSPORT_OP_H

#include "api/mr.h"
#include "api/request.h"
#include "util/fsm.h"

/* Room for an inject behind an RDM header. */
#define BRAID_OP_DATA 256

/* A flush or a time-out says nothing of the request that got it. */
static inline bool braid_blames_request(enum ibv_wc_status status)
{
	return status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR &&
	       status != IBV_WC_RETRY_EXC_ERR;
}

/* An RDMA READ or WRITE that is cut into stripes and scheduled on the lanes. */
struct braid_striped {
	struct braid_span local, remote;
	size_t len; /* no more than either span */
	bool write;
	bool fails_alone; /* if it is refused, the connection can go on */

	/* Called once.  After success the bytes are in place at both ends. */
	void (*done)(struct braid_striped *striped,
		     const struct braid_error *error);

	struct braid_list entry;
	struct braid_list redo; /* stripes of a lane that was lost */
	uint64_t barrier; /* the flush that side lanes must wait for, or 0 */
	size_t lead; /* bytes that went on the ordered lane without waiting */
	size_t scheduled; /* bytes that have been made into stripes */
	size_t pending; /* requests that have not succeeded yet */
	uint32_t dirty; /* lanes whose writes are not known to be placed */
	enum ibv_wc_status status;
};

/* The barrier of a transfer that must follow a flush that is not posted yet. */
#define BRAID_NO_BARRIER_YET UINT64_MAX

/* In an operation's flags, in bits that libfabric leaves free. */
#define BRAID_OP_DESCRIBED (1ULL << 14) /* it has its kind and its spans */
#define BRAID_OP_ANNOUNCED (1ULL << 15) /* MSG has sent its RTS before */
#define BRAID_OP_TIED (1ULL << 22) /* if it fails, so does the next */
#define BRAID_OP_BY_KEY (1ULL << 23) /* if refused, its key may be stale */
#define BRAID_OP_FLAGS                                                         \
	(BRAID_OP_DESCRIBED | BRAID_OP_ANNOUNCED | BRAID_OP_TIED |             \
	 BRAID_OP_BY_KEY)

enum braid_op_kind {
	BRAID_OP_SEND,
	BRAID_OP_WRITE,
	BRAID_OP_READ,
	BRAID_OP_FETCH_ADD,
	BRAID_OP_SWAP,
};

enum braid_op_stage {
	BRAID_OP_POSTED, /* or in its pool */
	BRAID_OP_WAITING, /* for the operations that it must follow */
	BRAID_OP_STRIPING,
	BRAID_OP_ANNOUNCING, /* MSG is sending its RTS */
	BRAID_OP_READY, /* for its own request on the ordered lane */
};

/*
 * Operations complete in the order of their submission.  While one is in its
 * pool, the members from `finish` to `strikes` are zero.  It keeps its request,
 * and any bytes that the application may reuse, until it completes.
 */
struct braid_op {
	struct braid_op *next;
	struct braid_wr wr;
	struct braid_conn *conn;
	uint64_t seq; /* of its request on the ordered lane */
	uint64_t psn; /* the packets that the lane had been given before that */
	void *context;

	/*
	 * As in a braid_request.  FI_REMOTE_CQ_DATA sends `imm`; FI_FENCE,
	 * FI_MORE and the completion levels are acted on too.  With none of
	 * BRAID_CLASS_FLAGS it is the provider's own, and reports no failure.
	 */
	uint64_t flags;
	struct ibv_send_wr request;
	struct ibv_sge sges[BRAID_IOV_LIMIT];

	/* If set, called in place of reporting to the endpoint. */
	void (*finish)(struct braid_op *op, const struct braid_error *error);
	enum braid_op_stage stage;
	enum ibv_wc_status status;
	unsigned int waits; /* for its stripes, or for the peer to pull */
	bool bare; /* its bytes go another way than in its own request */
	bool flushes; /* it completes only behind a flush */
	enum fi_braid_cause loss; /* why a replay has failed it */
	bool doubted; /* a request of its own has failed */
	bool stale; /* with BRAID_OP_BY_KEY: the peer's device has refused it */
	uint8_t strikes; /* for braid_lane_blame() */

	enum braid_op_kind kind;
	uint32_t imm;
	uint32_t lkey; /* of `data` */
	uint32_t
		slot_offset; /* MSG: where its RTS goes in the peer's mailbox */
	bool spare; /* it is from the reserve */
	uint8_t counted; /* with BRAID_OP_BY_KEY: how a COUNT tells of it */
	uint64_t compare_add, swap;
	uint64_t key, addr; /* the application's, with BRAID_OP_BY_KEY */
	void *user[2];
	struct ibv_mr *regions[BRAID_IOV_LIMIT]; /* where windows can bind */
	struct braid_striped striped; /* has the spans and the length */
	_Alignas(16) char data[BRAID_OP_DATA];
};

/* Whether a started operation keeps its connection from being ready. */
static inline bool braid_op_is_compound(const struct braid_op *op)
{
	return op->stage != BRAID_OP_WAITING &&
	       (op->bare || op->spare || op->doubted);
}

/* Whether it has failed for a reason that no replay would mend. */
static inline bool braid_op_is_refused(const struct braid_op *op)
{
	return op->loss || braid_blames_request(op->status);
}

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

/* Sets the remote side.  The length must be set already. */
static inline void braid_op_aim(struct braid_op *op, uint64_t addr,
				uint32_t key)
{
	op->striped.remote.pieces[0] =
		(struct braid_piece){ addr, op->striped.len, key };
	op->striped.remote.count = 1;
}

#endif
