/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The parts of an fi_info that place it: names, addresses and the NIC. */
#ifndef BRAID_API_LOCATE_H
#define BRAID_API_LOCATE_H

#include "api/name.h"
#include "device/scan.h"

struct braid_fabric_name {
	char s[INET6_ADDRSTRLEN + 48];
};

/*
 * A port address's subnet, since endpoints that share this name must reach each
 * other; with FI_BRAID_ONE_FABRIC, one name for all.
 */
struct braid_fabric_name braid_fabric_name(const struct braid_port_addr *local);

/*
 * Replaces those parts of `info`, but keeps a format of FI_ADDR_STR. `previous`
 * is one that has just been located, and spares reading sysfs if it has the
 * same device; it and `dest` may be NULL. Any thread.  After -FI_ENOMEM the
 * info is good only for fi_freeinfo().
 */
int braid_info_locate(struct fi_info *info, const struct braid_device *device,
		      const struct braid_port_addr *local,
		      const struct braid_name *source,
		      const struct braid_name *dest,
		      const struct fi_info *previous);

#endif
