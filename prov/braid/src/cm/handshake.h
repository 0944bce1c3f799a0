/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Starting a connection, as its caller or its listener. */
#ifndef BRAID_CM_HANDSHAKE_H
#define BRAID_CM_HANDSHAKE_H

#include "cm/join.h"

/*
 * Any thread, on a zeroed connection.  The caller then initializes `task`, adds
 * its features to `local`, sets the address and key there, and adds lane 0.
 */
void braid_cm_init(struct braid_cm_conn *conn, const struct braid_cm_ops *ops,
		   struct braid_ep *ep, size_t lane_size);

/*
 * These two need the control lock, and report a failure through down().  The
 * first calls over the first path.
 */
void braid_cm_dial(struct braid_cm_conn *conn, const void *data, size_t len);

/*
 * Takes over `request`, whose device has been checked.  If the connection has
 * been calling, lane 0 gets another QP.
 */
void braid_cm_accept(struct braid_cm_conn *conn, struct braid_cm_id *request,
		     const struct rdma_conn_param *asked,
		     const struct braid_cm_data *remote, const void *data,
		     size_t len);

/* Without the lock, once the connection is down and its QPs are destroyed. */
void braid_cm_fini(struct braid_cm_conn *conn);

#endif
