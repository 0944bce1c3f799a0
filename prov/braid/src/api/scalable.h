/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Scalable endpoints.  The transmit and the receive context of one index are
 * the two halves of one ordinary endpoint, which listens on the scalable
 * endpoint's port plus that index.
 */
#ifndef BRAID_API_SCALABLE_H
#define BRAID_API_SCALABLE_H

#include <rdma/fi_endpoint.h>

int braid_scalable_open(struct fid_domain *domain, struct fi_info *info,
			struct fid_ep **fid, void *context);

#endif
