/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls that an RDM endpoint hears.  The control thread accepts them, so a
 * peer is served whether or not the application makes progress.
 *
 * When two endpoints call each other at once, the call of the one with the
 * greater address wins, and the other accepts it into the connection that it
 * had begun, with its queued operations.  iWARP cannot withdraw a call, so
 * there the winner calls again until the loser has had its refusal.
 */
#include "cm/reject.h"
#include "rdm/extra.h"

/* Whether the existing connection stays, and the peer's call is refused. */
static bool wins_tie(const struct braid_rdm_conn *conn,
		     const struct braid_rdm_cm_data *caller)
{
	union braid_addr own =
		braid_via_addr(conn->rdm, conn->control.via)->addr;

	braid_addr_set_port(&own, braid_addr_port(&conn->rdm->addr));
	if (conn->base.cm.state == BRAID_CM_DIALING)
		return braid_addr_compare(&own, &conn->control.peer) > 0;

	/*
	 * A call that the peer gave up when it accepted ours can come late. One
	 * that we are still answering comes again if the answer was lost.
	 */
	return conn->base.cm.state > BRAID_CM_AWAITING &&
	       caller->incarnation == conn->control.remote.incarnation &&
	       (int32_t)(caller->serial - conn->control.remote.serial) <
		       !conn->control.answering;
}

/* A peer takes two addresses of this endpoint for two endpoints. */
static bool calls_second_address(const struct braid_rdm_conn *conn,
				 const struct braid_rdm_call *call)
{
	return conn && conn->control.via != call->via &&
	       (conn->base.cm.state <= BRAID_CM_AWAITING ||
		conn->control.dialing ||
		conn->control.remote.incarnation == call->caller.incarnation);
}

/* NULL, with the reason for a refusal, if the call gets no connection. */
static struct braid_rdm_conn *conn_for(struct braid_rdm_ep *rdm,
				       const struct braid_rdm_call *call,
				       unsigned int context,
				       enum braid_reject_reason *reason,
				       struct braid_error *error)
{
	const union braid_addr *peer = &call->peer;
	struct braid_rdm_conn *conn = braid_rdm_conn_find(rdm, peer);
	bool apart = braid_rdm_is_self(rdm, peer) ||
		     calls_second_address(conn, call);

	if (apart)
		conn = NULL;
	*reason = BRAID_REJECT_BUSY;
	if (conn && conn->base.cm.state <= BRAID_CM_AWAITING &&
	    braid_rdm_check_context(conn, context, error)) {
		braid_cm_disconnect(&conn->base.cm, error);
		conn = NULL;
	}
	if (conn && wins_tie(conn, &call->caller)) {
		*reason = BRAID_REJECT_CROSSED;
		braid_error_format(error, FI_EALREADY,
				   "another call is making the connection");
		return NULL;
	}
	if (conn && rdm->ep.device->iwarp &&
	    conn->base.cm.state == BRAID_CM_DIALING &&
	    conn->base.cm.lanes[0]->state == BRAID_CM_LANE_CALLING) {
		*reason = BRAID_REJECT_AGAIN;
		braid_error_format(error, FI_EAGAIN,
				   "its own call has not been answered yet");
		return NULL;
	}
	if (conn && conn->base.cm.state <= BRAID_CM_AWAITING)
		return conn;
	if (rdm->answering >= BRAID_MOST_ANSWERING) {
		braid_error_format(error, FI_EBUSY,
				   "%zu connections are half made",
				   rdm->answering);
		return NULL;
	}
	if (conn) {
		braid_error_format(error, FI_ECONNRESET,
				   "%s has connected anew",
				   braid_addr_text(peer).s);
		braid_cm_disconnect(&conn->base.cm, error);
	}
	return braid_rdm_conn_create(rdm, peer, apart, error);
}

void braid_rdm_answer(struct braid_limit *limit, struct braid_rdm_call *call)
{
	struct braid_rdm_ep *rdm =
		container_of(limit, struct braid_rdm_ep, limit);
	uint8_t bytes[BRAID_RDM_CM_DATA_SIZE];
	enum braid_reject_reason reason;
	struct braid_error error;
	unsigned int context = braid_rdm_context(&call->cm_data);
	struct braid_rdm_conn *conn =
		conn_for(rdm, call, context, &reason, &error);

	if (!conn) {
		braid_turn_away(call->request.id, reason, &error);
		call->request.id = NULL;
		return;
	}
	if (!braid_list_linked(&conn->control.fresh))
		braid_list_add(&rdm->fresh, &conn->control.fresh);
	conn->control.remote = call->caller;
	conn->control.context = context;
	conn->control.via = call->via;
	conn->control.answering = true;
	rdm->answering++;
	braid_rdm_cm_data_encode(&rdm->local, bytes);
	braid_cm_accept(&conn->base.cm, &call->request, &call->asked,
			&call->cm_data, bytes, sizeof(bytes));
}

/* The limit does not hold a call that takes the place of a connection. */
static void hear(struct braid_rdm_ep *rdm, uint16_t via,
		 const struct rdma_cm_event *event)
{
	struct braid_rdm_call call = { .asked = event->param.conn,
				       .peer = braid_cm_id_peer(event->id),
				       .via = via };
	struct braid_error error;

	if (!braid_request_read(event, BRAID_CM_DATA_RDM, &call.cm_data))
		return;
	if (!braid_rdm_cm_data_decode(&call.caller, call.cm_data.data,
				      call.cm_data.data_len)) {
		braid_error_format(&error, EPROTO,
				   "the request does not name its endpoint");
		braid_turn_away(event->id, BRAID_REJECT_PROTOCOL, &error);
		return;
	}
	if (braid_cm_id_check(event->id, rdm->ep.device, &error)) {
		braid_turn_away(event->id, BRAID_REJECT_DOMAIN, &error);
		return;
	}
	braid_addr_set_port(&call.peer, call.caller.port);
	braid_cm_id_adopt(&call.request, event->id, NULL);
	if (braid_rdm_conn_find(rdm, &call.peer))
		braid_rdm_answer(&rdm->limit, &call);
	else
		braid_limit_queue(&rdm->limit, &call);
}

void braid_rdm_listen(struct braid_cm_id *cm, const struct rdma_cm_event *event)
{
	struct braid_rdm_ep *rdm =
		container_of(cm, struct braid_rdm_ep, listener);

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		braid_async_lose(rdm->ep.device, "it is being removed");
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		hear(rdm, 0, event);
}

/* The endpoint's own listener hears of its device's removal. */
void braid_rdm_listen_extra(struct braid_cm_id *cm,
			    const struct rdma_cm_event *event)
{
	struct braid_extra *extra =
		container_of(cm, struct braid_extra, listener.cm);

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		braid_cm_spare_close(&extra->listener);
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		hear(extra->rdm, (uint16_t)(extra - extra->rdm->extras + 1),
		     event);
}
