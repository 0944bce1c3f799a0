/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an endpoint type tells the rest of the provider, and common limits. */
#ifndef BRAID_API_TYPE_H
#define BRAID_API_TYPE_H

#include <rdma/fi_domain.h>

#include "device/scan.h"
#include "mem/span.h"

/* What fits in an operation's own bytes; an endpoint type may offer more. */
#define BRAID_INJECT_SIZE 192

#define BRAID_MOST_CONTEXTS 64

/* The mr_mode under which keys and addresses are the device's own. */
#define BRAID_MR_HARDWARE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

struct braid_calls;
struct braid_domain;
struct braid_ep;
struct braid_fabric;
struct braid_owner_srx;

struct braid_ep_type {
	enum fi_ep_type type;
	const char *name;
	struct braid_calls *calls; /* by enum braid_instance */

	/*
	 * Fills in the most that the type offers at a port address, or returns
	 * why it offers nothing.  The mr_mode is what the type cannot do
	 * without.
	 */
	const char *(*describe)(struct fi_info *offer,
				const struct braid_device *device,
				const struct braid_port_addr *local);

	/* Adjusts that for the hints, which may be NULL.  May be NULL itself.
	 */
	void (*heed)(struct fi_info *offer, const struct fi_info *hints);

	size_t inject_size;
	size_t queue_size; /* unless the application asks for another */
	size_t contexts; /* the most in a scalable endpoint, or 0 for none */

	/* Orders that cost speed, and are kept only for those who ask. */
	uint64_t costly_order;

	/* These two are called with the worker's lock. */
	int (*open)(struct braid_domain *domain, const struct fi_info *info,
		    struct braid_ep **ep);
	int (*open_srx)(struct braid_domain *domain, const struct fi_info *info,
			struct braid_ep **srx);

	/* NULL if the type has no FI_PEER; gives NULL for lack of memory. */
	struct braid_ep *(*import_srx)(struct braid_domain *domain,
				       struct braid_owner_srx *owner);

	/* NULL if the type has no passive endpoints. */
	int (*open_passive)(struct braid_fabric *fabric,
			    const struct fi_info *info, struct fid_pep **pep,
			    void *context);

	/* The most elements in an atomic, or 0 for none; may be NULL. */
	size_t (*atomic_count)(const struct braid_device *device,
			       enum fi_datatype datatype, enum fi_op op);
};

/* provider.c lists them, in the order of fi_getinfo(), up to a NULL. */
extern const struct braid_ep_type *const braid_ep_types[];

static inline const struct braid_ep_type *braid_ep_type_of(
	const struct fi_info *info)
{
	for (size_t i = 0; info && info->ep_attr && braid_ep_types[i]; i++)
		if (braid_ep_types[i]->type == info->ep_attr->type)
			return braid_ep_types[i];
	return NULL;
}

#endif
