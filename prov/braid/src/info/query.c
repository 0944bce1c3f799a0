/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the addresses of an fi_getinfo() call. */
#include "info/info.h"
#include "msg/msg.h"

/* An unknown format gives AF_MAX, for which each port address is left out. */
static int family_of(uint32_t format)
{
	if (format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR)
		return AF_UNSPEC;
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_MAX;
}

static int read_node(struct braid_name *names, size_t *count, const char *node,
		     const char *service, uint64_t flags, int family)
{
	union braid_addr addrs[BRAID_RESOLVED_MAX];
	int ret = braid_addr_resolve(node, service,
				     family == AF_MAX ? AF_UNSPEC : family,
				     flags, addrs, count_of(addrs));

	for (int i = 0; i < ret; i++)
		names[(*count)++] = (struct braid_name){ .addr = addrs[i] };
	return ret < 0 ? ret : 0;
}

static int read_hint(struct braid_name *name, size_t *count, const void *addr,
		     size_t len)
{
	if (*count || !addr)
		return 0;
	*count = 1;
	return braid_name_import(name, addr, len) < 0 ? -FI_EINVAL : 0;
}

/* A node or a service takes the place of the hint for the same end. */
int braid_query_read(struct braid_query *query, const char *node,
		     const char *service, uint64_t flags,
		     const struct fi_info *hints)
{
	int ret = 0;

	memset(query, 0, sizeof(*query));
	query->family =
		family_of(hints ? hints->addr_format : FI_FORMAT_UNSPEC);
	if (hints && hints->handle &&
	    braid_listener_address(hints->handle, &query->sources[0].addr))
		query->source_count = 1;
	if (node && !(flags & FI_SOURCE))
		ret = read_node(query->dests, &query->dest_count, node, service,
				flags, query->family);
	else if ((node || service) && !query->source_count)
		ret = read_node(query->sources, &query->source_count, node,
				service, flags | FI_SOURCE, query->family);
	if (ret || !hints || query->family == AF_MAX)
		return ret;
	ret = read_hint(query->sources, &query->source_count, hints->src_addr,
			hints->src_addrlen);
	return ret ? ret
		   : read_hint(query->dests, &query->dest_count,
			       hints->dest_addr, hints->dest_addrlen);
}
