/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files of the connection layer ask of each other. */
#ifndef BRAID_TRANSPORT_INTERNAL_H
#define BRAID_TRANSPORT_INTERNAL_H

#include "transport/conn.h"

/* setup.c, for lane.c.  These hold the control lock, and may free the lane. */
void braid_conn_call(struct braid_lane *lane, struct braid_cm_data *cm_data);
void braid_conn_lane_up(struct braid_lane *lane,
			const struct braid_cm_data *accept);
void braid_conn_lane_down(struct braid_lane *lane,
			  const struct braid_error *error, bool confirmed);
void braid_conn_crossed(struct braid_conn *conn);

/* rdma_cm has given up lane 0's call before the connection has. */
void braid_conn_redial(struct braid_conn *conn);
void braid_conn_take_turn(struct braid_conn *conn);

/* The address may have moved: checks the device rule again in a moment. */
void braid_conn_revalidate(struct braid_conn *conn);

void braid_conn_init_control(struct braid_conn *conn);

/*
 * pace.c.  The first ends in braid_conn_take_turn().  Call the second before
 * the state changes; it is harmless on a connection that has not joined.
 */
void braid_pace_join(struct braid_conn *conn);
void braid_pace_leave(struct braid_conn *conn);

/* join.c: side lanes, under the control lock. */
int braid_join_listen(struct braid_conn *conn, uint16_t *port,
		      struct braid_error *error);
void braid_join_publish(struct braid_conn *conn, uint64_t token);
void braid_join_dial(struct braid_conn *conn);
void braid_join_up(struct braid_lane *lane);
void braid_join_lose(struct braid_lane *lane, const struct braid_error *error,
		     bool confirmed);
void braid_join_end(struct braid_conn *conn);
void braid_join_reconnect(struct braid_timer *timer);
void braid_join_expired(struct braid_timer *timer);

/* ports.c: the other ports of the device, under the control lock. */
void braid_ports_offer(const struct braid_conn *conn,
		       struct braid_cm_data *accept);
void braid_ports_pair(struct braid_conn *conn,
		      const struct braid_cm_data *accept);
void braid_ports_changed(struct braid_conn *conn, uint8_t port, bool up);
uint16_t braid_migrate_choose(struct braid_conn *conn);
void braid_migrate_start(struct braid_lane *lane);
void braid_migrate_moved(struct braid_lane *lane, bool success);

/* The rest is the worker's.  queue.c: */
void braid_conn_pump(struct braid_conn *conn);
void braid_op_done(struct braid_wr *wr, const struct ibv_wc *wc);

/* Completes every operation of a connection that has been purged. */
void braid_conn_cancel_ops(struct braid_conn *conn);

/* stripe.c */
void braid_striped_start(struct braid_conn *conn,
			 struct braid_striped *striped);
void braid_striped_deal(struct braid_conn *conn);
void braid_striped_cancel_all(struct braid_conn *conn);

/* A side lane is stopped at both ends and has given all its control requests
 * back. */
void braid_striped_recover(struct braid_lane *lane);

/* Operations that lane 0 has been given, and of those the ones not reaped. */
static inline uint64_t braid_plain_posted(const struct braid_conn *conn)
{
	return conn->first.posted - conn->first.aside;
}

static inline uint64_t braid_plain_outstanding(const struct braid_conn *conn)
{
	return conn->first.posted - conn->first.reaped - conn->first.ctrls;
}

#endif
