/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies and flushes of device memory, through the endpoint's loopback QP. */
#include "api/hmem.h"

/* An RDM packet's payload passes at once. */
#define STAGING_SIZE (16 << 10)

bool braid_hmem_is_named(const struct braid_ep *ep,
			 const struct braid_request *request)
{
	if (!request->iov || request->count > BRAID_IOV_LIMIT)
		return false;
	for (size_t i = 0; i < request->count; i++)
		if (request->iov[i].iov_len &&
		    braid_mr_on_device(&ep->domain->regions,
				       braid_request_mr(request, i)))
			return true;
	return false;
}

int braid_hmem_check(const struct braid_ep *ep,
		     const struct braid_request *request)
{
	if (ep->type->type == FI_EP_DGRAM)
		return braid_refuse(FI_EOPNOTSUPP,
				    "a datagram cannot be in device memory");
	for (size_t i = 0; i < request->count; i++) {
		const struct iovec *iov = &request->iov[i];
		const struct braid_mr *mr = braid_mr_on_device(
			&ep->domain->regions, braid_request_mr(request, i));

		if (!mr || !iov->iov_len)
			continue;
		if (!iov->iov_base ||
		    !braid_within((uintptr_t)iov->iov_base, iov->iov_len,
				  (uintptr_t)mr->buf, mr->len))
			return braid_refuse(
				FI_EINVAL,
				"a buffer is NULL, or outside its region of device memory");
		if (request->kind & (FI_RECV | FI_READ) && !mr->takes_reads)
			return braid_refuse(
				FI_EACCES,
				"the region of device memory has neither FI_RECV nor FI_READ");
	}
	return 0;
}

static int open_loopback(struct braid_ep *ep, struct braid_error *error)
{
	if (!ep->loopback)
		ep->loopback =
			braid_loopback_open(ep->device, STAGING_SIZE, error);
	return ep->loopback ? 0 : -error->code;
}

/* Up to a staging buffer's worth of one region; only one of the two is set. */
struct move {
	const struct braid_mr *mr;
	uint64_t addr;
	size_t len;
	void *to;
	const void *from;
};

static struct ibv_send_wr read_of(struct ibv_sge *into, uint64_t addr,
				  uint32_t rkey)
{
	return (struct ibv_send_wr){ .sg_list = into,
				     .num_sge = 1,
				     .opcode = IBV_WR_RDMA_READ,
				     .wr.rdma = { addr, rkey } };
}

/* The fence holds the flush back until the bytes have left the NIC. */
static int try_move(struct braid_ep *ep, const struct move *move,
		    struct braid_error *error)
{
	struct braid_loopback *loopback = ep->loopback;
	uint32_t len = (uint32_t)move->len, lkey = loopback->mr->lkey;
	struct ibv_sge staging = { (uintptr_t)loopback->staging, len, lkey };
	struct ibv_sge region = { move->addr, len, move->mr->lkey };
	struct ibv_sge word = { (uintptr_t)loopback->words, 1, lkey };
	struct ibv_send_wr wrs[] = {
		read_of(&region, staging.addr, loopback->mr->rkey),
		read_of(move->to ? &staging : &word, move->addr,
			move->mr->source->rkey),
	};
	size_t first = !move->from;
	int ret;

	if (move->from) {
		memcpy(loopback->staging, move->from, len);
		wrs[1].send_flags = IBV_SEND_FENCE;
	}
	ret = braid_loopback_run(loopback, ep->device, wrs + first, 2 - first,
				 error);
	if (!ret && move->to)
		memcpy(move->to, loopback->staging, len);
	return ret;
}

/* With neither end, it only flushes. */
static int carry_out(struct braid_ep *ep, const struct move *move,
		     struct braid_error *error)
{
	uint64_t deadline = 0;
	struct braid_error cause;

