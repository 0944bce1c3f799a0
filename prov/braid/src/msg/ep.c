/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What MSG endpoints offer, and how they open and close. */
#include "api/mr.h"
#include "device/check.h"
#include "device/qp.h"
#include "msg/msg.h"

#define LARGEST_MESSAGE (1U << 31)

#define ORDER                                                                  \
	(FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_SAW |           \
	 FI_ORDER_SAS | FI_ORDER_RMA_RAW)
#define COSTLY_ORDER                                                           \
	(FI_ORDER_RAR | FI_ORDER_WAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAW)

static const char *describe(struct fi_info *offer,
			    const struct braid_device *device,
			    const struct braid_port_addr *local)
{
	const struct ibv_device_attr *attr = &device->attr;

	if (braid_conn_lacks(device))
		return braid_conn_lacks(device);
	offer->caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_WRITE |
		      FI_REMOTE_READ | FI_REMOTE_WRITE | FI_FENCE;
	if (braid_msg_atomic_count(device, FI_UINT64, FI_SUM))
		offer->caps |= FI_ATOMIC;
	offer->tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
	offer->tx_attr->msg_order = ORDER | COSTLY_ORDER;
	offer->tx_attr->comp_order = BRAID_ORDER_STRICT;
	offer->rx_attr->comp_order = BRAID_ORDER_STRICT;
	offer->tx_attr->size = braid_send_depth(device) - BRAID_CTRL_DEPTH;
	offer->rx_attr->size = (size_t)attr->max_qp_wr;
	offer->tx_attr->iov_limit = offer->rx_attr->iov_limit =
		braid_min(BRAID_IOV_LIMIT, (size_t)attr->max_sge);
	offer->ep_attr->max_msg_size =
		braid_min(local->port_attr.max_msg_sz, LARGEST_MESSAGE);
	offer->domain_attr->mr_mode = FI_MR_LOCAL | BRAID_MR_HARDWARE;
	offer->domain_attr->max_ep_srx_ctx = attr->max_srq != 0;
	/* iWARP has no immediate data. */
	if (!device->iwarp) {
		offer->domain_attr->cq_data_size = sizeof(uint32_t);
		offer->mode = FI_RX_CQ_DATA;
	}
	return NULL;
}

/* Of the offers, only iWARP's has no CQ data.  A shared queue has no credits.
 */
static void heed(struct fi_info *offer, const struct fi_info *hints)
{
	if (!offer->domain_attr->cq_data_size && hints && hints->ep_attr &&
	    hints->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT)
		offer->domain_attr->resource_mgmt = FI_RM_DISABLED;
}

static bool drained(struct braid_conn *conn)
{
	return braid_msg_receives_drained(braid_msg_of_conn(conn)) &&
	       !braid_rndv_is_busy(conn);
}

static const struct braid_conn_ops conn_ops = {
	.cm = { BRAID_CM_DATA_MSG, braid_msg_up, braid_msg_down, NULL },
	.user_receives = true,
	.progress = braid_rndv_progress,
	.stopped = braid_rndv_close,
	.closed = braid_msg_closed,
	.renewed = braid_msg_renewed,
	.drained = drained,
	.start_send = braid_rndv_start_send,
	.can_announce = braid_rndv_can_announce,
	.announce = braid_rndv_announce,
};

static int join_worker(struct braid_worker *worker)
{
	int ret = braid_transport_get(worker);

	if (!ret && (ret = braid_windows_get(worker)))
		braid_transport_put(worker->transport);
	return ret;
}

static void quit_worker(struct braid_worker *worker)
{
	braid_windows_put(worker);
	braid_transport_put(worker->transport);
}

static int msg_move(struct braid_ep *ep, struct braid_worker *to)
{
	struct braid_worker *from = ep->worker;
	int ret = join_worker(to);

	if (ret)
		return ret;
	ret = braid_ep_switch(ep, to);
	braid_conn_take_transport(&braid_msg_of(ep)->conn);
	quit_worker(ret ? to : from);
	return ret;
}

static int msg_enable(struct braid_ep *ep)
{
	struct braid_msg_ep *msg = braid_msg_of(ep);
	struct braid_error error;
	size_t receives;
	int ret;

	if (!ep->eq)
		return braid_refuse(FI_ENOEQ,
				    "the endpoint has no event queue");
	receives = braid_msg_queue_open(msg);
	braid_control_lock();
	ret = braid_conn_open(&msg->conn, msg->queue->srq, receives, &error);
	braid_control_unlock();
	if (ret)
		return braid_error_refuse(&error);
	if (ep->srx)
		braid_map_add(&msg->queue->by_qp, &msg->by_qp,
			      msg->conn.ordered->qp->qp_num);
	ep->tx.declined |= FI_DELIVERY_COMPLETE;
	if (ep->device->iwarp)
		ep->tx.declined |=
			FI_TRANSMIT_COMPLETE | FI_REMOTE_CQ_DATA | FI_READ;

	/* Nothing tells which connection a shared receive will serve. */
	msg->grants &= !ep->srx;
	if (msg->grants) {
		msg->conn.cm.local.features |= BRAID_FEATURE_CREDITS;
		ep->tx.declined |= FI_SEND;
		ep->rx.declined |= FI_RECV;
	}
	return 0;
}

