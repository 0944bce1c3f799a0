/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Applies the device rule, and finds out whose an address is when it fails. */
#include "device/check.h"

#include "device/route.h"

int braid_check_device(const struct braid_device *device,
		       const struct braid_device_id *found,
		       const union braid_addr *addr, struct braid_error *error)
{
	if (braid_device_same(&device->id, found))
		return 0;
	return braid_error_set(
		error, FI_EDOMAIN,
		"address %s is on device %s, but the domain is device %s",
		braid_addr_text(addr).s, found->name, device->id.name);
}

static int explain_source(const struct braid_device *device,
			  const union braid_addr *source,
			  struct braid_error *error)
{
	const struct braid_port_addr *owner;
	struct braid_scan all;
	int ret = 0;

	braid_scan_all(&all, error);
	owner = braid_scan_find(&all, source);
	if (owner)
		ret = braid_check_device(device, &owner->device, source, error);
	braid_scan_free(&all);
	if (ret)
		return ret;
	braid_error_format(error, FI_EADDRNOTAVAIL,
			   "device %s has no address %s", device->id.name,
			   braid_addr_text(source).s);
	return braid_error_check_descriptors(error);
}

static int explain_peer(const struct braid_device_id *device, const char *from,
			const union braid_addr *peer, struct braid_error *error)
{
	const struct braid_port_addr *way;
	struct braid_scan all;
	int ret;

	braid_scan_all(&all, error);
	way = braid_route_choose(&all, peer);
	if (!way)
		ret = braid_error_set(
			error, FI_ENETUNREACH,
			"no route leads to %s from %s on device %s",
			braid_addr_text(peer).s, from, device->name);
	else if (braid_device_same(&way->device, device))
		ret = braid_error_set(
			error, FI_ENETUNREACH,
			"%s is reached from %s on %s, not from %s",
			braid_addr_text(peer).s, braid_addr_text(&way->addr).s,
			way->netdev, from);
	else
		ret = braid_error_set(
			error, FI_EDOMAIN,
			"address %s is reached through device %s (%s), but the domain is device %s",
			braid_addr_text(peer).s, way->device.name, way->netdev,
			device->name);
	braid_scan_free(&all);
	return ret == -FI_EDOMAIN ? ret : braid_error_check_descriptors(error);
}

static const struct braid_port_addr *first_of_family(
	const struct braid_scan *scan, int family)
{
	for (size_t i = 0; i < scan->local_count; i++)
		if (family == AF_UNSPEC ||
		    scan->locals[i].addr.sa.sa_family == family)
			return &scan->locals[i];
	return NULL;
}

int braid_check_source(const struct braid_device *device,
		       const union braid_addr *source,
		       struct braid_port_addr *local, struct braid_error *error)
{
	const struct braid_port_addr *found;
	struct braid_scan scan;
	int ret = braid_scan_one(&scan, device, error);

	if (ret)
		return ret;
	found = braid_addr_is_any(source)
			? first_of_family(&scan, source->sa.sa_family)
			: braid_scan_find(&scan, source);
	if (found)
		*local = *found;
	else
		ret = explain_source(device, source, error);
	braid_scan_free(&scan);
	return ret;
}

int braid_check_peer(const struct braid_port_addr *local,
		     const union braid_addr *peer, struct braid_error *error)
{
	if (braid_route_reaches(local, peer))
		return 0;
	return explain_peer(&local->device, braid_addr_text(&local->addr).s,
			    peer, error);
}

int braid_check_path(const struct braid_device *device,
		     const union braid_addr *source,
		     const union braid_addr *peer,
		     struct braid_port_addr *local, struct braid_error *error)
{
	const struct braid_port_addr *found;
	struct braid_scan scan;
	int ret;

	if (!braid_addr_is_any(source)) {
		ret = braid_check_source(device, source, local, error);
		return ret ? ret : braid_check_peer(local, peer, error);
	}
	ret = braid_scan_one(&scan, device, error);
	if (ret)
		return ret;
	found = braid_route_choose(&scan, peer);
	if (found)
		*local = *found;
	else
		ret = explain_peer(&device->id, "any address", peer, error);
	braid_scan_free(&scan);
	return ret;
}
