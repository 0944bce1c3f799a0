/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_tagged(3), as requests. */
#include "api/request.h"

#include "util/log.h"

#define SEND (FI_TAGGED | FI_SEND)
#define RECV (FI_TAGGED | FI_RECV)

static ssize_t post_msg(struct fid_ep *ep, uint64_t kind,
			const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return braid_refuse(FI_EINVAL, "the message is NULL");
	return BRAID_POST(ep, BRAID_CALL_FLAGS, flags, kind,
			  BRAID_VECTOR(msg->msg_iov, msg->desc, msg->iov_count),
			  .peer = msg->addr, .tag = msg->tag,
			  .ignore = msg->ignore, .data = msg->data,
			  .context = msg->context);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t peer,
			    uint64_t tag, uint64_t ignore, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, RECV,
			  BRAID_VECTOR(iov, desc, count), .peer = peer,
			  .tag = tag, .ignore = ignore, .context = context);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
			   fi_addr_t peer, uint64_t tag, uint64_t ignore,
			   void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, RECV,
			  BRAID_BUFFER(buf, len), .desc = &desc, .peer = peer,
			  .tag = tag, .ignore = ignore, .context = context);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_msg(ep, RECV, msg, flags);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t peer,
			    uint64_t tag, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, SEND,
			  BRAID_VECTOR(iov, desc, count), .peer = peer,
			  .tag = tag, .context = context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len,
			   void *desc, fi_addr_t peer, uint64_t tag,
			   void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, SEND,
			  BRAID_BUFFER(buf, len), .desc = &desc, .peer = peer,
			  .tag = tag, .context = context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_msg(ep, SEND, msg, flags);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len,
			       void *desc, uint64_t data, fi_addr_t peer,
			       uint64_t tag, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, SEND | FI_REMOTE_CQ_DATA,
			  BRAID_BUFFER(buf, len), .desc = &desc, .data = data,
			  .peer = peer, .tag = tag, .context = context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len,
			     fi_addr_t peer, uint64_t tag)
{
	return BRAID_POST(ep, BRAID_CALL_INJECT, 0, SEND,
			  BRAID_BUFFER(buf, len), .peer = peer, .tag = tag);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len,
				 uint64_t data, fi_addr_t peer, uint64_t tag)
{
	return BRAID_POST(ep, BRAID_CALL_INJECT, 0, SEND | FI_REMOTE_CQ_DATA,
			  BRAID_BUFFER(buf, len), .data = data, .peer = peer,
			  .tag = tag);
}

struct fi_ops_tagged braid_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
