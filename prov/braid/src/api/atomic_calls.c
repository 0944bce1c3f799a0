/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_atomic(3), as requests.  The CPU reads and writes their local buffers. */
#include "api/atomic.h"
#include "api/ep.h"

struct elements {
	const struct fi_ioc *ioc;
	size_t count;
	void **desc;
};

/* With the worker entered, and a count that is within the limit. */
static bool is_on_device(const struct braid_ep *ep, void *const *desc,
			 size_t count)
{
	for (size_t i = 0; desc && i < count; i++)
		if (braid_mr_on_device(&ep->domain->regions, desc[i]))
			return true;
	return false;
}

/* Returns the number of elements, or SIZE_MAX if the vector is bad. */
static BRAID_INLINE size_t to_bytes(struct braid_vector *vector,
				    struct elements from, size_t size)
{
	size_t total = 0;

	if (from.count > BRAID_IOV_LIMIT || (from.count && !from.ioc))
		return SIZE_MAX;
	vector->count = from.count;
	for (size_t i = 0; i < from.count; i++) {
		if (from.ioc[i].count > UINT32_MAX / 256 ||
		    (from.ioc[i].count && !from.ioc[i].addr))
			return SIZE_MAX;
		vector->iov[i] = (struct iovec){ from.ioc[i].addr,
						 from.ioc[i].count * size };
		total += from.ioc[i].count;
	}
	return total;
}

static BRAID_INLINE ssize_t post(struct fid_ep *fid,
				 const struct fi_msg_atomic *msg,
				 struct elements compare,
				 struct elements result, uint64_t family,
				 enum braid_call call, uint64_t flags)
{
	struct braid_ep *ep = braid_ep_of(fid);
	struct braid_atomic atomic;
	struct braid_vector operand;
	struct braid_request request;
	size_t size, limit, count;

	if (!msg || !msg->rma_iov || msg->rma_iov_count != 1)
		return braid_refuse(
			FI_EINVAL,
			"an atomic message names exactly one remote buffer");
	limit = braid_atomic_limit(ep->domain, ep->type, msg->datatype, msg->op,
				   family);
	if (!limit)
		return braid_refuse(
			FI_EOPNOTSUPP,
			"this call has no atomic operation %d on datatype %d",
			msg->op, msg->datatype);
	size = braid_datatype_size(msg->datatype);
	atomic.datatype = msg->datatype;
	atomic.op = msg->op;
	atomic.compare.count = atomic.result.count = 0;
	operand.count = 0;
	if (msg->op == FI_ATOMIC_READ)
		count = to_bytes(&atomic.result, result, size);
	else
		count = to_bytes(
			&operand,
			(struct elements){ msg->msg_iov, msg->iov_count, NULL },
			size);
	if (count == SIZE_MAX ||
	    (family && to_bytes(&atomic.result, result, size) != count) ||
	    (family == FI_COMPARE_ATOMIC &&
	     to_bytes(&atomic.compare, compare, size) != count))
		return braid_refuse(
			FI_EINVAL,
			"a vector is NULL or too long, or the vectors differ in length");
	if (count > limit)
		return braid_refuse(FI_EMSGSIZE,
				    "%zu elements are over the limit of %zu",
				    count, limit);
	atomic.count = count;
	atomic.size = count * size;
	request = (struct braid_request){ .kind = FI_ATOMIC |
						  (family ? FI_READ : FI_WRITE),
					  .iov = operand.iov,
					  .count = operand.count,
					  .peer = msg->addr,
					  .addr = msg->rma_iov->addr,
					  .key = msg->rma_iov->key,
					  .data = msg->data,
					  .context = msg->context,
					  .atomic = &atomic };
	braid_worker_enter(ep->worker);
	if (braid_unlikely(ep->hmem) &&
	    (is_on_device(ep, msg->desc, operand.count) ||
	     is_on_device(ep, compare.desc, atomic.compare.count) ||
	     is_on_device(ep, result.desc, atomic.result.count))) {
		braid_worker_leave(ep->worker);
		return braid_refuse(
			FI_EOPNOTSUPP,
			"an atomic's operands and results pass through the CPU, and so cannot be in device memory");
	}
	request.flags = braid_ep_flags(ep, request.kind, call, flags);
	return braid_request_post(ep, &request);
}

/* The calls that take no message. */
static BRAID_INLINE ssize_t
post_plain(struct fid_ep *ep, struct elements operand, struct elements compare,
	   struct elements result, uint64_t family, enum braid_call call,
	   fi_addr_t peer, uint64_t addr, uint64_t key,
	   enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct fi_rma_ioc remote = { .addr = addr, .key = key };
	struct fi_msg_atomic msg = {
		.msg_iov = operand.ioc,
		.desc = operand.desc,
		.iov_count = operand.count,
		.addr = peer,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.datatype = datatype,
		.op = op,
		.context = context,
	};

	return post(ep, &msg, compare, result, family, call, 0);
}

