/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Route look-ups over rtnetlink.  They send no packet and do not block. */
#include "device/route.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>

struct message {
	struct nlmsghdr header;
	struct rtmsg route;
	char attrs[2048];
};

struct route {
	bool local; /* the address is this host's */
	unsigned int ifindex; /* 0: several next hops */
	union braid_addr source;
};

static void put_attr(struct message *msg, unsigned short type, const void *data,
		     size_t len)
{
	struct rtattr attr = { .rta_type = type,
			       .rta_len = (unsigned short)RTA_LENGTH(len) };
	char *end = msg->attrs +
		    (msg->header.nlmsg_len - offsetof(struct message, attrs));

	memcpy(end, &attr, sizeof(attr));
	memcpy(end + sizeof(attr), data, len);
	msg->header.nlmsg_len += RTA_SPACE(len);
}

static unsigned char put_ip(struct message *msg, unsigned short type,
			    const union braid_addr *addr)
{
	if (addr->sa.sa_family == AF_INET) {
		put_attr(msg, type, &addr->in.sin_addr, 4);
		return 32;
	}
	put_attr(msg, type, &addr->in6.sin6_addr, 16);
	return 128;
}

static void parse(struct message *msg, struct route *route)
{
	unsigned int left = RTM_PAYLOAD(&msg->header);

	*route = (struct route){ .local = msg->route.rtm_type == RTN_LOCAL };
	for (struct rtattr *attr = (struct rtattr *)msg->attrs;
	     RTA_OK(attr, left); attr = RTA_NEXT(attr, left)) {
		if (attr->rta_type == RTA_OIF) {
			memcpy(&route->ifindex, RTA_DATA(attr),
			       sizeof(route->ifindex));
		} else if (attr->rta_type == RTA_PREFSRC &&
			   RTA_PAYLOAD(attr) == 4) {
			route->source.in.sin_family = AF_INET;
			memcpy(&route->source.in.sin_addr, RTA_DATA(attr), 4);
		} else if (attr->rta_type == RTA_PREFSRC) {
			braid_addr_from_ip(&route->source, RTA_DATA(attr));
		}
	}
}

/* `source` may be NULL and `ifindex` 0.  False if there is no route. */
static bool look_up(const union braid_addr *peer,
		    const union braid_addr *source, unsigned int ifindex,
		    struct route *route)
{
	struct message msg = {
		.header = { .nlmsg_len = offsetof(struct message, attrs),
			    .nlmsg_type = RTM_GETROUTE,
			    .nlmsg_flags = NLM_F_REQUEST },
		.route.rtm_family = (unsigned char)peer->sa.sa_family,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	bool found;

	if (fd < 0)
		return false;
	msg.route.rtm_dst_len = put_ip(&msg, RTA_DST, peer);
	if (source)
		msg.route.rtm_src_len = put_ip(&msg, RTA_SRC, source);
	if (ifindex) {
		/* Without this flag, IPv4 takes any peer to be on-link. */
		msg.route.rtm_flags = RTM_F_FIB_MATCH;
		put_attr(&msg, RTA_OIF, &ifindex, sizeof(ifindex));
	}
	found = send(fd, &msg, msg.header.nlmsg_len, 0) > 0 &&
		recv(fd, &msg, sizeof(msg), 0) >=
			(ssize_t)offsetof(struct message, attrs) &&
		msg.header.nlmsg_type == RTM_NEWROUTE &&
		msg.header.nlmsg_len <= sizeof(msg);
	close(fd);
	if (found)
		parse(&msg, route);
	return found;
}

bool braid_route_on_link(const struct braid_port_addr *local,
			 const union braid_addr *peer)
{
	union braid_addr ours = braid_addr_subnet(&local->addr, local->prefix);
	union braid_addr theirs = braid_addr_subnet(peer, local->prefix);

	return braid_addr_same_ip(&ours, &theirs);
}

static bool leaves_by(const struct braid_port_addr *local,
		      const union braid_addr *peer,
		      const union braid_addr *source)
{
	struct route route;

	return look_up(peer, source, local->ifindex, &route) &&
	       (route.ifindex == local->ifindex ||
		(!route.ifindex && !route.local));
}

bool braid_route_reaches(const struct braid_port_addr *local,
			 const union braid_addr *peer)
{
	if (local->addr.sa.sa_family != peer->sa.sa_family)
		return false;
	if (braid_route_on_link(local, peer))
		return true;
	if (braid_addr_is_link_local(peer) ||
	    braid_addr_is_link_local(&local->addr))
		return false;

	/* Source rules need the source, but then IPv6 ignores the netdev. */
	return leaves_by(local, peer, &local->addr) ||
	       leaves_by(local, peer, NULL);
}

unsigned int braid_route_egress(const union braid_addr *source,
				const union braid_addr *peer)
{
	struct route route;

	return look_up(peer, source, 0, &route) && !route.local ? route.ifindex
								: 0;
}

static bool scope_fits(const struct braid_port_addr *local,
		       const union braid_addr *peer)
{
	return braid_addr_is_link_local(peer) &&
	       peer->in6.sin6_scope_id == local->ifindex;
}

const struct braid_port_addr *braid_route_choose(const struct braid_scan *scan,
						 const union braid_addr *peer)
{
	const struct braid_port_addr *best = braid_scan_find(scan, peer);
	struct route route = { 0 };
	int best_score = 0;

	if (best)
		return best;
	if (!braid_addr_is_link_local(peer))
		look_up(peer, NULL, 0, &route);
	for (size_t i = 0; i < scan->local_count; i++) {
		const struct braid_port_addr *local = &scan->locals[i];
		bool chosen = local->ifindex == route.ifindex ||
			      scope_fits(local, peer);
		int score = 1 + 2 * chosen +
			    braid_addr_same_ip(&local->addr, &route.source);

		if (score > best_score && braid_route_reaches(local, peer)) {
			best = local;
			best_score = score;
		}
	}
	return best;
}

void braid_route_scope(const struct braid_port_addr *local,
		       union braid_addr *peer)
{
	if (braid_addr_is_link_local(peer))
		peer->in6.sin6_scope_id = local->ifindex;
}
