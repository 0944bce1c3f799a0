/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What DGRAM endpoints offer, and how they open, fail and close. */
#include "device/check.h"
#include "device/qp.h"
#include "dgram/dgram.h"
#include "mem/cache.h"

#define INLINE_WISH 188 /* fills a 256-byte UD request on mlx5 */
#define LINGER_MS 1000
#define BACKLOG 1024

/* Queues are filled in slabs of this many. */
#define GRAIN 16

/* Why a device can have no DGRAM endpoints; NULL if it can. */
static const char *lacks(const struct braid_device *device)
{
	if (device->iwarp)
		return "iWARP has no datagrams";
	if (device->quirks & BRAID_QUIRK_NO_UD)
		return "the driver gives applications no datagram queue pairs";
	if (device->attr.max_qp_wr < GRAIN)
		return "the device's queues are too short";
	return NULL;
}

static const char *describe(struct fi_info *offer,
			    const struct braid_device *device,
			    const struct braid_port_addr *local)
{
	if (lacks(device))
		return lacks(device);
	offer->caps = FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | FI_SOURCE_ERR;
	offer->tx_attr->size = offer->rx_attr->size =
		braid_send_depth(device) / GRAIN * GRAIN;
	offer->ep_attr->max_msg_size = braid_port_addr_mtu(local);
	offer->domain_attr->cq_data_size = sizeof(uint32_t);
	return NULL;
}

static void fail_send(void *send, void *error)
{
	braid_dgram_dispatch(send, NULL, error);
}

static bool sends_are_back(void *arg)
{
	const struct braid_dgram_ep *dgram = arg;

	return dgram->posted == dgram->reaped;
}

/* Completes all that is under way, with dgram->error where it has not ended. */
static void purge(struct braid_dgram_ep *dgram)
{
	struct braid_worker *worker = dgram->ep.worker;

	dgram->stopped = true;
	braid_ep_decline_all(&dgram->ep);
	braid_worker_until(worker, sends_are_back, dgram, LINGER_MS);
	braid_control_lock();
	braid_cm_id_close(&dgram->cm);
	if (dgram->qp)
		ibv_destroy_qp(dgram->qp);
	dgram->qp = NULL;
	braid_control_unlock();
	braid_worker_drain(worker);
	braid_dgram_dests_close(dgram);
	braid_pool_each_taken(&dgram->sends.pool, fail_send, &dgram->error);
	if (dgram->queue)
		braid_dgram_receives_stop(dgram);
}

static void run_stop(struct braid_task *task)
{
	struct braid_dgram_ep *dgram =
		container_of(task, struct braid_dgram_ep, stop);

	if (dgram->stopped)
		return;
	if (dgram->ep.device->lost)
		braid_async_lost_error(dgram->ep.device, &dgram->error);
	else
		braid_error_format(&dgram->error, FI_EIO,
				   "%s has stopped the endpoint's queue pair",
				   dgram->ep.local.device.name);
	braid_warn("%s", dgram->error.data);
	purge(dgram);
}

static void run_refresh(struct braid_task *task)
{
	struct braid_dgram_ep *dgram =
		container_of(task, struct braid_dgram_ep, refresh);

	dgram->stale = true;
	braid_dgram_drop_handles(dgram);
}

static void on_device_event(struct braid_observer *observer,
			    const struct ibv_async_event *event)
{
	struct braid_dgram_ep *dgram =
		container_of(observer, struct braid_dgram_ep, device_observer);

	braid_task_post(dgram->ep.worker,
			event->event_type == IBV_EVENT_DEVICE_FATAL
				? &dgram->stop
				: &dgram->refresh);
}

static void on_qp_event(struct braid_observer *observer,
			const struct ibv_async_event *event)
{
	struct braid_dgram_ep *dgram =
		container_of(observer, struct braid_dgram_ep, qp_observer);

	braid_task_post(dgram->ep.worker, &dgram->stop);
}

