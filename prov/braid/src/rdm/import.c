/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * No receive is posted here, so every message arrives as an unexpected one.  It
 * is then claimed and shown to the owner, and received once the owner has a
 * buffer.  So credits and the limit on unmatched messages hold as ever.
 */
#include "rdm/import.h"

#include "rdm/unexpected.h"

struct imported {
	struct braid_rdm_shared shared;
	struct braid_import import;
	struct braid_pool tickets;
	struct braid_list ended; /* taken from the queue's, by offer() */
	struct ticket *refused[2]; /* to be shown again, untagged and tagged */
	bool warned;
};

/* Stands for a message, which is claimed with it as the context. */
struct ticket {
	struct braid_rdm_receive receive;
	struct imported *imported;
	struct braid_owner_entry *entry;
	struct fi_cq_tagged_entry seen;
};

static struct imported *imported_of(struct braid_import *import)
{
	return container_of(import, struct imported, import);
}

static struct ticket *ticket_of(struct braid_list *entry)
{
	return container_of(entry, struct ticket,
			    receive.posted.entry.in_order);
}

/* The owner knows a sender by its user id, with FI_SOURCE or without. */
static fi_addr_t source_of(const struct braid_unexpected *message)
{
	return braid_av_reported(message->peer->ep->av,
				 braid_peer_source(message->peer));
}

/* The oldest message of a kind that the owner has not seen, or NULL. */
static struct ticket *claim_next(struct imported *imported, bool tagged)
{
	struct braid_rdm_queue *queue = &imported->shared.queue;
	struct braid_matcher *matcher =
		tagged ? &queue->tagged : &queue->untagged;
	struct braid_unexpected *message;
	struct ticket *ticket = imported->refused[tagged];

	imported->refused[tagged] = NULL;
	if (ticket && braid_map_find(&queue->claimed, (uintptr_t)ticket))
		return ticket;
	if (ticket)
		braid_pool_put(&imported->tickets, ticket);
	if (braid_list_empty(&matcher->arrived) ||
	    !(ticket = braid_pool_get(&imported->tickets)))
		return NULL;
	message = braid_unexpected_of(matcher->arrived.next);
	*ticket = (struct ticket){ .imported = imported,
				   .seen = braid_rdm_describe(message) };
	braid_match_remove(matcher, &message->arrived.entry);
	braid_unexpected_claim(message, ticket);
	return ticket;
}

/* FI_ADDR_UNSPEC if the sender is not known, or the message is gone. */
static fi_addr_t find_source(const struct imported *imported,
			     const void *ticket)
{
	struct braid_map_node *node = braid_map_find(
		&imported->shared.queue.claimed, (uintptr_t)ticket);

	return node ? source_of(container_of(node, struct braid_unexpected,
					     claim.node))
		    : FI_ADDR_UNSPEC;
}

/* A message is gone if its endpoint has been closed. */
static int start(struct braid_owner_entry *entry)
{
	struct ticket *ticket = entry->ours;
	struct braid_rdm_shared *shared = &ticket->imported->shared;
	struct braid_rdm_receive *receive = &ticket->receive;
	struct braid_unexpected *message;

	if (entry->count > BRAID_IOV_LIMIT)
		braid_warn("only %d of a receive's %zu buffers can be used",
			   BRAID_IOV_LIMIT, entry->count);
	ticket->entry = entry;
	receive->posted.context = entry->context;
	receive->flags =
		FI_PEER | ticket->seen.flags | (entry->flags & FI_COMPLETION);
	braid_buffers_set(
		&receive->buffers,
		&(struct braid_request){
			.iov = entry->iov,
			.desc = entry->desc,
			.count = braid_min(entry->count, BRAID_IOV_LIMIT) });
	braid_worker_enter(shared->ep.worker);
	message = braid_unexpected_redeem(&shared->queue, ticket);
	if (message)
		braid_rdm_deliver(message, receive);
	else
		braid_list_add(&shared->queue.ended,
			       &receive->posted.entry.in_order);
	braid_worker_leave(shared->ep.worker);
	return message ? 0
		       : braid_refuse(FI_ECANCELED,
				      "the message's endpoint has been closed");
}

/* The owner frees the entry itself. */
static int discard(struct braid_owner_entry *entry)
{
	struct ticket *ticket = entry->ours;
	struct imported *imported = ticket->imported;
	struct braid_unexpected *message;

	braid_worker_enter(imported->shared.ep.worker);
	message = braid_unexpected_redeem(&imported->shared.queue, ticket);
	if (message)
		braid_rdm_discard(message);
	braid_pool_put(&imported->tickets, ticket);
	braid_worker_leave(imported->shared.ep.worker);
	return 0;
}

