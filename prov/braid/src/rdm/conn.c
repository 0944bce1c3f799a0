/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes, adopts and closes the connections of an RDM endpoint. */
#include "device/check.h"
#include "device/route.h"
#include "rdm/ack.h"
#include "rdm/cancel.h"
#include "rdm/defer.h"
#include "rdm/extra.h"
#include "rdm/keys.h"
#include "rdm/park.h"
#include "rdm/ring.h"
#include "rdm/transfer.h"
#include "transport/credit.h"

static int connect_with(struct braid_rdm_ep *rdm, const union braid_addr *peer,
			unsigned int context, bool limited,
			struct braid_rdm_conn **out);

/* Whether it has deferred requests only because it was about to be parked. */
static bool bequeaths(const struct braid_rdm_conn *conn)
{
	return conn && conn->park == BRAID_PARK_AGREED && conn->deferred_count;
}

static void adopt(struct braid_rdm_conn *conn)
{
	struct braid_rdm_ep *rdm = conn->rdm;

	conn->peer->context = (uint16_t)conn->control.context;
	if (!conn->control.apart)
		conn->peer = braid_peer_intern(&rdm->peers, conn->peer);
	if (bequeaths(conn->peer->conn))
		braid_deferred_move(conn->peer->conn, conn);
	conn->peer->conn = conn;
	conn->peer->via = conn->control.via;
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

/*
 * A handshake can change a QP, and a purge destroys it, while `by_qp` still has
 * its number; the device may give that to the next QP at once.
 */
struct braid_rdm_conn *braid_rdm_conn_by_qp(struct braid_rdm_ep *rdm,
					    uint32_t qp_num)
{
	struct braid_rdm_conn *found = NULL;

	braid_rdm_adopt_conns(rdm);
	braid_control_lock();
	for (struct braid_map_node *node = braid_map_find(&rdm->by_qp, qp_num);
	     node; node = braid_map_next(node)) {
		struct braid_rdm_conn *conn =
			container_of(node, struct braid_rdm_conn, by_qp);
		const struct braid_lane *lane = conn->base.ordered;

		if (lane && lane->cm.qp ? lane->cm.qp->qp_num == qp_num
					: !found)
			found = conn;
	}
	braid_control_unlock();
	return found;
}

static void on_synced(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	if (braid_conn_has_failed(base))
		*braid_rdm_recent(conn->rdm, conn->by_qp.key) = NULL;
	braid_rdm_adopt_conns(conn->rdm);
	if (!braid_list_linked(&conn->candidate))
		braid_park_offer(conn);
	braid_cancels_send(conn);
}

static bool has_key_work(const struct braid_rdm_conn *conn)
{
	return !braid_list_empty(&conn->unasked) ||
	       !braid_list_empty(&conn->uncounted);
}

static BRAID_NOINLINE void send_what_is_due(struct braid_rdm_conn *conn)
{
	if (conn->wants_grant && conn->rdm->rings)
		braid_ring_fill(conn);
	else if (conn->wants_grant)
		braid_rx_grant(conn);
	if (conn->acks_due)
		braid_ack_send(conn, BRAID_REPLY_OK);
	if (conn->deferred_count && conn->park != BRAID_PARK_AGREED)
		braid_deferred_start(conn);
	if (has_key_work(conn))
		braid_keys_progress(conn);
	braid_rdm_send_waiting(&conn->base);
	if (conn->park)
		braid_park_progress(conn);
}

static void on_progress(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	if (conn->acks_due | conn->deferred_count | conn->park |
		    conn->wants_grant ||
	    (conn->keys.count && has_key_work(conn)))
		send_what_is_due(conn);
	else
		braid_rdm_send_waiting(base);
}

static bool expects(struct braid_conn *base)
{
	const struct braid_rdm_conn *conn = braid_rdm_conn_of(base);

	return conn->awaiting || conn->park || base->next ||
	       !braid_list_empty(&conn->transfers);
}

static bool drained(struct braid_conn *base)
{
	return !braid_rdm_conn_of(base)->ring.count;
}

/* The successor of a parked connection takes its room, too. */
static void on_stopped(struct braid_conn *base)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base), *next;
	struct braid_rdm_ep *rdm = conn->rdm;
	struct braid_error error;
	int ret = bequeaths(conn) && rdm->listener.id
			  ? connect_with(rdm, &conn->peer->addr,
					 conn->control.context, false, &next)
			  : 0;

	if (ret)
		braid_error_format(
			&error, ret,
			"the parked connection cannot be made again: %s",
			fi_strerror(-ret));
	else
		braid_conn_work_error(base, IBV_WC_SUCCESS, false, &error);
	rdm->ep.faults.parked += conn->park == BRAID_PARK_AGREED;
	conn->park = BRAID_PARK_NONE;
	braid_deferred_fail(conn, &error);
	braid_rdm_drop_backlog(conn);
	braid_ring_close(conn);
	braid_control_lock();
	braid_limit_release(&rdm->limit);
	braid_control_unlock();
}

