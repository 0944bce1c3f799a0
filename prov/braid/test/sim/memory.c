/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Protection domains, regions, windows and address handles. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

#undef ibv_reg_mr

#define REMOTE_CHANGE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define REMOTE (REMOTE_CHANGE | IBV_ACCESS_REMOTE_READ)

/* What one key allows. */
struct grant {
	struct braid_map_node by_lkey, by_rkey;
	uint32_t lkey, rkey; /* a window has no lkey */
	uint64_t iova;
	char *start;
	size_t len;
	unsigned int access;
	bool *unflushed; /* of its GPU, or NULL for the host's memory */
};

struct region {
	struct ibv_mr ibv;
	struct grant grant;
	unsigned int windows;
	struct iovec mapping; /* of a dmabuf */
};

struct window {
	struct ibv_mw ibv;
	struct grant grant;
	struct region *region;
};

/* Keys are far apart, so that one which is slightly wrong matches nothing. */
static uint32_t new_key(void)
{
	static uint32_t last;

	return last += 0x300;
}

/* A window stays in its place when a bind changes its key's low byte. */
static uint32_t key_index(uint32_t key)
{
	return key >> 8;
}

static void add_grant(struct ibv_pd *pd, struct grant *grant)
{
	struct sim_pd *own = SIM_OF(pd, sim_pd);

	if (grant->lkey)
		braid_map_add(&own->by_lkey, &grant->by_lkey, grant->lkey);
	braid_map_add(&own->by_rkey, &grant->by_rkey, key_index(grant->rkey));
	own->users++;
}

static void remove_grant(struct ibv_pd *pd, struct grant *grant)
{
	struct sim_pd *own = SIM_OF(pd, sim_pd);

	if (grant->lkey)
		braid_map_del(&own->by_lkey, &grant->by_lkey);
	braid_map_del(&own->by_rkey, &grant->by_rkey);
	own->users--;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct sim_pd *pd;
	SIM_LOCKED;

	if (sim_refuses(context, __func__))
		return NULL;
	pd = sim_new(SIM_PD, sizeof(*pd));
	pd->ibv.context = context;
	SIM_OF(context, sim_context)->users++;
	return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	struct sim_pd *own = SIM_OF(pd, sim_pd);
	SIM_LOCKED;

	SIM_REQUIRE(!own->users, "a PD is freed with %u objects in it",
		    own->users);
	SIM_OF(pd->context, sim_context)->users--;
	braid_map_fini(&own->by_lkey);
	braid_map_fini(&own->by_rkey);
	sim_delete(SIM_PD, own);
	return 0;
}

static bool lacks_atomics(unsigned int access)
{
	return access & IBV_ACCESS_REMOTE_ATOMIC && sim.profile->no_atomics;
}

