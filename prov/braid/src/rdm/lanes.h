/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The side lanes of an RDM connection come with its first large transfer, and
 * go when neither end has had one for FI_BRAID_TIMEOUT.  An end says so with a
 * NARROW packet, and the other closes them unless it still wants them.
 */
#ifndef BRAID_RDM_LANES_H
#define BRAID_RDM_LANES_H

#include "rdm/rdm.h"

void braid_lanes_init(struct braid_rdm_ep *rdm);

/* For each transfer that may be striped. */
void braid_lanes_use(struct braid_rdm_conn *conn);

/* The handler of NARROW. */
void braid_lanes_narrow(struct braid_rdm_conn *conn,
			const struct braid_packet *packet);

#endif
