/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The FI_BRAID_* variables, read once when the provider is loaded. */
#ifndef BRAID_UTIL_PARAMS_H
#define BRAID_UTIL_PARAMS_H

#include "util/base.h"

#define BRAID_STRIPE_MIN (256 << 10) /* the default */
#define BRAID_MOST_WORKERS 64

struct braid_params {
	size_t lanes;
	size_t stripe_min;
	bool stripe_min_is_set;
	size_t timeout_ms;
	/* If the peer can resume: when a lane is given up, and then the peer.
	 */
	size_t lane_timeout_ms, resume_ms;
	size_t resume, repeat_writes;
	/* How long a call waits for the peer's provider, and its program. */
	size_t connect_ms, accept_ms;
	size_t spread_ports;
	size_t layered;
	size_t workers;
	size_t cache_size, pin_size, pin_unwatched;
	size_t device_atomics; /* the bits of the narrowest, or 0 */
	size_t unexpected_size;
	size_t queue_depth;
	size_t max_connections; /* 0: by the device */
	const char *iface; /* NULL: all */
	const char *device; /* NULL: all */
};

extern struct braid_params braid_params;

/* Makes the variables known to libfabric, and reads them. */
void braid_params_load(void);

/* -FI_EINVAL, naming the variable in the log, if one has a bad value. */
int braid_params_check(void);

/* Decimal, with an optional K, M or G.  False if `text` is anything else. */
bool braid_parse_size(const char *text, size_t *value);

/* Whether a list of names, parted by commas or spaces, is empty or has one. */
bool braid_list_allows(const char *list, const char *name);

#endif
