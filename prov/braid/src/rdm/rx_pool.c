/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The shared receive queue of an endpoint.  A packet is dealt with, or copied,
 * as it comes, so its buffer goes straight back.
 */
#include "mem/cache.h"
#include "rdm/transfer.h"
#include "util/iov.h"

#define RX_POOL_BUFFERS 256
#define REPOST_BATCH 16

struct buffer {
	void *next_free;
	struct braid_wr wr;
	struct braid_rdm_ep *rdm;
	struct ibv_recv_wr request;
	struct ibv_sge sge;
	union {
		struct braid_packet_header header;
		char bytes[BRAID_PACKET_MAX];
	};
};

static BRAID_NOINLINE void post_spent(struct braid_rdm_ep *rdm)
{
	struct ibv_recv_wr *bad;

	if (rdm->srq && ibv_post_srq_recv(rdm->srq, rdm->spent, &bad))
		braid_worker_broken(rdm->ep.worker, "it has refused a receive");
	rdm->spent = NULL;
	rdm->spent_count = 0;
}

static BRAID_INLINE void recycle(struct braid_rdm_ep *rdm,
				 struct buffer *buffer)
{
	buffer->request.next = rdm->spent;
	rdm->spent = &buffer->request;
	if (braid_unlikely(++rdm->spent_count == REPOST_BATCH))
		post_spent(rdm);
}

static void take_pause(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet)
{
	conn->paused = packet->type == BRAID_PACKET_PAUSE;
}

static void (*const handlers[BRAID_PACKET_TYPES])(
	struct braid_rdm_conn *conn, const struct braid_packet *packet) = {
	[BRAID_PACKET_MESSAGE] = braid_rdm_message,
	[BRAID_PACKET_TAGGED] = braid_rdm_message,
	[BRAID_PACKET_WRITE] = braid_target_write,
	[BRAID_PACKET_READ] = braid_target_read,
	[BRAID_PACKET_ATOMIC] = braid_target_atomic,
	[BRAID_PACKET_REPLY] = braid_transfer_reply,
	[BRAID_PACKET_CTS] = braid_transfer_cts,
	[BRAID_PACKET_DATA] = braid_transfer_data,
	[BRAID_PACKET_WROTE] = braid_target_wrote,
	[BRAID_PACKET_PAUSE] = take_pause,
	[BRAID_PACKET_RESUME] = take_pause,
};

static BRAID_INLINE struct braid_rdm_conn *conn_at(
	const struct braid_rdm_ep *rdm, uint32_t qp_num)
{
	struct braid_map_node *node = braid_map_find(&rdm->by_qp, qp_num);

	return node ? container_of(node, struct braid_rdm_conn, by_qp) : NULL;
}

/* A peer's first packet can be here before the news of its connection. */
static BRAID_NOINLINE void arrive(struct buffer *buffer,
				  const struct ibv_wc *wc)
{
	struct braid_rdm_ep *rdm = buffer->rdm;
	struct braid_rdm_conn *conn = conn_at(rdm, wc->qp_num);
	struct braid_packet packet;

	if (!conn) {
		braid_rdm_adopt_conns(rdm);
		conn = conn_at(rdm, wc->qp_num);
	}
	if (conn && wc->status != IBV_WC_SUCCESS)
		braid_conn_fail_wc(&conn->base, wc->status, true);
	else if (conn &&
		 (wc->opcode != IBV_WC_RECV ||
		  !braid_packet_decode(&packet, buffer->bytes, wc->byte_len)))
		braid_rdm_conn_violation(conn, "a malformed packet");
	else if (conn && !conn->deaf)
		handlers[packet.type](conn, &packet);
	recycle(rdm, buffer);
}

static BRAID_INLINE struct braid_rdm_receive *match(
	struct braid_matcher *matcher, struct braid_rdm_conn *conn,
	uint64_t tag)
{
	struct braid_posted *posted;

	if (braid_likely(!matcher->directed &&
			 braid_list_empty(&matcher->wild)))
		posted = braid_match_exact(matcher, tag, FI_ADDR_UNSPEC);
	else
		posted = braid_match_posted(matcher, tag,
					    braid_peer_source(conn->peer));
	return posted ? container_of(posted, struct braid_rdm_receive, posted)
		      : NULL;
}

