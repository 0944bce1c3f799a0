/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rules of fi_atomic(3) that hold for every endpoint type. */
#include "api/atomic.h"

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

size_t braid_datatype_size(enum fi_datatype datatype)
{
	return (size_t)datatype < count_of(sizes) ? sizes[datatype] : 0;
}

size_t braid_atomic_limit(const struct braid_domain *domain,
			  const struct braid_ep_type *type,
			  enum fi_datatype datatype, enum fi_op op,
			  uint64_t family)
{
	if (!type->atomic_count || !braid_datatype_size(datatype) ||
	    (unsigned int)op > FI_MSWAP ||
	    braid_op_compares(op) != (family == FI_COMPARE_ATOMIC) ||
	    (op == FI_ATOMIC_READ && family != FI_FETCH_ATOMIC))
		return 0;
	return type->atomic_count(&domain->device, datatype, op);
}

int braid_atomic_query(struct fid_domain *domain, enum fi_datatype datatype,
		       enum fi_op op, struct fi_atomic_attr *attr,
		       uint64_t flags)
{
	const struct braid_domain *self = braid_domain_of(domain);

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (!attr ||
	    (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC))
		return braid_refuse(
			FI_EINVAL,
			"the attributes are NULL, or the flags name no one family of calls");
	attr->size = braid_datatype_size(datatype);
	attr->count = braid_atomic_limit(self, braid_ep_type_of(self->info),
					 datatype, op, flags);
	return attr->count ? 0 : -FI_EOPNOTSUPP;
}
