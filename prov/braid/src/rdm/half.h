/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Closing one context of a pair while the other goes on (api/context.h). */
#ifndef BRAID_RDM_HALF_H
#define BRAID_RDM_HALF_H

#include "rdm/rdm.h"

/* For struct braid_ep_ops. */
void braid_rdm_close_half(struct braid_ep *ep, uint64_t direction);

#endif
