/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_rma(3), as requests. */
#include "api/request.h"

#include "util/iov.h"
#include "util/log.h"

#define READ (FI_RMA | FI_READ)
#define WRITE (FI_RMA | FI_WRITE)

static ssize_t post_msg(struct fid_ep *ep, uint64_t kind,
			const struct fi_msg_rma *msg, uint64_t flags)
{
	if (!msg || !msg->rma_iov || msg->rma_iov_count != 1)
		return braid_refuse(
			FI_EINVAL,
			"an RMA message names exactly one remote buffer");
	if (msg->msg_iov && msg->iov_count <= BRAID_IOV_LIMIT &&
	    braid_iov_len(msg->msg_iov, msg->iov_count) > msg->rma_iov->len)
		return braid_refuse(
			FI_EINVAL,
			"the local buffers are longer than the remote one");
	return BRAID_POST(ep, BRAID_CALL_FLAGS, flags, kind,
			  BRAID_VECTOR(msg->msg_iov, msg->desc, msg->iov_count),
			  .peer = msg->addr, .addr = msg->rma_iov->addr,
			  .key = msg->rma_iov->key, .data = msg->data,
			  .context = msg->context);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t peer,
			 uint64_t addr, uint64_t key, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, READ,
			  BRAID_VECTOR(iov, desc, count), .peer = peer,
			  .addr = addr, .key = key, .context = context);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc,
			fi_addr_t peer, uint64_t addr, uint64_t key,
			void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, READ,
			  BRAID_BUFFER(buf, len), .desc = &desc, .peer = peer,
			  .addr = addr, .key = key, .context = context);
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
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, WRITE,
			  BRAID_VECTOR(iov, desc, count), .peer = peer,
			  .addr = addr, .key = key, .context = context);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len,
			 void *desc, fi_addr_t peer, uint64_t addr,
			 uint64_t key, void *context)
{
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, WRITE,
			  BRAID_BUFFER(buf, len), .desc = &desc, .peer = peer,
			  .addr = addr, .key = key, .context = context);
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
	return BRAID_POST(ep, BRAID_CALL_DEFAULT, 0, WRITE | FI_REMOTE_CQ_DATA,
			  BRAID_BUFFER(buf, len), .desc = &desc, .data = data,
			  .peer = peer, .addr = addr, .key = key,
			  .context = context);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len,
			  fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return BRAID_POST(ep, BRAID_CALL_INJECT, 0, WRITE,
			  BRAID_BUFFER(buf, len), .peer = peer, .addr = addr,
			  .key = key);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len,
			      uint64_t data, fi_addr_t peer, uint64_t addr,
			      uint64_t key)
{
	return BRAID_POST(ep, BRAID_CALL_INJECT, 0, WRITE | FI_REMOTE_CQ_DATA,
			  BRAID_BUFFER(buf, len), .data = data, .peer = peer,
			  .addr = addr, .key = key);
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
