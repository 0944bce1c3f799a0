/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What all libfabric objects share: use counts, wait objects, and refusals. */
#ifndef BRAID_API_FID_H
#define BRAID_API_FID_H

#include <rdma/fi_cm.h>

#include "util/log.h"

/* The table of an object that has no extension. */
#define BRAID_FID_OPS(close_, bind_, control_)                                 \
	{                                                                      \
		.size = sizeof(struct fi_ops), .close = (close_),              \
		.bind = (bind_), .control = (control_),                        \
		.ops_open = braid_no_ops_open                                  \
	}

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

/* The kinds of wait object: whether one is offered, and has a descriptor. */
int braid_wait_check(enum fi_wait_obj kind);
bool braid_wait_has_fd(enum fi_wait_obj kind);

/* FI_GETWAIT and FI_GETWAITOBJ for an object that this descriptor wakes. */
int braid_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg);

#endif
