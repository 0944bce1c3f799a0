/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * On iWARP the caller of a lane sends first (RFC 5044).  Its ready-to-receive
 * message (RTR) is a WRITE to a word that the answering end watches: there, the
 * lane is not up before it.
 */
#ifndef BRAID_CM_RTR_H
#define BRAID_CM_RTR_H

#include "transport/ctrl.h"

/* With the control lock, before the handshake, which gets the words' key. */
int braid_rtr_open(struct braid_conn *conn, struct braid_cm_data *cm_data,
		   struct braid_error *error);

/* Once the QPs are gone.  Harmless if there are no words. */
void braid_rtr_close(struct braid_conn *conn);

/*
 * With the control lock.  The first comes before a lane is answered.  The
 * second comes when it is established, and says whether it must wait; if so,
 * braid_conn_lane_up() follows.
 */
void braid_rtr_expect(struct braid_lane *lane);
bool braid_rtr_await(struct braid_lane *lane);

/* With the control lock, when the connection ends. */
void braid_rtr_stop(struct braid_conn *conn);

/* The worker's.  Posts an RTR on each lane that this end has newly called. */
void braid_rtr_send(struct braid_conn *conn);

#endif
