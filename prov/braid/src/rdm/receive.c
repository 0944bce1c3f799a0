/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The application's receives: posting, peeking, cancelling and completing. */
#include "rdm/ack.h"
#include "rdm/transfer.h"
#include "rdm/unexpected.h"
#include "util/iov.h"

void braid_rdm_queue_init(struct braid_rdm_queue *queue)
{
	braid_matcher_init(&queue->tagged);
	braid_matcher_init(&queue->untagged);
	braid_pool_init(&queue->receives, sizeof(struct braid_rdm_receive), 64,
			NULL);
	braid_list_init(&queue->claims);
	braid_list_init(&queue->paused);
	braid_list_init(&queue->ended);
}

void braid_rdm_queue_fini(struct braid_rdm_queue *queue)
{
	braid_matcher_fini(&queue->tagged);
	braid_matcher_fini(&queue->untagged);
	braid_pool_fini(&queue->receives);
	braid_map_fini(&queue->claimed);
}

struct braid_rdm_queue *braid_rdm_queue_of(struct braid_ep *ep)
{
	if (ep->srx)
		ep = ep->srx;
	return ep->ops->transmit
		       ? &braid_rdm_of(ep)->own
		       : &container_of(ep, struct braid_rdm_shared, ep)->queue;
}

static struct braid_matcher *matcher_for(struct braid_rdm_queue *queue,
					 bool tagged)
{
	return tagged ? &queue->tagged : &queue->untagged;
}

static struct braid_rdm_receive *receive_of(const struct braid_posted *posted)
{
	return container_of(posted, struct braid_rdm_receive, posted);
}

static struct fi_cq_tagged_entry describe(const struct braid_packet *packet,
					  void *context, uint64_t flags)
{
	bool has_data = packet->flags & BRAID_PACKET_CQ_DATA;

	return (struct fi_cq_tagged_entry){
		.op_context = context,
		.flags = (flags & ~FI_MULTI_RECV) |
			 (has_data ? FI_REMOTE_CQ_DATA : 0),
		.len = packet->len,
		.data = has_data ? packet->data : 0,
		.tag = packet->type == BRAID_PACKET_TAGGED ? packet->tag : 0,
	};
}

/* The last completion of a multi-receive says that its buffer is free. */
static BRAID_INLINE void complete(struct braid_peer *peer,
				  struct braid_rdm_receive *receive,
				  struct fi_cq_tagged_entry entry, size_t sent,
				  const struct braid_error *error)
{
	struct braid_ep *ep = peer->ep;
	fi_addr_t source = braid_peer_reported_source(peer);
	bool multi = receive->flags & FI_MULTI_RECV;

	if (receive->flags & FI_PEER) {
		if (receive->flags & FI_MSG)
			entry.buf = receive->buffers.iov[0].iov_base;
		braid_list_add(&braid_rdm_of(ep)->queue->ended,
			       &receive->posted.entry.in_order);
	} else if (!multi || (!--receive->users && receive->retired)) {
		entry.flags |= receive->flags & FI_MULTI_RECV;
		braid_pool_put(&braid_rdm_of(ep)->queue->receives, receive);
	}
	if (error)
		braid_ep_received(ep, entry, source, error, 0);
	else if (ep->caps & FI_SOURCE_ERR && peer->source == FI_ADDR_NOTAVAIL &&
		 sent == entry.len)
		braid_ep_stranger(
			ep, entry,
			&(struct braid_name){ .addr = braid_peer_name(peer) });
	else if (sent != entry.len || !braid_ep_try_received(ep, entry, source))
		braid_ep_delivered(ep, entry, source, sent);
}

static void rndv_done(struct braid_transfer *transfer,
		      const struct braid_error *error)
{
	complete(transfer->conn->peer, transfer->receive, transfer->result,
		 transfer->sent, error);
}

/* Cuts a message's share off a multi-receive.  True if more will fit. */
static bool carve(struct braid_rdm_receive *receive,
		  struct fi_cq_tagged_entry *entry)
{
	struct iovec *left = &receive->buffers.iov[0];

	entry->buf = left->iov_base;
	left->iov_base = braid_ptr((uintptr_t)left->iov_base + entry->len);
	left->iov_len = receive->buffers.len -= entry->len;
	receive->users++;
	receive->retired = !left->iov_len || left->iov_len < receive->min_left;
	return !receive->retired;
}

