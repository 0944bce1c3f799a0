/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks the kernel's routing tables which netdevs reach an address. */
#ifndef BRAID_DEVICE_ROUTE_H
#define BRAID_DEVICE_ROUTE_H

#include "device/scan.h"

/* Whether `peer` is in the subnet of `local`. */
bool braid_route_on_link(const struct braid_port_addr *local,
			 const union braid_addr *peer);

/* Whether traffic that leaves by the netdev of `local` can reach `peer`. */
bool braid_route_reaches(const struct braid_port_addr *local,
			 const union braid_addr *peer);

/* The netdev that the routes alone pick; 0 if none, or if `peer` is local. */
unsigned int braid_route_egress(const union braid_addr *source,
				const union braid_addr *peer);

/*
 * The port address by which the host would choose to reach `peer`; if its
 * choice is on none of the scan's devices, the first port address that reaches
 * it; else NULL.
 */
const struct braid_port_addr *braid_route_choose(const struct braid_scan *scan,
						 const union braid_addr *peer);

/* Replaces a link-local peer's scope, which is another host's, with ours. */
void braid_route_scope(const struct braid_port_addr *local,
		       union braid_addr *peer);

#endif
