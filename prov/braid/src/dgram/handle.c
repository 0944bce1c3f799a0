/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Address handles.  One is made on first use, from the GID of the endpoint's
 * own address, and serves every QP of its host.
 */
#include "device/check.h"
#include "device/route.h"
#include "dgram/dgram.h"

#define HOP_LIMIT 64
#define PKEY_PARTITION 0x7fff

struct braid_dgram_handle {
	struct ibv_ah *ah;
	union ibv_gid gid;
	uint16_t lid;
	size_t users;
	struct braid_map_node node;
	struct braid_list entry; /* once retired, */
	uint64_t last_send; /* until this one has completed */
};

void braid_dgram_sweep_handles(struct braid_dgram_ep *dgram)
{
	while (!braid_list_empty(&dgram->retired)) {
		struct braid_dgram_handle *handle = container_of(
			dgram->retired.next, struct braid_dgram_handle, entry);

		if (dgram->qp && handle->last_send > dgram->reaped)
			return;
		braid_list_pop(&dgram->retired);
		ibv_destroy_ah(handle->ah);
		free(handle);
	}
}

void braid_dgram_drop_handle(struct braid_dgram_ep *dgram,
			     struct braid_dgram_dest *dest)
{
	struct braid_dgram_handle *handle = dest->handle;

	dest->handle = NULL;
	dest->ah = NULL;
	if (!handle || --handle->users)
		return;
	braid_map_del(&dgram->handles, &handle->node);
	handle->last_send = dgram->posted;
	braid_list_add(&dgram->retired, &handle->entry);
	braid_dgram_sweep_handles(dgram);
}

void braid_dgram_drop_handles(struct braid_dgram_ep *dgram)
{
	for (size_t i = 0; i < dgram->ep.peers.size; i++)
		if (dgram->ep.peers.slots[i])
			braid_dgram_drop_handle(dgram,
						dgram->ep.peers.slots[i]);
}

/* The address may have another GID index by now, or another device. */
static int refresh_port_addr(struct braid_dgram_ep *dgram,
			     struct braid_error *error)
{
	struct braid_port_addr local;

	if (!dgram->stale)
		return 0;
	if (braid_check_source(dgram->ep.device, &dgram->ep.local.addr, &local,
			       error))
		return -error->code;
	if (local.port != dgram->ep.local.port)
		return braid_error_set(
			error, FI_EADDRNOTAVAIL,
			"address %s has moved from port %u to port %u",
			braid_addr_text(&local.addr).s, dgram->ep.local.port,
			local.port);
	dgram->ep.local = local;
	dgram->stale = false;
	return 0;
}

int braid_dgram_check_peer(struct braid_dgram_ep *dgram, union braid_addr *peer,
			   struct braid_error *error)
{
	int ret = refresh_port_addr(dgram, error);

	braid_route_scope(&dgram->ep.local, peer);
	return ret ? ret : braid_check_peer(&dgram->ep.local, peer, error);
}

/* A sender that an InfiniBand datagram named has a LID and no IP address. */
static int check_name(struct braid_dgram_ep *dgram, struct braid_name *name,
		      struct braid_error *error)
{
	const struct braid_port_addr *local = &dgram->ep.local;
	int ret = name->lid && braid_addr_is_any(&name->addr)
			  ? refresh_port_addr(dgram, error)
			  : braid_dgram_check_peer(dgram, &name->addr, error);

	if (ret)
		return ret;
	if (braid_port_addr_infiniband(local) != (name->lid != 0) ||
	    (local->pkey ^ name->pkey) & PKEY_PARTITION)
		return braid_error_set(
			error, FI_ENETUNREACH,
			"%s is on another link layer or partition (%#x) than %s (%#x)",
			braid_addr_text(&name->addr).s, name->pkey,
			local->netdev, local->pkey);
	return 0;
}

static struct ibv_ah_attr path_to(const struct braid_dgram_ep *dgram,
				  const struct braid_name *name)
{
	const struct braid_port_addr *local = &dgram->ep.local;
	struct in6_addr ip = braid_addr_ip(&name->addr);
	struct ibv_ah_attr attr = {
		.dlid = name->lid,
		.port_num = local->port,
		.grh.sgid_index = (uint8_t)local->gid_index,
		.grh.hop_limit = HOP_LIMIT,
		.grh.traffic_class =
			dgram->ep.tos < 0 ? 0 : (uint8_t)dgram->ep.tos,
	};
	uint64_t prefix;

	memcpy(attr.grh.dgid.raw, name->lid ? name->gid : ip.s6_addr,
	       sizeof(attr.grh.dgid.raw));
	prefix = attr.grh.dgid.global.subnet_prefix;
	attr.is_global =
		!name->lid ||
		(prefix && (prefix != local->gid.global.subnet_prefix ||
			    local->port_attr.flags & IBV_QPF_GRH_REQUIRED));
	return attr;
}

static struct braid_dgram_handle *get_handle(struct braid_dgram_ep *dgram,
					     struct ibv_ah_attr *attr,
					     struct braid_error *error)
{
	uint64_t key = braid_hash_bytes(attr->grh.dgid.raw,
					sizeof(attr->grh.dgid.raw), attr->dlid);
	struct braid_dgram_handle *handle;

	for (struct braid_map_node *node = braid_map_find(&dgram->handles, key);
	     node; node = braid_map_next(node)) {
		handle = container_of(node, struct braid_dgram_handle, node);
		if (handle->lid == attr->dlid &&
		    !memcmp(handle->gid.raw, attr->grh.dgid.raw,
			    sizeof(handle->gid.raw)))
			return handle;
	}
	handle = calloc(1, sizeof(*handle));
	if (handle)
		handle->ah = ibv_create_ah(dgram->ep.device->pd, attr);
	if (!handle || !handle->ah) {
		braid_device_error(error, dgram->ep.local.device.name,
				   "an address handle");
		free(handle);
		return NULL;
	}
	handle->gid = attr->grh.dgid;
	handle->lid = attr->dlid;
	braid_map_add(&dgram->handles, &handle->node, key);
	return handle;
}

int braid_dgram_dest_reach(struct braid_dgram_ep *dgram,
			   struct braid_dgram_dest *dest,
			   struct braid_error *error)
{
	struct ibv_ah_attr attr;

	braid_dgram_sweep_handles(dgram);
	if (check_name(dgram, &dest->name, error))
		return -error->code;
	attr = path_to(dgram, &dest->name);
	dest->handle = get_handle(dgram, &attr, error);
	if (!dest->handle) {
		struct braid_error cause = *error;

		dgram->stale = true;
		return braid_error_set(
			error, cause.code, "cannot reach %s: %.150s",
			braid_addr_text(&dest->name.addr).s, cause.data);
	}
	dest->handle->users++;
	dest->ah = dest->handle->ah;
	return 0;
}
