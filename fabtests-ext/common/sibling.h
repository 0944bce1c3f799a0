/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Siblings are sides that share another's domain, EQ and address vector.  Each
 * has its own CQs and buffer, and waiting on one drives no other.
 */
#ifndef FX_SIBLING_H
#define FX_SIBLING_H

#include "rdm.h"

/* Opens everything but the endpoint. */
void fx_sibling_open(struct fx_side *side, const struct fx_side *elder);
void fx_sibling_close(struct fx_side *side);

/* Makes `peer` the destination of the side's transfers. */
void fx_sibling_aim(struct fx_side *side, const struct fx_side *peer);

/* Runs each of `count` objects of `size` bytes in a thread of its own. */
void fx_in_threads(void *(*run)(void *object), void *objects, size_t size,
		   size_t count);

/* Checks how many workers the process has, by the names of their threads. */
void fx_expect_workers(size_t count);

#endif /* FX_SIBLING_H */
