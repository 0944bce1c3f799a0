/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registered memory in a few pieces, as the device and the peers name it. */
#ifndef BRAID_MEM_SPAN_H
#define BRAID_MEM_SPAN_H

#include "util/base.h"

#define BRAID_IOV_LIMIT 4

/* Some bytes of registered memory. */
struct braid_piece {
	uint64_t addr;
	uint64_t len; /* never 0 */
	uint32_t key;
};

struct braid_span {
	struct braid_piece pieces[BRAID_IOV_LIMIT];
	size_t count;
};

static inline void braid_span_add(struct braid_span *span, uint64_t addr,
				  uint64_t len, uint32_t key)
{
	if (len)
		span->pieces[span->count++] =
			(struct braid_piece){ addr, len, key };
}

static inline size_t braid_span_len(const struct braid_span *span)
{
	size_t len = 0;

	for (size_t i = 0; i < span->count; i++)
		len += span->pieces[i].len;
	return len;
}

#endif
