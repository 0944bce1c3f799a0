/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registering, finding and closing memory regions. */
#include "api/mr.h"

#include "api/place.h"
#include "mem/cache.h"
#include "util/params.h"

#define ALL_ACCESS                                                             \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |             \
	 FI_REMOTE_WRITE)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* Of libfabric 1.19 and later: the iov is then a dma-buf description. */
#define FLAG_DMABUF (1ULL << 40)

#define SOFTWARE_KEY (1ULL << 63)
/* How long closing a region waits for a peer that is in the middle of it. */
#define REVOKE_MS 1000

static int mode_of(const struct braid_domain *domain)
{
	int mode = domain->info->domain_attr->mr_mode;

	return mode & BRAID_MR_BASIC ? BRAID_MR_HARDWARE : mode;
}

bool braid_mr_has_hw_keys(const struct braid_domain *domain)
{
	return domain->info->ep_attr->type == FI_EP_MSG ||
	       (mode_of(domain) & BRAID_MR_HARDWARE) == BRAID_MR_HARDWARE;
}

static bool has_own_keys(const struct braid_domain *domain)
{
	return !braid_mr_has_hw_keys(domain) ||
	       domain->info->caps & FI_RMA_EVENT;
}

static void review(struct braid_task *task)
{
	struct braid_regions *regions =
		&container_of(task, struct braid_domain, review)->regions;

	pthread_mutex_lock(&regions->lock);
	braid_pins_review(&regions->pins);
	pthread_mutex_unlock(&regions->lock);
}

static void on_alert(struct braid_guard_user *user)
{
	struct braid_domain *domain =
		container_of(user, struct braid_domain, regions.pins.user);
	struct braid_worker *worker = braid_workers_first(&domain->workers);

	braid_task_post(worker, &domain->review);
	braid_worker_insist(worker);
}