/* An expected, eager, tagged message that fits the first buffer. */
static BRAID_INLINE bool arrive_fast(struct braid_rdm_ep *rdm,
				     const struct buffer *buffer,
				     const struct ibv_wc *wc)
{
	const struct braid_packet_header *header = &buffer->header;
	size_t len = wc->byte_len - sizeof(*header);
	struct braid_rdm_receive *receive;
	struct braid_rdm_conn *conn;

	if (wc->status != IBV_WC_SUCCESS || wc->opcode != IBV_WC_RECV ||
	    header->type != BRAID_PACKET_TAGGED ||
	    header->flags & ~BRAID_PACKET_CQ_DATA ||
	    rdm->ep.caps & FI_SOURCE_ERR ||
	    !(conn = conn_at(rdm, wc->qp_num)) || conn->deaf)
		return false;
	receive = match(&rdm->queue->tagged, conn, le64toh(header->tag));
	if (!receive ||
	    len > braid_min(receive->buffers.iov[0].iov_len,
			    BRAID_EAGER_SIZE) ||
	    !((receive->flags | rdm->ep.rx.always) & FI_COMPLETION) ||
	    !braid_cq_try_write(
		    rdm->ep.rx.fast_cq,
		    (struct fi_cq_tagged_entry){
			    .op_context = receive->context,
			    .flags = FI_TAGGED | FI_RECV |
				     (header->flags ? FI_REMOTE_CQ_DATA : 0),
			    .len = len,
			    .data = le64toh(header->data),
			    .tag = le64toh(header->tag),
		    },
		    braid_peer_reported_source(conn->peer)))
		return false;
	braid_match_unpost(&rdm->queue->tagged, &receive->posted);
	braid_pool_put(&rdm->queue->receives, receive);
	braid_copy(receive->buffers.iov[0].iov_base, header + 1, len);
	return true;
}

static void buffer_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct buffer *buffer = container_of(wr, struct buffer, wr);
	struct braid_rdm_ep *rdm = buffer->rdm;

	if (BRAID_DEBUG && wc->status == IBV_WC_SUCCESS)
		braid_packet_trace(conn_at(rdm, wc->qp_num), "receives",
				   buffer->bytes, wc->byte_len);
	if (braid_likely(arrive_fast(rdm, buffer, wc)))
		recycle(rdm, buffer);
	else
		arrive(buffer, wc);
}

static void init_buffer(struct braid_bufpool *bufpool, void *object,
			uint32_t lkey)
{
	struct braid_rdm_ep *rdm =
		container_of(bufpool, struct braid_rdm_ep, rx_pool);
	struct buffer *buffer = object;

	buffer->rdm = rdm;
	buffer->wr.done = buffer_done;
	buffer->sge = (struct ibv_sge){ (uintptr_t)buffer->bytes,
					sizeof(buffer->bytes), lkey };
	buffer->request = (struct ibv_recv_wr){ .wr_id = (uintptr_t)&buffer->wr,
						.sg_list = &buffer->sge,
						.num_sge = 1 };
}

static const struct braid_bufpool_kind buffer_kind = {
	"packet buffers", REPOST_BATCH, BRAID_BUDGET_RECEIVE, true, init_buffer
};

/* With fewer buffers than were asked for, senders only retry more often. */
int braid_rx_pool_open(struct braid_rdm_ep *rdm)
{
	struct braid_domain *domain = rdm->ep.domain;
	size_t count = braid_min(RX_POOL_BUFFERS,
				 (size_t)domain->device.attr.max_srq_wr /
					 REPOST_BATCH * REPOST_BATCH);
	struct ibv_srq_init_attr init = { .attr = { .max_wr = (uint32_t)count,
						    .max_sge = 1 } };
	struct buffer *buffer;
	int ret;

	do
		rdm->srq = ibv_create_srq(domain->device.pd, &init);
	while (!rdm->srq && braid_cache_give_way());
	if (!rdm->srq)
		return braid_device_refuse(&domain->device,
					   "a shared receive queue");
	braid_bufpool_init(&rdm->rx_pool, &buffer_kind, &domain->worker,
			   sizeof(struct buffer), count);
	ret = braid_bufpool_grow(&rdm->rx_pool);
	while (!ret && (buffer = braid_bufpool_get(&rdm->rx_pool)))
		recycle(rdm, buffer);
	return ret;
}

void braid_rx_pool_close(struct braid_rdm_ep *rdm)
{
	if (!rdm->srq)
		return;
	ibv_destroy_srq(rdm->srq);
	rdm->srq = NULL;
	braid_worker_drain(rdm->ep.worker);
	braid_bufpool_fini(&rdm->rx_pool);
}
