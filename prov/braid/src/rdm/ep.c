/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What RDM endpoints offer, and how they open, fail and close. */
#include <limits.h>
#include <sys/random.h>

#include "rdm/ack.h"
#include "rdm/arith.h"
#include "rdm/cancel.h"
#include "rdm/extra.h"
#include "rdm/half.h"
#include "rdm/import.h"
#include "rdm/lanes.h"
#include "rdm/ring.h"
#include "rdm/transfer.h"
#include "rdm/unexpected.h"
#include "transport/farewell.h"
#include "util/params.h"

#define BACKLOG 1024
#define LONGEST_QUEUE (1 << 20)
#define FEWEST_BUFFERS 32
#define INJECT_SIZE 4096

#define ORDER                                                                  \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |            \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/* Only a ring tells exactly how many packets a peer may send. */
bool braid_rdm_needs_rings(const struct braid_device *device)
{
	return device->iwarp || !device->attr.max_srq ||
	       device->attr.max_srq_wr < FEWEST_BUFFERS;
}

static const char *describe(struct fi_info *offer,
			    const struct braid_device *device,
			    const struct braid_port_addr *local)
{
	offer->caps = BRAID_CLASS_FLAGS | FI_SEND | FI_RECV | FI_READ |
		      FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE |
		      FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
		      FI_SOURCE_ERR | FI_RMA_EVENT | FI_FENCE;
	if (FI_VERSION_GE(fi_version(), BRAID_OWNER_VERSION))
		offer->caps |= FI_PEER;
	offer->tx_attr->op_flags |= FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
	offer->rx_attr->op_flags |= FI_MULTI_RECV;
	offer->tx_attr->msg_order = ORDER | BRAID_RDM_RMA_ORDER;
	offer->tx_attr->size = offer->rx_attr->size = LONGEST_QUEUE;
	offer->ep_attr->max_msg_size = SSIZE_MAX;
	offer->ep_attr->max_order_war_size = BRAID_ATOMIC_SIZE;
	offer->domain_attr->cq_data_size = sizeof(uint64_t);
	return braid_conn_lacks(device);
}

static size_t atomic_count(const struct braid_device *device,
			   enum fi_datatype datatype, enum fi_op op)
{
	size_t size = braid_datatype_size(datatype);

	return size && braid_arith_has(datatype, op) ? BRAID_ATOMIC_SIZE / size
						     : 0;
}

static struct braid_rdm_conn *conn_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_rdm_conn, entry);
}

/* Every peer is told first, so that the purges do not wait for each other. */
static void purge_conns(struct braid_rdm_ep *rdm,
			const struct braid_error *error)
{
	braid_extras_close(rdm);
	braid_control_lock();
	braid_cm_id_close(&rdm->listener);
	braid_limit_stop(&rdm->limit);
	braid_control_unlock();
	braid_rdm_adopt_conns(rdm);
	braid_control_lock();
	braid_list_for_each(pos, &rdm->conns)
		braid_cm_disconnect(&conn_of(pos)->base.cm, error);
	braid_control_unlock();
	braid_list_for_each(pos, &rdm->conns)
		braid_conn_sync(&conn_of(pos)->base);
	while (!braid_list_empty(&rdm->conns))
		braid_conn_purge(&conn_of(rdm->conns.next)->base);
}

static void abandon(struct braid_task *task)
{
	struct braid_rdm_ep *rdm =
		container_of(task, struct braid_rdm_ep, abandon);
	struct braid_error error;

	braid_async_lost_error(rdm->ep.device, &error);
	purge_conns(rdm, &error);
	braid_rdm_fail_receives(rdm, &error);
}

static void on_device_event(struct braid_observer *observer,
			    const struct ibv_async_event *event)
{
	struct braid_rdm_ep *rdm =
		container_of(observer, struct braid_rdm_ep, observer);

	if (event->event_type == IBV_EVENT_DEVICE_FATAL)
		braid_task_post(rdm->ep.worker, &rdm->abandon);
}

static int rdm_enable(struct braid_ep *ep)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	struct braid_error error;
	int ret;

	if (!rdm->listener.id || rdm->most_buffers)
		return braid_refuse(
			FI_EOPBADSTATE,
			"the endpoint has failed, or has no address");
	rdm->queue = braid_rdm_queue_of(ep);
	ep->lanes_fixed = true;
	ret = braid_bufpool_grow(&rdm->bounces);
	if (!ret)
		ret = braid_rx_pool_open(rdm);
	if (ret)
		return ret;
	braid_control_lock();
	braid_limit_start(&rdm->limit);
	rdm->local.port = braid_addr_port(&rdm->addr);
	rdm->local.incarnation =
		rdm->local.incarnation << 8 | ep->index |
		(ep->sends_only ? BRAID_CONTEXT_SENDS_ONLY : 0);
	ret = braid_cm_id_listen(&rdm->listener, BACKLOG, &error);
	braid_control_unlock();
	if (ret)
		return braid_error_refuse(&error);
	ret = braid_extras_open(rdm, BACKLOG, braid_rdm_listen_extra);
	if (ret)
		return ret;
	rdm->any_source = ep->caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
	ep->rx.declined |= FI_MULTI_RECV;
	if (ep->device->iwarp)
		ep->tx.declined |= FI_SEND | FI_READ | FI_WRITE;
	rdm->hw_keys = braid_mr_has_hw_keys(ep->domain) ? 1ULL << 32 : 0;
	rdm->rma_limit = rdm->hw_keys ? braid_rdm_unstriped(ep) : 0;
	rdm->listed_limit =
		ep->order & BRAID_RDM_RMA_ORDER ? 0 : braid_rdm_unstriped(ep);
	return 0;
}

