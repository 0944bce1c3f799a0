/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a module supplies that offers braid under another provider's name. */
#ifndef BRAID_UTIL_GUISE_H
#define BRAID_UTIL_GUISE_H

#include "util/addr.h"

struct braid_device;
struct braid_port_addr;

struct braid_guise {
	/* Returns why fi_getinfo() leaves a port address out, or NULL. */
	const char *(*leave_out)(const struct braid_port_addr *local);

	/*
	 * Changes an offer before it is fitted to the hints, or returns why it
	 * is withdrawn.  It is `layered` if ofi_rxm or ofi_rxd has asked.
	 */
	const char *(*adapt)(struct fi_info *offer,
			     const struct braid_device *device, bool layered);

	/* The control thread has met a peer that does not speak as braid. */
	void (*met_stranger)(const union braid_addr *peer);
};

/* NULL in braid's own module; otherwise set before any other call. */
extern const struct braid_guise *braid_guise;

#endif