static int start_qp(struct braid_dgram_ep *dgram, struct braid_error *error)
{
	const struct braid_device *device = dgram->ep.device;
	const struct braid_port_addr *local = &dgram->ep.local;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = local->pkey_index,
		.port_num = local->port,
		.qkey = RDMA_UDP_QKEY,
	};

	if (braid_qp_modify(device, dgram->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				    IBV_QP_QKEY,
			    error))
		return -error->code;
	attr.qp_state = IBV_QPS_RTR;
	if (braid_qp_modify(device, dgram->qp, &attr, IBV_QP_STATE, error))
		return -error->code;
	attr.qp_state = IBV_QPS_RTS;
	return braid_qp_modify(device, dgram->qp, &attr,
			       IBV_QP_STATE | IBV_QP_SQ_PSN, error);
}

/*
 * The QP is made at once, because its number is part of the name.  It is made
 * anew for another worker, whose CQ it must have.
 */
static int open_qp(struct braid_dgram_ep *dgram, struct braid_worker *worker)
{
	struct braid_domain *domain = dgram->ep.domain;
	size_t most = braid_send_depth(&domain->device) / GRAIN * GRAIN;
	size_t sends = braid_min(
		(dgram->ep.tx.size + GRAIN - 1) / GRAIN * GRAIN, most);
	size_t receives = braid_min(
		(dgram->ep.rx.size + GRAIN - 1) / GRAIN * GRAIN + GRAIN, most);
	struct braid_error error;
	struct ibv_qp *qp;
	struct ibv_qp_init_attr attr = {
		.qp_context = &dgram->qp_observer,
		.send_cq = worker->hw_cq,
		.recv_cq = worker->hw_cq,
		.qp_type = IBV_QPT_UD,
		.cap = { (uint32_t)sends, (uint32_t)receives, 1, 1,
			 INLINE_WISH },
	};

	do
		qp = braid_qp_create(&domain->device, &attr, &error);
	while (!qp && braid_cache_give_way());
	if (!qp)
		return braid_error_refuse(&error);
	if (dgram->qp && braid_ep_switch(&dgram->ep, worker)) {
		ibv_destroy_qp(qp);
		return -FI_ENODEV;
	}
	braid_control_lock();
	if (dgram->qp)
		ibv_destroy_qp(dgram->qp);
	dgram->qp = qp;
	braid_control_unlock();
	braid_dgram_sends_init(dgram, sends);
	braid_dgram_ring_init(dgram, receives);
	dgram->inline_size = attr.cap.max_inline_data;
	dgram->name.qp_num = qp->qp_num;
	return 0;
}

/* Events are not heard during the move, so it counts as one itself. */
static int dgram_move(struct braid_ep *ep, struct braid_worker *to)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(ep);
	int ret;

	if (dgram->stopped)
		return braid_refuse(FI_EOPBADSTATE, "the endpoint has failed");
	braid_async_ignore(&dgram->device_observer);
	braid_task_cancel(ep->worker, &dgram->refresh);
	dgram->stale = true;
	ret = open_qp(dgram, to);
	braid_async_observe(ep->device, &dgram->device_observer,
			    on_device_event);
	return ret;
}

static int locate(struct braid_ep *ep, const union braid_addr *source,
		  const union braid_addr *dest)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(ep);
	struct braid_port_addr *local = &dgram->ep.local;
	struct braid_error error;
	int ret = braid_ep_bind_address(ep, &dgram->cm, RDMA_PS_UDP,
					braid_dgram_answer, source, dest,
					&dgram->name.addr, &error);

	if (ret)
		return braid_error_refuse(&error);
	dgram->ep.max_size = braid_port_addr_mtu(local);
	dgram->name.lid =
		braid_port_addr_infiniband(local) ? local->port_attr.lid : 0;
	dgram->name.pkey = local->pkey;
	memcpy(dgram->name.gid, local->gid.raw, sizeof(dgram->name.gid));
	dgram->own_ip = braid_addr_ip(&local->addr);
	if (braid_port_addr_infiniband(local))
		dgram->header = BRAID_HEADER_INFINIBAND;
	else if (local->addr.sa.sa_family == AF_INET &&
		 local->gid_type == IBV_GID_TYPE_ROCE_V2)
		dgram->header = BRAID_HEADER_IPV4;
	else
		dgram->header = BRAID_HEADER_IPV6;
	return 0;
}

