/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Packets are built in an operation's own bytes or in a bounce buffer.  The
 * application hears -FI_EAGAIN when there is none; the provider's own packets
 * wait in a backlog.
 */
#include "rdm/emit.h"

#include <stdlib.h>

#include "rdm/transfer.h"
#include "util/iov.h"

/* Of answers with bytes: above what a peer's own limits let it wait for. */
#define BACKLOG_LIMIT (4 * BRAID_AWAITING_LIMIT)

/* Of a link's operations, the most that its streams take. */
#define STREAM_WINDOW 16

struct waiting_packet {
	struct braid_list entry;
	size_t size;
	bool loaded; /* it has a payload */
	char bytes[];
};

static void init_bounce(struct braid_stock *stock, void *object, uint32_t lkey)
{
	((struct braid_bounce *)object)->lkey = lkey;
}

static const struct braid_stock_kind bounce_kind = { "bounce buffers", 8,
						     BRAID_BUDGETS, true,
						     init_bounce };

void braid_bounces_init(struct braid_rdm_ep *rdm)
{
	braid_stock_init(&rdm->bounces, &bounce_kind, rdm->ep.domain,
			 sizeof(struct braid_bounce), SIZE_MAX);
	rdm->bounces_left = rdm->ep.tx.size;
}

void braid_carrier_unload(struct braid_link *link, struct braid_op *op)
{
	struct braid_bounce *bounce = op->user[0];

	if (!bounce)
		return;
	++*bounce->quota;
	braid_stock_put(&link->rdm->bounces, bounce);
	op->user[0] = NULL;
}

void braid_carrier_put(struct braid_link *link, struct braid_op *op)
{
	braid_carrier_unload(link, op);
	op->finish = NULL;
	braid_conn_put_op(&link->conn, op);
}

/* If this fails the link does, and whoever waits hears of that. */
static void quiet_done(struct braid_op *op, const struct braid_error *error)
{
	struct braid_link *link = braid_link_of(op->conn);

	braid_carrier_unload(link, op);
	braid_link_resume(link);
}

static void reported_done(struct braid_op *op, const struct braid_error *error)
{
	braid_ep_sent(op->conn->ep, op->context, op->flags, error);
	quiet_done(op, error);
}

/* FI_INJECT has a closing endpoint wait until the packet has left. */
static struct braid_op *get_carrier(struct braid_link *link, size_t *quota,
				    size_t size, char **bytes)
{
	struct braid_op *op = braid_conn_get_op(&link->conn);
	struct braid_bounce *bounce = NULL;

	if (!op)
		return NULL;
	if (size > sizeof(op->data) &&
	    (!*quota || !(bounce = braid_stock_get(&link->rdm->bounces)))) {
		braid_conn_put_op(&link->conn, op);
		return NULL;
	}
	op->kind = BRAID_OP_SEND;
	op->flags = FI_INJECT;
	op->finish = quiet_done;
	op->user[0] = bounce;
	*bytes = bounce ? bounce->data : op->data;
	braid_op_use_data(op, size);
	if (bounce) {
		bounce->quota = quota;
		--*quota;
		op->bulk.local.pieces[0] =
			(struct braid_piece){ (uintptr_t)bounce->data, size,
					      bounce->lkey };
	}
	return op;
}

static size_t *application_quota(struct braid_link *link)
{
	return link->rdm->bounces_left ? &link->rdm->bounces_left
				       : &link->spare_bounces;
}

struct braid_op *braid_carrier_get(struct braid_link *link, size_t size,
				   char **bytes)
{
	return get_carrier(link, application_quota(link), size, bytes);
}

void braid_carrier_report(struct braid_op *op,
			  const struct braid_request *request)
{
	op->context = request->context;
	op->flags = request->flags & ~(FI_REMOTE_CQ_DATA | FI_FENCE);
	op->finish = op->user[0] ? reported_done : NULL;
}

static struct braid_op *load_packet(struct braid_link *link, size_t *quota,
				    const struct braid_packet *packet,
				    char **payload)
{
	char head[BRAID_PACKET_HEAD_MAX], *bytes;
	size_t size = braid_packet_encode(packet, head);
	struct braid_op *op =
		get_carrier(link, quota, size + packet->payload_len, &bytes);

	if (op)
		*payload = mempcpy(bytes, head, size);
	return op;
}

struct braid_op *braid_packet_load(struct braid_link *link,
				   const struct braid_packet *packet,
				   char **payload)
{
	return load_packet(link, application_quota(link), packet, payload);
}

static bool is_dying(const struct braid_link *link)
{
	return link->conn.failed || link->conn.halted;
}

