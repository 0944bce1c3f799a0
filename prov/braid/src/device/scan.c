/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Matches the host's IP addresses with the devices' ports and GID tables. */
#include "device/scan.h"

#include <ifaddrs.h>

#include "device/held.h"

/* For a port that gives no limit, as mana's does. */
#define ASSUMED_MESSAGE_SIZE (1U << 30)

/* A port may have room for a thousand GIDs, and the kernel clears all of it. */
#define USUAL_GIDS 32

struct gid_table {
	struct ibv_port_attr *ports; /* port 1 comes first */
	struct ibv_gid_entry *entries;
	size_t count;
	bool needs_bind; /* a port's GIDs are not IP addresses */
};

static int query_gids(const struct braid_device *device,
		      struct gid_table *table, size_t room)
{
	ssize_t count;

	free(table->entries);
	table->entries = calloc(room, sizeof(*table->entries));
	if (!table->entries)
		return -FI_ENOMEM;
	count = ibv_query_gid_table(device->context, table->entries, room, 0);
	if (count < 0)
		return (int)count;
	table->count = (size_t)count;
	return 0;
}

static int read_gids(const struct braid_device *device, struct gid_table *table)
{
	size_t room = 1;
	int ret;

	table->needs_bind = device->iwarp;
	table->ports =
		calloc(device->attr.phys_port_cnt, sizeof(*table->ports));
	if (!table->ports)
		return -FI_ENOMEM;
	for (unsigned int i = 0; i < device->attr.phys_port_cnt; i++) {
		struct ibv_port_attr *attr = &table->ports[i];

		ret = ibv_query_port(device->context, (uint8_t)(i + 1), attr);
		if (ret)
			return braid_negate(ret);
		if (!attr->max_msg_sz)
			attr->max_msg_sz = ASSUMED_MESSAGE_SIZE;
		room += (size_t)attr->gid_tbl_len;
		table->needs_bind |=
			attr->link_layer != IBV_LINK_LAYER_ETHERNET;
	}

	/* EINVAL says that the entries do not fit. */
	ret = query_gids(device, table, USUAL_GIDS);
	return ret == -EINVAL ? query_gids(device, table, room) : ret;
}

static bool is_gid_of(const struct ibv_gid_entry *entry,
		      const union braid_addr *addr)
{
	struct in6_addr ip = braid_addr_ip(addr);

	return entry->gid_type != IBV_GID_TYPE_IB &&
	       !memcmp(entry->gid.raw, ip.s6_addr, sizeof(ip.s6_addr));
}

static bool may_hold(const struct gid_table *table,
		     const union braid_addr *addr)
{
	for (size_t i = 0; i < table->count; i++)
		if (is_gid_of(&table->entries[i], addr))
			return true;
	return table->needs_bind;
}

static void take_gid(struct braid_port_addr *local,
		     const struct ibv_gid_entry *entry)
{
	local->port = (uint8_t)entry->port_num;
	local->gid = entry->gid;
	local->gid_index = entry->gid_index;
	local->gid_type = (enum ibv_gid_type)entry->gid_type;
}

/* A VLAN shares its parent's link-local GID, so the ifindex is in the key. */
static bool place_roce(struct braid_port_addr *local,
		       const struct gid_table *table)
{
	const struct ibv_gid_entry *best = NULL;

	for (size_t i = 0; i < table->count; i++) {
		const struct ibv_gid_entry *entry = &table->entries[i];

		if (is_gid_of(entry, &local->addr) &&
		    entry->ndev_ifindex == local->ifindex &&
		    (!best || entry->gid_type > best->gid_type))
			best = entry;
	}
	if (best)
		take_gid(local, best);
	return best != NULL;
}

static bool take_binding(struct braid_port_addr *local,
			 const struct braid_device *device,
			 const struct gid_table *table,
			 const struct rdma_cm_id *id)
{
	const struct rdma_ib_addr *ib = &id->route.addr.addr.ibaddr;
	struct braid_device_id bound = braid_device_identify(id->verbs->device);
	int pkey_index;

	if (!braid_device_same(&bound, &device->id))
		return false;
	local->port = id->port_num;
	if (device->iwarp)
		return true;
	pkey_index = ibv_get_pkey_index(device->context, local->port, ib->pkey);
	if (pkey_index < 0) /* a limited member of the partition */
		pkey_index = ibv_get_pkey_index(device->context, local->port,
						ib->pkey & htobe16(0x7fff));
	local->pkey = be16toh(ib->pkey);
	local->pkey_index = (uint16_t)pkey_index;
	for (size_t i = 0; i < table->count; i++) {
		const struct ibv_gid_entry *entry = &table->entries[i];

		if (entry->port_num == local->port &&
		    entry->gid_type == IBV_GID_TYPE_IB &&
		    !memcmp(entry->gid.raw, ib->sgid.raw,
			    sizeof(entry->gid.raw))) {
			take_gid(local, entry);
			return pkey_index >= 0;
		}
	}
	return false;
}

