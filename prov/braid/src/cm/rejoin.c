/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Suspends a connection, and calls or answers for its new lane 0. */
#include "cm/rejoin.h"

#include "cm/path.h"
#include "cm/reject.h"
#include "util/params.h"
#include "worker/thread.h"

#define FIRST_PAUSE_MS 2UL
/* A busy peer answers late, so a call's time doubles so often. */
#define DOUBLINGS 2

/* The application may be computing, and the peer waits for the worker. */
static void hurry_worker(struct braid_cm_conn *conn)
{
	braid_cm_tell_worker(conn);
	braid_worker_insist(conn->ep->worker);
}

static bool blames_path(const struct braid_error *error)
{
	return error->code == FI_ETIMEDOUT || error->code == FI_ENETDOWN ||
	       error->code == FI_EHOSTUNREACH ||
	       error->code == FI_ENETUNREACH ||
	       error->code == FI_EADDRNOTAVAIL ||
	       error->code == FI_ECONNREFUSED;
}

static void begin(struct braid_cm_conn *conn, const struct braid_error *error)
{
	conn->error = *error;
	conn->rejoin.attempts = 0;
	conn->rejoin.since_ms = braid_now_ms();
	conn->ep->faults.suspensions++;
	conn->ep->faults.suspended++;
	braid_timer_start(&conn->timer, braid_params.resume_ms);
}

void braid_rejoin_suspend(struct braid_cm_conn *conn,
			  const struct braid_error *error)
{
	struct braid_cm_lane *lane = conn->lanes[0];

	braid_info("lane 0 with %s is down and will be connected again: %s",
		   braid_cm_peer_text(conn).s, braid_error_text(error));
	if (conn->state == BRAID_CM_UP)
		begin(conn, error);
	else
		conn->rejoin.attempts++;
	braid_cm_fire(conn, BRAID_CM_SUSPEND);
	conn->rejoin.own.timed_out = blames_path(error);

	if (lane->state < BRAID_CM_LANE_ANSWERED) {
		braid_cm_release_lane(lane);
	} else {
		BRAID_ASSERT(!conn->fencing[0]);
		braid_cm_lane_hold(lane);
		braid_timer_stop(&lane->timer);
		conn->fencing[0] = lane;
		conn->lanes[0] = NULL;
	}
	hurry_worker(conn);
}

static void release_held(struct braid_cm_conn *conn)
{
	if (conn->fencing[0])
		braid_cm_release_lane(conn->fencing[0]);
}

static void limit_attempt(struct braid_cm_conn *conn)
{
	size_t rounds = conn->rejoin.attempts / conn->paths.count;

	braid_timer_start(&conn->lanes[0]->timer,
			  braid_params.lane_timeout_ms
				  << braid_min(rounds, DOUBLINGS));
}

static struct braid_cm_data describe(const struct braid_cm_conn *conn,
				     enum braid_cm_data_kind kind)
{
	return (struct braid_cm_data){ .kind = kind,
				       .features = conn->local.features,
				       .token = conn->token.node.key ^ 1,
				       .epoch = conn->rejoin.calls,
				       .receipt = conn->rejoin.own };
}

/* The acceptance makes all calls stale that this end has made so far. */
static void answer(struct braid_cm_conn *conn)
{
	struct braid_cm_data accept = describe(conn, BRAID_CM_DATA_ACCEPT);
	struct braid_rejoin *rejoin = &conn->rejoin;
	struct braid_error error;

	braid_turn_end(&conn->turn);
	release_held(conn);
	limit_attempt(conn);
	conn->paths.detours += rejoin->own.timed_out || rejoin->peer.timed_out;
	braid_paths_label(conn->lanes[0]);
	if (braid_cm_lane_answer(conn->lanes[0], &rejoin->request,
				 &rejoin->asked, &accept, &error))
		braid_rejoin_suspend(conn, &error);
}

void braid_rejoin_start(struct braid_cm_conn *conn,
			const struct braid_receipt *receipt)
{
	struct braid_rejoin *rejoin = &conn->rejoin;
	bool timed_out = rejoin->own.timed_out;
	size_t pause_ms = FIRST_PAUSE_MS << braid_min(rejoin->attempts, 20);

	braid_cm_fire(conn, BRAID_CM_RENEW);
	rejoin->own = *receipt;
	rejoin->own.timed_out = timed_out;
	if (rejoin->request.id)
		answer(conn);
	else if (!rejoin->attempts)
		braid_turn_request(&conn->turn);
	else
		braid_timer_start(
			&conn->lanes[0]->timer,
			braid_min(pause_ms, braid_params.lane_timeout_ms));
}

