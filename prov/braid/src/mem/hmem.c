/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Gives device memory to a verbs device, as a dmabuf or as peer memory. */
#include "mem/hmem.h"

#include <unistd.h>

#include "mem/cache.h"
#include "util/params.h"

static bool is_unsupported(int code)
{
	return code == EOPNOTSUPP || code == EPROTONOSUPPORT;
}

/* A driver that has the call finds fault with the descriptor instead. */
bool braid_hmem_takes_dmabuf(const struct braid_device *device)
{
	struct ibv_pd *pd = ibv_alloc_pd(device->context);
	bool takes;

	if (!pd)
		return false;
	takes = !ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, IBV_ACCESS_LOCAL_WRITE) &&
		!is_unsupported(errno);
	ibv_dealloc_pd(pd);
	return takes;
}

const char *braid_hmem_peer_module(void)
{
	static const char *const paths[] = {
		"/sys/module/nvidia_peermem",
		"/sys/kernel/mm/memory_peers/nv_mem",
		"/sys/kernel/mm/memory_peers/amdkfd",
	};

	for (size_t i = 0; i < count_of(paths); i++)
		if (!access(paths[i], F_OK))
			return strrchr(paths[i], '/') + 1;
	return NULL;
}

static bool scatters_to_cqe(const struct braid_device *device)
{
	const char *value = getenv("MLX5_SCATTER_TO_CQE");

	return device->quirks & BRAID_QUIRK_SCATTERS_TO_CQE &&
	       (!value || strcmp(value, "0") != 0);
}

const char *braid_hmem_lacks(const struct braid_device *device,
			     enum fi_ep_type type)
{
	if (type == FI_EP_DGRAM)
		return "FI_HMEM with datagrams";
	if (device->iwarp)
		return "FI_HMEM on iWARP, where no QP can be connected to itself";
	if (type == FI_EP_MSG && scatters_to_cqe(device))
		return "FI_HMEM on MSG endpoints without MLX5_SCATTER_TO_CQE=0: the driver would copy small messages with the CPU";
	if (type == FI_EP_MSG && device->quirks & BRAID_QUIRK_COPIES_RECEIVES)
		return "FI_HMEM on MSG endpoints where the driver copies small messages with the CPU";
	if (!braid_params.hmem && !braid_hmem_peer_module() &&
	    !braid_hmem_takes_dmabuf(device))
		return "FI_HMEM where the driver takes no dmabuf and no peer-memory module is loaded (see FI_BRAID_HMEM)";
	return NULL;
}

void braid_hmem_export(struct braid_hmem *hmem, bool may_call_cuda)
{
	hmem->by_pointer = true;
	hmem->dmabuf = (struct braid_dmabuf){ .fd = -1 };
	if (hmem->iface == FI_HMEM_CUDA && !may_call_cuda)
		braid_error_format(
			&hmem->why, FI_EPERM,
			"FI_OPT_CUDA_API_PERMITTED forbids asking for one; pass FI_MR_DMABUF");
	else
		braid_vendor_export(hmem->iface, hmem->gpu, hmem->buf,
				    hmem->len, &hmem->dmabuf, &hmem->why);
}

void braid_hmem_end(const struct braid_hmem *hmem)
{
	if (hmem->dmabuf.owned)
		close(hmem->dmabuf.fd);
}

static struct ibv_mr *register_dmabuf(const struct braid_device *device,
				      struct braid_hmem *hmem,
				      unsigned int access)
{
	struct ibv_mr *mr;

	do
		mr = ibv_reg_dmabuf_mr(device->pd, hmem->dmabuf.offset,
				       hmem->len, (uintptr_t)hmem->buf,
				       hmem->dmabuf.fd, (int)access);
	while (!mr && braid_cache_give_way());
	if (!mr && is_unsupported(errno))
		braid_error_format(&hmem->why, FI_EOPNOTSUPP,
				   "the driver of %s takes none",
				   device->id.name);
	else if (!mr)
		braid_device_error(&hmem->why, device->id.name,
				   "a memory region");
	return mr;
}

int braid_hmem_register(const struct braid_device *device,
			struct braid_hmem *hmem, unsigned int access,
			struct ibv_mr **mr)
{
	const char *kind = braid_vendor_name(hmem->iface);
	struct braid_error error;

	if ((hmem->dmabuf.fd >= 0 || !hmem->by_pointer) &&
	    (*mr = register_dmabuf(device, hmem, access)))
		return 0;
	if (!hmem->by_pointer)
		return braid_refuse(hmem->why.code,
				    "cannot register %s memory as a dmabuf: %s",
				    kind, hmem->why.data);
	*mr = braid_cache_register(device, hmem->buf, hmem->len, access);
	if (*mr) {
		braid_info(
			"%s memory is registered as peer memory, not as a dmabuf: %s",
			kind, hmem->why.data);
		return 0;
	}
	braid_device_error(&error, device->id.name, "a memory region");
	return braid_refuse(
		error.code,
		"cannot register %s memory as a dmabuf (%s), nor as peer memory (%s)",
		kind, hmem->why.data,
		error.code == EFAULT && !braid_hmem_peer_module()
			? "no peer-memory module is loaded"
			: error.data);
}
