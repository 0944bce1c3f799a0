/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rdma_cm state machine of one lane. */
#include "cm/lane.h"

#include "cm/reject.h"
#include "device/qp.h"
#include "util/params.h"

#define READ_DEPTH 16
#define RETRIES 6 /* Soft-RoCE takes 7 to mean for ever */
#define RNR_RETRIES 7 /* for ever */
#define RNR_TIMER 8 /* 0.16 ms, where the default waits 655 ms */
#define REJECT_NO_LISTENER 8 /* the InfiniBand CM's "invalid service ID" */
#define REJECT_STALE 10 /* it still has a connection with this QP number */

/* Bits of the kernel's own that rdma_init_qp_attr() can leave in its mask. */
#define PRIVATE_ATTR_MASK 0xe00000

uint8_t braid_ack_timeout(const struct braid_cm_lane *lane)
{
	uint64_t ms = lane->resumes ? braid_params.lane_timeout_ms
				    : braid_params.timeout_ms;
	uint64_t nanoseconds = ms * 1000000 / (RETRIES + 1);
	uint8_t exponent = 1;

	while (4096ULL << (exponent + 1) <= nanoseconds)
		exponent++;
	return exponent;
}

static int move_qp(struct braid_cm_lane *lane, enum ibv_qp_state state,
		   const struct rdma_conn_param *depths,
		   struct braid_error *error)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int tos = lane->ep->tos;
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
		if (attr.ah_attr.is_global)
			attr.ah_attr.grh.flow_label = lane->flow_label;
		lane->route.ah = attr.ah_attr;
		mask &= ~PRIVATE_ATTR_MASK;
	} else if (state == IBV_QPS_RTS) {
		attr.timeout = braid_ack_timeout(lane);
		attr.max_rd_atomic = depths->initiator_depth;
	} else {
		lane->route.pkey_index = attr.pkey_index;
	}
	if (braid_qp_modify(lane->ep->device, lane->qp, &attr, mask, error))
		return -error->code;
	if (state == IBV_QPS_RTR) {
		lane->mtu_shift = (uint8_t)(attr.path_mtu + 7);
		lane->first_psn = attr.rq_psn;
	}
	return 0;
}

/* The iWARP connection manager makes the later moves itself. */
static int start_qp(struct braid_cm_lane *lane,
		    const struct rdma_conn_param *depths,
		    struct braid_error *error)
{
	int ret = move_qp(lane, IBV_QPS_INIT, depths, error);

	if (ret || lane->ep->device->iwarp)
		return ret;
	ret = braid_cm_id_take_ece(lane->cm.id, lane->qp, error);
	if (!ret)
		ret = move_qp(lane, IBV_QPS_RTR, depths, error);
	return ret ? ret : move_qp(lane, IBV_QPS_RTS, depths, error);
}

