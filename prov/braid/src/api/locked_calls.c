/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The fast calls take no mutex.  In a domain whose lock is one, these stand in
 * front of them.  A fast call may pass on to a general one, which locks again.
 */
#include "api/ep.h"

static BRAID_INLINE struct braid_ep *enter(struct fid_ep *fid)
{
	struct braid_ep *ep = braid_ep_of(fid);

	pthread_mutex_lock(&ep->worker->lock.mutex);
	return ep;
}

static BRAID_INLINE ssize_t leave(struct braid_ep *ep, ssize_t ret)
{
	pthread_mutex_unlock(&ep->worker->lock.mutex);
	return ret;
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t peer, void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->msg_ops.recv(fid, buf, len, desc, peer, context));
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len,
			void *desc, fi_addr_t peer, void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->msg_ops.send(fid, buf, len, desc, peer, context));
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len,
			  fi_addr_t peer)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->msg_ops.inject(fid, buf, len, peer));
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len,
			   void *desc, fi_addr_t peer, uint64_t tag,
			   uint64_t ignore, void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->tagged_ops.recv(fid, buf, len, desc, peer, tag,
					     ignore, context));
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len,
			   void *desc, fi_addr_t peer, uint64_t tag,
			   void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->tagged_ops.send(fid, buf, len, desc, peer, tag,
					     context));
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len,
			       void *desc, uint64_t data, fi_addr_t peer,
			       uint64_t tag, void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->tagged_ops.senddata(fid, buf, len, desc, data,
						 peer, tag, context));
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len,
			     fi_addr_t peer, uint64_t tag)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->tagged_ops.inject(fid, buf, len, peer, tag));
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf,
				 size_t len, uint64_t data, fi_addr_t peer,
				 uint64_t tag)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep,
		     ep->tagged_ops.injectdata(fid, buf, len, data, peer, tag));
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t peer, uint64_t addr, uint64_t key,
			void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->rma_ops.read(fid, buf, len, desc, peer, addr, key,
					  context));
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len,
			 void *desc, fi_addr_t peer, uint64_t addr,
			 uint64_t key, void *context)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->rma_ops.write(fid, buf, len, desc, peer, addr, key,
					   context));
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len,
			  fi_addr_t peer, uint64_t addr, uint64_t key)
{
	struct braid_ep *ep = enter(fid);

	return leave(ep, ep->rma_ops.inject(fid, buf, len, peer, addr, key));
}

void braid_ep_use_locked_calls(struct braid_ep *ep)
{
	ep->locked.msg = braid_msg_ops;
	ep->locked.msg.recv = msg_recv;
	ep->locked.msg.send = msg_send;
	ep->locked.msg.inject = msg_inject;
	ep->fid.msg = &ep->locked.msg;

	ep->locked.tagged = braid_tagged_ops;
	ep->locked.tagged.recv = tagged_recv;
	ep->locked.tagged.send = tagged_send;
	ep->locked.tagged.senddata = tagged_senddata;
	ep->locked.tagged.inject = tagged_inject;
	ep->locked.tagged.injectdata = tagged_injectdata;
	ep->fid.tagged = &ep->locked.tagged;

	ep->locked.rma = braid_rma_ops;
	ep->locked.rma.read = rma_read;
	ep->locked.rma.write = rma_write;
	ep->locked.rma.inject = rma_inject;
	ep->fid.rma = &ep->locked.rma;
}
