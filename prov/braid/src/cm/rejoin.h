/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Replacing lane 0.  Its loss suspends the connection.  The worker drains the
 * lane, writes a *receipt* for what had arrived, and makes a new lane.  Either
 * end then calls the other, and the call and its acceptance carry the receipts.
 * Of two calls at once, that of the connection's first caller wins.
 *
 * The peer takes the disconnection of a lane 0 that it is using as the end of
 * the connection.  So a lost one is *held*, stopped but connected, until a call
 * or an acceptance shows that the peer has given it up too.  Its QP stays as
 * long: the peer's CM would disconnect it if another call had its number.
 *
 * Call all of these with the control lock.
 */
#ifndef BRAID_CM_REJOIN_H
#define BRAID_CM_REJOIN_H

#include "cm/conn.h"

/* Gives up lane 0: one that was up, or one that was being connected. */
void braid_rejoin_suspend(struct braid_cm_conn *conn,
			  const struct braid_error *error);

/* The worker has added a new lane 0 to a suspended connection. */
void braid_rejoin_start(struct braid_cm_conn *conn,
			const struct braid_receipt *receipt);

/* The caller's steps. */
void braid_rejoin_dial(struct braid_cm_conn *conn);
struct braid_cm_data braid_rejoin_request(const struct braid_cm_lane *lane);
void braid_rejoin_accepted(struct braid_cm_conn *conn,
			   const struct braid_cm_data *accept);
/* Nobody knows the connection.  Ends it and returns true if that is final. */
bool braid_rejoin_disowned(struct braid_cm_conn *conn);

/* The peer is calling. */
void braid_rejoin_hear(struct braid_cm_conn *conn,
		       const struct rdma_cm_event *event,
		       const struct braid_cm_data *join);

/* The new lane is up; the worker may read conn->rejoin.peer while it is. */
void braid_rejoin_up(struct braid_cm_conn *conn);

#endif
