/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rdma_cm state machine of one lane. */
#include "cm/lane.h"

#include "cm/rtr.h"
#include "device/qp.h"
#include "mem/cache.h"
#include "transport/internal.h"
#include "util/params.h"

#define READ_DEPTH 16
#define RETRIES 6 /* Soft-RoCE takes 7 to mean for ever */
#define RNR_RETRIES 7 /* for ever */
#define RNR_TIMER 8 /* 0.16 ms, where the default waits 655 ms */
#define INLINE_WISH 220 /* fills a 256-byte request on mlx5 */
#define REJECT_NO_LISTENER 8 /* the InfiniBand CM's "invalid service ID" */

/* Bits of the kernel's own that rdma_init_qp_attr() can leave in its mask. */
#define PRIVATE_ATTR_MASK 0xe00000

static const struct braid_device *device_of(const struct braid_lane *lane)
{
	return &lane->conn->ep->domain->device;
}

uint8_t braid_ack_timeout(void)
{
	uint64_t nanoseconds =
		(uint64_t)braid_params.timeout_ms * 1000000 / (RETRIES + 1);
	uint8_t exponent = 1;

	while (4096ULL << (exponent + 1) <= nanoseconds)
		exponent++;
	return exponent;
}

static int move_qp(struct braid_lane *lane, enum ibv_qp_state state,
		   const struct rdma_conn_param *depths,
		   struct braid_error *error)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int tos = lane->conn->ep->tos;
	int mask;

	if (rdma_init_qp_attr(lane->cm.id, &attr, &mask))
		return braid_cm_error(error,
				      "get the queue pair's attributes for",
				      &lane->peer);
	if (state == IBV_QPS_RTR) {
		attr.min_rnr_timer = RNR_TIMER;
		attr.max_dest_rd_atomic = depths->responder_resources;
		if (tos >= 0)
			attr.ah_attr.grh.traffic_class = (uint8_t)tos;
		lane->route.ah = attr.ah_attr;
		mask &= ~PRIVATE_ATTR_MASK;
	} else if (state == IBV_QPS_RTS) {
		attr.timeout = braid_ack_timeout();
		attr.max_rd_atomic = depths->initiator_depth;
	} else {
		lane->route.pkey_index = attr.pkey_index;
	}
	return braid_qp_modify(device_of(lane), lane->qp, &attr, mask, error);
}

/* The iWARP connection manager makes the later moves itself. */
static int start_qp(struct braid_lane *lane,
		    const struct rdma_conn_param *depths,
		    struct braid_error *error)
{
	int ret = move_qp(lane, IBV_QPS_INIT, depths, error);

	if (ret || device_of(lane)->iwarp)
		return ret;
	ret = braid_cm_id_take_ece(lane->cm.id, lane->qp, error);
	if (!ret)
		ret = move_qp(lane, IBV_QPS_RTR, depths, error);
	return ret ? ret : move_qp(lane, IBV_QPS_RTS, depths, error);
}

/* `theirs` is as rdma_cm gives it: already from this end's point of view. */
static struct rdma_conn_param parameters(const struct braid_lane *lane,
					 const struct rdma_conn_param *theirs)
{
	const struct ibv_device_attr *attr = &device_of(lane)->attr;
	size_t serves = braid_min(READ_DEPTH, (size_t)attr->max_qp_rd_atom);
	size_t asks = braid_min(READ_DEPTH, (size_t)attr->max_qp_init_rd_atom);

	return (struct rdma_conn_param){
		.responder_resources =
			(uint8_t)(theirs ? braid_min(
						   serves,
						   theirs->responder_resources)
					 : serves),
		.initiator_depth =
			(uint8_t)(theirs ? braid_min(asks,
						     theirs->initiator_depth)
					 : asks),
		.retry_count = RETRIES,
		.rnr_retry_count = RNR_RETRIES,
		.srq = lane->qp->srq != NULL,
		.qp_num = lane->qp->qp_num,
	};
}

