/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_mr(3). */
#ifndef BRAID_API_MR_H
#define BRAID_API_MR_H

#include "api/cntr.h"
#include "api/register.h"

extern struct fi_ops_mr braid_mr_ops;

/* Gives a domain that needs one its directory. */
int braid_mr_open_directory(struct braid_domain *domain);
void braid_mr_close_directory(struct braid_domain *domain);

#endif
