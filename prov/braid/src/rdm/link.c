/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The connections of an RDM endpoint.  The control thread accepts them, so a
 * peer is served whether or not the application makes progress.
 *
 * When two endpoints call each other at once, the call of the one with the
 * greater address wins, and the other accepts it into the link that it had
 * begun, with its queued operations.
 */
#include <stdlib.h>

#include "device/check.h"
#include "device/route.h"
#include "rdm/transfer.h"

#define LINK_QUEUE_SIZE 128
#define MOST_ANSWERING 4096

void braid_link_put(struct braid_link *link)
{
	if (!--link->users)
		free(link);
}

fi_addr_t braid_link_source(struct braid_link *link)
{
	const struct braid_av *av = link->rdm->ep.av;

	if (link->generation != av->generation) {
		link->generation = av->generation;
		link->source = braid_av_find(
			av, &(struct braid_name){ .addr = link->peer });
	}
	return link->source;
}

void braid_link_violation(struct braid_link *link, const char *what)
{
	struct braid_error error;

	braid_error_format(&error, EPROTO, "the peer has sent %s", what);
	link->deaf = true;
	braid_conn_fail(&link->conn, &error);
}

void braid_link_forget(struct braid_peers *peers, void *peer)
{
	((struct braid_link *)peer)->slot = FI_ADDR_NOTAVAIL;
}

static void leave_slot(struct braid_link *link)
{
	if (link->slot != FI_ADDR_NOTAVAIL)
		link->rdm->ep.peers.slots[link->slot] = NULL;
	link->slot = FI_ADDR_NOTAVAIL;
}

void braid_links_adopt(struct braid_rdm_ep *rdm)
{
	braid_control_lock();
	while (!braid_list_empty(&rdm->fresh)) {
		struct braid_link *link = container_of(
			braid_list_pop(&rdm->fresh), struct braid_link, entry);

		link->adopted = true;
		braid_list_add(&rdm->links, &link->entry);
		braid_map_add(&rdm->by_qp, &link->by_qp, link->qp_num);
	}
	braid_control_unlock();
}

static void stop_answering(struct braid_link *link)
{
	link->rdm->answering -= link->answering;
	link->answering = false;
}

static void on_up(struct braid_conn *conn, const struct braid_hello *hello)
{
	struct braid_link *link = braid_link_of(conn);

	stop_answering(link);
	if (conn->active)
		braid_card_decode(&link->card, hello->data, hello->data_len);
}

static void on_down(struct braid_conn *conn, bool was_up)
{
	struct braid_link *link = braid_link_of(conn);

	stop_answering(link);
	if (link->named)
		braid_map_del(&link->rdm->by_name, &link->by_name);
	link->named = false;
}

static void on_synced(struct braid_conn *conn)
{
	if (!braid_link_of(conn)->adopted)
		braid_links_adopt(braid_link_of(conn)->rdm);
}

static void on_hurry(struct braid_conn *conn)
{
	braid_link_resume(braid_link_of(conn));
}

static bool expects(struct braid_conn *conn)
{
	return !braid_list_empty(&braid_link_of(conn)->transfers);
}

/* Its unmatched offers stay, so that their receives fail and leave no gap. */
static void on_halted(struct braid_conn *conn)
{
	struct braid_link *link = braid_link_of(conn);
	struct braid_rdm_ep *rdm = link->rdm;
	struct braid_error error;

	link->gone = true;
	braid_conn_work_error(conn, IBV_WC_SUCCESS, false, &error);
	while (!braid_list_empty(&link->transfers))
		braid_transfer_finish(container_of(link->transfers.next,
						   struct braid_transfer,
						   entry),
				      &error);
	braid_link_drop_backlog(link);
	braid_list_del(&link->pausing);

	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		braid_conn_stats(conn, i, &rdm->past[i]);
	leave_slot(link);
	braid_map_del(&rdm->by_qp, &link->by_qp);
	braid_list_del(&link->entry);
	braid_link_put(link);
}

