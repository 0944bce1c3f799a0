/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens an endpoint's extra listeners, and chooses among its addresses. */
#include "rdm/extra.h"

#include "device/route.h"
#include "device/select.h"

static bool is_on_device(const struct braid_rdm_ep *rdm,
			 const struct braid_port_addr *local)
{
	return braid_device_same(&local->device, &rdm->ep.device->id);
}

/* A link-local peer is taken to be on the netdev of the endpoint's name. */
static bool is_wanted(const struct braid_rdm_ep *rdm,
		      const struct braid_port_addr *local)
{
	const struct braid_port_addr *own = &rdm->ep.local;

	if (braid_addr_is_link_local(&local->addr) &&
	    local->ifindex != own->ifindex)
		return false;
	return !braid_addr_same_ip(&local->addr, &own->addr) &&
	       (rdm->hears & BRAID_HEARS_BOTH_FAMILIES ||
		local->addr.sa.sa_family == own->addr.sa.sa_family) &&
	       braid_select_allows(local);
}

static void add(struct braid_rdm_ep *rdm, const struct braid_port_addr *local,
		int backlog, braid_cm_id_handler *handler)
{
	struct braid_extra *extra = &rdm->extras[rdm->extra_count];
	struct braid_lease *lease = &extra->listener.lease;
	struct braid_error error;

	*extra = (struct braid_extra){ .rdm = rdm, .local = *local };
	lease->rank = is_on_device(rdm, local) ? BRAID_RANK_OWN_DEVICE
					       : BRAID_RANK_OTHER_DEVICE;
	lease->addr = local->addr;
	braid_addr_set_port(&lease->addr, braid_addr_port(&rdm->addr));
	if (!braid_cm_spare_listen(&extra->listener, backlog, handler, &error))
		rdm->extra_count++;
	else if (is_on_device(rdm, local))
		braid_warn("the RDM endpoint hears one address less: %s",
			   error.data);
}

int braid_extras_open(struct braid_rdm_ep *rdm, int backlog,
		      braid_cm_id_handler *handler)
{
	struct braid_error error;
	struct braid_scan scan;
	size_t count;

	if (!rdm->hears || rdm->ep.pair)
		return 0;
	if (rdm->hears & BRAID_HEARS_OTHER_DEVICES
		    ? braid_scan_all(&scan, &error)
		    : braid_scan_one(&scan, rdm->ep.device, &error))
		return braid_error_refuse(&error);
	count = braid_min(scan.local_count, UINT16_MAX);
	braid_control_lock();
	rdm->extras = calloc(count + 1, sizeof(*rdm->extras));
	for (size_t i = 0; rdm->extras && i < count; i++)
		if (is_wanted(rdm, &scan.locals[i]))
			add(rdm, &scan.locals[i], backlog, handler);
	braid_control_unlock();
	braid_scan_free(&scan);
	return rdm->extras ? 0
			   : braid_refuse(FI_ENOMEM, "no memory for listeners");
}

void braid_extras_close(struct braid_rdm_ep *rdm)
{
	braid_control_lock();
	for (size_t i = 0; i < rdm->extra_count; i++)
		braid_cm_spare_close(&rdm->extras[i].listener);
	braid_control_unlock();
}

static bool is_usable(const struct braid_rdm_ep *rdm, unsigned int via)
{
	return !via || (rdm->extras[via - 1].listener.cm.id &&
			is_on_device(rdm, braid_via_addr(rdm, via)));
}

bool braid_rdm_is_self(const struct braid_rdm_ep *rdm,
		       const union braid_addr *addr)
{
	if (braid_addr_port(addr) != braid_addr_port(&rdm->addr))
		return false;
	for (unsigned int via = 0; via <= rdm->extra_count; via++)
		if (is_usable(rdm, via) &&
		    braid_addr_same_ip(&braid_via_addr(rdm, via)->addr, addr))
			return true;
	return false;
}

static bool shares_subnet(const struct braid_port_addr *local,
			  const union braid_addr *peer)
{
	return local->addr.sa.sa_family == peer->sa.sa_family &&
	       braid_route_on_link(local, peer);
}

/* As last time; or else from the peer's subnet; or else by any route. */
unsigned int braid_via_choose(const struct braid_rdm_ep *rdm,
			      const union braid_addr *peer,
			      unsigned int context)
{
	const struct braid_peer *known;

	if (!rdm->extra_count)
		return 0;
	known = braid_peer_find(&rdm->peers, peer, context);
	if (known && is_usable(rdm, known->via))
		return known->via;
	for (int routed = 0; routed < 2; routed++)
		for (unsigned int via = 0; via <= rdm->extra_count; via++)
			if (is_usable(rdm, via) &&
			    (routed ? braid_route_reaches : shares_subnet)(
				    braid_via_addr(rdm, via), peer))
				return via;
	return 0;
}