static int greet(struct braid_lane *lane, struct rdma_conn_param *param,
		 const struct braid_cm_data *cm_data, struct braid_error *error)
{
	bool accepts = cm_data->kind == BRAID_CM_DATA_ACCEPT;
	uint8_t bytes[BRAID_CM_DATA_MAX];

	if (braid_cm_id_offer_ece(lane->cm.id, lane->qp, error))
		return -error->code;
	param->private_data = bytes;
	param->private_data_len = (uint8_t)braid_cm_data_encode(cm_data, bytes);
	if (accepts ? rdma_accept(lane->cm.id, param)
		    : rdma_connect(lane->cm.id, param))
		return braid_cm_error(error, accepts ? "accept" : "connect to",
				      &lane->peer);
	lane->state = accepts ? BRAID_LANE_ANSWERED : BRAID_LANE_CALLING;
	return 0;
}

/* Each step returns 0, or fails the lane with `error`.  0 may free the lane. */
static int on_address(struct braid_lane *lane,
		      const struct rdma_cm_event *event,
		      struct braid_error *error)
{
	int tos = lane->conn->ep->tos;
	uint8_t byte = (uint8_t)tos;
	int ret = braid_cm_id_check(lane->cm.id, device_of(lane), error);

	if (ret)
		return ret;
	lane->port = lane->cm.id->port_num;
	lane->source_port = be16toh(rdma_get_src_port(lane->cm.id));
	if (tos >= 0 &&
	    rdma_set_option(lane->cm.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
			    &byte, sizeof(byte)))
		return braid_cm_error(error, "set the traffic class for",
				      &lane->peer);
	if (rdma_resolve_route(lane->cm.id, (int)braid_params.timeout_ms))
		return braid_cm_error(error, "find a route to", &lane->peer);
	lane->state = BRAID_LANE_ROUTING;
	return 0;
}

static int on_route(struct braid_lane *lane, const struct rdma_cm_event *event,
		    struct braid_error *error)
{
	struct rdma_conn_param param = parameters(lane, NULL);
	struct braid_cm_data cm_data;
	int ret = move_qp(lane, IBV_QPS_INIT, &param, error);

	if (ret)
		return ret;
	braid_conn_call(lane, &cm_data);
	return greet(lane, &param, &cm_data, error);
}

static int on_response(struct braid_lane *lane,
		       const struct rdma_cm_event *event,
		       struct braid_error *error)
{
	const struct rdma_conn_param *theirs = &event->param.conn;
	struct rdma_conn_param depths = parameters(lane, theirs);
	struct braid_domain *domain = lane->conn->ep->domain;
	struct braid_cm_data cm_data;
	int ret = braid_cm_data_decode(&cm_data, theirs->private_data,
				       theirs->private_data_len, error);

	if (ret)
		return ret;
	if (cm_data.kind != BRAID_CM_DATA_ACCEPT)
		return braid_error_set(error, EPROTO,
				       "%s answered with no acceptance",
				       braid_addr_text(&lane->peer).s);
	if (!device_of(lane)->iwarp) {
		ret = start_qp(lane, &depths, error);
		if (ret)
			return ret;
		if (rdma_establish(lane->cm.id))
			return braid_cm_error(error,
					      "complete the connection to",
					      &lane->peer);
	}
	lane->state = BRAID_LANE_UP;
	lane->rtr_due = domain->device.iwarp;
	braid_conn_lane_up(lane, &cm_data);

	/* The peer waits for the RTR, and the application may only read its EQ.
	 */
	if (domain->device.iwarp)
		braid_worker_insist(&domain->worker);
	return 0;
}

static int on_rejected(struct braid_lane *lane,
		       const struct rdma_cm_event *event,
		       struct braid_error *error)
{
	const struct rdma_conn_param *theirs = &event->param.conn;
	struct braid_addr_text peer = braid_addr_text(&lane->peer);
	struct braid_cm_data cm_data;

