/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Every data transfer call becomes one of these, checked, so that an endpoint
 * type has two entry points rather than forty.  It lives until the call
 * returns.
 */
#ifndef BRAID_API_REQUEST_H
#define BRAID_API_REQUEST_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "api/type.h"

/* The flags that say what an operation is, as its completion repeats them. */
#define BRAID_CLASS_FLAGS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define BRAID_KIND_FLAGS                                                       \
	(BRAID_CLASS_FLAGS | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

#define BRAID_LEVEL_FLAGS                                                      \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE |    \
	 FI_MATCH_COMPLETE)

struct braid_vector {
	struct iovec iov[BRAID_IOV_LIMIT];
	size_t count;
};

struct braid_atomic {
	enum fi_datatype datatype;
	enum fi_op op;
	size_t size; /* bytes at the target */
	struct braid_vector compare, result;
};

struct braid_request {
	uint64_t flags; /* FI_COMPLETION exactly if success makes an entry */
	const struct iovec *iov;
	void **desc; /* may be NULL, as may each element */
	size_t count;
	size_t len; /* of iov */
	fi_addr_t peer;
	void *context;
	uint64_t data;
	union {
		struct {
			uint64_t tag, ignore;
		};
		struct {
			uint64_t addr, key;
		};
	};
	const struct braid_atomic *atomic;
};

static inline struct braid_mr *braid_request_mr(
	const struct braid_request *request, size_t i)
{
	return request->desc ? request->desc[i] : NULL;
}

/* Tables that serve any endpoint.  A type may put faster calls in front. */
extern struct fi_ops_msg braid_msg_ops;
extern struct fi_ops_tagged braid_tagged_ops;
extern struct fi_ops_rma braid_rma_ops;
extern struct fi_ops_atomic braid_atomic_ops;

/* Where a call's flags come from. */
enum braid_call {
	BRAID_CALL_DEFAULT, /* the endpoint's op_flags */
	BRAID_CALL_INJECT, /* none, and no completion */
	BRAID_CALL_FLAGS, /* its own */
};

/*
 * Completes, checks and starts a request whose flags hold only its kind and
 * FI_REMOTE_CQ_DATA.  Enters the worker itself.
 */
ssize_t braid_request_post(struct fid_ep *fid, struct braid_request *request,
			   enum braid_call call, uint64_t flags);

/* The same, for a request that is given member by member. */
#define BRAID_POST(ep, call, call_flags, ...)                                  \
	braid_request_post(ep, &(struct braid_request){ __VA_ARGS__ }, call,   \
			   call_flags)
#define BRAID_BUFFER(buf, len)                                                 \
	.iov = &(struct iovec){ (void *)(buf), len }, .count = 1
#define BRAID_VECTOR(iov_, desc_, count_)                                      \
	.iov = (iov_), .desc = (desc_), .count = (count_)

#endif
