/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which instances of the call forms an endpoint has, and what they consult. */
#ifndef BRAID_API_CALLS_H
#define BRAID_API_CALLS_H

#include "api/ep.h"

/* The flag by which each kind of counter is bound. */
extern const uint64_t braid_counted_flags[BRAID_COUNTS];

/* For a new endpoint, whose type and worker are set. */
void braid_calls_choose(struct braid_ep *ep);

/* Works out, after any change, what the data calls would look up each time. */
void braid_calls_prepare(struct braid_ep *ep);

/* As it is enabled: spares calls a brief instance that could never serve. */
void braid_calls_settle(struct braid_ep *ep);

#endif
