/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain: one verbs device with its keys, and its workers.  Regions and
 * address vectors are changed with all of those locked (worker/workers.h).
 */
#ifndef BRAID_API_DOMAIN_H
#define BRAID_API_DOMAIN_H

#include "api/fabric.h"
#include "api/type.h"
#include "device/loopback.h"
#include "mem/cache.h"
#include "mem/region.h"
#include "worker/help.h"
#include "worker/thread.h"

struct braid_domain {
	struct fid_domain fid;
	struct braid_fabric *fabric;
	struct fi_info *info;
	atomic_uint users;
	struct braid_eq *eq; /* for endpoints that are given none */
	struct braid_device device;
	struct braid_regions regions;
	struct braid_cache cache;
	struct braid_task review; /* of the regions' pins */
	bool hmem; /* it was opened with FI_HMEM */
	atomic_uint cuda_bans; /* endpoints that forbid calls of CUDA */
	bool posts_atomics; /* its RDM endpoints may give them to the device */
	struct braid_loopback
		*loopback; /* under regions.lock; made on first use */
	uint64_t av_generation; /* changes when any address comes or goes */
	struct braid_workers workers;
	struct {
		pthread_mutex_t lock; /* taken before the workers' */
		struct braid_list all;
	} imports; /* receive contexts with FI_PEER (api/import.h) */
};

int braid_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		      struct fid_domain **fid, void *context);

/* Of all the names that its objects give out. */
static inline uint32_t braid_domain_format(const struct braid_domain *domain)
{
	return domain->info->addr_format;
}

static inline struct braid_domain *braid_domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct braid_domain, fid);
}

/* The read of one CQ may be passing on what another holds. */
static inline void braid_domain_await_imports(struct braid_domain *domain)
{
	pthread_mutex_lock(&domain->imports.lock);
	pthread_mutex_unlock(&domain->imports.lock);
}

#endif
