/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The call forms of fi_msg(3), fi_tagged(3) and fi_rma(3), as a template.  An
 * endpoint type includes it once, and defines the functions below.  Each form
 * has two instances of its body, from which the compiler removes all that the
 * form rules out.
 *
 * The *brief* one is for one buffer, a biased lock and the usual flags, which
 * are then constants.  A body declines a brief request that would make it call
 * anything but the driver, so that instance saves few registers.  The full
 * instance comes next, and braid_request_post() last.  On an endpoint with
 * FI_HMEM, a request that names device memory is taken out before all of them.
 */
#ifndef BRAID_API_FORMS_H
#define BRAID_API_FORMS_H

#include "api/ep.h"
#include "util/iov.h"

/*
 * These start a request that can go at once, or change nothing and return
 * false.  They see no flag that the endpoint has declined, no empty or bad
 * vector, and no inject that is too long.  `*ret` is the call's result, and 0
 * unless the device refuses a receive.
 *
 * The third gives the longest transmit of a kind that may be brief.
 */
static BRAID_INLINE bool try_transmit(struct braid_ep *ep,
				      const struct braid_request *request);
static BRAID_INLINE bool try_receive(struct braid_ep *ep,
				     const struct braid_request *request,
				     ssize_t *ret);
static BRAID_INLINE size_t brief_limit(uint64_t kind);

static BRAID_INLINE bool is_sound(const struct iovec *iov)
{
	return iov->iov_base || !iov->iov_len;
}

/* Sets the length, unless the vector needs the checks that name its fault. */
static BRAID_INLINE bool measure(struct braid_request *request, size_t limit)
{
	if (!request->iov ||
	    (request->count != 1 && request->count - 1 >= limit))
		return false;
	request->len = request->iov->iov_len;
	for (size_t i = 1; i < request->count; i++)
		if (!is_sound(&request->iov[i]) ||
		    __builtin_add_overflow(request->len,
					   request->iov[i].iov_len,
					   &request->len))
			return false;
	return is_sound(request->iov);
}

static BRAID_INLINE bool try_start(struct braid_ep *ep,
				   struct braid_request *request, ssize_t *ret)
{
	const struct braid_half *half =
		request->kind & FI_RECV ? &ep->rx : &ep->tx;

	if (request->flags & half->declined ||
	    !measure(request, half->iov_limit))
		return false;
	if (request->kind & FI_RECV)
		return try_receive(ep, request, ret);
	return (!(request->flags & FI_INJECT) ||
		request->len <= ep->inject_size) &&
	       try_transmit(ep, request);
}

static BRAID_INLINE bool try_brief(struct braid_ep *ep,
				   struct braid_request *request,
				   uint64_t flags, ssize_t *ret)
{
	request->brief = true;
	request->flags = request->kind | flags;
	if (request->kind & FI_RECV)
		return try_receive(ep, request, ret);
	return (!(flags & FI_INJECT) || request->len <= BRAID_INJECT_SIZE) &&
	       try_transmit(ep, request);
}

static BRAID_INLINE bool post_brief(struct fid_ep *fid, enum braid_call call,
				    struct braid_request *request, ssize_t *ret)
{
	struct braid_ep *ep = braid_ep_of(fid);
	enum braid_counted counted = braid_counted_as(request->kind);
	enum braid_usage usage = (enum braid_usage)call;
	enum braid_usage flushed = call == BRAID_CALL_INJECT
					   ? BRAID_USAGE_COUNTED
					   : BRAID_USAGE_DELIVERED;
	uint64_t data = request->kind & (FI_RECV | FI_READ)
				? 0
				: request->flags & FI_REMOTE_CQ_DATA;
	struct braid_bias *bias;
	bool started = false;

	if (request->count != 1 || !measure(request, 1) ||
	    (!(request->kind & FI_RECV) &&
	     request->len > brief_limit(request->kind)) ||
	    !(bias = braid_lock_try(&ep->worker->lock)))
		return false;
	if (call == BRAID_CALL_FLAGS &&
	    ((request->flags | ep->implied[counted][call]) &
	     ~FI_REMOTE_CQ_DATA) != FI_COMPLETION)
		return false;
	if (braid_likely(ep->usual & braid_usual_bit(counted, usage)))
		started = try_brief(ep, request,
				    data | braid_usage_flags(usage), ret);
	else if (request->kind & FI_WRITE && call != BRAID_CALL_FLAGS &&
		 ep->usual & braid_usual_bit(counted, flushed))
		started = try_brief(ep, request,
				    data | braid_usage_flags(flushed), ret);
	if (braid_likely(started))
		braid_bias_exit(bias);
	return started;
}

