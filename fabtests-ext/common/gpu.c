/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Maps and registers the memory that stands in for a GPU's. */
#include "gpu.h"

#include <sys/mman.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "harness.h"

void fx_gpu_alloc(struct fx_gpu *gpu, size_t len)
{
	gpu->len = len;
	gpu->fd = memfd_create("gpu", MFD_CLOEXEC);
	CHECK(gpu->fd >= 0);
	CHECK_OK(ftruncate(gpu->fd, (off_t)len));
	gpu->addr = mmap(NULL, len, PROT_NONE, MAP_SHARED, gpu->fd, 0);
	gpu->view =
		mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, gpu->fd, 0);
	CHECK(gpu->addr != MAP_FAILED && gpu->view != MAP_FAILED);
}

void fx_gpu_free(struct fx_gpu *gpu)
{
	CHECK_OK(munmap(gpu->addr, gpu->len));
	CHECK_OK(munmap(gpu->view, gpu->len));
	CHECK_OK(close(gpu->fd));
	gpu->addr = NULL;
}

/* The kernel pins only pages that the CPU may touch, and then keeps them. */
struct fid_mr *fx_gpu_register(const struct fx_gpu *gpu,
			       struct fid_domain *domain, void *place,
			       size_t len, uint64_t access, uint64_t key)
{
	struct fx_dmabuf dmabuf = { gpu->fd, (char *)place - gpu->view, len,
				    gpu->addr };
	struct fi_mr_attr attr = { .mr_iov = (const void *)&dmabuf,
				   .iov_count = 1,
				   .access = access,
				   .requested_key = key,
				   .iface = FI_HMEM_CUDA };
	struct iovec iov = { fx_gpu_addr(gpu, place), len };
	struct fid_mr *mr;
	int ret = fi_mr_regattr(domain, &attr, FX_MR_DMABUF, &mr);

	if (ret == -FI_EOPNOTSUPP) {
		attr.mr_iov = &iov;
		CHECK_OK(mprotect(gpu->addr, gpu->len, PROT_READ | PROT_WRITE));
		ret = fi_mr_regattr(domain, &attr, 0, &mr);
		CHECK_OK(mprotect(gpu->addr, gpu->len, PROT_NONE));
	}
	CHECK_OK(ret);
	return mr;
}
