/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening a connection, following its control thread, and purging it. */
#ifndef BRAID_TRANSPORT_LIFE_H
#define BRAID_TRANSPORT_LIFE_H

#include "transport/queue.h"
#include "transport/timers.h"

/* Why a device can have no connections; NULL if it can. */
const char *braid_conn_lacks(const struct braid_device *device);

/* Any thread, once the worker has a transport.  `size` is the queue's. */
void braid_conn_init(struct braid_conn *conn, const struct braid_conn_ops *ops,
		     struct braid_ep *ep, size_t size);
/* Follows an endpoint that has moved, before the connection is opened. */
void braid_conn_take_transport(struct braid_conn *conn);

/*
 * Makes lane 0, which takes receives from `srq` or holds `receives` itself.
 * Needs the control lock, and the worker too if that knows the connection
 * already.
 */
int braid_conn_open(struct braid_conn *conn, struct ibv_srq *srq,
		    size_t receives, struct braid_error *error);

/* The rest are the worker's, without the control lock. */

/* Adopts the control thread's changes.  False if the connection has failed. */
bool braid_conn_sync(struct braid_conn *conn);

/* Disconnects, and completes all work.  Polls; harmless a second time. */
void braid_conn_purge(struct braid_conn *conn);

/* Whether an inject is not known to have arrived.  If so, it is reaped. */
bool braid_conn_holds_inject(struct braid_conn *conn);

/* Adds the figures of the lanes that have had this index. */
void braid_conn_stats(const struct braid_conn *conn, unsigned int index,
		      struct fi_braid_lane_stats *stats);

#endif
