/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Drains a lost ordered lane, replaces it, and opens the connection again. */
#include "transport/resume.h"

#include "cm/rejoin.h"
#include "device/qp.h"
#include "transport/replay.h"
#include "transport/stripe.h"
#include "transport/timers.h"
#include "util/params.h"

/* The event that ends the wait for shared receives must precede the poll. */
static bool drain(struct braid_conn *conn)
{
	struct braid_lane *lane = conn->ordered;
	bool left_srq = braid_lane_has_left_srq(lane);

	if (lane->reaped != lane->posted && !lane->marked)
		braid_ctrl_post_marker(lane);
	braid_worker_drain(conn->ep->worker);
	if (!conn->ops->drained || conn->ops->drained(conn))
		return left_srq && lane->reaped == lane->posted;

	/* Only this has Soft-RoCE flush receives that came after the stop. */
	braid_qp_stop(lane->qp);
	return false;
}

/* The counts are sums, so that a handshake which fails loses nothing. */
static struct braid_receipt write_receipt(struct braid_conn *conn)
{
	const struct braid_lane *lane = conn->ordered;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (!(conn->ep->device->quirks & BRAID_QUIRK_LIVE_PSN) ||
	    ibv_query_qp(lane->qp, &attr, IBV_QP_RQ_PSN, &init))
		conn->packets_unknown = true;
	else if (lane->cm.mtu_shift)
		conn->packets += attr.rq_psn - lane->cm.first_psn;
	return (struct braid_receipt){ .messages = conn->received,
				       .packets = conn->packets,
				       .refused = conn->doubt.refused != 0,
				       .has_packets = !conn->packets_unknown };
}

/* The new lane goes on with the numbers of the old. */
static void succeed(struct braid_lane *lane, const struct braid_lane *old)
{
	lane->posted = lane->reaped = old->posted;
	lane->ctrls_posted = old->ctrls_posted;
	lane->uncounted = old->uncounted;
	lane->messages = old->messages;
	lane->psn = old->psn;
	lane->bytes = old->bytes;
	lane->errors = old->errors;
	lane->port = old->port;
	lane->conn->ordered = lane;
}

static bool add_lane(struct braid_conn *conn)
{
	const struct braid_lane *old = conn->ordered;
	struct braid_cm_lane *lane = NULL;
	struct braid_error error;

	braid_control_lock();
	if (conn->cm.state == BRAID_CM_SUSPENDED) {
		lane = braid_cm_add_lane(&conn->cm, 0, old->qp->srq,
					 old->cm.cap, &error);
		if (lane)
			succeed(braid_lane_adopt(conn, lane), old);
		else
			braid_cm_disconnect(&conn->cm, &error);
	}
	braid_control_unlock();
	return lane != NULL;
}

/* The control thread frees a lane that it is still holding. */
static void renew(struct braid_conn *conn)
{
	struct braid_receipt receipt = write_receipt(conn);
	struct braid_lane *old = conn->ordered;

	if (!add_lane(conn))
		return;
	braid_striped_recover(old);
	conn->ops->renewed(conn, old);

	braid_control_lock();
	old->cm.adopted = false;
	if (old->cm.state == BRAID_CM_LANE_DEAD) {
		braid_cm_lane_close(&old->cm);
		free(old);
	}
	if (conn->cm.state == BRAID_CM_SUSPENDED)
		braid_rejoin_start(&conn->cm, &receipt);
	braid_control_unlock();
}

/* Handshakes get through some paths that lose all larger packets. */
static bool is_hopeless(struct braid_conn *conn)
{
	struct braid_error error;

	if (conn->fruitless * braid_params.lane_timeout_ms <=
	    braid_params.resume_ms + braid_params.lane_timeout_ms)
		return false;
	braid_error_format(
		&error, FI_ETIMEDOUT,
		"%u new lanes in a row have connected and then carried nothing; check the MTU along the path",
		conn->fruitless);
	braid_conn_set_failed(conn, &error);
	return true;
}

static void try_replay(struct braid_conn *conn)
{
	struct braid_lane *lane = conn->ordered;
	struct braid_receipt receipt;
	bool up;

	braid_control_lock();
	up = lane->cm.state == BRAID_CM_LANE_UP;
	receipt = conn->cm.rejoin.peer;
	lane->mtu_shift = lane->cm.mtu_shift;
	braid_control_unlock();
	if (up && braid_replay(conn, &receipt))
		braid_conn_fire(conn, BRAID_CONN_RESUME);
}

void braid_resume_step(struct braid_conn *conn)
{
	if (braid_lane_is_active(conn->ordered))
		try_replay(conn);
	else if (conn->ordered->state != BRAID_LANE_FENCING || !drain(conn))
		braid_conn_retry(conn);
	else if (!braid_conn_has_failed(conn) && !is_hopeless(conn))
		renew(conn);
}
