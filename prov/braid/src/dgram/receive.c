/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Receiving datagrams.  A RoCE UD QP gets whatever reaches its port with its
 * number, so the binding to one address is checked here.  A datagram that finds
 * no receive keeps its buffer; when all are taken, the device drops the rest.
 */
#include <netinet/ip.h>

#include "dgram/dgram.h"
#include "util/iov.h"

#define REPOST_BATCH 16

struct buffer {
	struct braid_list entry;
	struct braid_wr wr;
	struct braid_dgram_ep *dgram;
	struct ibv_recv_wr request;
	struct ibv_sge sge;
	struct ibv_wc wc; /* while it waits for a receive */
	struct {
		union {
			struct ibv_grh grh;
			struct {
				char unused[sizeof(struct ibv_grh) -
					    sizeof(struct iphdr)];
				struct iphdr ipv4;
			};
		};
		char payload[BRAID_DGRAM_MTU];
	} packet;
};

struct shared_context {
	struct braid_ep ep;
	struct braid_dgram_queue queue;
};

static struct braid_dgram_receive *receive_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_dgram_receive, entry);
}

static BRAID_NOINLINE void post_spent(struct braid_dgram_ep *dgram)
{
	struct ibv_recv_wr *bad;

	if (!dgram->stopped && ibv_post_recv(dgram->qp, dgram->spent, &bad))
		braid_task_post(dgram->ep.worker, &dgram->stop);
	dgram->spent = NULL;
	dgram->spent_count = 0;
}

static BRAID_INLINE void recycle(struct braid_dgram_ep *dgram,
				 struct buffer *buffer)
{
	buffer->request.next = dgram->spent;
	dgram->spent = &buffer->request;
	if (braid_unlikely(++dgram->spent_count == REPOST_BATCH))
		post_spent(dgram);
}

/* On InfiniBand the LID and the P_Key have done this. */
static BRAID_INLINE bool is_ours(const struct braid_dgram_ep *dgram,
				 const struct buffer *buffer)
{
	if (dgram->header == BRAID_HEADER_IPV4)
		return buffer->packet.ipv4.daddr ==
			       dgram->own_ip.s6_addr32[3] &&
		       buffer->packet.ipv4.version == IPVERSION;
	return dgram->header == BRAID_HEADER_INFINIBAND ||
	       !memcmp(buffer->packet.grh.dgid.raw, dgram->own_ip.s6_addr,
		       sizeof(dgram->own_ip.s6_addr));
}

static struct braid_name sender_of(const struct buffer *buffer,
				   const struct ibv_wc *wc)
{
	const struct braid_dgram_ep *dgram = buffer->dgram;
	struct braid_name name = { .addr.in6.sin6_family = AF_INET,
				   .qp_num = wc->src_qp,
				   .pkey = dgram->name.pkey };
	struct in6_addr ip;

	if (dgram->header == BRAID_HEADER_INFINIBAND) {
		name.lid = wc->slid;
		if (wc->wc_flags & IBV_WC_GRH)
			memcpy(name.gid, buffer->packet.grh.sgid.raw,
			       sizeof(name.gid));
		return name;
	}
	if (dgram->header == BRAID_HEADER_IPV4)
		name.addr.in.sin_addr.s_addr = buffer->packet.ipv4.saddr;
	else
		braid_addr_from_ip(&name.addr, buffer->packet.grh.sgid.raw);
	ip = braid_addr_ip(&name.addr);
	memcpy(name.gid, &ip, sizeof(name.gid));
	return name;
}

static BRAID_NOINLINE void deliver(struct buffer *buffer,
				   const struct ibv_wc *wc,
				   struct braid_dgram_receive *receive)
{
	struct braid_dgram_ep *dgram = buffer->dgram;
	size_t len = wc->byte_len - sizeof(struct ibv_grh);
	struct fi_cq_tagged_entry entry = {
		.op_context = receive->context,
		.flags = receive->flags,
		.len = braid_iov_scatter(receive->iov, receive->count, 0,
					 buffer->packet.payload, len),
	};
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct braid_name sender;
	bool unknown = false;

	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		entry.flags |= FI_REMOTE_CQ_DATA;
		entry.data = be32toh(wc->imm_data);
	}
	if (dgram->ep.caps & FI_SOURCE) {
		sender = sender_of(buffer, wc);
		source = braid_dgram_source(dgram, &sender);
		unknown = source == FI_ADDR_NOTAVAIL;
		source = braid_av_reported(dgram->ep.av, source);
	}
	if (unknown && dgram->ep.caps & FI_SOURCE_ERR && len == entry.len)
		braid_ep_stranger(&dgram->ep, entry, &sender);
	else
		braid_ep_delivered(&dgram->ep, entry, source, len);
	braid_bufpool_put(&dgram->queue->bufpool, receive);
	recycle(dgram, buffer);
}

