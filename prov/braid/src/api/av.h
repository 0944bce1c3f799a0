/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Address vectors.  An fi_addr_t is an index, for FI_AV_MAP as for FI_AV_TABLE.
 * An entry is only a name: each endpoint keeps its own state for the peers
 * that it uses, in a braid_peers.
 */
#ifndef BRAID_API_AV_H
#define BRAID_API_AV_H

#include "api/domain.h"
#include "api/name.h"

struct braid_av {
	struct fid_av fid;
	struct braid_domain *domain;
	atomic_uint users;
	unsigned int context_bits; /* of an address, from the top */
	pthread_mutex_t tables_lock; /* for those who hold only one worker */
	struct braid_list tables; /* of braid_peers */

	struct braid_av_entry **blocks;
	size_t size; /* entries in the blocks */
	size_t lowest_free; /* none below is free */
	struct braid_map by_name;

	fi_addr_t *user_ids; /* for all entries, once one has been given */
	bool only_user_ids; /* it was opened with FI_AV_USER_ID */
};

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

int braid_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		  struct fid_av **fid, void *context);

/* NULL, with a warning, if there is no such entry. */
const struct braid_name *braid_av_name(const struct braid_av *av,
				       fi_addr_t addr);

/* FI_ADDR_NOTAVAIL if the name is not there. */
fi_addr_t braid_av_find(const struct braid_av *av,
			const struct braid_name *name);

/* What a completion says of an entry, or of FI_ADDR_NOTAVAIL. */
static inline fi_addr_t braid_av_reported(const struct braid_av *av,
					  fi_addr_t addr)
{
	return addr != FI_ADDR_NOTAVAIL && av->user_ids ? av->user_ids[addr]
							: addr;
}

/* With a worker's lock. */
void braid_av_attach(struct braid_av *av, struct braid_peers *peers);
void braid_av_detach(struct braid_av *av, struct braid_peers *peers);

/* Makes room for the slot of a valid address. */
int braid_peers_reach(struct braid_peers *peers, fi_addr_t addr);
void braid_peers_each(const struct braid_peers *peers,
		      void (*visit)(void *peer));
void braid_peers_fini(struct braid_peers *peers);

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
