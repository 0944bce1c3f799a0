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
	pthread_mutex_t tables_lock; /* for those who hold only one worker */
	struct braid_list tables; /* of braid_peers */

	struct braid_av_entry **blocks;
	size_t size; /* entries in the blocks */
	size_t lowest_free; /* none below is free */
	struct braid_map by_name;
};

/* One endpoint's pointer for each address, NULL until it sets one. */
struct braid_peers {
	void **slots;
	size_t size;
	struct braid_list entry;

	/* The address has been removed, and its slot, `peer`, is NULL now. */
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

/* With a worker's lock. */
void braid_av_attach(struct braid_av *av, struct braid_peers *peers);
void braid_av_detach(struct braid_av *av, struct braid_peers *peers);

/* Makes room for the slot of a valid address. */
int braid_peers_reach(struct braid_peers *peers, fi_addr_t addr);

static inline void *braid_peers_get(const struct braid_peers *peers,
				    fi_addr_t addr)
{
	return addr < peers->size ? peers->slots[addr] : NULL;
}

#endif