static BRAID_NOINLINE void arrive(struct buffer *buffer,
				  const struct ibv_wc *wc)
{
	struct braid_dgram_ep *dgram = buffer->dgram;
	struct braid_dgram_queue *queue = dgram->queue;

	if (wc->status == IBV_WC_WR_FLUSH_ERR) {
		braid_task_post(dgram->ep.worker, &dgram->stop);
	} else if (wc->status != IBV_WC_SUCCESS ||
		   wc->byte_len < sizeof(struct ibv_grh)) {
		recycle(dgram, buffer);
	} else if (!is_ours(dgram, buffer)) {
		dgram->ep.rx_foreign++;
		recycle(dgram, buffer);
	} else if (braid_list_empty(&queue->posted)) {
		buffer->wc = *wc;
		braid_list_add(&queue->early, &buffer->entry);
	} else {
		deliver(buffer, wc, receive_of(braid_list_pop(&queue->posted)));
	}
}

static void buffer_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct buffer *buffer = container_of(wr, struct buffer, wr);
	struct braid_dgram_ep *dgram = buffer->dgram;
	struct braid_list *first = dgram->own.posted.next;
	struct braid_dgram_receive *receive = receive_of(first);
	size_t len = wc->byte_len - sizeof(struct ibv_grh);

	if (braid_unlikely(
		    wc->status != IBV_WC_SUCCESS ||
		    wc->wc_flags & IBV_WC_WITH_IMM ||
		    dgram->ep.caps & FI_SOURCE || first == &dgram->own.posted ||
		    len > receive->iov[0].iov_len ||
		    !(receive->flags & FI_COMPLETION) ||
		    !is_ours(dgram, buffer) ||
		    !braid_cq_try_write(dgram->ep.rx.fast_cq,
					(struct fi_cq_tagged_entry){
						.op_context = receive->context,
						.flags = FI_MSG | FI_RECV,
						.len = len },
					FI_ADDR_NOTAVAIL))) {
		arrive(buffer, wc);
		return;
	}
	braid_list_unlink(first);
	braid_bufpool_put(&dgram->own.bufpool, receive);
	braid_copy(receive->iov[0].iov_base, buffer->packet.payload, len);
	recycle(dgram, buffer);
}

static void init_buffer(struct braid_bufpool *bufpool, void *object,
			uint32_t lkey)
{
	struct buffer *buffer = object;
	struct braid_dgram_ep *dgram =
		container_of(bufpool, struct braid_dgram_ep, ring);

	buffer->dgram = dgram;
	buffer->wr.done = buffer_done;
	buffer->sge = (struct ibv_sge){ (uintptr_t)&buffer->packet,
					sizeof(buffer->packet), lkey };
	buffer->request = (struct ibv_recv_wr){ .wr_id = (uintptr_t)&buffer->wr,
						.sg_list = &buffer->sge,
						.num_sge = 1 };
}

static void init_nothing(struct braid_bufpool *bufpool, void *object,
			 uint32_t lkey)
{
}

static const struct braid_bufpool_kind buffer_kind = { "datagram buffers",
						       REPOST_BATCH,
						       BRAID_BUDGET_RECEIVE,
						       true, init_buffer };
static const struct braid_bufpool_kind receive_kind = { "receives", 16,
							BRAID_BUDGETS, false,
							init_nothing };

static void queue_init(struct braid_dgram_queue *queue, struct braid_ep *ep)
{
	braid_bufpool_init(&queue->bufpool, &receive_kind, ep->worker,
			   sizeof(struct braid_dgram_receive), ep->rx.size);
	braid_list_init(&queue->posted);
	braid_list_init(&queue->early);
}

