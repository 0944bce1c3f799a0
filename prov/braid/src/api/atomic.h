/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which atomic operations exist, and how large their elements are. */
#ifndef BRAID_API_ATOMIC_H
#define BRAID_API_ATOMIC_H

#include <rdma/fi_atomic.h>

#include "api/domain.h"

/* 0 for a number that is no datatype. */
static inline size_t braid_datatype_size(enum fi_datatype datatype)
{
	static const uint8_t sizes[] = {
		[FI_INT8] = 1,
		[FI_UINT8] = 1,
		[FI_INT16] = 2,
		[FI_UINT16] = 2,
		[FI_INT32] = 4,
		[FI_UINT32] = 4,
		[FI_INT64] = 8,
		[FI_UINT64] = 8,
		[FI_FLOAT] = sizeof(float),
		[FI_DOUBLE] = sizeof(double),
		[FI_FLOAT_COMPLEX] = 2 * sizeof(float),
		[FI_DOUBLE_COMPLEX] = 2 * sizeof(double),
		[FI_LONG_DOUBLE] = sizeof(long double),
		[FI_LONG_DOUBLE_COMPLEX] = 2 * sizeof(long double),
		[FI_INT128] = 16,
		[FI_UINT128] = 16,
	};

	return (size_t)datatype < count_of(sizes) ? sizes[datatype] : 0;
}

static inline bool braid_op_compares(enum fi_op op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

/*
 * The most elements in one operation, or 0.  `family` is FI_FETCH_ATOMIC,
 * FI_COMPARE_ATOMIC or 0.  Any thread may call these.
 */
size_t braid_atomic_limit(const struct braid_domain *domain,
			  const struct braid_ep_type *type,
			  enum fi_datatype datatype, enum fi_op op,
			  uint64_t family);

int braid_atomic_query(struct fid_domain *domain, enum fi_datatype datatype,
		       enum fi_op op, struct fi_atomic_attr *attr,
		       uint64_t flags);

#endif