/* rdma_cm gives `theirs` from this end's point of view. */
static struct rdma_conn_param parameters(const struct braid_cm_lane *lane,
					 const struct rdma_conn_param *theirs)
{
	const struct ibv_device_attr *attr = &lane->ep->device->attr;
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

static int send_cm_data(struct braid_cm_lane *lane,
			struct rdma_conn_param *param,
			const struct braid_cm_data *data,
			struct braid_error *error)
{
	uint8_t bytes[BRAID_CM_DATA_MAX];

	if (braid_cm_id_offer_ece(lane->cm.id, lane->qp, error))
		return -error->code;
	param->private_data = bytes;
	param->private_data_len = (uint8_t)braid_cm_data_encode(data, bytes);
	if (lane->called ? rdma_connect(lane->cm.id, param)
			 : rdma_accept(lane->cm.id, param))
		return braid_cm_error(error,
				      lane->called ? "connect to" : "accept",
				      &lane->peer);
	return 0;
}

static enum braid_cm_outcome failed_to(const char *action,
				       const struct braid_cm_lane *lane,
				       struct braid_cm_news *news)
{
	braid_cm_error(&news->error, action, &lane->peer);
	return BRAID_OUTCOME_FAILED;
}

static enum braid_cm_outcome on_address(struct braid_cm_lane *lane,
					struct braid_cm_news *news)
{
	uint8_t tos = (uint8_t)lane->ep->tos;

	if (braid_cm_id_check(lane->cm.id, lane->ep->device, &news->error))
		return BRAID_OUTCOME_FAILED;
	lane->port = lane->cm.id->port_num;
	if (lane->ep->tos >= 0 &&
	    rdma_set_option(lane->cm.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
			    &tos, sizeof(tos)))
		return failed_to("set the traffic class for", lane, news);
	if (rdma_resolve_route(lane->cm.id, (int)braid_params.timeout_ms))
		return failed_to("find a route to", lane, news);
	return BRAID_OUTCOME_PENDING;
}

static enum braid_cm_outcome on_route(struct braid_cm_lane *lane,
				      struct braid_cm_news *news)
{
	return move_qp(lane, IBV_QPS_INIT, NULL, &news->error)
		       ? BRAID_OUTCOME_FAILED
		       : BRAID_OUTCOME_ROUTED;
}

static enum braid_cm_outcome on_response(struct braid_cm_lane *lane,
					 struct braid_cm_news *news)
{
	const struct rdma_conn_param *theirs = &news->event->param.conn;
	struct rdma_conn_param depths = parameters(lane, theirs);

	braid_note_stranger(news->event);
	if (braid_cm_data_decode(&news->accept, theirs->private_data,
				 theirs->private_data_len, &news->error))
		return BRAID_OUTCOME_FAILED;
	if (news->accept.kind != BRAID_CM_DATA_ACCEPT) {
		braid_error_format(&news->error, EPROTO,
				   "%s answered with no acceptance",
				   braid_addr_text(&lane->peer).s);
		return BRAID_OUTCOME_FAILED;
	}
	if (!(news->accept.features & BRAID_FEATURE_RESUME))
		lane->resumes = false;
	if (lane->ep->device->iwarp)
		return BRAID_OUTCOME_ACCEPTED;
	if (start_qp(lane, &depths, &news->error))
		return BRAID_OUTCOME_FAILED;
	if (rdma_establish(lane->cm.id))
		return failed_to("complete the connection to", lane, news);
	return BRAID_OUTCOME_ACCEPTED;
}

static enum braid_cm_outcome on_rejected(struct braid_cm_lane *lane,
					 struct braid_cm_news *news)
{
	const struct rdma_conn_param *theirs = &news->event->param.conn;
	bool nobody = news->event->status == REJECT_NO_LISTENER ||
		      news->event->status == -ECONNREFUSED;
	struct braid_error *error = &news->error;
	struct braid_cm_data reject;

	braid_note_stranger(news->event);
	if (braid_cm_data_decode(&reject, theirs->private_data,
				 theirs->private_data_len, error) ||
	    reject.kind != BRAID_CM_DATA_REJECT) {
		braid_error_cause(error, FI_ECONNREFUSED,
				  nobody ? FI_BRAID_CAUSE_NO_LISTENER
					 : FI_BRAID_CAUSE_REJECTED,
				  NULL, 0);
		if (news->event->status == REJECT_STALE)
			return BRAID_OUTCOME_STALE;
		return nobody ? BRAID_OUTCOME_UNKNOWN : BRAID_OUTCOME_FAILED;
	}
	if (reject.lanes == BRAID_REJECT_USER) {
		braid_error_cause(error, FI_ECONNREFUSED,
				  FI_BRAID_CAUSE_REJECTED, reject.data,
				  reject.data_len);
		return BRAID_OUTCOME_FAILED;
	}

	/* With FI_ECONNREFUSED, err_data would have to be the application's. */
	braid_error_format(error,
			   reject.lanes == BRAID_REJECT_DOMAIN
				   ? FI_EDOMAIN
				   : FI_ECONNABORTED,
			   "%s refused: %.*s", braid_addr_text(&lane->peer).s,
			   reject.data_len, reject.data);
	if (reject.lanes == BRAID_REJECT_PROTOCOL)
		return BRAID_OUTCOME_UNKNOWN;
	if (reject.lanes == BRAID_REJECT_AGAIN)
		return BRAID_OUTCOME_STALE;
	return reject.lanes == BRAID_REJECT_CROSSED ? BRAID_OUTCOME_CROSSED
						    : BRAID_OUTCOME_FAILED;
}

/* An iWARP QP does not survive its call, and TCP has done the repeating. */
static enum braid_cm_outcome on_unanswered(struct braid_cm_lane *lane,
					   struct braid_cm_news *news)
{
	braid_cm_event_error(&news->error, news->event, &lane->peer);
	return braid_cm_timed_out(news->event) && !lane->ep->device->iwarp
		       ? BRAID_OUTCOME_UNANSWERED
		       : BRAID_OUTCOME_FAILED;
}

static enum braid_cm_outcome on_established(struct braid_cm_lane *lane,
					    struct braid_cm_news *news)
{
	return BRAID_OUTCOME_ESTABLISHED;
}

static enum braid_cm_outcome on_abandoned(struct braid_cm_lane *lane,
					  struct braid_cm_news *news)
{
	braid_error_format(&news->error, FI_ECONNABORTED,
			   "%s gave up connecting",
			   braid_addr_text(&lane->peer).s);
	return BRAID_OUTCOME_FAILED;
}

/* With a bad status, the event is only our own disconnection timing out. */
static enum braid_cm_outcome on_disconnected(struct braid_cm_lane *lane,
					     struct braid_cm_news *news)
{
	braid_error_format(&news->error, FI_ECONNRESET,
			   "%s closed the connection",
			   braid_addr_text(&lane->peer).s);
	return news->event->status ? BRAID_OUTCOME_FAILED
				   : BRAID_OUTCOME_CLOSED;
}

enum own_event {
	DIAL,
	WITHDRAW,
	ANSWER,
	CONFIRM,
	STOP,
	HANG_UP,
	OWN_EVENTS
};

#define IN(state) BRAID_IN(BRAID_CM_LANE_##state)
#define OWN(event, from, to)                                                   \
	[event] = { .move = { "lane: " #event, from, BRAID_CM_LANE_##to } }
#define ON(event, from, to, step)                                              \
	{                                                                      \
		{ "lane: " #event, from, BRAID_CM_LANE_##to },                 \
			RDMA_CM_EVENT_##event, step                            \
	}
#define UNCONNECTED (IN(IDLE) | IN(RESOLVING) | IN(ROUTING) | IN(CALLING))
#define ANSWERED_OR_UP (IN(ANSWERED) | IN(ESTABLISHED) | IN(UP))

/*
 * This end's own events come first, then rdma_cm's.  After an outcome with an
 * error the state stays, and the connection stops the lane or withdraws it.
 */
/* clang-format off */
static const struct {
	struct braid_transition move;
	enum rdma_cm_event_type event;
	enum braid_cm_outcome (*step)(struct braid_cm_lane *lane,
				      struct braid_cm_news *news);
} transitions[] = {
	OWN(DIAL,	     IN(IDLE),			   RESOLVING),
	OWN(WITHDRAW,	     UNCONNECTED,		   IDLE),
	OWN(ANSWER,	     UNCONNECTED,		   ANSWERED),
	OWN(CONFIRM,	     IN(ESTABLISHED),		   UP),
	OWN(STOP,	     UNCONNECTED | ANSWERED_OR_UP, FENCING),
	OWN(HANG_UP,	     IN(FENCING) | IN(DEAD),	   DEAD),
	ON(ADDR_RESOLVED,    IN(RESOLVING),		   ROUTING,	on_address),
	ON(ROUTE_RESOLVED,   IN(ROUTING),		   CALLING,	on_route),
	ON(ROUTE_ERROR,	     IN(ROUTING),		   ROUTING,	on_unanswered),
	ON(CONNECT_RESPONSE, IN(CALLING),		   UP,		on_response),
	ON(ESTABLISHED,	     IN(CALLING), /* iWARP */	   UP,		on_response),
	ON(REJECTED,	     IN(CALLING),		   CALLING,	on_rejected),
	ON(UNREACHABLE,	     IN(CALLING),		   CALLING,	on_unanswered),
	ON(ESTABLISHED,	     IN(ANSWERED),		   ESTABLISHED,	on_established),
	ON(REJECTED,	     IN(ANSWERED),		   ANSWERED,	on_abandoned),
	ON(DISCONNECTED,     ANSWERED_OR_UP | IN(FENCING), FENCING,	on_disconnected),
};
/* clang-format on */

static void fire(struct braid_cm_lane *lane, size_t row)
{
	lane->state = braid_fsm_take(&transitions[row].move, lane->state, lane);
}

enum braid_cm_outcome braid_cm_lane_step(struct braid_cm_lane *lane,
					 struct braid_cm_news *news)
{
	for (size_t row = OWN_EVENTS; row < count_of(transitions); row++) {
		enum braid_cm_outcome outcome;

		if (transitions[row].event != news->event->event ||
		    !braid_fsm_allows(&transitions[row].move, lane->state))
			continue;
		outcome = transitions[row].step(lane, news);
		if (outcome <= BRAID_OUTCOME_ESTABLISHED)
			fire(lane, row);
		return outcome;
	}
	braid_cm_event_error(&news->error, news->event, &lane->peer);
	return BRAID_OUTCOME_FAILED;
}

/*
 * The QP takes receives at once.  Its right port and partition follow when the
 * peer is known.
 */
static struct ibv_qp *make_qp(struct braid_cm_lane *lane, struct ibv_srq *srq,
			      struct braid_error *error)
{
	const struct braid_device *device = lane->ep->device;
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT,
				    .port_num = (uint8_t)braid_max(
					    lane->ep->local.port, 1) };
	struct ibv_qp_init_attr attr = {
		.qp_context = &lane->observer,
		.send_cq = lane->ep->worker->hw_cq,
		.recv_cq = lane->ep->worker->hw_cq,
		.srq = srq,
		.cap = lane->cap,
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp;

	do
		qp = braid_qp_create(device, &attr, error);
	while (!qp && braid_cache_give_way());
	if (!qp)
		return NULL;
	lane->max_inline = attr.cap.max_inline_data;

	if (!braid_qp_modify(
		    device, qp, &init,
		    IBV_QP_STATE | IBV_QP_ACCESS_FLAGS |
			    (device->iwarp ? 0
					   : IBV_QP_PORT | IBV_QP_PKEY_INDEX),
		    error))
		return qp;
	ibv_destroy_qp(qp);
	return NULL;
}

int braid_cm_lane_open(struct braid_cm_lane *lane, struct ibv_srq *srq,
		       struct ibv_qp_cap cap, struct braid_error *error)
{
	lane->observer.notify = lane->handlers->on_qp_event;
	braid_timer_init(&lane->timer, lane->handlers->on_timeout);
	lane->cap = cap;
	lane->qp = make_qp(lane, srq, error);
	return lane->qp ? 0 : -error->code;
}

void braid_cm_lane_take(struct braid_cm_lane *lane, struct braid_cm_id *id)
{
	braid_cm_id_close(&lane->cm);
	braid_cm_id_move(&lane->cm, id, lane->handlers->on_cm_event);
}

int braid_cm_lane_dial(struct braid_cm_lane *lane,
		       const struct braid_path *path, struct braid_error *error)
{
	fire(lane, DIAL);
	lane->called = true;
	lane->peer = path->peer;
	return braid_cm_id_resolve(&lane->cm, RDMA_PS_TCP, path->source,
				   path->peer, lane->handlers->on_cm_event,
				   error);
}

int braid_cm_lane_call(struct braid_cm_lane *lane,
		       const struct braid_cm_data *request,
		       struct braid_error *error)
{
	struct rdma_conn_param param = parameters(lane, NULL);

	return send_cm_data(lane, &param, request, error);
}

void braid_cm_lane_withdraw(struct braid_cm_lane *lane)
{
	fire(lane, WITHDRAW);
	braid_cm_id_close(&lane->cm);
}

int braid_cm_lane_change_qp(struct braid_cm_lane *lane,
			    struct braid_error *error)
{
	struct ibv_qp *qp = make_qp(lane, lane->qp->srq, error);

	if (!qp)
		return -error->code;
	braid_cm_lane_withdraw(lane);
	ibv_destroy_qp(lane->qp);
	lane->qp = qp;
	return 0;
}

int braid_cm_lane_answer(struct braid_cm_lane *lane,
			 struct braid_cm_id *request,
			 const struct rdma_conn_param *asked,
			 const struct braid_cm_data *accept,
			 struct braid_error *error)
{
	struct rdma_conn_param param = parameters(lane, asked);

	braid_cm_lane_take(lane, request);
	lane->called = false;
	lane->peer = braid_cm_id_peer(lane->cm.id);
	lane->port = lane->cm.id->port_num;
	if (start_qp(lane, &param, error)) {
		braid_reject_error(lane->cm.id, BRAID_REJECT_BUSY, error);
		return -error->code;
	}
	fire(lane, ANSWER);
	return send_cm_data(lane, &param, accept, error);
}

void braid_cm_lane_confirm(struct braid_cm_lane *lane)
{
	fire(lane, CONFIRM);
}

void braid_cm_lane_hold(struct braid_cm_lane *lane)
{
	braid_qp_stop(lane->qp);
	lane->stopped_ms = braid_now_ms();
	fire(lane, STOP);
}

void braid_cm_lane_stop(struct braid_cm_lane *lane)
{
	bool connected = lane->state >= BRAID_CM_LANE_ESTABLISHED;

	if (!braid_fsm_allows(&transitions[STOP].move, lane->state))
		return;
	braid_cm_lane_hold(lane);
	if (connected)
		rdma_disconnect(lane->cm.id);
}

void braid_cm_lane_hang_up(struct braid_cm_lane *lane)
{
	braid_cm_lane_stop(lane);
	braid_cm_id_close(&lane->cm);
	braid_timer_stop(&lane->timer);
	fire(lane, HANG_UP);
}

void braid_cm_lane_close(struct braid_cm_lane *lane)
{
	braid_cm_lane_hang_up(lane);
	if (lane->qp)
		ibv_destroy_qp(lane->qp);
	lane->qp = NULL;
}
