/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The call forms of RDM endpoints, for what is one request on a connection. */
#include "api/forms.h"
#include "rdm/defer.h"
#include "rdm/eager.h"
#include "rdm/keys.h"
#include "rdm/park.h"
#include "rdm/transfer.h"
#include "rdm/unexpected.h"
#include "transport/credit.h"

static BRAID_INLINE ssize_t start(struct braid_rdm_conn *conn,
				  const struct braid_request *request)
{
	bool waits = braid_unlikely(conn->park) && braid_park_interrupt(conn);
	ssize_t ret = waits || conn->deferred_count
			      ? BRAID_RDM_LATER
			      : braid_rdm_start(conn, request);

	return ret == BRAID_RDM_LATER ? braid_defer(conn, request) : ret;
}

/* An inject is copied out in the call, and any other when its turn comes. */
static BRAID_NOINLINE ssize_t inject_from_device(struct braid_rdm_conn *conn,
						 struct braid_request request)
{
	char bytes[BRAID_EAGER_SIZE];
	struct iovec copy = { bytes, 0 };
	int ret = braid_hmem_stage(&conn->rdm->ep, &request, &copy);

	return ret ? ret : start(conn, &request);
}

static BRAID_INLINE bool try_send(struct braid_rdm_ep *rdm,
				  struct braid_rdm_conn *conn,
				  const struct braid_request *request);

/* A program that only injects comes here once for each depth of the QP. */
static BRAID_NOINLINE bool reap_and_send(struct braid_rdm_conn *conn,
					 const struct braid_request *request)
{
	struct braid_ep *ep = &conn->rdm->ep;

	braid_worker_poll(ep->worker);
	return request->kind & FI_SEND &&
	       !(request->flags & (ep->tx.declined | BRAID_ON_DEVICE)) &&
	       braid_conn_ready(&conn->base, BRAID_WAIT_BATCH) &&
	       try_send(conn->rdm, conn, request);
}

ssize_t braid_rdm_transmit(struct braid_ep *ep,
			   const struct braid_request *request)
{
	const struct braid_peer *peer =
		braid_peers_get(&ep->peers, request->peer);
	struct braid_rdm_conn *conn = peer ? peer->conn : NULL;
	ssize_t ret;

	if (!conn || !braid_conn_is_open(&conn->base) ||
	    ep->worker->has_tasks) {
		ret = braid_rdm_conn_get(braid_rdm_of(ep), request->peer,
					 &conn);
		if (ret)
			return ret;
	}
	/* Reaping a slot saves an inject from waiting for the backstop. */
	if (request->flags & FI_INJECT && conn->base.room <= 0 && !conn->park &&
	    !braid_cq_backlog(ep->tx.fast_cq) && reap_and_send(conn, request))
		return 0;
	if ((size_t)((int)conn->base.size - conn->base.room) +
		    conn->deferred_count >=
	    ep->tx.size)
		return -FI_EAGAIN;
	return braid_unlikely(request->flags & BRAID_ON_DEVICE) &&
			       request->flags & FI_INJECT
		       ? inject_from_device(conn, *request)
		       : start(conn, request);
}

/* Longer transmits may need a bounce buffer and memcpy(). */
static BRAID_INLINE size_t brief_limit(uint64_t kind)
{
	return kind & FI_READ ? SIZE_MAX : BRAID_SMALL_COPY;
}

/* An operation with `size` bytes at sge->addr; NULL if no bounce is at hand. */
static BRAID_INLINE struct braid_op *take_txbuf(
	struct braid_rdm_ep *rdm, struct braid_rdm_conn *conn,
	const struct braid_request *request, size_t size, struct ibv_sge *sge)
{
	struct braid_bounce *bounce;
	struct braid_op *op;

	if (braid_likely(size <= BRAID_OP_DATA)) {
		op = braid_conn_take(&conn->base, request);
		*sge = (struct ibv_sge){ (uintptr_t)op->data, (uint32_t)size,
					 op->lkey };
		return op;
	}
	if (size > BRAID_PACKET_MAX || !rdm->bounces_left ||
	    !rdm->bounces.pool.free)
		return NULL;
	bounce = braid_pool_pop(&rdm->bounces.pool);
	bounce->quota = &rdm->bounces_left;
	rdm->bounces_left--;
	op = braid_conn_take(&conn->base, request);
	op->user[0] = bounce;
	op->finish = braid_txbuf_sent;
	op->wr.done = braid_txbuf_done;
	*sge = (struct ibv_sge){ (uintptr_t)bounce->data, (uint32_t)size,
				 bounce->lkey };
	return op;
}

