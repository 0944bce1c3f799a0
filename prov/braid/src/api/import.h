/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * CQs, counters and receive contexts that are opened with FI_PEER stand for
 * those of an owner (api/owner.h), such as lnx.
 *
 * The owner may be called only from within its own calls, and may call back,
 * as to register memory.  But a worker is also driven by other threads, and
 * holds its lock.  So the workers fill ordinary queues, and the owner's read of
 * a CQ or a counter passes on what those hold, with no worker's lock.
 *
 * All imported objects are on the domain's first worker.
 */
#ifndef BRAID_API_IMPORT_H
#define BRAID_API_IMPORT_H

#include "api/ep.h"
#include "api/owner.h"

/* Part of an imported receive context, which has one endpoint at most. */
struct braid_import {
	struct braid_ep *srx;
	struct braid_owner_srx *owner;
	const struct braid_import_ops *ops;
	struct braid_list entry; /* in the domain's list */
};

/* These are called with no worker's lock. */
struct braid_import_ops {
	/* Shows the owner the messages that have come, and notes which are in.
	 */
	void (*offer)(struct braid_import *import);

	/* Gives back the entries of those, whose completions the owner has. */
	void (*release)(struct braid_import *import);

	/* Lets the owner learn the sources of messages from new addresses. */
	void (*name_strangers)(struct braid_import *import);
};

/* The domain's calls.  Without FI_PEER they open ordinary objects. */
int braid_any_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		      struct fid_cq **fid, void *context);
int braid_any_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
			struct fid_cntr **fid, void *context);
int braid_any_srx_open(struct fid_domain *fid, struct fi_rx_attr *attr,
		       struct fid_ep **out, void *context);

/* Call after an insertion, with no lock. */
static inline void braid_imports_name_strangers(struct braid_domain *domain)
{
	pthread_mutex_lock(&domain->imports.lock);
	braid_list_for_each(pos, &domain->imports.all) {
		struct braid_import *import =
			container_of(pos, struct braid_import, entry);

		import->ops->name_strangers(import);
	}
	pthread_mutex_unlock(&domain->imports.lock);
}

#endif