/* Prepares all that refers to the worker, none of which is in use yet. */
static void follow_worker(struct braid_rdm_ep *rdm)
{
	if (rdm->rings)
		braid_rings_open(rdm);
	braid_bounces_init(rdm);
	braid_lanes_init(rdm);
}

static int rdm_move(struct braid_ep *ep, struct braid_worker *to)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	int ret = braid_transport_get(to);

	if (ret)
		return ret;
	ret = braid_ep_switch(ep, to);
	braid_transport_put(ret ? to->transport : rdm->transport);
	rdm->transport = ep->worker->transport;
	follow_worker(rdm);
	return ret;
}

static bool is_calling(const struct braid_cm_conn *cm)
{
	bool calling = false;

	braid_control_lock();
	for (unsigned int i = 0; i < cm->lane_count; i++)
		calling |= cm->lanes[i] &&
			   cm->lanes[i]->state >= BRAID_CM_LANE_RESOLVING &&
			   cm->lanes[i]->state <= BRAID_CM_LANE_CALLING;
	braid_control_unlock();
	return calling;
}

/* On iWARP, giving a call up would block until the peer has answered it. */
static bool owes(struct braid_rdm_conn *conn)
{
	return braid_farewell_is_due(&conn->base) ||
	       braid_conn_holds_inject(&conn->base) ||
	       braid_rdm_conn_owes(conn) ||
	       (conn->base.ep->device->iwarp &&
		(conn->base.state == BRAID_CONN_CONNECTING ||
		 is_calling(&conn->base.cm)));
}

/* Those that owe nothing go to the back, so a wait passes each once. */
static bool owes_nothing(void *arg)
{
	struct braid_rdm_ep *rdm = arg;

	for (size_t left = rdm->by_qp.count; left; left--) {
		if (owes(conn_of(rdm->conns.next)))
			return false;
		braid_list_add(&rdm->conns, braid_list_pop(&rdm->conns));
	}
	return true;
}

static bool awaits_resume(const struct braid_rdm_ep *rdm)
{
	braid_list_for_each(pos, &rdm->conns)
		if (conn_of(pos)->base.state == BRAID_CONN_SUSPENDED)
			return true;
	return false;
}

static void put_peer(void *peer)
{
	braid_peer_put(peer);
}

/* Nobody can wait for injects and answers, so closing gives them time. */
static void rdm_close(struct braid_ep *ep)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	uint64_t deadline = braid_now_ms() + braid_params.resume_ms;
	struct braid_error error;

	rdm->closing = true;
	braid_list_for_each(pos, &rdm->conns) {
		braid_conn_schedule(&conn_of(pos)->base, 0);
		owes(conn_of(pos));
	}
	braid_worker_run(ep->worker);
	do
		braid_worker_linger(ep->worker, owes_nothing, rdm,
				    braid_params.timeout_ms);
	while (awaits_resume(rdm) && !owes_nothing(rdm) && !ep->device->lost &&
	       braid_now_ms() < deadline);
	braid_async_ignore(&rdm->observer);
	braid_task_cancel(ep->worker, &rdm->abandon);
	braid_error_format(&error, FI_ECANCELED, "the endpoint was closed");
	purge_conns(rdm, &error);
	braid_alarm_stop(&rdm->review);
	braid_cancels_close(rdm);
	free(rdm->extras);
	braid_unexpected_drop(rdm);
	braid_rx_pool_close(rdm);
	braid_peers_each(&ep->peers, put_peer);
	braid_map_fini(&rdm->peers);
	braid_rdm_queue_fini(&rdm->own);
	braid_bufpool_fini(&rdm->bounces);
	braid_pool_fini(&rdm->transfer_pool);
	braid_pool_fini(&rdm->unacked_pool);
	braid_map_fini(&rdm->transfers);
	braid_map_fini(&rdm->by_qp);
	braid_map_fini(&rdm->by_name);
	if (rdm->transport)
		braid_transport_put(rdm->transport);
}

static size_t rdm_peers(struct braid_ep *ep)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	size_t count = 0;

	braid_rdm_adopt_conns(rdm);
	braid_list_for_each(pos, &rdm->conns)
		count += braid_conn_sync(&conn_of(pos)->base) &&
			 braid_conn_is_up(&conn_of(pos)->base);
	return count;
}

