/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The connections of an RDM endpoint.  The control thread accepts them, so a
 * peer is served whether or not the application makes progress.
 *
 * When two endpoints call each other at once, the call of the one with the
 * greater address wins, and the other accepts it into the connection that it
 * had begun, with its queued operations.
 */
#include "cm/reject.h"
#include "device/check.h"
#include "device/route.h"
#include "rdm/ack.h"
#include "rdm/defer.h"
#include "rdm/keys.h"
#include "rdm/rx_pool.h"
#include "rdm/transfer.h"

#define CONN_QUEUE_SIZE 128
#define MOST_ANSWERING 4096

static void adopt(struct braid_rdm_conn *conn)
{
	struct braid_rdm_ep *rdm = conn->rdm;

	if (!conn->control.to_self)
		conn->peer = braid_peer_intern(&rdm->peers, conn->peer);
	conn->peer->conn = conn;
	conn->serial = ++conn->peer->serial;
	braid_list_add(&rdm->conns, &conn->entry);
}

static void forget_qp(struct braid_rdm_conn *conn)
{
	*braid_rdm_recent(conn->rdm, conn->by_qp.key) = NULL;
	braid_map_del(&conn->rdm->by_qp, &conn->by_qp);
}

void braid_rdm_adopt_conns(struct braid_rdm_ep *rdm)
{
	braid_control_lock();
	while (!braid_list_empty(&rdm->fresh)) {
		struct braid_rdm_conn *conn =
			container_of(braid_list_pop(&rdm->fresh),
				     struct braid_rdm_conn, control.fresh);

		if (conn->serial)
			forget_qp(conn);
		else
			adopt(conn);
		braid_map_add(&rdm->by_qp, &conn->by_qp,
			      conn->base.ordered->cm.qp->qp_num);
	}
	braid_control_unlock();
}

static void on_synced(struct braid_conn *base)
{
	braid_rdm_adopt_conns(braid_rdm_conn_of(base)->rdm);
}

static bool has_key_work(const struct braid_rdm_conn *conn)
{
	return !braid_list_empty(&conn->unasked) ||
	       !braid_list_empty(&conn->uncounted);
}

static BRAID_NOINLINE void send_what_is_due(struct braid_rdm_conn *conn)
{
	if (conn->acks_due)
		braid_ack_send(conn, BRAID_REPLY_OK);
	if (conn->deferred_count)
		braid_deferred_start(conn);
	if (has_key_work(conn))
		braid_keys_progress(conn);
	braid_rdm_send_waiting(&conn->base);
}

static void on_progress(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	if (conn->acks_due | conn->deferred_count ||
	    (conn->keys.count && has_key_work(conn)))
		send_what_is_due(conn);
	else
		braid_rdm_send_waiting(base);
}

static bool expects(struct braid_conn *base)
{
	const struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	return conn->awaiting || !braid_list_empty(&conn->transfers);
}

static void on_stopped(struct braid_conn *base)
{
	struct braid_error error;

	braid_conn_work_error(base, IBV_WC_SUCCESS, false, &error);
	braid_deferred_fail(braid_rdm_conn_of(base), &error);
	braid_rdm_drop_backlog(braid_rdm_conn_of(base));
}

static void on_renewed(struct braid_conn *base, const struct braid_lane *old)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);
	struct braid_rdm_ep *rdm = conn->rdm;

	forget_qp(conn);
	braid_map_add(&rdm->by_qp, &conn->by_qp, base->ordered->qp->qp_num);
	if (old->cm.mtu_shift)
		braid_rx_pool_make_up(rdm);
}

/* Unmatched RTSs stay, so that their receives fail and leave no gap. */
static void on_closed(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);
	struct braid_rdm_ep *rdm = conn->rdm;
	struct braid_error error;

	braid_conn_work_error(base, IBV_WC_SUCCESS, false, &error);
	braid_ack_fail_all(conn, &error);
	while (!braid_list_empty(&conn->transfers))
		braid_transfer_finish(container_of(conn->transfers.next,
						   struct braid_transfer,
						   entry),
				      &error);
	braid_keys_drop(conn);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		braid_conn_stats(base, i, &rdm->past[i]);

	if (conn->prefix)
		braid_rx_release(rdm, conn->prefix);
	conn->peer->last_error = error.code;
	if (conn->peer->conn == conn)
		conn->peer->conn = NULL;
	braid_peer_put(conn->peer);
	braid_list_del(&conn->pausing);
	forget_qp(conn);
	braid_list_del(&conn->entry);
	free(conn);
}

/* From here on the functions hold the control lock, but for the last. */

static struct braid_rdm_conn *stop_answering(struct braid_cm_conn *cm)
{
	struct braid_rdm_conn *conn =
		container_of(cm, struct braid_rdm_conn, base.cm);

