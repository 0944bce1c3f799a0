/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Messages that came before their receive.  Past FI_BRAID_UNEXPECTED_SIZE the
 * senders that have a large part in that are held: they then send
 * RTSs, and keep the bytes.  So any message can still be matched.
 */
#ifndef BRAID_RDM_UNEXPECTED_H
#define BRAID_RDM_UNEXPECTED_H

#include "rdm/rx_pool.h"
#include "util/params.h"

static BRAID_INLINE struct braid_unexpected *braid_unexpected_of(
	const struct braid_list *in_order)
{
	return container_of(in_order, struct braid_unexpected,
			    arrived.entry.in_order);
}

/* NULL if the connection that brought the message has closed. */
static inline struct braid_rdm_conn *braid_unexpected_conn(
	const struct braid_unexpected *message)
{
	return message->serial == message->peer->serial ? message->peer->conn
							: NULL;
}

static BRAID_INLINE size_t
braid_unexpected_cost(const struct braid_unexpected *message)
{
	return sizeof(*message) + message->size +
	       (message->prefix ? message->prefix->size : 0);
}

/* These two act on a total that has passed a threshold. */
void braid_unexpected_pause(struct braid_rdm_conn *conn);
void braid_unexpected_resume(struct braid_rdm_queue *queue,
			     const struct braid_peer *peer);

/* Keeps the packet that is being handled, and if it can, `prefix` with it. */
static BRAID_INLINE bool braid_unexpected_add(struct braid_rdm_ep *rdm,
					      struct braid_rdm_conn *conn,
					      struct braid_matcher *matcher,
					      const char *bytes, size_t size,
					      uint64_t tag,
					      struct braid_unexpected *prefix)
{
	struct braid_unexpected *message = braid_rx_keep(rdm, bytes, size);
	struct braid_rdm_queue *queue = rdm->queue;
	struct braid_peer *peer = conn->peer;
	size_t cost;

	if (braid_unlikely(!message)) {
		braid_rdm_conn_out_of_memory(conn);
		return false;
	}
	message->peer = peer;
	message->serial = conn->serial;
	message->prefix = prefix;
	cost = braid_unexpected_cost(message);
	braid_match_arrive(matcher, &message->arrived, tag);
	if (!peer->unexpected) {
		peer->users++;
		queue->senders++;
	}
	peer->unexpected += cost;
	queue->unexpected += cost;
	if (braid_unlikely(queue->unexpected > braid_params.unexpected_size))
		braid_unexpected_pause(conn);
	return true;
}

/* For a message that is on no list, and came through this endpoint. */
static BRAID_INLINE void braid_unexpected_free(struct braid_rdm_ep *rdm,
					       struct braid_unexpected *message)
{
	struct braid_peer *peer = message->peer;
	struct braid_rdm_queue *queue = rdm->queue;
	size_t cost = braid_unexpected_cost(message);

	queue->unexpected -= cost;
	peer->unexpected -= cost;
	if (braid_unlikely(message->prefix))
		braid_rx_release(rdm, message->prefix);
	braid_rx_release(rdm, message);
	if (braid_unlikely(!braid_list_empty(&queue->paused)))
		braid_unexpected_resume(queue, peer);
	if (!peer->unexpected) {
		queue->senders--;
		braid_peer_put(peer);
	}
}

/* The oldest message for a receive, or NULL.  It stays in the matcher. */
struct braid_unexpected *braid_unexpected_find(
	struct braid_rdm_queue *queue, struct braid_matcher *matcher,
	const struct braid_posted *wanted);

/* The first is for a message that is on no list, and the second makes it so. */
void braid_unexpected_claim(struct braid_unexpected *message, void *context);
struct braid_unexpected *braid_unexpected_redeem(struct braid_rdm_queue *queue,
						 void *context);

/* Drops all messages of an endpoint that is closing. */
void braid_unexpected_drop(struct braid_rdm_ep *rdm);

#endif