static void rdm_lane_stats(struct braid_ep *ep, unsigned int lane,
			   struct fi_braid_lane_stats *stats)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);

	stats->bytes += rdm->past[lane].bytes;
	stats->operations += rdm->past[lane].operations;
	stats->errors += rdm->past[lane].errors;
	braid_list_for_each(pos, &rdm->conns)
		braid_conn_stats(&conn_of(pos)->base, lane, stats);
}

static int locate(struct braid_ep *ep, const union braid_addr *source,
		  const union braid_addr *dest)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	struct braid_error error;

	if (braid_ep_bind_address(ep, &rdm->listener, RDMA_PS_TCP,
				  braid_rdm_listen, source, dest, &rdm->addr,
				  &error))
		return braid_error_refuse(&error);
	rdm->hears = braid_addr_is_any(source) && braid_addr_port(source) &&
				     (!dest || braid_addr_is_any(dest))
			     ? BRAID_HEARS_DEVICE | BRAID_HEARS_OTHER_DEVICES
			     : 0;
	return 0;
}

static struct braid_name rdm_name(struct braid_ep *ep)
{
	struct braid_name name = { .addr = braid_rdm_of(ep)->addr };

	braid_addr_advance(&name.addr, -(int)ep->index);
	return name;
}

static const struct braid_ep_ops ep_ops = {
	.classes = BRAID_CLASS_FLAGS,
	.cm = &braid_connectionless_cm,
	.locate = locate,
	.name = rdm_name,
	.move = rdm_move,
	.enable = rdm_enable,
	.close = rdm_close,
	.close_half = braid_rdm_close_half,
	.transmit = braid_rdm_transmit,
	.receive = braid_rdm_receive,
	.cancel = braid_rdm_cancel,
	.cancel_send = braid_cancel_send,
	.peers = rdm_peers,
	.lane_stats = rdm_lane_stats,
};

static void init(struct braid_rdm_ep *rdm)
{
	rdm->ep.max_size = SSIZE_MAX;
	rdm->ep.peers.forget = braid_rdm_forget;
	rdm->arrive = braid_rdm_arrive;
	rdm->queue = &rdm->own;
	braid_rdm_queue_init(&rdm->own);
	rdm->rings = braid_rdm_needs_rings(rdm->ep.device);
	follow_worker(rdm);
	braid_pool_init(&rdm->transfer_pool, sizeof(struct braid_transfer), 16,
			NULL);
	braid_pool_init(&rdm->unacked_pool, sizeof(struct braid_unacked), 128,
			NULL);
	braid_list_init(&rdm->conns);
	braid_list_init(&rdm->cancels.asked);
	braid_list_init(&rdm->fresh);
	braid_limit_init(&rdm->limit, braid_rdm_answer);
	braid_task_init(&rdm->abandon, abandon);
	braid_async_observe(rdm->ep.device, &rdm->observer, on_device_event);
}

static int rdm_open(struct braid_domain *domain, const struct fi_info *info,
		    struct braid_ep **out)
{
	union braid_addr source, dest;
	struct braid_name asked;
	struct braid_rdm_ep *rdm;
	struct braid_ep *ep;
	int ret = braid_info_addresses(info, &source, &dest);

	if (ret)
		return ret;
	if (braid_conn_lacks(&domain->device))
		return braid_refuse(FI_EOPNOTSUPP,
				    "there are no RDM endpoints here: %s",
				    braid_conn_lacks(&domain->device));
	ep = braid_ep_alloc(sizeof(*rdm), domain, info, &ep_ops);
	if (!ep)
		return -FI_ENOMEM;
	rdm = braid_rdm_of(ep);
	init(rdm);
	ret = locate(ep, &source, &dest);
	if (info->src_addr &&
	    braid_name_read(&asked, info->src_addr, info->src_addrlen) > 0)
		rdm->hears |= asked.hears;
	if (!ret)
		ret = braid_transport_get(ep->worker);
	if (!ret)
		rdm->transport = ep->worker->transport;
	if (!ret && getrandom(&rdm->local.incarnation,
			      sizeof(rdm->local.incarnation), 0) < 0)
		ret = braid_refuse(FI_EIO, "cannot draw a random number: %s",
				   fi_strerror(errno));
	if (ret) {
		rdm_close(ep);
		free(ep);
		return ret;
	}
	*out = ep;
	return 0;
}

const struct braid_ep_type braid_rdm_type = {
	.type = FI_EP_RDM,
	.name = "RDM",
	.calls = braid_rdm_calls,
	.describe = describe,
	.inject_size = INJECT_SIZE,
	.queue_size = 512,
	.contexts = BRAID_MOST_CONTEXTS,
	.costly_order = BRAID_RDM_RMA_ORDER,
	.open = rdm_open,
	.open_srx = braid_rdm_open_srx,
	.import_srx = braid_rdm_import_srx,
	.atomic_count = atomic_count,
};