/* Returns `error` if it fails, and else NULL. */
static const struct braid_error *copy_out(struct braid_ep *ep, bool on_device,
					  const struct braid_buffers *buffers,
					  const struct braid_packet *packet,
					  size_t len, struct braid_error *error)
{
	size_t first = braid_min(packet->prefix_len, len);

	if (on_device)
		return braid_hmem_scatter(ep, buffers, 0, packet->prefix, first,
					  error) ||
				       braid_hmem_scatter(ep, buffers, first,
							  packet->payload,
							  len - first, error)
			       ? error
			       : NULL;
	braid_iov_scatter(buffers->iov, buffers->count, 0, packet->prefix,
			  first);
	braid_iov_scatter(buffers->iov, buffers->count, first, packet->payload,
			  len - first);
	return NULL;
}

/*
 * `conn` is NULL if it has closed, and `posted_in` if the receive is on no
 * list.  Returns whether it takes more messages; if not, it may be gone.
 */
static bool deliver(struct braid_peer *peer, struct braid_rdm_conn *conn,
		    const struct braid_packet *packet,
		    struct braid_rdm_receive *receive,
		    struct braid_matcher *posted_in)
{
	struct fi_cq_tagged_entry entry =
		describe(packet, receive->posted.context, receive->flags);
	struct braid_buffers buffers = receive->buffers;
	struct braid_transfer *transfer;
	struct braid_error error;
	bool more;

	if (braid_unlikely(receive->flags & BRAID_ON_DEVICE) &&
	    receive->reported)
		entry.flags |= FI_COMPLETION;
	entry.len = braid_min(entry.len, buffers.len);
	more = receive->flags & FI_MULTI_RECV && carve(receive, &entry);
	if (!more && posted_in)
		braid_match_remove(posted_in, &receive->posted.entry);
	if (!(packet->flags & BRAID_PACKET_RTS)) {
		complete(peer, receive, entry, packet->len,
			 copy_out(peer->ep, receive->flags & BRAID_ON_DEVICE,
				  &buffers, packet, entry.len, &error));
	} else if (!conn) {
		braid_error_format(
			&error, peer->last_error,
			"the connection with %s ended while it still had the message's bytes",
			braid_addr_text(&peer->addr).s);
		complete(peer, receive, entry, entry.len, &error);
	} else if ((transfer = braid_transfer_new(conn, rndv_done))) {
		transfer->buffers = buffers;
		transfer->len = entry.len;
		transfer->sent = packet->len;
		transfer->result = entry;
		transfer->receive = receive;
		transfer->on_device = receive->flags & BRAID_ON_DEVICE;
		braid_transfer_take(transfer, packet, packet->id);
	} else {
		braid_rdm_conn_out_of_memory(conn);
		braid_error_format(&error, FI_ENOMEM,
				   "no memory for a large receive");
		complete(peer, receive, entry, entry.len, &error);
	}
	return more;
}

static void join(struct braid_packet *packet,
		 const struct braid_unexpected *prefix)
{
	if (!prefix)
		return;
	packet->prefix = prefix->bytes + sizeof(struct braid_packet_header);
	packet->prefix_len = prefix->size - sizeof(struct braid_packet_header);
	packet->len += packet->prefix_len;
}

void braid_rdm_prefix(struct braid_rdm_conn *conn,
		      const struct braid_packet *packet)
{
	if (conn->prefix)
		braid_rdm_conn_violation(conn, "two prefixes for one message");
	else if (!(conn->prefix = braid_rx_keep(conn->rdm, packet->bytes,
						packet->size)))
		braid_rdm_conn_out_of_memory(conn);
}

void braid_rdm_message(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet)
{
	bool tagged = packet->type == BRAID_PACKET_TAGGED;
	struct braid_matcher *matcher = matcher_for(conn->rdm->queue, tagged);
	uint64_t tag = tagged ? packet->tag : 0;
	struct braid_posted *posted =
		braid_match_posted(matcher, tag, braid_peer_source(conn->peer));
	struct braid_unexpected *prefix =
		packet->flags & BRAID_PACKET_PREFIXED ? conn->prefix : NULL;

	if (packet->flags & BRAID_PACKET_PREFIXED && !prefix) {
		braid_rdm_conn_violation(conn, "a message without its prefix");
		return;
	}
	if (posted && prefix) {
		struct braid_packet whole = *packet;

		join(&whole, prefix);
		deliver(conn->peer, conn, &whole, receive_of(posted), matcher);
		braid_rx_release(conn->rdm, prefix);
	} else if (posted) {
		deliver(conn->peer, conn, packet, receive_of(posted), matcher);
	} else if (!braid_unexpected_add(conn->rdm, conn, matcher,
					 packet->bytes, packet->size, tag,
					 prefix)) {
		return;
	}
	if (prefix)
		conn->prefix = NULL;
	if (prefix && conn->park)
		braid_conn_schedule(&conn->base, 0);
	if (packet->flags & (BRAID_PACKET_ANSWER | BRAID_PACKET_COUNTED))
		braid_packet_answer(conn, packet, BRAID_REPLY_OK);
}