static void msg_close(struct braid_ep *ep)
{
	struct braid_msg_ep *msg = braid_msg_of(ep);

	braid_control_lock();
	braid_msg_call_reject(&msg->call, NULL, 0);
	braid_cm_id_close(&msg->bound);
	braid_control_unlock();
	braid_msg_disconnect(msg);
	braid_bufpool_fini(&msg->own.bufpool);
	quit_worker(ep->worker);
	free(msg->connected);
	free(msg->ended);
}

static size_t msg_peers(struct braid_ep *ep)
{
	return braid_conn_is_up(&braid_msg_of(ep)->conn);
}

static void msg_lane_stats(struct braid_ep *ep, unsigned int lane,
			   struct fi_braid_lane_stats *stats)
{
	struct braid_conn *conn = &braid_msg_of(ep)->conn;

	braid_conn_sync(conn);
	if (conn->width)
		ep->lanes = conn->width;
	braid_conn_stats(conn, lane, stats);
	if (conn->lanes[lane])
		stats->qp_num = conn->lanes[lane]->qp->qp_num;
	if (conn->lanes[lane] && conn->lanes[lane]->port)
		stats->port = conn->lanes[lane]->port;
}

static const struct braid_ep_ops ep_ops = {
	.classes = FI_MSG | FI_RMA | FI_ATOMIC,
	.refused_flags = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD,
	.cm_data_size = BRAID_USER_DATA_SIZE,
	.cm = &braid_msg_cm,
	.move = msg_move,
	.enable = msg_enable,
	.close = msg_close,
	.transmit = braid_msg_transmit,
	.receive = braid_msg_receive,
	.peers = msg_peers,
	.lane_stats = msg_lane_stats,
};

static int take_addresses(struct braid_msg_ep *msg, const struct fi_info *info)
{
	struct braid_error error;
	struct braid_port_addr local;
	int ret = 0;

	if (info->dest_addr)
		ret = braid_addr_read(&msg->dest, info->dest_addr,
				      info->dest_addrlen);
	if (!ret && info->handle)
		ret = braid_listener_hand_over(info->handle, msg);
	else if (!ret && info->src_addr)
		ret = braid_addr_read(&msg->source, info->src_addr,
				      info->src_addrlen);
	if (ret || msg->called || braid_addr_is_any(&msg->source))
		return ret;
	if (braid_check_source(msg->ep.device, &msg->source, &local, &error))
		return braid_error_refuse(&error);
	braid_msg_locate(msg, &local);
	return 0;
}

/* A request's info has its listener's sizes, which may be another device's. */
static void clamp(struct braid_ep *ep, const struct fi_info *info)
{
	const struct ibv_device_attr *attr = &ep->device->attr;
	size_t largest = info->ep_attr->max_msg_size;

	ep->max_size =
		largest ? braid_min(largest, LARGEST_MESSAGE) : LARGEST_MESSAGE;
	ep->tx.iov_limit = braid_min(ep->tx.iov_limit, (size_t)attr->max_sge);
	ep->rx.iov_limit = braid_min(ep->rx.iov_limit, (size_t)attr->max_sge);
}

static int msg_open(struct braid_domain *domain, const struct fi_info *info,
		    struct braid_ep **out)
{
	struct braid_msg_ep *msg;
	struct braid_ep *ep;
	int ret;

	if (!braid_mr_has_hw_keys(domain))
		return braid_refuse(
			FI_EINVAL,
			"the domain's mr_mode keeps its regions from the device, where MSG endpoints need them");
	ep = braid_ep_alloc(sizeof(*msg), domain, info, &ep_ops);
	if (!ep)
		return -FI_ENOMEM;
	ret = join_worker(ep->worker);
	if (ret) {
		free(ep);
		return ret;
	}
	clamp(ep, info);
	msg = braid_msg_of(ep);
	msg->writes_data =
		(info->mode | info->rx_attr->mode) & FI_RX_CQ_DATA ||
		(info->domain_attr && info->domain_attr->cq_data_size);
	msg->grants =
		ep->device->iwarp &&
		domain->info->domain_attr->resource_mgmt != FI_RM_DISABLED;
	braid_list_init(&msg->held);
	braid_conn_init(&msg->conn, &conn_ops, ep, ep->tx.size);
	ret = take_addresses(msg, info);
	if (ret) {
		msg_close(ep);
		free(ep);
		return ret;
	}
	*out = ep;
	return 0;
}

const struct braid_ep_type braid_msg_type = {
	.type = FI_EP_MSG,
	.name = "MSG",
	.calls = braid_msg_calls,
	.describe = describe,
	.heed = heed,
	.inject_size = BRAID_INJECT_SIZE,
	.queue_size = 384,
	.costly_order = COSTLY_ORDER,
	.open = msg_open,
	.open_srx = braid_msg_open_srx,
	.open_passive = braid_listener_open,
	.atomic_count = braid_msg_atomic_count,
};