/* A peer that has stopped reading must not get all of the domain's operations.
 */
static bool has_room(const struct braid_link *link)
{
	return link->conn.credits > -(int)link->rdm->ep.tx.size;
}

static void defer(struct braid_link *link, const struct braid_packet *packet)
{
	struct waiting_packet *waiting = NULL;
	struct braid_error error;

	if (!packet->payload_len || link->backlog_loaded < BACKLOG_LIMIT)
		waiting = malloc(sizeof(*waiting) + BRAID_PACKET_HEAD_MAX +
				 packet->payload_len);
	if (!waiting) {
		braid_error_format(&error, FI_ENOMEM,
				   "no room for more than %zu unsent answers",
				   link->backlog_count);
		braid_conn_fail(&link->conn, &error);
		return;
	}
	waiting->size = braid_packet_encode(packet, waiting->bytes);
	braid_copy(waiting->bytes + waiting->size, packet->payload,
		   packet->payload_len);
	waiting->size += packet->payload_len;
	braid_list_add(&link->backlog, &waiting->entry);
	link->backlog_count++;
	link->backlog_loaded += waiting->loaded = packet->payload_len != 0;
	braid_link_note_debt(link);
	braid_hub_hurry(link->conn.hub);
}

void braid_packet_emit(struct braid_link *link,
		       const struct braid_packet *packet)
{
	struct braid_op *op = NULL;
	char *payload;

	if (is_dying(link))
		return;
	if (!link->backlog_count && has_room(link))
		op = load_packet(link, &link->bounces_left, packet, &payload);
	if (!op) {
		defer(link, packet);
		return;
	}
	braid_copy(payload, packet->payload, packet->payload_len);
	braid_conn_submit(&link->conn, op);
}

void braid_packet_reply(struct braid_link *link, uint32_t id,
			enum braid_reply_status status)
{
	braid_packet_emit(link,
			  &(struct braid_packet){ .type = BRAID_PACKET_REPLY,
						  .id = id,
						  .code = (uint8_t)status });
}

static struct waiting_packet *first_waiting(const struct braid_link *link)
{
	return container_of(link->backlog.next, struct waiting_packet, entry);
}

static void drop_first_waiting(struct braid_link *link)
{
	link->backlog_loaded -= first_waiting(link)->loaded;
	free(container_of(braid_list_pop(&link->backlog), struct waiting_packet,
			  entry));
	link->backlog_count--;
	braid_link_note_debt(link);
}

void braid_link_drop_backlog(struct braid_link *link)
{
	if (link->backlog_count)
		braid_warn("dropping %zu unsent answers to %s",
			   link->backlog_count, braid_addr_text(&link->peer).s);
	while (link->backlog_count)
		drop_first_waiting(link);
}

static struct braid_op *load_waiting(struct braid_link *link)
{
	char *bytes;
	struct braid_op *op =
		has_room(link) ? get_carrier(link, &link->bounces_left,
					     first_waiting(link)->size, &bytes)
			       : NULL;

	if (!op)
		return NULL;
	memcpy(bytes, first_waiting(link)->bytes, first_waiting(link)->size);
	drop_first_waiting(link);
	return op;
}

static struct braid_op *load_stream(struct braid_link *link)
{
	struct braid_transfer *transfer = container_of(
		link->streams.next, struct braid_transfer, streaming);
	struct braid_packet packet = {
		.type = BRAID_PACKET_DATA,
		.id = transfer->peer_id,
		.offset = transfer->moved,
		.payload_len = braid_min(transfer->len - transfer->moved,
					 BRAID_EAGER_SIZE),
	};
	struct braid_op *op = NULL;
	char *payload;

	if (link->conn.credits > (int)link->conn.size - STREAM_WINDOW)
		op = load_packet(link, &link->bounces_left, &packet, &payload);
	if (!op)
		return NULL;
	braid_iov_gather(payload, transfer->buffers.iov,
			 transfer->buffers.count, transfer->moved,
			 packet.payload_len);
	transfer->moved += packet.payload_len;
	if (transfer->moved == transfer->len)
		braid_list_del(&transfer->streaming);
	return op;
}

void braid_link_resume(struct braid_link *link)
{
	if (link->resuming)
		return;
	link->resuming = true;
	while ((link->backlog_count || !braid_list_empty(&link->streams)) &&
	       !is_dying(link)) {
		struct braid_op *op = link->backlog_count ? load_waiting(link)
							  : load_stream(link);

		if (!op) {
			braid_hub_hurry(link->conn.hub);
			break;
		}
		braid_conn_submit(&link->conn, op);
	}
	link->resuming = false;
}
