/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Nodes and services as people type them.  A node is a host name or an IP
 * address, with or without brackets and ":port"; an FI_ADDR_STR string; or, as
 * a source, a network interface.  Blank text is no text.
 */
#ifndef BRAID_UTIL_RESOLVE_H
#define BRAID_UTIL_RESOLVE_H

#include "util/addr.h"
#include "util/error.h"

#define BRAID_RESOLVED_MAX 8
#define BRAID_NODE_SIZE 256

/* A node and a service, taken apart. */
struct braid_node {
	char host[BRAID_NODE_SIZE]; /* may be empty */
	uint16_t port;
	int family; /* that its scheme names, or AF_UNSPEC */
};

/* These two log nothing.  The first asks no name server. */
int braid_node_parse(struct braid_node *parsed, const char *node,
		     const char *service, struct braid_error *error);

/*
 * `flags` may have FI_SOURCE and FI_NUMERICHOST.  Returns how many of `max`
 * addresses it stored, at least one, or a negative code.
 */
int braid_node_resolve(const struct braid_node *node, int family,
		       uint64_t flags, union braid_addr *addrs, size_t max,
		       struct braid_error *error);

/*
 * Adds to a node's IP address, or to the number that ends its name, as
 * fi_av_insertsym() does.  False if there is no such node.
 */
bool braid_node_advance(struct braid_node *node, size_t step);

/* Parsing and resolving, with the reason for a failure logged. */
int braid_addr_resolve(const char *node, const char *service, int family,
		       uint64_t flags, union braid_addr *addrs, size_t max);

#endif
