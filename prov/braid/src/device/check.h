/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The device rule: every address and every QP of a domain is on the domain's
 * device.  A breach is FI_EDOMAIN, with a text that names the address and both
 * devices.  These calls fill `error` and log nothing; any thread may call them.
 */
#ifndef BRAID_DEVICE_CHECK_H
#define BRAID_DEVICE_CHECK_H

#include "device/scan.h"

/* The kernel moves a GID up to this long after it reports a new address. */
#define BRAID_REVALIDATE_MS 200

/* Checks the device that rdma_cm chose for the local address `addr`. */
int braid_check_device(const struct braid_device *device,
		       const struct braid_device_id *found,
		       const union braid_addr *addr, struct braid_error *error);

/* Finds a local address on the device; a wildcard gives its best one. */
int braid_check_source(const struct braid_device *device,
		       const union braid_addr *source,
		       struct braid_port_addr *local,
		       struct braid_error *error);

/* Checks that `peer` can be reached from a port address of the device. */
int braid_check_peer(const struct braid_port_addr *local,
		     const union braid_addr *peer, struct braid_error *error);

/* Checks source and peer.  For a wildcard `source`, the route chooses. */
int braid_check_path(const struct braid_device *device,
		     const union braid_addr *source,
		     const union braid_addr *peer,
		     struct braid_port_addr *local, struct braid_error *error);

#endif
