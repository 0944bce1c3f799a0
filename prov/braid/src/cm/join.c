/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Side lanes: they join by a token at a private listener, and are made again
 * when they are lost.  Either end may call; of two calls at once, that of the
 * end that dialled lane 0 wins.
 *
 * A lost lane is *fenced* before its work is sent again: both ends stop their
 * QP before they disconnect, call or answer, so the peer's disconnect, or a new
 * lane of that index coming up, proves that nothing stale can land.
 */
#include <stdlib.h>

#include "transport/internal.h"
#include "util/params.h"

#define FIRST_BACKOFF_MS 50
#define BACKLOG 1024

/* One for each address family in the process, on every device. */
struct braid_join_listener {
	struct braid_cm_id cm;
	uint16_t port;
	size_t users;
};

static struct braid_join_listener listeners[2];

/* The two ends of a connection can be in one process: their keys differ. */
static struct braid_map by_token;

static void release(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;

	if (conn->current[lane->index] == lane)
		conn->current[lane->index] = NULL;
	else
		conn->fencing[lane->index] = NULL;
	if (lane->adopted) {
		braid_lane_hang_up(lane);
		braid_task_post(conn->ep->worker, &conn->task);
	} else {
		braid_lane_close(lane);
		free(lane);
	}
}

/* Only a lane that the worker has used can have left anything to fence. */
static void retire(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;

	if (!lane->adopted) {
		release(lane);
		return;
	}
	braid_lane_stop(lane);
	conn->current[lane->index] = NULL;
	conn->fencing[lane->index] = lane;
	braid_timer_start(&lane->timer, braid_params.timeout_ms);
	braid_task_post(conn->ep->worker, &conn->task);
}

static void reconnect_later(struct braid_conn *conn)
{
	size_t delay = braid_max(conn->backoff_ms, FIRST_BACKOFF_MS);

	if (braid_list_linked(&conn->reconnect_timer.entry))
		return;
	conn->backoff_ms = braid_min(2 * delay, braid_params.timeout_ms);
	braid_timer_start(&conn->reconnect_timer,
			  conn->active ? delay
				       : delay + braid_params.timeout_ms / 4);
}

void braid_join_lose(struct braid_lane *lane, const struct braid_error *error,
		     bool confirmed)
{
	struct braid_conn *conn = lane->conn;

	if (lane->state != BRAID_LANE_FENCING)
		braid_log(
			confirmed || lane->state != BRAID_LANE_UP ? FI_LOG_INFO
								  : FI_LOG_WARN,
			__func__, __LINE__,
			"lane %u with %s is down and will be connected again: %s",
			lane->index, braid_addr_text(&conn->paths[0].peer).s,
			braid_error_text(error));
	if (confirmed)
		release(lane);
	else if (lane->state != BRAID_LANE_FENCING)
		retire(lane);
	reconnect_later(conn);
}

void braid_join_up(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;

	braid_timer_stop(&lane->timer);
	conn->backoff_ms = 0;
	if (conn->fencing[lane->index])
		release(conn->fencing[lane->index]);
	braid_task_post(conn->ep->worker, &conn->task);
}

void braid_join_expired(struct braid_timer *timer)
{
	struct braid_lane *lane = container_of(timer, struct braid_lane, timer);
	bool fencing = lane->state == BRAID_LANE_FENCING;
	struct braid_error error;

	braid_error_format(
		&error, FI_ETIMEDOUT,
		fencing ? "the peer did not confirm the loss of lane %u"
			: "lane %u did not connect in time",
		lane->index);
	if (fencing)
		braid_conn_disconnect(lane->conn, &error);
	else
		braid_conn_lane_down(lane, &error, false);
}

static struct braid_lane *add_lane(struct braid_conn *conn, unsigned int index,
				   struct braid_error *error)
{
	struct braid_lane *lane = malloc(sizeof(*lane));
	size_t patience = conn->state == BRAID_CONN_JOINING
				  ? braid_params.connect_ms
				  : braid_params.timeout_ms;

	if (!lane) {
		braid_error_format(error, FI_ENOMEM, "no memory for a lane");
		return NULL;
	}
	braid_lane_init(lane, conn, index);
	if (braid_lane_open(lane, error)) {
		free(lane);
		return NULL;
	}
	conn->current[index] = lane;

	/* While a fence waits there must be time to try another path. */
	braid_timer_start(&lane->timer,
			  conn->fencing[index] ? patience / 3 : patience);
	return lane;
}

static void dial_lane(struct braid_conn *conn, unsigned int index)
{
	struct braid_path path =
		conn->paths[(index + conn->epochs[index]++) % conn->path_count];
	struct braid_error error;
	struct braid_lane *lane = add_lane(conn, index, &error);

	braid_addr_set_port(&path.source, 0);
	braid_addr_set_port(&path.peer, conn->greeting.join_port);
	if (!lane && conn->state == BRAID_CONN_JOINING)
		braid_conn_disconnect(conn, &error);
	else if (!lane)
		reconnect_later(conn);
	else if (braid_lane_dial(lane, &path, &error))
		braid_conn_lane_down(lane, &error, false);
}