	conn->rdm->answering -= conn->control.answering;
	conn->control.answering = false;
	return conn;
}

static void on_up(struct braid_cm_conn *cm)
{
	braid_rdm_cm_data_decode(&stop_answering(cm)->control.remote,
				 cm->remote.data, cm->remote.data_len);
}

static void on_down(struct braid_cm_conn *cm, bool was_up)
{
	struct braid_rdm_conn *conn = stop_answering(cm);

	if (!conn->control.to_self)
		braid_map_del(&conn->rdm->by_name, &conn->control.by_name);
}

static const struct braid_conn_ops conn_ops = {
	.cm = { BRAID_CM_DATA_RDM, on_up, on_down },
	.progress = on_progress,
	.stopped = on_stopped,
	.closed = on_closed,
	.renewed = on_renewed,
	.synced = on_synced,
	.expects = expects,
	.recall = braid_rdm_recall,
	.missed = braid_key_missed,
};

static struct braid_rdm_conn *find(const struct braid_rdm_ep *rdm,
				   const union braid_addr *peer)
{
	for (struct braid_map_node *node =
		     braid_map_find(&rdm->by_name, braid_addr_hash(peer));
	     node; node = braid_map_next(node)) {
		struct braid_rdm_conn *conn = container_of(
			node, struct braid_rdm_conn, control.by_name);

		if (!braid_addr_compare(&conn->control.peer, peer))
			return conn;
	}
	return NULL;
}

static void offer_directory(struct braid_cm_data *local,
			    const struct braid_regions *regions)
{
	if (!regions->directory)
		return;
	if (regions->pins.directory)
		local->features |= BRAID_FEATURE_DIRECTORY;
	if (regions->atomic_size)
		local->features |= BRAID_FEATURE_ATOMICS;
	if (regions->atomic_size == sizeof(uint32_t))
		local->features |= BRAID_FEATURE_NARROW;
	local->addr = (uintptr_t)regions->directory;
	local->key = regions->directory_mr->rkey;
}

static struct braid_rdm_conn *create(struct braid_rdm_ep *rdm,
				     const union braid_addr *peer, bool to_self,
				     struct braid_error *error)
{
	struct braid_rdm_conn *conn = calloc(1, sizeof(*conn));
	union braid_addr addr = *peer;

	braid_route_scope(&rdm->ep.local, &addr);
	if (!conn || !(conn->peer = braid_peer_new(&rdm->ep, &addr))) {
		braid_error_format(error, FI_ENOMEM,
				   "no memory for a connection");
		free(conn);
		return NULL;
	}
	braid_conn_init(&conn->base, &conn_ops, &rdm->ep,
			braid_min(rdm->ep.tx.size, CONN_QUEUE_SIZE));
	conn->base.cm.local.features |=
		BRAID_FEATURE_MANY_RTS | BRAID_FEATURE_ACKS |
		BRAID_FEATURE_PREFIX | BRAID_FEATURE_IMMEDIATE;
	offer_directory(&conn->base.cm.local, &rdm->ep.domain->regions);
	if (braid_conn_open(&conn->base, rdm->srq, 0, error)) {
		braid_peer_put(conn->peer);
		free(conn);
		return NULL;
	}

	conn->rdm = rdm;
	conn->bounces_left = conn->spare_bounces = BRAID_CONN_BOUNCES;
	conn->control.peer = addr;
	conn->control.to_self = to_self;
	braid_list_init(&conn->pausing);
	braid_list_init(&conn->transfers);
	braid_list_init(&conn->unacked);
	braid_list_init(&conn->deferred);
	braid_list_init(&conn->known);
	braid_list_init(&conn->unasked);
	braid_list_init(&conn->uncounted);
	braid_list_init(&conn->backlog);
	braid_list_init(&conn->streams);
	braid_list_add(&rdm->fresh, &conn->control.fresh);
	if (!to_self)
		braid_map_add(&rdm->by_name, &conn->control.by_name,
			      braid_addr_hash(peer));
	return conn;
}

static void dial(struct braid_rdm_conn *conn)
{
	struct braid_cm_conn *cm = &conn->base.cm;
	struct braid_rdm_ep *rdm = conn->rdm;
	uint8_t bytes[BRAID_RDM_CM_DATA_SIZE];
	struct braid_error error;

	cm->paths.list[0] =
		(struct braid_path){ rdm->ep.local.addr, conn->control.peer };
	if (braid_check_peer(&rdm->ep.local, &conn->control.peer, &error)) {
		braid_cm_disconnect(cm, &error);
		return;
	}
	rdm->local.serial++;
	braid_rdm_cm_data_encode(&rdm->local, bytes);
	braid_cm_dial(cm, bytes, sizeof(bytes));
}

