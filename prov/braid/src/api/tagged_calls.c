/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_tagged(3), as requests. */
#include "api/request.h"

#include "util/log.h"

#define SEND (FI_TAGGED | FI_SEND)
#define RECV (FI_TAGGED | FI_RECV)

static ssize_t post_send(struct fid_ep *ep, uint64_t kind, enum braid_call call,
			 const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t tag, uint64_t data,
			 void *context)
{
	struct braid_request request = {
		.flags = kind,
		.iov = iov,
		.desc = desc,
		.count = count,
		.peer = peer,
		.tag = tag,
		.data = data,
		.context = context,
	};

	return braid_request_post(ep, &request, call, 0);
}

static ssize_t post_msg(struct fid_ep *ep, uint64_t kind,
			const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct braid_request request;

	if (!msg)
		return braid_refuse(FI_EINVAL, "the message is NULL");
	request = (struct braid_request){
		.flags = kind,
		.iov = msg->msg_iov,
		.desc = msg->desc,
		.count = msg->iov_count,
		.peer = msg->addr,
		.tag = msg->tag,
		.ignore = msg->ignore,
		.data = msg->data,
		.context = msg->context,
	};
	return braid_request_post(ep, &request, BRAID_CALL_FLAGS, flags);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t peer,
			    uint64_t tag, uint64_t ignore, void *context)
{
	struct braid_request request = {
		.flags = RECV,
		.iov = iov,
		.desc = desc,
		.count = count,
		.peer = peer,
		.tag = tag,
		.ignore = ignore,
		.context = context,
	};

	return braid_request_post(ep, &request, BRAID_CALL_DEFAULT, 0);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
			   fi_addr_t peer, uint64_t tag, uint64_t ignore,
			   void *context)
{
	return tagged_recvv(ep, &(struct iovec){ buf, len }, &desc, 1, peer,
			    tag, ignore, context);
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
	return post_send(ep, SEND, BRAID_CALL_DEFAULT, iov, desc, count, peer,
			 tag, 0, context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len,
			   void *desc, fi_addr_t peer, uint64_t tag,
			   void *context)
{
	return tagged_sendv(ep, &(struct iovec){ (void *)buf, len }, &desc, 1,
			    peer, tag, context);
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
	return post_send(ep, SEND | FI_REMOTE_CQ_DATA, BRAID_CALL_DEFAULT,
			 &(struct iovec){ (void *)buf, len }, &desc, 1, peer,
			 tag, data, context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len,
			     fi_addr_t peer, uint64_t tag)
{
	return post_send(ep, SEND, BRAID_CALL_INJECT,
			 &(struct iovec){ (void *)buf, len }, NULL, 1, peer,
			 tag, 0, NULL);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len,
				 uint64_t data, fi_addr_t peer, uint64_t tag)
{
	return post_send(ep, SEND | FI_REMOTE_CQ_DATA, BRAID_CALL_INJECT,
			 &(struct iovec){ (void *)buf, len }, NULL, 1, peer,
			 tag, data, NULL);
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
