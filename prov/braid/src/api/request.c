/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The checks that every data transfer passes. */
#include "api/request.h"

#include "api/ep.h"
#include "util/iov.h"

/* Flags that are not acted on, and that it would be wrong to ignore. */
#define NEVER_OFFERED (FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE)

/* Flags of a call that mean something; others, such as FI_RECV, are dropped. */
#define TRANSMIT_FLAGS                                                         \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_FENCE | FI_REMOTE_CQ_DATA |  \
	 BRAID_LEVEL_FLAGS | NEVER_OFFERED)
#define RECEIVE_FLAGS                                                          \
	(FI_COMPLETION | FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD |     \
	 FI_TRIGGER)

static uint64_t transmit_flags(const struct braid_ep *ep,
			       const struct braid_request *request,
			       enum braid_call call, uint64_t flags)
{
	bool counted = request->flags & FI_SEND
			       ? ep->cntrs[BRAID_COUNT_SEND] != NULL
			       : ep->tx.counted;

	/* Only a counter can tell how far an inject has got. */
	if (call == BRAID_CALL_INJECT)
		return FI_INJECT |
		       (counted ? ep->tx.op_flags & BRAID_LEVEL_FLAGS : 0);
	if (call == BRAID_CALL_DEFAULT)
		flags = ep->tx.op_flags & ~FI_REMOTE_CQ_DATA;
	flags = (flags | ep->tx.always) & TRANSMIT_FLAGS;
	return ep->tx.cq ? flags : flags & ~FI_COMPLETION;
}

static uint64_t receive_flags(const struct braid_ep *ep,
			      const struct braid_request *request,
			      enum braid_call call, uint64_t flags)
{
	if (call == BRAID_CALL_DEFAULT)
		flags = ep->rx.op_flags &
			(request->flags & FI_MSG ? FI_COMPLETION | FI_MULTI_RECV
						 : FI_COMPLETION);
	return flags & RECEIVE_FLAGS;
}

static int check(const struct braid_ep *ep, struct braid_request *request)
{
	bool receive = request->flags & FI_RECV;
	size_t limit = receive ? ep->rx.iov_limit : ep->tx.iov_limit;
	uint64_t refused =
		request->flags & (ep->ops->refused_flags | NEVER_OFFERED);

	if (!ep->enabled)
		return braid_refuse(FI_EOPBADSTATE,
				    "the endpoint is not enabled");
	if (request->flags & BRAID_CLASS_FLAGS & ~ep->ops->classes ||
	    (!receive && !ep->ops->transmit))
		return braid_refuse(FI_EOPNOTSUPP,
				    "a %s endpoint has no such operation",
				    ep->type->name);
	if (refused)
		return braid_refuse(
			FI_EBADFLAGS,
			"a %s endpoint does not take the flags %#llx",
			ep->type->name, (unsigned long long)refused);
	if (request->count > limit || (request->count && !request->iov))
		return braid_refuse(
			FI_EINVAL,
			"the vector is NULL, or its %zu elements are over the limit of %zu",
			request->count, limit);
	request->len = braid_iov_len(request->iov, request->count);
	if (receive)
		return 0;
	if (request->flags & FI_RMA && request->flags & FI_READ)
		request->flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	limit = request->flags & FI_INJECT
			? braid_min(BRAID_INJECT_SIZE, ep->max_size)
			: ep->max_size;
	if (request->len > limit)
		return braid_refuse(FI_EMSGSIZE,
				    "%zu bytes are over the limit of %zu",
				    request->len, limit);
	for (size_t i = 0; i < request->count; i++)
		if (!request->iov[i].iov_base && request->iov[i].iov_len)
			return braid_refuse(FI_EINVAL,
					    "a buffer of %zu bytes is NULL",
					    request->iov[i].iov_len);
	return 0;
}

/*
 * A full queue is reaped here, since a program that only injects has no reason
 * to read a CQ; but not for one that lets its completions pile up.
 */
static ssize_t transmit(struct braid_ep *ep,
			const struct braid_request *request)
{
	ssize_t ret = ep->ops->transmit(ep, request);

	if (ret != -FI_EAGAIN ||
	    (ep->tx.cq && ep->tx.cq->backlog >= ep->tx.size))
		return ret;
	braid_worker_run(ep->worker);
	braid_worker_progress(ep->worker);
	return ep->ops->transmit(ep, request);
}

ssize_t braid_request_post(struct fid_ep *fid, struct braid_request *request,
			   enum braid_call call, uint64_t flags)
{
	struct braid_ep *ep = braid_ep_of(fid);
	bool receive = request->flags & FI_RECV;
	ssize_t ret;

	braid_worker_enter(ep->worker);
	request->flags |= receive ? receive_flags(ep, request, call, flags)
				  : transmit_flags(ep, request, call, flags);
	ret = check(ep, request);
	if (!ret)
		ret = receive ? ep->ops->receive(ep, request)
			      : transmit(ep, request);
	braid_worker_leave(ep->worker);
	return ret;
}
