/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An endpoint's receive buffers, and its shared receive queue, which grows
 * whenever it runs low.  A packet that must wait keeps its buffer while the
 * queue has plenty of them, and is copied out after that.
 */
#ifndef BRAID_RDM_RX_POOL_H
#define BRAID_RDM_RX_POOL_H

#include "rdm/rdm.h"

#define BRAID_REPOST_BATCH 16

/* Copies up to this size, as of most RTSs, come from a pool. */
#define BRAID_SMALL_PACKET 72

/* A packet as it came, with room for what a message needs while it waits. */
struct braid_unexpected {
	union {
		struct braid_arrived arrived;
		struct {
			struct braid_list in_order;
			struct braid_map_node node;
		} claim;
	};
	struct braid_peer *peer;
	struct braid_unexpected *prefix;
	uint32_t serial; /* of the connection that brought it */
	uint16_t size; /* of `bytes` */
	bool in_pool; /* it is part of an rx buffer, which is off the queue */
	_Alignas(8) char bytes[];
};

static_assert(sizeof(struct braid_unexpected) + BRAID_SMALL_PACKET <= 128,
	      "a message whose payload is held back stays cheap");

struct braid_rx_buffer {
	void *next_free;
	struct braid_wr wr;
	struct braid_rdm_ep *rdm;
	struct braid_rdm_conn *conn; /* whose ring it is in */
	struct braid_list posted;
	struct ibv_recv_wr request;
	struct ibv_sge sge;
	struct braid_unexpected packet;
};

/* Its buffers complete in rdm->arrive(). */
int braid_rx_pool_open(struct braid_rdm_ep *rdm);
/* No packet may be kept any more. */
void braid_rx_pool_close(struct braid_rdm_ep *rdm);
/* A QP has stopped, and on Soft-RoCE may have kept a shared buffer for good. */
void braid_rx_pool_make_up(struct braid_rdm_ep *rdm);

void braid_rx_init(struct braid_rdm_ep *rdm, struct braid_rx_buffer *buffer,
		   uint32_t size, uint32_t lkey,
		   void (*done)(struct braid_wr *wr, const struct ibv_wc *wc));

/* The first has the connection's next run renew its peer's credit. */
void braid_rx_want_grant(struct braid_rdm_conn *conn);
/* Grants a connection its share of the shared receive queue. */
void braid_rx_grant(struct braid_rdm_conn *conn);

/* Gives spent buffers to the shared receive queue, or to the rings' pools. */
void braid_rx_post_spent(struct braid_rdm_ep *rdm);

static BRAID_INLINE void braid_rx_recycle(struct braid_rdm_ep *rdm,
					  struct braid_rx_buffer *buffer)
{
	buffer->request.next = rdm->spent;
	rdm->spent = &buffer->request;
	if (braid_unlikely(++rdm->spent_count == BRAID_REPOST_BATCH))
		braid_rx_post_spent(rdm);
}

struct braid_unexpected *braid_rx_copy(struct braid_rdm_ep *rdm,
				       const char *bytes, size_t size);

/* Keeps the packet that is being handled.  NULL for lack of memory. */
static BRAID_INLINE struct braid_unexpected *braid_rx_keep(
	struct braid_rdm_ep *rdm, const char *bytes, size_t size)
{
	struct braid_unexpected *packet =
		container_of(bytes, struct braid_unexpected, bytes);

	if (braid_unlikely(!rdm->keepable))
		return braid_rx_copy(rdm, bytes, size);
	rdm->keepable--;
	packet->in_pool = true;
	packet->size = (uint16_t)size;
	return packet;
}

static BRAID_INLINE void braid_rx_release(struct braid_rdm_ep *rdm,
					  struct braid_unexpected *packet)
{
	if (braid_unlikely(!packet->in_pool)) {
		if (packet->size <= BRAID_SMALL_PACKET)
			braid_pool_put(&rdm->small_packets, packet);
		else
			free(packet);
		return;
	}
	packet->in_pool = false;
	rdm->keepable++;
	braid_rx_recycle(rdm,
			 container_of(packet, struct braid_rx_buffer, packet));
}

#endif
