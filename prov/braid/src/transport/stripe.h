/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Striped READs and WRITEs.  Each lane holds a few stripes and gets the next
 * when one completes, so a slow lane carries less and does not set the pace.  A
 * write is done when a flush has followed it on every lane that it used.
 */
#ifndef BRAID_TRANSPORT_STRIPE_H
#define BRAID_TRANSPORT_STRIPE_H

#include "transport/ctrl.h"

/* The caller has set the public members.  An empty one is done at once. */
void braid_striped_start(struct braid_conn *conn,
			 struct braid_striped *striped);

/*
 * Starts a transfer that must follow all before the ordered lane's latest
 * flush.  Until that has completed, only the transfer's lead goes, on the
 * ordered lane, where the device keeps the order.
 */
void braid_striped_follow(struct braid_conn *conn,
			  struct braid_striped *striped);

/* Starts a READ that keeps no order with the connection's operations. */
static inline void braid_conn_pull(struct braid_conn *conn,
				   struct braid_striped *striped)
{
	striped->write = false;
	braid_conn_schedule(conn, 0);
	braid_striped_start(conn, striped);
}

/* Gives stripes to the lanes that have room. */
void braid_striped_schedule(struct braid_conn *conn);

/* A lane is drained: what it has lost goes again, so it must be fenced by then.
 */
void braid_striped_recover(struct braid_lane *lane);

/* Before a replay.  Those whose barrier was lost wait to be given another. */
void braid_striped_resume(struct braid_conn *conn);

/* Fails them all, once the connection's QPs are destroyed. */
void braid_striped_cancel_all(struct braid_conn *conn);

#endif