/* On InfiniBand and iWARP only rdma_cm knows where an address belongs. */
static bool place_by_bind(struct braid_port_addr *local,
			  const struct braid_device *device,
			  const struct gid_table *table)
{
	struct rdma_cm_id *id;
	bool placed;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP))
		return false;
	placed = !rdma_bind_addr(id, &local->addr.sa) && id->verbs &&
		 take_binding(local, device, table, id);
	braid_held_note(id);
	rdma_destroy_id(id);
	return placed;
}

static bool describe_netdev(struct braid_port_addr *local,
			    const struct ifaddrs *ifa)
{
	union braid_addr mask;
	struct in6_addr bits;

	if (!ifa->ifa_addr || !ifa->ifa_netmask ||
	    ifa->ifa_flags & IFF_LOOPBACK ||
	    (ifa->ifa_addr->sa_family != AF_INET &&
	     ifa->ifa_addr->sa_family != AF_INET6))
		return false;
	if (braid_addr_import(&local->addr, ifa->ifa_addr,
			      BRAID_ADDR_UNSIZED) ||
	    braid_addr_import(&mask, ifa->ifa_netmask, BRAID_ADDR_UNSIZED))
		return false;
	bits = braid_addr_ip(&mask);
	for (size_t i = mask.sa.sa_family == AF_INET ? 12 : 0; i < 16; i++)
		local->prefix +=
			(unsigned int)__builtin_popcount(bits.s6_addr[i]);

	/* "eth0:1" is a label of an address of eth0. */
	snprintf(local->label, sizeof(local->label), "%s", ifa->ifa_name);
	memcpy(local->netdev, ifa->ifa_name,
	       braid_min(strcspn(ifa->ifa_name, ":"), IF_NAMESIZE - 1));
	return true;
}

/* Looking an index up takes a socket, so the scan's own are used again. */
static unsigned int index_of(const struct braid_scan *scan, const char *netdev)
{
	for (size_t i = 0; i < scan->local_count; i++)
		if (!strcmp(scan->locals[i].netdev, netdev))
			return scan->locals[i].ifindex;
	return if_nametoindex(netdev);
}

static int append(struct braid_scan *scan, const struct braid_port_addr *local)
{
	struct braid_port_addr *locals = reallocarray(
		scan->locals, scan->local_count + 1, sizeof(*locals));

	if (!locals)
		return -FI_ENOMEM;
	locals[scan->local_count++] = *local;
	scan->locals = locals;
	return 0;
}

static int add_device(struct braid_scan *scan,
		      const struct braid_device *device,
		      const struct ifaddrs *addrs, struct braid_error *error)
{
	struct gid_table table = { 0 };
	unsigned int position = 0;
	int ret = read_gids(device, &table);

	for (const struct ifaddrs *ifa = addrs; ifa && !ret;
	     ifa = ifa->ifa_next) {
		struct braid_port_addr local = { .device = device->id,
						 .position = position++,
						 .pkey = 0xffff };

		if (!describe_netdev(&local, ifa) ||
		    !may_hold(&table, &local.addr) ||
		    !(local.ifindex = index_of(scan, local.netdev)))
			continue;
		if (!place_roce(&local, &table) &&
		    !(table.needs_bind &&
		      place_by_bind(&local, device, &table)))
			continue;
		local.port_attr = table.ports[local.port - 1];
		ret = append(scan, &local);
	}
	free(table.ports);
	free(table.entries);
	if (ret)
		return braid_error_set(
			error, ret, "cannot read the ports and GIDs of %s: %s",
			device->id.name, fi_strerror(-braid_negate(ret)));
	return 0;
}

static int rank(const struct braid_port_addr *local)
{
	return !braid_port_addr_active(local) * 4 +
	       braid_addr_is_link_local(&local->addr) * 2 +
	       (local->addr.sa.sa_family == AF_INET6);
}

