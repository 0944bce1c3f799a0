/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The names of connectionless endpoints, and learning them from a receive. */
#ifndef FX_NAME_H
#define FX_NAME_H

#include "side.h"

struct fx_name {
	char bytes[128];
	size_t len;
};

struct fx_name fx_name_of(struct fid_ep *ep);
fi_addr_t fx_insert_name(struct fx_side *side, const void *name);

/* Waits for a good receive completion and returns its sender. */
fi_addr_t fx_expect_from(struct fx_side *side);

/* Waits for a receive from an unknown sender (FI_SOURCE_ERR) and names it. */
struct fx_name fx_expect_stranger(struct fx_side *side);

#endif /* FX_NAME_H */