/* The packet passed its checks when it arrived. */
static void unpack(const struct braid_unexpected *message,
		   struct braid_packet *packet)
{
	braid_packet_decode(packet, message->bytes, message->size);
	join(packet, message->prefix);
}

struct fi_cq_tagged_entry braid_rdm_describe(
	const struct braid_unexpected *message)
{
	struct braid_packet packet;

	unpack(message, &packet);
	return describe(&packet, NULL,
			FI_RECV |
				(packet.type == BRAID_PACKET_TAGGED ? FI_TAGGED
								    : FI_MSG));
}

void braid_rdm_discard(struct braid_unexpected *message)
{
	struct braid_rdm_conn *conn = braid_unexpected_conn(message);
	struct braid_packet packet;

	unpack(message, &packet);
	if (conn && packet.flags & BRAID_PACKET_RTS)
		braid_packet_reply(conn, packet.id, BRAID_REPLY_OK);
	braid_unexpected_free(braid_rdm_of(message->peer->ep), message);
}

bool braid_rdm_deliver(struct braid_unexpected *message,
		       struct braid_rdm_receive *receive)
{
	struct braid_packet packet;
	bool more;

	unpack(message, &packet);
	more = deliver(message->peer, braid_unexpected_conn(message), &packet,
		       receive, NULL);
	braid_unexpected_free(braid_rdm_of(message->peer->ep), message);
	return more;
}

static struct braid_posted wanted_by(const struct braid_ep *ep,
				     const struct braid_request *request)
{
	bool tagged = request->flags & FI_TAGGED;

	return (struct braid_posted){
		.context = request->context,
		.tag = tagged ? request->tag : 0,
		.ignore = tagged ? request->ignore : 0,
		.source = ep->caps & FI_DIRECTED_RECV ? request->peer
						      : FI_ADDR_UNSPEC,
	};
}

/* Reports a message without receiving it, and drops it for FI_DISCARD. */
static void report_seen(struct braid_unexpected *message,
			const struct braid_request *request)
{
	struct braid_packet packet;

	unpack(message, &packet);
	braid_ep_received(
		message->peer->ep,
		describe(&packet, request->context, request->flags | FI_PEEK),
		braid_peer_reported_source(message->peer), NULL, 0);
	if (request->flags & FI_DISCARD)
		braid_rdm_discard(message);
}

static void peek(struct braid_ep *ep, const struct braid_request *request)
{
	struct braid_rdm_queue *queue = braid_rdm_queue_of(ep);
	struct braid_posted wanted = wanted_by(ep, request);
	struct braid_unexpected *message;
	struct braid_error error;

	braid_worker_progress(ep->worker);
	message = braid_unexpected_find(queue, &queue->tagged, &wanted);
	if (!message) {
		braid_error_cause(&error, FI_ENOMSG, FI_BRAID_CAUSE_NO_MATCH,
				  NULL, 0);
		braid_ep_received(braid_ep_reporter(ep),
				  (struct fi_cq_tagged_entry){
					  .op_context = request->context,
					  .flags = request->flags,
					  .tag = request->tag },
				  FI_ADDR_NOTAVAIL, &error, 0);
		return;
	}
	if (request->flags & (FI_CLAIM | FI_DISCARD))
		braid_match_remove(&queue->tagged, &message->arrived.entry);
	if (request->flags & FI_CLAIM && !(request->flags & FI_DISCARD))
		braid_unexpected_claim(message, request->context);
	report_seen(message, request);
}

static int check(const struct braid_ep *ep, const struct braid_request *request)
{
	uint64_t flags = request->flags;

	if (flags & FI_TAGGED ? flags & FI_MULTI_RECV
			      : flags & (FI_PEEK | FI_CLAIM | FI_DISCARD))
		return braid_refuse(
			FI_EBADFLAGS,
			"FI_MULTI_RECV is for untagged receives, and peeking for tagged ones");
	if (flags & FI_DISCARD && !(flags & (FI_PEEK | FI_CLAIM)))
		return braid_refuse(FI_EBADFLAGS,
				    "FI_DISCARD needs FI_PEEK or FI_CLAIM");
	if (flags & FI_MULTI_RECV && request->count != 1)
		return braid_refuse(FI_EINVAL,
				    "a multi-receive has one buffer");
	return braid_async_check(ep->device);
}

static ssize_t redeem(struct braid_rdm_queue *queue,
		      const struct braid_request *request,
		      struct braid_rdm_receive *receive)
{
	struct braid_unexpected *message =
		braid_unexpected_redeem(queue, request->context);