static const struct braid_conn_ops conn_ops = {
	.kind = BRAID_HELLO_RDM,
	.features = BRAID_FEATURE_MANY_OFFERS,
	.up = on_up,
	.down = on_down,
	.synced = on_synced,
	.hurry = on_hurry,
	.expects = expects,
	.halted = on_halted,
};

/* From here on the functions hold the control lock, but for the last. */
static struct braid_link *find(const struct braid_rdm_ep *rdm,
			       const union braid_addr *peer)
{
	for (struct braid_map_node *node =
		     braid_map_find(&rdm->by_name, braid_addr_hash(peer));
	     node; node = braid_map_next(node))
		if (!braid_addr_compare(
			    &container_of(node, struct braid_link, by_name)
				     ->peer,
			    peer))
			return container_of(node, struct braid_link, by_name);
	return NULL;
}

static struct braid_link *create(struct braid_rdm_ep *rdm,
				 const union braid_addr *peer, bool named,
				 struct braid_error *error)
{
	struct braid_link *link = calloc(1, sizeof(*link));

	if (!link) {
		braid_error_format(error, FI_ENOMEM,
				   "no memory for a connection");
		return NULL;
	}
	braid_conn_init(&link->conn, &conn_ops, &rdm->ep, rdm->hub,
			braid_min(rdm->ep.tx.size, LINK_QUEUE_SIZE));
	link->conn.srq = rdm->srq;
	link->conn.wr.opcode = IBV_WR_SEND;
	if (braid_lane_open(&link->conn.first, error)) {
		free(link);
		return NULL;
	}
	link->rdm = rdm;
	link->peer = *peer;
	braid_route_scope(&rdm->ep.site, &link->peer);
	link->qp_num = link->conn.first.qp->qp_num;
	link->slot = FI_ADDR_NOTAVAIL;
	link->users = 1;
	link->bounces_left = link->spare_bounces = BRAID_LINK_BOUNCES;
	link->named = named;
	braid_list_init(&link->pausing);
	braid_list_init(&link->transfers);
	braid_list_init(&link->backlog);
	braid_list_init(&link->streams);
	braid_list_add(&rdm->fresh, &link->entry);
	if (named)
		braid_map_add(&rdm->by_name, &link->by_name,
			      braid_addr_hash(peer));
	return link;
}

static void dial(struct braid_link *link)
{
	struct braid_rdm_ep *rdm = link->rdm;
	uint8_t card[BRAID_CARD_SIZE];
	struct braid_error error;

	if (braid_check_peer(&rdm->ep.site, &link->peer, &error)) {
		link->conn.paths[0].peer = link->peer;
		braid_conn_end(&link->conn, &error);
		return;
	}
	rdm->card.serial++;
	braid_card_encode(&rdm->card, card);
	braid_conn_dial(&link->conn, &rdm->ep.site.addr, &link->peer, card,
			sizeof(card));
}

/* Whether the link that is there stays, and the peer's call is to be refused.
 */
static bool prevails(const struct braid_link *link,
		     const struct braid_rdm_card *card)
{
	if (link->conn.state == BRAID_CONN_DIALING)
		return braid_addr_compare(&link->rdm->addr, &link->peer) > 0;

	/*
	 * A call that the peer gave up when it accepted ours can come late. One
	 * that we are still answering comes again if the answer was lost.
	 */
	return link->conn.state > BRAID_CONN_AWAITING &&
	       card->incarnation == link->card.incarnation &&
	       (int32_t)(card->serial - link->card.serial) < !link->answering;
}

/* NULL, with the reason for a refusal, if the call gets no link. */
static struct braid_link *link_for(struct braid_rdm_ep *rdm,
				   const union braid_addr *peer,
				   const struct braid_rdm_card *card,
				   enum braid_reject_reason *reason,
				   struct braid_error *error)
{
	bool self = !braid_addr_compare(peer, &rdm->addr);
	struct braid_link *link = self ? NULL : find(rdm, peer);

