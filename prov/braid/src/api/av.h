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
#include "api/peers.h"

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

#endif
