/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Brings a connection up, and acts on its lanes' and its device's events. */
#include "cm/handshake.h"

#include <sys/random.h>

#include "cm/path.h"
#include "cm/ports.h"
#include "cm/reject.h"
#include "cm/rejoin.h"
#include "util/params.h"

#define LONGEST_RTR_PAUSE_MS 16

/* What both ends do once lane 0's request is accepted. */
static void start_joining(struct braid_cm_conn *conn,
			  const struct braid_cm_data *remote)
{
	braid_cm_fire(conn, BRAID_CM_ACCEPT);
	conn->remote = *remote;
	conn->resumes = conn->lanes[0]->resumes =
		conn->local.features & remote->features & BRAID_FEATURE_RESUME;
	conn->lane_count =
		(unsigned int)braid_min(conn->ep->lanes, remote->lanes);
	braid_timer_start(&conn->timer, braid_params.connect_ms);
}

static void lane_up(struct braid_cm_lane *lane)
{
	struct braid_cm_conn *conn = lane->conn;
	bool again = conn->state == BRAID_CM_REJOINING;

	if (lane->index)
		braid_join_up(lane);
	else if (again)
		braid_rejoin_up(conn);
	braid_migrate_start(lane);
	braid_cm_come_up_if(conn, BRAID_CM_LANE_UP);

	/* The peer awaits an RTR or a grant, even if nobody here reads a CQ. */
	if (conn->rtr)
		braid_worker_insist(conn->ep->worker);
	if (!lane->index && conn->wide &&
	    (again || conn->active || !braid_cm_joins_at_once(conn)))
		braid_join_dial(conn);
}

/* A caller without BRAID_FEATURE_RTR sends a READ, which goes unseen here. */
static bool is_rtr_due(const struct braid_cm_conn *conn, unsigned int index)
{
	return conn->rtr && conn->remote.features & BRAID_FEATURE_RTR &&
	       !__atomic_load_n(&conn->rtr->words.lanes[index],
				__ATOMIC_ACQUIRE);
}

static void confirm_unless_rtr_is_due(struct braid_cm_lane *lane)
{
	struct braid_rtr *rtr = lane->conn->rtr;

	if (is_rtr_due(lane->conn, lane->index)) {
		braid_timer_start(&rtr->timer, rtr->pause_ms);
		return;
	}
	braid_cm_lane_confirm(lane);
	lane_up(lane);
}

static void poll_rtr(struct braid_timer *timer)
{
	struct braid_rtr *rtr = container_of(timer, struct braid_rtr, timer);
	struct braid_cm_lane **lanes = rtr->conn->lanes;

	rtr->pause_ms = braid_min(rtr->pause_ms + 1, LONGEST_RTR_PAUSE_MS);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++)
		if (lanes[i] && lanes[i]->state == BRAID_CM_LANE_ESTABLISHED)
			confirm_unless_rtr_is_due(lanes[i]);
}

/* Whether the lane carries the connection's first handshake. */
static bool is_first(const struct braid_cm_lane *lane)
{
	return !lane->index && lane->conn->state < BRAID_CM_UP;
}

static struct braid_cm_data first_request(const struct braid_cm_lane *lane)
{
	struct braid_cm_conn *conn = lane->conn;
	struct braid_cm_data request = conn->local;

	conn->source_port = be16toh(rdma_get_src_port(lane->cm.id));
	request.alternate_lid = braid_migrate_choose(conn);
	braid_paths_offer(conn, &request);
	return request;
}

static int call(struct braid_cm_lane *lane, struct braid_error *error)
{
	struct braid_cm_data request = is_first(lane) ? first_request(lane)
				       : lane->index
					       ? braid_join_request(lane)
					       : braid_rejoin_request(lane);

	braid_paths_label(lane);
	return braid_cm_lane_call(lane, &request, error);
}

static bool takes_joins(const struct braid_cm_conn *conn)
{
	return conn->lane_count > 1 || conn->resumes;
}

static void take_acceptance(struct braid_cm_conn *conn,
			    const struct braid_cm_data *accept)
{
	start_joining(conn, accept);
	braid_paths_pair(conn);
	if (takes_joins(conn))
		braid_token_publish(&conn->token, accept->token ^ 1);
}

