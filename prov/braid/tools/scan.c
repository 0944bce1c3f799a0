/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Takes the provider's scan, and adds what the provider has no use for: the
 * ports without an address, and the netdev and bond under each port.
 */
#include "doctor.h"

#include <glob.h>

#include "device/select.h"
#include "sysfs.h"

static void drop_unlisted_addrs(struct braid_scan *scan)
{
	size_t kept = 0;

	for (size_t i = 0; i < scan->local_count; i++)
		if (braid_select_allows(&scan->locals[i]))
			scan->locals[kept++] = scan->locals[i];
	scan->local_count = kept;
}

/* A card's netdevs stand beside its RDMA device, and count ports from 0. */
static bool find_card_netdev(struct doctor_port *port, const char *dir)
{
	char *pattern = doctor_format("%s/device/net/*", dir);
	glob_t found = { 0 };

	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && !*port->netdev; i++)
		if (port->device->attr.phys_port_cnt == 1 ||
		    doctor_read_number("%s/dev_port", found.gl_pathv[i]) ==
			    port->number - 1)
			snprintf(port->netdev, sizeof(port->netdev), "%s",
				 basename(found.gl_pathv[i]));
	globfree(&found);
	free(pattern);
	return *port->netdev != '\0';
}

/* The GID table comes last: it names the bond, not the member. */
static void find_netdev(struct doctor_port *port)
{
	const char *dir = port->device->context->device->ibdev_path;

	if (!doctor_read_line(port->netdev, sizeof(port->netdev), "%s/parent",
			      dir) &&
	    !find_card_netdev(port, dir))
		doctor_read_line(port->netdev, sizeof(port->netdev),
				 "%s/ports/%u/gid_attrs/ndevs/0", dir,
				 port->number);
}

static void find_bond(struct doctor_port *port)
{
	long index = doctor_read_number("/sys/class/net/%s/master/ifindex",
					port->netdev);

	if (doctor_exists("/sys/class/net/%s/master/bonding", port->netdev))
		if_indextoname((unsigned int)index, port->bond);
}

/* A port goes by its addresses or, if its own netdev has none, by its names. */
static bool is_listed(const struct doctor_report *report,
		      const struct doctor_port *port)
{
	struct braid_port_addr bare = { .device = port->device->id,
					.port = port->number };
	const struct braid_port_addr *local = NULL;
	bool addressed = false;

	while ((local = doctor_next_port_addr(report, port, local))) {
		if (braid_select_allows(local))
			return true;
		addressed |= !strcmp(local->netdev, port->netdev) ||
			     !strcmp(local->netdev, port->bond);
	}
	memcpy(bare.netdev, port->netdev, sizeof(bare.netdev));
	memcpy(bare.label, port->bond, sizeof(bare.label));
	return !addressed && braid_select_allows(&bare);
}

static void add_ports(struct doctor_report *report,
		      const struct braid_device *device)
{
	for (unsigned int i = 1; i <= device->attr.phys_port_cnt; i++) {
		struct doctor_port port = { .device = device,
					    .number = (uint8_t)i };

		if (ibv_query_port(device->context, port.number, &port.attr))
			port.attr.state = IBV_PORT_DOWN;
		find_netdev(&port);
		find_bond(&port);
		if (is_listed(report, &port))
			doctor_add_port(report, &port);
	}
}

static int compare_devices(const void *left, const void *right)
{
	const struct braid_scan_device *a = left, *b = right;

	return strverscmp(a->device.id.name, b->device.id.name);
}

int doctor_scan(struct doctor_report *report, struct braid_error *error)
{
	int ret = braid_scan_all(&report->scan, error);

	return ret == -FI_ENODEV ? 0 : ret;
}

void doctor_select(struct doctor_report *report)
{
	struct braid_scan *scan = &report->scan;

	if (!scan->devices)
		return;
	qsort(scan->devices, scan->device_count, sizeof(*scan->devices),
	      compare_devices);
	for (size_t i = 0; i < scan->device_count; i++) {
		const struct braid_scan_device *found = &scan->devices[i];

		if (found->device.context)
			add_ports(report, &found->device);
		else if (braid_select_allows_device(&(struct braid_port_addr){
				 .device = found->device.id }))
			doctor_problem(
				report, "device-unusable",
				doctor_format(
					"%s; its file in /dev/infiniband must be readable and writable",
					braid_error_text(&found->error)),
				doctor_format(
					"chmod a+rw /dev/infiniband/uverbs*"));
	}
	drop_unlisted_addrs(scan);
}
