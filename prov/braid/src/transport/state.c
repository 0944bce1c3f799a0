/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The worker's states of a connection and its lanes, and why it failed. */
#include "transport/queue.h"
#include "transport/sizing.h"

/* A burst of faults can flush a sound request on a dozen lanes in a row. */
#define MOST_STRIKES 48

#define IN(state) BRAID_IN(BRAID_##state)
#define ROW(event, from, to) [BRAID_##event] = { #event, from, BRAID_##to }

/* clang-format off */
static const struct braid_transition conn_transitions[] = {
	ROW(CONN_UP,	 IN(CONN_CONNECTING),		      CONN_OPEN),
	ROW(CONN_SUSPEND, IN(CONN_CONNECTING) | IN(CONN_OPEN), CONN_SUSPENDED),
	ROW(CONN_RESUME, IN(CONN_SUSPENDED),		      CONN_OPEN),
	ROW(CONN_FAIL,	 IN(CONN_CONNECTING) | IN(CONN_OPEN) |
			 IN(CONN_SUSPENDED),		      CONN_FAILED),
	ROW(CONN_PURGE,	 IN(CONN_FAILED),		      CONN_PURGING),
	ROW(CONN_PURGED, IN(CONN_PURGING),		      CONN_CLOSED),
};

static const struct braid_transition lane_transitions[] = {
	ROW(LANE_FAIL,	     IN(LANE_ACTIVE),			LANE_FAILED),
	ROW(LANE_FENCE,	     IN(LANE_ACTIVE) | IN(LANE_FAILED),	LANE_FENCING),
	ROW(LANE_FENCE_DONE, IN(LANE_FENCING),			LANE_FENCED),
};
/* clang-format on */

void braid_conn_fire(struct braid_conn *conn, enum braid_conn_event event)
{
	conn->state =
		braid_fsm_take(&conn_transitions[event], conn->state, conn);
	conn->waits &= ~BRAID_WAIT_OPEN;
	if (!braid_conn_is_open(conn))
		conn->waits |= BRAID_WAIT_OPEN;
}

void braid_lane_fire(struct braid_lane *lane, enum braid_lane_event event)
{
	if (braid_fsm_allows(&lane_transitions[event], lane->state))
		lane->state = braid_fsm_take(&lane_transitions[event],
					     lane->state, lane);
}

struct braid_lane *braid_lane_adopt(struct braid_conn *conn,
				    struct braid_cm_lane *cm)
{
	struct braid_lane *lane = container_of(cm, struct braid_lane, cm);

	cm->adopted = true;
	lane->conn = conn;
	lane->qp = cm->qp;
	lane->mtu_shift = cm->mtu_shift;
	lane->window = (ssize_t)braid_sizing_window(conn);
	lane->rtr_due = conn->cm.rtr && cm->called;
	braid_list_init(&lane->busy);
	braid_list_init(&lane->lost);
	return conn->lanes[cm->index] = lane;
}

bool braid_lane_has_left_srq(const struct braid_lane *lane)
{
	return !lane->qp->srq || lane->cm.left_srq || !lane->cm.mtu_shift ||
	       braid_now_ms() > lane->cm.stopped_ms + BRAID_MAYBE_NEVER_MS;
}

void braid_conn_set_failed(struct braid_conn *conn,
			   const struct braid_error *error)
{
	if (braid_conn_has_failed(conn))
		return;
	braid_conn_fire(conn, BRAID_CONN_FAIL);
	conn->fault = *error;
	braid_task_post(conn->ep->worker, &conn->cm.task);
}

static bool port_is_down(const struct braid_conn *conn)
{
	struct ibv_port_attr attr;

	return conn->ordered->port &&
	       !ibv_query_port(conn->ep->device->context, conn->ordered->port,
			       &attr) &&
	       attr.state != IBV_PORT_ACTIVE;
}

static void describe_failure(const struct braid_conn *conn,
			     enum ibv_wc_status status, bool receive,
			     struct braid_error *error)
{
	const char *device = conn->ep->device->id.name;

	if (status == IBV_WC_WR_FLUSH_ERR)
		braid_error_format(
			error, FI_ECONNABORTED,
			"%s stopped the queue pair and gave no reason, as it does after a bad request from the peer",
			device);
	else
		braid_wc_error(error, device, status, receive);
	if (!braid_blames_request(status) && port_is_down(conn))
		braid_error_format(error, error->code,
				   "the link of port %u of %s is down",
				   conn->ordered->port, device);
}

/* A receive can fail before the worker has heard that the connection is up. */
static bool resumes(const struct braid_conn *conn)
{
	bool both;

	braid_control_lock();
	both = conn->cm.resumes;
	braid_control_unlock();
	return both;
}