/* False if the owner cannot take it now. */
static bool show(struct ticket *ticket, fi_addr_t source, bool tagged)
{
	struct imported *imported = ticket->imported;
	struct braid_owner_srx *owner = imported->import.owner;
	struct braid_owner_message message = { source, ticket->seen.len,
					       ticket->seen.tag };
	struct braid_owner_entry *entry;
	int ret = owner->ops->match[tagged](owner, &message, &entry);

	if (ret && ret != -FI_ENOENT) {
		if (!imported->warned)
			braid_warn(
				"%s messages wait, since the owner of the receive context refuses one: %s",
				tagged ? "tagged" : "untagged",
				fi_strerror(-ret));
		imported->warned = true;
		return false;
	}
	entry->ours = ticket;
	if (!ret) {
		start(entry);
		return true;
	}
	entry->flags |= ticket->seen.flags & FI_REMOTE_CQ_DATA;
	entry->data = ticket->seen.data;
	ret = owner->ops->queue[tagged](entry);
	if (ret)
		owner->ops->release(entry);
	return !ret;
}

static void offer(struct braid_import *import)
{
	struct imported *imported = imported_of(import);
	struct braid_worker *worker = import->srx->worker;
	struct braid_list *ended = &imported->shared.queue.ended;
	struct ticket *ticket;

	braid_worker_enter(worker);
	for (int tagged = 0; tagged < 2; tagged++) {
		while ((ticket = claim_next(imported, tagged))) {
			fi_addr_t source = find_source(imported, ticket);
			bool taken;

			braid_worker_leave(worker);
			taken = show(ticket, source, tagged);
			braid_worker_enter(worker);
			if (!taken) {
				imported->refused[tagged] = ticket;
				break;
			}
		}
	}
	while (!braid_list_empty(ended))
		braid_list_add(&imported->ended, braid_list_pop(ended));
	braid_worker_leave(worker);
}

static void release(struct braid_import *import)
{
	struct imported *imported = imported_of(import);

	if (braid_list_empty(&imported->ended))
		return;
	braid_list_for_each(pos, &imported->ended)
		import->owner->ops->release(ticket_of(pos)->entry);
	braid_worker_enter(import->srx->worker);
	while (!braid_list_empty(&imported->ended))
		braid_pool_put(&imported->tickets,
			       ticket_of(braid_list_pop(&imported->ended)));
	braid_worker_leave(import->srx->worker);
}

/* The owner gives this call nothing but an entry. */
static _Thread_local struct imported *asking;

/* lnx also asks about entries of its other providers, which stay as they are.
 */
static fi_addr_t name_stranger(struct braid_owner_entry *entry)
{
	struct braid_worker *worker = asking->shared.ep.worker;
	fi_addr_t source;

	braid_worker_lock(worker);
	source = find_source(asking, entry->ours);
	braid_worker_unlock(worker);
	return source;
}

static void name_strangers(struct braid_import *import)
{
	asking = imported_of(import);
	import->owner->ops->each_stranger(import->owner, name_stranger);
}

static void imported_close(struct braid_ep *ep)
{
	braid_pool_fini(&imported_of(ep->import)->tickets);
	braid_rdm_queue_fini(braid_rdm_queue_of(ep));
}

struct braid_ep *braid_rdm_import_srx(struct braid_domain *domain,
				      struct braid_owner_srx *owner)
{
	static const struct braid_ep_ops ep_ops = { .close = imported_close };
	static const struct braid_import_ops ops = { offer, release,
						     name_strangers };
	static const struct braid_owner_calls calls = { sizeof(calls),
							{ start, start },
							{ discard, discard } };
	struct braid_ep *ep = braid_ep_alloc(sizeof(struct imported), domain,
					     domain->info, &ep_ops);
	struct imported *imported;

	if (!ep)
		return NULL;
	imported = container_of(ep, struct imported, shared.ep);
	braid_rdm_queue_init(&imported->shared.queue);
	braid_pool_init(&imported->tickets, sizeof(struct ticket), 64, NULL);
	braid_list_init(&imported->ended);
	imported->import =
		(struct braid_import){ .srx = ep, .owner = owner, .ops = &ops };
	ep->import = &imported->import;
	owner->calls = &calls;
	return ep;
}