void braid_dgram_ring_init(struct braid_dgram_ep *dgram, size_t depth)
{
	braid_bufpool_init(&dgram->ring, &buffer_kind, dgram->ep.worker,
			   sizeof(struct buffer), depth);
}

static struct braid_dgram_queue *queue_of(struct braid_ep *ep)
{
	if (ep->fid.fid.fclass == FI_CLASS_SRX_CTX)
		return &container_of(ep, struct shared_context, ep)->queue;
	return braid_dgram_of(ep)->queue;
}

ssize_t braid_dgram_receive(struct braid_ep *ep,
			    const struct braid_request *request)
{
	struct braid_dgram_queue *queue = queue_of(ep);
	struct braid_dgram_receive *receive;
	int ret;

	if (ep->device->lost ||
	    (ep->ops->transmit && braid_dgram_of(ep)->stopped))
		return braid_refuse(
			ep->device->lost ? FI_ENODEV : FI_EIO,
			"the endpoint's device or queue pair has failed");
	ret = queue->bufpool.pool.free ? 0
				       : braid_bufpool_grow(&queue->bufpool);
	if (ret)
		return ret;
	receive = braid_pool_pop(&queue->bufpool.pool);
	receive->context = request->context;
	receive->flags = request->flags;
	receive->iov[0] = (struct iovec){ 0 };
	receive->count =
		braid_iov_keep(receive->iov, request->iov, request->count);
	if (braid_list_empty(&queue->early)) {
		braid_list_add(&queue->posted, &receive->entry);
	} else {
		struct buffer *buffer = container_of(
			braid_list_pop(&queue->early), struct buffer, entry);

		deliver(buffer, &buffer->wc, receive);
	}
	return 0;
}

/* A ring that is shorter than was asked for only drops sooner. */
int braid_dgram_receives_start(struct braid_dgram_ep *dgram)
{
	struct braid_ep *ep = &dgram->ep;
	struct buffer *buffer;
	int ret;

	queue_init(&dgram->own, ep);
	dgram->queue = ep->srx ? queue_of(ep->srx) : &dgram->own;
	ret = braid_bufpool_grow(&dgram->ring);
	if (ret)
		return ret;
	while ((buffer = braid_bufpool_get(&dgram->ring)))
		recycle(dgram, buffer);
	return 0;
}

void braid_dgram_receives_stop(struct braid_dgram_ep *dgram)
{
	struct braid_dgram_queue *queue = dgram->queue;

	braid_list_for_each_safe(pos, &queue->early)
		if (container_of(pos, struct buffer, entry)->dgram == dgram)
			braid_list_del(pos);
	while ((!dgram->ep.srx || dgram->ep.device->lost) &&
	       !braid_list_empty(&queue->posted)) {
		struct braid_dgram_receive *receive =
			receive_of(braid_list_pop(&queue->posted));

		braid_ep_received(&dgram->ep,
				  (struct fi_cq_tagged_entry){
					  .op_context = receive->context,
					  .flags = receive->flags },
				  FI_ADDR_NOTAVAIL, &dgram->error, 0);
		braid_bufpool_put(&queue->bufpool, receive);
	}
}

bool braid_dgram_cancel(struct braid_ep *ep, void *context)
{
	struct braid_dgram_queue *queue = queue_of(ep);

	braid_list_for_each(pos, &queue->posted) {
		if (receive_of(pos)->context == context) {
			braid_list_del(pos);
			braid_ep_canceled(ep, context, receive_of(pos)->flags);
			braid_bufpool_put(&queue->bufpool, receive_of(pos));
			return true;
		}
	}
	return false;
}

static void shared_close(struct braid_ep *ep)
{
	braid_bufpool_fini(&queue_of(ep)->bufpool);
}

static const struct braid_ep_ops shared_ops = {
	.classes = FI_MSG,
	.refused_flags = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD,
	.close = shared_close,
	.receive = braid_dgram_receive,
	.cancel = braid_dgram_cancel,
};

int braid_dgram_open_srx(struct braid_domain *domain,
			 const struct fi_info *info, struct braid_ep **srx)
{
	struct braid_ep *ep = braid_ep_alloc(sizeof(struct shared_context),
					     domain, info, &shared_ops);

	if (!ep)
		return -FI_ENOMEM;
	queue_init(&container_of(ep, struct shared_context, ep)->queue, ep);
	*srx = ep;
	return 0;
}
