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

#include "cm/lane.h"
#include "util/log.h"
#include "worker/bufpool.h"

struct braid_windows {
	struct braid_bufpool bufpool;
	struct ibv_qp *qp;
	bool unusable;
	struct braid_observer observer;
};

struct braid_window {
	void *next_free;
	struct braid_wr wr;
	struct braid_windows *windows;
	struct ibv_mw *mw;
	struct ibv_mr *mr;
	bool busy; /* a request is under way */

	/* Called when one has ended.  After a failure the window has no key. */
	void (*done)(struct braid_window *window, bool success);
	void *user;
};

void braid_windows_init(struct braid_windows *windows,
			struct braid_worker *worker);
void braid_windows_fini(struct braid_windows *windows);

/*
 * Starts to make a piece remotely readable; NULL if no window can.  `route` is
 * any that works.  The caller sets `done` and `user`.
 */
struct braid_window *braid_window_open(struct braid_windows *windows,
				       const struct braid_route *route,
				       struct ibv_mr *mr,
				       const struct braid_piece *piece);

/* Revokes the key of an idle window, which is busy until that is done. */
void braid_window_shut(struct braid_window *window);

/* Gives it back.  With `revoke`, a key that it may still have ends at once. */
void braid_window_put(struct braid_window *window, bool revoke);

#endif
