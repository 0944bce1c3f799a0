/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Has a GPU vendor's library export device memory as a dmabuf.  The library is
 * loaded by the call that needs it, so braid builds and runs without any.
 */
#ifndef BRAID_MEM_VENDOR_H
#define BRAID_MEM_VENDOR_H

#include "util/error.h"

struct braid_dmabuf {
	int fd;
	uint64_t offset; /* of the first byte that was asked for */
	bool owned; /* the caller closes `fd` */
};

/* What users call this kind of memory. */
const char *braid_vendor_name(enum fi_hmem_iface iface);

/* Any thread.  `gpu` is the `device` of the region's attributes. */
int braid_vendor_export(enum fi_hmem_iface iface, int gpu, void *buf,
			size_t len, struct braid_dmabuf *dmabuf,
			struct braid_error *error);

#endif
