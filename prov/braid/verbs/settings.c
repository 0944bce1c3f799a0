/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The FI_VERBS_* variables: two choose port addresses, and the rest do not. */
#include "stand_in.h"

#include <strings.h>

#include "util/parse.h"

#define PREFIX "FI_VERBS_"

/* A whole name chooses only itself; any other text, the names that it begins.
 */
struct choice {
	const char *variable;
	char text[128];
	size_t len; /* 0: all names */
	bool whole;
};

static struct choice iface = { .variable = PREFIX "IFACE" },
		     device = { .variable = PREFIX "DEVICE_NAME" };

static void load(struct choice *choice, const char *name, const char *what)
{
	char *text = NULL;

	fi_param_define(
		&braid_verbs_provider, name, FI_PARAM_STRING,
		"The name of the %s that braid's stand-in offers, or the start of several (default: all)",
		what);
	if (fi_param_get_str(&braid_verbs_provider, name, &text))
		return;
	/* What is too long for a name is still so when it is cut short. */
	if (!braid_trim(choice->text, sizeof(choice->text), text))
		snprintf(choice->text, sizeof(choice->text), "%s", text);
	choice->len = strlen(choice->text);
}

void braid_verbs_settings_load(void)
{
	load(&iface, "iface", "network interface");
	load(&device, "device_name", "RDMA device");
}

static bool allows(const struct choice *choice, const char *name)
{
	return !choice->len || (!strncasecmp(name, choice->text, choice->len) &&
				(!choice->whole || !name[choice->len]));
}

/* To verbs, the label of an address, as in eth0:1, is an interface's name. */
static const char *iface_of(const struct braid_port_addr *local)
{
	return strchr(iface.text, ':') ? local->label : local->netdev;
}

const char *braid_verbs_leave_out(const struct braid_port_addr *local)
{
	if (!allows(&iface, iface_of(local)))
		return PREFIX "IFACE names another interface";
	if (!allows(&device, local->device.name))
		return PREFIX "DEVICE_NAME names another device";
	return NULL;
}

static bool is_whole(const struct choice *choice, const char *name)
{
	return choice->len && allows(choice, name) && !name[choice->len];
}

/* eth1 must not come to mean eth10 because it has no address or no RDMA. */
static void find_whole_names(const struct braid_scan *scan)
{
	struct if_nameindex *netdevs = if_nameindex();

	for (size_t i = 0; netdevs && netdevs[i].if_name; i++)
		iface.whole |= is_whole(&iface, netdevs[i].if_name);
	if (netdevs)
		if_freenameindex(netdevs);
	for (size_t i = 0; i < scan->local_count; i++)
		iface.whole |= is_whole(&iface, scan->locals[i].label);
	for (size_t i = 0; i < scan->device_count; i++)
		device.whole |=
			is_whole(&device, scan->devices[i].device.id.name);
}

static void tell_unmatched(const struct choice *choice, const char *what)
{
	braid_tell(
		"%s=%s leaves no verbs provider: it must be the name, or the start of the name, of %s that has an IP address (see fi_braid_doctor)",
		choice->variable, choice->text, what);
}

static void review_choices(void)
{
	bool has_iface = !iface.len, has_device = !device.len;
	struct braid_error error;
	struct braid_scan scan;

	/* fi_getinfo() goes on to scan, and logs why that fails. */
	if ((has_iface && has_device) || braid_scan_all(&scan, &error))
		return;
	find_whole_names(&scan);
	for (size_t i = 0; i < scan.local_count; i++) {
		has_iface |= allows(&iface, iface_of(&scan.locals[i]));
		has_device |= allows(&device, scan.locals[i].device.name);
	}
	braid_scan_free(&scan);
	if (!has_iface)
		tell_unmatched(&iface, "one RDMA interface");
	if (!has_device)
		tell_unmatched(&device, "one RDMA device");
}

static bool sets(const char *entry, const struct choice *choice)
{
	size_t len = strlen(choice->variable);

	return !strncmp(entry, choice->variable, len) && entry[len] == '=';
}

void braid_verbs_settings_review(void)
{
	for (char **entry = environ; entry && *entry; entry++)
		if (!strncmp(*entry, PREFIX, strlen(PREFIX)) &&
		    !sets(*entry, &iface) && !sets(*entry, &device))
			braid_tell(
				"%s is ignored: this verbs provider is braid's stand-in (see fi_braid_verbs(7))",
				*entry);
	review_choices();
}
