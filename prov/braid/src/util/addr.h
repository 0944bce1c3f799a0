/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* IPv4 and IPv6 socket addresses. */
#ifndef BRAID_UTIL_ADDR_H
#define BRAID_UTIL_ADDR_H

#include "util/base.h"

#include <netinet/in.h>
#include <sys/socket.h>

/* Unused bytes are zero.  AF_UNSPEC means that there is no address. */
union braid_addr {
	struct sockaddr_in6 in6;
	struct sockaddr_in in;
	struct sockaddr sa;
};

/* Returned by value, so that it can be an argument of a log call. */
struct braid_addr_text {
	char s[80];
};

/* For callers that get no length with an address: its family decides. */
#define BRAID_ADDR_UNSIZED SIZE_MAX

/*
 * Copies an address that came from outside, at any alignment.  -FI_EINVAL,
 * with the reason logged, if it is NULL, short or of another family.  An IPv4
 * address that is mapped into IPv6 becomes a plain one.
 */
int braid_addr_import(union braid_addr *addr, const void *from, size_t len);

/* Copies `size` bytes out as fi_getname() does. */
int braid_addr_export(const void *addr, size_t size, void *to, size_t *len);

/* "a.b.c.d:port" or "[v6%scope]:port"; port 0 is left out. */
struct braid_addr_text braid_addr_text(const union braid_addr *addr);

/* The FI_ADDR_STR form.  Returns the size needed, as snprintf() plus one. */
size_t braid_addr_uri(const union braid_addr *addr, char *buf, size_t len);

size_t braid_addr_size(const union braid_addr *addr);
uint32_t braid_addr_format(const union braid_addr *addr);
uint16_t braid_addr_port(const union braid_addr *addr);
/* Adds to the port.  False, with no change, if the sum is not a port. */
bool braid_addr_advance(union braid_addr *addr, int ports);
void braid_addr_set_port(union braid_addr *addr, uint16_t port);

/* As 16 bytes, IPv4 mapped into IPv6: the form of a RoCE GID. */
struct in6_addr braid_addr_ip(const union braid_addr *addr);
void braid_addr_from_ip(union braid_addr *addr, const void *ip);

/* True also when there is no address. */
bool braid_addr_is_any(const union braid_addr *addr);
bool braid_addr_is_link_local(const union braid_addr *addr);

/* These ignore scopes, which mean nothing on another host. */
bool braid_addr_same_ip(const union braid_addr *a, const union braid_addr *b);
int braid_addr_compare(const union braid_addr *a, const union braid_addr *b);
uint64_t braid_addr_hash(const union braid_addr *addr);

/* The network that the first `prefix` bits of `addr` name. */
union braid_addr braid_addr_subnet(const union braid_addr *addr,
				   unsigned int prefix);

#endif
