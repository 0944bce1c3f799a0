/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rules of fi_atomic(3) that hold for every endpoint type. */
#include "api/atomic.h"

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
