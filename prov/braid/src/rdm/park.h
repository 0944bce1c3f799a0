/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Parking closes a connection that both ends agree is idle.  Only the peer's
 * record stays, and the next transfer from either end makes a new connection.
 * Nothing was in flight, so that needs no replay and keeps the order.
 *
 * One end asks.  The other agrees once it is idle, and from then on defers its
 * requests.  The first then closes the connection or, if it has had a request
 * meanwhile, declines.  So nobody waits for a peer that is making no progress:
 * the end that has asked answers from its own thread if need be.
 */
#ifndef BRAID_RDM_PARK_H
#define BRAID_RDM_PARK_H

#include "rdm/rdm.h"

/* Lists a connection that is up among those that the limit may choose. */
void braid_park_offer(struct braid_rdm_conn *conn);

/* Parks one of those as soon as both ends are idle, unless it is used first. */
void braid_park_want(struct braid_rdm_conn *conn);

/* For each of the application's requests.  Returns whether it must wait. */
bool braid_park_interrupt(struct braid_rdm_conn *conn);

void braid_park_progress(struct braid_rdm_conn *conn);
void braid_park_hear(struct braid_rdm_conn *conn,
		     const struct braid_packet *packet);

#endif