static void on_renewed(struct braid_conn *base, const struct braid_lane *old)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(base);
	struct braid_rdm_ep *rdm = conn->rdm;

	forget_qp(conn);
	braid_map_add(&rdm->by_qp, &conn->by_qp, base->ordered->qp->qp_num);
	conn->ring.stopped = false;
	if (rdm->rings)
		braid_ring_fill(conn);
	else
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
	braid_cancels_drop(conn);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		braid_conn_stats(base, i, &rdm->past[i]);

	if (conn->prefix)
		braid_rx_release(rdm, conn->prefix);
	conn->peer->last_error = error.code;
	if (conn->peer->conn == conn)
		conn->peer->conn = NULL;
	braid_peer_put(conn->peer);
	braid_list_del(&conn->pausing);
	braid_list_del(&conn->wide);
	braid_list_del(&conn->candidate);
	braid_worker_owe(rdm->ep.worker, &conn->owes_parking, false);
	forget_qp(conn);
	braid_list_del(&conn->entry);
	free(conn);
}

/* From here to dial(), the functions hold the control lock. */

static struct braid_rdm_conn *end_call(struct braid_cm_conn *cm)
{
	struct braid_rdm_conn *conn =
		container_of(cm, struct braid_rdm_conn, base.cm);

	conn->rdm->answering -= conn->control.answering;
	conn->rdm->limit.dialing -= conn->control.dialing;
	conn->control.answering = conn->control.dialing = false;
	return conn;
}

/* The handshake may have changed the QP.  A ring is the worker's to fill. */
static void on_up(struct braid_cm_conn *cm)
{
	struct braid_rdm_conn *conn = end_call(cm);

	if (!braid_list_linked(&conn->control.fresh))
		braid_list_add(&conn->rdm->fresh, &conn->control.fresh);
	braid_rdm_cm_data_decode(&conn->control.remote, cm->remote.data,
				 cm->remote.data_len);
	if (conn->rdm->limit.count > conn->rdm->limit.most)
		braid_limit_tick_soon(&conn->rdm->limit);
	if (conn->rdm->rings)
		braid_worker_insist(conn->rdm->ep.worker);
}

static void on_down(struct braid_cm_conn *cm, bool was_up)
{
	struct braid_rdm_conn *conn = end_call(cm);

	if (!conn->control.apart)
		braid_map_del(&conn->rdm->by_name, &conn->control.by_name);
}

int braid_rdm_check_context(const struct braid_rdm_conn *conn,
			    unsigned int context, struct braid_error *error)
{
	if (context == conn->control.context)
		return 0;
	if ((context ^ conn->control.context) == BRAID_CONTEXT_SENDS_ONLY)
		return braid_error_set(
			error, FI_EADDRNOTAVAIL,
			"the peer has no such receive context: %s only transmits",
			braid_addr_text(&conn->control.peer).s);
	return braid_error_set(
		error, FI_EADDRNOTAVAIL,
		"the peer has no such receive context: %s is not both context %u and context %u",
		braid_addr_text(&conn->control.peer).s,
		braid_context_index(conn->control.context),
		braid_context_index(context));
}

