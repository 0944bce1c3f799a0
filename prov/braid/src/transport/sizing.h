/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which transfers are striped, and in what pieces.  The sizes follow from
 * FI_BRAID_STRIPE_MIN and the port's speed; "scripts/bench model" shows their
 * effect.
 */
#ifndef BRAID_TRANSPORT_SIZING_H
#define BRAID_TRANSPORT_SIZING_H

#include "transport/conn.h"

/*
 * A lane holds this many stripes, and short ones up to the second number until
 * they fill its window.  Its other control slots are for flushes and answers.
 */
#define BRAID_STRIPES_IN_FLIGHT 3
#define BRAID_SHORT_STRIPES_IN_FLIGHT (BRAID_CTRL_DEPTH - 4)

/* The bytes that keep the port busy while the host posts nothing. */
size_t braid_sizing_window(const struct braid_conn *conn);

/*
 * The length from which RMA and MSG sends are striped, never below
 * FI_BRAID_STRIPE_MIN.  Striping costs them, or what must follow them, a round
 * trip.  It costs an RDM rendezvous none, so that uses the parameter itself.
 */
size_t braid_sizing_threshold(const struct braid_conn *conn);

/*
 * The *lead* of a transfer: how much of it goes on the ordered lane while the
 * side lanes wait a round trip for a flush.
 */
size_t braid_sizing_lead(const struct braid_conn *conn, size_t len);

/* The length of a transfer's stripes after its lead, which may be 0. */
size_t braid_sizing_stripe(const struct braid_conn *conn, size_t len,
			   size_t lead);

#endif
