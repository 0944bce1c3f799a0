/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The call forms of DGRAM endpoints, for one buffer and a known destination. */
#include "api/forms.h"
#include "dgram/dgram.h"

static BRAID_INLINE size_t brief_limit(uint64_t kind)
{
	return SIZE_MAX;
}

static BRAID_INLINE bool try_transmit(struct braid_ep *ep,
				      const struct braid_request *request)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(ep);
	const struct braid_dgram_dest *dest =
		braid_peers_get(&ep->peers, request->peer);
	const void *buf = request->iov->iov_base;
	struct braid_dgram_send *send;

	if (!(request->kind & FI_MSG) || request->count != 1 || !dest ||
	    !dest->ah ||
	    request->len - 1 >=
		    (request->brief ? dgram->inline_size : ep->max_size) ||
	    !dgram->sends.pool.free)
		return false;
	send = braid_pool_pop(&dgram->sends.pool);
	send->context = request->context;
	send->flags = request->flags;
	if (request->flags & FI_REMOTE_CQ_DATA)
		send->imm = (uint32_t)request->data;
	if (!request->brief && request->len > dgram->inline_size)
		buf = memcpy(send->data, buf, request->len);
	braid_dgram_post(dgram, send, dest, buf, request->len, request->flags);
	return true;
}

static BRAID_INLINE bool try_receive(struct braid_ep *ep,
				     const struct braid_request *request,
				     ssize_t *ret)
{
	struct braid_dgram_queue *queue = &braid_dgram_of(ep)->own;
	struct braid_dgram_receive *receive;

	if (!(request->kind & FI_MSG) || request->count != 1 ||
	    !queue->bufpool.pool.free || !braid_list_empty(&queue->early))
		return false;
	receive = braid_pool_pop(&queue->bufpool.pool);
	receive->context = request->context;
	receive->flags = request->flags;
	receive->count = 1;
	receive->iov[0] = *request->iov;
	braid_list_add(&queue->posted, &receive->entry);
	return true;
}

struct braid_calls braid_dgram_calls[BRAID_INSTANCES] = { BRAID_FORMS(_full),
							  BRAID_FORMS(),
							  BRAID_FORMS(_hmem) };
