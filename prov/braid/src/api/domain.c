/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening and closing a domain. */
#include "api/domain.h"

#include "api/atomic.h"
#include "api/av.h"
#include "api/ep.h"
#include "api/eq.h"
#include "api/import.h"
#include "api/mr.h"
#include "api/poll.h"
#include "api/scalable.h"
#include "device/async.h"
#include "device/held.h"
#include "mem/cache.h"

static void domain_free(struct braid_domain *domain)
{
	braid_loopback_close(domain->loopback);
	braid_mr_close_directory(domain);
	if (domain->device.pd)
		ibv_dealloc_pd(domain->device.pd);
	braid_device_close(&domain->device);
	braid_map_fini(&domain->regions.by_key);
	braid_map_fini(&domain->regions.by_desc);
	braid_map_fini(&domain->regions.by_lkey);
	fi_freeinfo(domain->info);

	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct braid_domain *domain =
		container_of(fid, struct braid_domain, fid.fid);
	int ret = braid_check_unused(&domain->users, "domain");

	if (ret)
		return ret;
	braid_pins_close(&domain->regions.pins);
	braid_async_stop(&domain->device);
	braid_workers_close(&domain->workers);
	braid_cache_close(&domain->cache);
	if (domain->eq)
		domain->eq->users--;
	domain->fabric->users--;
	domain_free(domain);
	braid_held_check();
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_domain *domain =
		container_of(fid, struct braid_domain, fid.fid);

	if (!other || other->fclass != FI_CLASS_EQ || domain->eq)
		return braid_refuse(FI_EINVAL,
				    "a domain binds one EQ and nothing else");
	if (flags & BRAID_REG_MR)
		return braid_refuse(
			FI_EBADFLAGS,
			"registration is synchronous: FI_REG_MR is not offered");
	domain->eq = container_of(other, struct braid_eq, fid.fid);
	domain->eq->users++;
	return 0;
}

static int query_collective(struct fid_domain *fid, enum fi_collective_op op,
			    struct fi_collective_attr *attr, uint64_t flags)
{
	return -FI_ENOSYS;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(domain_close, domain_bind, braid_no_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = braid_av_open,
	.cq_open = braid_any_cq_open,
	.endpoint = braid_ep_open,
	.scalable_ep = braid_scalable_open,
	.cntr_open = braid_any_cntr_open,
	.poll_open = braid_poll_open,
	.stx_ctx = braid_stx_open,
	.srx_ctx = braid_any_srx_open,
	.query_atomic = braid_atomic_query,
	.query_collective = query_collective,
};

static int start_workers(struct braid_domain *domain,
			 const struct fi_domain_attr *attr)
{
	struct braid_workers *workers = &domain->workers;

	workers->device = &domain->device;
	workers->automatic = attr->data_progress == FI_PROGRESS_AUTO;
	workers->one_sided = domain->regions.directory &&
			     !(domain->info->caps & (FI_MSG | FI_TAGGED));
	return braid_workers_open(workers);
}

static int domain_start(struct braid_domain *domain, const struct fi_info *info)
{
	struct braid_error error;
	int ret;

	domain->info = fi_dupinfo(info);
	if (!domain->info)
		return braid_refuse(FI_ENOMEM,
				    "no memory for the domain's attributes");
	if (braid_device_open_name(&domain->device, info->domain_attr->name,
				   &error))
		return braid_error_refuse(&error);
	domain->device.pd = ibv_alloc_pd(domain->device.context);
	if (!domain->device.pd)
		return braid_device_refuse(&domain->device,
					   "a protection domain");
	domain->hmem = info->caps & FI_HMEM;
	ret = braid_mr_open_directory(domain);
	if (!ret)
		ret = braid_async_start(&domain->device);
	if (ret)
		return ret;
	domain->imports.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_list_init(&domain->imports.all);
	domain->cache.device = &domain->device;
	ret = start_workers(domain, info->domain_attr);
	if (ret)
		braid_async_stop(&domain->device);
	return ret;
}

int braid_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		      struct fid_domain **fid, void *context)
{
	struct braid_domain *domain;
	int ret;

	if (!braid_ep_type_of(info) || !info->domain_attr ||
	    !info->domain_attr->name)
		return braid_refuse(
			FI_EINVAL,
			"the info names no domain or no endpoint type");
	domain = braid_alloc_apart(sizeof(*domain));
	if (!domain)
		return braid_refuse(FI_ENOMEM, "no memory for a domain");

	ret = domain_start(domain, info);
	if (ret) {
		domain_free(domain);
		return ret;
	}
	braid_fid_init(&domain->fid.fid, FI_CLASS_DOMAIN, &fid_ops, context);
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &braid_mr_ops;
	domain->fabric = container_of(fabric, struct braid_fabric, fid);
	domain->fabric->users++;
	*fid = &domain->fid;
	return 0;
}
