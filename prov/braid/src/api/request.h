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

/* In a transmit's flags, in a bit that libfabric leaves free. */
#define BRAID_COUNTED (1ULL << 7)

/* A local buffer is device memory.  No call can bring FI_COLLECTIVE's bit. */
#define BRAID_ON_DEVICE (1ULL << 6)

/* Flags that are not acted on, and that it would be wrong to ignore. */
#define BRAID_NEVER_OFFERED (FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE)

/* Flags of a call that mean something; others, such as FI_RECV, are dropped. */
#define BRAID_TRANSMIT_FLAGS                                                   \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_FENCE | FI_REMOTE_CQ_DATA |  \
	 BRAID_LEVEL_FLAGS | BRAID_NEVER_OFFERED)
#define BRAID_RECEIVE_FLAGS                                                    \
	(FI_COMPLETION | FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD |     \
	 FI_TRIGGER)

struct braid_vector {
	struct iovec iov[BRAID_IOV_LIMIT];
	size_t count;
};

struct braid_atomic {
	enum fi_datatype datatype;
	enum fi_op op;
	size_t count, size; /* elements and bytes at the target */
	struct braid_vector compare, result;
};

struct braid_request {
	uint64_t kind; /* a constant in each call form, and so free to test */
	uint64_t flags; /* the kind too; FI_COMPLETION if success is reported */
	bool brief; /* also a constant: see api/forms.h */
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

static BRAID_INLINE struct braid_mr *braid_request_mr(
	const struct braid_request *request, size_t i)
{
	return request->desc ? request->desc[i] : NULL;
}

/* Instances of the call forms (api/forms.h). */
struct braid_calls {
	struct fi_ops_msg msg;
	struct fi_ops_tagged tagged;
	struct fi_ops_rma rma;
};

enum braid_instance {
	BRAID_INSTANCE_FULL, /* for a mutex */
	BRAID_INSTANCE_BRIEF, /* for a biased lock */
	BRAID_INSTANCE_HMEM,
	BRAID_INSTANCES
};

extern struct fi_ops_atomic braid_atomic_ops;

/* Where a call's flags come from. */
enum braid_call {
	BRAID_CALL_DEFAULT, /* the endpoint's op_flags */
	BRAID_CALL_INJECT, /* none, and no completion */
	BRAID_CALL_FLAGS, /* its own */
	BRAID_CALLS
};

/* Checks and starts a request, then leaves the worker, which was entered. */
ssize_t braid_request_post(struct braid_ep *ep, struct braid_request *request);

/*
 * For endpoints with FI_HMEM.  Posts a request that names device memory, with
 * `*ret` as the call's result, and returns false for any other.
 */
bool braid_request_post_device(struct braid_ep *ep, enum braid_call call,
			       struct braid_request *request, ssize_t *ret);

#endif
