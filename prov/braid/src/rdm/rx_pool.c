/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Fills an endpoint's shared receive queue, and shares it among the senders. */
#include "rdm/rx_pool.h"

#include <sys/resource.h>

#include "transport/credit.h"
#include "util/iov.h"

#define FIRST_BUFFERS 32
/* So that a burst of unexpected packets needs no copy. */
#define FOR_KEEPING 128
#define PLENTY 256 /* however little memory may be locked */
#define MOST_BUFFERS 4080
#define LEAST_GRANT 32
#define MOST_GRANT 512
/* The credit that carries a sender through the round trip of a renewal. */
#define ENOUGH_LEFT 128

void braid_rx_post_spent(struct braid_rdm_ep *rdm)
{
	struct ibv_recv_wr *bad;

	if (rdm->srq && ibv_post_srq_recv(rdm->srq, rdm->spent, &bad))
		braid_worker_broken(rdm->ep.worker, "it has refused a receive");
	for (struct ibv_recv_wr *wr = rdm->spent; rdm->rings && wr;
	     wr = wr->next)
		braid_bufpool_put(
			wr->sg_list->length == BRAID_PACKET_MAX
				? &rdm->rx_pool
				: &rdm->small_pool,
			container_of(wr, struct braid_rx_buffer, request));
	rdm->spent = NULL;
	rdm->spent_count = 0;
}

void braid_rx_init(struct braid_rdm_ep *rdm, struct braid_rx_buffer *buffer,
		   uint32_t size, uint32_t lkey,
		   void (*done)(struct braid_wr *wr, const struct ibv_wc *wc))
{
	buffer->rdm = rdm;
	buffer->wr.done = done;
	buffer->sge =
		(struct ibv_sge){ (uintptr_t)buffer->packet.bytes, size, lkey };
	buffer->request = (struct ibv_recv_wr){ .wr_id = (uintptr_t)&buffer->wr,
						.sg_list = &buffer->sge,
						.num_sge = 1 };
}

static void init_buffer(struct braid_bufpool *bufpool, void *object,
			uint32_t lkey)
{
	struct braid_rdm_ep *rdm =
		container_of(bufpool, struct braid_rdm_ep, rx_pool);

	braid_rx_init(rdm, object, BRAID_PACKET_MAX, lkey, rdm->arrive);
}

/* With fewer buffers than were asked for, senders only retry more often. */
static void grow_to(struct braid_rdm_ep *rdm, size_t count)
{
	struct braid_bufpool *pool = &rdm->rx_pool;
	size_t before = pool->count;
	struct braid_rx_buffer *buffer;

	pool->limit = braid_min(count, rdm->most_buffers);
	while ((buffer = braid_bufpool_get(pool)))
		braid_rx_recycle(rdm, buffer);
	rdm->keepable += (pool->count - before) / 4;
}

static void grow(struct braid_rdm_ep *rdm)
{
	size_t count = rdm->rx_pool.count;

	grow_to(rdm, count + braid_max(count / 4, FIRST_BUFFERS));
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
	packet->size = (uint16_t)size;
	braid_copy(packet->bytes, bytes, size);
	if (rdm->srq &&
	    rdm->rx_pool.limit < braid_min(FOR_KEEPING, rdm->most_buffers))
		grow_to(rdm, rdm->rx_pool.limit + FIRST_BUFFERS);
	return packet;
}

/* A device that cannot say when its queue runs low gets plenty at once. */
static void watch(struct braid_rdm_ep *rdm)
{
	struct ibv_srq_attr attr = { .srq_limit =
					     (uint32_t)rdm->rx_pool.count / 8 };

	if (ibv_modify_srq(rdm->srq, &attr, IBV_SRQ_LIMIT))
		grow_to(rdm, PLENTY);
}

/*
 * The worker's thread runs this for an application that computes, whose peers'
 * RMA would otherwise stall behind their packets.  A queue that is empty when
 * it is armed gives no event, so the draining comes last.
 */
