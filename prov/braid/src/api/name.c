/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The external form of endpoint names. */
#include "api/name.h"

#include <arpa/inet.h>

#include "util/map.h"
#include "util/parse.h"
#include "util/resolve.h"

#define NAME_VERSION 1
#define SCHEME "fi_sockaddr"
#define MOST_QP_NUM 0xffffff

static const uint8_t marker[4] = { 'b', 'r', 'd', NAME_VERSION };

/* In the marker's place, and followed by `hears`. */
static const uint8_t hears_marker[3] = { 'a', 'n', 'y' };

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
	if (!memcmp(mark, hears_marker, sizeof(hears_marker)))
		name->hears = mark[sizeof(hears_marker)];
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
	if (!name->qp_num || name->qp_num > MOST_QP_NUM)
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
	if (name->hears)
		*(uint8_t *)mempcpy(to + marker_offset(&name->addr),
				    hears_marker, sizeof(hears_marker)) =
			name->hears;
	if (!name->qp_num)
		return braid_addr_size(&name->addr);
	memcpy(to + marker_offset(&name->addr), marker, sizeof(marker));
	return sizeof(wire);
}

/* False if the query lacks the key. */
static bool find_value(const char *text, const char *key,
		       char value[INET6_ADDRSTRLEN])
{
	size_t len = strlen(key);

	for (text = strchr(text, '?'); text; text = strchr(text, '&')) {
		text++;
		if (strncmp(text, key, len) != 0 || text[len] != '=')
			continue;
		text += len + 1;
		snprintf(value, INET6_ADDRSTRLEN, "%.*s",
			 (int)strcspn(text, "&"), text);
		return true;
	}
	return false;
}

/* 0 if the query lacks the key, and SIZE_MAX if its value is no number. */
static size_t find_number(const char *text, const char *key)
{
	char value[INET6_ADDRSTRLEN];
	size_t number;

	if (!find_value(text, key, value))
		return 0;
	return braid_parse_count(value, &number) ? number : SIZE_MAX;
}

/* fi_av_straddr() shows a QP number alone, which is not all of a name. */
int braid_name_read_query(struct braid_name *name, const char *text)
{
	struct in6_addr gid = braid_addr_ip(&name->addr);
	size_t qp_num = find_number(text, "qpn"),
	       lid = find_number(text, "lid");
	size_t pkey = find_number(text, "pkey");
	char value[INET6_ADDRSTRLEN];

	name->hears = (uint8_t)find_number(text, "hears");
	if (!find_value(text, "pkey", value))
		return 0;
	if (!qp_num || qp_num > MOST_QP_NUM || (lid | pkey) > UINT16_MAX ||
	    (find_value(text, "gid", value) &&
	     inet_pton(AF_INET6, value, &gid) != 1))
		return braid_refuse(
			FI_EINVAL, "\"%.200s\" has a bad qpn, pkey, lid or gid",
			text);
	name->qp_num = (uint32_t)qp_num;
	name->lid = (uint16_t)lid;
	name->pkey = (uint16_t)pkey;
	memcpy(name->gid, &gid, sizeof(name->gid));
	return 0;
}

/* No address family has the scheme's first letters. */
bool braid_is_address_string(const void *from, size_t len)
{
	return from && len >= strlen(SCHEME) &&
	       !strncasecmp(from, SCHEME, strlen(SCHEME));
}

int braid_name_read(struct braid_name *name, const void *from, size_t len)
{
	char text[BRAID_NODE_SIZE];
	struct braid_error error;
	struct braid_node node;

	if (!braid_is_address_string(from, len))
		return braid_name_import(name, from, len);
	memset(name, 0, sizeof(*name));
	len = strnlen(from, braid_min(len, sizeof(text)));
	if (len == sizeof(text))
		return braid_refuse(FI_EINVAL,
				    "an address string has over %zu characters",
				    len - 1);
	*(char *)mempcpy(text, from, len) = '\0';
	if (braid_node_parse(&node, text, NULL, &error) ||
	    braid_node_resolve(&node, AF_UNSPEC, *node.host ? 0 : FI_SOURCE,
			       &name->addr, 1, &error) < 0)
		return braid_refuse(FI_EINVAL, "%s", error.data);
	return braid_name_read_query(name, text) ? -FI_EINVAL : (int)len + 1;
}

int braid_addr_read(union braid_addr *addr, const void *from, size_t len)
{
	struct braid_name name;

	if (!braid_is_address_string(from, len))
		return braid_addr_import(addr, from, len);
	if (braid_name_read(&name, from, len) < 0)
		return -FI_EINVAL;
	*addr = name.addr;
	return 0;
}

size_t braid_name_write(const struct braid_name *name, uint32_t format,
			bool for_this_host, char to[BRAID_NAME_ROOM])
{
	const union braid_addr *addr = &name->addr;
	char uri[80], query[80] = "", gid[INET6_ADDRSTRLEN];
	char *zone;

	if (format != FI_ADDR_STR)
		return braid_name_encode(name, (uint8_t *)to);
	braid_addr_uri(addr, uri, sizeof(uri));
	zone = strchr(uri, ']');
	if (for_this_host && braid_addr_is_link_local(addr))
		snprintf(zone, sizeof(uri) - (size_t)(zone - uri), "%%%u]:%u",
			 addr->in6.sin6_scope_id, braid_addr_port(addr));
	if (name->lid)
		snprintf(query, sizeof(query),
			 "?qpn=%u&pkey=%u&lid=%u&gid=%.39s",
			 name->qp_num & MOST_QP_NUM, name->pkey, name->lid,
			 inet_ntop(AF_INET6, name->gid, gid, sizeof(gid)));
	else if (name->qp_num)
		snprintf(query, sizeof(query), "?qpn=%u&pkey=%u", name->qp_num,
			 name->pkey);
	else if (name->hears)
		snprintf(query, sizeof(query), "?hears=%u", name->hears);
	return (size_t)snprintf(to, BRAID_NAME_ROOM, "%s%s", uri, query) + 1;
}

int braid_name_export(const struct braid_name *name, uint32_t format, void *to,
		      size_t *len)
{
	char bytes[BRAID_NAME_ROOM];

	return braid_addr_export(
		bytes, braid_name_write(name, format, false, bytes), to, len);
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
