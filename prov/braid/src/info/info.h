/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_getinfo(): what is offered, and matching it against hints. */
#ifndef BRAID_INFO_INFO_H
#define BRAID_INFO_INFO_H

#include "api/name.h"
#include "api/type.h"
#include "util/resolve.h"

/* The addresses that a call names.  A host name may stand for several. */
struct braid_query {
	struct braid_name sources[BRAID_RESOLVED_MAX],
		dests[BRAID_RESOLVED_MAX];
	size_t source_count, dest_count;
	int family; /* AF_UNSPEC: both */

	/* The netdev that a node names with %, or 0.  A hint's may be a peer's.
	 */
	unsigned int zone;
};

int braid_getinfo(uint32_t version, const char *node, const char *service,
		  uint64_t flags, const struct fi_info *hints,
		  struct fi_info **list);

int braid_query_read(struct braid_query *query, const char *node,
		     const char *service, uint64_t flags,
		     const struct fi_info *hints, struct braid_error *error);

/* Fills a new fi_info with all that a type offers, or says why it cannot. */
const char *braid_offer(struct fi_info *offer, const struct braid_ep_type *type,
			const struct braid_device *device,
			const struct braid_port_addr *local);

/* Narrows an offer to the hints, which may be NULL, or says what it lacks. */
const char *braid_offer_fit(struct fi_info *offer,
			    const struct braid_ep_type *type,
			    const struct braid_device *device,
			    const struct fi_info *hints, uint32_t version);

#endif
