/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The control half of a connection.
 *
 *   IDLE      dial -> QUEUED            accept -> JOINING
 *   QUEUED    its turn -> DIALING       accept -> JOINING
 *   DIALING   accepted -> JOINING       crossed -> AWAITING   accept -> JOINING
 *             no answer yet -> QUEUED
 *   AWAITING  accept -> JOINING
 *   AWAITING  accept -> JOINING
 *   JOINING   every lane that is wanted is up -> UP
 *   any       an error, a time-out, a close or the loss of lane 0 -> DOWN
 */
#include <string.h>
#include <sys/random.h>

#include "cm/rtr.h"
#include "device/check.h"
#include "msg/rndv_send.h"
#include "util/params.h"

/* The kernel moves a GID some time after it says that an address changed. */
#define REVALIDATE_MS 200

static struct braid_domain *domain_of(const struct braid_conn *conn)
{
	return conn->ep->domain;
}

static bool breaks_device_rule(const struct braid_conn *conn,
			       struct braid_error *error)
{
	struct braid_port_addr port_addr;

	return conn->path_count && !domain_of(conn)->device.lost &&
	       braid_check_source(&domain_of(conn)->device,
				  &conn->paths[0].source, &port_addr,
				  error) == -FI_EDOMAIN;
}

static bool is_orderly(const struct braid_error *error)
{
	return error->code == FI_ECANCELED || error->code == FI_ECONNRESET ||
	       error->cause == FI_BRAID_CAUSE_REJECTED;
}

void braid_conn_disconnect(struct braid_conn *conn,
			   const struct braid_error *error)
{
	bool was_up = conn->state == BRAID_CONN_UP;

	if (conn->state == BRAID_CONN_DOWN)
		return;
	braid_pace_leave(conn);
	conn->state = BRAID_CONN_DOWN;
	braid_lane_hang_up(&conn->first);
	braid_join_end(conn);
	braid_rtr_stop(conn);
	braid_timer_stop(&conn->timer);
	braid_timer_stop(&conn->revalidate_timer);
	braid_list_del(&conn->observer.entry);

	/* An address that has moved shows as all kinds of other failure. */
	if (is_orderly(error) || error->code == FI_EDOMAIN ||
	    !breaks_device_rule(conn, &conn->error))
		conn->error = *error;
	if (!is_orderly(&conn->error))
		braid_warn("the connection with %s has failed: %s",
			   braid_addr_text(&conn->paths[0].peer).s,
			   braid_error_text(&conn->error));
	braid_task_post(&domain_of(conn)->worker, &conn->task);
	conn->ops->down(conn, was_up);
}

static void on_timeout(struct braid_timer *timer)
{
	struct braid_conn *conn = container_of(timer, struct braid_conn, timer);
	struct braid_error error;

	braid_error_format(
		&error, FI_ETIMEDOUT,
		"connecting with %s timed out (see FI_BRAID_TIMEOUT)",
		braid_addr_text(&conn->paths[0].peer).s);
	braid_conn_disconnect(conn, &error);
}

static void on_revalidate(struct braid_timer *timer)
{
	struct braid_conn *conn =
		container_of(timer, struct braid_conn, revalidate_timer);
	struct braid_error error;

	if (breaks_device_rule(conn, &error))
		braid_conn_disconnect(conn, &error);
}

void braid_conn_revalidate(struct braid_conn *conn)
{
	braid_timer_start(&conn->revalidate_timer, REVALIDATE_MS);
}

static void on_device_event(struct braid_observer *observer,
			    const struct ibv_async_event *event)
{
	struct braid_conn *conn =
		container_of(observer, struct braid_conn, observer);
	struct braid_error error;

	if (event->event_type == IBV_EVENT_DEVICE_FATAL) {
		braid_async_lost_error(&domain_of(conn)->device, &error);
		braid_conn_disconnect(conn, &error);
	} else if (event->event_type == IBV_EVENT_PORT_ERR ||
		   event->event_type == IBV_EVENT_PORT_ACTIVE) {
		braid_ports_changed(conn, (uint8_t)event->element.port_num,
				    event->event_type == IBV_EVENT_PORT_ACTIVE);
	} else if (event->event_type == IBV_EVENT_GID_CHANGE) {
		/* rdma_cm does not report every address that moves. */
		braid_conn_revalidate(conn);
	}
}

