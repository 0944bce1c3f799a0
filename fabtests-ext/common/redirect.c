/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Stands between a case and its endpoint's calls, so that the case can be run
 * unchanged on memory that the CPU cannot touch.
 */
#include <stdatomic.h>

#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "gpu.h"
#include "harness.h"

#define MOST_IOVS 8

/* They are kept to the end, since nothing tells when an endpoint closes. */
static struct redirect {
	struct fi_ops_msg msg; /* the endpoint points here */
	struct fi_ops_tagged tagged;
	struct fi_ops_rma rma;
	struct fid_ep own; /* as it was */
	const struct fx_gpu *gpu;
	void *desc;
	struct redirect *older;
} * _Atomic newest;

struct vector {
	const struct iovec *iov;
	void **desc;
	struct iovec iovs[MOST_IOVS];
	void *descs[MOST_IOVS];
};

static struct redirect *of(struct fid_ep *ep)
{
	return (struct redirect *)ep->msg;
}

static void *desc_for(struct fid_ep *ep, const void *buf, void *desc)
{
	return fx_gpu_shows(of(ep)->gpu, buf) ? of(ep)->desc : desc;
}

static void move(struct vector *to, struct fid_ep *ep, const struct iovec *iov,
		 void **desc, size_t count)
{
	CHECK(count <= MOST_IOVS);
	to->iov = iov ? to->iovs : NULL;
	to->desc = to->descs;
	for (size_t i = 0; iov && i < count; i++) {
		to->iovs[i] = (struct iovec){ fx_gpu_addr(of(ep)->gpu,
							  iov[i].iov_base),
					      iov[i].iov_len };
		to->descs[i] =
			desc_for(ep, iov[i].iov_base, desc ? desc[i] : NULL);
	}
}

/* clang-format off */
#define UNWRAP(...) __VA_ARGS__
#define BUFFER(table, call, qualifier, parameters, ...)                        \
	static ssize_t table##_##call(struct fid_ep *ep, qualifier void *buf,  \
			size_t len, void *desc, UNWRAP parameters)             \
	{                                                                      \
		return of(ep)->own.table->call(ep,                             \
			fx_gpu_addr(of(ep)->gpu, buf), len,                    \
			desc_for(ep, buf, desc), __VA_ARGS__);                 \
	}
#define VECTOR(table, call, parameters, ...)                                   \
	static ssize_t table##_##call(struct fid_ep *ep,                       \
			const struct iovec *iov, void **desc, size_t count,    \
			UNWRAP parameters)                                     \
	{                                                                      \
		struct vector moved;                                           \
		move(&moved, ep, iov, desc, count);                            \
		return of(ep)->own.table->call(ep, moved.iov, moved.desc,      \
					       count, __VA_ARGS__);            \
	}
#define MESSAGE(table, call, type)                                             \
	static ssize_t table##_##call(struct fid_ep *ep,                       \
			const struct type *msg, uint64_t flags)                \
	{                                                                      \
		struct type copy = *msg;                                       \
		struct vector moved;                                           \
		move(&moved, ep, msg->msg_iov, msg->desc, msg->iov_count);     \
		copy.msg_iov = moved.iov;                                      \
		copy.desc = moved.desc;                                        \
		return of(ep)->own.table->call(ep, &copy, flags);              \
	}

#define TO fi_addr_t peer
#define END void *context
#define REMOTE TO, uint64_t addr, uint64_t key, END

BUFFER(msg, recv, , (TO, END), peer, context)
BUFFER(msg, send, const, (TO, END), peer, context)
BUFFER(msg, senddata, const, (uint64_t data, TO, END), data, peer, context)
VECTOR(msg, recvv, (TO, END), peer, context)
VECTOR(msg, sendv, (TO, END), peer, context)
MESSAGE(msg, recvmsg, fi_msg)
MESSAGE(msg, sendmsg, fi_msg)

BUFFER(tagged, recv, , (TO, uint64_t tag, uint64_t ignore, END),
       peer, tag, ignore, context)
BUFFER(tagged, send, const, (TO, uint64_t tag, END), peer, tag, context)
BUFFER(tagged, senddata, const, (uint64_t data, TO, uint64_t tag, END),
       data, peer, tag, context)
VECTOR(tagged, recvv, (TO, uint64_t tag, uint64_t ignore, END),
       peer, tag, ignore, context)
VECTOR(tagged, sendv, (TO, uint64_t tag, END), peer, tag, context)
MESSAGE(tagged, recvmsg, fi_msg_tagged)
MESSAGE(tagged, sendmsg, fi_msg_tagged)

BUFFER(rma, read, , (REMOTE), peer, addr, key, context)
BUFFER(rma, write, const, (REMOTE), peer, addr, key, context)
BUFFER(rma, writedata, const, (uint64_t data, REMOTE),
       data, peer, addr, key, context)
VECTOR(rma, readv, (REMOTE), peer, addr, key, context)
VECTOR(rma, writev, (REMOTE), peer, addr, key, context)
MESSAGE(rma, readmsg, fi_msg_rma)
MESSAGE(rma, writemsg, fi_msg_rma)

void fx_gpu_redirect(struct fid_ep *ep, const struct fx_gpu *gpu, void *desc)
{
	struct redirect *redirect = malloc(sizeof(*redirect));

	CHECK(redirect);
	*redirect = (struct redirect){
		{ sizeof(struct fi_ops_msg), msg_recv, msg_recvv, msg_recvmsg,
		  msg_send, msg_sendv, msg_sendmsg, ep->msg->inject,
		  msg_senddata, ep->msg->injectdata },
		{ sizeof(struct fi_ops_tagged), tagged_recv, tagged_recvv,
		  tagged_recvmsg, tagged_send, tagged_sendv, tagged_sendmsg,
		  ep->tagged->inject, tagged_senddata, ep->tagged->injectdata },
		{ sizeof(struct fi_ops_rma), rma_read, rma_readv, rma_readmsg,
		  rma_write, rma_writev, rma_writemsg, ep->rma->inject,
		  rma_writedata, ep->rma->injectdata },
		*ep, gpu, desc, atomic_exchange(&newest, redirect),
	};
	ep->msg = &redirect->msg;
	ep->tagged = &redirect->tagged;
	ep->rma = &redirect->rma;
}
/* clang-format on */