	if (!message || request->flags & FI_DISCARD)
		braid_pool_put(&queue->receives, receive);
	if (!message)
		return braid_refuse(
			FI_EINVAL,
			"no message has been claimed with this context");
	if (request->flags & FI_DISCARD)
		report_seen(message, request);
	else
		braid_rdm_deliver(message, receive);
	return 0;
}

ssize_t braid_rdm_receive(struct braid_ep *ep,
			  const struct braid_request *request)
{
	struct braid_rdm_queue *queue = braid_rdm_queue_of(ep);
	struct braid_matcher *matcher =
		matcher_for(queue, request->flags & FI_TAGGED);
	struct braid_unexpected *message;
	struct braid_rdm_receive *receive;
	bool more = true;
	int ret = check(ep, request);

	if (ret)
		return ret;
	if (request->flags & FI_PEEK) {
		peek(ep, request);
		return 0;
	}
	receive = braid_pool_get(&queue->receives);
	if (!receive)
		return braid_refuse(FI_ENOMEM, "no memory for a receive");
	receive->posted = wanted_by(ep, request);
	receive->flags = request->flags;
	receive->reported = request->flags & FI_COMPLETION;
	if (request->flags & BRAID_ON_DEVICE)
		receive->flags &= ~FI_COMPLETION;
	receive->min_left = ep->min_multi_recv;
	receive->users = 0;
	receive->retired = false;
	braid_buffers_set(&receive->buffers, request);
	if (request->flags & FI_CLAIM)
		return redeem(queue, request, receive);
	while (more && (message = braid_unexpected_find(queue, matcher,
							&receive->posted))) {
		braid_match_remove(matcher, &message->arrived.entry);
		more = braid_rdm_deliver(message, receive);
	}
	if (more)
		braid_match_post(matcher, &receive->posted);
	return 0;
}

/* A multi-receive that is being filled ends with its last message. */
static void withdraw(struct braid_ep *ep, struct braid_rdm_receive *receive,
		     const struct braid_error *error)
{
	struct braid_rdm_queue *queue = braid_rdm_queue_of(ep);

	braid_match_remove(matcher_for(queue, receive->flags & FI_TAGGED),
			   &receive->posted.entry);
	receive->retired = true;
	if (receive->flags & FI_MULTI_RECV && receive->users)
		return;
	braid_ep_received(braid_ep_reporter(ep),
			  (struct fi_cq_tagged_entry){
				  .op_context = receive->posted.context,
				  .flags = receive->flags },
			  FI_ADDR_NOTAVAIL, error, 0);
	braid_pool_put(&queue->receives, receive);
}

bool braid_rdm_cancel(struct braid_ep *ep, void *context)
{
	struct braid_rdm_queue *queue = braid_rdm_queue_of(ep);
	struct braid_posted *posted =
		braid_match_context(&queue->tagged, context);
	struct braid_error error;

	if (!posted &&
	    !(posted = braid_match_context(&queue->untagged, context)))
		return false;
	braid_error_cause(&error, FI_ECANCELED, FI_BRAID_CAUSE_CANCELED, NULL,
			  0);
	withdraw(ep, receive_of(posted), &error);
	return true;
}

void braid_rdm_withdraw_receives(struct braid_rdm_ep *rdm,
				 const struct braid_error *error)
{
	for (int tagged = 1; tagged >= 0; tagged--)
		braid_list_for_each_safe(
			pos, &matcher_for(rdm->queue, tagged)->posted)
			withdraw(&rdm->ep,
				 container_of(pos, struct braid_rdm_receive,
					      posted.entry.in_order),
				 error);
}

void braid_rdm_fail_receives(struct braid_rdm_ep *rdm,
			     const struct braid_error *error)
{
	braid_ep_decline_all(&rdm->ep);
	braid_rdm_withdraw_receives(rdm, error);
}

static void shared_close(struct braid_ep *ep)
{
	braid_rdm_queue_fini(braid_rdm_queue_of(ep));
}

static const struct braid_ep_ops shared_ops = {
	.classes = FI_MSG | FI_TAGGED,
	.move = braid_ep_switch,
	.close = shared_close,
	.receive = braid_rdm_receive,
	.cancel = braid_rdm_cancel,
};

int braid_rdm_open_srx(struct braid_domain *domain, const struct fi_info *info,
		       struct braid_ep **srx)
{
	*srx = braid_ep_alloc(sizeof(struct braid_rdm_shared), domain, info,
			      &shared_ops);
	if (!*srx)
		return -FI_ENOMEM;
	braid_rdm_queue_init(braid_rdm_queue_of(*srx));
	return 0;
}
