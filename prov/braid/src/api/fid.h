/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What all libfabric objects share: use counts, and calls that do not apply. */
#ifndef BRAID_API_FID_H
#define BRAID_API_FID_H

#include <stdatomic.h>

#include <rdma/fi_cm.h>

#include "util/log.h"

static inline void braid_fid_init(struct fid *fid, size_t fclass,
				  struct fi_ops *ops, void *context)
{
	fid->fclass = fclass;
	fid->context = context;
	fid->ops = ops;
}

/* -FI_EBUSY, logged, while other objects depend on this one. */
int braid_check_unused(const atomic_uint *users, const char *what);

int braid_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int braid_no_control(struct fid *fid, int command, void *arg);
int braid_no_ops_open(struct fid *fid, const char *name, uint64_t flags,
		      void **ops, void *context);

int braid_no_setname(fid_t fid, void *addr, size_t len);
int braid_no_getname(fid_t fid, void *addr, size_t *len);
int braid_no_getpeer(struct fid_ep *ep, void *addr, size_t *len);
int braid_no_connect(struct fid_ep *ep, const void *addr, const void *data,
		     size_t len);
int braid_no_listen(struct fid_pep *pep);
int braid_no_accept(struct fid_ep *ep, const void *data, size_t len);
int braid_no_reject(struct fid_pep *pep, fid_t handle, const void *data,
		    size_t len);
int braid_no_shutdown(struct fid_ep *ep, uint64_t flags);

int braid_no_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr,
		    struct fid_ep **ep, void *context);
int braid_no_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr,
		    struct fid_ep **ep, void *context);
ssize_t braid_no_size_left(struct fid_ep *ep);

#endif
