/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Chooses the port addresses that a call asks for, and lists their endpoint
 * types. Whatever is left out is explained at FI_LOG_LEVEL=info.  If what the
 * user has typed leaves nothing, the user is told.
 */
#include "api/locate.h"
#include "device/route.h"
#include "device/select.h"
#include "info/info.h"
#include "rdm/rdm.h"
#include "util/guise.h"
#include "util/log.h"
#include "util/parse.h"

/* libfabric's private flag on the calls that ofi_rxm and ofi_rxd make. */
#define FROM_LAYERED_PROVIDER (1ULL << 59)

#define LAYERS_ADVICE                                                          \
	"for ofi_rxm and ofi_rxd, name them in FI_PROVIDER or set FI_BRAID_LAYERED=1"

struct listing {
	uint32_t version;
	bool layered;
	const struct fi_info *hints;
	struct braid_query query;
	struct braid_scan scan;
	/* The port address that the route chooses for each destination. */
	const struct braid_port_addr *routed[BRAID_RESOLVED_MAX];
	/* The port addresses that have passed each of the user's choices. */
	size_t usable, selected, in_domain, at_source, on_route;
	struct fi_info *list, *last;
};

static bool leave_out(const struct braid_port_addr *local, const char *reason,
		      const char *detail)
{
	braid_info("%s (%s, %s) is left out: %s%s", local->device.name,
		   local->netdev, braid_addr_text(&local->addr).s, reason,
		   detail);
	return false;
}

static void explain_device(const struct braid_scan *scan,
			   const struct braid_scan_device *found)
{
	const struct braid_device *device = &found->device;
	struct ibv_port_attr port;
	bool active = false;

	if (!device->context) {
		braid_info("%s is left out: %s", device->id.name,
			   found->error.data);
		return;
	}
	for (size_t i = 0; i < scan->local_count; i++)
		if (braid_device_same(&scan->locals[i].device, &device->id))
			return;
	for (unsigned int i = 1; i <= device->attr.phys_port_cnt; i++)
		active |= !ibv_query_port(device->context, (uint8_t)i, &port) &&
			  port.state == IBV_PORT_ACTIVE;
	braid_info("%s is left out: %s", device->id.name,
		   active ? "none of its network interfaces has an IP address"
			  : "its ports are down");
}

/* libfabric lists a layered provider first, so it would hide the native RDM. */
static bool layers_are_wanted(void)
{
	const char *names = getenv("FI_PROVIDER");

	return braid_params.layered || braid_guise ||
	       (names && *names != '^' &&
		(strcasestr(names, "ofi_rxm") || strcasestr(names, "ofi_rxd")));
}

static bool names_braid(const char *names)
{
	return names && *names != '^' && strcasestr(names, braid_provider.name);
}

static bool hints_name_braid(const struct fi_info *hints)
{
	return hints && hints->fabric_attr &&
	       names_braid(hints->fabric_attr->prov_name);
}

/* A call that names no provider may be meant for another. */
static void report(const struct listing *listing,
		   const struct braid_error *error)
{
	if (hints_name_braid(listing->hints) ||
	    names_braid(getenv("FI_PROVIDER")))
		braid_tell("%s", error->data);
	else
		braid_info("%s", error->data);
}

/* libfabric's layers take a core provider's names for socket addresses. */
static bool wants_strings(const struct listing *listing)
{
	return listing->hints && listing->hints->addr_format == FI_ADDR_STR;
}

static const char *domain_named(const struct listing *listing)
{
	const struct fi_info *hints = listing->hints;

	return hints && hints->domain_attr &&
			       !braid_is_blank(hints->domain_attr->name)
		       ? hints->domain_attr->name
		       : NULL;
}

/*
 * Where RDM needs rings, programs have named braid;ofi_rxm in their hints, and
 * ofi_rxm passes on only the first half of that.
 */
static bool is_withheld(const struct listing *listing,
			const struct braid_device *device)
{
	return listing->layered && !layers_are_wanted() &&
	       !(hints_name_braid(listing->hints) &&
		 braid_rdm_needs_rings(device));
}

/* Each layer asks too, in every fi_getinfo(), and seldom gets anything. */
static int scan_host(struct listing *listing, struct braid_error *error)
{
	struct braid_scan *scan = &listing->scan;
	int ret = braid_scan_devices(scan, error);

	if (ret)
		return ret;
	for (size_t i = 0; i < scan->device_count; i++)
		if (!scan->devices[i].device.context ||
		    !is_withheld(listing, &scan->devices[i].device))
			return braid_scan_addresses(scan, error);
	braid_scan_free(scan);
	return braid_error_set(error, FI_ENODATA,
			       "every device is left out: " LAYERS_ADVICE);
}

static const struct braid_device *device_of(const struct listing *listing,
					    const struct braid_port_addr *local)
{
	const struct braid_scan_device *found = listing->scan.devices;

	while (!braid_device_same(&found->device.id, &local->device))
		found++;
	return &found->device;
}