int braid_mr_open_directory(struct braid_domain *domain)
{
	struct braid_regions *regions = &domain->regions;
	const struct fi_info *info = domain->info;
	bool lists = has_own_keys(domain), atomics;

	domain->posts_atomics =
		braid_params.device_atomics &&
		domain->device.attr.atomic_cap != IBV_ATOMIC_NONE;
	atomics = domain->posts_atomics && info->caps & FI_ATOMIC;
	regions->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_list_init(&regions->atomic);
	/* A stale listing costs a refused request, which must not be fatal. */
	if (info->ep_attr->type != FI_EP_RDM || !braid_params.resume ||
	    domain->device.iwarp || !(atomics || info->caps & FI_RMA) ||
	    !(lists ? braid_params.pin_size : atomics))
		return 0;
	regions->directory = calloc(1, sizeof(*regions->directory));
	if (!regions->directory)
		return braid_refuse(FI_ENOMEM, "no memory for a directory");
	regions->directory_mr = braid_cache_register(
		&domain->device, regions->directory,
		sizeof(*regions->directory),
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	if (regions->directory_mr && atomics)
		regions->taint_mr = braid_cache_register(
			&domain->device, (void *)regions->directory->taints,
			sizeof(regions->directory->taints),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	if (!(atomics ? regions->taint_mr : regions->directory_mr))
		return braid_device_refuse(&domain->device,
					   "a directory of regions");
	if (atomics)
		regions->directory->taint_key =
			htole64(regions->taint_mr->rkey);
	regions->atomic_size = atomics ? braid_params.device_atomics / 8 : 0;
	if (!lists)
		return 0;
	braid_task_init(&domain->review, review);
	regions->pins.user.notify = on_alert;
	regions->pins.flags =
		info->caps & FI_RMA_EVENT ? BRAID_LISTED_COUNTS_WRITES : 0;
	return braid_pins_open(&regions->pins, &domain->device,
			       regions->directory);
}

void braid_mr_close_directory(struct braid_domain *domain)
{
	if (domain->regions.taint_mr)
		ibv_dereg_mr(domain->regions.taint_mr);
	if (domain->regions.directory_mr)
		ibv_dereg_mr(domain->regions.directory_mr);
	free(domain->regions.directory);
}

static int deregister(struct braid_mr *mr)
{
	int ret = mr->hw ? ibv_dereg_mr(mr->hw) : 0;

	if (ret && !mr->domain->device.lost)
		return braid_refuse(
			-braid_negate(ret),
			"cannot close a region: %s; is it being sent?",
			fi_strerror(-braid_negate(ret)));
	if (mr->sink)
		ibv_dereg_mr(mr->sink);
	pthread_mutex_lock(&mr->domain->regions.lock);
	braid_pin_remove(&mr->domain->regions.pins, &mr->pin);
	braid_list_del(&mr->atomic);
	pthread_mutex_unlock(&mr->domain->regions.lock);
	return 0;
}

static bool is_idle(void *arg)
{
	struct braid_mr *mr = arg;
	bool idle;

	pthread_mutex_lock(&mr->domain->regions.lock);
	idle = braid_list_empty(&mr->holds);
	pthread_mutex_unlock(&mr->domain->regions.lock);
	return idle;
}

/* With all workers locked. */
static void enlist(struct braid_mr *mr)
{
	struct braid_regions *regions = &mr->domain->regions;

	if (mr->access & REMOTE_ACCESS)
		braid_map_add(&regions->by_key, &mr->node, mr->fid.key);
	braid_map_add(&regions->by_desc, &mr->descriptor, (uintptr_t)mr);
}

static void delist(struct braid_mr *mr)
{
	struct braid_regions *regions = &mr->domain->regions;
	struct braid_workers *workers = &mr->domain->workers;
	struct braid_worker *first = braid_workers_first(workers);

	braid_workers_lock(workers);
	if (mr->access & REMOTE_ACCESS)
		braid_map_del(&regions->by_key, &mr->node);
	if (!is_idle(mr)) {
		braid_workers_unlock(workers);
		braid_worker_lock(first);
		braid_worker_linger(first, is_idle, mr, REVOKE_MS);
		braid_worker_unlock(first);
		braid_workers_lock(workers);
	}
	while (!is_idle(mr)) {
		struct braid_mr_hold *hold = container_of(
			mr->holds.next, struct braid_mr_hold, entry);

		hold->revoke(hold);
	}
	braid_map_del(&regions->by_desc, &mr->descriptor);
	braid_workers_unlock(workers);
}

static int mr_close(struct fid *fid)
{
	struct braid_mr *mr = container_of(fid, struct braid_mr, fid.fid);
	struct braid_domain *domain = mr->domain;
	int ret;

	delist(mr);
	ret = deregister(mr);
	if (ret) {
		braid_workers_lock(&domain->workers);
		enlist(mr);
		braid_workers_unlock(&domain->workers);
		return ret;
	}
	if (mr->cntr)
		mr->cntr->users--;
	domain->users--;
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_mr *mr = container_of(fid, struct braid_mr, fid.fid);
	struct braid_cntr *cntr;

	/* A region serves every endpoint of its domain already. */
	if (other &&
	    (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP ||
	     other->fclass == FI_CLASS_TX_CTX ||
	     other->fclass == FI_CLASS_RX_CTX))
		return 0;
	if (!other || other->fclass != FI_CLASS_CNTR ||
	    flags != FI_REMOTE_WRITE || mr->cntr)
		return braid_refuse(
			FI_EINVAL,
			"a region binds one counter, for FI_REMOTE_WRITE");
	if (!(mr->domain->info->caps & FI_RMA_EVENT))
		return braid_refuse(
			FI_EOPNOTSUPP,
			"counting remote writes needs a domain with FI_RMA_EVENT");
	cntr = container_of(other, struct braid_cntr, fid.fid);
	if (cntr->domain != mr->domain)
		return braid_refuse(
			FI_EDOMAIN,
			"the counter is of another domain than the region");
	cntr->users++;
	braid_workers_lock(&mr->domain->workers);
	braid_place_here(&cntr->wait);
	mr->cntr = cntr;
	braid_workers_unlock(&mr->domain->workers);
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = BRAID_FID_OPS(mr_close, mr_bind, mr_control);

/* A device's atomics always fetch, and always write. */
static bool allows_atomics(const struct braid_domain *domain, uint64_t access)
{
	if ((access & REMOTE_ACCESS) != REMOTE_ACCESS)
		return false;
	if (domain->info->ep_attr->type != FI_EP_MSG)
		return domain->regions.atomic_size;
	return domain->info->caps & FI_ATOMIC &&
	       domain->device.attr.atomic_cap != IBV_ATOMIC_NONE;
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
	if (domain->info->caps & FI_RMA_EVENT)
		return flags;
	if (access & FI_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	if (allows_atomics(domain, access))
		flags |= IBV_ACCESS_REMOTE_ATOMIC;
	return flags;
}

static int register_hardware(struct braid_mr *mr)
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

static void expose(struct braid_mr *mr)
{
	struct braid_regions *regions = &mr->domain->regions;
	bool atomics = allows_atomics(mr->domain, mr->access);

	pthread_mutex_lock(&regions->lock);
	if (regions->pins.directory) {
		mr->pin.buf = mr->buf;
		mr->pin.key = mr->fid.key;
		mr->pin.listing = (struct braid_listing){
			.base = mr->base,
			.len = mr->len,
			.flags =
				(mr->access & FI_REMOTE_READ ? BRAID_LISTED_READ
							     : 0) |
				(mr->access & FI_REMOTE_WRITE
					 ? BRAID_LISTED_WRITE
					 : 0) |
				(atomics ? BRAID_LISTED_ATOMIC : 0),
		};
		braid_pin_add(&regions->pins, &mr->pin);
		atomics &= mr->pin.wanted;
	}
	if (atomics)
		braid_list_add(&regions->atomic, &mr->atomic);
	pthread_mutex_unlock(&regions->lock);
}

static int publish(struct braid_mr *mr, uint64_t requested_key)
{
	struct braid_domain *domain = mr->domain;

	if (mr->hw && !(domain->info->caps & FI_RMA_EVENT))
		mr->fid.key = mr->hw->rkey;
	else if (mode_of(domain) & FI_MR_PROV_KEY)
		mr->fid.key = SOFTWARE_KEY | ++domain->regions.last_key;
	else if (mr->access & REMOTE_ACCESS &&
		 braid_mr_find(&domain->regions, requested_key))
		return braid_refuse(FI_ENOKEY, "key %#llx is in use",
				    (unsigned long long)requested_key);
	else
		mr->fid.key = requested_key;
	enlist(mr);
	return 0;
}

/* The workers stand still only while the tables change. */
static int start(struct braid_mr *mr, uint64_t requested_key)
{
	struct braid_domain *domain = mr->domain;
	int ret = braid_mr_has_hw_keys(domain) && mr->len
			  ? register_hardware(mr)
			  : 0;

	if (ret)
		return ret;
	braid_workers_lock(&domain->workers);
	ret = publish(mr, requested_key);
	braid_workers_unlock(&domain->workers);
	if (ret)
		deregister(mr);
	else if (mr->access & REMOTE_ACCESS && mr->len)
		expose(mr);
	return ret;
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags,
		  struct fid_mr **out, void *context)
{
	struct braid_domain *domain =
		container_of(fid, struct braid_domain, fid.fid);
	struct braid_mr *mr;
	int ret;

	if (flags & (FI_RMA_PMEM | FLAG_DMABUF))
		return braid_refuse(
			FI_EBADFLAGS,
			"only ordinary host memory can be registered");
	if (offset || len > UINTPTR_MAX - (uintptr_t)buf)
		return braid_refuse(
			FI_EINVAL,
			"the region has an offset, or wraps round the address space");
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return braid_refuse(FI_ENOMEM, "no memory for a region");
	braid_fid_init(&mr->fid.fid, FI_CLASS_MR, &fid_ops, context);
	mr->fid.mem_desc = mr;
	mr->domain = domain;
	mr->buf = (char *)buf;
	mr->len = len;
	mr->base = mode_of(domain) & FI_MR_VIRT_ADDR ? (uintptr_t)buf : 0;
	mr->access = access & ALL_ACCESS;
	braid_list_init(&mr->holds);
	braid_list_init(&mr->atomic);

	ret = start(mr, requested_key);
	if (ret) {
		free(mr);
		return ret;
	}
	domain->users++;
	*out = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count,
		   uint64_t access, uint64_t offset, uint64_t requested_key,
		   uint64_t flags, struct fid_mr **out, void *context)
{
	if (!iov || count != 1)
		return braid_refuse(FI_EINVAL,
				    "a region is one buffer, not %zu",
				    iov ? count : 0);
	return mr_reg(fid, iov->iov_base, iov->iov_len, access, offset,
		      requested_key, flags, out, context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr,
		      uint64_t flags, struct fid_mr **out)
{
	const struct braid_domain *domain =
		container_of(fid, struct braid_domain, fid.fid);

	if (!attr)
		return braid_refuse(FI_EINVAL,
				    "the region's attributes are NULL");
	if (FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(1, 5)) &&
	    attr->auth_key_size)
		return braid_refuse(FI_EINVAL,
				    "there are no authorization keys");
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access,
		       attr->offset, attr->requested_key, flags, out,
		       attr->context);
}

struct fi_ops_mr braid_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