static int check_callee(struct braid_cm_conn *cm,
			const struct braid_cm_data *accept,
			struct braid_error *error)
{
	return braid_rdm_check_context(
		container_of(cm, struct braid_rdm_conn, base.cm),
		braid_rdm_context(accept), error);
}

static const struct braid_conn_ops conn_ops = {
	.cm = { BRAID_CM_DATA_RDM, on_up, on_down, check_callee },
	.progress = on_progress,
	.stopped = on_stopped,
	.closed = on_closed,
	.renewed = on_renewed,
	.synced = on_synced,
	.expects = expects,
	.drained = drained,
	.recall = braid_rdm_recall,
	.missed = braid_key_missed,
	.bounced = braid_txbuf_sent,
	.unload = braid_txbuf_unload_all,
};

struct braid_rdm_conn *braid_rdm_conn_find(const struct braid_rdm_ep *rdm,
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

static void offer_features(struct braid_cm_data *local,
			   const struct braid_rdm_ep *rdm,
			   const union braid_addr *peer)
{
	local->features |= BRAID_FEATURE_MANY_RTS | BRAID_FEATURE_ACKS |
			   BRAID_FEATURE_PREFIX | BRAID_FEATURE_CREDITS |
			   BRAID_FEATURE_CANCEL;
	if (!rdm->ep.device->iwarp)
		local->features |= BRAID_FEATURE_IMMEDIATE;
	if (rdm->rings)
		local->features |= BRAID_FEATURE_RING;
	if (!braid_rdm_is_self(rdm, peer))
		local->features |= BRAID_FEATURE_PARK;
	offer_directory(local, &rdm->ep.domain->regions);
}

static void start_credits(struct braid_rdm_conn *conn)
{
	if (conn->rdm->rings) {
		conn->wants_grant = true;
		conn->grows_due = BRAID_RING_FIRST;
	} else {
		conn->base.credit.granted = BRAID_FIRST_GRANT;
		conn->until_grant = BRAID_FIRST_GRANT / 2;
	}
}

struct braid_rdm_conn *braid_rdm_conn_create(struct braid_rdm_ep *rdm,
					     const union braid_addr *peer,
					     bool apart,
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
			braid_min(rdm->ep.tx.size, braid_params.queue_depth));
	offer_features(&conn->base.cm.local, rdm, peer);
	if (braid_conn_open(&conn->base, rdm->srq,
			    braid_min(BRAID_RING_MOST,
				      (size_t)rdm->ep.device->attr.max_qp_wr),
			    error)) {
		braid_peer_put(conn->peer);
		free(conn);
		return NULL;
	}

	if (rdm->ep.index)
		conn->base.cm.local.features |= BRAID_FEATURE_CONTEXT;
	conn->rdm = rdm;
	conn->bounces_left = conn->spare_bounces = BRAID_CONN_BOUNCES;
	conn->control.peer = addr;
	conn->control.apart = apart;
	rdm->limit.count++;
	start_credits(conn);
	braid_list_init(&conn->ring.posted);
	braid_list_init(&conn->wide);
	braid_list_init(&conn->candidate);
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
	if (!apart)
		braid_map_add(&rdm->by_name, &conn->control.by_name,
			      braid_addr_hash(peer));
	return conn;
}

static void dial(struct braid_rdm_conn *conn)
{
	struct braid_cm_conn *cm = &conn->base.cm;
	struct braid_rdm_ep *rdm = conn->rdm;
	uint8_t bytes[BRAID_RDM_CM_DATA_SIZE];
	const struct braid_port_addr *local;
	struct braid_error error;

	conn->control.via = (uint16_t)braid_via_choose(rdm, &conn->control.peer,
						       conn->control.context);
	local = braid_via_addr(rdm, conn->control.via);
	cm->paths.list[0] =
		(struct braid_path){ local->addr, conn->control.peer };
	if (braid_check_peer(local, &conn->control.peer, &error)) {
		braid_cm_disconnect(cm, &error);
		return;
	}
	conn->control.dialing = true;
	rdm->limit.dialing++;
	rdm->local.serial++;
	braid_rdm_cm_data_encode(&rdm->local, bytes);
	braid_cm_dial(cm, bytes, sizeof(bytes));
}

