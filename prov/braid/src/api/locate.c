/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Fills in an fi_info's names and addresses, and builds its fid_nic. */
#include "api/locate.h"

#include "api/fid.h"
#include "util/params.h"

/*
 * libfabric's layers copy a fid_nic part by part and keep its operations, so
 * these must serve one in which each block and string is its own allocation.
 */
static int nic_close(struct fid *fid)
{
	struct fid_nic *nic = container_of(fid, struct fid_nic, fid);

	if (nic->device_attr) {
		free(nic->device_attr->name);
		free(nic->device_attr->device_id);
		free(nic->device_attr->device_version);
		free(nic->device_attr->vendor_id);
		free(nic->device_attr->driver);
		free(nic->device_attr->firmware);
	}
	if (nic->link_attr) {
		free(nic->link_attr->address);
		free(nic->link_attr->network_type);
	}
	free(nic->device_attr);
	free(nic->bus_attr);
	free(nic->link_attr);
	free(nic);
	return 0;
}

static bool copy_text(char **to, const char *from)
{
	return !from || (*to = strdup(from));
}

static bool copy_attributes(struct fid_nic *to, const struct fid_nic *from)
{
	const struct fi_device_attr *device = from->device_attr;
	const struct fi_link_attr *link = from->link_attr;

	*to->bus_attr = *from->bus_attr;
	to->link_attr->mtu = link->mtu;
	to->link_attr->speed = link->speed;
	to->link_attr->state = link->state;
	return copy_text(&to->device_attr->name, device->name) &&
	       copy_text(&to->device_attr->device_id, device->device_id) &&
	       copy_text(&to->device_attr->device_version,
			 device->device_version) &&
	       copy_text(&to->device_attr->vendor_id, device->vendor_id) &&
	       copy_text(&to->device_attr->driver, device->driver) &&
	       copy_text(&to->device_attr->firmware, device->firmware) &&
	       copy_text(&to->link_attr->address, link->address) &&
	       copy_text(&to->link_attr->network_type, link->network_type);
}

static struct fid_nic *nic_copy(const struct fid_nic *from)
{
	struct fid_nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->fid = from->fid;
	nic->device_attr = calloc(1, sizeof(*nic->device_attr));
	nic->bus_attr = calloc(1, sizeof(*nic->bus_attr));
	nic->link_attr = calloc(1, sizeof(*nic->link_attr));
	if (nic->device_attr && nic->bus_attr && nic->link_attr &&
	    copy_attributes(nic, from))
		return nic;
	nic_close(&nic->fid);
	return NULL;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct fid_nic **copy = arg;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = nic_copy(container_of(fid, struct fid_nic, fid));
	return *copy ? 0 : -FI_ENOMEM;
}

static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct fid_nic *nic = container_of(fid, struct fid_nic, fid);
	const struct fi_device_attr *device = nic->device_attr;
	const struct fi_link_attr *link = nic->link_attr;
	const struct fi_pci_attr *pci = &nic->bus_attr->attr.pci;
	size_t used = strnlen(buf, len);
	char bus[24] = "unknown";

	if (nic->bus_attr->bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus), "PCI %04x:%02x:%02x.%x",
			 pci->domain_id, pci->bus_id, pci->device_id,
			 pci->function_id);
	snprintf(
		buf + used, len - used,
		"    nic:\n        name: %s\n        vendor_id: %s\n        device_id: %s\n"
		"        driver: %s\n        firmware: %s\n        bus: %s\n        address: %s\n"
		"        mtu: %zu\n        speed: %zu\n        state: %s\n        network_type: %s\n",
		device->name, device->vendor_id, device->device_id,
		device->driver ? device->driver : "", device->firmware, bus,
		link->address, link->mtu, link->speed,
		link->state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN",
		link->network_type);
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

static struct fid_nic *nic_open(const struct braid_device *device,
				const struct braid_port_addr *local,
				const struct fid_nic *known)
{
	struct braid_addr_text address = braid_addr_text(&local->addr);
	char device_id[12], version[12], vendor[12], driver[64];
	struct fi_device_attr attr = {
		.name = (char *)device->id.name,
		.device_id = device_id,
		.device_version = version,
		.vendor_id = vendor,
		.firmware = (char *)device->attr.fw_ver,
	};
	struct fi_link_attr link = {
		.address = address.s,
		.mtu = braid_port_addr_mtu(local),
		.speed = braid_port_addr_mbits(local) * 1000000,
		.state = braid_port_addr_active(local) ? FI_LINK_UP
						       : FI_LINK_DOWN,
		.network_type = braid_port_addr_infiniband(local) ? "InfiniBand"
								  : "Ethernet",
	};
	struct fi_bus_attr bus = { 0 };
	struct fid_nic nic = {
		.fid = { .fclass = FI_CLASS_NIC, .ops = &nic_ops },
		.device_attr = &attr,
		.bus_attr = &bus,
		.link_attr = &link,
	};

	snprintf(device_id, sizeof(device_id), "0x%04x",
		 device->attr.vendor_part_id);
	snprintf(version, sizeof(version), "%u", device->attr.hw_ver);
	snprintf(vendor, sizeof(vendor), "0x%04x", device->attr.vendor_id);
	if (known && !strcmp(known->device_attr->name, device->id.name)) {
		attr.driver = known->device_attr->driver;
		bus = *known->bus_attr;
	} else {
		read_link(device, "device/driver", driver, sizeof(driver));
		attr.driver = driver[0] ? driver : NULL;
		find_bus(&bus, device);
	}
	return nic_copy(&nic);
}

struct braid_fabric_name braid_fabric_name(const struct braid_port_addr *local)
{
	union braid_addr subnet =
		braid_addr_subnet(&local->addr, local->prefix);
	struct braid_fabric_name name = { "braid" };

	if (braid_params.one_fabric)
		return name;
	snprintf(name.s, sizeof(name.s), "%s/%u", braid_addr_text(&subnet).s,
		 local->prefix);
	return name;
}

static bool replace_text(char **field, const char *text)
{
	free(*field);
	*field = strdup(text);
	return *field != NULL;
}

static bool replace_name(void **field, size_t *len, uint32_t format,
			 const struct braid_name *name)
{
	free(*field);
	*field = name ? malloc(BRAID_NAME_ROOM) : NULL;
	*len = *field ? braid_name_write(name, format, true, *field) : 0;
	return *field || !name;
}

int braid_info_locate(struct fi_info *info, const struct braid_device *device,
		      const struct braid_port_addr *local,
		      const struct braid_name *source,
		      const struct braid_name *dest,
		      const struct fi_info *previous)
{
	if (info->nic)
		fi_close(&info->nic->fid);
	info->nic = nic_open(device, local, previous ? previous->nic : NULL);
	if (info->addr_format != FI_ADDR_STR)
		info->addr_format = braid_addr_format(&source->addr);
	if (info->nic &&
	    replace_text(&info->domain_attr->name, device->id.name) &&
	    replace_text(&info->fabric_attr->name,
			 braid_fabric_name(local).s) &&
	    replace_name(&info->src_addr, &info->src_addrlen, info->addr_format,
			 source) &&
	    replace_name(&info->dest_addr, &info->dest_addrlen,
			 info->addr_format, dest))
		return 0;
	return braid_refuse(FI_ENOMEM, "no memory for an fi_info");
}
