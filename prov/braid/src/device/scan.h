/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which IP address stands on which device, port, netdev and GID.  A scan is
 * a snapshot, taken when it is needed; nothing is kept that could go stale.
 */
#ifndef BRAID_DEVICE_SCAN_H
#define BRAID_DEVICE_SCAN_H

#include <net/if.h>

#include "device/device.h"
#include "util/addr.h"

/* One IP address of one netdev on one port. */
struct braid_port_addr {
	struct braid_device_id device;
	uint8_t port;
	struct ibv_port_attr port_attr;
	unsigned int ifindex;
	char netdev[IF_NAMESIZE];
	char label[IF_NAMESIZE]; /* as "eth0:1"; mostly the netdev's name */
	unsigned int position; /* in the kernel's list of addresses */
	union braid_addr addr; /* port 0 */
	unsigned int prefix;
	union ibv_gid gid;
	uint32_t gid_index;
	enum ibv_gid_type gid_type;
	uint16_t pkey_index;
	uint16_t pkey;
};

/*
 * Active ports, routable addresses and IPv4 come first; then by name, and a
 * netdev's primary address before its others.
 */
struct braid_scan {
	struct braid_port_addr *locals;
	size_t local_count;

	/* braid_scan_one() leaves these empty. */
	struct braid_scan_device {
		struct braid_device device; /* no context if it did not open */
		struct braid_error error; /* why not */
	} * devices;
	size_t device_count;
};

/* These leave an empty scan when they fail. */
int braid_scan_all(struct braid_scan *scan, struct braid_error *error);
int braid_scan_one(struct braid_scan *scan, const struct braid_device *device,
		   struct braid_error *error);

/* The two halves of braid_scan_all(), for a caller that may stop between. */
int braid_scan_devices(struct braid_scan *scan, struct braid_error *error);
int braid_scan_addresses(struct braid_scan *scan, struct braid_error *error);

void braid_scan_free(struct braid_scan *scan);

/* The first port address with this IP, and with its scope if it has one. */
const struct braid_port_addr *braid_scan_find(const struct braid_scan *scan,
					      const union braid_addr *addr);

bool braid_port_addr_has(const struct braid_port_addr *local,
			 const union braid_addr *addr);

static inline bool braid_port_addr_active(const struct braid_port_addr *local)
{
	return local->port_attr.state == IBV_PORT_ACTIVE;
}

static inline size_t braid_port_addr_mtu(const struct braid_port_addr *local)
{
	return (size_t)128 << local->port_attr.active_mtu;
}

/* Mbit/s, or 0 if unknown.  Both fields have one bit set: ibv_query_port(3). */
static inline size_t braid_port_addr_mbits(const struct braid_port_addr *local)
{
	static const size_t widths[] = { 1, 4, 8, 12, 2 };
	static const size_t mbits[] = { 2500,  5000,  10000, 10000,
					14000, 25000, 50000, 100000 };
	size_t width = (size_t)ffs(local->port_attr.active_width) - 1,
	       speed = (size_t)ffs(local->port_attr.active_speed) - 1;

	if (width >= count_of(widths) || speed >= count_of(mbits))
		return 0;
	return widths[width] * mbits[speed];
}

static inline bool braid_port_addr_infiniband(
	const struct braid_port_addr *local)
{
	return local->port_attr.link_layer != IBV_LINK_LAYER_ETHERNET;
}

#endif
