/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Listens, connects and exchanges names between two sides. */
#include "pair.h"

#include <netdb.h>
#include <string.h>

union fx_sockaddr fx_sockaddr(const char *text, uint16_t port)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *found;
	union fx_sockaddr addr;

	if (getaddrinfo(text, NULL, &hints, &found))
		FAIL("%s is not an IP address", text);
	memset(&addr, 0, sizeof(addr));
	memcpy(&addr, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	/* Both families keep the port in the same place. */
	addr.in.sin_port = htons(port);
	return addr;
}

size_t fx_sockaddr_len(const union fx_sockaddr *addr)
{
	if (addr->sa.sa_family == AF_INET)
		return sizeof(addr->in);
	return sizeof(addr->in6);
}

uint16_t fx_port(const union fx_sockaddr *addr)
{
	return ntohs(addr->in.sin_port);
}

uint16_t fx_name_port(struct fid_ep *ep)
{
	union fx_sockaddr addr;

	memcpy(&addr, fx_name_of(ep).bytes, sizeof(addr));
	return fx_port(&addr);
}

bool fx_same_host(const void *sockaddr, const char *text)
{
	const union fx_sockaddr want = fx_sockaddr(text, 0);
	const struct sockaddr_in6 *in6 = sockaddr;
	const struct sockaddr_in *in = sockaddr;

	if (!in || in->sin_family != want.sa.sa_family)
		return false;
	if (in->sin_family == AF_INET)
		return in->sin_addr.s_addr == want.in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&in6->sin6_addr, &want.in6.sin6_addr);
}

uint16_t fx_listen(struct fx_side *side, const char *node)
{
	struct fi_info *info = fx_getinfo(&side->config, node, "0", FI_SOURCE);
	union fx_sockaddr name;
	size_t len = sizeof(name);

	CHECK_OK(fi_passive_ep(side->fabric, info, &side->pep, NULL));
	CHECK_OK(fi_pep_bind(side->pep, &side->eq->fid, 0));
	CHECK_OK(fi_listen(side->pep));
	CHECK_OK(fi_getname(&side->pep->fid, &name, &len));
	CHECK_EQ(len, fx_sockaddr_len(&name));
	CHECK(fx_port(&name));
	fi_freeinfo(info);
	return fx_port(&name);
}

void fx_aim(struct fx_side *side, const union fx_sockaddr *to)
{
	struct fi_info *info = fi_dupinfo(side->info);

	CHECK(info);
	free(info->dest_addr);
	info->dest_addrlen = fx_sockaddr_len(to);
	info->dest_addr = malloc(info->dest_addrlen);
	CHECK(info->dest_addr);
	memcpy(info->dest_addr, to, info->dest_addrlen);
	side->ep = fx_endpoint(side, info);
	fi_freeinfo(info);
}

void fx_dial(struct fx_side *side, const char *node, uint16_t port)
{
	union fx_sockaddr to = fx_sockaddr(node, port);

	fx_aim(side, &to);
	CHECK_OK(fi_connect(side->ep, &to, NULL, 0));
}

void fx_adopt(struct fx_side *side, struct fi_info *request)
{
	side->ep = fx_endpoint(side, request);
	fi_freeinfo(request);
}

void fx_accept(struct fx_side *side, struct fi_info *request)
{
	struct fx_side *peer = side->peer;

	fx_adopt(side, request);
	CHECK_OK(fi_accept(side->ep, NULL, 0));
	CHECK(fx_expect_event(side, FI_CONNECTED).fid == &side->ep->fid);
	if (peer)
		CHECK(fx_expect_event(peer, FI_CONNECTED).fid ==
		      &peer->ep->fid);
}

void fx_connect(struct fx_side *side, uint16_t port)
{
	fx_dial(side, side->peer->config.addr, port);
	fx_accept(side->peer, fx_expect_event(side->peer, FI_CONNREQ).info);
}

static void point_at(struct fx_side *side, struct fx_side *peer)
{
	side->peer = peer;
	side->peer_buf = fx_rma_addr(peer, peer->buf);
	side->peer_key = fi_mr_key(peer->mr);
}

void fx_link(struct fx_side *a, struct fx_side *b)
{
	point_at(a, b);
	point_at(b, a);
}

void fx_wait_alone(struct fx_side *side)
{
	side->peer = side->ring = NULL;
}

fi_addr_t fx_insert(struct fx_side *side, struct fid_ep *ep)
{
	return fx_insert_name(side, fx_name_of(ep).bytes);
}

void fx_pair_prepare(struct fx_pair *pair, const struct fx_config *a,
		     const struct fx_config *b)
{
	fx_open(&pair->a, a);
	fx_open(&pair->b, b);
	fx_link(&pair->a, &pair->b);
}

void fx_pair_join(struct fx_pair *pair)
{
	struct fx_side *a = &pair->a, *b = &pair->b;

	if (a->config.type == FI_EP_MSG) {
		fx_connect(a, fx_listen(b, b->config.addr));
		return;
	}
	a->ep = fx_endpoint(a, a->info);
	b->ep = fx_endpoint(b, b->info);
	a->peer_addr = fx_insert(a, b->ep);
	b->peer_addr = fx_insert(b, a->ep);
}

void fx_pair_open(struct fx_pair *pair, const struct fx_config *config)
{
	fx_pair_prepare(pair, config, config);
	fx_pair_join(pair);
}

void fx_pair_close(struct fx_pair *pair)
{
	fx_close(&pair->a);
	fx_close(&pair->b);
}
