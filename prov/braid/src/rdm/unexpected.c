/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Holding and releasing senders; finding, claiming and dropping messages. */
#include "rdm/unexpected.h"

#include "rdm/tx.h"
#include "transport/credit.h"

/* A quarter of an even share keeps the sum near the limit, however it grew. */
static size_t light_load(const struct braid_rdm_queue *queue)
{
	return braid_params.unexpected_size / 4 / braid_max(queue->senders, 1);
}

/* A peer with no credits hears it from a packet. */
static void hold(struct braid_rdm_conn *conn, bool holds)
{
	struct braid_conn *base = &conn->base;

	if (braid_conn_has_credits(base))
		braid_credit_grant(base, base->credit.granted, holds);
	else
		braid_packet_send(
			conn, &(struct braid_packet){
				      .type = holds ? BRAID_PACKET_PAUSE
						    : BRAID_PACKET_RESUME });
}

static void resume(struct braid_rdm_conn *conn)
{
	braid_list_del(&conn->pausing);
	hold(conn, false);
}

void braid_unexpected_pause(struct braid_rdm_conn *conn)
{
	struct braid_rdm_queue *queue = conn->rdm->queue;

	if (conn->peer->unexpected <= light_load(queue) ||
	    braid_list_linked(&conn->pausing))
		return;

	/* How to hold it is not known yet, so a later packet will do that. */
	if (conn->base.state == BRAID_CONN_CONNECTING)
		braid_conn_sync(&conn->base);
	if (conn->base.state == BRAID_CONN_CONNECTING)
		return;
	braid_list_add(&queue->paused, &conn->pausing);
	hold(conn, true);
}

void braid_unexpected_resume(struct braid_rdm_queue *queue,
			     const struct braid_peer *peer)
{
	if (peer->conn && braid_list_linked(&peer->conn->pausing) &&
	    peer->unexpected <= light_load(queue) / 2)
		resume(peer->conn);
	while (!braid_list_empty(&queue->paused) &&
	       queue->unexpected <= braid_params.unexpected_size / 2)
		resume(container_of(queue->paused.next, struct braid_rdm_conn,
				    pausing));
}

static fi_addr_t source_of(const struct braid_arrived *arrived)
{
	return braid_peer_source(
		container_of(arrived, struct braid_unexpected, arrived)->peer);
}

struct braid_unexpected *braid_unexpected_find(
	struct braid_rdm_queue *queue, struct braid_matcher *matcher,
	const struct braid_posted *wanted)
{
	struct braid_arrived *arrived;
	uint64_t generation;

	if (braid_list_empty(&matcher->arrived))
		return NULL;
	generation = braid_unexpected_of(matcher->arrived.next)
			     ->peer->ep->domain->av_generation;
	if (queue->av_generation != generation) {
		queue->av_generation = generation;
		braid_match_forget_sources(&queue->tagged);
		braid_match_forget_sources(&queue->untagged);
	}
	arrived = braid_match_arrived(matcher, wanted, source_of);
	return arrived ? container_of(arrived, struct braid_unexpected, arrived)
		       : NULL;
}

void braid_unexpected_claim(struct braid_unexpected *message, void *context)
{
	struct braid_rdm_queue *queue = braid_rdm_of(message->peer->ep)->queue;

	braid_map_add(&queue->claimed, &message->claim.node,
		      (uintptr_t)context);
	braid_list_add(&queue->claims, &message->claim.in_order);
}

static void unclaim(struct braid_rdm_queue *queue,
		    struct braid_unexpected *message)
{
	braid_map_del(&queue->claimed, &message->claim.node);
	braid_list_del(&message->claim.in_order);
}

struct braid_unexpected *braid_unexpected_redeem(struct braid_rdm_queue *queue,
						 void *context)
{
	struct braid_map_node *node =
		braid_map_find(&queue->claimed, (uintptr_t)context);

	if (!node)
		return NULL;
	unclaim(queue, container_of(node, struct braid_unexpected, claim.node));
	return container_of(node, struct braid_unexpected, claim.node);
}

/* With no matcher, the list is that of claims.  Returns how many it dropped. */
static size_t drop_from(struct braid_rdm_ep *rdm, struct braid_list *list,
			struct braid_matcher *matcher)
{
	size_t count = 0;

	braid_list_for_each_safe(pos, list) {
		struct braid_unexpected *message = braid_unexpected_of(pos);

		if (message->peer->ep != &rdm->ep)
			continue;
		if (matcher)
			braid_match_remove(matcher, &message->arrived.entry);
		else
			unclaim(rdm->queue, message);
		braid_unexpected_free(rdm, message);
		count++;
	}
	return count;
}

void braid_unexpected_drop(struct braid_rdm_ep *rdm)
{
	struct braid_rdm_queue *queue = rdm->queue;
	size_t count =
		drop_from(rdm, &queue->tagged.arrived, &queue->tagged) +
		drop_from(rdm, &queue->untagged.arrived, &queue->untagged) +
		drop_from(rdm, &queue->claims, NULL);

	if (count)
		braid_warn(
			"closing the RDM endpoint has dropped %zu messages that no receive had taken",
			count);
}
