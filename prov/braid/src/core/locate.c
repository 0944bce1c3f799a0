/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Fills in an fi_info's names and addresses, and builds its fid_nic. */
#include "core/locate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/fid.h"

/* One allocation, so that copying and freeing it are trivial. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	char name[IBV_SYSFS_NAME_MAX], device_id[12], version[12], vendor[12];
	char driver[64], firmware[64], address[80], network[12];
};

static int nic_close(struct fid *fid)
{
	free(container_of(fid, struct nic, fid.fid));
	return 0;
}

static struct fid_nic *nic_copy(const struct nic *from)
{
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	*nic = *from;
	nic->device = (struct fi_device_attr){
		.name = nic->name,
		.device_id = nic->device_id,
		.device_version = nic->version,
		.vendor_id = nic->vendor,
		.driver = nic->driver[0] ? nic->driver : NULL,
		.firmware = nic->firmware,
	};
	nic->link.address = nic->address;
	nic->link.network_type = nic->network;
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	return &nic->fid;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct fid_nic **copy = arg;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = nic_copy(container_of(fid, struct nic, fid.fid));
	return *copy ? 0 : -FI_ENOMEM;
}

static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct nic *nic = container_of(fid, struct nic, fid.fid);
	const struct fi_pci_attr *pci = &nic->bus.attr.pci;
	size_t used = strnlen(buf, len);
	char bus[24] = "unknown";

	if (nic->bus.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus), "PCI %04x:%02x:%02x.%x",
			 pci->domain_id, pci->bus_id, pci->device_id,
			 pci->function_id);
	snprintf(
		buf + used, len - used,
		"    nic:\n        name: %s\n        vendor_id: %s\n        device_id: %s\n"
		"        driver: %s\n        firmware: %s\n        bus: %s\n        address: %s\n"
		"        mtu: %zu\n        speed: %zu\n        state: %s\n        network_type: %s\n",
		nic->name, nic->vendor, nic->device_id, nic->driver,
		nic->firmware, bus, nic->address, nic->link.mtu,
		nic->link.speed,
		nic->link.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN",
		nic->network);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = braid_no_bind,
	.control = nic_control,
	.ops_open = braid_no_ops_open,
	.tostr = nic_tostr,
};

/* The last component of a link under the device's sysfs directory, or "". */
static void read_link(const struct braid_device *device, const char *link,
		      char *name, size_t size)
{
	char path[IBV_SYSFS_PATH_MAX + 32], target[256];
	const char *slash;
	ssize_t len;

	snprintf(path, sizeof(path), "%s/%s",
		 device->context->device->ibdev_path, link);
	len = readlink(path, target, sizeof(target) - 1);
	target[len > 0 ? len : 0] = '\0';
	slash = strrchr(target, '/');
	snprintf(name, size, "%.*s", (int)size - 1, slash ? slash + 1 : target);
}

static void find_bus(struct fi_bus_attr *bus, const struct braid_device *device)
{
	unsigned int domain, number, slot, function;
	char name[32];

	read_link(device, "device", name, sizeof(name));
	if (sscanf(name, "%x:%x:%x.%x", &domain, &number, &slot, &function) !=
	    4)
		return;
	bus->bus_type = FI_BUS_PCI;
	bus->attr.pci =
		(struct fi_pci_attr){ (uint16_t)domain, (uint8_t)number,
				      (uint8_t)slot, (uint8_t)function };
}

/* Both fields have one bit set: see ibv_query_port(3).  In bits a second. */
static size_t port_speed(const struct ibv_port_attr *port)
{
	static const size_t widths[] = { 1, 4, 8, 12, 2 };
	static const size_t megabits[] = { 2500,  5000,	 10000, 10000,
					   14000, 25000, 50000, 100000 };
	size_t width = (size_t)ffs(port->active_width) - 1,
	       speed = (size_t)ffs(port->active_speed) - 1;

	if (width >= count_of(widths) || speed >= count_of(megabits))
		return 0;
	return widths[width] * megabits[speed] * 1000000;
}

static struct fid_nic *nic_open(const struct braid_device *device,
				const struct braid_site *site)
{
	struct nic nic = {
		.fid.fid = { .fclass = FI_CLASS_NIC, .ops = &nic_ops },
		.link.mtu = braid_site_mtu(site),
		.link.speed = port_speed(&site->port_attr),
		.link.state =
			braid_site_active(site) ? FI_LINK_UP : FI_LINK_DOWN,
	};

	snprintf(nic.name, sizeof(nic.name), "%s", device->id.name);
	snprintf(nic.device_id, sizeof(nic.device_id), "0x%04x",
		 device->attr.vendor_part_id);
	snprintf(nic.version, sizeof(nic.version), "%u", device->attr.hw_ver);
	snprintf(nic.vendor, sizeof(nic.vendor), "0x%04x",
		 device->attr.vendor_id);
	snprintf(nic.firmware, sizeof(nic.firmware), "%s", device->attr.fw_ver);
	snprintf(nic.address, sizeof(nic.address), "%s",
		 braid_addr_text(&site->addr).s);
	snprintf(nic.network, sizeof(nic.network), "%s",
		 braid_site_infiniband(site) ? "InfiniBand" : "Ethernet");
	read_link(device, "device/driver", nic.driver, sizeof(nic.driver));
	find_bus(&nic.bus, device);
	return nic_copy(&nic);
}

struct braid_fabric_name braid_fabric_name(const struct braid_site *site)
{
	union braid_addr subnet = braid_addr_subnet(&site->addr, site->prefix);
	struct braid_fabric_name name;

	snprintf(name.s, sizeof(name.s), "%s/%u", braid_addr_text(&subnet).s,
		 site->prefix);
	return name;
}

static bool replace_text(char **field, const char *text)
{
	free(*field);
	*field = strdup(text);
	return *field != NULL;
}

static bool replace_name(void **field, size_t *len,
			 const struct braid_name *name)
{
	free(*field);
	*field = name ? malloc(BRAID_NAME_SIZE) : NULL;
	*len = *field ? braid_name_encode(name, *field) : 0;
	return *field || !name;
}

int braid_info_locate(struct fi_info *info, const struct braid_device *device,
		      const struct braid_site *site,
		      const struct braid_name *source,
		      const struct braid_name *dest)
{
	if (info->nic)
		fi_close(&info->nic->fid);
	info->nic = nic_open(device, site);
	info->addr_format = braid_addr_format(&source->addr);
	if (info->nic &&
	    replace_text(&info->domain_attr->name, device->id.name) &&
	    replace_text(&info->fabric_attr->name, braid_fabric_name(site).s) &&
	    replace_name(&info->src_addr, &info->src_addrlen, source) &&
	    replace_name(&info->dest_addr, &info->dest_addrlen, dest))
		return 0;
	return braid_refuse(FI_ENOMEM, "no memory for an fi_info");
}
