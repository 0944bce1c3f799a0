/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Stands in for a GPU's memory: pages that a device reaches, at an address
 * where the CPU faults.  A second mapping fills and checks them.
 */
#ifndef FX_GPU_H
#define FX_GPU_H

#include <stdbool.h>

#include <rdma/fi_domain.h>

/* Of libfabric 1.19 and later. */
#define FX_MR_DMABUF (1ULL << 40)

struct fx_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

struct fx_gpu {
	char *addr; /* faults; NULL if there is no such memory */
	char *view; /* of the same pages, which are zeroed at first */
	size_t len;
	int fd;
};

void fx_gpu_alloc(struct fx_gpu *gpu, size_t len);
void fx_gpu_free(struct fx_gpu *gpu);

static inline bool fx_gpu_shows(const struct fx_gpu *gpu, const void *place)
{
	return gpu->addr && (uintptr_t)place - (uintptr_t)gpu->view < gpu->len;
}

/* The GPU's address of a place in the view; any other place is left alone. */
static inline void *fx_gpu_addr(const struct fx_gpu *gpu, const void *place)
{
	return fx_gpu_shows(gpu, place)
		       ? gpu->addr + ((const char *)place - gpu->view)
		       : (void *)place;
}

/*
 * Registers bytes of the view as CUDA memory: as a dmabuf, or by pointer where
 * the driver takes none.  That needs FI_BRAID_HMEM=1.
 */
struct fid_mr *fx_gpu_register(const struct fx_gpu *gpu,
			       struct fid_domain *domain, void *place,
			       size_t len, uint64_t access, uint64_t key);

/*
 * From now on, a buffer in the view goes to the provider with the GPU's address
 * and this descriptor, in each message and RMA call that has descriptors.
 */
void fx_gpu_redirect(struct fid_ep *ep, const struct fx_gpu *gpu, void *desc);

#endif /* FX_GPU_H */
