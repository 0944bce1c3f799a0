/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hands each packet that arrives to the part of the endpoint that it is for. */
#include "rdm/ack.h"
#include "rdm/eager.h"
#include "rdm/transfer.h"
#include "rdm/unexpected.h"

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
	[BRAID_PACKET_ACK] = braid_ack_take,
	[BRAID_PACKET_PREFIX] = braid_rdm_prefix,
};

static BRAID_INLINE struct braid_rdm_conn *conn_at(
	const struct braid_rdm_ep *rdm, uint32_t qp_num)
{
	struct braid_map_node *node = braid_map_find(&rdm->by_qp, qp_num);

	return node ? container_of(node, struct braid_rdm_conn, by_qp) : NULL;
}

/* A peer's first packet can be here before the news of its connection. */
static BRAID_NOINLINE void decode(struct braid_rx_buffer *buffer,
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
	else if (conn && (wc->opcode != IBV_WC_RECV ||
			  !braid_packet_decode(&packet, buffer->packet.bytes,
					       wc->byte_len)))
		braid_rdm_conn_violation(conn, "a malformed packet");
	else if (conn && !conn->deaf)
		handlers[packet.type](conn, &packet);
}

/* False if the message is too long, or ends a multi-receive. */
static BRAID_INLINE bool fill(struct braid_rdm_conn *conn,
			      struct braid_matcher *matcher,
			      struct braid_rdm_receive *receive,
			      const struct braid_packet_header *header,
			      size_t len, uint64_t kind)
{
	struct braid_buffers *buffers = &receive->buffers;
	void *to = buffers->iov[0].iov_base;
	bool multi = kind & FI_MSG && receive->flags & FI_MULTI_RECV;

	if (braid_unlikely(
		    len > buffers->len ||
		    (multi &&
		     buffers->len - len < braid_max(receive->min_left, 1)) ||
		    !((receive->flags | conn->rdm->ep.rx.always) &
		      FI_COMPLETION) ||
		    !braid_eager_report(
			    conn->peer, header,
			    (struct fi_cq_tagged_entry){
				    .op_context = receive->posted.context,
				    .flags = kind | FI_RECV,
				    .len = len,
				    .buf = multi ? to : NULL })))
		return false;
	if (multi) {
		buffers->iov[0] =
			(struct iovec){ (char *)to + len, buffers->len -= len };
		braid_copy(to, header + 1, len);
		return true;
	}
	braid_match_remove(matcher, &receive->posted.entry);
	braid_pool_put(&conn->rdm->queue->receives, receive);
	if (braid_likely(len <= buffers->iov[0].iov_len))
		braid_copy(to, header + 1, len);
	else
		braid_iov_scatter(buffers->iov, buffers->count, 0, header + 1,
				  len);
	return true;
}

/* A plain message needs no decoding. */
static BRAID_INLINE bool take_plain(struct braid_rdm_conn *conn,
				    struct braid_matcher *matcher,
				    const struct braid_packet_header *header,
				    size_t size, uint64_t kind)
{
	uint64_t tag = kind & FI_TAGGED ? le64toh(header->tag) : 0;
	struct braid_posted *posted =
		braid_match_posted(matcher, tag, braid_peer_source(conn->peer));

	if (posted)
		return fill(
			conn, matcher,
			container_of(posted, struct braid_rdm_receive, posted),
			header, size - sizeof(*header), kind);
	braid_unexpected_add(conn, matcher, (const char *)header, size, tag,
			     NULL);
	return true;
}

static BRAID_INLINE bool try_plain(struct braid_rdm_ep *rdm,
				   const struct braid_packet_header *header,
				   const struct ibv_wc *wc)
{
	struct braid_rdm_conn *conn = conn_at(rdm, wc->qp_num);

	if (braid_unlikely(wc->status != IBV_WC_SUCCESS ||
			   wc->opcode != IBV_WC_RECV || !conn || conn->deaf ||
			   !braid_eager_is_plain(header, wc->byte_len)))
		return false;
	if (header->type == BRAID_PACKET_TAGGED)
		return take_plain(conn, &rdm->queue->tagged, header,
				  wc->byte_len, FI_TAGGED);
	return header->type == BRAID_PACKET_MESSAGE &&
	       take_plain(conn, &rdm->queue->untagged, header, wc->byte_len,
			  FI_MSG);
}

void braid_rdm_arrive(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_rx_buffer *buffer =
		container_of(wr, struct braid_rx_buffer, wr);
	struct braid_rdm_ep *rdm = buffer->rdm;
	const void *bytes = buffer->packet.bytes;

	if (BRAID_DEBUG && wc->status == IBV_WC_SUCCESS)
		braid_packet_trace(conn_at(rdm, wc->qp_num), "receives", bytes,
				   wc->byte_len);
	if (braid_unlikely(!try_plain(rdm, bytes, wc)))
		decode(buffer, wc);
	if (!buffer->packet.in_pool)
		braid_rx_recycle(rdm, buffer);
}