	*reason = BRAID_REJECT_BUSY;
	if (link && prevails(link, card)) {
		*reason = BRAID_REJECT_CROSSED;
		braid_error_format(error, FI_EALREADY,
				   "another call is making the connection");
		return NULL;
	}
	if (link && link->conn.state <= BRAID_CONN_AWAITING)
		return link;
	if (rdm->answering >= MOST_ANSWERING) {
		braid_error_format(error, FI_EBUSY,
				   "%zu connections are half made",
				   rdm->answering);
		return NULL;
	}
	if (link) {
		braid_error_format(error, FI_ECONNRESET,
				   "%s has connected anew",
				   braid_addr_text(peer).s);
		braid_conn_end(&link->conn, error);
	}
	return create(rdm, peer, !self, error);
}

static void answer(struct braid_rdm_ep *rdm, const struct rdma_cm_event *event,
		   const struct braid_hello *hello)
{
	enum braid_reject_reason reason = BRAID_REJECT_PROTOCOL;
	union braid_addr peer = braid_cm_peer(event->id);
	uint8_t bytes[BRAID_CARD_SIZE];
	struct braid_link *link = NULL;
	struct braid_rdm_card card;
	struct braid_error error;
	struct braid_cm request;

	if (!braid_card_decode(&card, hello->data, hello->data_len)) {
		braid_error_format(&error, EPROTO,
				   "the request does not name its endpoint");
	} else if (braid_cm_check(event->id, &rdm->ep.domain->device, &error)) {
		reason = BRAID_REJECT_DOMAIN;
	} else {
		braid_addr_set_port(&peer, card.port);
		link = link_for(rdm, &peer, &card, &reason, &error);
	}
	if (!link) {
		braid_turn_away(event->id, reason, &error);
		return;
	}
	link->card = card;
	link->answering = true;
	rdm->answering++;
	braid_card_encode(&rdm->card, bytes);
	braid_cm_adopt(&request, event->id, NULL);
	braid_conn_accept(&link->conn, &request, &event->param.conn, hello,
			  bytes, sizeof(bytes));
}

void braid_link_listen(struct braid_cm *cm, const struct rdma_cm_event *event)
{
	struct braid_rdm_ep *rdm =
		container_of(cm, struct braid_rdm_ep, listener);
	struct braid_hello hello;

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		braid_async_lose(rdm->ep.domain, "it is being removed");
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
		 braid_request_read(event, BRAID_HELLO_RDM, &hello))
		answer(rdm, event, &hello);
}

/* A link that has failed here is ended first, so that it is not found again. */
int braid_link_get(struct braid_rdm_ep *rdm, fi_addr_t addr,
		   struct braid_link **out)
{
	struct braid_link *link = braid_peers_get(&rdm->ep.peers, addr);
	const struct braid_name *name;
	struct braid_error error;

	*out = link;
	if (link && ((link->conn.open && !rdm->ep.domain->has_tasks) ||
		     braid_conn_sync(&link->conn)))
		return 0;
	if (link)
		leave_slot(link);
	if (rdm->ep.domain->lost) {
		braid_async_lost_error(rdm->ep.domain, &error);
		return braid_refuse(FI_ENODEV, "%s", error.data);
	}
	name = braid_av_name(rdm->ep.av, addr);
	if (!name)
		return -FI_EINVAL;
	if (braid_peers_reach(&rdm->ep.peers, addr))
		return -FI_ENOMEM;
	braid_control_lock();
	link = find(rdm, &name->addr);
	if (!link && (link = create(rdm, &name->addr, true, &error)))
		dial(link);
	braid_control_unlock();
	if (!link)
		return braid_refuse(-braid_negate(error.code), "%s",
				    error.data);
	braid_links_adopt(rdm);
	braid_conn_sync(&link->conn);
	leave_slot(link);
	link->slot = addr;
	rdm->ep.peers.slots[addr] = *out = link;
	return 0;
}
