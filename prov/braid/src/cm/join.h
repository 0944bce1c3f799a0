/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Side lanes.  Either end may call one; of two calls at once, that of the end
 * that called lane 0 wins.  Call these with the control lock.
 *
 * A lost lane is *fenced* before its work is sent again.  Both ends stop their
 * QP before they disconnect, call or answer.  So the peer's disconnection, or a
 * new lane of that index coming up, proves that nothing stale can land.
 */
#ifndef BRAID_CM_JOIN_H
#define BRAID_CM_JOIN_H

#include "cm/conn.h"

/* Has the side lanes made, now or as soon as lane 0 is up. */
void braid_cm_widen(struct braid_cm_conn *conn);

/*
 * Gives a lane up, and may free it.  With `fenced`, the peer's QP is known to
 * have stopped.  Ends the connection if it cannot do without the lane.
 */
void braid_cm_lose_lane(struct braid_cm_lane *lane,
			const struct braid_error *error, bool fenced);

/* The same, for a lane whose QP has failed. */
void braid_cm_lose_qp(struct braid_cm_lane *lane,
		      const struct braid_error *error);

/* The rest is for cm/handshake.c. */
void braid_join_dial(struct braid_cm_conn *conn);
void braid_join_up(struct braid_cm_lane *lane);
struct braid_cm_data braid_join_request(const struct braid_cm_lane *lane);
void braid_join_on_request(struct braid_cm_id *listener,
			   const struct rdma_cm_event *event);
void braid_join_on_timeout(struct braid_timer *timer);
void braid_join_on_reconnect(struct braid_timer *timer);

#endif
