/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Messages that came before their receive.  Past FI_BRAID_UNEXPECTED_SIZE the
 * senders that have a large part in that are told to pause: they then send
 * RTSs, and keep the bytes.  So any message can still be matched.
 */
#include "rdm/transfer.h"
#include "util/iov.h"
#include "util/params.h"

static struct braid_unexpected *message_of(struct braid_arrived *arrived)
{
	return container_of(arrived, struct braid_unexpected, arrived);
}

static size_t size_of(const struct braid_packet *packet)
{
	return sizeof(struct braid_unexpected) + packet->payload_len;
}

/* A quarter of an even share keeps the sum near the limit, however it grew. */
static size_t light_load(const struct braid_rdm_queue *queue)
{
	return braid_params.unexpected_size / 4 / braid_max(queue->senders, 1);
}

static void resume(struct braid_rdm_conn *conn)
{
	braid_list_del(&conn->pausing);
	braid_packet_send(
		conn, &(struct braid_packet){ .type = BRAID_PACKET_RESUME });
}

void braid_unexpected_add(struct braid_rdm_conn *conn,
			  struct braid_matcher *matcher,
			  const struct braid_packet *packet, uint64_t tag)
{
	struct braid_unexpected *message = malloc(size_of(packet));
	struct braid_rdm_queue *queue = conn->rdm->queue;

	if (!message) {
		braid_rdm_conn_out_of_memory(conn);
		return;
	}
	message->peer = conn->peer;
	message->serial = conn->serial;
	message->packet = *packet;
	message->packet.payload = message->bytes;
	braid_copy(message->bytes, packet->payload, packet->payload_len);
	conn->peer->users++;
	braid_match_arrive(matcher, &message->arrived, tag);
	queue->senders += !conn->peer->unexpected;
	queue->unexpected += size_of(packet);
	conn->peer->unexpected += size_of(packet);
	if (queue->unexpected > braid_params.unexpected_size &&
	    conn->peer->unexpected > light_load(queue) &&
	    !braid_list_linked(&conn->pausing)) {
		braid_list_add(&queue->paused, &conn->pausing);
		braid_packet_send(conn, &(struct braid_packet){
						.type = BRAID_PACKET_PAUSE });
	}
}

void braid_unexpected_free(struct braid_unexpected *message)
{
	struct braid_peer *peer = message->peer;
	struct braid_rdm_queue *queue = braid_rdm_of(peer->ep)->queue;

	queue->unexpected -= size_of(&message->packet);
	peer->unexpected -= size_of(&message->packet);
	queue->senders -= !peer->unexpected;
	free(message);
	if (peer->conn && braid_list_linked(&peer->conn->pausing) &&
	    peer->unexpected <= light_load(queue) / 2)
		resume(peer->conn);
	braid_peer_put(peer);
	while (!braid_list_empty(&queue->paused) &&
	       queue->unexpected <= braid_params.unexpected_size / 2)
		resume(container_of(queue->paused.next, struct braid_rdm_conn,
				    pausing));
}

static fi_addr_t source_of(struct braid_arrived *arrived)
{
	return braid_peer_source(message_of(arrived)->peer);
}

struct braid_unexpected *braid_unexpected_find(
	struct braid_matcher *matcher, const struct braid_posted *wanted,
	bool take)
{
	struct braid_arrived *arrived =
		matcher->arrived.count
			? braid_match_arrived(matcher, wanted, source_of)
			: NULL;

	if (arrived && take)
		braid_match_take(matcher, arrived);
	return arrived ? message_of(arrived) : NULL;
}

void braid_unexpected_claim(struct braid_unexpected *message, void *context)
{
	struct braid_rdm_queue *queue = braid_rdm_of(message->peer->ep)->queue;

	braid_map_add(&queue->claimed, &message->claim, (uintptr_t)context);
	braid_list_add(&queue->claims, &message->arrived.in_order);
}

static void unclaim(struct braid_rdm_queue *queue,
		    struct braid_unexpected *message)
{
	braid_map_del(&queue->claimed, &message->claim);
	braid_list_del(&message->arrived.in_order);
}

struct braid_unexpected *braid_unexpected_redeem(struct braid_rdm_queue *queue,
						 void *context)
{
	struct braid_map_node *node =
		braid_map_find(&queue->claimed, (uintptr_t)context);

	if (!node)
		return NULL;
	unclaim(queue, container_of(node, struct braid_unexpected, claim));
	return container_of(node, struct braid_unexpected, claim);
}

/* With no matcher, the list is that of claims.  Returns how many it dropped. */
static size_t drop_from(struct braid_rdm_ep *rdm, struct braid_list *list,
			struct braid_matcher *matcher)
{
	size_t count = 0;

	braid_list_for_each_safe(pos, list) {
		struct braid_unexpected *message = container_of(
			pos, struct braid_unexpected, arrived.in_order);

		if (message->peer->ep != &rdm->ep)
			continue;
		if (matcher)
			braid_match_take(matcher, &message->arrived);
		else
			unclaim(rdm->queue, message);
		braid_unexpected_free(message);
		count++;
	}
	return count;
}

void braid_unexpected_drop(struct braid_rdm_ep *rdm)
{
	struct braid_rdm_queue *queue = rdm->queue;
	size_t count =
		drop_from(rdm, &queue->tagged.arrivals, &queue->tagged) +
		drop_from(rdm, &queue->untagged.arrivals, &queue->untagged) +
		drop_from(rdm, &queue->claims, NULL);

	if (count)
		braid_warn(
			"closing the RDM endpoint has dropped %zu messages that no receive had taken",
			count);
}
