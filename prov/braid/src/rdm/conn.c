/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The connections of an RDM endpoint.  The control thread accepts them, so a
 * peer is served whether or not the application makes progress.
 *
 * When two endpoints call each other at once, the call of the one with the
 * greater address wins, and the other accepts it into the connection that it
 * had begun, with its queued operations.
 */
#include <stdlib.h>

#include "device/check.h"
#include "device/route.h"
#include "rdm/transfer.h"

#define CONN_QUEUE_SIZE 128
#define MOST_ANSWERING 4096

void braid_rdm_conn_put(struct braid_rdm_conn *conn)
{
	if (!--conn->users)
		free(conn);
}

fi_addr_t braid_rdm_conn_source(struct braid_rdm_conn *conn)
{
	const struct braid_av *av = conn->rdm->ep.av;

	if (conn->generation != av->generation) {
		conn->generation = av->generation;
		conn->source = braid_av_find(
			av, &(struct braid_name){ .addr = conn->peer });
	}
	return conn->source;
}

void braid_rdm_conn_violation(struct braid_rdm_conn *conn, const char *what)
{
	struct braid_error error;

	braid_error_format(&error, EPROTO, "the peer has sent %s", what);
	conn->deaf = true;
	braid_conn_set_failed(&conn->base, &error);
}

void braid_rdm_conn_forget(struct braid_peers *peers, void *peer)
{
	((struct braid_rdm_conn *)peer)->slot = FI_ADDR_NOTAVAIL;
}

static void leave_slot(struct braid_rdm_conn *conn)
{
	if (conn->slot != FI_ADDR_NOTAVAIL)
		conn->rdm->ep.peers.slots[conn->slot] = NULL;
	conn->slot = FI_ADDR_NOTAVAIL;
}

void braid_rdm_adopt_conns(struct braid_rdm_ep *rdm)
{
	braid_control_lock();
	while (!braid_list_empty(&rdm->fresh)) {
		struct braid_rdm_conn *conn =
			container_of(braid_list_pop(&rdm->fresh),
				     struct braid_rdm_conn, entry);

		conn->adopted = true;
		braid_list_add(&rdm->conns, &conn->entry);
		braid_map_add(&rdm->by_qp, &conn->by_qp, conn->qp_num);
	}
	braid_control_unlock();
}

static void stop_answering(struct braid_rdm_conn *conn)
{
	conn->rdm->answering -= conn->answering;
	conn->answering = false;
}

static void on_up(struct braid_conn *base, const struct braid_cm_data *cm_data)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	stop_answering(conn);
	if (base->active)
		braid_rdm_cm_data_decode(&conn->rdm_data, cm_data->data,
					 cm_data->data_len);
}

static void on_down(struct braid_conn *base, bool was_up)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	stop_answering(conn);
	if (conn->named)
		braid_map_del(&conn->rdm->by_name, &conn->by_name);
	conn->named = false;
}

static void on_synced(struct braid_conn *base)
{
	if (!braid_rdm_conn_of(base)->adopted)
		braid_rdm_adopt_conns(braid_rdm_conn_of(base)->rdm);
}

static void on_retry(struct braid_conn *base)
{
	braid_rdm_conn_progress(braid_rdm_conn_of(base));
}

static bool expects(struct braid_conn *base)
{
	return !braid_list_empty(&braid_rdm_conn_of(base)->transfers);
}

/* Its unmatched offers stay, so that their receives fail and leave no gap. */
static void on_purged(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);
	struct braid_rdm_ep *rdm = conn->rdm;
	struct braid_error error;

	conn->gone = true;
	braid_conn_work_error(base, IBV_WC_SUCCESS, false, &error);
	while (!braid_list_empty(&conn->transfers))
		braid_transfer_finish(container_of(conn->transfers.next,
						   struct braid_transfer,
						   entry),
				      &error);
	braid_rdm_conn_drop_backlog(conn);
	braid_list_del(&conn->pausing);

	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		braid_conn_stats(base, i, &rdm->past[i]);
	leave_slot(conn);
	braid_map_del(&rdm->by_qp, &conn->by_qp);
	braid_list_del(&conn->entry);
	braid_rdm_conn_put(conn);
}

