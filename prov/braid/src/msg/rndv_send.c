/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The sender's side of a rendezvous. */
#include "msg/msg.h"

#include "transport/sizing.h"
#include "util/params.h"

/* A send this many times the shortest striped one repays a registration. */
#define REPAYS_REGISTRATION 16

int braid_rndv_open(struct braid_conn *conn)
{
	const struct braid_device *device = conn->ep->device;
	struct braid_rndv *rndv = calloc(1, sizeof(*rndv));

	if (!rndv)
		return braid_refuse(FI_ENOMEM, "no memory for a mailbox");
	rndv->mr =
		braid_cache_register(device, &rndv->mailbox,
				     sizeof(rndv->mailbox), BRAID_PEER_ACCESS);
	if (!rndv->mr) {
		int ret = braid_device_refuse(device, "a mailbox");

		free(rndv);
		return ret;
	}
	rndv->conn = conn;
	conn->cm.local.features |= BRAID_FEATURE_MAILBOX;
	conn->cm.local.addr = (uintptr_t)&rndv->mailbox;
	conn->cm.local.key = rndv->mr->rkey;
	braid_msg_of_conn(conn)->rndv = rndv;
	return 0;
}

/* The count is cumulative, so a late or repeated one does no harm. */
static void take_ack(struct braid_rndv *rndv, uint64_t count)
{
	if (count > rndv->acked && count <= rndv->announced)
		rndv->acked = count;
}

static bool ack_received(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_rndv *rndv = braid_msg_of_conn(ctrl->lane->conn)->rndv;

	if (wc->status == IBV_WC_SUCCESS && wc->wc_flags & IBV_WC_WITH_IMM)
		take_ack(rndv, rndv->acked + (uint32_t)(be32toh(wc->imm_data) -
							(uint32_t)rndv->acked));
	return false;
}

/* Each side lane gets one for each slot, so that no acknowledgement waits. */
static bool post_ack_receives(struct braid_conn *conn)
{
	static const struct braid_ctrl_kind kind = { true, ack_received };

	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		while (lane != conn->ordered && braid_lane_is_active(lane) &&
		       braid_conn_is_open(conn) &&
		       lane->receives < BRAID_MAILBOX_SLOTS) {
			struct braid_ctrl *ctrl = braid_ctrl_get(lane, &kind);

			if (!ctrl)
				return false;
			braid_ctrl_post_receive(ctrl);
		}
	}
	return true;
}

/* Whether both ends have a mailbox, and a side lane makes it worth using. */
static bool is_possible(struct braid_rndv *rndv)
{
	if (!rndv ||
	    !(rndv->conn->cm.remote.features & BRAID_FEATURE_MAILBOX) ||
	    braid_conn_active_lanes(rndv->conn) == 1)
		return false;
	rndv->takes_acks |= post_ack_receives(rndv->conn);
	return rndv->takes_acks;
}

bool braid_rndv_can_announce(struct braid_conn *conn)
{
	struct braid_rndv *rndv = braid_msg_of_conn(conn)->rndv;

	return is_possible(rndv) &&
	       rndv->announced - rndv->completed < BRAID_MAILBOX_SLOTS;
}

static bool repays_registration(const struct braid_op *op)
{
	return op->striped.len / REPAYS_REGISTRATION >=
	       braid_sizing_threshold(op->conn);
}

/*
 * Whether a send is long enough to gain more than its RTS and key will cost.
 * Device memory has no key for one transfer.
 */
static bool pays(const struct braid_op *op)
{
	bool windows = !op->conn->ep->worker->windows->unusable;

	if (op->striped.len < braid_sizing_threshold(op->conn) ||
	    op->flags & BRAID_ON_DEVICE)
		return false;
	for (size_t i = 0; i < op->striped.local.count; i++)
		windows &= op->regions[i] != NULL;
	return windows || repays_registration(op);
}

static struct braid_rndv_send *send_at(struct braid_rndv *rndv, uint64_t count)
{
	return &rndv->sends[count % BRAID_MAILBOX_SLOTS];
}

static bool is_busy(const struct braid_rndv_send *send)
{
	for (size_t i = 0; i < BRAID_IOV_LIMIT; i++)
		if (send->windows[i] && send->windows[i]->busy)
			return true;
	return false;
}

bool braid_rndv_is_busy(struct braid_conn *conn)
{
	const struct braid_rndv *rndv = braid_msg_of_conn(conn)->rndv;

	for (size_t i = 0; rndv && i < BRAID_MAILBOX_SLOTS; i++)
		if (is_busy(&rndv->sends[i]))
			return true;
	return false;
}

enum braid_op_stage braid_rndv_start_send(struct braid_conn *conn,
					  struct braid_op *op)
{
	struct braid_rndv *rndv = braid_msg_of_conn(conn)->rndv;
	struct braid_rndv_send *send;

	if (op->striped.len < braid_params.stripe_min || !pays(op) ||
	    !is_possible(rndv))
		return BRAID_OP_READY;
	if (!braid_rndv_can_announce(conn))
		return BRAID_OP_WAITING;

	send = send_at(rndv, rndv->announced);
	for (size_t i = 0; i < op->striped.local.count; i++)
		if (op->regions[i])
			send->windows[i] =
				braid_window_open(conn, op->regions[i],
						  &op->striped.local.pieces[i]);
	send->op = op;
	op->waits++;
	conn->pulled_sends++;
	return BRAID_OP_ANNOUNCING;
}