/* Returns false if the outcome costs the lane. */
static bool act_on(struct braid_cm_lane *lane, enum braid_cm_outcome outcome,
		   struct braid_cm_news *news)
{
	struct braid_cm_conn *conn = lane->conn;

	switch (outcome) {
	case BRAID_OUTCOME_PENDING:
		return true;
	case BRAID_OUTCOME_ROUTED:
		return !call(lane, &news->error);
	case BRAID_OUTCOME_ACCEPTED:
		if (!lane->index && is_first(lane) == !news->accept.lanes) {
			braid_error_format(
				&news->error, EPROTO,
				"%s has accepted another kind of call",
				braid_addr_text(&lane->peer).s);
			braid_cm_disconnect(conn, &news->error);
			return true;
		}
		if (is_first(lane) && conn->ops->check_callee &&
		    conn->ops->check_callee(conn, &news->accept,
					    &news->error)) {
			braid_cm_disconnect(conn, &news->error);
			return true;
		}
		if (is_first(lane))
			take_acceptance(conn, &news->accept);
		else if (!lane->index)
			braid_rejoin_accepted(conn, &news->accept);
		lane_up(lane);
		return true;
	case BRAID_OUTCOME_ESTABLISHED:
		confirm_unless_rtr_is_due(lane);
		return true;
	case BRAID_OUTCOME_CROSSED:
	case BRAID_OUTCOME_UNANSWERED:
		if (!is_first(lane))
			return false;
		braid_cm_lane_withdraw(lane);
		braid_cm_fire(conn, outcome == BRAID_OUTCOME_CROSSED
					    ? BRAID_CM_CROSSED
					    : BRAID_CM_DIAL);
		return true;
	case BRAID_OUTCOME_STALE:
		/* A MSG endpoint's QP may hold the application's receives. */
		if (!is_first(lane) ||
		    (conn->ops->kind == BRAID_CM_DATA_MSG && !lane->qp->srq) ||
		    braid_cm_lane_change_qp(lane, &news->error))
			return false;
		braid_cm_fire(conn, BRAID_CM_DIAL);
		return true;
	case BRAID_OUTCOME_CLOSED:
		/*
		 * A caller can come and go before ESTABLISHED arrives.  But
		 * lane 0 outlives a side lane, and may not send before its RTR.
		 */
		if (!conn->active && !(lane->index && is_rtr_due(conn, 0)))
			braid_cm_come_up_if(conn, BRAID_CM_LANE_ANSWERED);
		return false;
	case BRAID_OUTCOME_UNKNOWN:
		return !lane->index && !is_first(lane) &&
		       braid_rejoin_disowned(conn);
	default:
		return false;
	}
}

static void on_cm_event(struct braid_cm_id *id,
			const struct rdma_cm_event *event)
{
	struct braid_cm_lane *lane = container_of(id, struct braid_cm_lane, cm);
	enum braid_cm_outcome outcome;
	struct braid_cm_news news = { .event = event };

	if (event->event == RDMA_CM_EVENT_ADDR_CHANGE) {
		braid_source_revalidate(lane->conn->source);
	} else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		braid_async_lose(lane->ep->device, "it is being removed");
	} else if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
		outcome = braid_cm_lane_step(lane, &news);
		if (!act_on(lane, outcome, &news))
			braid_cm_lose_lane(lane, &news.error,
					   outcome == BRAID_OUTCOME_CLOSED);
	}
}

static void on_qp_event(struct braid_observer *observer,
			const struct ibv_async_event *event)
{
	struct braid_cm_lane *lane =
		container_of(observer, struct braid_cm_lane, observer);
	enum ibv_event_type type = event->event_type;
	struct braid_error error;

	if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
		lane->left_srq = true;
		/* A completion has the cause, and nobody may be polling. */
		if (lane->state == BRAID_CM_LANE_UP)
			braid_worker_insist(lane->ep->worker);
	} else if (lane->state < BRAID_CM_LANE_ANSWERED ||
		   lane->state > BRAID_CM_LANE_UP) {
		return;
	} else if (type == IBV_EVENT_PATH_MIG ||
		   type == IBV_EVENT_PATH_MIG_ERR) {
		braid_migrate_moved(lane, type == IBV_EVENT_PATH_MIG);
	} else {
		braid_error_format(&error, FI_EIO, "lane %u to %s failed: %s",
				   lane->index, braid_addr_text(&lane->peer).s,
				   ibv_event_type_str(type));
		braid_cm_lose_qp(lane, &error);
	}
}

