/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Cancelling a send that no receive has matched.  Its RTS lets the peer read
 * the buffer, so the send ends only when the peer has dropped that RTS.  A peer
 * that does not answer in time loses its connection, which ends the access too.
 *
 * A send with no RTS is not taken back.  But its peer gets the same time to
 * read it, so that every cancelled send ends soon.
 */
#ifndef BRAID_RDM_CANCEL_H
#define BRAID_RDM_CANCEL_H

#include "rdm/rdm.h"

/* -FI_EOPNOTSUPP, logged, if the send's peer cannot be asked. */
int braid_cancel_send(struct braid_ep *ep, void *context);

/* Sends the requests that have waited for the connection to come up. */
void braid_cancels_send(struct braid_rdm_conn *conn);

/* For a connection that has closed. */
void braid_cancels_drop(struct braid_rdm_conn *conn);

void braid_cancel_hear(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet);

/* Once all connections have closed. */
void braid_cancels_close(struct braid_rdm_ep *rdm);

#endif