/* A connection that has failed here is found until it has been synced. */
static void drop_if_failed(struct braid_rdm_ep *rdm,
			   const union braid_addr *peer)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_find(rdm, peer);

	if (!conn || !braid_conn_has_failed(&conn->base))
		return;
	braid_control_unlock();
	braid_conn_sync(&conn->base);
	braid_control_lock();
}

/* Finds or starts the connection, and adopts it. */
static int connect_with(struct braid_rdm_ep *rdm, const union braid_addr *peer,
			unsigned int context, bool limited,
			struct braid_rdm_conn **out)
{
	struct braid_error error;
	bool admitted;

	braid_control_lock();
	drop_if_failed(rdm, peer);
	admitted = !limited || braid_rdm_conn_find(rdm, peer) ||
		   braid_limit_admits(&rdm->limit);
	if (admitted)
		braid_limit_expedite(&rdm->limit, peer);
	*out = braid_rdm_conn_find(rdm, peer);
	if (*out && braid_rdm_check_context(*out, context, &error)) {
		*out = NULL;
	} else if (!*out && admitted &&
		   (*out = braid_rdm_conn_create(rdm, peer, false, &error))) {
		(*out)->control.context = context;
		dial(*out);
	}
	braid_control_unlock();
	if (!*out)
		return admitted ? braid_error_refuse(&error) : -FI_EAGAIN;

	braid_rdm_adopt_conns(rdm);
	braid_conn_sync(&(*out)->base);
	return 0;
}

int braid_rdm_conn_get(struct braid_rdm_ep *rdm, fi_addr_t addr,
		       struct braid_rdm_conn **out)
{
	struct braid_peer *peer = braid_peers_get(&rdm->ep.peers, addr);
	struct braid_rdm_conn *conn = *out = peer ? peer->conn : NULL;
	size_t context = braid_peers_context(&rdm->ep.peers, addr);
	const struct braid_name *name;
	union braid_addr to;
	int ret;

	if (conn && braid_conn_sync(&conn->base))
		return 0;
	if (braid_async_check(rdm->ep.device))
		return -FI_ENODEV;
	name = braid_av_name(rdm->ep.av,
			     braid_peers_sender(&rdm->ep.peers, addr));
	if (!name)
		return -FI_EINVAL;
	to = name->addr;
	if (context && (context >= BRAID_MOST_CONTEXTS ||
			!braid_addr_advance(&to, (int)context)))
		return braid_refuse(FI_EINVAL,
				    "%s can have no receive context %zu",
				    braid_addr_text(&to).s, context);
	if (braid_peers_reach(&rdm->ep.peers, addr))
		return -FI_ENOMEM;

	ret = connect_with(rdm, &to, (unsigned int)context, true, out);
	if (ret == -FI_EAGAIN)
		braid_worker_progress(rdm->ep.worker);
	conn = *out;
	if (!conn)
		return ret;
	conn->removed = false;
	conn->peer->users += !peer;
	*braid_peers_slot(&rdm->ep.peers, addr) = conn->peer;
	return 0;
}

void braid_rdm_forget(struct braid_peers *peers, void *peer,
		      const struct braid_name *name)
{
	struct braid_rdm_ep *rdm =
		container_of(peers, struct braid_rdm_ep, ep.peers);
	struct braid_rdm_conn *conn;

	if (peer)
		braid_peer_put(peer);
	braid_control_lock();
	conn = braid_rdm_conn_find(rdm, &name->addr);
	braid_control_unlock();
	if (!conn)
		return;
	conn->removed = true;
	braid_park_offer(conn);
}