static int check_region(char *addr, size_t length, unsigned int access)
{
	size_t lead = (uintptr_t)addr % (size_t)getpagesize();

	if (!length || length > SIZE_MAX / 2 ||
	    (access & REMOTE_CHANGE && !(access & IBV_ACCESS_LOCAL_WRITE)))
		return EINVAL;
	if (access & IBV_ACCESS_ON_DEMAND || lacks_atomics(access))
		return EOPNOTSUPP;
	return msync(addr - lead, lead + length, MS_ASYNC) ? EFAULT : 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *addr, size_t length,
				 uint64_t iova, unsigned int access)
{
	struct region *region;

	if (sim_refuses(pd->context, "ibv_reg_mr") ||
	    (errno = check_region(addr, length, access)))
		return NULL;
	sim_clock_registered();
	region = sim_new(SIM_MR, sizeof(*region));
	region->ibv = (struct ibv_mr){
		.context = pd->context, .pd = pd, .addr = addr, .length = length
	};
	region->grant = (struct grant){
		.iova = iova, .start = addr, .len = length, .access = access
	};
	region->ibv.lkey = region->grant.lkey = new_key();
	region->ibv.rkey = region->grant.rkey = new_key();
	add_grant(pd, &region->grant);
	return &region->ibv;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
				uint64_t iova, unsigned int access)
{
	SIM_LOCKED;

	return add_region(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length,
			  int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

/* Each file stands for one GPU. */
static bool *gpu_of(const struct stat *file)
{
	size_t i = 0;

	while (sim.gpus[i].inode && sim.gpus[i].inode != file->st_ino)
		SIM_REQUIRE(++i < count_of(sim.gpus), "too many GPUs");
	sim.gpus[i].inode = file->st_ino;
	return &sim.gpus[i].unflushed;
}

size_t sim_unflushed_gpus(void)
{
	size_t count = 0;
	SIM_LOCKED;

	for (size_t i = 0; i < count_of(sim.gpus); i++)
		count += sim.gpus[i].unflushed;
	return count;
}

static int check_dmabuf(int fd, struct stat *file, uint64_t offset,
			size_t length, uint64_t iova)
{
	if (sim.profile->iwarp || sim.profile->no_dmabuf)
		return EOPNOTSUPP;
	if (fstat(fd, file))
		return EBADF;
	return (offset ^ iova) % (size_t)getpagesize() ||
			       !braid_within(offset, length, 0,
					     (uint64_t)file->st_size)
		       ? EINVAL
		       : 0;
}

/* A dmabuf is any file that can be mapped, from its position on. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
				 size_t length, uint64_t iova, int fd,
				 int access)
{
	struct ibv_mr *mr;
	struct stat file;
	char *start;
	SIM_LOCKED;

	offset += fd < 0 ? 0 : (uint64_t)lseek(fd, 0, SEEK_CUR);
	if ((errno = check_dmabuf(fd, &file, offset, length, iova)))
		return NULL;
	start = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED,
		     fd, 0);
	if (start == MAP_FAILED)
		return NULL;
	mr = add_region(pd, start + offset, length, iova, access);
	if (!mr) {
		int code = errno;

		munmap(start, offset + length);
		errno = code;
		return NULL;
	}
	mr->addr = braid_ptr(offset);
	SIM_OF(mr, region)->mapping = (struct iovec){ start, offset + length };
	SIM_OF(mr, region)->grant.unflushed = gpu_of(&file);
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct region *region = SIM_OF(mr, region);
	SIM_LOCKED;

	if (region->windows)
		return EBUSY;
	sim_settle(NULL);
	remove_grant(mr->pd, &region->grant);
	if (region->mapping.iov_base)
		munmap(region->mapping.iov_base, region->mapping.iov_len);
	sim_delete(SIM_MR, region);
	return 0;
}

static struct grant *find_by_index(const struct ibv_pd *pd, uint32_t rkey)
{
	struct braid_map_node *node =
		braid_map_find(&SIM_OF(pd, sim_pd)->by_rkey, key_index(rkey));

	return node ? container_of(node, struct grant, by_rkey) : NULL;
}

static struct grant *find_grant(const struct ibv_pd *pd, uint32_t key,
				bool remote)
{
	struct braid_map_node *node;
	struct grant *grant;

	if (remote) {
		grant = find_by_index(pd, key);
		return grant && grant->rkey == key ? grant : NULL;
	}
	node = braid_map_find(&SIM_OF(pd, sim_pd)->by_lkey, key);
	return node ? container_of(node, struct grant, by_lkey) : NULL;
}

static void *within(const struct grant *grant, uint64_t addr, size_t len,
		    unsigned int access)
{
	if (!grant || access & ~grant->access || addr < grant->iova ||
	    len > grant->len || addr - grant->iova > grant->len - len)
		return NULL;
	return grant->start + (addr - grant->iova);
}

/* An iWARP READ sink is named by its lkey, and asks for both kinds of write. */
void *sim_reach(const struct ibv_pd *pd, uint32_t key, uint64_t addr,
		size_t len, unsigned int access)
{
	bool remote = access & REMOTE && !(access & IBV_ACCESS_LOCAL_WRITE);
	const struct grant *grant = find_grant(pd, key, remote);
	void *place = within(grant, addr, len, access);

	if (place && grant->unflushed)
		*grant->unflushed =
			access & (IBV_ACCESS_LOCAL_WRITE | REMOTE_CHANGE);
	return place;
}

struct ibv_mw *sim_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct window *window;
	SIM_LOCKED;

	SIM_REQUIRE(type == IBV_MW_TYPE_1, "only type 1 windows are simulated");
	if (sim_refuses(pd->context, "ibv_alloc_mw"))
		return NULL;
	window = sim_new(SIM_MW, sizeof(*window));
	window->ibv = (struct ibv_mw){ .context = pd->context,
				       .pd = pd,
				       .rkey = new_key(),
				       .type = type };
	window->grant = (struct grant){ .rkey = window->ibv.rkey };
	add_grant(pd, &window->grant);
	return &window->ibv;
}

static void unbind(struct window *window)
{
	sim_settle(NULL);
	if (window->region)
		window->region->windows--;
	window->region = NULL;
	window->grant.access = 0;
}

int sim_dealloc_mw(struct ibv_mw *mw)
{
	struct window *window = SIM_OF(mw, window);
	SIM_LOCKED;

	unbind(window);
	remove_grant(mw->pd, &window->grant);
	sim_delete(SIM_MW, window);
	return 0;
}

static struct window *find_window(const struct ibv_pd *pd, uint32_t rkey)
{
	struct grant *grant = find_by_index(pd, rkey);

	return grant && !grant->lkey ? container_of(grant, struct window, grant)
				     : NULL;
}

/* Both objects go by key, since either may be gone by now. */
enum ibv_wc_status sim_apply_bind(struct sim_qp *qp,
				  const struct ibv_send_wr *wr)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	struct window *window = find_window(qp->ibv.pd, wr->bind_mw.rkey);
	struct grant *under =
		find_grant(qp->ibv.pd, wr->invalidate_rkey, false);
	unsigned int needs = IBV_ACCESS_MW_BIND;
	char *start;

	if (info->mw_access_flags & REMOTE_CHANGE)
		needs |= IBV_ACCESS_LOCAL_WRITE;
	start = within(under, info->addr, info->length, needs);
	if (!window || (info->length && !start) ||
	    lacks_atomics(info->mw_access_flags))
		return IBV_WC_MW_BIND_ERR;
	unbind(window);
	window->grant.rkey = wr->bind_mw.rkey;
	if (!info->length)
		return IBV_WC_SUCCESS;
	window->region = container_of(under, struct region, grant);
	window->region->windows++;
	window->grant.iova = info->addr;
	window->grant.start = start;
	window->grant.len = info->length;
	window->grant.access = info->mw_access_flags & REMOTE;
	return IBV_WC_SUCCESS;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct sim_port *target;
	struct sim_ah *ah;
	SIM_LOCKED;

	SIM_REQUIRE(!sim.profile->iwarp, "iWARP has no address handles");
	if (sim_refuses(pd->context, __func__) ||
	    (errno = sim_follow(sim_device(pd->context), attr, &target)))
		return NULL;
	if (sim_roce() && !target) {
		errno = ETIMEDOUT; /* no neighbour answers */
		return NULL;
	}
	ah = sim_new(SIM_AH, sizeof(*ah));
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->attr = *attr;
	SIM_OF(pd, sim_pd)->users++;
	return &ah->ibv;
}

static bool names_ah(struct braid_list *wqes, const struct ibv_ah *ah)
{
	braid_list_for_each(node, wqes)
		if (SIM_ENTRY(node, sim_wqe)->wr.wr.ud.ah == ah)
			return true;
	return false;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	SIM_LOCKED;

	braid_list_for_each(node, &sim.qps) {
		struct sim_qp *qp = SIM_ENTRY(node, sim_qp);

		SIM_REQUIRE(qp->ibv.qp_type != IBV_QPT_UD ||
				    sim_device(ah->context)->removed ||
				    !(names_ah(&qp->waiting, ah) ||
				      names_ah(&qp->done, ah)),
			    "the AH of an unfinished send is destroyed");
	}
	SIM_OF(ah->pd, sim_pd)->users--;
	sim_delete(SIM_AH, SIM_OF(ah, sim_ah));
	return 0;
}