static const struct braid_conn_ops conn_ops = {
	.kind = BRAID_CM_DATA_RDM,
	.features = BRAID_FEATURE_MANY_RTS,
	.up = on_up,
	.down = on_down,
	.synced = on_synced,
	.retry = on_retry,
	.expects = expects,
	.purged = on_purged,
};

/* From here on the functions hold the control lock, but for the last. */
static struct braid_rdm_conn *find(const struct braid_rdm_ep *rdm,
				   const union braid_addr *peer)
{
	for (struct braid_map_node *node =
		     braid_map_find(&rdm->by_name, braid_addr_hash(peer));
	     node; node = braid_map_next(node))
		if (!braid_addr_compare(
			    &container_of(node, struct braid_rdm_conn, by_name)
				     ->peer,
			    peer))
			return container_of(node, struct braid_rdm_conn,
					    by_name);
	return NULL;
}

static struct braid_rdm_conn *create(struct braid_rdm_ep *rdm,
				     const union braid_addr *peer, bool named,
				     struct braid_error *error)
{
	struct braid_rdm_conn *conn = calloc(1, sizeof(*conn));

	if (!conn) {
		braid_error_format(error, FI_ENOMEM,
				   "no memory for a connection");
		return NULL;
	}
	braid_conn_init(&conn->base, &conn_ops, &rdm->ep, rdm->transport,
			braid_min(rdm->ep.tx.size, CONN_QUEUE_SIZE));
	conn->base.srq = rdm->srq;
	conn->base.wr.opcode = IBV_WR_SEND;
	if (braid_lane_open(&conn->base.first, error)) {
		free(conn);
		return NULL;
	}
	conn->rdm = rdm;
	conn->peer = *peer;
	braid_route_scope(&rdm->ep.port_addr, &conn->peer);
	conn->qp_num = conn->base.first.qp->qp_num;
	conn->slot = FI_ADDR_NOTAVAIL;
	conn->users = 1;
	conn->bounces_left = conn->spare_bounces = BRAID_CONN_BOUNCES;
	conn->named = named;
	braid_list_init(&conn->pausing);
	braid_list_init(&conn->transfers);
	braid_list_init(&conn->backlog);
	braid_list_init(&conn->streams);
	braid_list_add(&rdm->fresh, &conn->entry);
	if (named)
		braid_map_add(&rdm->by_name, &conn->by_name,
			      braid_addr_hash(peer));
	return conn;
}

static void dial(struct braid_rdm_conn *conn)
{
	struct braid_rdm_ep *rdm = conn->rdm;
	uint8_t rdm_data[BRAID_RDM_CM_DATA_SIZE];
	struct braid_error error;

	if (braid_check_peer(&rdm->ep.port_addr, &conn->peer, &error)) {
		conn->base.paths[0].peer = conn->peer;
		braid_conn_disconnect(&conn->base, &error);
		return;
	}
	rdm->rdm_data.serial++;
	braid_rdm_cm_data_encode(&rdm->rdm_data, rdm_data);
	braid_conn_dial(&conn->base, &rdm->ep.port_addr.addr, &conn->peer,
			rdm_data, sizeof(rdm_data));
}

/* Whether the connection that is there stays, and the peer's call is to be
 * refused.
 */
static bool wins_tie(const struct braid_rdm_conn *conn,
		     const struct braid_rdm_cm_data *rdm_data)
{
	if (conn->base.state == BRAID_CONN_DIALING)
		return braid_addr_compare(&conn->rdm->addr, &conn->peer) > 0;

	/*
	 * A call that the peer gave up when it accepted ours can come late. One
	 * that we are still answering comes again if the answer was lost.
	 */
	return conn->base.state > BRAID_CONN_AWAITING &&
	       rdm_data->incarnation == conn->rdm_data.incarnation &&
	       (int32_t)(rdm_data->serial - conn->rdm_data.serial) <
		       !conn->answering;
}

/* NULL, with the reason for a refusal, if the call gets no connection. */
static struct braid_rdm_conn *conn_for(struct braid_rdm_ep *rdm,
				       const union braid_addr *peer,
				       const struct braid_rdm_cm_data *rdm_data,
				       enum braid_reject_reason *reason,
				       struct braid_error *error)
{
	bool self = !braid_addr_compare(peer, &rdm->addr);
	struct braid_rdm_conn *conn = self ? NULL : find(rdm, peer);

