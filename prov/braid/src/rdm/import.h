/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An RDM receive context whose receives are an owner's (api/import.h). */
#ifndef BRAID_RDM_IMPORT_H
#define BRAID_RDM_IMPORT_H

#include "api/import.h"

struct braid_ep *braid_rdm_import_srx(struct braid_domain *domain,
				      struct braid_owner_srx *owner);

#endif