	if (braid_cm_data_decode(&cm_data, theirs->private_data,
				 theirs->private_data_len, error) ||
	    cm_data.kind != BRAID_CM_DATA_REJECT) {
		bool nobody = event->status == REJECT_NO_LISTENER ||
			      event->status == -ECONNREFUSED;

		braid_error_cause(error, FI_ECONNREFUSED,
				  nobody ? FI_BRAID_CAUSE_NO_LISTENER
					 : FI_BRAID_CAUSE_REJECTED,
				  NULL, 0);
	} else if (cm_data.lanes == BRAID_REJECT_USER) {
		braid_error_cause(error, FI_ECONNREFUSED,
				  FI_BRAID_CAUSE_REJECTED, cm_data.data,
				  cm_data.data_len);
	} else if (cm_data.lanes == BRAID_REJECT_CROSSED && !lane->index) {
		braid_conn_crossed(lane->conn);
		return 0;
	} else {
		/* Not FI_ECONNREFUSED, whose err_data is the application's. */
		int code = cm_data.lanes == BRAID_REJECT_DOMAIN
				   ? FI_EDOMAIN
				   : FI_ECONNABORTED;

		braid_error_format(error, code, "%s refused: %.*s", peer.s,
				   cm_data.data_len, cm_data.data);
	}
	return -error->code;
}

static int on_established(struct braid_lane *lane,
			  const struct rdma_cm_event *event,
			  struct braid_error *error)
{
	if (braid_rtr_await(lane))
		return 0;
	lane->state = BRAID_LANE_UP;
	braid_conn_lane_up(lane, NULL);
	return 0;
}

/* With a bad status this is only our own request to disconnect timing out. */
static int on_disconnected(struct braid_lane *lane,
			   const struct rdma_cm_event *event,
			   struct braid_error *error)
{
	braid_error_format(error, FI_ECONNRESET, "%s closed the connection",
			   braid_addr_text(&lane->peer).s);
	braid_conn_lane_down(lane, error, !event->status);
	return 0;
}

/* An iWARP QP does not survive its call, and TCP has done the repeating. */
static int on_unanswered(struct braid_lane *lane,
			 const struct rdma_cm_event *event,
			 struct braid_error *error)
{
	if (lane->index || device_of(lane)->iwarp ||
	    !braid_cm_timed_out(event)) {
		braid_cm_event_error(error, event, &lane->peer);
		return -error->code;
	}
	braid_conn_redial(lane->conn);
	return 0;
}

static int on_abandoned(struct braid_lane *lane,
			const struct rdma_cm_event *event,
			struct braid_error *error)
{
	return braid_error_set(error, FI_ECONNABORTED, "%s gave up connecting",
			       braid_addr_text(&lane->peer).s);
}

static const struct {
	enum braid_lane_state state;
	enum rdma_cm_event_type event;
	int (*step)(struct braid_lane *lane, const struct rdma_cm_event *event,
		    struct braid_error *error);
} transitions[] = {
	{ BRAID_LANE_RESOLVING, RDMA_CM_EVENT_ADDR_RESOLVED, on_address },
	{ BRAID_LANE_ROUTING, RDMA_CM_EVENT_ROUTE_RESOLVED, on_route },
	{ BRAID_LANE_ROUTING, RDMA_CM_EVENT_ROUTE_ERROR, on_unanswered },
	{ BRAID_LANE_CALLING, RDMA_CM_EVENT_UNREACHABLE, on_unanswered },
	{ BRAID_LANE_CALLING, RDMA_CM_EVENT_CONNECT_RESPONSE, on_response },
	{ BRAID_LANE_CALLING, RDMA_CM_EVENT_ESTABLISHED,
	  on_response }, /* iWARP */
	{ BRAID_LANE_CALLING, RDMA_CM_EVENT_REJECTED, on_rejected },
	{ BRAID_LANE_ANSWERED, RDMA_CM_EVENT_ESTABLISHED, on_established },
	{ BRAID_LANE_ANSWERED, RDMA_CM_EVENT_REJECTED, on_abandoned },
	{ BRAID_LANE_ANSWERED, RDMA_CM_EVENT_DISCONNECTED, on_disconnected },
	{ BRAID_LANE_AWAITING_RTR, RDMA_CM_EVENT_DISCONNECTED,
	  on_disconnected },
	{ BRAID_LANE_UP, RDMA_CM_EVENT_DISCONNECTED, on_disconnected },
	{ BRAID_LANE_FENCING, RDMA_CM_EVENT_DISCONNECTED, on_disconnected },
};

