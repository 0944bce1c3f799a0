/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The external form of endpoint names. */
#include "api/name.h"

#include "util/log.h"
#include "util/map.h"

#define NAME_VERSION 1

static const uint8_t marker[4] = { 'b', 'r', 'd', NAME_VERSION };

struct wire_name {
	union braid_addr addr;
	uint8_t marker[4];
	uint32_t qp_num;
	uint16_t lid;
	uint16_t pkey;
	uint8_t gid[16];
};

static_assert(sizeof(struct wire_name) == BRAID_NAME_SIZE,
	      "the name's format is fixed");

/* Bytes of the socket address that say whether more of the name follows. */
static size_t marker_offset(const union braid_addr *addr)
{
	return addr->sa.sa_family == AF_INET
		       ? offsetof(struct sockaddr_in, sin_zero)
		       : offsetof(struct sockaddr_in6, sin6_flowinfo);
}

int braid_name_import(struct braid_name *name, const void *from, size_t len)
{
	struct wire_name wire;
	union braid_addr raw; /* a mapped IPv4 address is still IPv6 here */
	const uint8_t *mark;
	int ret;

	memset(name, 0, sizeof(*name));
	ret = braid_addr_import(&name->addr, from, len);
	if (ret)
		return ret;
	memcpy(&raw, from, sizeof(raw.sa.sa_family));
	mark = (const uint8_t *)from + marker_offset(&raw);
	if (len < sizeof(wire) || memcmp(mark, marker, sizeof(marker) - 1) != 0)
		return (int)braid_addr_size(&raw);
	memcpy(&wire, from, sizeof(wire));
	if (mark[3] != NAME_VERSION ||
	    memcmp(wire.marker, marker, sizeof(marker)) != 0)
		return braid_refuse(
			FI_EINVAL,
			"the name is damaged, or of version %u where %u is known",
			mark[3], NAME_VERSION);
	name->qp_num = le32toh(wire.qp_num);
	name->lid = le16toh(wire.lid);
	name->pkey = le16toh(wire.pkey);
	memcpy(name->gid, wire.gid, sizeof(name->gid));
	if (!name->qp_num || name->qp_num >> 24)
		return braid_refuse(FI_EINVAL, "%#x is not a queue pair number",
				    name->qp_num);
	return sizeof(wire);
}

size_t braid_name_encode(const struct braid_name *name,
			 uint8_t to[BRAID_NAME_SIZE])
{
	struct wire_name wire = {
		.addr = name->addr,
		.qp_num = htole32(name->qp_num),
		.lid = htole16(name->lid),
		.pkey = htole16(name->pkey),
	};

	memcpy(wire.marker, marker, sizeof(marker));
	memcpy(wire.gid, name->gid, sizeof(wire.gid));
	memcpy(to, &wire, sizeof(wire));
	if (!name->qp_num)
		return braid_addr_size(&name->addr);
	memcpy(to + marker_offset(&name->addr), marker, sizeof(marker));
	return sizeof(wire);
}

int braid_name_export(const struct braid_name *name, void *to, size_t *len)
{
	uint8_t bytes[BRAID_NAME_SIZE];

	return braid_addr_export(bytes, braid_name_encode(name, bytes), to,
				 len);
}

bool braid_name_same(const struct braid_name *a, const struct braid_name *b)
{
	if (a->qp_num != b->qp_num || a->lid != b->lid)
		return false;
	if (!a->qp_num)
		return !braid_addr_compare(&a->addr, &b->addr);
	return a->lid || braid_addr_same_ip(&a->addr, &b->addr);
}

uint64_t braid_name_hash(const struct braid_name *name)
{
	struct in6_addr ip = braid_addr_ip(&name->addr);

	if (!name->qp_num)
		return braid_addr_hash(&name->addr);
	if (name->lid)
		return (uint64_t)name->lid << 32 | name->qp_num;
	return braid_hash_bytes(&ip, sizeof(ip), name->qp_num);
}
