/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The worker's states of a connection and its lanes, and why it failed. */
#include "transport/conn.h"

#define IN(state) BRAID_IN(BRAID_##state)
#define ROW(event, from, to) [BRAID_##event] = { #event, from, BRAID_##to }

/* clang-format off */
static const struct braid_transition conn_transitions[] = {
	ROW(CONN_UP,	 IN(CONN_CONNECTING),		      CONN_OPEN),
	ROW(CONN_FAIL,	 IN(CONN_CONNECTING) | IN(CONN_OPEN), CONN_FAILED),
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

/* A flush or a time-out says nothing of the request that got it. */
static bool is_of_the_path(enum ibv_wc_status status)
{
	return status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_RETRY_EXC_ERR;
}

void braid_conn_fail_wc(struct braid_conn *conn, enum ibv_wc_status status,
			bool receive)
{
	const char *device = conn->ep->device->id.name;
	struct braid_error error;

	if (braid_conn_has_failed(conn))
		return;
	if (status == IBV_WC_WR_FLUSH_ERR)
		braid_error_format(
			&error, FI_ECONNABORTED,
			"%s stopped the queue pair and gave no reason, as it does after a bad request from the peer",
			device);
	else
		braid_wc_error(&error, device, status, receive);
	if (is_of_the_path(status) && port_is_down(conn))
		braid_error_format(&error, error.code,
				   "the link of port %u of %s is down",
				   conn->ordered->port, device);
	conn->blames_request = !is_of_the_path(status);
	braid_conn_set_failed(conn, &error);
}

void braid_conn_refused(struct braid_conn *conn, const struct ibv_send_wr *bad,
			int code)
{
	struct braid_error error;

	for (; bad; bad = bad->next)
		container_of(braid_ptr(bad->wr_id), struct braid_op, wr)
			->status = IBV_WC_WR_FLUSH_ERR;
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
	bool moved = conn->cm.error.code == FI_EDOMAIN;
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
