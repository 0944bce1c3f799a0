/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A test whose sides are on two hosts, or in two threads.  They agree on names
 * and keep in step over a stream socket.
 */
#ifndef FX_REMOTE_H
#define FX_REMOTE_H

#include "transfer.h"

struct fx_remote {
	int fd;
	bool first; /* true on exactly one side; on MSG that side connects */
};

/* Meets the same program on $BRAID_PEER.  $BRAID_HOST is 0 on the first side.
 */
struct fx_remote fx_remote_meet(void);

/* Trades len bytes with the other end, progressing side, if any, meanwhile. */
void fx_remote_swap(const struct fx_remote *remote, struct fx_side *side,
		    const void *mine, void *theirs, size_t len);
void fx_remote_sync(const struct fx_remote *remote, struct fx_side *side);

/* Gives an open side an endpoint that reaches the other end's. */
void fx_remote_join(const struct fx_remote *remote, struct fx_side *side);

/* A checked send each way, with both ends calling. */
void fx_remote_exchange(const struct fx_remote *remote, struct fx_side *side,
			size_t len);

#endif /* FX_REMOTE_H */
