/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Receive rings, for a device with no shared receive queue and for iWARP: each
 * connection has buffers of its own, and grants its peer as many as it has.
 *
 * Between two such ends a ring starts with small buffers.  The peer uses those
 * up with GROW packets before its first large packet; all later ones are large.
 */
#ifndef BRAID_RDM_RING_H
#define BRAID_RDM_RING_H

#include "rdm/rx_pool.h"

#define BRAID_RING_FIRST 32 /* buffers; also the most small ones */
#define BRAID_RING_MOST 128

void braid_rings_open(struct braid_rdm_ep *rdm);

/* Posts buffers, if the connection is up, and grants them. */
void braid_ring_fill(struct braid_rdm_conn *conn);

/* The handler of GROW. */
void braid_ring_grow(struct braid_rdm_conn *conn,
		     const struct braid_packet *packet);

/* Takes back the buffers that a destroyed QP has not returned. */
void braid_ring_close(struct braid_rdm_conn *conn);

#endif
