/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Offers, pulls, streams and replies. */
#include "rdm/transfer.h"

#include "util/iov.h"
#include "util/params.h"

struct braid_transfer *braid_transfer_new(
	struct braid_link *link, enum braid_transfer_state state,
	void (*end)(struct braid_transfer *transfer,
		    const struct braid_error *error))
{
	struct braid_rdm_ep *rdm = link->rdm;
	struct braid_transfer *transfer = braid_pool_get(&rdm->transfer_pool);

	if (!transfer) {
		braid_warn("no memory for a transfer");
		return NULL;
	}
	do
		transfer->id = ++rdm->last_id;
	while (braid_map_find(&rdm->transfers, transfer->id));
	braid_map_add(&rdm->transfers, &transfer->node, transfer->id);
	braid_list_add(&link->transfers, &transfer->entry);
	braid_list_init(&transfer->streaming);
	transfer->link = link;
	transfer->state = state;
	transfer->end = end;
	transfer->len = transfer->moved = 0;
	transfer->bulky = false;
	return transfer;
}

void braid_link_out_of_memory(struct braid_link *link)
{
	struct braid_error error;

	braid_error_format(&error, FI_ENOMEM,
			   "no memory for what the peer has sent");
	link->deaf = true;
	braid_conn_fail(&link->conn, &error);
}

static void unpin(struct braid_transfer *transfer)
{
	for (size_t i = 0; i < BRAID_IOV_LIMIT; i++) {
		if (transfer->pins[i])
			braid_cache_unpin(transfer->link->rdm->ep.domain,
					  transfer->pins[i]);
		transfer->pins[i] = NULL;
	}
}

void braid_transfer_free(struct braid_transfer *transfer)
{
	struct braid_rdm_ep *rdm = transfer->link->rdm;

	unpin(transfer);
	braid_mr_release(&transfer->hold);
	braid_list_del(&transfer->streaming);
	braid_list_del(&transfer->entry);
	braid_map_del(&rdm->transfers, &transfer->node);
	braid_pool_put(&rdm->transfer_pool, transfer);
}

void braid_transfer_finish(struct braid_transfer *transfer,
			   const struct braid_error *error)
{
	unpin(transfer);
	transfer->end(transfer, error);
	braid_transfer_free(transfer);
}

/* Whether the application's own registration allows this use. */
static bool region_serves(const struct braid_mr *mr, enum braid_use use)
{
	if (!mr || !mr->hw)
		return false;
	if (use == BRAID_USE_OFFER)
		return mr->access & FI_REMOTE_READ &&
		       braid_key_is_hardware(mr->fid.key);
	return use == BRAID_USE_SOURCE ||
	       mr->access & (FI_RECV | FI_READ | FI_REMOTE_WRITE);
}

bool braid_transfer_pin(struct braid_transfer *transfer, enum braid_use use,
			struct braid_span *span)
{
	const struct braid_buffers *buffers = &transfer->buffers;
	struct braid_domain *domain = transfer->link->rdm->ep.domain;
	size_t left = transfer->len;

	span->count = 0;
	for (size_t i = 0; left; i++) {
		size_t len = braid_min(buffers->iov[i].iov_len, left);
		const struct braid_mr *region =
			braid_mr_covering(domain, buffers->descs[i],
					  buffers->iov[i].iov_base, len);
		const struct ibv_mr *mr;

		if (region_serves(region, use)) {
			mr = region->hw;
		} else if ((transfer->pins[i] = braid_cache_pin(
				    domain, buffers->iov[i].iov_base, len,
				    use))) {
			mr = transfer->pins[i]->mr;
		} else {
			unpin(transfer);
			span->count = 0;
			return false;
		}
		braid_span_add(span, (uintptr_t)buffers->iov[i].iov_base, len,
			       use == BRAID_USE_OFFER ? mr->rkey : mr->lkey);
		left -= len;
	}
	if (transfer->len >= braid_params.stripe_min)
		braid_conn_widen(&transfer->link->conn);
	return true;
}

/* What fits in one packet is cheaper to copy than to register. */
void braid_transfer_offer(struct braid_transfer *transfer,
			  struct braid_packet *packet)
{
	transfer->state = BRAID_TRANSFER_OFFERED;
	packet->flags |= BRAID_PACKET_OFFER;
	packet->len = transfer->len;
	packet->payload_len = 0;
	if (transfer->len > BRAID_EAGER_SIZE)
		braid_transfer_pin(transfer, BRAID_USE_OFFER, &packet->offer);
}

/* The reply goes first: after its completion a program may stop. */
static void taken(struct braid_transfer *transfer,
		  const struct braid_error *error)
{
	if (!error)
		braid_packet_reply(transfer->link, transfer->peer_id,
				   BRAID_REPLY_OK);
	braid_transfer_finish(transfer, error);
}

