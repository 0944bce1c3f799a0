/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks the kernel's routing tables which netdevs reach an address. */
#ifndef BRAID_DEVICE_ROUTE_H
#define BRAID_DEVICE_ROUTE_H

#include "device/survey.h"

/* Whether traffic that must leave by this site's netdev can reach `peer`. */
bool braid_route_reaches(const struct braid_site *site,
			 const union braid_addr *peer);

/* The netdev that the routes alone pick; 0 if none, or if `peer` is local. */
unsigned int braid_route_egress(const union braid_addr *source,
				const union braid_addr *peer);

/*
 * The site by which the host would choose to reach `peer`; if its choice is on
 * none of the survey's devices, the first site that reaches it; else NULL.
 */
const struct braid_site *braid_route_choose(const struct braid_survey *survey,
					    const union braid_addr *peer);

/* A link-local peer's scope came from another host: use the site's own. */
void braid_route_scope(const struct braid_site *site, union braid_addr *peer);

#endif
