/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Fills an endpoint's shared receive queue, and keeps it filled. */
#include "rdm/rx_pool.h"

#include "util/iov.h"

#define RX_POOL_BUFFERS 256
#define MOST_BUFFERS 4096 /* with those that make up for lost ones */
#define MANY_PEERS 32

void braid_rx_post_spent(struct braid_rdm_ep *rdm)
{
	struct ibv_recv_wr *bad;

	if (rdm->srq && ibv_post_srq_recv(rdm->srq, rdm->spent, &bad))
		braid_worker_broken(rdm->ep.worker, "it has refused a receive");
	rdm->spent = NULL;
	rdm->spent_count = 0;
}

struct braid_unexpected *braid_rx_copy(struct braid_rdm_ep *rdm,
				       const char *bytes, size_t size)
{
	struct braid_unexpected *packet =
		size <= BRAID_SMALL_PACKET ? braid_pool_get(&rdm->small_packets)
					   : malloc(sizeof(*packet) + size);

	if (!packet)
		return NULL;
	packet->in_pool = false;
	packet->size = (uint32_t)size;
	braid_copy(packet->bytes, bytes, size);
	return packet;
}

static void init_buffer(struct braid_bufpool *bufpool, void *object,
			uint32_t lkey)
{
	struct braid_rdm_ep *rdm =
		container_of(bufpool, struct braid_rdm_ep, rx_pool);
	struct braid_rx_buffer *buffer = object;

	buffer->rdm = rdm;
	buffer->wr.done = rdm->arrive;
	buffer->sge = (struct ibv_sge){ (uintptr_t)buffer->packet.bytes,
					BRAID_PACKET_MAX, lkey };
	buffer->request = (struct ibv_recv_wr){ .wr_id = (uintptr_t)&buffer->wr,
						.sg_list = &buffer->sge,
						.num_sge = 1 };
}

static const struct braid_bufpool_kind buffer_kind = { "packet buffers",
						       BRAID_REPOST_BATCH,
						       BRAID_BUDGET_RECEIVE,
						       true, init_buffer };

void braid_rx_pool_watch(struct braid_rdm_ep *rdm)
{
	struct ibv_srq_attr attr = { .srq_limit =
					     (uint32_t)rdm->rx_pool.count / 8 };

	if (rdm->srq_armed || !rdm->srq || rdm->by_qp.count < MANY_PEERS ||
	    rdm->queue->unexpected > braid_params.unexpected_size)
		return;
	rdm->srq_armed = true;
	if (ibv_modify_srq(rdm->srq, &attr, IBV_SRQ_LIMIT))
		braid_info("%s cannot report that its receives are running out",
			   rdm->ep.device->id.name);
}

/* A queue that is empty when it is armed gives no event, so it is filled next.
 */
static void refill(struct braid_task *task)
{
	struct braid_rdm_ep *rdm =
		container_of(task, struct braid_rdm_ep, refill);

	rdm->srq_armed = false;
	braid_rx_pool_watch(rdm);
	braid_worker_drain(rdm->ep.worker);
}

static void on_srq_limit(struct braid_observer *observer,
			 const struct ibv_async_event *event)
{
	struct braid_rdm_ep *rdm =
		container_of(observer, struct braid_rdm_ep, srq_observer);

	braid_task_post(rdm->ep.worker, &rdm->refill);
	braid_worker_insist(rdm->ep.worker);
}

/* With fewer buffers than were asked for, senders only retry more often. */
int braid_rx_pool_open(struct braid_rdm_ep *rdm)
{
	struct braid_domain *domain = rdm->ep.domain;
	size_t count =
		braid_min(RX_POOL_BUFFERS,
			  (size_t)domain->device.attr.max_srq_wr /
				  BRAID_REPOST_BATCH * BRAID_REPOST_BATCH);
	struct ibv_srq_init_attr init = { .srq_context = &rdm->srq_observer,
					  .attr = { .max_wr = (uint32_t)count,
						    .max_sge = 1 } };
	struct braid_rx_buffer *buffer;
	int ret;

	rdm->srq_observer.notify = on_srq_limit;
	braid_task_init(&rdm->refill, refill);
	do
		rdm->srq = ibv_create_srq(domain->device.pd, &init);
	while (!rdm->srq && braid_cache_give_way());
	if (!rdm->srq)
		return braid_device_refuse(&domain->device,
					   "a shared receive queue");
	braid_pool_init(&rdm->small_packets,
			sizeof(struct braid_unexpected) + BRAID_SMALL_PACKET,
			256, NULL);
	braid_bufpool_init(&rdm->rx_pool, &buffer_kind, &domain->worker,
			   sizeof(struct braid_rx_buffer) + BRAID_PACKET_MAX,
			   count);
	ret = braid_bufpool_grow(&rdm->rx_pool);
	while (!ret && (buffer = braid_bufpool_get(&rdm->rx_pool)))
		braid_rx_recycle(rdm, buffer);
	if (!ret)
		rdm->keepable = (rdm->rx_pool.count - BRAID_REPOST_BATCH) / 4;
	return ret;
}

/* Nothing tells whether a buffer is lost, so the queue grows as if it were. */
void braid_rx_pool_make_up(struct braid_rdm_ep *rdm)
{
	struct braid_bufpool *pool = &rdm->rx_pool;
	struct ibv_srq_attr attr = { .max_wr = (uint32_t)pool->count +
					       BRAID_REPOST_BATCH };
	struct braid_rx_buffer *buffer;

	if (!(rdm->ep.device->quirks & BRAID_QUIRK_SRQ_LEAKS) ||
	    ++rdm->maybe_lost < BRAID_REPOST_BATCH ||
	    attr.max_wr > MOST_BUFFERS ||
	    ibv_modify_srq(rdm->srq, &attr, IBV_SRQ_MAX_WR))
		return;
	rdm->maybe_lost = 0;
	pool->limit = attr.max_wr;
	while ((buffer = braid_bufpool_get(pool)))
		braid_rx_recycle(rdm, buffer);
}

void braid_rx_pool_close(struct braid_rdm_ep *rdm)
{
	if (!rdm->srq)
		return;
	braid_control_lock();
	ibv_destroy_srq(rdm->srq);
	braid_control_unlock();
	braid_task_cancel(rdm->ep.worker, &rdm->refill);
	rdm->srq = NULL;
	braid_worker_drain(rdm->ep.worker);
	braid_bufpool_fini(&rdm->rx_pool);
	braid_pool_fini(&rdm->small_packets);
}
