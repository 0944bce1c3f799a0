/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registering, finding and closing memory regions. */
#include "api/mr.h"

#include "api/place.h"
#include "mem/cache.h"
#include "util/params.h"

#define ALL_ACCESS                                                             \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |             \
	 FI_REMOTE_WRITE)

/* Of libfabric 1.19 and later: the flag, and what then stands for the iov. */
#define FLAG_DMABUF (1ULL << 40)

struct dmabuf_attr {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

#define SOFTWARE_KEY (1ULL << 63)
/* How long closing a region waits for a peer that is in the middle of it. */
#define REVOKE_MS 1000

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
	bool lists = braid_mr_has_own_keys(domain), atomics;

	domain->posts_atomics =
		braid_params.device_atomics &&
		domain->device.attr.atomic_cap != IBV_ATOMIC_NONE;
	atomics = domain->posts_atomics && info->caps & FI_ATOMIC;
	regions->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_list_init(&regions->atomic);
	braid_list_init(&regions->gpus);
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
	int ret = braid_mr_deregister(mr);

	if (ret)
		return ret;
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

	if (mr->access & BRAID_REMOTE_ACCESS)
		braid_map_add(&regions->by_key, &mr->node, mr->fid.key);
	braid_map_add(&regions->by_desc, &mr->descriptor, (uintptr_t)mr);
	if (mr->on_device)
		braid_mr_add_to_gpu(regions, mr);
}

