/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A peer is what an RDM endpoint remembers of another endpoint.  It is small,
 * and outlives its connections while an address or an unexpected message names
 * it.
 */
#ifndef BRAID_RDM_PEER_H
#define BRAID_RDM_PEER_H

#include "api/ep.h"

struct braid_peer {
	struct braid_rdm_conn *conn; /* the latest, until it has closed */
	struct braid_ep *ep;
	fi_addr_t source; /* its address, as of `generation` */
	fi_addr_t reported; /* with FI_SOURCE: the same, or its user id */
	uint64_t generation;
	size_t unexpected; /* bytes of its messages that wait for a receive */
	uint32_t serial; /* of its latest connection */
	int last_error; /* with which a connection last closed */
	unsigned int users;
	uint16_t context; /* as below; with the address, its identity */
	uint16_t via; /* of its latest connection (rdm/extra.h) */
	struct braid_map *table; /* that it is in, or NULL */
	struct braid_map_node node;
	union braid_addr addr;
};

static_assert(sizeof(struct braid_peer) <= 128, "a parked peer stays cheap");

/* Any thread.  The peer has one user and no table.  NULL if out of memory. */
struct braid_peer *braid_peer_new(struct braid_ep *ep,
				  const union braid_addr *addr);

/* NULL if the table has none with this address and context. */
struct braid_peer *braid_peer_find(const struct braid_map *table,
				   const union braid_addr *addr,
				   unsigned int context);

/* Trades a new peer for the table's with its address, or else adds it there. */
struct braid_peer *braid_peer_intern(struct braid_map *table,
				     struct braid_peer *peer);
void braid_peer_put(struct braid_peer *peer);

/*
 * A peer's `context` is its index in a scalable endpoint, or 0.  It has this
 * bit too if there is no receive context of that index.
 */
#define BRAID_CONTEXT_SENDS_ONLY 0x80U

static inline unsigned int braid_context_index(unsigned int context)
{
	return context & ~BRAID_CONTEXT_SENDS_ONLY;
}

/* What the application knows it by: for a context, its scalable endpoint's. */
static inline union braid_addr braid_peer_name(const struct braid_peer *peer)
{
	union braid_addr name = peer->addr;

	braid_addr_advance(&name, -(int)braid_context_index(peer->context));
	return name;
}

BRAID_COLD void braid_peer_find_source(struct braid_peer *peer);

static BRAID_INLINE bool braid_peer_is_current(const struct braid_peer *peer,
					       const struct braid_ep *ep)
{
	return braid_likely(peer->generation == ep->domain->av_generation);
}

/* FI_ADDR_NOTAVAIL if it is not in the address vector. */
static BRAID_INLINE fi_addr_t braid_peer_source(struct braid_peer *peer)
{
	if (!braid_peer_is_current(peer, peer->ep))
		braid_peer_find_source(peer);
	return peer->source;
}

/* The same for a completion, which has it only with FI_SOURCE. */
static inline fi_addr_t braid_peer_reported_source(struct braid_peer *peer)
{
	braid_peer_source(peer);
	return peer->reported;
}

#endif
