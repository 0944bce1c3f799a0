/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_msg(3), as requests. */
#include "api/request.h"

#include "util/log.h"

#define SEND (FI_MSG | FI_SEND)
#define RECV (FI_MSG | FI_RECV)

static ssize_t post_msg(struct fid_ep *ep, uint64_t kind,
			const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return braid_refuse(FI_EINVAL, "the message is NULL");
	return BRAID_POST(ep, BRAID_CALL_FLAGS, flags, kind,
			  BRAID_VECTOR(msg->msg_iov, msg->desc, msg->iov_count),
			  .peer = msg->addr, .data = msg->data,
			  .context = msg->context);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t peer,
			 void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, RECV,
			  BRAID_VECTOR(iov, desc, count), .peer = peer,
			  .context = context);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
			fi_addr_t peer, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, RECV,
			  BRAID_BUFFER(buf, len), .desc = &desc, .peer = peer,
			  .context = context);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg,
			   uint64_t flags)
{
	return post_msg(ep, RECV, msg, flags);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t peer,
			 void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, SEND,
			  BRAID_VECTOR(iov, desc, count), .peer = peer,
			  .context = context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len,
			void *desc, fi_addr_t peer, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, SEND,
			  BRAID_BUFFER(buf, len), .desc = &desc, .peer = peer,
			  .context = context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg,
			   uint64_t flags)
{
	return post_msg(ep, SEND, msg, flags);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len,
			    void *desc, uint64_t data, fi_addr_t peer,
			    void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, SEND | FI_REMOTE_CQ_DATA,
			  BRAID_BUFFER(buf, len), .desc = &desc, .data = data,
			  .peer = peer, .context = context);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len,
			  fi_addr_t peer)
{
	return BRAID_POST(ep, BRAID_CALL_INJECT, 0, SEND,
			  BRAID_BUFFER(buf, len), .peer = peer);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len,
			      uint64_t data, fi_addr_t peer)
{
	return BRAID_POST(ep, BRAID_CALL_INJECT, 0, SEND | FI_REMOTE_CQ_DATA,
			  BRAID_BUFFER(buf, len), .data = data, .peer = peer);
}

struct fi_ops_msg braid_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
