/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How an endpoint moves bytes to and from device memory, where it would use the
 * CPU on the host's: by READs on a QP that is connected to itself.  These calls
 * need the worker's lock, and wait for the device.
 */
#ifndef BRAID_API_HMEM_H
#define BRAID_API_HMEM_H

#include "api/ep.h"

/* The application's memory, of any kinds.  No descriptor is checked. */
struct braid_buffers {
	size_t count, len;
	struct iovec iov[BRAID_IOV_LIMIT];
	const void *descs[BRAID_IOV_LIMIT];
};

static BRAID_INLINE void braid_buffers_set(struct braid_buffers *buffers,
					   const struct braid_request *request)
{
	buffers->count = buffers->len = 0;
	buffers->iov[0] = (struct iovec){ NULL, 0 };
	for (size_t i = 0; i < request->count; i++) {
		if (!request->iov[i].iov_base || !request->iov[i].iov_len)
			continue;
		buffers->descs[buffers->count] = braid_request_mr(request, i);
		buffers->iov[buffers->count++] = request->iov[i];
		buffers->len += request->iov[i].iov_len;
	}
}

/* Whether a descriptor of a buffer that is not empty is of device memory. */
bool braid_hmem_is_named(const struct braid_ep *ep,
			 const struct braid_request *request);

/* Such a request must keep to its regions.  Logs why it does not. */
int braid_hmem_check(const struct braid_ep *ep,
		     const struct braid_request *request);

/* These two copy `len` bytes, from `offset` on.  The second also flushes. */
int braid_hmem_gather(struct braid_ep *ep, void *to,
		      const struct braid_buffers *from, size_t offset,
		      size_t len, struct braid_error *error);
int braid_hmem_scatter(struct braid_ep *ep, const struct braid_buffers *to,
		       size_t offset, const void *from, size_t len,
		       struct braid_error *error);

/* Makes a transmit an inject of its copy at `copy`, which has room for it. */
int braid_hmem_stage(struct braid_ep *ep, struct braid_request *request,
		     struct iovec *copy);

/*
 * A completion can reach the host while the bytes are still on their way to a
 * GPU.  A READ from there pushes them in.  The first of these is for a local
 * span.  The second, for a peer's WRITE, reads from every GPU of the domain.
 * Both return `error` if they fail, and else NULL.
 */
const struct braid_error *braid_hmem_flush(struct braid_ep *ep,
					   const struct braid_span *span,
					   struct braid_error *error);
const struct braid_error *braid_hmem_flush_all(struct braid_ep *ep,
					       struct braid_error *error);

#endif