static int compare_port_addrs(const void *left, const void *right)
{
	const struct braid_port_addr *a = left, *b = right;
	int order = rank(a) - rank(b);

	if (!order)
		order = strverscmp(a->device.name, b->device.name);
	if (!order)
		order = a->port - b->port;
	if (!order)
		order = strverscmp(a->netdev, b->netdev);
	if (!order)
		order = !!strchr(a->label, ':') - !!strchr(b->label, ':');

	/* The kernel lists IPv4 addresses oldest first, but not IPv6 ones. */
	if (!order && a->addr.sa.sa_family == AF_INET)
		order = (int)a->position - (int)b->position;
	return order ? order : braid_addr_compare(&a->addr, &b->addr);
}

static int list_addrs(struct ifaddrs **addrs, struct braid_error *error)
{
	if (getifaddrs(addrs))
		return braid_error_set(error, errno,
				       "cannot list the network interfaces: %s",
				       fi_strerror(errno));
	return 0;
}

static int finish(struct braid_scan *scan, struct ifaddrs *addrs, int ret)
{
	freeifaddrs(addrs);
	if (ret)
		braid_scan_free(scan);
	else if (scan->locals)
		qsort(scan->locals, scan->local_count, sizeof(*scan->locals),
		      compare_port_addrs);
	return ret;
}

int braid_scan_one(struct braid_scan *scan, const struct braid_device *device,
		   struct braid_error *error)
{
	struct ifaddrs *addrs;
	int ret = list_addrs(&addrs, error);

	*scan = (struct braid_scan){ 0 };
	return ret ? ret
		   : finish(scan, addrs,
			    add_device(scan, device, addrs, error));
}

/* A device that fails is kept, with its reason, and hides no other. */
static int open_devices(struct braid_scan *scan, struct ibv_device **list,
			size_t count)
{
	scan->devices = calloc(count, sizeof(*scan->devices));
	if (!scan->devices)
		return -FI_ENOMEM;
	scan->device_count = count;
	for (size_t i = 0; i < count; i++)
		braid_device_open(&scan->devices[i].device, list[i],
				  &scan->devices[i].error);
	return 0;
}

int braid_scan_devices(struct braid_scan *scan, struct braid_error *error)
{
	int count = 0, ret = 0;
	struct ibv_device **list = ibv_get_device_list(&count);

	*scan = (struct braid_scan){ 0 };
	if (!list)
		return braid_error_set(
			error, FI_ENODEV,
			"there is no RDMA device: %s; is the ib_uverbs module loaded?",
			fi_strerror(errno));
	braid_held_compare(list);
	if (!count)
		ret = braid_error_set(error, FI_ENODEV,
				      "there is no RDMA device");
	else if (open_devices(scan, list, (size_t)count))
		ret = braid_error_set(error, FI_ENOMEM,
				      "no memory for the device list");
	ibv_free_device_list(list);
	return ret;
}

int braid_scan_addresses(struct braid_scan *scan, struct braid_error *error)
{
	struct ifaddrs *addrs;
	int ret = list_addrs(&addrs, error);

	if (ret) {
		braid_scan_free(scan);
		return ret;
	}
	for (size_t i = 0; i < scan->device_count; i++) {
		struct braid_scan_device *found = &scan->devices[i];
		size_t before = scan->local_count;

		if (found->device.context &&
		    add_device(scan, &found->device, addrs, &found->error)) {
			scan->local_count = before;
			braid_device_close(&found->device);
		}
	}
	return finish(scan, addrs, 0);
}

int braid_scan_all(struct braid_scan *scan, struct braid_error *error)
{
	int ret = braid_scan_devices(scan, error);

	return ret ? ret : braid_scan_addresses(scan, error);
}

void braid_scan_free(struct braid_scan *scan)
{
	for (size_t i = 0; i < scan->device_count; i++)
		braid_device_close(&scan->devices[i].device);
	free(scan->devices);
	free(scan->locals);
	*scan = (struct braid_scan){ 0 };
}

bool braid_port_addr_has(const struct braid_port_addr *local,
			 const union braid_addr *addr)
{
	return braid_addr_same_ip(&local->addr, addr) &&
	       (!braid_addr_is_link_local(addr) || !addr->in6.sin6_scope_id ||
		addr->in6.sin6_scope_id == local->ifindex);
}

const struct braid_port_addr *braid_scan_find(const struct braid_scan *scan,
					      const union braid_addr *addr)
{
	for (size_t i = 0; i < scan->local_count; i++)
		if (braid_port_addr_has(&scan->locals[i], addr))
			return &scan->locals[i];
	return NULL;
}