static void on_device_event(struct braid_observer *observer,
			    const struct ibv_async_event *event)
{
	struct braid_cm_conn *conn =
		container_of(observer, struct braid_cm_conn, observer);
	enum ibv_event_type type = event->event_type;
	const struct braid_error *moved;
	struct braid_error error;

	if (type == IBV_EVENT_DEVICE_FATAL) {
		braid_async_lost_error(conn->ep->device, &error);
		braid_cm_disconnect(conn, &error);
	} else if (type == IBV_EVENT_PORT_ERR ||
		   type == IBV_EVENT_PORT_ACTIVE) {
		braid_ports_changed(conn, (uint8_t)event->element.port_num,
				    type == IBV_EVENT_PORT_ACTIVE);
	} else if (type == IBV_EVENT_GID_CHANGE &&
		   (moved = braid_source_moved(conn->source))) {
		braid_cm_disconnect(conn, moved);
	}
}

static void on_timeout(struct braid_timer *timer)
{
	struct braid_cm_conn *conn =
		container_of(timer, struct braid_cm_conn, timer);
	struct braid_error error;

	if (braid_cm_is_suspended(conn))
		braid_error_format(
			&error, FI_ETIMEDOUT,
			"%.120s, and resuming timed out (see FI_BRAID_TIMEOUT)",
			braid_error_text(&conn->error));
	else
		braid_error_format(
			&error, FI_ETIMEDOUT,
			"connecting with %s timed out (see FI_BRAID_TIMEOUT)",
			braid_cm_peer_text(conn).s);
	braid_cm_disconnect(conn, &error);
}

static void on_reconnect(struct braid_timer *timer)
{
	if (container_of(timer, struct braid_cm_conn, reconnect_timer)->wide)
		braid_join_on_reconnect(timer);
}

/* The peer's time runs from the first call, through all that follow. */
static void take_turn(struct braid_turn *turn)
{
	struct braid_cm_conn *conn =
		container_of(turn, struct braid_cm_conn, turn);
	struct braid_error error;

	if (conn->state == BRAID_CM_REJOINING) {
		braid_rejoin_dial(conn);
		return;
	}
	braid_cm_fire(conn, BRAID_CM_TURN);
	if (!braid_list_linked(&conn->timer.entry))
		braid_timer_start(&conn->timer,
				  conn->ops->kind == BRAID_CM_DATA_MSG
					  ? braid_params.accept_ms
					  : braid_params.connect_ms);
	if (braid_cm_lane_dial(conn->lanes[0], &conn->paths.list[0], &error))
		braid_cm_disconnect(conn, &error);
}

void braid_cm_init(struct braid_cm_conn *conn, const struct braid_cm_ops *ops,
		   struct braid_ep *ep, size_t lane_size)
{
	static const struct braid_cm_lane_handlers handlers = {
		on_cm_event, on_qp_event, braid_join_on_timeout
	};

	conn->ops = ops;
	conn->lane_handlers = &handlers;
	conn->ep = ep;
	conn->lane_size = lane_size;
	conn->wide = braid_cm_joins_at_once(conn);
	conn->paths.count = 1;

	/* On iWARP a request that has completed may yet be lost for good. */
	if (braid_params.resume && !ep->device->iwarp)
		conn->local.features =
			BRAID_FEATURE_RESUME |
			(braid_params.spread_ports ? BRAID_FEATURE_SPREAD : 0);
	conn->observer.notify = on_device_event;
	conn->turn.take = take_turn;
	braid_list_init(&conn->turn.entry);
	braid_timer_init(&conn->timer, on_timeout);
	braid_timer_init(&conn->reconnect_timer, on_reconnect);
}