/* An event that has no transition fails the lane, but for these. */
static bool handled_in_any_state(struct braid_lane *lane,
				 enum rdma_cm_event_type event)
{
	if (event == RDMA_CM_EVENT_ADDR_CHANGE)
		braid_conn_revalidate(lane->conn);
	else if (event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		braid_async_lose(&lane->conn->ep->domain->device,
				 "it is being removed");
	else
		return event == RDMA_CM_EVENT_TIMEWAIT_EXIT;
	return true;
}

static void on_cm_event(struct braid_cm_id *cm,
			const struct rdma_cm_event *event)
{
	struct braid_lane *lane = container_of(cm, struct braid_lane, cm);
	struct braid_error error;
	size_t i = 0;

	if (handled_in_any_state(lane, event->event))
		return;
	while (i < count_of(transitions) &&
	       (transitions[i].state != lane->state ||
		transitions[i].event != event->event))
		i++;
	if (i == count_of(transitions))
		braid_cm_event_error(&error, event, &lane->peer);
	else if (!transitions[i].step(lane, event, &error))
		return;
	braid_conn_lane_down(lane, &error, false);
}

static void on_qp_event(struct braid_observer *observer,
			const struct ibv_async_event *event)
{
	struct braid_lane *lane =
		container_of(observer, struct braid_lane, observer);
	struct braid_error error;

	if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
		lane->left_srq = true;
		return;
	}
	if (lane->state < BRAID_LANE_ANSWERED || lane->state > BRAID_LANE_UP)
		return;
	if (event->event_type == IBV_EVENT_PATH_MIG ||
	    event->event_type == IBV_EVENT_PATH_MIG_ERR) {
		braid_migrate_moved(lane,
				    event->event_type == IBV_EVENT_PATH_MIG);
		return;
	}
	braid_error_format(&error, FI_EIO, "lane %u to %s failed: %s",
			   lane->index, braid_addr_text(&lane->peer).s,
			   ibv_event_type_str(event->event_type));
	braid_conn_lane_down(lane, &error, false);
}

void braid_lane_init(struct braid_lane *lane, struct braid_conn *conn,
		     unsigned int index)
{
	*lane = (struct braid_lane){ .conn = conn,
				     .index = index,
				     .observer.notify = on_qp_event };
	braid_list_init(&lane->busy);
	braid_list_init(&lane->lost);
	braid_list_init(&lane->refused);
	braid_timer_init(&lane->timer, braid_join_expired);
}

