/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hands each packet that arrives to the part of the endpoint that it is for. */
#include "device/qp.h"
#include "rdm/ack.h"
#include "rdm/cancel.h"
#include "rdm/eager.h"
#include "rdm/keys.h"
#include "rdm/lanes.h"
#include "rdm/park.h"
#include "rdm/ring.h"
#include "rdm/transfer.h"
#include "rdm/unexpected.h"
#include "transport/credit.h"

static void take_pause(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet)
{
	conn->base.credit.held = packet->type == BRAID_PACKET_PAUSE;
	braid_rdm_conn_gate(conn);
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
	[BRAID_PACKET_ACK] = braid_ack_take,
	[BRAID_PACKET_PREFIX] = braid_rdm_prefix,
	[BRAID_PACKET_COUNT] = braid_target_count,
	[BRAID_PACKET_HEARD] = braid_keys_heard,
	[BRAID_PACKET_PARK] = braid_park_hear,
	[BRAID_PACKET_GROW] = braid_ring_grow,
	[BRAID_PACKET_NARROW] = braid_lanes_narrow,
	[BRAID_PACKET_CANCEL] = braid_cancel_hear,
};

static BRAID_INLINE struct braid_rdm_conn *conn_at(
	const struct braid_rdm_ep *rdm, uint32_t qp_num)
{
	struct braid_map_node *node = braid_map_find(&rdm->by_qp, qp_num);

	return node ? container_of(node, struct braid_rdm_conn, by_qp) : NULL;
}

/* Counts can wait for a thread that naps. */
static BRAID_INLINE void handle(struct braid_rdm_conn *conn,
				const struct braid_packet *packet)
{
	if (packet->type != BRAID_PACKET_COUNT &&
	    packet->type != BRAID_PACKET_HEARD)
		conn->rdm->ep.worker->needed = true;
	handlers[packet->type](conn, packet);
}

static void take_immediate(struct braid_rdm_conn *conn, const struct ibv_wc *wc)
{
	braid_target_wrote(
		conn, &(struct braid_packet){ .flags = BRAID_PACKET_CQ_DATA,
					      .data = be32toh(wc->imm_data),
					      .len = wc->byte_len });
}

static bool is_grant(const struct ibv_wc *wc)
{
	return wc->opcode == IBV_WC_RECV && wc->wc_flags & IBV_WC_WITH_IMM &&
	       !wc->byte_len;
}

static void take_grant(struct braid_rdm_conn *conn, const struct ibv_wc *wc)
{
	braid_credit_take(&conn->base, be32toh(wc->imm_data));
	braid_rdm_conn_gate(conn);
	if (conn->base.next)
		braid_conn_schedule(&conn->base, 0);
}

static BRAID_INLINE void count(struct braid_rdm_conn *conn)
{
	conn->base.received++;
	if (braid_unlikely(!--conn->until_grant))
		braid_rx_want_grant(conn);
}

static BRAID_INLINE void decode(struct braid_rx_buffer *buffer,
				struct braid_rdm_conn *conn,
				const struct ibv_wc *wc)
{
	struct braid_packet packet;

	if (wc->status != IBV_WC_SUCCESS)
		braid_lane_fail(conn->base.ordered, wc->status, true,
				braid_is_bad_key(wc->status));
	else if (conn->deaf)
		return;
	else if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		take_immediate(conn, wc);
	else if (is_grant(wc))
		take_grant(conn, wc);
	else if (braid_packet_decode(&packet, buffer->packet.bytes,
				     wc->byte_len))
		handle(conn, &packet);
	else
		braid_rdm_conn_violation(conn, "a malformed packet");
}

/*
 * A plain message, which needs no decoding.  As with the call forms, there is a
 * brief instance of what follows, for the oldest receive or none, and a full
 * one.
 */
struct plain {
	struct braid_rdm_ep *rdm;
	struct braid_rdm_conn *conn;
	const struct braid_packet_header *header;
	size_t len;
	bool brief;
};

/* False if it is too long, ends a multi-receive, or is for device memory. */
static BRAID_INLINE bool fill(const struct plain *plain,
			      struct braid_matcher *matcher,
			      struct braid_posted *posted, uint64_t kind)
{
	struct braid_rdm_receive *receive =
		container_of(posted, struct braid_rdm_receive, posted);
	struct braid_buffers *buffers = &receive->buffers;
	struct braid_ep *ep = &plain->rdm->ep;
	bool multi = kind & FI_MSG && receive->flags & FI_MULTI_RECV;
	void *to = buffers->iov[0].iov_base;
	uint64_t flags = receive->flags | (plain->brief ? 0 : ep->rx.always);
	size_t len = plain->len;

