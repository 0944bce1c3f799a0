/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The fast calls take no mutex.  In a domain whose lock is one, these stand in
 * front of them.  A fast call may pass on to a general one, which locks again.
 */
#include "api/ep.h"

/* Defines TABLE_CALL(), which locks around the endpoint's own call. */
#define LOCKED(table, call, parameters, arguments)                             \
	static ssize_t table##_##call parameters                               \
	{                                                                      \
		struct braid_ep *ep = braid_ep_of(fid);                        \
		ssize_t ret;                                                   \
		pthread_mutex_lock(&ep->worker->lock.mutex);                   \
		ret = ep->table##_ops.call arguments;                          \
		pthread_mutex_unlock(&ep->worker->lock.mutex);                 \
		return ret;                                                    \
	}

/* clang-format off */
LOCKED(msg, recv, (struct fid_ep *fid, void *buf, size_t len, void *desc,
       fi_addr_t peer, void *context), (fid, buf, len, desc, peer, context))
LOCKED(msg, send, (struct fid_ep *fid, const void *buf, size_t len, void *desc,
       fi_addr_t peer, void *context), (fid, buf, len, desc, peer, context))
LOCKED(msg, inject, (struct fid_ep *fid, const void *buf, size_t len, fi_addr_t
       peer), (fid, buf, len, peer))
LOCKED(tagged, recv, (struct fid_ep *fid, void *buf, size_t len, void *desc,
       fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context), (fid, buf,
       len, desc, peer, tag, ignore, context))
LOCKED(tagged, send, (struct fid_ep *fid, const void *buf, size_t len, void
       *desc, fi_addr_t peer, uint64_t tag, void *context), (fid, buf, len,
       desc, peer, tag, context))
LOCKED(tagged, senddata, (struct fid_ep *fid, const void *buf, size_t len, void
       *desc, uint64_t data, fi_addr_t peer, uint64_t tag, void *context), (fid,
       buf, len, desc, data, peer, tag, context))
LOCKED(tagged, inject, (struct fid_ep *fid, const void *buf, size_t len,
       fi_addr_t peer, uint64_t tag), (fid, buf, len, peer, tag))
LOCKED(tagged, injectdata, (struct fid_ep *fid, const void *buf, size_t len,
       uint64_t data, fi_addr_t peer, uint64_t tag), (fid, buf, len, data, peer,
       tag))
LOCKED(rma, read, (struct fid_ep *fid, void *buf, size_t len, void *desc,
       fi_addr_t peer, uint64_t addr, uint64_t key, void *context), (fid, buf,
       len, desc, peer, addr, key, context))
LOCKED(rma, write, (struct fid_ep *fid, const void *buf, size_t len, void *desc,
       fi_addr_t peer, uint64_t addr, uint64_t key, void *context), (fid, buf,
       len, desc, peer, addr, key, context))
LOCKED(rma, inject, (struct fid_ep *fid, const void *buf, size_t len, fi_addr_t
       peer, uint64_t addr, uint64_t key), (fid, buf, len, peer, addr, key))

static struct fi_ops_msg msg_ops;
/* clang-format on */
static struct fi_ops_tagged tagged_ops;
static struct fi_ops_rma rma_ops;

/* The calls that are never fast take the lock themselves. */
static void fill_tables(void)
{
	msg_ops = braid_msg_ops;
	msg_ops.recv = msg_recv;
	msg_ops.send = msg_send;
	msg_ops.inject = msg_inject;

	tagged_ops = braid_tagged_ops;
	tagged_ops.recv = tagged_recv;
	tagged_ops.send = tagged_send;
	tagged_ops.senddata = tagged_senddata;
	tagged_ops.inject = tagged_inject;
	tagged_ops.injectdata = tagged_injectdata;

	rma_ops = braid_rma_ops;
	rma_ops.read = rma_read;
	rma_ops.write = rma_write;
	rma_ops.inject = rma_inject;
}

void braid_ep_use_locked_calls(struct braid_ep *ep)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_tables);
	ep->fid.msg = &msg_ops;
	ep->fid.tagged = &tagged_ops;
	ep->fid.rma = &rma_ops;
}
