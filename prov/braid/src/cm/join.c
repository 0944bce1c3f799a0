/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Calls, answers, loses and reconnects side lanes. */
#include "cm/join.h"

#include "cm/path.h"
#include "cm/reject.h"
#include "cm/rejoin.h"
#include "util/params.h"

#define FIRST_BACKOFF_MS 50

/* How long the peer has to answer for a lane, and the longest backoff. */
static size_t patience_ms(const struct braid_cm_conn *conn)
{
	return conn->resumes ? 4 * braid_params.lane_timeout_ms
			     : braid_params.timeout_ms;
}

/* Only a lane that the worker has used can have left anything to fence. */
static void retire(struct braid_cm_lane *lane)
{
	struct braid_cm_conn *conn = lane->conn;

	if (!lane->adopted) {
		braid_cm_release_lane(lane);
		return;
	}
	braid_cm_lane_stop(lane);
	conn->lanes[lane->index] = NULL;
	conn->fencing[lane->index] = lane;
	braid_timer_start(&lane->timer, conn->resumes
						? braid_params.resume_ms
						: braid_params.timeout_ms);
	braid_cm_tell_worker(conn);
}

/* The end that called lane 0 goes first, so that the calls seldom cross. */
static void reconnect_later(struct braid_cm_conn *conn)
{
	size_t delay = braid_max(conn->backoff_ms, FIRST_BACKOFF_MS);

	if (braid_list_linked(&conn->reconnect_timer.entry))
		return;
	conn->backoff_ms = braid_min(2 * delay, patience_ms(conn));
	braid_timer_start(&conn->reconnect_timer,
			  conn->active ? delay : delay + patience_ms(conn) / 4);
}

/* A peer disconnects a lane 0 that is in use only to end the connection. */
static bool can_lose(const struct braid_cm_lane *lane,
		     const struct braid_error *error, bool fenced)
{
	const struct braid_cm_conn *conn = lane->conn;

	if (error->code == FI_EDOMAIN)
		return false;
	if (lane->index)
		return conn->state != BRAID_CM_JOINING ||
		       !braid_cm_joins_at_once(conn);
	return conn->resumes && conn->state >= BRAID_CM_UP &&
	       (!fenced || lane != conn->lanes[0]);
}

void braid_cm_lose_lane(struct braid_cm_lane *lane,
			const struct braid_error *error, bool fenced)
{
	struct braid_cm_conn *conn = lane->conn;
	bool retired = lane->state == BRAID_CM_LANE_FENCING;

	if (!can_lose(lane, error, fenced)) {
		braid_cm_disconnect(conn, error);
		return;
	}
	if (!lane->index) {
		if (!retired)
			braid_rejoin_suspend(conn, error);
		else if (fenced)
			braid_cm_release_lane(lane);
		return;
	}

	conn->ep->faults.side_lanes_lost +=
		lane->state == BRAID_CM_LANE_UP && !fenced;
	if (!retired)
		braid_log(
			fenced || lane->state != BRAID_CM_LANE_UP ? FI_LOG_INFO
								  : FI_LOG_WARN,
			__func__, __LINE__,
			"lane %u with %s is down and will be connected again: %s",
			lane->index, braid_cm_peer_text(conn).s,
			braid_error_text(error));
	if (fenced)
		braid_cm_release_lane(lane);
	else if (!retired)
		retire(lane);
	reconnect_later(conn);
}

/* A caller's first request can come, and fail, before ESTABLISHED does. */
static void come_up_early(struct braid_cm_conn *conn)
{
	if (conn->resumes && !conn->active)
		braid_cm_come_up_if(conn, BRAID_CM_LANE_ANSWERED);
}

void braid_cm_lose_qp(struct braid_cm_lane *lane,
		      const struct braid_error *error)
{
	come_up_early(lane->conn);
	braid_cm_lose_lane(lane, error, false);
}

void braid_join_up(struct braid_cm_lane *lane)
{
	struct braid_cm_conn *conn = lane->conn;

	braid_timer_stop(&lane->timer);
	conn->backoff_ms = 0;
	if (conn->fencing[lane->index])
		braid_cm_release_lane(conn->fencing[lane->index]);
	braid_cm_tell_worker(conn);

	/* MSG's side lanes need receives, even if the application computes. */
	if (conn->state >= BRAID_CM_UP && braid_cm_joins_at_once(conn))
		braid_worker_insist(conn->ep->worker);
}

void braid_join_on_timeout(struct braid_timer *timer)
{
	struct braid_cm_lane *lane =
		container_of(timer, struct braid_cm_lane, timer);
	bool fencing = lane->state == BRAID_CM_LANE_FENCING;
	struct braid_error error;

	braid_error_format(
		&error, FI_ETIMEDOUT,
		fencing ? "the peer did not confirm the loss of lane %u"
			: "lane %u did not connect in time",
		lane->index);
	if (fencing)
		braid_cm_disconnect(lane->conn, &error);
	else if (!lane->index && lane->state == BRAID_CM_LANE_IDLE)
		braid_turn_request(&lane->conn->turn);
	else
		braid_cm_lose_lane(lane, &error, false);
}