static int dgram_enable(struct braid_ep *ep)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(ep);
	struct braid_error error;
	int ret;

	if (dgram->stopped || dgram->queue || !dgram->cm.id)
		return braid_refuse(
			FI_EOPBADSTATE,
			"the endpoint has failed, or has no address");
	if (start_qp(dgram, &error))
		return braid_error_refuse(&error);
	ret = braid_dgram_receives_start(dgram);
	if (!ret)
		ret = braid_bufpool_grow(&dgram->sends);
	if (ret)
		return ret;
	braid_control_lock();
	ret = braid_cm_id_listen(&dgram->cm, BACKLOG, &error);
	braid_control_unlock();
	return ret ? braid_error_refuse(&error) : 0;
}

static void dgram_close(struct braid_ep *ep)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(ep);

	braid_async_ignore(&dgram->device_observer);
	if (!dgram->stopped) {
		braid_error_format(&dgram->error, FI_ECANCELED,
				   "the endpoint was closed");
		braid_worker_linger(ep->worker, braid_dgram_lookups_done, dgram,
				    LINGER_MS);
	}
	if (!dgram->stopped)
		purge(dgram);
	braid_task_cancel(ep->worker, &dgram->refresh);
	braid_task_cancel(ep->worker, &dgram->stop);
	braid_bufpool_fini(&dgram->sends);
	braid_bufpool_fini(&dgram->ring);
	braid_bufpool_fini(&dgram->own.bufpool);
}

static void dgram_lane_stats(struct braid_ep *ep, unsigned int lane,
			     struct fi_braid_lane_stats *stats)
{
	const struct braid_dgram_ep *dgram = braid_dgram_of(ep);

	stats->bytes += dgram->bytes;
	stats->operations += dgram->posted;
	stats->errors += dgram->errors;
	stats->qp_num = dgram->qp ? dgram->qp->qp_num : 0;
}

/* Once its number has been given out, the QP must stay. */
static struct braid_name dgram_name(struct braid_ep *ep)
{
	ep->rooted = true;
	return braid_dgram_of(ep)->name;
}

static const struct braid_ep_ops ep_ops = {
	.classes = FI_MSG,
	.refused_flags = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD |
			 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE,
	.cm = &braid_connectionless_cm,
	.locate = locate,
	.name = dgram_name,
	.move = dgram_move,
	.enable = dgram_enable,
	.close = dgram_close,
	.transmit = braid_dgram_transmit,
	.receive = braid_dgram_receive,
	.cancel = braid_dgram_cancel,
	.lane_stats = dgram_lane_stats,
};

static int dgram_open(struct braid_domain *domain, const struct fi_info *info,
		      struct braid_ep **out)
{
	union braid_addr source, dest;
	struct braid_dgram_ep *dgram;
	struct braid_ep *ep;
	int ret = braid_info_addresses(info, &source, &dest);

	if (ret)
		return ret;
	if (lacks(&domain->device))
		return braid_refuse(FI_EOPNOTSUPP, "%s",
				    lacks(&domain->device));
	ep = braid_ep_alloc(sizeof(*dgram), domain, info, &ep_ops);
	if (!ep)
		return -FI_ENOMEM;
	dgram = braid_dgram_of(ep);
	ep->lanes = 1;
	ep->lanes_fixed = true;
	ep->peers.forget = braid_dgram_forget;
	braid_list_init(&dgram->retired);
	braid_task_init(&dgram->refresh, run_refresh);
	braid_task_init(&dgram->stop, run_stop);
	dgram->qp_observer.notify = on_qp_event;
	braid_async_observe(&domain->device, &dgram->device_observer,
			    on_device_event);
	ret = locate(ep, &source, &dest);
	if (!ret)
		ret = open_qp(dgram, ep->worker);
	if (ret) {
		dgram_close(ep);
		free(ep);
		return ret;
	}
	*out = ep;
	return 0;
}

const struct braid_ep_type braid_dgram_type = {
	.type = FI_EP_DGRAM,
	.name = "DGRAM",
	.calls = braid_dgram_calls,
	.describe = describe,
	.inject_size = BRAID_INJECT_SIZE,
	.queue_size = 384,
	.open = dgram_open,
	.open_srx = braid_dgram_open_srx,
};
