/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Matches the entries of a list of devices or interfaces. */
#include "device/select.h"

#include <arpa/inet.h>
#include <fnmatch.h>

#include "util/parse.h"

#define SEPARATORS ",;" BRAID_SPACES
#define ENTRY_SIZE 96

/* A walk through a list.  A ^ in front of the first entry is for all. */
struct walk {
	const char *rest;
	bool of_devices;
	bool started, all_negated;
	char entry[ENTRY_SIZE];
	bool negated;
};

/* NCCL's = asks for whole names, which are all that these lists match. */
static bool next_entry(struct walk *walk)
{
	const char *at = walk->rest ? walk->rest : "";
	size_t len = strspn(at, SEPARATORS "^=");

	walk->negated = walk->all_negated || memchr(at, '^', len);
	if (!walk->started)
		walk->all_negated = walk->negated;
	walk->started = true;
	at += len;
	len = strcspn(at, SEPARATORS);
	snprintf(walk->entry, sizeof(walk->entry), "%.*s", (int)len, at);
	walk->rest = at + len;
	return len != 0;
}

static bool device_exists(const char *name)
{
	char path[ENTRY_SIZE + 32];

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s", name);
	return !access(path, F_OK);
}

static bool netdev_exists(const char *name)
{
	return if_nametoindex(name) != 0;
}

/* Case is ignored unless it tells two names apart, as enP1s0 and enp1s0. */
static bool name_fits(const char *pattern, const char *name,
		      bool (*exists)(const char *name))
{
	return !strcmp(pattern, name) ||
	       (*name && !fnmatch(pattern, name, FNM_CASEFOLD | FNM_NOESCAPE) &&
		!exists(pattern));
}

/* A port of 0 stands for a device that did not open, and so for any. */
static bool names_device(const char *entry, const struct braid_port_addr *local)
{
	const char *colon = strrchr(entry, ':');
	char name[ENTRY_SIZE];
	size_t port;

	if (name_fits(entry, local->device.name, device_exists))
		return true;
	if (!colon || !braid_parse_count(colon + 1, &port))
		return false;
	snprintf(name, sizeof(name), "%.*s", (int)(colon - entry), entry);
	return (port == local->port || !local->port) &&
	       name_fits(name, local->device.name, device_exists);
}

static bool names_netdev(const char *entry, const struct braid_port_addr *local)
{
	return name_fits(entry, local->netdev, netdev_exists) ||
	       name_fits(entry, local->label, netdev_exists);
}

/* ADDRESS or ADDRESS/PREFIX. */
static bool names_subnet(const char *entry, const struct braid_port_addr *local)
{
	int family = local->addr.sa.sa_family;
	size_t most = family == AF_INET ? 32 : 128, prefix = most;
	union braid_addr named = { .sa.sa_family = (sa_family_t)family }, own;
	const char *slash = strchrnul(entry, '/');
	char ip[ENTRY_SIZE];

	snprintf(ip, sizeof(ip), "%.*s", (int)(slash - entry), entry);
	if (inet_pton(family, ip,
		      family == AF_INET ? (void *)&named.in.sin_addr
					: (void *)&named.in6.sin6_addr) != 1 ||
	    (*slash && !braid_parse_count(slash + 1, &prefix)) || prefix > most)
		return false;
	named = braid_addr_subnet(&named, (unsigned int)prefix);
	own = braid_addr_subnet(&local->addr, (unsigned int)prefix);
	return braid_addr_same_ip(&named, &own);
}

static bool is_all(const char *entry)
{
	return !strcasecmp(entry, "all");
}

/* A name that is both a device's and a netdev's is of the list's own kind. */
static bool entry_fits(const struct walk *walk,
		       const struct braid_port_addr *local)
{
	const char *entry = walk->entry;

	return is_all(entry) || names_subnet(entry, local) ||
	       (names_device(entry, local) &&
		(walk->of_devices || !netdev_exists(entry))) ||
	       (names_netdev(entry, local) &&
		(!walk->of_devices || !device_exists(entry)));
}

static bool list_allows(struct walk walk, const struct braid_port_addr *local)
{
	bool any_wanted = false, wanted = false;

	while (next_entry(&walk)) {
		bool fits = entry_fits(&walk, local);

		if (fits && walk.negated)
			return false;
		any_wanted |= !walk.negated;
		wanted |= fits;
	}
	return wanted || !any_wanted;
}

static struct walk devices(void)
{
	return (struct walk){ .rest = braid_params.device, .of_devices = true };
}

static struct walk ifaces(void)
{
	return (struct walk){ .rest = braid_params.iface };
}

bool braid_select_allows_device(const struct braid_port_addr *local)
{
	return list_allows(devices(), local);
}

bool braid_select_allows(const struct braid_port_addr *local)
{
	return list_allows(devices(), local) && list_allows(ifaces(), local);
}

/* A device with no address, or a netdev that is excluded, is still there. */
static bool is_on_host(const struct walk *walk, const struct braid_scan *scan)
{
	for (size_t i = 0; i < scan->local_count; i++)
		if (entry_fits(walk, &scan->locals[i]))
			return true;
	for (size_t i = 0; i < scan->device_count; i++) {
		const struct braid_device *device = &scan->devices[i].device;
		struct braid_port_addr port = { .device = device->id };

		do {
			port.port += port.port < device->attr.phys_port_cnt;
			if (entry_fits(walk, &port))
				return true;
		} while (port.port < device->attr.phys_port_cnt);
	}
	return walk->negated && netdev_exists(walk->entry);
}

static void review_list(struct walk walk, const char *variable,
			const struct braid_scan *scan,
			const struct braid_review *review)
{
	while (next_entry(&walk))
		if (!is_on_host(&walk, scan))
			braid_remark(
				review, variable,
				"%s has \"%s\", which is no RDMA device, port, interface or subnet of this host",
				variable, walk.entry);
}

void braid_select_review(const struct braid_scan *scan,
			 const struct braid_review *review)
{
	review_list(devices(), "FI_BRAID_DEVICE", scan, review);
	review_list(ifaces(), "FI_BRAID_IFACE", scan, review);
}

bool braid_select_is_domain(const char *name,
			    const struct braid_port_addr *local)
{
	char text[ENTRY_SIZE], *suffix;

	if (!braid_trim(text, sizeof(text), name))
		return false;
	suffix = strrchr(text, '-');
	if (suffix && !strcasecmp(suffix, "-dgram") && !device_exists(text))
		*suffix = '\0';
	return names_device(text, local);
}
