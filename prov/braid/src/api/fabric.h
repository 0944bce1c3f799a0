/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A fabric: it opens any device's domain, and keeps the control thread up. */
#ifndef BRAID_API_FABRIC_H
#define BRAID_API_FABRIC_H

#include "api/fid.h"

struct braid_fabric {
	struct fid_fabric fid;
	atomic_uint users;
};

int braid_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
		      void *context);

#endif
