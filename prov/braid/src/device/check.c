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
	const struct braid_site *owner;
	struct braid_survey all;
	int ret = 0;

	braid_survey_all(&all, error);
	owner = braid_survey_find(&all, source);
	if (owner)
		ret = braid_check_device(device, &owner->device, source, error);
	braid_survey_free(&all);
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
	const struct braid_site *way;
	struct braid_survey all;
	int ret;

	braid_survey_all(&all, error);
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
	braid_survey_free(&all);
	return ret == -FI_EDOMAIN ? ret : braid_error_check_descriptors(error);
}

static const struct braid_site *first_of_family(
	const struct braid_survey *survey, int family)
{
	for (size_t i = 0; i < survey->site_count; i++)
		if (family == AF_UNSPEC ||
		    survey->sites[i].addr.sa.sa_family == family)
			return &survey->sites[i];
	return NULL;
}

int braid_check_source(const struct braid_device *device,
		       const union braid_addr *source, struct braid_site *site,
		       struct braid_error *error)
{
	const struct braid_site *found;
	struct braid_survey survey;
	int ret = braid_survey_one(&survey, device, error);

	if (ret)
		return ret;
	found = braid_addr_is_any(source)
			? first_of_family(&survey, source->sa.sa_family)
			: braid_survey_find(&survey, source);
	if (found)
		*site = *found;
	else
		ret = explain_source(device, source, error);
	braid_survey_free(&survey);
	return ret;
}

int braid_check_peer(const struct braid_site *site,
		     const union braid_addr *peer, struct braid_error *error)
{
	if (braid_route_reaches(site, peer))
		return 0;
	return explain_peer(&site->device, braid_addr_text(&site->addr).s, peer,
			    error);
}

int braid_check_path(const struct braid_device *device,
		     const union braid_addr *source,
		     const union braid_addr *peer, struct braid_site *site,
		     struct braid_error *error)
{
	const struct braid_site *found;
	struct braid_survey survey;
	int ret;

	if (!braid_addr_is_any(source)) {
		ret = braid_check_source(device, source, site, error);
		return ret ? ret : braid_check_peer(site, peer, error);
	}
	ret = braid_survey_one(&survey, device, error);
	if (ret)
		return ret;
	found = braid_route_choose(&survey, peer);
	if (found)
		*site = *found;
	else
		ret = explain_peer(&device->id, "any address", peer, error);
	braid_survey_free(&survey);
	return ret;
}
