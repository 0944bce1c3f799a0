/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Checks the routes: to the peer, and between devices that share a subnet.
 * By default Linux lets any netdev answer for, and send from, any address of
 * the host, whereas a device accepts RDMA packets only for its own.
 */
#include "doctor.h"

#include <stdlib.h>

#include "device/route.h"
#include "sysfs.h"
#include "words.h"

/* Added to an ifindex, this numbers a routing table clear of the usual ones. */
#define FIRST_TABLE 1000

static const struct braid_port_addr *find_rival(
	const struct braid_scan *scan, const struct braid_port_addr *port_addr)
{
	for (size_t i = 0; i < scan->port_addr_count; i++) {
		const struct braid_port_addr *other = &scan->port_addrs[i];
		unsigned int bits = braid_min(port_addr->prefix, other->prefix);
		union braid_addr ours =
			braid_addr_subnet(&port_addr->addr, bits);
		union braid_addr theirs = braid_addr_subnet(&other->addr, bits);

		if (other->ifindex != port_addr->ifindex &&
		    !braid_device_same(&other->device, &port_addr->device) &&
		    braid_addr_same_ip(&ours, &theirs))
			return other;
	}
	return NULL;
}

/* Of the netdev's own value and that for all, the kernel uses the larger. */
static long setting(const struct braid_port_addr *port_addr, const char *name)
{
	long all = doctor_read_number("/proc/sys/net/ipv4/conf/all/%s", name);
	long own = doctor_read_number("/proc/sys/net/ipv4/conf/%s/%s",
				      port_addr->netdev, name);

	return all > own ? all : own;
}

/* Takes `fault` and `fix`. */
static void report_shared(struct doctor_report *report, const char *id,
			  const struct braid_port_addr *port_addr, char *fault,
			  char *fix)
{
	const struct braid_port_addr *rival =
		find_rival(&report->scan, port_addr);

	doctor_problem(
		report, id,
		doctor_format("%s of %s shares a subnet with %s of %s, and %s",
			      port_addr->netdev, port_addr->device.name,
			      rival->netdev, rival->device.name, fault),
		fix);
	free(fault);
}

static void report_setting(struct doctor_report *report, const char *id,
			   const struct braid_port_addr *port_addr,
			   const char *name, int wanted, const char *effect)
{
	/* With slashes, sysctl leaves the dot in a VLAN's name alone. */
	char *assignment = doctor_format("net/ipv4/conf/%s/%s=%d",
					 port_addr->netdev, name, wanted);

	report_shared(
		report, id, port_addr,
		doctor_format("with %s=%ld it %s", name,
			      setting(port_addr, name), effect),
		doctor_format("sysctl -w %s", doctor_quote(assignment).s));
	free(assignment);
}

/* The netdev by which the site's packets to a neighbour leave; 0 if unknown. */
static unsigned int egress(const struct braid_port_addr *port_addr)
{
	union braid_addr subnet =
		braid_addr_subnet(&port_addr->addr, port_addr->prefix);
	struct in6_addr ip = braid_addr_ip(&subnet);
	unsigned int ifindex = 0;

	/* The first few addresses may be this host's own. */
	while (!ifindex && ++ip.s6_addr[15]) {
		union braid_addr neighbour, its_subnet;

		braid_addr_from_ip(&neighbour, &ip);
		its_subnet = braid_addr_subnet(&neighbour, port_addr->prefix);
		if (!braid_addr_same_ip(&its_subnet, &subnet))
			break;
		ifindex = braid_route_egress(&port_addr->addr, &neighbour);
	}
	return ifindex;
}

static bool check_source_route(struct doctor_report *report,
			       const struct braid_port_addr *port_addr)
{
	union braid_addr subnet =
		braid_addr_subnet(&port_addr->addr, port_addr->prefix);
	const char *ip =
		port_addr->addr.sa.sa_family == AF_INET ? "ip" : "ip -6";
	unsigned int table = FIRST_TABLE + port_addr->ifindex;
	unsigned int ifindex = egress(port_addr);
	char netdev[IF_NAMESIZE];

	if (ifindex == port_addr->ifindex || !if_indextoname(ifindex, netdev))
		return true;
	report_shared(
		report, "subnet-route", port_addr,
		doctor_format("no routing rule keeps packets from %s off %s",
			      doctor_ip(&port_addr->addr).s, netdev),
		doctor_format(
			"%s route replace %s/%u dev %s table %u && %s rule add from %s table %u",
			ip, doctor_ip(&subnet).s, port_addr->prefix,
			doctor_quote(port_addr->netdev).s, table, ip,
			doctor_ip(&port_addr->addr).s, table));
	return false;
}

static void check_arp(struct doctor_report *report,
		      const struct braid_port_addr *port_addr, bool routed)
{
	long ignore = setting(port_addr, "arp_ignore");

	if (ignore != 1 && ignore != 2 &&
	    !(routed && setting(port_addr, "arp_filter")))
		report_setting(report, "subnet-arp-ignore", port_addr,
			       "arp_ignore", 1,
			       "answers ARP requests for the other's address");
	if (setting(port_addr, "arp_announce") != 2)
		report_setting(
			report, "subnet-arp-announce", port_addr,
			"arp_announce", 2,
			"may send ARP requests from the other's address");
	if (!routed && setting(port_addr, "rp_filter") == 1)
		report_setting(report, "subnet-rp-filter", port_addr,
			       "rp_filter", 2,
			       "drops what arrives from that subnet");
}

static bool first_on_netdev(const struct braid_scan *scan,
			    const struct braid_port_addr *port_addr)
{
	for (const struct braid_port_addr *other = scan->port_addrs;
	     other < port_addr; other++)
		if (other->ifindex == port_addr->ifindex &&
		    other->addr.sa.sa_family == AF_INET &&
		    find_rival(scan, other))
			return false;
	return true;
}

void doctor_check_subnets(struct doctor_report *report)
{
	const struct braid_scan *scan = &report->scan;

	for (size_t i = 0; i < scan->port_addr_count; i++) {
		const struct braid_port_addr *port_addr = &scan->port_addrs[i];
		bool routed;

		if (braid_addr_is_link_local(&port_addr->addr) ||
		    !find_rival(scan, port_addr))
			continue;
		routed = check_source_route(report, port_addr);
		if (port_addr->addr.sa.sa_family == AF_INET &&
		    first_on_netdev(scan, port_addr))
			check_arp(report, port_addr, routed);
	}
}

void doctor_check_peer(struct doctor_report *report)
{
	const struct braid_scan *scan = &report->scan;
	const char *netdev =
		scan->port_addr_count ? scan->port_addrs[0].netdev : "NETDEV";

	report->way = braid_route_choose(scan, &report->peer);
	if (!report->way)
		doctor_problem(
			report, "peer-unreachable",
			doctor_format("no RDMA device has a route to %s",
				      doctor_ip(&report->peer).s),
			doctor_format("ip route add %s via GATEWAY dev %s",
				      doctor_ip(&report->peer).s,
				      doctor_quote(netdev).s));
}