static void refill(struct braid_task *task)
{
	struct braid_rdm_ep *rdm =
		container_of(task, struct braid_rdm_ep, refill);

	grow(rdm);
	watch(rdm);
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

static uint32_t until_renewal(size_t credit)
{
	return (uint32_t)(credit - braid_min(credit / 2, ENOUGH_LEFT));
}

/*
 * Half of the budget is shared evenly among the senders of the last *round*: of
 * as many packets as two budgets.  The rest is for held buffers and newcomers.
 */
static uint32_t share_of(struct braid_rdm_conn *conn)
{
	struct braid_rdm_round *round = &conn->rdm->round;
	size_t budget = conn->rdm->most_buffers, share;

	if (round->packets > 2 * budget)
		*round = (struct braid_rdm_round){ .number = round->number + 1,
						   .before = round->senders };
	round->senders += conn->round != round->number + 1;
	conn->round = round->number + 1;
	share = budget / 2 / braid_max(round->senders, round->before);
	share = braid_min(braid_max(share, LEAST_GRANT), MOST_GRANT);
	round->packets += until_renewal(share);
	return (uint32_t)share;
}

void braid_rx_grant(struct braid_rdm_conn *conn)
{
	struct braid_conn *base = &conn->base;

	conn->wants_grant = false;
	braid_credit_grant(base, base->received + share_of(conn),
			   base->credit.holds);
	conn->until_grant =
		until_renewal(base->credit.granted - base->received);
}

void braid_rx_want_grant(struct braid_rdm_conn *conn)
{
	conn->wants_grant = true;
	braid_conn_schedule(&conn->base, 0);
}

static size_t srq_size(const struct braid_device *device)
{
	return braid_min(MOST_BUFFERS, (size_t)device->attr.max_srq_wr) /
	       BRAID_REPOST_BATCH * BRAID_REPOST_BATCH;
}

void braid_rx_pool_make_up(struct braid_rdm_ep *rdm)
{
	rdm->most_buffers += rdm->most_buffers < srq_size(rdm->ep.device);
}

static int open_srq(struct braid_rdm_ep *rdm)
{
	static const struct braid_bufpool_kind kind = { "packet buffers",
							BRAID_REPOST_BATCH,
							BRAID_BUDGET_RECEIVE,
							true, init_buffer };
	const struct braid_device *device = rdm->ep.device;
	struct ibv_srq_init_attr init = { .srq_context = &rdm->srq_observer };
	int ret;

	rdm->most_buffers = braid_min(rdm->most_buffers, srq_size(device));
	init.attr = (struct ibv_srq_attr){ (uint32_t)srq_size(device), 1, 0 };
	rdm->srq_observer.notify = on_srq_limit;
	braid_task_init(&rdm->refill, refill);
	do
		rdm->srq = ibv_create_srq(device->pd, &init);
	while (!rdm->srq && braid_cache_give_way());
	if (!rdm->srq)
		return braid_device_refuse(device, "a shared receive queue");
	braid_bufpool_init(&rdm->rx_pool, &kind, rdm->ep.worker,
			   sizeof(struct braid_rx_buffer) + BRAID_PACKET_MAX,
			   FIRST_BUFFERS);
	ret = braid_bufpool_grow(&rdm->rx_pool);
	if (ret)
		return ret;
	grow_to(rdm, FIRST_BUFFERS);
	watch(rdm);
	return 0;
}

/* The buffers leave the application most of the memory that may be locked. */
int braid_rx_pool_open(struct braid_rdm_ep *rdm)
{
	struct rlimit locked = { RLIM_INFINITY, RLIM_INFINITY };

	getrlimit(RLIMIT_MEMLOCK, &locked);
	rdm->most_buffers = braid_min(
		braid_max(locked.rlim_cur / 8 / BRAID_PACKET_MAX, PLENTY),
		MOST_BUFFERS);
	braid_pool_init(&rdm->small_packets,
			sizeof(struct braid_unexpected) + BRAID_SMALL_PACKET,
			256, NULL);
	return rdm->rings ? 0 : open_srq(rdm);
}

void braid_rx_pool_close(struct braid_rdm_ep *rdm)
{
	if (rdm->srq) {
		braid_control_lock();
		ibv_destroy_srq(rdm->srq);
		braid_control_unlock();
		braid_task_cancel(rdm->ep.worker, &rdm->refill);
		rdm->srq = NULL;
		braid_worker_drain(rdm->ep.worker);
	}
	braid_bufpool_fini(&rdm->rx_pool);
	braid_bufpool_fini(&rdm->small_pool);
	braid_pool_fini(&rdm->small_packets);
}
