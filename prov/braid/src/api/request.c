/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The checks that every data transfer passes. */
#include "api/request.h"

#include "api/hmem.h"
#include "util/iov.h"

static int check(const struct braid_ep *ep, struct braid_request *request)
{
	bool receive = request->flags & FI_RECV;
	size_t limit = receive ? ep->rx.iov_limit : ep->tx.iov_limit;
	uint64_t refused =
		request->flags & (ep->ops->refused_flags | BRAID_NEVER_OFFERED);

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
	if (receive) {
		request->peer = braid_peers_sender(&ep->peers, request->peer);
		return 0;
	}
	limit = request->flags & FI_INJECT
			? braid_min(ep->inject_size, ep->max_size)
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
	    braid_cq_backlog(ep->tx.fast_cq) >= ep->tx.size)
		return ret;
	braid_worker_run(ep->worker);
	braid_worker_progress(ep->worker);
	return ep->ops->transmit(ep, request);
}

ssize_t braid_request_post(struct braid_ep *ep, struct braid_request *request)
{
	ssize_t ret = check(ep, request);

	if (!ret)
		ret = request->flags & FI_RECV ? ep->ops->receive(ep, request)
					       : transmit(ep, request);
	braid_worker_leave(ep->worker);
	if (braid_unlikely(ret == -FI_EAGAIN))
		braid_worker_polled(ep->worker, true);
	return ret;
}

bool braid_request_post_device(struct braid_ep *ep, enum braid_call call,
			       struct braid_request *request, ssize_t *ret)
{
	size_t i = 0;

	while (i < braid_min(request->count, BRAID_IOV_LIMIT) &&
	       !braid_request_mr(request, i))
		i++;
	if (i == request->count)
		return false;
	braid_worker_enter(ep->worker);
	if (!braid_hmem_is_named(ep, request)) {
		braid_worker_leave(ep->worker);
		return false;
	}
	request->flags =
		braid_ep_flags(ep, request->kind, call, request->flags) |
		BRAID_ON_DEVICE;
	*ret = braid_hmem_check(ep, request);
	if (*ret)
		braid_worker_leave(ep->worker);
	else
		*ret = braid_request_post(ep, request);
	return true;
}
