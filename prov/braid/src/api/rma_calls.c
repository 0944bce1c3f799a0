/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_rma(3), as requests. */
#include "api/request.h"

#include "util/iov.h"
#include "util/log.h"

#define READ (FI_RMA | FI_READ)
#define WRITE (FI_RMA | FI_WRITE)

static ssize_t post(struct fid_ep *ep, uint64_t kind, enum braid_call call,
		    const struct iovec *iov, void **desc, size_t count,
		    fi_addr_t peer, uint64_t addr, uint64_t key, uint64_t data,
		    void *context)
{
	struct braid_request request = {
		.flags = kind,
		.iov = iov,
		.desc = desc,
		.count = count,
		.peer = peer,
		.addr = addr,
		.key = key,
		.data = data,
		.context = context,
	};

	return braid_request_post(ep, &request, call, 0);
}

static ssize_t post_msg(struct fid_ep *ep, uint64_t kind,
			const struct fi_msg_rma *msg, uint64_t flags)
{
	struct braid_request request;

	if (!msg || !msg->rma_iov || msg->rma_iov_count != 1)
		return braid_refuse(
			FI_EINVAL,
			"an RMA message names exactly one remote buffer");
	if (msg->msg_iov && msg->iov_count <= BRAID_IOV_LIMIT &&
	    braid_iov_len(msg->msg_iov, msg->iov_count) > msg->rma_iov->len)
		return braid_refuse(
			FI_EINVAL,
			"the local buffers are longer than the remote one");
	request = (struct braid_request){
		.flags = kind,
		.iov = msg->msg_iov,
		.desc = msg->desc,
		.count = msg->iov_count,
		.peer = msg->addr,
		.addr = msg->rma_iov->addr,
		.key = msg->rma_iov->key,
		.data = msg->data,
		.context = msg->context,
	};
	return braid_request_post(ep, &request, BRAID_CALL_FLAGS, flags);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t peer,
			 uint64_t addr, uint64_t key, void *context)
{
	return post(ep, READ, BRAID_CALL_DEFAULT, iov, desc, count, peer, addr,
		    key, 0, context);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc,
			fi_addr_t peer, uint64_t addr, uint64_t key,
			void *context)
{
	return rma_readv(ep, &(struct iovec){ buf, len }, &desc, 1, peer, addr,
			 key, context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg,
			   uint64_t flags)
{
	return post_msg(ep, READ, msg, flags);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov,
			  void **desc, size_t count, fi_addr_t peer,
			  uint64_t addr, uint64_t key, void *context)
{
	return post(ep, WRITE, BRAID_CALL_DEFAULT, iov, desc, count, peer, addr,
		    key, 0, context);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len,
			 void *desc, fi_addr_t peer, uint64_t addr,
			 uint64_t key, void *context)
{
	return rma_writev(ep, &(struct iovec){ (void *)buf, len }, &desc, 1,
			  peer, addr, key, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg,
			    uint64_t flags)
{
	return post_msg(ep, WRITE, msg, flags);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len,
			     void *desc, uint64_t data, fi_addr_t peer,
			     uint64_t addr, uint64_t key, void *context)
{
	return post(ep, WRITE | FI_REMOTE_CQ_DATA, BRAID_CALL_DEFAULT,
		    &(struct iovec){ (void *)buf, len }, &desc, 1, peer, addr,
		    key, data, context);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len,
			  fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return post(ep, WRITE, BRAID_CALL_INJECT,
		    &(struct iovec){ (void *)buf, len }, NULL, 1, peer, addr,
		    key, 0, NULL);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len,
			      uint64_t data, fi_addr_t peer, uint64_t addr,
			      uint64_t key)
{
	return post(ep, WRITE | FI_REMOTE_CQ_DATA, BRAID_CALL_INJECT,
		    &(struct iovec){ (void *)buf, len }, NULL, 1, peer, addr,
		    key, data, NULL);
}

struct fi_ops_rma braid_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