static struct braid_cm_lane *add_lane(struct braid_cm_conn *conn,
				      unsigned int index,
				      struct braid_error *error)
{
	static const struct ibv_qp_cap cap = { BRAID_CTRL_DEPTH,
					       BRAID_SIDE_RECEIVES, 1, 1, 0 };
	struct braid_cm_lane *lane =
		braid_cm_add_lane(conn, index, NULL, cap, error);
	size_t patience = conn->state == BRAID_CM_JOINING
				  ? braid_params.connect_ms
				  : patience_ms(conn);

	/* While a fence waits, there must be time to try another path. */
	if (lane)
		braid_timer_start(&lane->timer, conn->fencing[index]
							? patience / 3
							: patience);
	return lane;
}

static void dial_lane(struct braid_cm_conn *conn, unsigned int index)
{
	struct braid_path path =
		braid_paths_for_side(conn, index + conn->epochs[index]++);
	struct braid_error error;
	struct braid_cm_lane *lane = add_lane(conn, index, &error);

	if (!lane && conn->state == BRAID_CM_JOINING)
		braid_cm_disconnect(conn, &error);
	else if (!lane)
		reconnect_later(conn);
	else if (braid_cm_lane_dial(lane, &path, &error))
		braid_cm_lose_lane(lane, &error, false);
}

void braid_join_dial(struct braid_cm_conn *conn)
{
	for (unsigned int i = 1;
	     i < conn->lane_count && conn->state != BRAID_CM_DOWN; i++)
		if (!conn->lanes[i])
			dial_lane(conn, i);
}

void braid_cm_widen(struct braid_cm_conn *conn)
{
	if (!conn->wide && conn->state == BRAID_CM_UP)
		braid_join_dial(conn);
	conn->wide = true;
}

void braid_join_on_reconnect(struct braid_timer *timer)
{
	struct braid_cm_conn *conn =
		container_of(timer, struct braid_cm_conn, reconnect_timer);

	if (conn->state == BRAID_CM_UP)
		braid_join_dial(conn);
}

/* The two ends' tokens differ in bit 0, since both may be in one process. */
struct braid_cm_data braid_join_request(const struct braid_cm_lane *lane)
{
	return (struct braid_cm_data){
		.kind = BRAID_CM_DATA_JOIN,
		.lanes = (uint8_t)lane->index,
		.features = lane->conn->local.features,
		.token = lane->conn->token.node.key ^ 1,
		.epoch = lane->conn->epochs[lane->index],
	};
}

/* Whether an existing or dialling lane stays in spite of the peer's call. */
static bool wins_tie(const struct braid_cm_lane *lane, uint32_t epoch)
{
	if (lane->state <= BRAID_CM_LANE_CALLING)
		return lane->conn->active;
	return (int32_t)(epoch - lane->conn->epochs[lane->index]) <= 0;
}

static void answer(struct braid_cm_conn *conn,
		   const struct rdma_cm_event *event,
		   const struct braid_cm_data *join)
{
	struct braid_cm_data accept = { .kind = BRAID_CM_DATA_ACCEPT,
					.lanes = join->lanes,
					.features = conn->local.features };
	unsigned int index = join->lanes;
	struct braid_cm_lane *lane = conn->lanes[index];
	struct braid_cm_id request;
	struct braid_error error;

	if (lane && wins_tie(lane, join->epoch)) {
		braid_error_format(&error, FI_EALREADY,
				   "lane %u is being made by a later call",
				   index);
		braid_turn_away(event->id, BRAID_REJECT_CROSSED, &error);
		return;
	}
	if (lane)
		retire(lane);
	conn->epochs[index] = join->epoch;
	conn->wide = true;
	if (conn->rtr)
		conn->rtr->words.lanes[index] = 0;

	lane = add_lane(conn, index, &error);
	if (!lane) {
		braid_turn_away(event->id, BRAID_REJECT_BUSY, &error);
		return;
	}
	braid_paths_label(lane);
	braid_cm_id_adopt(&request, event->id, NULL);
	if (braid_cm_lane_answer(lane, &request, &event->param.conn, &accept,
				 &error))
		braid_cm_lose_lane(lane, &error, false);
}

void braid_join_on_request(struct braid_cm_id *listener,
			   const struct rdma_cm_event *event)
{
	struct braid_cm_conn *conn;
	struct braid_token *token;
	struct braid_cm_data join;
	struct braid_error error;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST ||
	    !braid_request_read(event, BRAID_CM_DATA_JOIN, &join))
		return;

	token = braid_token_find(join.token);
	conn = token ? container_of(token, struct braid_cm_conn, token) : NULL;
	if (!conn || join.lanes >= conn->lane_count ||
	    (!join.lanes && !conn->resumes)) {
		braid_error_format(
			&error, FI_ENOENT,
			"there is no such connection or lane to join");
		braid_turn_away(event->id, BRAID_REJECT_PROTOCOL, &error);
	} else if (braid_cm_id_check(event->id, conn->ep->device, &error)) {
		braid_turn_away(event->id, BRAID_REJECT_DOMAIN, &error);
		braid_cm_disconnect(conn, &error);
	} else if (join.lanes) {
		answer(conn, event, &join);
	} else {
		come_up_early(conn);
		braid_rejoin_hear(conn, event, &join);
	}
}
