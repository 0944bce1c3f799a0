/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A connection's states on the control thread, and its hold on its lanes. */
#include "cm/conn.h"

#define IN(state) BRAID_IN(BRAID_CM_##state)
#define ROW(event, from, to)                                                   \
	[BRAID_CM_##event] = { "cm: " #event, from, BRAID_CM_##to }

/* clang-format off */
static const struct braid_transition transitions[] = {
	ROW(DIAL,	IN(IDLE) | IN(DIALING),				    QUEUED),
	ROW(TURN,	IN(QUEUED),					    DIALING),
	ROW(CROSSED,	IN(DIALING),					    AWAITING),
	ROW(ACCEPT,	IN(IDLE) | IN(QUEUED) | IN(DIALING) | IN(AWAITING), JOINING),
	ROW(JOINED,	IN(JOINING),					    UP),
	ROW(SUSPEND,	IN(UP) | IN(REJOINING),				    SUSPENDED),
	ROW(RENEW,	IN(SUSPENDED),					    REJOINING),
	ROW(RESUME,	IN(REJOINING),					    UP),
	ROW(DISCONNECT,	~IN(DOWN),					    DOWN),
};
/* clang-format on */

/* A connection waits for its turn while QUEUED, and has it while DIALING. */
void braid_cm_fire(struct braid_cm_conn *conn, enum braid_cm_event event)
{
	conn->state = braid_fsm_take(&transitions[event], conn->state, conn);
	if (event != BRAID_CM_TURN)
		braid_turn_end(&conn->turn);
	if (event == BRAID_CM_DIAL)
		braid_turn_request(&conn->turn);
}

void braid_cm_come_up_if(struct braid_cm_conn *conn,
			 enum braid_cm_lane_state state)
{
	unsigned int needed =
		braid_cm_joins_at_once(conn) ? conn->lane_count : 1;

	if (conn->state != BRAID_CM_JOINING)
		return;
	for (unsigned int i = 0; i < needed; i++)
		if (!conn->lanes[i] || conn->lanes[i]->state < state)
			return;
	braid_cm_fire(conn, BRAID_CM_JOINED);
	braid_timer_stop(&conn->timer);

	/* Whoever acts on up()'s event must find the task posted. */
	braid_cm_tell_worker(conn);
	conn->ops->up(conn);
}

unsigned long long braid_cm_end_suspension(struct braid_cm_conn *conn)
{
	uint64_t ms = braid_now_ms() - conn->rejoin.since_ms;

	conn->ep->faults.suspended--;
	conn->ep->faults.suspended_ms += ms;
	return ms;
}

struct braid_cm_lane *braid_cm_add_lane(struct braid_cm_conn *conn,
					unsigned int index, struct ibv_srq *srq,
					struct ibv_qp_cap cap,
					struct braid_error *error)
{
	struct braid_cm_lane *lane = calloc(1, conn->lane_size);

	if (!lane) {
		braid_error_format(error, FI_ENOMEM, "no memory for a lane");
		return NULL;
	}
	lane->conn = conn;
	lane->ep = conn->ep;
	lane->handlers = conn->lane_handlers;
	lane->index = index;
	lane->resumes = conn->resumes;
	if (braid_cm_lane_open(lane, srq, cap, error)) {
		free(lane);
		return NULL;
	}
	BRAID_ASSERT(!conn->lanes[index]);
	return conn->lanes[index] = lane;
}

void braid_cm_release_lane(struct braid_cm_lane *lane)
{
	struct braid_cm_conn *conn = lane->conn;

	if (conn->lanes[lane->index] == lane)
		conn->lanes[lane->index] = NULL;
	else
		conn->fencing[lane->index] = NULL;

	if (lane->adopted) {
		braid_cm_lane_hang_up(lane);
		braid_cm_tell_worker(conn);
	} else {
		braid_cm_lane_close(lane);
		free(lane);
	}
}

void braid_cm_narrow(struct braid_cm_conn *conn)
{
	conn->wide = false;
	for (unsigned int i = 1; i < FI_BRAID_MAX_LANES; i++)
		if (conn->lanes[i])
			braid_cm_release_lane(conn->lanes[i]);
}

static bool is_orderly(const struct braid_error *error)
{
	return error->code == FI_ECANCELED || error->code == FI_ECONNRESET ||
	       error->cause == FI_BRAID_CAUSE_REJECTED;
}

/* An address that has moved to another device shows as any kind of failure. */
static void record_cause(struct braid_cm_conn *conn,
			 const struct braid_error *error, bool suspended)
{
	const struct braid_error *moved = NULL;

	if (conn->source && !is_orderly(error) && error->code != FI_EDOMAIN)
		moved = braid_source_moved(conn->source);
	error = moved ? moved : error;
	if (suspended) {
		/* A time-out's text has the cause of the suspension in it. */
		bool told = error->code == FI_ETIMEDOUT;
		unsigned long long ms = braid_cm_end_suspension(conn);

		braid_warn(
			"the connection with %s has failed after a suspension of %llu ms: %s%s%s",
			braid_cm_peer_text(conn).s, ms,
			told ? "" : braid_error_text(&conn->error),
			told ? "" : "; then ", braid_error_text(error));
	} else if (!is_orderly(error)) {
		braid_warn("the connection with %s has failed: %s",
			   braid_cm_peer_text(conn).s, braid_error_text(error));
	}
	conn->error = *error;
}

void braid_cm_disconnect(struct braid_cm_conn *conn,
			 const struct braid_error *error)
{
	bool suspended = braid_cm_is_suspended(conn);
	bool was_up = conn->state >= BRAID_CM_UP;

	if (conn->state == BRAID_CM_DOWN)
		return;
	braid_cm_fire(conn, BRAID_CM_DISCONNECT);
	for (unsigned int i = 0; i < FI_BRAID_MAX_LANES; i++) {
		if (conn->lanes[i])
			braid_cm_release_lane(conn->lanes[i]);
		if (conn->fencing[i])
			braid_cm_release_lane(conn->fencing[i]);
	}
	braid_cm_id_close(&conn->rejoin.request);
	braid_token_end(&conn->token);
	braid_timer_stop(&conn->timer);
	braid_timer_stop(&conn->reconnect_timer);
	if (conn->rtr)
		braid_timer_stop(&conn->rtr->timer);

	record_cause(conn, error, suspended);
	if (conn->source)
		braid_source_leave(conn->source, &conn->observer);
	conn->source = NULL;
	braid_cm_tell_worker(conn);
	conn->ops->down(conn, was_up);
}
