/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The records of an endpoint's peers. */
#include "rdm/peer.h"

struct braid_peer *braid_peer_new(struct braid_ep *ep,
				  const union braid_addr *addr)
{
	struct braid_peer *peer = malloc(sizeof(*peer));

	if (peer)
		*peer = (struct braid_peer){ .ep = ep,
					     .source = FI_ADDR_NOTAVAIL,
					     .reported = FI_ADDR_NOTAVAIL,
					     .last_error = FI_ECONNRESET,
					     .users = 1,
					     .addr = *addr };
	return peer;
}

struct braid_peer *braid_peer_find(const struct braid_map *table,
				   const union braid_addr *addr,
				   unsigned int context)
{
	for (struct braid_map_node *node =
		     braid_map_find(table, braid_addr_hash(addr));
	     node; node = braid_map_next(node)) {
		struct braid_peer *known =
			container_of(node, struct braid_peer, node);

		if (!braid_addr_compare(&known->addr, addr) &&
		    known->context == context)
			return known;
	}
	return NULL;
}

struct braid_peer *braid_peer_intern(struct braid_map *table,
				     struct braid_peer *peer)
{
	struct braid_peer *known =
		braid_peer_find(table, &peer->addr, peer->context);

	if (known) {
		free(peer);
		known->users++;
		return known;
	}
	peer->table = table;
	braid_map_add(table, &peer->node, braid_addr_hash(&peer->addr));
	return peer;
}

void braid_peer_put(struct braid_peer *peer)
{
	if (--peer->users)
		return;
	if (peer->table)
		braid_map_del(peer->table, &peer->node);
	free(peer);
}

void braid_peer_find_source(struct braid_peer *peer)
{
	peer->generation = peer->ep->domain->av_generation;
	peer->source = braid_av_find(
		peer->ep->av,
		&(struct braid_name){ .addr = braid_peer_name(peer) });
	if (peer->ep->caps & FI_SOURCE)
		peer->reported = braid_av_reported(peer->ep->av, peer->source);
}
