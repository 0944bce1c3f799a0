/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The registrations with the device that a region needs, by its domain's mode.
 */
#ifndef BRAID_API_REGISTER_H
#define BRAID_API_REGISTER_H

#include "api/domain.h"
#include "mem/hmem.h"

#define BRAID_REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

static inline int braid_mr_mode(const struct braid_domain *domain)
{
	int mode = domain->info->domain_attr->mr_mode;

	return mode & BRAID_MR_BASIC ? BRAID_MR_HARDWARE : mode;
}

/* Whether the keys of this domain, and of peers like it, are the device's. */
bool braid_mr_has_hw_keys(const struct braid_domain *domain);

/* Whether its peers get other keys than the device's all the same. */
bool braid_mr_has_own_keys(const struct braid_domain *domain);

bool braid_mr_allows_atomics(const struct braid_domain *domain,
			     uint64_t access);

/* `hmem` is NULL for the host's memory.  Both log their failures. */
int braid_mr_register(struct braid_mr *mr, struct braid_hmem *hmem);
int braid_mr_deregister(struct braid_mr *mr);

#endif