static int open_rtr(struct braid_cm_conn *conn, struct braid_error *error)
{
	struct braid_rtr *rtr = conn->rtr = calloc(1, sizeof(*rtr));

	if (!rtr)
		return braid_error_set(error, FI_ENOMEM,
				       "no memory for a connection");
	rtr->conn = conn;
	rtr->pause_ms = 1;
	braid_timer_init(&rtr->timer, poll_rtr);
	rtr->mr = braid_cache_register(conn->ep->device, &rtr->words,
				       sizeof(rtr->words), BRAID_PEER_ACCESS);
	if (!rtr->mr)
		return braid_device_error(error, conn->ep->device->id.name,
					  "a connection's registration");
	conn->local.features |= BRAID_FEATURE_RTR;
	conn->local.addr = (uintptr_t)&rtr->words;
	conn->local.key = rtr->mr->rkey;
	return 0;
}

void braid_cm_fini(struct braid_cm_conn *conn)
{
	if (conn->rtr && conn->rtr->mr)
		ibv_dereg_mr(conn->rtr->mr);
	free(conn->rtr);
	conn->rtr = NULL;
}

/* Prepares a request or an acceptance; both, in turn, if calls cross. */
static int prepare(struct braid_cm_conn *conn, const void *data, size_t len,
		   struct braid_error *error)
{
	struct braid_device *device = conn->ep->device;

	if (device->lost)
		return braid_async_lost_error(device, error);
	if (!conn->source)
		conn->source = braid_source_join(
			device, &conn->paths.list[0].source, &conn->observer);
	if (!conn->source)
		return braid_error_set(error, FI_ENOMEM,
				       "no memory for a connection");
	if (device->iwarp && !conn->rtr && open_rtr(conn, error))
		return -error->code;

	conn->local.kind =
		conn->active ? conn->ops->kind : BRAID_CM_DATA_ACCEPT;
	conn->local.lanes = (uint8_t)conn->lane_count;
	conn->local.data_len = (uint8_t)len;
	if (len)
		memcpy(conn->local.data, data, len);
	if (conn->lane_count == 1 && !conn->lanes[0]->resumes)
		return 0;
	return braid_token_listen(
		&conn->token, conn->paths.list[0].source.sa.sa_family,
		braid_join_on_request, &conn->local.join_port, error);
}

void braid_cm_dial(struct braid_cm_conn *conn, const void *data, size_t len)
{
	struct braid_error error;

	conn->active = true;
	conn->lanes[0]->resumes = conn->local.features & BRAID_FEATURE_RESUME;
	conn->lane_count = (unsigned int)conn->ep->lanes;
	if (prepare(conn, data, len, &error))
		braid_cm_disconnect(conn, &error);
	else
		braid_cm_fire(conn, BRAID_CM_DIAL);
}

static int draw_token(uint64_t *token, struct braid_error *error)
{
	if (getrandom(token, sizeof(*token), 0) != sizeof(*token))
		return braid_error_set(error, errno,
				       "cannot draw a random token: %s",
				       fi_strerror(errno));
	return 0;
}

void braid_cm_accept(struct braid_cm_conn *conn, struct braid_cm_id *request,
		     const struct rdma_conn_param *asked,
		     const struct braid_cm_data *remote, const void *data,
		     size_t len)
{
	struct braid_path *path = &conn->paths.list[0];
	struct braid_cm_data *accept = &conn->local;
	struct braid_error error;

	*path = (struct braid_path){ braid_cm_id_local(request->id),
				     braid_cm_id_peer(request->id) };
	if (braid_addr_is_link_local(&path->source))
		path->source.in6.sin6_scope_id = path->peer.in6.sin6_scope_id =
			conn->ep->local.ifindex;
	conn->active = false;
	conn->lanes[0]->port = request->id->port_num;
	start_joining(conn, remote);
	if ((conn->lanes[0]->called &&
	     braid_cm_lane_change_qp(conn->lanes[0], &error)) ||
	    prepare(conn, data, len, &error) ||
	    draw_token(&accept->token, &error)) {
		braid_reject_error(request->id, BRAID_REJECT_BUSY, &error);
		braid_cm_id_close(request);
		braid_cm_disconnect(conn, &error);
		return;
	}

	accept->alternate_lid = braid_migrate_choose(conn);
	braid_paths_offer(conn, accept);
	braid_paths_pair(conn);
	braid_paths_label(conn->lanes[0]);
	if (takes_joins(conn))
		braid_token_publish(&conn->token, accept->token);
	if (braid_cm_lane_answer(conn->lanes[0], request, asked, accept,
				 &error))
		braid_cm_disconnect(conn, &error);
}
