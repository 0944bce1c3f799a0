/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Checks the routes: to the peer, and between devices that share a subnet.
 * By default Linux lets any netdev answer for, and send from, any address of
 * the host, whereas a device accepts RDMA packets only for its own.
 */
#include "doctor.h"

#include "device/route.h"
#include "sysfs.h"
#include "words.h"

/* Added to an ifindex, this numbers a routing table clear of the usual ones. */
#define FIRST_TABLE 1000

static const struct braid_port_addr *find_rival(
	const struct braid_scan *scan, const struct braid_port_addr *local)
{
	for (size_t i = 0; i < scan->local_count; i++) {
		const struct braid_port_addr *other = &scan->locals[i];
		unsigned int bits = braid_min(local->prefix, other->prefix);
		union braid_addr ours = braid_addr_subnet(&local->addr, bits);
		union braid_addr theirs = braid_addr_subnet(&other->addr, bits);

		if (other->ifindex != local->ifindex &&
		    !braid_device_same(&other->device, &local->device) &&
		    braid_addr_same_ip(&ours, &theirs))
			return other;
	}
	return NULL;
}

/* Of the netdev's own value and that for all, the kernel uses the larger. */
static long setting(const struct braid_port_addr *local, const char *name)
{
	long all = doctor_read_number("/proc/sys/net/ipv4/conf/all/%s", name);
	long own = doctor_read_number("/proc/sys/net/ipv4/conf/%s/%s",
				      local->netdev, name);

	return all > own ? all : own;
}

/* Takes `fault` and `fix`. */
static void report_shared(struct doctor_report *report, const char *id,
			  const struct braid_port_addr *local, char *fault,
			  char *fix)
{
	const struct braid_port_addr *rival = find_rival(&report->scan, local);

	doctor_problem(
		report, id,
		doctor_format("%s of %s shares a subnet with %s of %s, and %s",
			      local->netdev, local->device.name, rival->netdev,
			      rival->device.name, fault),
		fix);
	free(fault);
}

static void report_setting(struct doctor_report *report, const char *id,
			   const struct braid_port_addr *local,
			   const char *name, int wanted, const char *effect)
{
	/* With slashes, sysctl leaves the dot in a VLAN's name alone. */
	char *assignment = doctor_format("net/ipv4/conf/%s/%s=%d",
					 local->netdev, name, wanted);

	report_shared(
		report, id, local,
		doctor_format("with %s=%ld it %s", name, setting(local, name),
			      effect),
		doctor_format("sysctl -w %s", doctor_quote(assignment).s));
	free(assignment);
}

/* The netdev by which packets leave `local` for a neighbour; 0 if unknown. */
static unsigned int egress(const struct braid_port_addr *local)
{
	union braid_addr subnet =
		braid_addr_subnet(&local->addr, local->prefix);
	struct in6_addr ip = braid_addr_ip(&subnet);
	unsigned int ifindex = 0;

	/* The first few addresses may be this host's own. */
	while (!ifindex && ++ip.s6_addr[15]) {
		union braid_addr neighbour, its_subnet;

		braid_addr_from_ip(&neighbour, &ip);
		its_subnet = braid_addr_subnet(&neighbour, local->prefix);
		if (!braid_addr_same_ip(&its_subnet, &subnet))
			break;
		ifindex = braid_route_egress(&local->addr, &neighbour);
	}
	return ifindex;
}

static bool check_source_route(struct doctor_report *report,
			       const struct braid_port_addr *local)
{
	union braid_addr subnet =
		braid_addr_subnet(&local->addr, local->prefix);
	const char *ip = local->addr.sa.sa_family == AF_INET ? "ip" : "ip -6";
	unsigned int table = FIRST_TABLE + local->ifindex;
	unsigned int ifindex = egress(local);
	char netdev[IF_NAMESIZE];

	if (ifindex == local->ifindex || !if_indextoname(ifindex, netdev))
		return true;
	report_shared(
		report, "subnet-route", local,
		doctor_format("no routing rule keeps packets from %s off %s",
			      doctor_ip(&local->addr).s, netdev),
		doctor_format(
			"%s route replace %s/%u dev %s table %u && %s rule add from %s table %u",
			ip, doctor_ip(&subnet).s, local->prefix,
			doctor_quote(local->netdev).s, table, ip,
			doctor_ip(&local->addr).s, table));
	return false;
}

static void check_arp(struct doctor_report *report,
		      const struct braid_port_addr *local, bool routed)
{
	long ignore = setting(local, "arp_ignore");

	if (ignore != 1 && ignore != 2 &&
	    !(routed && setting(local, "arp_filter")))
		report_setting(report, "subnet-arp-ignore", local, "arp_ignore",
			       1,
			       "answers ARP requests for the other's address");
	if (setting(local, "arp_announce") != 2)
		report_setting(
			report, "subnet-arp-announce", local, "arp_announce", 2,
			"may send ARP requests from the other's address");
	if (!routed && setting(local, "rp_filter") == 1)
		report_setting(report, "subnet-rp-filter", local, "rp_filter",
			       2, "drops what arrives from that subnet");
}

static bool first_on_netdev(const struct braid_scan *scan,
			    const struct braid_port_addr *local)
{
	for (const struct braid_port_addr *other = scan->locals; other < local;
	     other++)
		if (other->ifindex == local->ifindex &&
		    other->addr.sa.sa_family == AF_INET &&
		    find_rival(scan, other))
			return false;
	return true;
}

void doctor_check_subnets(struct doctor_report *report)
{
	const struct braid_scan *scan = &report->scan;

	for (size_t i = 0; i < scan->local_count; i++) {
		const struct braid_port_addr *local = &scan->locals[i];
		bool routed;

		if (braid_addr_is_link_local(&local->addr) ||
		    !find_rival(scan, local))
			continue;
		routed = check_source_route(report, local);
		if (local->addr.sa.sa_family == AF_INET &&
		    first_on_netdev(scan, local))
			check_arp(report, local, routed);
	}
}

void doctor_check_peer(struct doctor_report *report)
{
	const struct braid_scan *scan = &report->scan;
	const char *netdev =
		scan->local_count ? scan->locals[0].netdev : "NETDEV";

	report->way = braid_route_choose(scan, &report->peer);
	if (report->way && braid_addr_is_link_local(&report->peer) &&
	    report->peer.in6.sin6_scope_id &&
	    report->peer.in6.sin6_scope_id != report->way->ifindex)
		report->way = NULL;
	if (!report->way)
		doctor_problem(
			report, "peer-unreachable",
			doctor_format("no RDMA device has a route to %s",
				      doctor_ip(&report->peer).s),
			doctor_format("ip route add %s via GATEWAY dev %s",
				      doctor_ip(&report->peer).s,
				      doctor_quote(netdev).s));
}