/* If this returns false, the worker stays entered for post_checked(). */
static BRAID_INLINE bool post_full(struct fid_ep *fid, enum braid_call call,
				   struct braid_request *request, ssize_t *ret)
{
	struct braid_ep *ep = braid_ep_of(fid);

	braid_worker_enter(ep->worker);
	request->flags =
		braid_ep_flags(ep, request->kind, call, request->flags);
	if (braid_unlikely(!try_start(ep, request, ret)))
		return false;

	/* Taking a message, or a flush, may have given a connection work. */
	if (request->kind & (FI_RECV | FI_WRITE))
		braid_worker_run(ep->worker);
	braid_lock_leave(&ep->worker->lock);
	return true;
}

static ssize_t post_checked(struct fid_ep *fid, enum braid_call call,
			    struct braid_request *request)
{
	struct braid_ep *ep = braid_ep_of(fid);

	request->flags =
		braid_ep_flags(ep, request->kind, call, request->flags);
	return braid_request_post(ep, request);
}

static BRAID_INLINE const char *fault_of(const struct fi_msg_rma *msg)
{
	if (!msg || !msg->rma_iov || msg->rma_iov_count != 1)
		return "an RMA message names exactly one remote buffer";
	if (msg->msg_iov && msg->iov_count <= BRAID_IOV_LIMIT &&
	    braid_iov_len(msg->msg_iov, msg->iov_count) > msg->rma_iov->len)
		return "the local buffers are longer than the remote one";
	return NULL;
}

static BRAID_COLD ssize_t refuse_call(const char *fault)
{
	return braid_refuse(FI_EINVAL, "%s", fault);
}

/* clang-format off */
/*
 * A form's name, parameters after the endpoint, their names, its fault if they
 * make no request, its call, and the request's members.  Each instance has a
 * request of its own, so that the first two can stay in registers.
 */
#define DEFINE(name, parameters, names, fault, call, ...)                      \
	static BRAID_NOINLINE ssize_t name##_full(struct fid_ep *fid,          \
						  UNWRAP parameters)           \
	{                                                                      \
		ssize_t ret = 0;                                               \
		if (braid_unlikely(fault))                                     \
			return refuse_call(fault);                             \
		if (post_full(fid, call, REQUEST(__VA_ARGS__), &ret))          \
			return ret;                                            \
		return post_checked(fid, call, REQUEST(__VA_ARGS__));          \
	}                                                                      \
	static BRAID_NOINLINE ssize_t name(struct fid_ep *fid,                 \
					   UNWRAP parameters)                  \
	{                                                                      \
		ssize_t ret = 0;                                               \
		if (!(fault) &&                                                \
		    post_brief(fid, call, REQUEST(__VA_ARGS__), &ret))         \
			return ret;                                            \
		return name##_full(fid, UNWRAP names);                         \
	}                                                                      \
	static ssize_t name##_hmem(struct fid_ep *fid, UNWRAP parameters)      \
	{                                                                      \
		ssize_t ret = 0;                                               \
		if (!(fault) &&                                                \
		    braid_request_post_device(braid_ep_of(fid), call,          \
					      REQUEST(__VA_ARGS__), &ret))     \
			return ret;                                            \
		return name(fid, UNWRAP names);                                \
	}
#define FORM(name, parameters, names, call, ...)                               \
	DEFINE(name, parameters, names, NO_FAULT, BRAID_CALL_##call,           \
	       __VA_ARGS__)
#define MSG_FORM(name, type, fault, ...)                                       \
	DEFINE(name, (const struct type *msg, uint64_t flags), (msg, flags),   \
	       fault, BRAID_CALL_FLAGS, __VA_ARGS__, .flags = flags,           \
	       .iov = msg->msg_iov, .desc = msg->desc, .count = msg->iov_count,\
	       .peer = msg->addr, .data = msg->data, .context = msg->context)
