/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Keeps a connection's own receive queue filled. */
#include "rdm/ring.h"

#include "transport/credit.h"

#define FEWEST 8 /* large buffers, however many rings share the budget */
#define FOR_GRANTS 2 /* the peer's take buffers, except on iWARP */

/* An iWARP QP flushes before rdma_cm tells why, as after an orderly close. */
static void ring_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_rx_buffer *buffer =
		container_of(wr, struct braid_rx_buffer, wr);
	struct braid_rdm_conn *conn = buffer->conn;

	braid_list_unlink(&buffer->posted);
	conn->ring.count--;
	conn->ring.stopped |= wc->status != IBV_WC_SUCCESS;
	if (wc->status == IBV_WC_WR_FLUSH_ERR && conn->base.ep->device->iwarp) {
		braid_rx_recycle(conn->rdm, buffer);
		return;
	}
	if (conn->ring.count <= conn->ring.depth / 2)
		braid_rx_want_grant(conn);
	conn->rdm->arrive(wr, wc);
}

static void init_large(struct braid_bufpool *pool, void *object, uint32_t lkey)
{
	braid_rx_init(container_of(pool, struct braid_rdm_ep, rx_pool), object,
		      BRAID_PACKET_MAX, lkey, ring_done);
}

static void init_small(struct braid_bufpool *pool, void *object, uint32_t lkey)
{
	braid_rx_init(container_of(pool, struct braid_rdm_ep, small_pool),
		      object, BRAID_OP_DATA, lkey, ring_done);
}

void braid_rings_open(struct braid_rdm_ep *rdm)
{
	static const struct braid_bufpool_kind large = { "packet buffers",
							 FEWEST,
							 BRAID_BUDGET_RECEIVE,
							 true, init_large },
					       small = { "small packet buffers",
							 BRAID_RING_FIRST,
							 BRAID_BUDGET_RECEIVE,
							 true, init_small };

	braid_bufpool_init(&rdm->rx_pool, &large, rdm->ep.worker,
			   sizeof(struct braid_rx_buffer) + BRAID_PACKET_MAX,
			   SIZE_MAX);
	braid_bufpool_init(&rdm->small_pool, &small, rdm->ep.worker,
			   sizeof(struct braid_rx_buffer) + BRAID_OP_DATA,
			   SIZE_MAX);
}

void braid_ring_grow(struct braid_rdm_conn *conn,
		     const struct braid_packet *packet)
{
	conn->rdm->large_rings += !conn->ring.large;
	conn->ring.large = true;
}

/* A large ring doubles if a burst has nearly emptied it, up to its share. */
static size_t depth_for(const struct braid_rdm_conn *conn)
{
	const struct braid_rdm_ep *rdm = conn->rdm;
	size_t depth = conn->ring.depth;

	if (!conn->ring.large)
		return BRAID_RING_FIRST;
	if (conn->ring.count <= depth / 4 &&
	    conn->base.received > 2 * BRAID_RING_FIRST)
		depth *= 2;
	return braid_min(
		braid_max(depth, BRAID_RING_FIRST),
		braid_max(rdm->most_buffers / rdm->large_rings, FEWEST));
}

static bool post_one(struct braid_rdm_conn *conn)
{
	struct braid_bufpool *pool =
		conn->ring.large ? &conn->rdm->rx_pool : &conn->rdm->small_pool;
	struct braid_rx_buffer *buffer = braid_bufpool_get(pool);
	struct ibv_recv_wr *bad;
	int ret;

	if (!buffer)
		return false;
	buffer->request.next = NULL;
	ret = ibv_post_recv(conn->base.ordered->qp, &buffer->request, &bad);
	if (ret) {
		braid_bufpool_put(pool, buffer);
		braid_conn_refused(&conn->base, NULL, ret);
		return false;
	}
	buffer->conn = conn;
	braid_list_add(&conn->ring.posted, &buffer->posted);
	conn->ring.count++;
	return true;
}

void braid_ring_fill(struct braid_rdm_conn *conn)
{
	struct braid_conn *base = &conn->base;
	uint32_t reserved = base->ep->device->iwarp ? 0 : FOR_GRANTS;

	if (!braid_conn_is_up(base) || !braid_lane_is_active(base->ordered) ||
	    conn->ring.stopped)
		return;
	conn->wants_grant = false;
	if (!braid_rdm_peer_has(conn, BRAID_FEATURE_RING))
		braid_ring_grow(conn, NULL);
	conn->ring.depth = (unsigned int)braid_min(
		depth_for(conn), base->ordered->cm.cap.max_recv_wr);
	braid_rx_post_spent(conn->rdm);
	while (conn->ring.count < conn->ring.depth && post_one(conn))
		;
	if (conn->ring.count > reserved)
		braid_credit_grant(base,
				   base->received + conn->ring.count - reserved,
				   base->credit.holds);
	else
		braid_rdm_conn_abort(
			conn, FI_ENOMEM,
			"no buffers can be had for the peer's packets");
}

void braid_ring_close(struct braid_rdm_conn *conn)
{
	while (!braid_list_empty(&conn->ring.posted))
		braid_rx_recycle(
			conn->rdm,
			container_of(braid_list_pop(&conn->ring.posted),
				     struct braid_rx_buffer, posted));
	conn->rdm->large_rings -= conn->ring.large;
}
