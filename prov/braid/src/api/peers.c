/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Grows, walks and clears an endpoint's table of peers. */
#include "api/peers.h"

#include "api/type.h"

static int reach(void ***slots, size_t *size, size_t index)
{
	size_t larger = index + index / 4 + 16;
	void **moved;

	if (index < *size)
		return 0;
	moved = reallocarray(*slots, larger, sizeof(*moved));
	if (!moved)
		return braid_refuse(FI_ENOMEM,
				    "no memory for a table of %zu peers",
				    larger);
	memset(moved + *size, 0, (larger - *size) * sizeof(*moved));
	*slots = moved;
	*size = larger;
	return 0;
}

int braid_peers_reach(struct braid_peers *peers, fi_addr_t addr)
{
	size_t context = braid_peers_context(peers, addr);

	if (!context)
		return reach(&peers->slots, &peers->size, addr);
	if (!peers->named)
		peers->named =
			calloc(BRAID_MOST_CONTEXTS, sizeof(*peers->named));
	if (!peers->named)
		return braid_refuse(FI_ENOMEM,
				    "no memory for the peers' contexts");
	peers->named_count = BRAID_MOST_CONTEXTS;
	peers->named[context].first = addr & peers->context_mask;
	return reach(&peers->named[context].slots, &peers->named[context].size,
		     addr & ~peers->context_mask);
}

void braid_peers_each(const struct braid_peers *peers,
		      void (*visit)(void *peer))
{
	for (size_t i = 0; i < peers->size; i++)
		if (peers->slots[i])
			visit(peers->slots[i]);
	for (size_t context = 1; context < peers->named_count; context++)
		for (size_t i = 0; i < peers->named[context].size; i++)
			if (peers->named[context].slots[i])
				visit(peers->named[context].slots[i]);
}

void braid_peers_fini(struct braid_peers *peers)
{
	while (peers->named_count)
		free(peers->named[--peers->named_count].slots);
	free(peers->named);
	free(peers->slots);
}

void braid_peers_forget(struct braid_peers *peers, fi_addr_t addr,
			struct braid_name name)
{
	size_t context = 0;

	do {
		void **slot = braid_peers_slot(
			peers, context ? fi_rx_addr(addr, (int)context,
						    (int)peers->context_bits)
				       : addr);
		void *peer = slot ? *slot : NULL;

		if (peer)
			*slot = NULL;
		if (peers->forget && (peer || !context))
			peers->forget(peers, peer, &name);
	} while (++context < peers->named_count &&
		 !(context >> peers->context_bits) &&
		 braid_addr_advance(&name.addr, 1));
}
