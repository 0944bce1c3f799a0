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
	size_t hmem;
	size_t one_fabric;
	size_t workers;
	size_t cache_size, pin_size, pin_unwatched;
	size_t device_atomics; /* the bits of the narrowest, or 0 */
	size_t unexpected_size;
	size_t queue_depth;
	size_t max_connections; /* 0: by the device */
	const char *iface, *device; /* see device/select.h; NULL: all */
};

extern struct braid_params braid_params;

/* Makes the variables known to libfabric, and reads them. */
void braid_params_load(void);

/* Only reads them, for a program that is not the provider. */
void braid_params_load_environment(void);

/* Takes remarks on the variables.  With NULL for one, braid_tell() gets them.
 */
struct braid_review {
	void (*note)(const struct braid_review *review, const char *variable,
		     const char *text);
};

void braid_remark(const struct braid_review *review, const char *variable,
		  const char *fmt, ...) BRAID_PRINTF(3);

/* -FI_EINVAL, with a remark on each, if any variable has a bad value. */
int braid_params_check(const struct braid_review *review);

/* Remarks on misspelt names, and on values that may not mean what they seem. */
void braid_params_review(const struct braid_review *review);

/* Remarks on a choice of devices that was made for the verbs provider alone. */
void braid_params_review_verbs(const struct braid_review *review);

/* Remarks on a FI_PROVIDER that seems to name braid, but does not. */
void braid_params_review_provider(const struct braid_review *review);

#endif