#define REQUEST(...) &(struct braid_request){ __VA_ARGS__ }
#define NO_FAULT ((const char *)NULL)
#define UNWRAP(...) __VA_ARGS__
#define IF_NULL (msg ? NULL : "the message is NULL")

#define BYTES .iov = &(struct iovec){ (void *)buf, len }, .count = 1,          \
	.peer = peer
#define BUFFER BYTES, .desc = &(void *){ desc }, .context = context
#define VECTOR .iov = iov, .desc = desc, .count = count,                       \
	.peer = peer, .context = context
#define DATA .flags = FI_REMOTE_CQ_DATA, .data = data
#define REMOTE .addr = addr, .key = key

FORM(msg_recv, (void *buf, size_t len, void *desc, fi_addr_t peer,
     void *context),
     (buf, len, desc, peer, context), DEFAULT, FI_MSG | FI_RECV, BUFFER)
FORM(msg_recvv, (const struct iovec *iov, void **desc, size_t count,
     fi_addr_t peer, void *context),
     (iov, desc, count, peer, context), DEFAULT, FI_MSG | FI_RECV, VECTOR)
MSG_FORM(msg_recvmsg, fi_msg, IF_NULL, FI_MSG | FI_RECV)
FORM(msg_send, (const void *buf, size_t len, void *desc, fi_addr_t peer,
     void *context),
     (buf, len, desc, peer, context), DEFAULT, FI_MSG | FI_SEND, BUFFER)
FORM(msg_sendv, (const struct iovec *iov, void **desc, size_t count,
     fi_addr_t peer, void *context),
     (iov, desc, count, peer, context), DEFAULT, FI_MSG | FI_SEND, VECTOR)
MSG_FORM(msg_sendmsg, fi_msg, IF_NULL, FI_MSG | FI_SEND)
FORM(msg_inject, (const void *buf, size_t len, fi_addr_t peer),
     (buf, len, peer), INJECT, FI_MSG | FI_SEND, BYTES)
FORM(msg_senddata, (const void *buf, size_t len, void *desc, uint64_t data,
     fi_addr_t peer, void *context),
     (buf, len, desc, data, peer, context),
     DEFAULT, FI_MSG | FI_SEND, BUFFER, DATA)
FORM(msg_injectdata, (const void *buf, size_t len, uint64_t data,
     fi_addr_t peer),
     (buf, len, data, peer), INJECT, FI_MSG | FI_SEND, BYTES, DATA)

FORM(tagged_recv, (void *buf, size_t len, void *desc, fi_addr_t peer,
     uint64_t tag, uint64_t ignore, void *context),
     (buf, len, desc, peer, tag, ignore, context),
     DEFAULT, FI_TAGGED | FI_RECV, BUFFER, .tag = tag, .ignore = ignore)
FORM(tagged_recvv, (const struct iovec *iov, void **desc, size_t count,
     fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context),
     (iov, desc, count, peer, tag, ignore, context),
     DEFAULT, FI_TAGGED | FI_RECV, VECTOR, .tag = tag, .ignore = ignore)
MSG_FORM(tagged_recvmsg, fi_msg_tagged, IF_NULL, FI_TAGGED | FI_RECV,
	 .tag = msg->tag, .ignore = msg->ignore)
FORM(tagged_send, (const void *buf, size_t len, void *desc, fi_addr_t peer,
     uint64_t tag, void *context),
     (buf, len, desc, peer, tag, context),
     DEFAULT, FI_TAGGED | FI_SEND, BUFFER, .tag = tag)
FORM(tagged_sendv, (const struct iovec *iov, void **desc, size_t count,
     fi_addr_t peer, uint64_t tag, void *context),
     (iov, desc, count, peer, tag, context),
     DEFAULT, FI_TAGGED | FI_SEND, VECTOR, .tag = tag)
MSG_FORM(tagged_sendmsg, fi_msg_tagged, IF_NULL, FI_TAGGED | FI_SEND,
	 .tag = msg->tag)