static bool is_eligible(struct listing *listing,
			const struct braid_port_addr *local)
{
	const struct fi_info *hints = listing->hints;
	const char *domain = domain_named(listing);
	const char *fabric =
		hints && hints->fabric_attr ? hints->fabric_attr->name : NULL;

	if (is_withheld(listing, device_of(listing, local)))
		return leave_out(local, LAYERS_ADVICE, "");
	if (!braid_port_addr_active(local))
		return leave_out(local, "its port is down: ",
				 ibv_port_state_str(local->port_attr.state));
	if (braid_guise && braid_guise->leave_out(local))
		return leave_out(local, braid_guise->leave_out(local), "");
	listing->usable++;
	if (!braid_select_allows_device(local))
		return leave_out(local, "FI_BRAID_DEVICE is ",
				 braid_params.device);
	if (!braid_select_allows(local))
		return leave_out(local, "FI_BRAID_IFACE is ",
				 braid_params.iface);
	listing->selected++;
	if (domain && !braid_select_is_domain(domain, local))
		return leave_out(local, "the hints name the domain ", domain);
	listing->in_domain++;
	if (fabric && *fabric &&
	    strcmp(fabric, braid_fabric_name(local).s) != 0)
		return leave_out(local, "the hints name the fabric ", fabric);
	if ((listing->layered && wants_strings(listing)) ||
	    (listing->query.family &&
	     listing->query.family != local->addr.sa.sa_family))
		return leave_out(
			local, "the hints ask for another address format", "");
	return true;
}

/* The route chooses among the port addresses that are allowed. */
static void narrow(struct listing *listing)
{
	struct braid_scan *scan = &listing->scan;
	size_t kept = 0;

	for (size_t i = 0; i < scan->device_count; i++)
		explain_device(scan, &scan->devices[i]);
	for (size_t i = 0; i < scan->local_count; i++)
		if (is_eligible(listing, &scan->locals[i]))
			scan->locals[kept++] = scan->locals[i];
	scan->local_count = kept;
	for (size_t i = 0; i < listing->query.dest_count; i++)
		listing->routed[i] =
			braid_route_choose(scan, &listing->query.dests[i].addr);
}

/* `*source` becomes NULL if the call names none. */
static bool match_source(const struct braid_query *query,
			 const struct braid_port_addr *local,
			 const union braid_addr **source)
{
	*source = NULL;
	for (size_t i = 0; i < query->source_count && !*source; i++) {
		const union braid_addr *addr = &query->sources[i].addr;

		if (braid_addr_is_any(addr)
			    ? addr->sa.sa_family == local->addr.sa.sa_family
			    : braid_port_addr_has(local, addr))
			*source = addr;
	}
	return *source || !query->source_count ||
	       leave_out(local, "the source address is ",
			 braid_addr_text(&query->sources[0].addr).s);
}

static bool match_dest(const struct listing *listing,
		       const struct braid_port_addr *local, bool pinned,
		       struct braid_name *dest)
{
	const struct braid_query *query = &listing->query;

	if (query->zone && query->zone != local->ifindex)
		return leave_out(local, "it is not the zone of ",
				 braid_addr_text(&query->dests[0].addr).s);
	for (size_t i = 0; i < query->dest_count; i++) {
		if (pinned ? braid_route_reaches(local, &query->dests[i].addr)
			   : listing->routed[i] == local) {
			*dest = query->dests[i];
			braid_route_scope(local, &dest->addr);
			return true;
		}
	}
	return !query->dest_count ||
	       leave_out(local, "it is not the route to ",
			 braid_addr_text(&query->dests[0].addr).s);
}

static int add_entry(struct listing *listing, const struct braid_ep_type *type,
		     const struct braid_port_addr *local,
		     const struct braid_name *source,
		     const struct braid_name *dest)
{
	const struct braid_device *device = device_of(listing, local);
	struct fi_info *info = fi_allocinfo();
	const char *reason;
	int ret = 0;

	if (!info)
		return braid_refuse(FI_ENOMEM, "no memory for an fi_info");
	if (wants_strings(listing))
		info->addr_format = FI_ADDR_STR;
	if ((reason = braid_offer(info, type, device, local)) ||
	    (braid_guise &&
	     (reason = braid_guise->adapt(info, device, listing->layered))))
		braid_info("%s has no %s endpoints: %s", device->id.name,
			   type->name, reason);
	else if ((reason = braid_offer_fit(info, type, device, listing->hints,
					   listing->version)))
		braid_info(
			"%s is left out for %s endpoints: braid does not offer %s",
			device->id.name, type->name, reason);
	else
		ret = braid_info_locate(info, device, local, source, dest,
					listing->last);
	if (reason || ret) {
		fi_freeinfo(info);
		return ret;
	}
	if (listing->hints && type->open_passive)
		info->handle = listing->hints->handle;
	*(listing->last ? &listing->last->next : &listing->list) = info;
	listing->last = info;
	return 0;
}

