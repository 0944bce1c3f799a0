/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registers a region with the device, once or twice. */
#include "api/register.h"

bool braid_mr_has_hw_keys(const struct braid_domain *domain)
{
	return domain->info->ep_attr->type == FI_EP_MSG ||
	       (braid_mr_mode(domain) & BRAID_MR_HARDWARE) == BRAID_MR_HARDWARE;
}

bool braid_mr_has_own_keys(const struct braid_domain *domain)
{
	return !braid_mr_has_hw_keys(domain) ||
	       domain->info->caps & FI_RMA_EVENT;
}

/* A device's atomics always fetch, and always write. */
static bool could_take_atomics(const struct braid_domain *domain,
			       uint64_t access)
{
	return (access & BRAID_REMOTE_ACCESS) == BRAID_REMOTE_ACCESS &&
	       domain->info->caps & FI_ATOMIC &&
	       domain->device.attr.atomic_cap != IBV_ATOMIC_NONE;
}

bool braid_mr_allows_atomics(const struct braid_domain *domain, uint64_t access)
{
	return could_take_atomics(domain, access) &&
	       (domain->info->ep_attr->type == FI_EP_MSG ||
		domain->regions.atomic_size);
}

static unsigned int hardware_access(const struct braid_domain *domain,
				    uint64_t access)
{
	const struct ibv_device_attr *attr = &domain->device.attr;
	unsigned int flags = 0;

	if (access & (FI_RECV | FI_READ | FI_REMOTE_WRITE))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (attr->device_cap_flags & IBV_DEVICE_MEM_WINDOW &&
	    access & FI_SEND && domain->info->ep_attr->type == FI_EP_MSG)
		flags |= IBV_ACCESS_MW_BIND;
	if (braid_mr_has_own_keys(domain))
		return flags;
	if (access & FI_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	if (braid_mr_allows_atomics(domain, access))
		flags |= IBV_ACCESS_REMOTE_ATOMIC;
	return flags;
}

static int register_host(struct braid_mr *mr)
{
	struct braid_domain *domain = mr->domain;
	unsigned int access = hardware_access(domain, mr->access);
	int ret;

	mr->hw =
		braid_cache_register(&domain->device, mr->buf, mr->len, access);

	/* The kernel allows windows only over pages that can be written. */
	if (!mr->hw && errno == EFAULT && access & IBV_ACCESS_MW_BIND) {
		access &= ~IBV_ACCESS_MW_BIND;
		mr->hw = braid_cache_register(&domain->device, mr->buf, mr->len,
					      access);
	}
	if (!mr->hw)
		return braid_device_refuse(&domain->device, "a memory region");
	mr->lkey = mr->sink_lkey = mr->hw->lkey;
	mr->source = access & IBV_ACCESS_REMOTE_READ ? mr->hw : NULL;
	mr->windows = access & IBV_ACCESS_MW_BIND;
	mr->takes_reads =
		access & (domain->device.iwarp ? IBV_ACCESS_REMOTE_WRITE
					       : IBV_ACCESS_LOCAL_WRITE);
	if (mr->takes_reads || !(mr->access & FI_READ))
		return 0;
	mr->sink = braid_cache_register(&domain->device, mr->buf, mr->len,
					IBV_ACCESS_LOCAL_WRITE |
						IBV_ACCESS_REMOTE_WRITE);
	if (mr->sink) {
		mr->sink_lkey = mr->sink->lkey;
		mr->takes_reads = true;
		return 0;
	}
	ret = braid_device_refuse(&domain->device, "a memory region for READs");
	ibv_dereg_mr(mr->hw);
	return ret;
}

/*
 * Every region of device memory can be READ, by the loopback QP and by a peer
 * that is sent from it.  A key that the application gets allows only what it
 * has asked for.
 */
static int register_device(struct braid_mr *mr, struct braid_hmem *hmem)
{
	const struct braid_domain *domain = mr->domain;
	unsigned int access =
		hardware_access(domain, mr->access) & ~IBV_ACCESS_MW_BIND;
	int ret;

	if (braid_mr_has_own_keys(domain))
		access |= IBV_ACCESS_REMOTE_READ;
	if (could_take_atomics(domain, mr->access))
		access |= IBV_ACCESS_REMOTE_ATOMIC;
	ret = braid_hmem_register(&domain->device, hmem, access, &mr->hw);
	if (ret)
		return ret;
	mr->on_device = true;
	mr->gpu.iface = hmem->iface;
	mr->gpu.number = hmem->gpu;
	mr->gpu.atomics = access & IBV_ACCESS_REMOTE_ATOMIC;
	mr->lkey = mr->sink_lkey = mr->hw->lkey;
	mr->takes_reads = access & IBV_ACCESS_LOCAL_WRITE;
	mr->source = mr->hw;
	if (!(access & IBV_ACCESS_REMOTE_READ))
		ret = braid_hmem_register(&domain->device, hmem,
					  IBV_ACCESS_REMOTE_READ, &mr->source);
	if (ret)
		ibv_dereg_mr(mr->hw);
	return ret;
}

int braid_mr_register(struct braid_mr *mr, struct braid_hmem *hmem)
{
	if (!mr->len)
		return 0;
	if (hmem)
		return register_device(mr, hmem);
	return braid_mr_has_hw_keys(mr->domain) ? register_host(mr) : 0;
}

int braid_mr_deregister(struct braid_mr *mr)
{
	int ret = mr->hw ? ibv_dereg_mr(mr->hw) : 0;

	if (ret && !mr->domain->device.lost)
		return braid_refuse(
			-braid_negate(ret),
			"cannot close a region: %s; is it being sent?",
			fi_strerror(-braid_negate(ret)));
	if (mr->sink)
		ibv_dereg_mr(mr->sink);
	if (mr->source && mr->source != mr->hw)
		ibv_dereg_mr(mr->source);
	return 0;
}
