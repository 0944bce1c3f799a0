/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Gives each endpoint, CQ and counter its worker.  All begin with the domain's
 * first.  An endpoint is *placed* when it is enabled: with an object that it is
 * bound to, if one has been placed, and else on the least used worker.  Its
 * other objects follow it.  Those that have a place already keep that, and the
 * endpoint forwards its completions to them.
 *
 * A shared receive context is placed when it is opened, and its endpoints join
 * it when they are bound.  Call these without any worker's lock.
 */
#ifndef BRAID_API_PLACE_H
#define BRAID_API_PLACE_H

#include "api/ep.h"

/* Harmless a second time. */
int braid_place_ep(struct braid_ep *ep);

/* Brings an endpoint and the object that it is about to bind together. */
int braid_place_binding(struct braid_ep *ep, struct fid *other);

/*
 * Keeps a CQ or a counter where it is, and its worker free for an endpoint.
 * Needs the lock of the workers.
 */
static inline void braid_place_here(struct braid_wait *wait)
{
	wait->placed = true;
}

#endif