/* Whether the existing connection stays, and the peer's call is refused. */
static bool wins_tie(const struct braid_rdm_conn *conn,
		     const struct braid_rdm_cm_data *caller)
{
	if (conn->base.cm.state == BRAID_CM_DIALING)
		return braid_addr_compare(&conn->rdm->addr,
					  &conn->control.peer) > 0;

	/*
	 * A call that the peer gave up when it accepted ours can come late. One
	 * that we are still answering comes again if the answer was lost.
	 */
	return conn->base.cm.state > BRAID_CM_AWAITING &&
	       caller->incarnation == conn->control.remote.incarnation &&
	       (int32_t)(caller->serial - conn->control.remote.serial) <
		       !conn->control.answering;
}

/* NULL, with the reason for a refusal, if the call gets no connection. */
static struct braid_rdm_conn *conn_for(struct braid_rdm_ep *rdm,
				       const union braid_addr *peer,
				       const struct braid_rdm_cm_data *caller,
				       enum braid_reject_reason *reason,
				       struct braid_error *error)
{
	bool self = !braid_addr_compare(peer, &rdm->addr);
	struct braid_rdm_conn *conn = self ? NULL : find(rdm, peer);

	*reason = BRAID_REJECT_BUSY;
	if (conn && wins_tie(conn, caller)) {
		*reason = BRAID_REJECT_CROSSED;
		braid_error_format(error, FI_EALREADY,
				   "another call is making the connection");
		return NULL;
	}
	if (conn && conn->base.cm.state <= BRAID_CM_AWAITING)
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
		braid_cm_disconnect(&conn->base.cm, error);
	}
	return create(rdm, peer, self, error);
}

static void answer(struct braid_rdm_ep *rdm, const struct rdma_cm_event *event,
		   const struct braid_cm_data *cm_data)
{
	enum braid_reject_reason reason = BRAID_REJECT_PROTOCOL;
	union braid_addr peer = braid_cm_id_peer(event->id);
	uint8_t bytes[BRAID_RDM_CM_DATA_SIZE];
	struct braid_rdm_conn *conn = NULL;
	struct braid_rdm_cm_data caller;
	struct braid_error error;
	struct braid_cm_id request;

	if (!braid_rdm_cm_data_decode(&caller, cm_data->data,
				      cm_data->data_len)) {
		braid_error_format(&error, EPROTO,
				   "the request does not name its endpoint");
	} else if (braid_cm_id_check(event->id, rdm->ep.device, &error)) {
		reason = BRAID_REJECT_DOMAIN;
	} else {
		braid_addr_set_port(&peer, caller.port);
		conn = conn_for(rdm, &peer, &caller, &reason, &error);
	}
	if (!conn) {
		braid_turn_away(event->id, reason, &error);
		return;
	}
	if (!braid_list_linked(&conn->control.fresh))
		braid_list_add(&rdm->fresh, &conn->control.fresh);
	conn->control.remote = caller;
	conn->control.answering = true;
	rdm->answering++;
	braid_rdm_cm_data_encode(&rdm->local, bytes);
	braid_cm_id_adopt(&request, event->id, NULL);
	braid_cm_accept(&conn->base.cm, &request, &event->param.conn, cm_data,
			bytes, sizeof(bytes));
}

void braid_rdm_conn_listen(struct braid_cm_id *cm,
			   const struct rdma_cm_event *event)
{
	struct braid_rdm_ep *rdm =
		container_of(cm, struct braid_rdm_ep, listener);
	struct braid_cm_data cm_data;

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		braid_async_lose(rdm->ep.device, "it is being removed");
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
		 braid_request_read(event, BRAID_CM_DATA_RDM, &cm_data))
		answer(rdm, event, &cm_data);
}

/* Syncing takes a connection that has failed here out of `by_name` too. */
int braid_rdm_conn_get(struct braid_rdm_ep *rdm, fi_addr_t addr,
		       struct braid_rdm_conn **out)
{
	struct braid_peer *peer = braid_peers_get(&rdm->ep.peers, addr);
	struct braid_rdm_conn *conn = *out = peer ? peer->conn : NULL;
	const struct braid_name *name;
	struct braid_error error;

	if (conn && braid_conn_sync(&conn->base))
		return 0;
	if (braid_async_check(rdm->ep.device))
		return -FI_ENODEV;
	name = braid_av_name(rdm->ep.av, addr);
	if (!name)
		return -FI_EINVAL;
	if (braid_peers_reach(&rdm->ep.peers, addr))
		return -FI_ENOMEM;

	braid_control_lock();
	conn = *out = find(rdm, &name->addr);
	if (!conn && (conn = *out = create(rdm, &name->addr, false, &error)))
		dial(conn);
	braid_control_unlock();
	if (!conn)
		return braid_error_refuse(&error);

	braid_rdm_adopt_conns(rdm);
	braid_conn_sync(&conn->base);
	conn->peer->users += !peer;
	rdm->ep.peers.slots[addr] = conn->peer;
	return 0;
}
