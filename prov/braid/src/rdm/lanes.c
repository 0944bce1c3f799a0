/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks for side lanes, and gives them up when they are idle. */
#include "rdm/lanes.h"

#include "rdm/tx.h"
#include "transport/credit.h"

void braid_lanes_use(struct braid_rdm_conn *conn)
{
	struct braid_rdm_ep *rdm = conn->rdm;

	conn->used_lanes = true;
	conn->narrowing &= conn->base.width > 1;
	if (braid_list_linked(&conn->wide))
		return;
	if (braid_list_empty(&rdm->wide))
		braid_alarm_set(&rdm->review, braid_params.timeout_ms);
	braid_list_add(&rdm->wide, &conn->wide);
	braid_control_lock();
	braid_cm_widen(&conn->base.cm);
	braid_control_unlock();
}

static bool is_striping(const struct braid_rdm_conn *conn)
{
	return !braid_list_empty(&conn->base.striped_ops) ||
	       !braid_conn_is_open(&conn->base);
}

/* Unread packets would use up the credit that a passive target's RMA needs. */
static void give_up(struct braid_rdm_conn *conn)
{
	braid_list_del(&conn->wide);
	if (!braid_conn_has_credits(&conn->base) || conn->base.width == 1)
		return;
	braid_control_lock();
	conn->base.cm.wide = false;
	braid_control_unlock();
	if (!conn->narrowing)
		braid_packet_send(conn, &(struct braid_packet){
						.type = BRAID_PACKET_NARROW });
	conn->narrowing = true;
}

static void review(struct braid_task *task)
{
	struct braid_rdm_ep *rdm =
		container_of(task, struct braid_rdm_ep, review.task);

	braid_list_for_each_safe(pos, &rdm->wide) {
		struct braid_rdm_conn *conn =
			container_of(pos, struct braid_rdm_conn, wide);

		if (!conn->used_lanes && !is_striping(conn) && !conn->park &&
		    braid_list_empty(&conn->transfers))
			give_up(conn);
		conn->used_lanes = false;
	}
	if (!braid_list_empty(&rdm->wide))
		braid_alarm_set(&rdm->review, braid_params.timeout_ms);
}

void braid_lanes_narrow(struct braid_rdm_conn *conn,
			const struct braid_packet *packet)
{
	conn->narrowing = false;
	if (braid_list_linked(&conn->wide) ||
	    braid_conn_has_failed(&conn->base))
		return;
	if (is_striping(conn)) {
		braid_lanes_use(conn);
		return;
	}
	braid_control_lock();
	braid_cm_narrow(&conn->base.cm);
	braid_control_unlock();
}

void braid_lanes_init(struct braid_rdm_ep *rdm)
{
	braid_list_init(&rdm->wide);
	braid_alarm_init(&rdm->review, rdm->ep.worker, review);
}
