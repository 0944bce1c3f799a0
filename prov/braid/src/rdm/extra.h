/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An endpoint that was given only a port has *extra* listeners, on the other
 * addresses of its device.  It has them on other devices' addresses too, only
 * to tell their callers why they are refused.
 *
 * A peer knows the endpoint by the address that it has called, so a connection
 * is made *via* one of them: 0 is the endpoint's own, and N the Nth extra.
 */
#ifndef BRAID_RDM_EXTRA_H
#define BRAID_RDM_EXTRA_H

#include "rdm/rdm.h"

struct braid_extra {
	struct braid_cm_spare listener;
	struct braid_rdm_ep *rdm;
	struct braid_port_addr local;
};

/* These two take the control lock.  An address that is taken is passed over. */
int braid_extras_open(struct braid_rdm_ep *rdm, int backlog,
		      braid_cm_id_handler *handler);
void braid_extras_close(struct braid_rdm_ep *rdm);

static inline const struct braid_port_addr *braid_via_addr(
	const struct braid_rdm_ep *rdm, unsigned int via)
{
	return via ? &rdm->extras[via - 1].local : &rdm->ep.local;
}

/* Whether this is the endpoint itself, by any of its addresses. */
bool braid_rdm_is_self(const struct braid_rdm_ep *rdm,
		       const union braid_addr *addr);

/* The way to call a peer.  Needs the worker and the control lock. */
unsigned int braid_via_choose(const struct braid_rdm_ep *rdm,
			      const union braid_addr *peer,
			      unsigned int context);

#endif