static void delist(struct braid_mr *mr)
{
	struct braid_regions *regions = &mr->domain->regions;
	struct braid_workers *workers = &mr->domain->workers;
	struct braid_worker *first = braid_workers_first(workers);

	braid_workers_lock(workers);
	if (mr->access & BRAID_REMOTE_ACCESS)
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
	if (mr->on_device)
		braid_mr_remove_from_gpu(regions, mr);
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

static void expose(struct braid_mr *mr)
{
	struct braid_regions *regions = &mr->domain->regions;
	bool atomics = braid_mr_allows_atomics(mr->domain, mr->access);

	pthread_mutex_lock(&regions->lock);
	if (regions->pins.directory && !mr->on_device) {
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

	if (mr->hw && !braid_mr_has_own_keys(domain))
		mr->fid.key = mr->hw->rkey;
	else if (braid_mr_mode(domain) & FI_MR_PROV_KEY)
		mr->fid.key = SOFTWARE_KEY | ++domain->regions.last_key;
	else if (mr->access & BRAID_REMOTE_ACCESS &&
		 braid_mr_find(&domain->regions, requested_key))
		return braid_refuse(FI_ENOKEY, "key %#llx is in use",
				    (unsigned long long)requested_key);
	else
		mr->fid.key = requested_key;
	enlist(mr);
	return 0;
}

/* The workers stand still only while the tables change. */
static int start(struct braid_mr *mr, uint64_t requested_key,
		 struct braid_hmem *hmem)
{
	struct braid_domain *domain = mr->domain;
	int ret = braid_mr_register(mr, hmem);

	if (ret)
		return ret;
	braid_workers_lock(&domain->workers);
	ret = publish(mr, requested_key);
	braid_workers_unlock(&domain->workers);
	if (ret)
		deregister(mr);
	else if (mr->access & BRAID_REMOTE_ACCESS && mr->len)
		expose(mr);
	return ret;
}

/* `hmem` is NULL for the host's memory. */
static int open_region(struct braid_domain *domain,
		       const struct fi_mr_attr *attr, struct iovec bytes,
		       struct braid_hmem *hmem, struct fid_mr **out)
{
	struct braid_mr *mr;
	int ret;

	if (attr->offset ||
	    bytes.iov_len > UINTPTR_MAX - (uintptr_t)bytes.iov_base)
		return braid_refuse(
			FI_EINVAL,
			"the region has an offset, or wraps round the address space");
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return braid_refuse(FI_ENOMEM, "no memory for a region");
	braid_fid_init(&mr->fid.fid, FI_CLASS_MR, &fid_ops, attr->context);
	mr->fid.mem_desc = mr;
	mr->domain = domain;
	mr->buf = bytes.iov_base;
	mr->len = bytes.iov_len;
	mr->base = braid_mr_mode(domain) & FI_MR_VIRT_ADDR ? (uintptr_t)mr->buf
							   : 0;
	mr->access = attr->access & ALL_ACCESS;
	braid_list_init(&mr->holds);
	braid_list_init(&mr->atomic);

	ret = start(mr, attr->requested_key, hmem);
	if (ret) {
		free(mr);
		return ret;
	}
	domain->users++;
	*out = &mr->fid;
	return 0;
}

static int open_dmabuf(struct braid_domain *domain,
		       const struct fi_mr_attr *attr, struct fid_mr **out)
{
	const struct dmabuf_attr *dmabuf = (const void *)attr->mr_iov;
	struct braid_hmem hmem = {
		.iface = attr->iface,
		.gpu = attr->device.cuda,
		.buf = braid_ptr((uintptr_t)dmabuf->base_addr + dmabuf->offset),
		.len = dmabuf->len,
		.dmabuf = { dmabuf->fd, dmabuf->offset, false },
	};

	return open_region(domain, attr, (struct iovec){ hmem.buf, hmem.len },
			   &hmem, out);
}

static int open_by_pointer(struct braid_domain *domain,
			   const struct fi_mr_attr *attr, struct fid_mr **out)
{
	struct braid_hmem hmem = { .iface = attr->iface,
				   .gpu = attr->device.cuda,
				   .buf = attr->mr_iov->iov_base,
				   .len = attr->mr_iov->iov_len };
	int ret;

	braid_hmem_export(&hmem, !domain->cuda_bans);
	ret = open_region(domain, attr, *attr->mr_iov, &hmem, out);
	braid_hmem_end(&hmem);
	return ret;
}

/* Without FI_HMEM `iface` means nothing, and an old program has none. */
static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr,
		      uint64_t flags, struct fid_mr **out)
{
	struct braid_domain *domain =
		container_of(fid, struct braid_domain, fid.fid);

	if (!attr)
		return braid_refuse(FI_EINVAL,
				    "the region's attributes are NULL");
	if (FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(1, 5)) &&
	    attr->auth_key_size)
		return braid_refuse(FI_EINVAL,
				    "there are no authorization keys");
	if (!attr->mr_iov || attr->iov_count != 1)
		return braid_refuse(FI_EINVAL,
				    "a region is one buffer, not %zu",
				    attr->mr_iov ? attr->iov_count : 0);
	if (flags & FI_RMA_PMEM || (flags & FLAG_DMABUF && !domain->hmem))
		return braid_refuse(
			FI_EBADFLAGS,
			"FI_RMA_PMEM is not offered, and FI_MR_DMABUF needs a domain with FI_HMEM");
	if (flags & FLAG_DMABUF)
		return open_dmabuf(domain, attr, out);
	if (domain->hmem && attr->iface != FI_HMEM_SYSTEM &&
	    !(flags & FI_HMEM_HOST_ALLOC) && attr->mr_iov->iov_len)
		return open_by_pointer(domain, attr, out);
	return open_region(domain, attr, *attr->mr_iov, NULL, out);
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count,
		   uint64_t access, uint64_t offset, uint64_t requested_key,
		   uint64_t flags, struct fid_mr **out, void *context)
{
	if (flags & FLAG_DMABUF)
		return braid_refuse(FI_EBADFLAGS,
				    "only fi_mr_regattr takes FI_MR_DMABUF");
	return mr_regattr(fid,
			  &(struct fi_mr_attr){ .mr_iov = iov,
						.iov_count = count,
						.access = access,
						.offset = offset,
						.requested_key = requested_key,
						.context = context },
			  flags, out);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags,
		  struct fid_mr **out, void *context)
{
	return mr_regv(fid, &(struct iovec){ (void *)buf, len }, 1, access,
		       offset, requested_key, flags, out, context);
}

struct fi_ops_mr braid_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
