/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Poll sets: which of several CQs and counters have news. */
#ifndef BRAID_API_POLL_H
#define BRAID_API_POLL_H

#include "api/domain.h"

int braid_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		    struct fid_poll **fid);

#endif