FORM(tagged_inject, (const void *buf, size_t len, fi_addr_t peer, uint64_t tag),
     (buf, len, peer, tag), INJECT, FI_TAGGED | FI_SEND, BYTES, .tag = tag)
FORM(tagged_senddata, (const void *buf, size_t len, void *desc, uint64_t data,
     fi_addr_t peer, uint64_t tag, void *context),
     (buf, len, desc, data, peer, tag, context),
     DEFAULT, FI_TAGGED | FI_SEND, BUFFER, DATA, .tag = tag)
FORM(tagged_injectdata, (const void *buf, size_t len, uint64_t data,
     fi_addr_t peer, uint64_t tag),
     (buf, len, data, peer, tag),
     INJECT, FI_TAGGED | FI_SEND, BYTES, DATA, .tag = tag)

FORM(rma_read, (void *buf, size_t len, void *desc, fi_addr_t peer,
     uint64_t addr, uint64_t key, void *context),
     (buf, len, desc, peer, addr, key, context),
     DEFAULT, FI_RMA | FI_READ, BUFFER, REMOTE)
FORM(rma_readv, (const struct iovec *iov, void **desc, size_t count,
     fi_addr_t peer, uint64_t addr, uint64_t key, void *context),
     (iov, desc, count, peer, addr, key, context),
     DEFAULT, FI_RMA | FI_READ, VECTOR, REMOTE)
MSG_FORM(rma_readmsg, fi_msg_rma, fault_of(msg), FI_RMA | FI_READ,
	 .addr = msg->rma_iov->addr, .key = msg->rma_iov->key)
FORM(rma_write, (const void *buf, size_t len, void *desc, fi_addr_t peer,
     uint64_t addr, uint64_t key, void *context),
     (buf, len, desc, peer, addr, key, context),
     DEFAULT, FI_RMA | FI_WRITE, BUFFER, REMOTE)
FORM(rma_writev, (const struct iovec *iov, void **desc, size_t count,
     fi_addr_t peer, uint64_t addr, uint64_t key, void *context),
     (iov, desc, count, peer, addr, key, context),
     DEFAULT, FI_RMA | FI_WRITE, VECTOR, REMOTE)
MSG_FORM(rma_writemsg, fi_msg_rma, fault_of(msg), FI_RMA | FI_WRITE,
	 .addr = msg->rma_iov->addr, .key = msg->rma_iov->key)
FORM(rma_inject, (const void *buf, size_t len, fi_addr_t peer, uint64_t addr,
     uint64_t key),
     (buf, len, peer, addr, key), INJECT, FI_RMA | FI_WRITE, BYTES, REMOTE)
FORM(rma_writedata, (const void *buf, size_t len, void *desc, uint64_t data,
     fi_addr_t peer, uint64_t addr, uint64_t key, void *context),
     (buf, len, desc, data, peer, addr, key, context),
     DEFAULT, FI_RMA | FI_WRITE, BUFFER, DATA, REMOTE)
FORM(rma_injectdata, (const void *buf, size_t len, uint64_t data,
     fi_addr_t peer, uint64_t addr, uint64_t key),
     (buf, len, data, peer, addr, key),
     INJECT, FI_RMA | FI_WRITE, BYTES, DATA, REMOTE)

/* Initializes a struct braid_calls with the instances that have a suffix. */
#define BRAID_FORMS(s) {                                                       \
	{ sizeof(struct fi_ops_msg), msg_recv##s, msg_recvv##s,                \
	  msg_recvmsg##s, msg_send##s, msg_sendv##s, msg_sendmsg##s,           \
	  msg_inject##s, msg_senddata##s, msg_injectdata##s },                 \
	{ sizeof(struct fi_ops_tagged), tagged_recv##s, tagged_recvv##s,       \
	  tagged_recvmsg##s, tagged_send##s, tagged_sendv##s,                  \
	  tagged_sendmsg##s, tagged_inject##s, tagged_senddata##s,             \
	  tagged_injectdata##s },                                              \
	{ sizeof(struct fi_ops_rma), rma_read##s, rma_readv##s,                \
	  rma_readmsg##s, rma_write##s, rma_writev##s, rma_writemsg##s,        \
	  rma_inject##s, rma_writedata##s, rma_injectdata##s } }
/* clang-format on */

#endif
