/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the addresses of an fi_getinfo() call. */
#include "info/info.h"
#include "msg/msg.h"
#include "util/parse.h"

/* An unknown format gives AF_MAX, for which each port address is left out. */
static int family_of(uint32_t format)
{
	if (format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR ||
	    format == FI_ADDR_STR)
		return AF_UNSPEC;
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_MAX;
}

static int read_node(struct braid_query *query, const char *node,
		     const char *service, uint64_t flags,
		     struct braid_error *error)
{
	union braid_addr addrs[BRAID_RESOLVED_MAX];
	struct braid_node parsed;
	int ret = braid_node_parse(&parsed, node, service, error);

	if (ret)
		return ret;
	ret = braid_node_resolve(
		&parsed, query->family == AF_MAX ? AF_UNSPEC : query->family,
		flags, addrs, count_of(addrs), error);
	for (int i = 0; i < ret; i++) {
		struct braid_name name = { .addr = addrs[i] };

		if (flags & FI_SOURCE) {
			query->sources[query->source_count++] = name;
			continue;
		}
		query->dests[query->dest_count++] = name;
		if (braid_addr_is_link_local(&name.addr))
			query->zone = name.addr.in6.sin6_scope_id;
	}
	return ret < 0 ? ret : 0;
}

static int read_hint(struct braid_name *name, size_t *count, const void *addr,
		     size_t len, struct braid_error *error)
{
	if (*count || !addr)
		return 0;
	*count = 1;
	if (braid_name_read(name, addr, len) < 0)
		return braid_error_set(error, FI_EINVAL,
				       "the hints have a bad address");
	return 0;
}

/* A node or a service takes the place of the hint for the same end. */
int braid_query_read(struct braid_query *query, const char *node,
		     const char *service, uint64_t flags,
		     const struct fi_info *hints, struct braid_error *error)
{
	bool has_node = !braid_is_blank(node);
	int ret = 0;

	memset(query, 0, sizeof(*query));
	query->family =
		family_of(hints ? hints->addr_format : FI_FORMAT_UNSPEC);
	if (hints && hints->handle &&
	    braid_listener_address(hints->handle, &query->sources[0].addr))
		query->source_count = 1;
	if (has_node && !(flags & FI_SOURCE))
		ret = read_node(query, node, service, flags, error);
	else if ((node || service) && !query->source_count)
		ret = read_node(query, node, service, flags | FI_SOURCE, error);
	if (ret || !hints || query->family == AF_MAX)
		return ret;
	ret = read_hint(query->sources, &query->source_count, hints->src_addr,
			hints->src_addrlen, error);
	return ret ? ret
		   : read_hint(query->dests, &query->dest_count,
			       hints->dest_addr, hints->dest_addrlen, error);
}