/* Whoever names a domain may run a server for each, all on one port. */
static uint8_t hearing(const struct listing *listing,
		       const union braid_addr *asked)
{
	const struct braid_query *query = &listing->query;

	if (!asked || !braid_addr_port(asked) || query->dest_count)
		return 0;
	if (!braid_addr_is_any(asked))
		return query->sources[0].hears;
	return BRAID_HEARS_DEVICE |
	       (domain_named(listing) ? 0 : BRAID_HEARS_OTHER_DEVICES) |
	       (query->source_count > 1 ? BRAID_HEARS_BOTH_FAMILIES : 0);
}

static int add_port_addr(struct listing *listing,
			 const struct braid_port_addr *local)
{
	const struct fi_info *hints = listing->hints;
	enum fi_ep_type wanted =
		hints && hints->ep_attr ? hints->ep_attr->type : FI_EP_UNSPEC;
	const union braid_addr *asked;
	struct braid_name dest;
	int ret = 0;

	if (!match_source(&listing->query, local, &asked))
		return 0;
	listing->at_source++;
	if (!match_dest(listing, local, asked && !braid_addr_is_any(asked),
			&dest))
		return 0;
	listing->on_route++;
	if (wanted && !braid_ep_type_of(hints))
		leave_out(local, "the hints ask for another endpoint type", "");
	for (size_t i = 0; braid_ep_types[i] && !ret; i++) {
		const struct braid_ep_type *type = braid_ep_types[i];
		struct braid_name source = { .addr = local->addr };

		if (wanted && wanted != type->type)
			continue;

		/* Only a listener's name may be a wildcard. */
		if (asked && braid_addr_is_any(asked) && type->open_passive &&
		    !listing->layered && !listing->query.dest_count)
			source.addr = *asked;
		else if (asked)
			braid_addr_set_port(&source.addr,
					    braid_addr_port(asked));
		if (type == &braid_rdm_type)
			source.hears = hearing(listing, asked);
		ret = add_entry(listing, type, local, &source,
				listing->query.dest_count ? &dest : NULL);
	}
	return ret;
}

/* Says which of the user's choices has left no port address, if one has. */
static void explain_nothing(const struct listing *listing)
{
	const struct braid_query *query = &listing->query;
	const char *also =
		listing->scan.local_count < listing->usable
			? " that the hints, FI_BRAID_DEVICE and FI_BRAID_IFACE allow"
			: "";
	struct braid_error error;

	if (!listing->usable || listing->on_route)
		return;
	if (!listing->selected) {
		braid_tell(
			"FI_BRAID_DEVICE=%.100s and FI_BRAID_IFACE=%.100s leave no active port with an IP address",
			braid_params.device ? braid_params.device : "all",
			braid_params.iface ? braid_params.iface : "all");
		return;
	}
	if (!listing->in_domain)
		braid_error_format(
			&error, FI_ENODATA,
			"the hints name the domain \"%.80s\", which is no RDMA device that braid may use",
			domain_named(listing));
	else if (!listing->scan.local_count)
		return;
	else if (!listing->at_source)
		braid_error_format(
			&error, FI_ENODATA,
			"the source address is %s, which is on no active RDMA port%s",
			braid_addr_text(&query->sources[0].addr).s, also);
	else
		braid_error_format(&error, FI_ENODATA,
				   "%s is reached from no active RDMA port%s",
				   braid_addr_text(&query->dests[0].addr).s,
				   also);
	report(listing, &error);
}

static void review_settings(const struct listing *listing)
{
	braid_params_review(NULL);
	if (!braid_guise)
		braid_params_review_verbs(NULL);
	braid_select_review(&listing->scan, NULL);
}

int braid_getinfo(uint32_t version, const char *node, const char *service,
		  uint64_t flags, const struct fi_info *hints,
		  struct fi_info **list)
{
	struct listing listing = { .version = version,
				   .layered = flags & FROM_LAYERED_PROVIDER,
				   .hints = hints };
	struct braid_error error;
	int ret = 0;

	*list = NULL;
	if (braid_params_check(NULL))
		return -FI_ENODATA;
	if (braid_query_read(&listing.query, node, service, flags, hints,
			     &error)) {
		report(&listing, &error);
		return -FI_ENODATA;
	}
	if (scan_host(&listing, &error)) {
		braid_info("%s", error.data);
		return -FI_ENODATA;
	}
	review_settings(&listing);
	narrow(&listing);
	for (size_t i = 0; i < listing.scan.local_count && !ret; i++)
		ret = add_port_addr(&listing, &listing.scan.locals[i]);
	if (!ret)
		explain_nothing(&listing);
	braid_scan_free(&listing.scan);
	if (ret) {
		fi_freeinfo(listing.list);
		return ret;
	}
	*list = listing.list;
	return *list ? 0 : -FI_ENODATA;
}