	while (open_loopback(ep, &cause) || try_move(ep, move, &cause)) {
		braid_loopback_close(ep->loopback);
		ep->loopback = NULL;
		if (!braid_loopback_retry(ep->device, &cause, &deadline))
			break;
	}
	if (ep->loopback)
		return 0;
	braid_error_format(error, cause.code,
			   "cannot reach device memory: %.200s",
			   braid_error_text(&cause));
	return braid_error_refuse(error);
}

static bool has_region(const struct braid_ep *ep,
		       const struct braid_buffers *buffers)
{
	for (size_t i = 0; i < buffers->count; i++)
		if (braid_mr_on_device(&ep->domain->regions, buffers->descs[i]))
			return true;
	return false;
}

static int copy(struct braid_ep *ep, const struct braid_buffers *buffers,
		size_t offset, struct move rest, struct braid_error *error)
{
	if (rest.len && !has_region(ep, buffers))
		return braid_error_set(
			error, FI_EACCES,
			"a region of device memory was closed while it was in use");
	for (size_t i = 0; rest.len && i < buffers->count;) {
		const struct iovec *iov = &buffers->iov[i];
		struct move move = rest;

		if (offset >= iov->iov_len) {
			offset -= iov->iov_len;
			i++;
			continue;
		}
		move.mr = braid_mr_on_device(&ep->domain->regions,
					     buffers->descs[i]);
		move.addr = (uintptr_t)iov->iov_base + offset;
		move.len = braid_min(braid_min(rest.len, STAGING_SIZE),
				     iov->iov_len - offset);
		if (move.mr && carry_out(ep, &move, error))
			return -error->code;
		if (!move.mr && move.to)
			memcpy(move.to, braid_ptr(move.addr), move.len);
		if (!move.mr && move.from)
			memcpy(braid_ptr(move.addr), move.from, move.len);
		offset += move.len;
		rest.len -= move.len;
		if (rest.to)
			rest.to = (char *)rest.to + move.len;
		else
			rest.from = (const char *)rest.from + move.len;
	}
	return 0;
}

int braid_hmem_gather(struct braid_ep *ep, void *to,
		      const struct braid_buffers *from, size_t offset,
		      size_t len, struct braid_error *error)
{
	return copy(ep, from, offset, (struct move){ .len = len, .to = to },
		    error);
}

int braid_hmem_scatter(struct braid_ep *ep, const struct braid_buffers *to,
		       size_t offset, const void *from, size_t len,
		       struct braid_error *error)
{
	return copy(ep, to, offset, (struct move){ .len = len, .from = from },
		    error);
}

int braid_hmem_stage(struct braid_ep *ep, struct braid_request *request,
		     struct iovec *copy)
{
	struct braid_buffers buffers;
	struct braid_error error;

	braid_buffers_set(&buffers, request);
	copy->iov_len = request->len;
	request->iov = copy;
	request->desc = NULL;
	request->count = 1;
	request->flags = (request->flags | FI_INJECT) & ~BRAID_ON_DEVICE;
	return braid_hmem_gather(ep, copy->iov_base, &buffers, 0, request->len,
				 &error);
}

const struct braid_error *braid_hmem_flush(struct braid_ep *ep,
					   const struct braid_span *span,
					   struct braid_error *error)
{
	const struct braid_mr *last = NULL;

	for (size_t i = 0; i < span->count; i++) {
		const struct braid_mr *mr = braid_mr_by_lkey(
			&ep->domain->regions, span->pieces[i].key);

		if (!mr || mr == last)
			continue;
		if (carry_out(ep,
			      &(struct move){ .mr = mr,
					      .addr = span->pieces[i].addr },
			      error))
			return error;
		last = mr;
	}
	return NULL;
}

const struct braid_error *braid_hmem_flush_all(struct braid_ep *ep,
					       struct braid_error *error)
{
	braid_list_for_each(pos, &ep->domain->regions.gpus) {
		const struct braid_mr *mr =
			container_of(pos, struct braid_mr, gpu.first);

		if (carry_out(ep,
			      &(struct move){ .mr = mr,
					      .addr = (uintptr_t)mr->buf },
			      error))
			return error;
	}
	return NULL;
}