static void pulled(struct braid_bulk *bulk, const struct braid_error *error)
{
	taken(container_of(bulk, struct braid_transfer, bulk), error);
}

void braid_transfer_take(struct braid_transfer *transfer,
			 const struct braid_packet *offer, uint32_t peer_id)
{
	struct braid_link *link = transfer->link;
	struct braid_error error;

	transfer->peer_id = peer_id;
	if (link->gone) {
		braid_conn_work_error(&link->conn, IBV_WC_SUCCESS, true,
				      &error);
		taken(transfer, &error);
	} else if (!transfer->len) {
		taken(transfer, NULL);
	} else if (offer->offer.count &&
		   braid_transfer_pin(transfer, BRAID_USE_SINK,
				      &transfer->bulk.local)) {
		transfer->state = BRAID_TRANSFER_PULLING;
		transfer->bulk.remote = offer->offer;
		transfer->bulk.len = transfer->len;
		transfer->bulk.done = pulled;
		braid_conn_pull(&link->conn, &transfer->bulk);
	} else {
		transfer->state = BRAID_TRANSFER_COLLECTING;
		braid_packet_emit(
			link, &(struct braid_packet){ .type = BRAID_PACKET_WANT,
						      .id = peer_id,
						      .own_id = transfer->id,
						      .len = transfer->len });
	}
}

struct braid_transfer *braid_transfer_find(struct braid_link *link, uint64_t id)
{
	struct braid_map_node *node = braid_map_find(&link->rdm->transfers, id);
	struct braid_transfer *transfer =
		node ? container_of(node, struct braid_transfer, node) : NULL;

	return transfer && transfer->link == link ? transfer : NULL;
}

static void refused(struct braid_transfer *transfer,
		    enum braid_reply_status status)
{
	struct braid_addr_text peer = braid_addr_text(&transfer->link->peer);
	struct braid_error error;

	if (status == BRAID_REPLY_DENIED)
		braid_error_format(
			&error, FI_EACCES,
			"%s has no region with this key, range and access",
			peer.s);
	else
		braid_error_format(&error, FI_EOPNOTSUPP,
				   "%s does not have this operation", peer.s);
	braid_warn("%s", error.data);
	braid_transfer_finish(transfer, &error);
}

void braid_transfer_reply(struct braid_link *link,
			  const struct braid_packet *packet)
{
	struct braid_transfer *transfer = braid_transfer_find(link, packet->id);
	bool asked = transfer && transfer->state == BRAID_TRANSFER_ASKED;
	bool offer = packet->flags & BRAID_PACKET_OFFER;

	if (!transfer || (!asked && transfer->state != BRAID_TRANSFER_OFFERED &&
			  transfer->state != BRAID_TRANSFER_STREAMING)) {
		braid_link_violation(link, "a reply that nothing waits for");
	} else if (packet->code != BRAID_REPLY_OK) {
		refused(transfer, packet->code);
	} else if (packet->len != (asked ? transfer->len : 0) ||
		   (offer && !asked)) {
		braid_link_violation(link, "a reply of the wrong length");
	} else if (offer) {
		braid_transfer_take(transfer, packet, (uint32_t)packet->own_id);
	} else {
		braid_iov_scatter(transfer->buffers.iov,
				  transfer->buffers.count, 0, packet->payload,
				  packet->payload_len);
		braid_transfer_finish(transfer, NULL);
	}
}

void braid_transfer_want(struct braid_link *link,
			 const struct braid_packet *packet)
{
	struct braid_transfer *transfer = braid_transfer_find(link, packet->id);

	if (!transfer || transfer->state != BRAID_TRANSFER_OFFERED ||
	    !packet->len || packet->len > transfer->len) {
		braid_link_violation(
			link, "a request for bytes that were not offered");
		return;
	}
	unpin(transfer);
	transfer->state = BRAID_TRANSFER_STREAMING;
	transfer->peer_id = (uint32_t)packet->own_id;
	transfer->len = packet->len;
	braid_list_add(&link->streams, &transfer->streaming);
	braid_link_resume(link);
}

void braid_transfer_data(struct braid_link *link,
			 const struct braid_packet *packet)
{
	struct braid_transfer *transfer = braid_transfer_find(link, packet->id);

	if (!transfer || transfer->state != BRAID_TRANSFER_COLLECTING ||
	    packet->offset != transfer->moved ||
	    packet->payload_len > transfer->len - transfer->moved) {
		braid_link_violation(link, "bytes that were not asked for");
		return;
	}
	transfer->moved += braid_iov_scatter(
		transfer->buffers.iov, transfer->buffers.count, transfer->moved,
		packet->payload, packet->payload_len);
	if (transfer->moved == transfer->len)
		taken(transfer, NULL);
}