int braid_lane_open(struct braid_lane *lane, struct braid_error *error)
{
	struct braid_conn *conn = lane->conn;
	struct braid_domain *domain = conn->ep->domain;
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT,
				    .port_num =
					    conn->ep->port_addr.port
						    ? conn->ep->port_addr.port
						    : 1 };
	struct ibv_qp_init_attr attr = {
		.qp_context = &lane->observer,
		.send_cq = domain->worker.hw_cq,
		.recv_cq = domain->worker.hw_cq,
		.qp_type = IBV_QPT_RC,
		.cap = { BRAID_LANE_SLACK, BRAID_MAILBOX_SLOTS, 1, 1, 0 },
	};

	if (!lane->index) {
		attr.srq = conn->srq;
		attr.cap = (struct ibv_qp_cap){
			.max_send_wr = (uint32_t)conn->size + BRAID_LANE_SLACK,
			.max_recv_wr = conn->srq ? 0 : (uint32_t)conn->receives,
			.max_send_sge = (uint32_t)conn->ep->tx.iov_limit,
			.max_recv_sge =
				conn->srq ? 0
					  : (uint32_t)conn->ep->rx.iov_limit,
			.max_inline_data = INLINE_WISH,
		};
		attr.cap.max_send_sge = (uint32_t)braid_min(
			attr.cap.max_send_sge,
			(size_t)domain->device.attr.max_sge);
	}
	do
		lane->qp = braid_qp_create(&domain->device, &attr, error);
	while (!lane->qp && braid_cache_give_way());
	if (!lane->qp)
		return -error->code;
	if (lane->index)
		return 0;
	conn->inline_size = attr.cap.max_inline_data;

	/* The right port and partition follow when the peer is known. */
	if (!braid_qp_modify(
		    &domain->device, lane->qp, &init,
		    IBV_QP_STATE | IBV_QP_ACCESS_FLAGS |
			    (domain->device.iwarp
				     ? 0
				     : IBV_QP_PORT | IBV_QP_PKEY_INDEX),
		    error))
		return 0;
	ibv_destroy_qp(lane->qp);
	lane->qp = NULL;
	return -error->code;
}

int braid_lane_bind(struct braid_lane *lane, union braid_addr *source,
		    struct braid_error *error)
{
	int ret;

	braid_cm_id_close(&lane->cm);
	ret = braid_cm_id_bind(&lane->cm, RDMA_PS_TCP, source, on_cm_event,
			       error);
	if (!ret && !braid_addr_is_any(source))
		ret = braid_cm_id_check(lane->cm.id, device_of(lane), error);
	if (ret)
		braid_cm_id_close(&lane->cm);
	return ret;
}

void braid_lane_take(struct braid_lane *lane, struct braid_cm_id *cm)
{
	braid_cm_id_close(&lane->cm);
	braid_cm_id_move(&lane->cm, cm, on_cm_event);
}

int braid_lane_dial(struct braid_lane *lane, const struct braid_path *path,
		    struct braid_error *error)
{
	lane->peer = path->peer;
	if (braid_cm_id_resolve(&lane->cm, RDMA_PS_TCP, path->source,
				path->peer, on_cm_event, error))
		return -error->code;
	lane->state = BRAID_LANE_RESOLVING;
	return 0;
}

int braid_lane_answer(struct braid_lane *lane, struct braid_cm_id *request,
		      const struct rdma_conn_param *asked,
		      const struct braid_cm_data *accept,
		      struct braid_error *error)
{
	struct rdma_conn_param param = parameters(lane, asked);
	int ret;

	braid_lane_take(lane, request);
	lane->state = BRAID_LANE_IDLE;
	lane->peer = braid_cm_id_peer(lane->cm.id);
	lane->port = lane->cm.id->port_num;
	braid_rtr_expect(lane);
	ret = start_qp(lane, &param, error);
	if (!ret)
		return greet(lane, &param, accept, error);
	braid_reject_error(lane->cm.id, BRAID_REJECT_BUSY, error);
	return ret;
}

void braid_lane_stop(struct braid_lane *lane)
{
	if (lane->state >= BRAID_LANE_FENCING)
		return;
	if (lane->qp)
		braid_qp_stop(lane->qp);
	if (lane->state >= BRAID_LANE_AWAITING_RTR)
		rdma_disconnect(lane->cm.id);
	lane->state = BRAID_LANE_FENCING;
	lane->stopped_ms = braid_now_ms();
}

void braid_lane_hang_up(struct braid_lane *lane)
{
	braid_lane_stop(lane);
	braid_cm_id_close(&lane->cm);
	braid_timer_stop(&lane->timer);
	lane->state = BRAID_LANE_DEAD;
}

void braid_lane_close(struct braid_lane *lane)
{
	braid_lane_hang_up(lane);
	if (lane->qp)
		ibv_destroy_qp(lane->qp);
	lane->qp = NULL;
}
