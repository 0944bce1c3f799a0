/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The profiles, and the devices, ports and addresses that they give. */
#include <stdio.h>

#include "internal.h"

#define FIRST_IFINDEX 9000 /* clear of the host's own */

#define QUEUES                                                                 \
	.max_cqe = 65535, .max_wr = 16384, .max_sge = SIM_MAX_SGE,             \
	.max_rd_atom = 16, .mtu = IBV_MTU_4096
#define ROOMY QUEUES, .windows = true, .max_inline = SIM_MAX_INLINE

static const struct sim_profile profiles[] = {
	{ "roce", .ports = 1, ROOMY },
	{ "ib", .infiniband = true, .ports = 1, ROOMY },
	{ "iwarp", .iwarp = true, .vendor_id = 0x626d74, .fixed_cq = true,
	  .ports = 1, ROOMY },
	{ "no-srq", .no_srq = true, .ports = 1, ROOMY },
	{ "no-atomics", .no_atomics = true, .ports = 1, ROOMY },
	{ "incoherent", .atomic_window_us = 50, .ports = 1, ROOMY },
	{ "ports", .ports = 2, ROOMY },
	{ "rxe", .vendor_id = 0xffffff, .live_psn = true, .srq_leaks = true,
	  .flushes_lazily = true, .fence_stalls = true, .no_dmabuf = true,
	  .ports = 1, ROOMY },
	{ "apm", .infiniband = true, .migration = true, .ports = 2, ROOMY },
	{ "mlx5", .vendor_id = 0x2c9, .ece = true, .live_psn = true, .ports = 1,
	  ROOMY },
	{ "bnxt_re", .vendor_id = 0x14e4, .flushes_all = true,
	  .claims_windows = true, .max_inline = 96, .ports = 1, QUEUES },
	{ "qedr", .vendor_id = 0x1077, .flushes_all = true, .fixed_cq = true,
	  .no_ud = true, .max_inline = 128, .ports = 1, QUEUES },
	{ "mana", .mana = true, .fixed_cq = true, .no_ud = true,
	  .max_inline = UINT32_MAX, .ports = 1, QUEUES },
	{ "small", .ports = 1, .max_cqe = 255, .max_wr = 64, .max_sge = 2,
	  .max_rd_atom = 1, .mtu = IBV_MTU_1024 },
};

struct sim_world sim;

static void build_port(struct sim_device *device, uint8_t num)
{
	struct sim_port *port = &device->ports[num - 1];
	uint8_t host = (uint8_t)(10 * device->index + num);

	*port = (struct sim_port){
		.device = device,
		.num = num,
		.up = true,
		.lid = sim.profile->infiniband ? 100 + host : 0,
		.ifindex = FIRST_IFINDEX + host,
		.link_gid.raw = { 0xfe, 0x80, [8] = 2, [15] = host },
		.ips[0].raw = { [10] = 0xff, 0xff, 192, 0, 2, host },
		.ips[1].raw = { 0x20, 0x01, 0x0d,
				0xb8, [15] = 16 * device->index + num },
	};
	snprintf(port->netdev, sizeof(port->netdev), "s%cp%u",
		 '0' + device->index, num);
}

static void build_device(struct sim_device *device, int index)
{
	bool iwarp = sim.profile->iwarp;

	*device = (struct sim_device){
		.ibv.node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA,
		.ibv.transport_type =
			iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB,
		.index = index,
		.cm_context.device = &device->ibv,
	};
	snprintf(device->ibv.name, sizeof(device->ibv.name), "sim%d", index);
	for (uint8_t num = 1; num <= sim.profile->ports; num++)
		build_port(device, num);
}

void sim_build(const char *profile)
{
	sim = (struct sim_world){ .faults = { .retry_us = 500000,
					      .free_ports = 28000 } };
	for (size_t i = 0; i < count_of(profiles); i++)
		if (!strcmp(profiles[i].name, profile))
			sim.profile = &profiles[i];
	SIM_REQUIRE(sim.profile, "there is no profile named %s", profile);
	sim.faults.atomic_window_us = sim.profile->atomic_window_us;
	braid_list_init(&sim.contexts);
	braid_list_init(&sim.qps);
	braid_list_init(&sim.busy_qps);
	for (size_t i = 0; i < SIM_QP_BUCKETS; i++)
		braid_list_init(&sim.qps_by_num[i]);
	for (int i = 0; i < SIM_DEVICES; i++)
		build_device(&sim.devices[i], i);
}

struct sim_port *sim_port(struct sim_device *device, unsigned int num)
{
	return num && num <= sim.profile->ports ? &device->ports[num - 1]
						: NULL;
}

static struct sim_port *find_port(const union ibv_gid *ip, uint16_t lid)
{
	for (int i = 0; i < SIM_DEVICES * SIM_PORTS; i++) {
		struct sim_port *port = sim_port(&sim.devices[i / SIM_PORTS],
						 i % SIM_PORTS + 1);

		if (!port || port->device->removed)
			continue;
		if (ip ? !memcmp(ip->raw, port->ips[!sim_is_ipv4(ip)].raw, 16)
		       : lid == port->lid)
			return port;
	}
	return NULL;
}

struct sim_port *sim_port_of_ip(const union ibv_gid *ip)
{
	return find_port(ip, 0);
}

bool sim_port_works(const struct sim_port *port)
{
	return port && port->up && !port->device->removed;
}

bool sim_is_ipv4(const union ibv_gid *ip)
{
	static const uint8_t prefix[12] = { [10] = 0xff, 0xff };

	return !memcmp(ip->raw, prefix, sizeof(prefix));
}

/* On RoCE each IP has a v1 and a v2 entry, and half the table is empty. */
bool sim_gid(const struct sim_port *port, unsigned int index,
	     struct ibv_gid_entry *entry)
{
	unsigned int slot = (index + port->device->gid_shift) % SIM_GIDS;

	*entry = (struct ibv_gid_entry){
		.gid = port->link_gid,
		.gid_index = index,
		.port_num = port->num,
		.ndev_ifindex = sim.profile->infiniband ? 0 : port->ifindex,
	};
	if (!sim_roce())
		return index == 0;
	if (index >= SIM_GIDS || slot >= 4)
		return false;
	entry->gid = port->ips[slot / 2];
	entry->gid_type =
		slot % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	return true;
}

int sim_follow(struct sim_device *device, const struct ibv_ah_attr *attr,
	       struct sim_port **target)
{
	const struct sim_port *port = sim_port(device, attr->port_num);
	const union ibv_gid *dgid = &attr->grh.dgid;
	struct ibv_gid_entry source;

	*target = NULL;
	if (!port || (sim_roce() && !attr->is_global) ||
	    (attr->is_global && !sim_gid(port, attr->grh.sgid_index, &source)))
		return EINVAL;
	if (!sim_roce()) {
		*target = find_port(NULL, attr->dlid);
		if (*target && attr->is_global &&
		    memcmp(dgid->raw, (*target)->link_gid.raw, 16) != 0)
			*target = NULL;
		return 0;
	}
	if (sim_is_ipv4(&source.gid) != sim_is_ipv4(dgid))
		return EINVAL;
	if (source.gid_type == IBV_GID_TYPE_ROCE_V2)
		*target = sim_port_of_ip(dgid);
	return 0;
}