static const struct elements none;

static BRAID_INLINE ssize_t atomic_writev(struct fid_ep *ep,
					  const struct fi_ioc *iov, void **desc,
					  size_t count, fi_addr_t peer,
					  uint64_t addr, uint64_t key,
					  enum fi_datatype datatype,
					  enum fi_op op, void *context)
{
	return post_plain(ep, (struct elements){ iov, count, desc }, none, none,
			  0, BRAID_CALL_DEFAULT, peer, addr, key, datatype, op,
			  context);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buf, size_t count,
			    void *desc, fi_addr_t peer, uint64_t addr,
			    uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return atomic_writev(ep, &(struct fi_ioc){ (void *)buf, count }, &desc,
			     1, peer, addr, key, datatype, op, context);
}

static ssize_t atomic_writemsg(struct fid_ep *ep,
			       const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post(ep, msg, none, none, 0, BRAID_CALL_FLAGS, flags);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buf, size_t count,
			     fi_addr_t peer, uint64_t addr, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op)
{
	struct fi_ioc operand = { (void *)buf, count };

	return post_plain(ep, (struct elements){ &operand, 1, NULL }, none,
			  none, 0, BRAID_CALL_INJECT, peer, addr, key, datatype,
			  op, NULL);
}

static BRAID_INLINE ssize_t
atomic_fetchv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
	      size_t count, struct fi_ioc *results, void **result_desc,
	      size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
	      enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_plain(
		ep, (struct elements){ iov, count, desc }, none,
		(struct elements){ results, result_count, result_desc },
		FI_FETCH_ATOMIC, BRAID_CALL_DEFAULT, peer, addr, key, datatype,
		op, context);
}

static ssize_t atomic_fetch(struct fid_ep *ep, const void *buf, size_t count,
			    void *desc, void *result, void *result_desc,
			    fi_addr_t peer, uint64_t addr, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op,
			    void *context)
{
	return atomic_fetchv(ep, &(struct fi_ioc){ (void *)buf, count }, &desc,
			     1, &(struct fi_ioc){ result, count }, &result_desc,
			     1, peer, addr, key, datatype, op, context);
}

static ssize_t atomic_fetchmsg(struct fid_ep *ep,
			       const struct fi_msg_atomic *msg,
			       struct fi_ioc *results, void **result_desc,
			       size_t result_count, uint64_t flags)
{
	return post(ep, msg, none,
		    (struct elements){ results, result_count, result_desc },
		    FI_FETCH_ATOMIC, BRAID_CALL_FLAGS, flags);
}

static BRAID_INLINE ssize_t atomic_comparev(
	struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
	const struct fi_ioc *compares, void **compare_desc,
	size_t compare_count, struct fi_ioc *results, void **result_desc,
	size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
	enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_plain(
		ep, (struct elements){ iov, count, desc },
		(struct elements){ compares, compare_count, compare_desc },
		(struct elements){ results, result_count, result_desc },
		FI_COMPARE_ATOMIC, BRAID_CALL_DEFAULT, peer, addr, key,
		datatype, op, context);
}

static ssize_t atomic_compare(struct fid_ep *ep, const void *buf, size_t count,
			      void *desc, const void *compare,
			      void *compare_desc, void *result,
			      void *result_desc, fi_addr_t peer, uint64_t addr,
			      uint64_t key, enum fi_datatype datatype,
			      enum fi_op op, void *context)
{
	return atomic_comparev(
		ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
		&(struct fi_ioc){ (void *)compare, count }, &compare_desc, 1,
		&(struct fi_ioc){ result, count }, &result_desc, 1, peer, addr,
		key, datatype, op, context);
}

static ssize_t atomic_comparemsg(struct fid_ep *ep,
				 const struct fi_msg_atomic *msg,
				 const struct fi_ioc *compares,
				 void **compare_desc, size_t compare_count,
				 struct fi_ioc *results, void **result_desc,
				 size_t result_count, uint64_t flags)
{
	return post(ep, msg,
		    (struct elements){ compares, compare_count, compare_desc },
		    (struct elements){ results, result_count, result_desc },
		    FI_COMPARE_ATOMIC, BRAID_CALL_FLAGS, flags);
}

static int valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
		 uint64_t family, size_t *count)
{
	struct braid_ep *ep = braid_ep_of(fid);
	size_t limit =
		braid_atomic_limit(ep->domain, ep->type, datatype, op, family);

	if (limit && count)
		*count = limit;
	return limit ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid(struct fid_ep *ep, enum fi_datatype datatype,
		       enum fi_op op, size_t *count)
{
	return valid(ep, datatype, op, 0, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype,
		       enum fi_op op, size_t *count)
{
	return valid(ep, datatype, op, FI_FETCH_ATOMIC, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype datatype,
			 enum fi_op op, size_t *count)
{
	return valid(ep, datatype, op, FI_COMPARE_ATOMIC, count);
}

struct fi_ops_atomic braid_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = atomic_compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