	if (braid_unlikely(!(flags & FI_COMPLETION) ||
			   (plain->brief ? len > buffers->iov[0].iov_len ||
						   posted->entry.filings
					 : len > buffers->len ||
						   flags & BRAID_ON_DEVICE)))
		return false;
	if (braid_unlikely(
		    (multi &&
		     buffers->len - len < braid_max(receive->min_left, 1)) ||
		    !braid_eager_report(ep, plain->conn->peer, plain->header,
					(struct fi_cq_tagged_entry){
						.op_context = posted->context,
						.flags = kind | FI_RECV,
						.len = len,
						.buf = multi ? to : NULL })))
		return false;
	if (multi) {
		buffers->iov[0] =
			(struct iovec){ (char *)to + len, buffers->len -= len };
	} else {
		if (!plain->brief && posted->entry.filings)
			braid_match_unfile(matcher, &posted->entry);
		braid_list_unlink(&posted->entry.in_order);
		braid_pool_put(&plain->rdm->queue->receives, receive);
	}
	if (plain->brief || multi || len <= buffers->iov[0].iov_len)
		braid_copy(to, plain->header + 1, len);
	else
		braid_iov_scatter(buffers->iov, buffers->count, 0,
				  plain->header + 1, len);
	return true;
}

enum outcome {
	DECLINED,
	RECEIVED,
	KEPT
};

static BRAID_INLINE enum outcome match(const struct plain *plain,
				       struct braid_matcher *matcher,
				       uint64_t kind)
{
	struct braid_rdm_ep *rdm = plain->rdm;
	uint64_t tag = kind & FI_TAGGED ? le64toh(plain->header->tag) : 0;
	struct braid_peer *peer = plain->conn->peer;
	struct braid_posted *posted = NULL;

	if (!plain->brief) {
		posted = braid_match_posted(matcher, tag,
					    braid_peer_source(peer));
	} else if (!braid_list_empty(&matcher->posted)) {
		posted = braid_match_first(matcher);
		if (!braid_peer_is_current(peer, &rdm->ep) ||
		    !braid_match_fits(posted, tag, peer->source))
			return DECLINED;
		return fill(plain, matcher, posted, kind) ? RECEIVED : DECLINED;
	} else if (!rdm->keepable) {
		return DECLINED;
	}
	if (posted)
		return fill(plain, matcher, posted, kind) ? RECEIVED : DECLINED;
	braid_unexpected_add(rdm, plain->conn, matcher,
			     (const char *)plain->header,
			     sizeof(*plain->header) + plain->len, tag, NULL);
	return KEPT;
}

static BRAID_INLINE enum outcome try_plain(struct braid_rx_buffer *buffer,
					   struct braid_rdm_conn *conn,
					   const struct ibv_wc *wc, bool brief)
{
	const struct braid_packet_header *header =
		(const void *)buffer->packet.bytes;
	const struct plain plain = { buffer->rdm, conn, header,
				     wc->byte_len - sizeof(*header), brief };

	if (braid_unlikely(wc->status != IBV_WC_SUCCESS ||
			   wc->opcode != IBV_WC_RECV ||
			   !braid_eager_is_plain(header, wc->byte_len)))
		return DECLINED;
	if (header->type == BRAID_PACKET_TAGGED)
		return match(&plain, &plain.rdm->queue->tagged, FI_TAGGED);
	return header->type == BRAID_PACKET_MESSAGE
		       ? match(&plain, &plain.rdm->queue->untagged, FI_MSG)
		       : DECLINED;
}

/* A peer's first packet can be here before the news of its QP. */
static BRAID_NOINLINE struct braid_rdm_conn *find_conn(struct braid_rdm_ep *rdm,
						       uint32_t qp_num)
{
	struct braid_rdm_conn *conn = conn_at(rdm, qp_num);

	if (braid_unlikely(!conn || !braid_conn_is_open(&conn->base)))
		return braid_rdm_conn_by_qp(rdm, qp_num);
	if (!conn->deaf)
		*braid_rdm_recent(rdm, qp_num) = conn;
	return conn;
}

static BRAID_NOINLINE void arrive_in_full(struct braid_rx_buffer *buffer,
					  const struct ibv_wc *wc)
{
	struct braid_rdm_ep *rdm = buffer->rdm;
	struct braid_rdm_conn *conn = *braid_rdm_recent(rdm, wc->qp_num);

	if (!conn || conn->by_qp.key != wc->qp_num ||
	    !braid_conn_is_open(&conn->base))
		conn = find_conn(rdm, wc->qp_num);
	if (conn) {
		if (conn->deaf ||
		    try_plain(buffer, conn, wc, false) == DECLINED)
			decode(buffer, conn, wc);
		if (wc->status == IBV_WC_SUCCESS && !is_grant(wc))
			count(conn);
	}
	if (!buffer->packet.in_pool)
		braid_rx_recycle(rdm, buffer);
}

void braid_rdm_arrive(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_rx_buffer *buffer =
		container_of(wr, struct braid_rx_buffer, wr);
	struct braid_rdm_ep *rdm = buffer->rdm;
	struct braid_rdm_conn *conn = *braid_rdm_recent(rdm, wc->qp_num);
	enum outcome outcome = DECLINED;

	if (BRAID_DEBUG && wc->status == IBV_WC_SUCCESS && !is_grant(wc))
		braid_packet_trace(conn_at(rdm, wc->qp_num), "receives",
				   buffer->packet.bytes, wc->byte_len);
	if (braid_likely(conn && conn->by_qp.key == wc->qp_num))
		outcome = try_plain(buffer, conn, wc, true);
	if (outcome == DECLINED) {
		arrive_in_full(buffer, wc);
		return;
	}
	count(conn);
	if (outcome == RECEIVED)
		braid_rx_recycle(rdm, buffer);
}
