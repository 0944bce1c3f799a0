/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_msg(3), as requests. */
#include "api/request.h"

#include "util/log.h"

#define SEND (FI_MSG | FI_SEND)
#define RECV (FI_MSG | FI_RECV)

static ssize_t post(struct fid_ep *ep, uint64_t kind, enum braid_call call,
		    const struct iovec *iov, void **desc, size_t count,
		    fi_addr_t peer, uint64_t data, void *context)
{
	struct braid_request request = {
		.flags = kind,
		.iov = iov,
		.desc = desc,
		.count = count,
		.peer = peer,
		.data = data,
		.context = context,
	};

	return braid_request_post(ep, &request, call, 0);
}

static ssize_t post_msg(struct fid_ep *ep, uint64_t kind,
			const struct fi_msg *msg, uint64_t flags)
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
		.data = msg->data,
		.context = msg->context,
	};
	return braid_request_post(ep, &request, BRAID_CALL_FLAGS, flags);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t peer,
			 void *context)
{
	return post(ep, RECV, BRAID_CALL_DEFAULT, iov, desc, count, peer, 0,
		    context);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
			fi_addr_t peer, void *context)
{
	return msg_recvv(ep, &(struct iovec){ buf, len }, &desc, 1, peer,
			 context);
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
	return post(ep, SEND, BRAID_CALL_DEFAULT, iov, desc, count, peer, 0,
		    context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len,
			void *desc, fi_addr_t peer, void *context)
{
	return msg_sendv(ep, &(struct iovec){ (void *)buf, len }, &desc, 1,
			 peer, context);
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
	return post(ep, SEND | FI_REMOTE_CQ_DATA, BRAID_CALL_DEFAULT,
		    &(struct iovec){ (void *)buf, len }, &desc, 1, peer, data,
		    context);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len,
			  fi_addr_t peer)
{
	return post(ep, SEND, BRAID_CALL_INJECT,
		    &(struct iovec){ (void *)buf, len }, NULL, 1, peer, 0,
		    NULL);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len,
			      uint64_t data, fi_addr_t peer)
{
	return post(ep, SEND | FI_REMOTE_CQ_DATA, BRAID_CALL_INJECT,
		    &(struct iovec){ (void *)buf, len }, NULL, 1, peer, data,
		    NULL);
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