/* With `revoked`, the windows are known to have no keys any more. */
static void drop_keys(struct braid_rndv_send *send, bool revoked)
{
	for (size_t i = 0; i < BRAID_IOV_LIMIT; i++) {
		if (send->regions[i])
			ibv_dereg_mr(send->regions[i]);
		if (send->windows[i])
			braid_window_put(send->windows[i], !revoked);
	}
	*send = (struct braid_rndv_send){ 0 };
}

static void end_send(struct braid_rndv_send *send, bool revoked)
{
	if (!send->op)
		return;
	send->op->waits--;
	send->op->conn->pulled_sends--;
	drop_keys(send, revoked);
}

/* Where a window has failed or cannot be had, a registration does the same. */
static bool register_rest(struct braid_rndv_send *send)
{
	const struct braid_device *device = send->op->conn->ep->device;
	const struct braid_span *source = &send->op->striped.local;

	for (size_t i = 0; i < source->count; i++) {
		if (send->regions[i] ||
		    (send->windows[i] && send->windows[i]->mw))
			continue;
		if (!repays_registration(send->op))
			return false;
		send->regions[i] = braid_cache_register(
			device, braid_ptr(source->pieces[i].addr),
			source->pieces[i].len, IBV_ACCESS_REMOTE_READ);
		if (!send->regions[i]) {
			braid_device_refuse(
				device,
				"a key for a large send, which takes one lane instead,");
			return false;
		}
	}
	return true;
}

/* The operation keeps its RTS, and the place of that in the mailbox. */
static bool post_rts(struct braid_ctrl *ctrl, const struct braid_op *op)
{
	if (ctrl)
		braid_ctrl_post_write(
			ctrl,
			(struct ibv_sge){ (uintptr_t)op->data,
					  sizeof(struct braid_wire_rts),
					  op->lkey },
			op->slot_offset);
	return ctrl != NULL;
}

/* A send that turns out to get no key goes whole after all. */
bool braid_rndv_announce(struct braid_conn *conn, struct braid_op *op)
{
	struct braid_rndv *rndv = braid_msg_of_conn(conn)->rndv;
	static const struct braid_ctrl_kind kind = { false, NULL };
	size_t slot = rndv->announced % BRAID_MAILBOX_SLOTS;
	struct braid_rndv_send *send = &rndv->sends[slot];
	const struct braid_span *source = &op->striped.local;
	struct braid_msg_rts rts = { .number = conn->empty_requests + 1,
				     .len = op->striped.len };
	struct braid_ctrl *ctrl;

	if (op->flags & BRAID_OP_ANNOUNCED)
		return post_rts(braid_ctrl_get(conn->ordered, &kind), op);
	if (is_busy(send))
		return false;
	if (send->op && !register_rest(send)) {
		end_send(send, false);
		conn->compound -= braid_op_is_compound(op);
		op->bare = false;
		op->flushes = true;
		conn->compound += braid_op_is_compound(op);
		conn->flushing++;
		return true;
	}
	ctrl = braid_ctrl_get(conn->ordered, &kind);
	if (!ctrl)
		return false;

	for (size_t i = 0; send->op && i < source->count; i++)
		braid_span_add(&rts.source, source->pieces[i].addr,
			       source->pieces[i].len,
			       send->regions[i] ? send->regions[i]->rkey
						: send->windows[i]->mw->rkey);
	braid_msg_rts_encode(&rts, (struct braid_wire_rts *)op->data);
	op->slot_offset = (uint32_t)(offsetof(struct braid_mailbox, slots) +
				     slot * sizeof(struct braid_wire_rts));
	rndv->announced++;
	return post_rts(ctrl, op);
}

/* A send completes only when the peer can no longer read its buffer. */
void braid_rndv_progress(struct braid_conn *conn)
{
	struct braid_rndv *rndv = braid_msg_of_conn(conn)->rndv;

	if (!rndv)
		return;
	braid_rndv_acknowledge(rndv);

	take_ack(rndv, le64toh(__atomic_load_n(&rndv->mailbox.acked,
					       __ATOMIC_ACQUIRE)));
	for (; rndv->revoked < rndv->acked; rndv->revoked++)
		for (size_t i = 0; i < BRAID_IOV_LIMIT; i++)
			if (send_at(rndv, rndv->revoked)->windows[i])
				braid_window_revoke(send_at(rndv, rndv->revoked)
							    ->windows[i]);
	while (rndv->completed < rndv->revoked &&
	       !is_busy(send_at(rndv, rndv->completed)))
		end_send(send_at(rndv, rndv->completed++), true);
	if (!rndv->takes_acks || !braid_conn_is_open(conn))
		return;

	/* An old acknowledgement on a new lane must not stall it. */
	post_ack_receives(conn);

	/* Without a side lane, the acknowledgement is a silent WRITE. */
	if (rndv->completed != rndv->announced &&
	    braid_conn_active_lanes(conn) == 1)
		braid_conn_retry(conn);
}

void braid_rndv_close(struct braid_conn *conn)
{
	struct braid_rndv *rndv = braid_msg_of_conn(conn)->rndv;

	if (!rndv)
		return;
	braid_msg_of_conn(conn)->rndv = NULL;
	take_ack(rndv, le64toh(rndv->mailbox.acked));
	while (rndv->completed < rndv->acked)
		end_send(send_at(rndv, rndv->completed++), false);
	for (size_t i = 0; i < BRAID_MAILBOX_SLOTS; i++)
		drop_keys(&rndv->sends[i], false);
	ibv_dereg_mr(rndv->mr);
	free(rndv);
}
