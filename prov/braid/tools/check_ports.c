/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checks each port's link, its addresses and the bond that it is in. */
#include "doctor.h"

#include "sysfs.h"
#include "words.h"

static bool netdev_is_up(const char *netdev)
{
	return doctor_read_number("/sys/class/net/%s/flags", netdev) & IFF_UP;
}

static void report_down(struct doctor_report *report,
			const struct doctor_port *port)
{
	const char *device = port->device->id.name;
	const char *cause = "it has no link; check the cable and the switch";
	char *fix;

	if (port->attr.link_layer != IBV_LINK_LAYER_ETHERNET &&
	    port->attr.state != IBV_PORT_DOWN) {
		cause = "no subnet manager has configured it";
		fix = doctor_format("systemctl start opensm");
	} else if (port->attr.link_layer != IBV_LINK_LAYER_ETHERNET ||
		   !*port->netdev) {
		fix = doctor_format("rdma link show %s/%u",
				    doctor_quote(device).s, port->number);
	} else if (netdev_is_up(port->netdev)) {
		fix = doctor_format("ethtool %s", doctor_quote(port->netdev).s);
	} else {
		cause = "its netdev is switched off";
		fix = doctor_format("ip link set dev %s up",
				    doctor_quote(port->netdev).s);
	}
	doctor_problem(report, "port-down",
		       doctor_format("port %u of %s is not active: %s",
				     port->number, device, cause),
		       fix);
}

static bool same_bond(const struct doctor_port *a, const struct doctor_port *b)
{
	return *a->bond && !strcmp(a->bond, b->bond);
}

/* A bond's addresses stand on its active member alone. */
static bool is_standby(const struct doctor_port *port)
{
	char state[16];

	doctor_read_line(state, sizeof(state),
			 "/sys/class/net/%s/bonding_slave/state", port->netdev);
	return !strcmp(state, "backup");
}

static char *address_command(const struct doctor_port *port)
{
	const char *netdev = *port->bond ? port->bond : port->netdev;

	if (!*netdev && port->attr.link_layer != IBV_LINK_LAYER_ETHERNET)
		return doctor_format("modprobe ib_ipoib");
	return doctor_format("ip address add ADDRESS/PREFIX dev %s",
			     doctor_quote(*netdev ? netdev : "NETDEV").s);
}

static void check_addresses(struct doctor_report *report,
			    const struct doctor_port *port)
{
	/* Link-local addresses are listed last. */
	const struct braid_port_addr *best =
		doctor_next_port_addr(report, port, NULL);

	if (is_standby(port))
		return;
	if (!best)
		doctor_problem(
			report, "no-ip",
			doctor_format(
				"port %u of %s has no IP address, so braid does not offer it",
				port->number, port->device->id.name),
			address_command(port));
	else if (braid_addr_is_link_local(&best->addr))
		doctor_warning(
			report, "link-local-only",
			doctor_format(
				"port %u of %s has only a link-local address, which reaches no peer beyond its link and no IPv4 peer",
				port->number, port->device->id.name),
			address_command(port));
}

/* Pairs each member with the bond's first, and offers to drop the idle one. */
static void check_bond(struct doctor_report *report,
		       const struct doctor_port *port)
{
	const struct doctor_port *first = report->ports;

	while (first < port && !same_bond(first, port))
		first++;
	if (first->device == port->device)
		return;
	doctor_problem(
		report, "bond-spans-devices",
		doctor_format(
			"%s joins %s of %s and %s of %s, so a failover moves its addresses to another device and ends their connections with FI_EDOMAIN; bond the ports of one device, unless the application keeps a domain on each",
			port->bond, first->netdev, first->device->id.name,
			port->netdev, port->device->id.name),
		doctor_format("ip link set dev %s nomaster",
			      doctor_quote(is_standby(first) ? first->netdev
							     : port->netdev)
				      .s));
}

void doctor_check_ports(struct doctor_report *report)
{
	for (size_t i = 0; i < report->port_count; i++) {
		const struct doctor_port *port = &report->ports[i];

		if (port->attr.state == IBV_PORT_ACTIVE)
			check_addresses(report, port);
		else
			report_down(report, port);
		check_bond(report, port);
	}
}
