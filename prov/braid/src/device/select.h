/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which port addresses the user has chosen: by FI_BRAID_DEVICE and
 * FI_BRAID_IFACE, whose form fi_braid(7) gives, or by a domain's name.
 */
#ifndef BRAID_DEVICE_SELECT_H
#define BRAID_DEVICE_SELECT_H

#include "device/scan.h"
#include "util/params.h"

/* `local` may have no address, and then no subnet names it. */
bool braid_select_allows(const struct braid_port_addr *local);

/* The same for FI_BRAID_DEVICE alone. */
bool braid_select_allows_device(const struct braid_port_addr *local);

/* Remarks on entries that name nothing in a scan of all devices. */
void braid_select_review(const struct braid_scan *scan,
			 const struct braid_review *review);

/* For a name in hints: DEVICE, DEVICE:PORT, or verbs' DEVICE-dgram. */
bool braid_select_is_domain(const char *name,
			    const struct braid_port_addr *local);

#endif