void braid_rejoin_dial(struct braid_cm_conn *conn)
{
	bool suspect = conn->rejoin.own.timed_out;
	struct braid_path path = braid_paths_for_ordered(conn, suspect);
	struct braid_error error;

	conn->rejoin.calls++;
	conn->paths.detours += suspect;
	limit_attempt(conn);
	if (braid_cm_lane_dial(conn->lanes[0], &path, &error))
		braid_rejoin_suspend(conn, &error);
}

struct braid_cm_data braid_rejoin_request(const struct braid_cm_lane *lane)
{
	return describe(lane->conn, BRAID_CM_DATA_JOIN);
}

void braid_rejoin_accepted(struct braid_cm_conn *conn,
			   const struct braid_cm_data *accept)
{
	conn->rejoin.peer_calls = accept->epoch;
	conn->rejoin.peer = accept->receipt;
	release_held(conn);
}

/* An address that the connection has never used may be another host's. */
bool braid_rejoin_disowned(struct braid_cm_conn *conn)
{
	struct braid_error error;

	if (conn->paths.trying && conn->paths.trying != conn->paths.current) {
		conn->paths.trying = conn->paths.current;
		return false;
	}
	braid_error_format(&error, FI_ECONNRESET,
			   "%s has closed the connection, or has exited",
			   braid_cm_peer_text(conn).s);
	braid_cm_disconnect(conn, &error);
	return true;
}

/* The caller has given up, or the device is going. */
static void on_waiting_request(struct braid_cm_id *cm,
			       const struct rdma_cm_event *event)
{
	braid_cm_id_close(cm);
}

/* A call is only the winner's once it is out: resolving can take seconds. */
static bool wins_tie(const struct braid_cm_conn *conn, uint32_t serial)
{
	return conn->state < BRAID_CM_UP ||
	       (int32_t)(serial - conn->rejoin.peer_calls) <= 0 ||
	       (conn->active && conn->state == BRAID_CM_REJOINING &&
		conn->lanes[0]->state == BRAID_CM_LANE_CALLING);
}

void braid_rejoin_hear(struct braid_cm_conn *conn,
		       const struct rdma_cm_event *event,
		       const struct braid_cm_data *join)
{
	struct braid_rejoin *rejoin = &conn->rejoin;
	struct braid_error error;

	if (wins_tie(conn, join->epoch)) {
		braid_error_format(&error, FI_EALREADY,
				   "lane 0 is being made by another call");
		braid_turn_away(event->id, BRAID_REJECT_CROSSED, &error);
		return;
	}
	/* A QP that has called does not answer: see braid_cm_lane_change_qp().
	 */
	if (conn->lanes[0] && conn->lanes[0]->state >= BRAID_CM_LANE_CALLING) {
		braid_error_format(&error, FI_ECONNABORTED,
				   join->receipt.timed_out
					   ? "the peer's lane 0 has timed out"
					   : "the peer's lane 0 has failed");
		braid_rejoin_suspend(conn, &error);
	}

	rejoin->peer_calls = join->epoch;
	rejoin->peer = join->receipt;
	rejoin->asked = event->param.conn;
	braid_cm_id_close(&rejoin->request);
	braid_cm_id_adopt(&rejoin->request, event->id, on_waiting_request);
	if (conn->state == BRAID_CM_REJOINING)
		answer(conn);
}

void braid_rejoin_up(struct braid_cm_conn *conn)
{
	unsigned long long ms = braid_cm_end_suspension(conn);

	braid_cm_fire(conn, BRAID_CM_RESUME);
	braid_timer_stop(&conn->timer);
	braid_timer_stop(&conn->lanes[0]->timer);
	braid_paths_settle(conn);
	conn->ep->faults.resumes++;
	braid_warn(
		"the connection with %s has resumed after a suspension of %llu ms: %s",
		braid_cm_peer_text(conn).s, ms, braid_error_text(&conn->error));
	hurry_worker(conn);
}