void braid_conn_init_control(struct braid_conn *conn)
{
	braid_timer_init(&conn->timer, on_timeout);
	braid_timer_init(&conn->revalidate_timer, on_revalidate);
	braid_timer_init(&conn->reconnect_timer, braid_join_reconnect);
	braid_list_init(&conn->observer.entry);
	braid_list_init(&conn->turn);
	conn->observer.notify = on_device_event;
	conn->current[0] = &conn->first;
}

/* What a request and an acceptance have in common. */
static int prepare(struct braid_conn *conn, struct braid_cm_data *cm_data,
		   const void *data, size_t len, struct braid_error *error)
{
	int ret = 0;

	if (domain_of(conn)->device.lost)
		return braid_async_lost_error(&domain_of(conn)->device, error);
	if (!braid_list_linked(&conn->observer.entry))
		braid_list_add(&domain_of(conn)->device.observers,
			       &conn->observer.entry);
	conn->path_count = 1;
	conn->wide |= conn->ops->user_receives;
	*cm_data = (struct braid_cm_data){
		.kind = conn->active ? conn->ops->kind : BRAID_CM_DATA_ACCEPT,
		.lanes = (uint8_t)conn->lane_count,
		.features = conn->ops->features,
		.addr = (uintptr_t)&conn->transport->word,
		.key = conn->transport->word_mr->rkey,
		.data_len = (uint8_t)len,
	};
	if (len)
		memcpy(cm_data->data, data, len);
	if (domain_of(conn)->device.iwarp)
		ret = braid_rtr_open(conn, cm_data, error);
	else if (conn->ops->user_receives && conn->lane_count > 1)
		ret = braid_lending_open(conn, cm_data, error);
	if (ret || conn->lane_count == 1)
		return ret;
	return braid_join_listen(conn, &cm_data->join_port, error);
}

void braid_conn_dial(struct braid_conn *conn, const union braid_addr *source,
		     const union braid_addr *peer, const void *data, size_t len)
{
	struct braid_error error;

	conn->paths[0] = (struct braid_path){ *source, *peer };
	conn->active = true;
	conn->lane_count = (unsigned int)conn->ep->lanes;
	if (prepare(conn, &conn->greeting, data, len, &error))
		braid_conn_disconnect(conn, &error);
	else
		braid_pace_join(conn);
}

/* The peer's time runs from the first call, through all that follow. */
void braid_conn_take_turn(struct braid_conn *conn)
{
	struct braid_error error;

	conn->state = BRAID_CONN_DIALING;
	if (!braid_list_linked(&conn->timer.entry))
		braid_timer_start(&conn->timer,
				  conn->ops->user_receives
					  ? braid_params.accept_ms
					  : braid_params.connect_ms);
	if (braid_lane_dial(&conn->first, &conn->paths[0], &error))
		braid_conn_disconnect(conn, &error);
}

void braid_conn_call(struct braid_lane *lane, struct braid_cm_data *cm_data)
{
	struct braid_conn *conn = lane->conn;

	if (lane->index) {
		*cm_data = (struct braid_cm_data){
			.kind = BRAID_CM_DATA_JOIN,
			.lanes = (uint8_t)lane->index,
			.token = conn->token ^ !conn->active,
			.epoch = conn->epochs[lane->index],
		};
		return;
	}
	*cm_data = conn->greeting;
	cm_data->alternate_lid = braid_migrate_choose(conn);
}

static void drop_call(struct braid_conn *conn)
{
	braid_pace_leave(conn);
	braid_cm_id_close(&conn->first.cm);
	conn->first.state = BRAID_LANE_IDLE;
}

void braid_conn_crossed(struct braid_conn *conn)
{
	drop_call(conn);
	conn->state = BRAID_CONN_AWAITING;
}

void braid_conn_redial(struct braid_conn *conn)
{
	braid_info("%s has not answered yet, and is called again",
		   braid_addr_text(&conn->paths[0].peer).s);
	drop_call(conn);
	braid_pace_join(conn);
}

