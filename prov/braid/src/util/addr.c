/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checking, comparing and printing socket addresses. */
#include "util/addr.h"

#include <arpa/inet.h>

#include "util/log.h"
#include "util/map.h"

int braid_addr_import(union braid_addr *addr, const void *from, size_t len)
{
	union braid_addr copy = { 0 };

	if (!from)
		return braid_refuse(FI_EINVAL, "the address is NULL");
	if (len < sizeof(copy.in))
		return braid_refuse(FI_EINVAL,
				    "%zu bytes are too short for an address",
				    len);
	memcpy(&copy, from, sizeof(copy.sa.sa_family));
	if (copy.sa.sa_family == AF_INET) {
		memcpy(&copy, from, offsetof(struct sockaddr_in, sin_zero));
	} else if (copy.sa.sa_family != AF_INET6) {
		return braid_refuse(
			FI_EINVAL, "address family %u is neither IPv4 nor IPv6",
			copy.sa.sa_family);
	} else if (len < sizeof(copy.in6)) {
		return braid_refuse(
			FI_EINVAL,
			"%zu bytes are too short for an IPv6 address", len);
	} else {
		memcpy(&copy, from, sizeof(copy.in6));
		copy.in6.sin6_flowinfo = 0;
	}
	*addr = copy;
	if (copy.sa.sa_family == AF_INET6 &&
	    IN6_IS_ADDR_V4MAPPED(&copy.in6.sin6_addr)) {
		braid_addr_from_ip(addr, &copy.in6.sin6_addr);
		addr->in.sin_port = copy.in6.sin6_port;
	}
	return 0;
}

int braid_addr_export(const void *addr, size_t size, void *to, size_t *len)
{
	size_t room;

	if (!len)
		return braid_refuse(FI_EINVAL, "addrlen is NULL");
	room = to ? *len : 0;
	*len = size;
	if (room)
		memcpy(to, addr, braid_min(room, size));
	return room < size ? -FI_ETOOSMALL : 0;
}

static bool is_v6(const union braid_addr *addr)
{
	return addr->sa.sa_family == AF_INET6;
}

static void print_ip(const union braid_addr *addr, char ip[INET6_ADDRSTRLEN])
{
	if (is_v6(addr))
		inet_ntop(AF_INET6, &addr->in6.sin6_addr, ip, INET6_ADDRSTRLEN);
	else
		inet_ntop(AF_INET, &addr->in.sin_addr, ip, INET6_ADDRSTRLEN);
}

struct braid_addr_text braid_addr_text(const union braid_addr *addr)
{
	struct braid_addr_text text;
	char ip[INET6_ADDRSTRLEN];
	char scope[12] = "";
	uint16_t port = braid_addr_port(addr);

	print_ip(addr, ip);
	if (is_v6(addr) && addr->in6.sin6_scope_id)
		snprintf(scope, sizeof(scope), "%%%u", addr->in6.sin6_scope_id);
	if (!port)
		snprintf(text.s, sizeof(text.s), "%s%s", ip, scope);
	else if (is_v6(addr))
		snprintf(text.s, sizeof(text.s), "[%s%s]:%u", ip, scope, port);
	else
		snprintf(text.s, sizeof(text.s), "%s:%u", ip, port);
	return text;
}

size_t braid_addr_uri(const union braid_addr *addr, char *buf, size_t len)
{
	uint16_t port = braid_addr_port(addr);
	char ip[INET6_ADDRSTRLEN];
	int size;

	print_ip(addr, ip);
	if (is_v6(addr))
		size = snprintf(buf, len, "fi_sockaddr_in6://[%s]:%u", ip,
				port);
	else
		size = snprintf(buf, len, "fi_sockaddr_in://%s:%u", ip, port);
	return (size_t)size + 1;
}

size_t braid_addr_size(const union braid_addr *addr)
{
	return is_v6(addr) ? sizeof(addr->in6) : sizeof(addr->in);
}

uint32_t braid_addr_format(const union braid_addr *addr)
{
	return is_v6(addr) ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

static_assert(offsetof(struct sockaddr_in, sin_port) ==
		      offsetof(struct sockaddr_in6, sin6_port),
	      "both families keep the port in one place");

uint16_t braid_addr_port(const union braid_addr *addr)
{
	return ntohs(addr->in6.sin6_port);
}

bool braid_addr_advance(union braid_addr *addr, int ports)
{
	int port = braid_addr_port(addr) + ports;

	if (port <= 0 || port > UINT16_MAX)
		return false;
	braid_addr_set_port(addr, (uint16_t)port);
	return true;
}

void braid_addr_set_port(union braid_addr *addr, uint16_t port)
{
	addr->in6.sin6_port = htons(port);
}

struct in6_addr braid_addr_ip(const union braid_addr *addr)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	if (is_v6(addr))
		return addr->in6.sin6_addr;
	memcpy(&ip.s6_addr[12], &addr->in.sin_addr, 4);
	return ip;
}

void braid_addr_from_ip(union braid_addr *addr, const void *ip)
{
	struct in6_addr copy;

	memcpy(&copy, ip, sizeof(copy));
	memset(addr, 0, sizeof(*addr));
	if (IN6_IS_ADDR_V4MAPPED(&copy)) {
		addr->in.sin_family = AF_INET;
		memcpy(&addr->in.sin_addr, &copy.s6_addr[12], 4);
	} else {
		addr->in6.sin6_family = AF_INET6;
		addr->in6.sin6_addr = copy;
	}
}

bool braid_addr_is_any(const union braid_addr *addr)
{
	return is_v6(addr) ? IN6_IS_ADDR_UNSPECIFIED(&addr->in6.sin6_addr)
			   : !addr->in.sin_addr.s_addr;
}

bool braid_addr_is_link_local(const union braid_addr *addr)
{
	return is_v6(addr) && IN6_IS_ADDR_LINKLOCAL(&addr->in6.sin6_addr);
}

static int compare_ip(const union braid_addr *a, const union braid_addr *b)
{
	struct in6_addr x = braid_addr_ip(a), y = braid_addr_ip(b);

	return memcmp(x.s6_addr, y.s6_addr, sizeof(x.s6_addr));
}

bool braid_addr_same_ip(const union braid_addr *a, const union braid_addr *b)
{
	return !compare_ip(a, b);
}

int braid_addr_compare(const union braid_addr *a, const union braid_addr *b)
{
	int order = compare_ip(a, b);

	return order ? order : braid_addr_port(a) - braid_addr_port(b);
}

uint64_t braid_addr_hash(const union braid_addr *addr)
{
	struct in6_addr ip = braid_addr_ip(addr);

	return braid_hash_bytes(&ip, sizeof(ip), braid_addr_port(addr));
}

union braid_addr braid_addr_subnet(const union braid_addr *addr,
				   unsigned int prefix)
{
	struct in6_addr ip = braid_addr_ip(addr);
	union braid_addr subnet;

	for (unsigned int bit = prefix + (is_v6(addr) ? 0 : 96); bit < 128;
	     bit++)
		ip.s6_addr[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
	braid_addr_from_ip(&subnet, &ip);
	return subnet;
}