static BRAID_INLINE void gather(char *to, const struct braid_request *request)
{
	if (request->brief) {
		braid_copy_small(to, request->iov->iov_base, request->len);
		return;
	}
	for (size_t i = 0; i < request->count; i++) {
		braid_copy(to, request->iov[i].iov_base,
			   request->iov[i].iov_len);
		to += request->iov[i].iov_len;
	}
}

/* A bounce buffer comes back only with a completion. */
static BRAID_INLINE bool is_awaited(const struct braid_request *request,
				    size_t copied)
{
	return request->flags & (FI_COMPLETION | BRAID_COUNTED) ||
	       copied > BRAID_OP_DATA;
}

static BRAID_INLINE bool try_send(struct braid_rdm_ep *rdm,
				  struct braid_rdm_conn *conn,
				  const struct braid_request *request)
{
	bool has_data = request->flags & FI_REMOTE_CQ_DATA;
	struct braid_packet_header *header;
	struct braid_op *op;
	struct ibv_sge sge;

	if (request->flags & FI_DELIVERY_COMPLETE ||
	    request->len > BRAID_EAGER_SIZE ||
	    !braid_credit_is_left(&conn->base) ||
	    (sizeof(*header) + request->len > BRAID_OP_DATA &&
	     conn->grows_due) ||
	    !(op = take_txbuf(rdm, conn, request,
			      sizeof(*header) + request->len, &sge)))
		return false;
	header = braid_ptr(sge.addr);
	*header = (struct braid_packet_header){
		.type = request->kind & FI_TAGGED ? BRAID_PACKET_TAGGED
						  : BRAID_PACKET_MESSAGE,
		.flags = has_data ? BRAID_PACKET_CQ_DATA : 0,
		.tag = htole64(request->tag),
		.data = has_data ? htole64(request->data) : 0
	};
	braid_op_describe(&conn->base, op, IBV_WR_SEND, sge,
			  is_awaited(request, sizeof(*header) + request->len));
	gather((char *)(header + 1), request);
	if (BRAID_DEBUG)
		braid_packet_trace(conn, "sends", header, sge.length);
	braid_conn_post(&conn->base, op, sizeof(*header) + request->len, true);
	return true;
}

/* The device uses the application's buffer if it has a region, else a copy. */
static BRAID_INLINE bool post_rma(struct braid_rdm_ep *rdm,
				  struct braid_rdm_conn *conn,
				  const struct braid_request *request,
				  struct braid_key *key)
{
	bool read = request->kind & FI_READ;
	bool flushes = !read && request->flags & FI_DELIVERY_COMPLETE;
	enum braid_access counted =
		read ? BRAID_ACCESS_NONE
		     : braid_key_counts(key, BRAID_ACCESS_WRITE);
	void *buf = request->iov->iov_base;
	const struct braid_mr *mr = NULL;
	struct braid_op *op;
	struct ibv_sge sge;

	if (request->brief &&
	    ((flushes && !braid_conn_has_batch(&conn->base)) ||
	     (counted && !key->due[counted])))
		return false;
	if (read ||
	    (request->len > BRAID_INJECT_SIZE && !(request->flags & FI_INJECT)))
		mr = braid_mr_covering(&rdm->ep.domain->regions,
				       braid_request_mr(request, 0), buf,
				       request->len);
	if (braid_mr_serves(mr, read ? BRAID_USE_SINK : BRAID_USE_SOURCE)) {
		op = braid_conn_take(&conn->base, request);
		sge = (struct ibv_sge){ (uintptr_t)buf, (uint32_t)request->len,
					mr->lkey };
	} else if (!(op = take_txbuf(rdm, conn, request, request->len, &sge))) {
		return false;
	} else if (read) {
		if (!op->finish)
			op->user[0] = NULL;
		op->user[1] = buf;
		op->finish = braid_txbuf_read;
		op->wr.done = braid_txbuf_read_done;
	} else {
		braid_copy(braid_ptr(sge.addr), buf, request->len);
	}
	op->request.wr.rdma.remote_addr =
		key ? braid_key_iova(key, request->addr) : request->addr;
	op->request.wr.rdma.rkey =
		key ? key->listing.rkey : (uint32_t)request->key;
	if (flushes)
		braid_conn_flush_behind(&conn->base, op);
	if (key)
		braid_key_use(conn, key, op, request, counted);
	braid_op_describe(
		&conn->base, op, read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		sge, read || (!flushes && is_awaited(request, request->len)));
	braid_conn_post(&conn->base, op, request->len, false);
	return true;
}

