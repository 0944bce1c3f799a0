/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Memory windows: a key for a few bytes of a region, for as long as one send
 * lasts, at the price of a request where a registration costs a system call.
 *
 * They are bound on a QP of their own that never sends a packet.  On a lane a
 * binding would wait behind stalled sends, and Soft-RoCE fails one that stands
 * behind a request that it has to send again.
 */
#ifndef BRAID_MSG_WINDOW_H
#define BRAID_MSG_WINDOW_H

#include "transport/conn.h"

/* Those of one worker. */
struct braid_windows {
	struct braid_bufpool bufpool;
	unsigned int users;
	struct ibv_qp *qp;
	bool unusable;
	struct braid_observer observer;
};

struct braid_window {
	void *next_free;
	struct braid_wr wr;
	struct braid_windows *windows;
	struct ibv_mw *mw; /* NULL after a failure */
	struct ibv_mr *mr;
	bool busy; /* a request is under way */

	struct braid_conn *conn; /* to schedule; NULL once it is put back */
};

/* The first use makes worker->windows, and the last ends it. */
int braid_windows_get(struct braid_worker *worker);
void braid_windows_put(struct braid_worker *worker);

/* Starts to make a piece readable by the peer.  NULL if no window can. */
struct braid_window *braid_window_open(struct braid_conn *conn,
				       struct ibv_mr *mr,
				       const struct braid_piece *piece);

/* Revokes the key of an idle window, which is busy until that is done. */
void braid_window_revoke(struct braid_window *window);

/* Gives it back.  With `revoke`, a key that it may still have ends at once. */
void braid_window_put(struct braid_window *window, bool revoke);

#endif