void braid_join_dial(struct braid_conn *conn)
{
	for (unsigned int i = 1;
	     i < conn->lane_count && conn->state != BRAID_CONN_DOWN; i++)
		if (!conn->current[i])
			dial_lane(conn, i);
}

void braid_join_reconnect(struct braid_timer *timer)
{
	struct braid_conn *conn =
		container_of(timer, struct braid_conn, reconnect_timer);

	if (conn->state == BRAID_CONN_UP)
		braid_join_dial(conn);
}

/* Whether a lane that is there, or on its way, stays in spite of a call. */
static bool wins_tie(const struct braid_lane *lane, uint32_t epoch)
{
	const struct braid_conn *conn = lane->conn;

	if (lane->state <= BRAID_LANE_CALLING)
		return conn->active;
	return (int32_t)(epoch - conn->epochs[lane->index]) <= 0;
}

static void answer(struct braid_conn *conn, const struct rdma_cm_event *event,
		   const struct braid_cm_data *cm_data)
{
	struct braid_cm_data accept = { .kind = BRAID_CM_DATA_ACCEPT,
					.lanes = cm_data->lanes };
	unsigned int index = cm_data->lanes;
	struct braid_error error;
	struct braid_lane *lane;
	struct braid_cm_id request;

	if (conn->current[index] &&
	    wins_tie(conn->current[index], cm_data->epoch)) {
		braid_error_format(&error, FI_EALREADY,
				   "lane %u is being made by a later call",
				   index);
		braid_turn_away(event->id, BRAID_REJECT_CROSSED, &error);
		return;
	}
	if (conn->current[index])
		retire(conn->current[index]);
	conn->epochs[index] = cm_data->epoch;
	conn->wide = true;
	lane = add_lane(conn, index, &error);
	if (!lane) {
		braid_turn_away(event->id, BRAID_REJECT_BUSY, &error);
		return;
	}
	braid_cm_id_adopt(&request, event->id, NULL);
	if (braid_lane_answer(lane, &request, &event->param.conn, &accept,
			      &error))
		braid_conn_lane_down(lane, &error, false);
}

static void on_listener_event(struct braid_cm_id *cm,
			      const struct rdma_cm_event *event)
{
	struct braid_map_node *node;
	struct braid_error error;
	struct braid_cm_data cm_data;
	struct braid_conn *conn;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST ||
	    !braid_request_read(event, BRAID_CM_DATA_JOIN, &cm_data))
		return;
	node = braid_map_find(&by_token, cm_data.token);
	conn = node ? container_of(node, struct braid_conn, token_node) : NULL;
	if (!conn || cm_data.lanes >= conn->lane_count) {
		braid_error_format(
			&error, FI_ENOENT,
			"there is no such connection or lane to join");
		braid_turn_away(event->id, BRAID_REJECT_PROTOCOL, &error);
	} else if (braid_cm_id_check(event->id, &conn->ep->domain->device,
				     &error)) {
		braid_turn_away(event->id, BRAID_REJECT_DOMAIN, &error);
		braid_conn_disconnect(conn, &error);
	} else {
		answer(conn, event, &cm_data);
	}
}

int braid_join_listen(struct braid_conn *conn, uint16_t *port,
		      struct braid_error *error)
{
	union braid_addr any = { .in6.sin6_family =
					 conn->paths[0].source.sa.sa_family };
	struct braid_join_listener *listener =
		&listeners[any.sa.sa_family == AF_INET6];

	if (!listener->users) {
		if (braid_cm_id_bind(&listener->cm, RDMA_PS_TCP, &any,
				     on_listener_event, error) ||
		    braid_cm_id_listen(&listener->cm, BACKLOG, error)) {
			braid_cm_id_close(&listener->cm);
			return -error->code;
		}
		listener->port = braid_addr_port(&any);
	}
	listener->users += !conn->listener;
	conn->listener = listener;
	*port = listener->port;
	return 0;
}

static bool is_published(const struct braid_conn *conn)
{
	for (struct braid_map_node *node =
		     braid_map_find(&by_token, conn->token_node.key);
	     node; node = braid_map_next(node))
		if (node == &conn->token_node)
			return true;
	return false;
}

void braid_join_publish(struct braid_conn *conn, uint64_t token)
{
	conn->token = token;
	if (conn->lane_count > 1)
		braid_map_add(&by_token, &conn->token_node,
			      token ^ conn->active);
}

void braid_join_end(struct braid_conn *conn)
{
	for (unsigned int i = 1; i < FI_BRAID_MAX_LANES; i++) {
		if (conn->current[i])
			release(conn->current[i]);
		if (conn->fencing[i])
			release(conn->fencing[i]);
	}
	braid_timer_stop(&conn->reconnect_timer);
	if (is_published(conn))
		braid_map_del(&by_token, &conn->token_node);
	if (!by_token.count)
		braid_map_fini(&by_token);
	if (conn->listener && !--conn->listener->users)
		braid_cm_id_close(&conn->listener->cm);
	conn->listener = NULL;
}
