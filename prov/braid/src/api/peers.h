/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's own state for the addresses of its address vector. */
#ifndef BRAID_API_PEERS_H
#define BRAID_API_PEERS_H

#include "api/name.h"
#include "util/list.h"

/* One endpoint's pointer for each address, NULL until it sets one. */
struct braid_peers {
	void **slots;
	size_t size;

	/* The same for addresses that name a receive context other than 0. */
	struct braid_slots {
		void **slots;
		size_t size;
		fi_addr_t first; /* the address of slots[0] */
	} * named;
	size_t named_count;
	unsigned int context_bits;
	uint64_t context_scale; /* 1 << context_bits */
	fi_addr_t context_mask;

	struct braid_list entry;

	/*
	 * The address has been removed, and its slot, `peer`, is NULL now. Each
	 * named context that was used follows, with its own port in `name`.
	 */
	void (*forget)(struct braid_peers *peers, void *peer,
		       const struct braid_name *name);
};

/* Makes room for the slot of a valid address. */
int braid_peers_reach(struct braid_peers *peers, fi_addr_t addr);
void braid_peers_each(const struct braid_peers *peers,
		      void (*visit)(void *peer));
void braid_peers_fini(struct braid_peers *peers);

/* Clears the slots of an address that has been removed. */
void braid_peers_forget(struct braid_peers *peers, fi_addr_t addr,
			struct braid_name name);

/* On x86 a variable shift would cost every call form two registers. */
static BRAID_INLINE size_t braid_peers_context(const struct braid_peers *peers,
					       fi_addr_t addr)
{
	return (addr >> 32) * peers->context_scale >> 32;
}

/* All of a scalable endpoint's contexts are one sender. */
static inline fi_addr_t braid_peers_sender(const struct braid_peers *peers,
					   fi_addr_t addr)
{
	return addr == FI_ADDR_UNSPEC ? addr : addr & ~peers->context_mask;
}

/* NULL if there is no room for it yet. */
static BRAID_INLINE void **braid_peers_slot(const struct braid_peers *peers,
					    fi_addr_t addr)
{
	const struct braid_slots *named;

	if (braid_likely(addr < peers->size))
		return &peers->slots[addr];
	if (braid_peers_context(peers, addr) >= peers->named_count)
		return NULL;
	named = &peers->named[braid_peers_context(peers, addr)];
	addr -= named->first;
	return addr < named->size ? &named->slots[addr] : NULL;
}

static BRAID_INLINE void *braid_peers_get(const struct braid_peers *peers,
					  fi_addr_t addr)
{
	void **slot;

	if (braid_likely(addr < peers->size))
		return peers->slots[addr];
	slot = braid_peers_slot(peers, addr);
	return slot ? *slot : NULL;
}

#endif