static BRAID_INLINE bool try_rma(struct braid_rdm_ep *rdm,
				 struct braid_rdm_conn *conn,
				 const struct braid_request *request)
{
	enum braid_access access = braid_rma_access(request->kind);
	struct braid_key *key;

	if (request->count != 1 || request->flags & FI_REMOTE_CQ_DATA)
		return false;
	if (request->len - 1 < rdm->rma_limit &&
	    braid_key_is_hardware(request->key))
		return post_rma(rdm, conn, request, NULL);
	if ((request->brief && !(request->flags & BRAID_COUNTED)) ||
	    request->len - 1 >= rdm->listed_limit)
		return false;
	key = braid_key_find(conn, request->key);
	return key &&
	       braid_key_serves(key, access, request->addr, request->len) &&
	       !(access == BRAID_ACCESS_READ &&
		 braid_key_counts(key, access)) &&
	       post_rma(rdm, conn, request, key);
}

static BRAID_INLINE bool try_transmit(struct braid_ep *ep,
				      const struct braid_request *request)
{
	const struct braid_peer *peer =
		braid_peers_get(&ep->peers, request->peer);
	struct braid_rdm_conn *conn = peer ? peer->conn : NULL;

	if (braid_unlikely(!conn || !braid_conn_ready(&conn->base,
						      request->kind & FI_SEND
							      ? BRAID_WAIT_BATCH
							      : 0)))
		return false;
	return request->kind & FI_SEND
		       ? try_send(braid_rdm_of(ep), conn, request)
		       : try_rma(braid_rdm_of(ep), conn, request);
}

static BRAID_INLINE bool take_unexpected(struct braid_rdm_ep *rdm,
					 struct braid_matcher *matcher,
					 struct braid_unexpected *message,
					 const struct braid_request *request)
{
	const struct braid_packet_header *header = (const void *)message->bytes;
	size_t len = message->size - sizeof(*header);

	if (!braid_eager_is_plain(header, message->size) ||
	    len > request->iov->iov_len || !(request->flags & FI_COMPLETION) ||
	    !braid_eager_report(
		    &rdm->ep, message->peer, header,
		    (struct fi_cq_tagged_entry){ .op_context = request->context,
						 .flags = request->kind,
						 .len = len }))
		return false;
	braid_copy(request->iov->iov_base, header + 1, len);
	braid_match_remove(matcher, &message->arrived.entry);
	braid_unexpected_free(rdm, message);
	return true;
}

/* The matcher has messages.  The one that is found has a current peer. */
static BRAID_INLINE struct braid_unexpected *find(
	struct braid_rdm_queue *queue, struct braid_matcher *matcher,
	const struct braid_posted *wanted)
{
	struct braid_unexpected *message =
		braid_unexpected_of(matcher->arrived.next);

	if (braid_match_fits(wanted, message->arrived.tag,
			     braid_peer_source(message->peer)))
		return message;
	message = braid_unexpected_find(
		queue, matcher,
		&(struct braid_posted){ .tag = wanted->tag,
					.ignore = wanted->ignore,
					.source = wanted->source });
	if (message)
		braid_peer_source(message->peer);
	return message;
}

static BRAID_INLINE bool try_receive(struct braid_ep *ep,
				     const struct braid_request *request,
				     ssize_t *ret)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	struct braid_rdm_queue *queue = &rdm->own;
	struct braid_matcher *matcher =
		request->kind & FI_TAGGED ? &queue->tagged : &queue->untagged;
	struct braid_rdm_receive *receive;
	struct braid_posted wanted = { .tag = request->tag,
				       .ignore = request->ignore,
				       .source = request->peer |
						 rdm->any_source };

	if (!braid_list_empty(&matcher->arrived)) {
		struct braid_unexpected *message;

		if (request->brief)
			return false;
		message = find(queue, matcher, &wanted);
		if (message)
			return take_unexpected(rdm, matcher, message, request);
	}
	if (braid_unlikely(!(receive = queue->receives.free)))
		return false;
	braid_pool_pop(&queue->receives);
	receive->posted.tag = wanted.tag;
	receive->posted.ignore = wanted.ignore;
	receive->posted.source = wanted.source;
	receive->posted.context = request->context;
	receive->flags = request->flags;
	receive->buffers.count = request->count;
	receive->buffers.len = request->len;
	for (size_t i = 0; i < request->count; i++) {
		receive->buffers.iov[i] = request->iov[i];
		receive->buffers.descs[i] = braid_request_mr(request, i);
	}
	braid_match_post(matcher, &receive->posted);
	return true;
}

struct braid_calls braid_rdm_calls[BRAID_INSTANCES] = { BRAID_FORMS(_full),
							BRAID_FORMS(),
							BRAID_FORMS(_hmem) };