	*reason = BRAID_REJECT_BUSY;
	if (conn && wins_tie(conn, rdm_data)) {
		*reason = BRAID_REJECT_CROSSED;
		braid_error_format(error, FI_EALREADY,
				   "another call is making the connection");
		return NULL;
	}
	if (conn && conn->base.state <= BRAID_CONN_AWAITING)
		return conn;
	if (rdm->answering >= MOST_ANSWERING) {
		braid_error_format(error, FI_EBUSY,
				   "%zu connections are half made",
				   rdm->answering);
		return NULL;
	}
	if (conn) {
		braid_error_format(error, FI_ECONNRESET,
				   "%s has connected anew",
				   braid_addr_text(peer).s);
		braid_conn_disconnect(&conn->base, error);
	}
	return create(rdm, peer, !self, error);
}

static void answer(struct braid_rdm_ep *rdm, const struct rdma_cm_event *event,
		   const struct braid_cm_data *cm_data)
{
	enum braid_reject_reason reason = BRAID_REJECT_PROTOCOL;
	union braid_addr peer = braid_cm_id_peer(event->id);
	uint8_t bytes[BRAID_RDM_CM_DATA_SIZE];
	struct braid_rdm_conn *conn = NULL;
	struct braid_rdm_cm_data rdm_data;
	struct braid_error error;
	struct braid_cm_id request;

	if (!braid_rdm_cm_data_decode(&rdm_data, cm_data->data,
				      cm_data->data_len)) {
		braid_error_format(&error, EPROTO,
				   "the request does not name its endpoint");
	} else if (braid_cm_id_check(event->id, &rdm->ep.domain->device,
				     &error)) {
		reason = BRAID_REJECT_DOMAIN;
	} else {
		braid_addr_set_port(&peer, rdm_data.port);
		conn = conn_for(rdm, &peer, &rdm_data, &reason, &error);
	}
	if (!conn) {
		braid_turn_away(event->id, reason, &error);
		return;
	}
	conn->rdm_data = rdm_data;
	conn->answering = true;
	rdm->answering++;
	braid_rdm_cm_data_encode(&rdm->rdm_data, bytes);
	braid_cm_id_adopt(&request, event->id, NULL);
	braid_conn_accept(&conn->base, &request, &event->param.conn, cm_data,
			  bytes, sizeof(bytes));
}

void braid_rdm_conn_listen(struct braid_cm_id *cm,
			   const struct rdma_cm_event *event)
{
	struct braid_rdm_ep *rdm =
		container_of(cm, struct braid_rdm_ep, listener);
	struct braid_cm_data cm_data;

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		braid_async_lose(&rdm->ep.domain->device,
				 "it is being removed");
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
		 braid_request_read(event, BRAID_CM_DATA_RDM, &cm_data))
		answer(rdm, event, &cm_data);
}

/* A connection that has failed here is ended first, so that it is not found
 * again. */
int braid_rdm_conn_get(struct braid_rdm_ep *rdm, fi_addr_t addr,
		       struct braid_rdm_conn **out)
{
	struct braid_rdm_conn *conn = braid_peers_get(&rdm->ep.peers, addr);
	const struct braid_name *name;
	struct braid_error error;

	*out = conn;
	if (conn && ((conn->base.open && !rdm->ep.worker->has_tasks) ||
		     braid_conn_sync(&conn->base)))
		return 0;
	if (conn)
		leave_slot(conn);
	if (rdm->ep.domain->device.lost) {
		braid_async_lost_error(&rdm->ep.domain->device, &error);
		return braid_refuse(FI_ENODEV, "%s", error.data);
	}
	name = braid_av_name(rdm->ep.av, addr);
	if (!name)
		return -FI_EINVAL;
	if (braid_peers_reach(&rdm->ep.peers, addr))
		return -FI_ENOMEM;
	braid_control_lock();
	conn = find(rdm, &name->addr);
	if (!conn && (conn = create(rdm, &name->addr, true, &error)))
		dial(conn);
	braid_control_unlock();
	if (!conn)
		return braid_refuse(-braid_negate(error.code), "%s",
				    error.data);
	braid_rdm_adopt_conns(rdm);
	braid_conn_sync(&conn->base);
	leave_slot(conn);
	conn->slot = addr;
	rdm->ep.peers.slots[addr] = *out = conn;
	return 0;
}
