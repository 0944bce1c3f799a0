/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rendezvous: an RTS, then a get or a stream of DATA, then a reply. */
#include "rdm/transfer.h"

#include "rdm/ack.h"
#include "rdm/lanes.h"
#include "transport/stripe.h"
#include "util/iov.h"
#include "util/params.h"

/* Copying so much at 10 GB/s takes less than two registrations of 30 us. */
#define COPY_LIMIT (512 << 10)

#define IN(state) BRAID_IN(BRAID_TRANSFER_##state)
#define ROW(to, from)                                                          \
	[BRAID_TRANSFER_##to] = { "transfer: " #to, from, BRAID_TRANSFER_##to }

/* Indexed by the state that is entered.  A transfer can end in any. */
/* clang-format off */
static const struct braid_transition transitions[] = {
	ROW(ASKED,	IN(LOCAL)),
	ROW(RTS_SENT,	IN(LOCAL)),
	ROW(STREAMING,	IN(RTS_SENT)),
	ROW(PULLING,	IN(LOCAL) | IN(ASKED)),
	ROW(COLLECTING,	IN(LOCAL) | IN(ASKED)),
};
/* clang-format on */

void braid_transfer_enter(struct braid_transfer *transfer,
			  enum braid_transfer_state state)
{
	transfer->state =
		braid_fsm_take(&transitions[state], transfer->state, transfer);
}

struct braid_transfer *braid_transfer_new(
	struct braid_rdm_conn *conn,
	void (*end)(struct braid_transfer *transfer,
		    const struct braid_error *error))
{
	struct braid_rdm_ep *rdm = conn->rdm;
	struct braid_transfer *transfer = braid_pool_get(&rdm->transfer_pool);

	if (!transfer) {
		braid_warn("no memory for a transfer");
		return NULL;
	}
	braid_list_add(&conn->transfers, &transfer->entry);
	braid_conn_watch(&conn->base);
	transfer->conn = conn;
	transfer->id = 0;
	transfer->state = BRAID_TRANSFER_LOCAL;
	transfer->end = end;
	transfer->len = transfer->moved = 0;
	transfer->large = transfer->on_device = false;
	transfer->injected = NULL;
	transfer->receive = NULL;
	return transfer;
}

uint32_t braid_transfer_name(struct braid_transfer *transfer)
{
	struct braid_rdm_ep *rdm = transfer->conn->rdm;

	do
		transfer->id = ++rdm->last_id;
	while (!transfer->id || braid_map_find(&rdm->transfers, transfer->id));
	braid_map_add(&rdm->transfers, &transfer->node, transfer->id);
	return transfer->id;
}

static BRAID_INLINE void put_cache_entries(struct braid_transfer *transfer)
{
	while (transfer->cache_count)
		braid_cache_put(
			&transfer->conn->rdm->ep.domain->cache,
			transfer->cache_entries[--transfer->cache_count]);
}

static BRAID_INLINE void release(struct braid_transfer *transfer)
{
	struct braid_rdm_ep *rdm = transfer->conn->rdm;

	if (braid_unlikely(transfer->conn->park))
		braid_conn_schedule(&transfer->conn->base, 0);
	if (braid_unlikely(transfer->injected))
		free(transfer->injected);
	if (transfer->hold.mr)
		braid_mr_release(&transfer->hold);
	if (transfer->state == BRAID_TRANSFER_STREAMING)
		braid_list_del(&transfer->streaming);
	if (transfer->id)
		braid_map_del(&rdm->transfers, &transfer->node);
	braid_list_unlink(&transfer->entry);
	braid_pool_put(&rdm->transfer_pool, transfer);
}

void braid_transfer_free(struct braid_transfer *transfer)
{
	put_cache_entries(transfer);
	release(transfer);
}

void braid_transfer_finish(struct braid_transfer *transfer,
			   const struct braid_error *error)
{
	put_cache_entries(transfer);
	transfer->end(transfer, error);
	release(transfer);
}

bool braid_transfer_register(struct braid_transfer *transfer,
			     enum braid_use use, bool may_copy,
			     struct braid_span *span)
{
	const struct braid_buffers *buffers = &transfer->buffers;
	struct braid_domain *domain = transfer->conn->rdm->ep.domain;
	size_t left = transfer->len;
	bool only_cached = may_copy && left <= COPY_LIMIT;

	span->count = 0;
	for (size_t i = 0; left; i++) {
		size_t len = braid_min(buffers->iov[i].iov_len, left);
		const struct braid_mr *region =
			braid_mr_covering(&domain->regions, buffers->descs[i],
					  buffers->iov[i].iov_base, len);
		struct braid_cache_entry *entry;
		const struct ibv_mr *mr;

		if (!len)
			continue;
		if (braid_mr_serves(region, use)) {
			mr = use == BRAID_USE_REMOTE_READ ? region->source
			     : use == BRAID_USE_SINK && region->sink
				     ? region->sink
				     : region->hw;
		} else if ((entry = (only_cached ? braid_cache_try_get
						 : braid_cache_get)(
				    &domain->cache, buffers->iov[i].iov_base,
				    len, use))) {
			transfer->cache_entries[transfer->cache_count++] =
				entry;
			mr = entry->mr;
		} else {
			put_cache_entries(transfer);
			span->count = 0;
			return false;
		}
		braid_span_add(span, (uintptr_t)buffers->iov[i].iov_base, len,
			       use == BRAID_USE_REMOTE_READ ? mr->rkey
							    : mr->lkey);
		left -= len;
	}
	if (transfer->len >= braid_params.stripe_min)
		braid_lanes_use(transfer->conn);
	return true;
}

/* What fits in one packet is cheaper to copy than to register. */
void braid_transfer_make_rts(struct braid_transfer *transfer,
			     struct braid_packet *packet)
{
	braid_transfer_enter(transfer, BRAID_TRANSFER_RTS_SENT);
	packet->flags |= BRAID_PACKET_RTS;
	packet->len = transfer->len;
	packet->payload_len = 0;
	if (transfer->len > BRAID_EAGER_SIZE)
		braid_transfer_register(transfer, BRAID_USE_REMOTE_READ, true,
					&packet->source);
}

/* The reply goes first: after its completion a program may stop. */
static void taken(struct braid_transfer *transfer,
		  const struct braid_error *error)
{
	if (!error)
		braid_packet_reply(transfer->conn, transfer->peer_id,
				   BRAID_REPLY_OK);
	braid_transfer_finish(transfer, error);
}

static void pulled(struct braid_striped *striped,
		   const struct braid_error *error)
{
	struct braid_transfer *transfer =
		container_of(striped, struct braid_transfer, striped);
	struct braid_error unflushed;

	if (braid_unlikely(transfer->on_device) && !error &&
	    (error = braid_hmem_flush(&transfer->conn->rdm->ep, &striped->local,
				      &unflushed)))
		braid_conn_set_failed(&transfer->conn->base, error);
	taken(transfer, error);
}

void braid_transfer_take(struct braid_transfer *transfer,
			 const struct braid_packet *rts, uint32_t peer_id)
{
	struct braid_rdm_conn *conn = transfer->conn;

	transfer->peer_id = peer_id;
	if (!transfer->len) {
		taken(transfer, NULL);
	} else if (rts->source.count &&
		   braid_transfer_register(transfer, BRAID_USE_SINK, true,
					   &transfer->striped.local)) {
		braid_transfer_enter(transfer, BRAID_TRANSFER_PULLING);
		transfer->striped.remote = rts->source;
		transfer->striped.len = transfer->len;
		transfer->striped.done = pulled;
		braid_conn_pull(&conn->base, &transfer->striped);
	} else {
		braid_transfer_enter(transfer, BRAID_TRANSFER_COLLECTING);
		if (!transfer->id)
			braid_transfer_name(transfer);
		braid_packet_send(
			conn, &(struct braid_packet){ .type = BRAID_PACKET_CTS,
						      .id = peer_id,
						      .own_id = transfer->id,
						      .len = transfer->len });
	}
}

static struct braid_transfer *find(struct braid_rdm_conn *conn, uint64_t id)
{
	struct braid_map_node *node = braid_map_find(&conn->rdm->transfers, id);
	struct braid_transfer *transfer =
		node ? container_of(node, struct braid_transfer, node) : NULL;

	return transfer && transfer->conn == conn ? transfer : NULL;
}

static void refused(struct braid_transfer *transfer,
		    enum braid_reply_status status)
{
	struct braid_error error;

	braid_answer_error(transfer->conn, status, &error);
	braid_transfer_finish(transfer, &error);
}

/* If it fails, the end of the connection ends the transfer. */
static bool take_payload(struct braid_transfer *transfer,
			 const struct braid_packet *packet)
{
	struct braid_error error;

	if (!transfer->on_device) {
		braid_iov_scatter(transfer->buffers.iov,
				  transfer->buffers.count, transfer->moved,
				  packet->payload, packet->payload_len);
	} else if (braid_hmem_scatter(&transfer->conn->rdm->ep,
				      &transfer->buffers, transfer->moved,
				      packet->payload, packet->payload_len,
				      &error)) {
		braid_rdm_conn_abort(transfer->conn, error.code, error.data);
		return false;
	}
	transfer->moved += packet->payload_len;
	return true;
}

void braid_transfer_reply(struct braid_rdm_conn *conn,
			  const struct braid_packet *packet)
{
	struct braid_transfer *transfer = find(conn, packet->id);
	bool asked = transfer && transfer->state == BRAID_TRANSFER_ASKED;
	bool rts = packet->flags & BRAID_PACKET_RTS;

	if (!transfer ||
	    (!asked && transfer->state != BRAID_TRANSFER_RTS_SENT &&
	     transfer->state != BRAID_TRANSFER_STREAMING)) {
		braid_rdm_conn_violation(conn,
					 "a reply that nothing waits for");
	} else if (packet->code != BRAID_REPLY_OK) {
		refused(transfer, packet->code);
	} else if (packet->len != (asked ? transfer->len : 0) ||
		   (rts && !asked)) {
		braid_rdm_conn_violation(conn, "a reply of the wrong length");
	} else if (rts) {
		braid_transfer_take(transfer, packet, (uint32_t)packet->own_id);
	} else if (!packet->payload_len || take_payload(transfer, packet)) {
		braid_transfer_finish(transfer, NULL);
	}
}

void braid_transfer_cts(struct braid_rdm_conn *conn,
			const struct braid_packet *packet)
{
	struct braid_transfer *transfer = find(conn, packet->id);

	if (!transfer || transfer->state != BRAID_TRANSFER_RTS_SENT ||
	    !packet->len || packet->len > transfer->len) {
		braid_rdm_conn_violation(
			conn, "a request for bytes that were not offered");
		return;
	}
	put_cache_entries(transfer);
	braid_transfer_enter(transfer, BRAID_TRANSFER_STREAMING);
	transfer->peer_id = (uint32_t)packet->own_id;
	transfer->len = packet->len;
	braid_list_add(&conn->streams, &transfer->streaming);
	braid_conn_schedule(&conn->base, 0);
}

void braid_transfer_data(struct braid_rdm_conn *conn,
			 const struct braid_packet *packet)
{
	struct braid_transfer *transfer = find(conn, packet->id);

	if (!transfer || transfer->state != BRAID_TRANSFER_COLLECTING ||
	    packet->offset != transfer->moved ||
	    packet->payload_len > transfer->len - transfer->moved) {
		braid_rdm_conn_violation(conn, "bytes that were not asked for");
		return;
	}
	if (take_payload(transfer, packet) && transfer->moved == transfer->len)
		taken(transfer, NULL);
}