static bool survives(const struct braid_lane *lane, enum ibv_wc_status status,
		     bool alone)
{
	if (braid_blames_request(status))
		return alone && resumes(lane->conn);
	return lane != lane->conn->ordered || !braid_lane_is_active(lane) ||
	       resumes(lane->conn);
}

bool braid_lane_fail(struct braid_lane *lane, enum ibv_wc_status status,
		     bool receive, bool alone)
{
	struct braid_conn *conn = lane->conn;
	struct braid_error error;

	if (braid_conn_has_failed(conn))
		return false;
	if (!survives(lane, status, alone)) {
		describe_failure(conn, status, receive, &error);
		conn->blames_request = braid_blames_request(status);
		braid_conn_set_failed(conn, &error);
		return false;
	}
	if (!braid_lane_is_active(lane))
		return true;

	braid_lane_fire(lane, BRAID_LANE_FAIL);
	braid_task_post(conn->ep->worker, &conn->cm.task);
	lane->status = status;
	if (lane == conn->ordered) {
		describe_failure(conn, status, receive, &conn->fault);
		if (conn->state != BRAID_CONN_SUSPENDED)
			braid_conn_fire(conn, BRAID_CONN_SUSPEND);
	} else if (status == IBV_WC_RETRY_EXC_ERR) {
		/* The ordered lane may be on the same dead path, and idle. */
		braid_conn_schedule(conn, BRAID_WAIT_PROBE);
	}
	return true;
}

/* The answer to a request that fetches can fail here after later ones ran. */
void braid_lane_doubt(struct braid_lane *lane, uint64_t seq, uint64_t psn,
		      enum ibv_wc_status status, bool fetches)
{
	struct braid_conn *conn = lane->conn;
	bool remote = status == IBV_WC_REM_ACCESS_ERR ||
		      status == IBV_WC_REM_INV_REQ_ERR ||
		      status == IBV_WC_REM_OP_ERR;
	bool local =
		status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_LEN_ERR;

	lane->errors += status != IBV_WC_WR_FLUSH_ERR;
	lane->doubted = true;
	if (lane != conn->ordered)
		return;
	if (!conn->doubt.refused && (remote || (local && !fetches)))
		conn->doubt.refused = seq;
	if (conn->doubt.first)
		return;
	conn->doubt.first = seq;
	conn->doubt.first_psn = psn;
	if (seq > conn->doubt.settled + 1)
		conn->fruitless = 0;
	else if (status == IBV_WC_RETRY_EXC_ERR)
		conn->fruitless++;
}

enum ibv_wc_status braid_lane_blame(const struct braid_lane *lane,
				    enum ibv_wc_status status, uint8_t *strikes)
{
	if (status != IBV_WC_WR_FLUSH_ERR || lane->doubted ||
	    !(lane->conn->ep->device->quirks & BRAID_QUIRK_HIDES_BAD_KEYS) ||
	    braid_conn_has_failed(lane->conn) || ++*strikes < MOST_STRIKES)
		return status;
	return IBV_WC_LOC_PROT_ERR;
}

void braid_conn_refused(struct braid_conn *conn, const struct ibv_send_wr *bad,
			int code)
{
	struct braid_error error;

	for (; bad; bad = bad->next) {
		struct braid_op *op = container_of(braid_ptr(bad->wr_id),
						   struct braid_op, wr);

		braid_op_doubt(op);
		op->status = IBV_WC_WR_FLUSH_ERR;
	}
	/* siw's doorbell returns -1, where other drivers return the errno. */
	code = code == -1 ? errno : code;
	braid_error_format(&error, code, "%s refused a request: %s",
			   conn->ep->device->id.name,
			   fi_strerror(-braid_negate(code)));
	braid_conn_set_failed(conn, &error);
}

void braid_conn_work_error(const struct braid_conn *conn,
			   enum ibv_wc_status status, bool receive,
			   struct braid_error *error)
{
	/* Before the purge, only refused work has an error. */
	bool moved = conn->state >= BRAID_CONN_PURGING &&
		     conn->cm.error.code == FI_EDOMAIN;
	bool timed_out = status == IBV_WC_RETRY_EXC_ERR;

	if (!moved && timed_out && conn->cm.error.code == FI_ETIMEDOUT)
		*error = conn->cm.error;
	else if (!moved && status != IBV_WC_SUCCESS &&
		 status != IBV_WC_WR_FLUSH_ERR)
		braid_wc_error(error, conn->ep->device->id.name, status,
			       receive);
	else if (!moved && conn->blames_request)
		braid_error_format(
			error, FI_ECANCELED,
			"the connection ended: another operation on it has failed (%s)",
			fi_strerror(conn->fault.code));
	else if (conn->ops->user_receives)
		braid_error_format(error, FI_ECANCELED,
				   "the connection ended: %.200s",
				   braid_error_text(&conn->cm.error));
	else
		braid_error_format(error, conn->cm.error.code, "%s",
				   braid_error_text(&conn->cm.error));
}