static int draw_token(uint64_t *token, struct braid_error *error)
{
	if (getrandom(token, sizeof(*token), 0) != sizeof(*token))
		return braid_error_set(error, errno,
				       "cannot draw a random token: %s",
				       fi_strerror(errno));
	return 0;
}

void braid_conn_accept(struct braid_conn *conn, struct braid_cm_id *request,
		       const struct rdma_conn_param *asked,
		       const struct braid_cm_data *cm_data, const void *data,
		       size_t len)
{
	struct braid_path *path = &conn->paths[0];
	struct braid_cm_data accept;
	struct braid_error error;

	*path = (struct braid_path){ braid_cm_id_local(request->id),
				     braid_cm_id_peer(request->id) };
	if (braid_addr_is_link_local(&path->source))
		path->source.in6.sin6_scope_id = path->peer.in6.sin6_scope_id =
			conn->ep->port_addr.ifindex;
	conn->active = false;
	braid_pace_leave(conn);
	conn->state = BRAID_CONN_JOINING;
	conn->lane_count =
		(unsigned int)braid_min(conn->ep->lanes, cm_data->lanes);
	conn->greeting = *cm_data;
	conn->first.port = request->id->port_num;
	braid_timer_start(&conn->timer, braid_params.connect_ms);
	if (prepare(conn, &accept, data, len, &error) ||
	    draw_token(&accept.token, &error)) {
		braid_reject_error(request->id, BRAID_REJECT_BUSY, &error);
		braid_cm_id_close(request);
		braid_conn_disconnect(conn, &error);
		return;
	}
	accept.alternate_lid = braid_migrate_choose(conn);
	braid_ports_offer(conn, &accept);
	braid_join_publish(conn, accept.token);
	if (braid_lane_answer(&conn->first, request, asked, &accept, &error))
		braid_conn_disconnect(conn, &error);
}

static bool all_lanes_reach(const struct braid_conn *conn,
			    enum braid_lane_state state)
{
	for (unsigned int i = 0;
	     i < (conn->ops->user_receives ? conn->lane_count : 1); i++)
		if (!conn->current[i] || conn->current[i]->state < state)
			return false;
	return true;
}

static void come_up(struct braid_conn *conn)
{
	conn->state = BRAID_CONN_UP;
	braid_timer_stop(&conn->timer);

	/* Before the event, so that whoever acts on it finds the task. */
	braid_task_post(&domain_of(conn)->worker, &conn->task);
	conn->ops->up(conn, &conn->greeting);
}

static void take_accept(struct braid_conn *conn,
			const struct braid_cm_data *accept)
{
	braid_pace_leave(conn);
	conn->state = BRAID_CONN_JOINING;
	conn->greeting = *accept;
	conn->lane_count =
		(unsigned int)braid_min(conn->lane_count, accept->lanes);
	braid_timer_start(&conn->timer, braid_params.connect_ms);
	braid_ports_pair(conn, accept);
	braid_join_publish(conn, accept->token);
}

void braid_conn_lane_up(struct braid_lane *lane,
			const struct braid_cm_data *accept)
{
	struct braid_conn *conn = lane->conn;
	bool first = !lane->index;

	if (!first)
		braid_join_up(lane);
	else if (accept)
		take_accept(conn, accept);
	braid_migrate_start(lane);
	if (conn->state == BRAID_CONN_JOINING &&
	    all_lanes_reach(conn, BRAID_LANE_UP))
		come_up(conn);
	if (first && conn->wide && (conn->active || !conn->ops->user_receives))
		braid_join_dial(conn);
}

void braid_conn_lane_down(struct braid_lane *lane,
			  const struct braid_error *error, bool confirmed)
{
	struct braid_conn *conn = lane->conn;

	/* The caller connected, did its work and left before we heard of it. */
	if (confirmed && conn->state == BRAID_CONN_JOINING && !conn->active &&
	    all_lanes_reach(conn, BRAID_LANE_ANSWERED))
		come_up(conn);
	if (!lane->index || error->code == FI_EDOMAIN ||
	    (conn->state == BRAID_CONN_JOINING && conn->ops->user_receives))
		braid_conn_disconnect(conn, error);
	else
		braid_join_lose(lane, error, confirmed);
}
