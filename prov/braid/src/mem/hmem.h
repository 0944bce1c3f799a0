/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Device memory, such as a GPU's, which the CPU must not touch: whether a verbs
 * device can reach it, and registering it.  Any thread may call these.
 */
#ifndef BRAID_MEM_HMEM_H
#define BRAID_MEM_HMEM_H

#include "device/device.h"
#include "mem/vendor.h"

/* Whether a device's driver takes a dmabuf.  It needs no PD. */
bool braid_hmem_takes_dmabuf(const struct braid_device *device);

/* The name of a loaded module that lets verbs pin a GPU's pages, or NULL. */
const char *braid_hmem_peer_module(void);

/* Why an endpoint of this type cannot have FI_HMEM on the device, or NULL. */
const char *braid_hmem_lacks(const struct braid_device *device,
			     enum fi_ep_type type);

/* Some device memory, while it is being registered. */
struct braid_hmem {
	enum fi_hmem_iface iface;
	int gpu;
	void *buf; /* the address by which the application names it */
	size_t len;
	bool by_pointer; /* so peer memory may serve, if the dmabuf does not */
	struct braid_dmabuf dmabuf;
	struct braid_error why; /* the dmabuf's descriptor is negative */
};

/* For memory that is given by pointer.  braid_hmem_end() must follow. */
void braid_hmem_export(struct braid_hmem *hmem, bool may_call_cuda);
void braid_hmem_end(const struct braid_hmem *hmem);

/* Logs why each way has failed, if all do. */
int braid_hmem_register(const struct braid_device *device,
			struct braid_hmem *hmem, unsigned int access,
			struct ibv_mr **mr);

#endif
