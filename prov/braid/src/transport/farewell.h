/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * On iWARP only a flush tells that a send has arrived, and a peer that closes
 * as soon as it has the message may never answer that.  So an end that closes
 * first writes how many messages it has got: its *farewell*.
 */
#ifndef BRAID_TRANSPORT_FAREWELL_H
#define BRAID_TRANSPORT_FAREWELL_H

#include "transport/conn.h"

/* Call until it returns false, which it does at once on other transports. */
bool braid_farewell_is_due(struct braid_conn *conn);

/* For a drained connection: the sends that the peer has got need no flush. */
void braid_farewell_take(struct braid_conn *conn);

#endif
