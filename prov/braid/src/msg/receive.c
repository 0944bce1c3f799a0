/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Receives of MSG endpoints.  The device fills the application's buffers.  An
 * empty message may stand for a large one, which is then pulled; the receives
 * behind it are held, so that completions keep their order.
 */
#include "api/hmem.h"
#include "api/mr.h"
#include "device/qp.h"
#include "mem/cache.h"
#include "msg/msg.h"
#include "transport/credit.h"

struct shared_context {
	struct braid_ep ep;
	struct braid_msg_queue queue;
	struct braid_observer observer;
	struct braid_task abandon;
};

static struct braid_msg_receive *receive_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_msg_receive, entry);
}

static void recycle(struct braid_msg_receive *receive)
{
	receive->request.num_sge = 1;
	receive->wr.done = receive->queue->done;
	braid_bufpool_put(&receive->queue->bufpool, receive);
}

static void report_error(struct braid_ep *ep, struct braid_msg_receive *receive,
			 const struct braid_error *error)
{
	struct fi_cq_tagged_entry entry = { .op_context = receive->context,
					    .flags = FI_MSG | FI_RECV };

	braid_ep_received(ep, entry, FI_ADDR_NOTAVAIL, error, 0);
	recycle(receive);
}

static void report_failure(struct braid_msg_ep *msg,
			   struct braid_msg_receive *receive,
			   enum ibv_wc_status status)
{
	struct braid_error error;

	braid_conn_work_error(&msg->conn, status, true, &error);
	report_error(&msg->ep, receive, &error);
}

static struct braid_span span_of(const struct braid_msg_receive *receive)
{
	struct braid_span span = { .count = 0 };

	for (int i = 0; i < receive->request.num_sge; i++)
		braid_span_add(&span, receive->sges[i].addr,
			       receive->sges[i].length, receive->sges[i].lkey);
	return span;
}

/* If the bytes may not be in a GPU, this reports that, and returns false. */
static bool flush_gpus(struct braid_ep *ep, struct braid_msg_receive *receive)
{
	struct braid_span span = span_of(receive);
	struct braid_error error;

	if (!(receive->result.flags & FI_REMOTE_WRITE
		      ? braid_hmem_flush_all(ep, &error)
		      : braid_hmem_flush(ep, &span, &error)))
		return true;
	report_error(ep, receive, &error);
	return false;
}

/* A receive that the lane has failed waits for the next lane, or the purge. */
static void release_held(struct braid_msg_ep *msg, bool purged)
{
	while (!braid_list_empty(&msg->held) &&
	       (purged || receive_of(msg->held.next)->done)) {
		struct braid_msg_receive *receive =
			receive_of(braid_list_pop(&msg->held));

		if (!receive->done || receive->status != IBV_WC_SUCCESS) {
			report_failure(msg, receive, receive->status);
			continue;
		}
		if (msg->ep.hmem && !flush_gpus(&msg->ep, receive))
			continue;
		receive->result.len =
			braid_min(receive->result.len, receive->sent);
		braid_ep_delivered(&msg->ep, receive->result, FI_ADDR_NOTAVAIL,
				   receive->sent);
		recycle(receive);
	}
}

void braid_msg_pulled(struct braid_conn *conn, void *user,
		      const struct braid_error *error)
{
	struct braid_msg_receive *receive = user;

	receive->done = !error;
	release_held(braid_msg_of_conn(conn), false);
}

/* Returns whether the receive is complete as it is. */
static bool take_empty(struct braid_msg_ep *msg,
		       struct braid_msg_receive *receive, bool write)
{
	struct braid_span into = span_of(receive);

	receive->result.len = write ? SIZE_MAX : braid_span_len(&into);
	return !msg->rndv || !braid_rndv_get(msg->rndv, write ? NULL : &into,
					     receive, &receive->sent);
}

static bool is_unused(enum ibv_wc_status status)
{
	return status == IBV_WC_WR_FLUSH_ERR || braid_is_bad_key(status);
}

/* Soft-RoCE gives a short receive one of the last two. */
static bool is_spoilt(enum ibv_wc_status status)
{
	return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_PROT_ERR ||
	       status == IBV_WC_LOC_QP_OP_ERR ||
	       status == IBV_WC_REM_INV_REQ_ERR;
}

/* After any other status it is unknown whether a message took the receive. */
static void take_failure(struct braid_msg_ep *msg,
			 struct braid_msg_receive *receive)
{
	bool spoilt = is_spoilt(receive->status);

	if (!braid_lane_fail(msg->conn.ordered, receive->status, true,
			     spoilt || is_unused(receive->status)) ||
	    !spoilt)
		return;
	msg->conn.received++;
	receive->done = true;
	release_held(msg, false);
}

static BRAID_NOINLINE void arrive(struct braid_msg_ep *msg,
				  struct braid_msg_receive *receive,
				  const struct ibv_wc *wc)
{
	bool write;

	receive->done = false;
	receive->status = wc->status;
	braid_list_add(&msg->held, &receive->entry);
	if (wc->status != IBV_WC_SUCCESS) {
		take_failure(msg, receive);
		return;
	}
	msg->conn.received++;
	write = wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
	receive->sent = wc->byte_len;
	receive->result = (struct fi_cq_tagged_entry){
		.op_context = receive->context,
		.flags = receive->flags |
			 (write ? FI_RMA | FI_REMOTE_WRITE : FI_MSG | FI_RECV),
		.len = wc->byte_len,
	};
	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		receive->result.flags |= FI_REMOTE_CQ_DATA;
		receive->result.data = be32toh(wc->imm_data);
	}
	if (wc->byte_len || take_empty(msg, receive, write))
		braid_msg_pulled(&msg->conn, receive, NULL);
}

/* For a receive that is reported. */
static void own_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_msg_receive *receive =
		container_of(wr, struct braid_msg_receive, wr);
	struct braid_msg_ep *msg = receive->msg;
	struct fi_cq_tagged_entry entry = { .op_context = receive->context,
					    .flags = FI_MSG | FI_RECV,
					    .len = wc->byte_len };

	if (braid_unlikely(wc->status != IBV_WC_SUCCESS ||
			   wc->wc_flags & IBV_WC_WITH_IMM || !wc->byte_len ||
			   !braid_list_empty(&msg->held) ||
			   !braid_cq_try_write(msg->ep.rx.fast_cq, entry,
					       FI_ADDR_NOTAVAIL))) {
		arrive(msg, receive, wc);
		return;
	}
	msg->conn.received++;
	receive->request.num_sge = 1;
	braid_bufpool_put(&msg->own.bufpool, receive);
}

static void device_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_msg_receive *receive =
		container_of(wr, struct braid_msg_receive, wr);

	arrive(receive->msg, receive, wc);
}

static void selective_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_msg_receive *receive =
		container_of(wr, struct braid_msg_receive, wr);

	if (receive->flags)
		own_done(wr, wc);
	else
		arrive(receive->msg, receive, wc);
}

static void shared_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_msg_receive *receive =
		container_of(wr, struct braid_msg_receive, wr);
	struct braid_map_node *node =
		braid_map_find(&receive->queue->by_qp, wc->qp_num);
	struct braid_error error;

	if (node) {
		arrive(container_of(node, struct braid_msg_ep, by_qp), receive,
		       wc);
		return;
	}
	braid_error_format(&error, FI_ECANCELED,
			   "the connection that took this receive has ended");
	report_error(braid_ep_reporter(receive->queue->context), receive,
		     &error);
}

static void init_receive(struct braid_bufpool *bufpool, void *object,
			 uint32_t lkey)
{
	struct braid_msg_queue *queue =
		container_of(bufpool, struct braid_msg_queue, bufpool);
	struct braid_msg_receive *receive = object;

	receive->queue = queue;
	receive->msg = queue->msg;
	receive->wr.done = queue->done;
	receive->request =
		(struct ibv_recv_wr){ .wr_id = (uintptr_t)&receive->wr,
				      .sg_list = receive->sges,
				      .num_sge = 1 };
}

static const struct braid_bufpool_kind receive_kind = { "receives", 8,
							BRAID_BUDGET_RECEIVE,
							false, init_receive };

/* Returns the depth that the device's queue needs. */
static size_t queue_init(struct braid_msg_queue *queue, struct braid_ep *ep,
			 int device_limit)
{
	size_t most = (size_t)device_limit / receive_kind.per_slab *
		      receive_kind.per_slab;
	size_t depth = braid_min(
		braid_bufpool_round(&receive_kind, ep->rx.size), most);

	queue->done = !queue->msg     ? shared_done
		      : ep->rx.always ? own_done
				      : selective_done;
	braid_bufpool_init(&queue->bufpool, &receive_kind, ep->worker,
			   sizeof(struct braid_msg_receive), depth);
	return depth;
}

size_t braid_msg_queue_open(struct braid_msg_ep *msg)
{
	struct braid_ep *ep = &msg->ep;

	if (ep->srx) {
		msg->queue = &container_of(ep->srx, struct shared_context, ep)
				      ->queue;
		return 0;
	}
	msg->queue = &msg->own;
	msg->own.msg = msg;
	return queue_init(&msg->own, ep, ep->device->attr.max_qp_wr);
}

ssize_t braid_msg_refused(struct braid_msg_receive *receive, int code)
{
	recycle(receive);
	code = -braid_negate(code);
	return braid_refuse(code, "the device refused a receive: %s",
			    fi_strerror(code));
}

/* An element with no buffer and no descriptor takes no bytes. */
static int describe(struct braid_msg_receive *receive,
		    const struct braid_request *request)
{
	int count = 0;

	for (size_t i = 0; i < request->count; i++) {
		const struct iovec *iov = &request->iov[i];
		const struct braid_mr *mr = braid_request_mr(request, i);

		if (!iov->iov_len || (!iov->iov_base && !mr))
			continue;
		if (!mr)
			return braid_refuse(
				FI_EINVAL,
				"a buffer of a MSG endpoint has no descriptor (see FI_MR_LOCAL)");
		receive->sges[count++] = (struct ibv_sge){
			(uintptr_t)iov->iov_base,
			(uint32_t)braid_min(iov->iov_len, 1U << 31), mr->lkey
		};
	}
	receive->request.num_sge =
		count ? count
		      : braid_no_bytes(receive->queue->bufpool.worker->device,
				       receive->sges, NULL);
	receive->context = request->context;
	receive->flags = request->flags & FI_COMPLETION;
	if (request->flags & BRAID_ON_DEVICE && receive->msg)
		receive->wr.done = device_done;
	return 0;
}

static int give_to_device(struct braid_msg_receive *receive)
{
	const struct braid_msg_queue *queue = receive->queue;
	struct ibv_recv_wr *bad;

	return queue->msg
		       ? ibv_post_recv(queue->msg->conn.ordered->qp,
				       &receive->request, &bad)
		       : ibv_post_srq_recv(queue->srq, &receive->request, &bad);
}

/* A peer that has had no receive to send to need not ask for this one. */
static void grant(struct braid_conn *conn)
{
	if (conn->credit.granted == conn->received && braid_conn_is_open(conn))
		braid_credit_push(conn);
	braid_credit_grant(conn, conn->credit.granted + 1, false);
}

static ssize_t post(struct braid_msg_queue *queue,
		    const struct braid_request *request)
{
	struct braid_msg_ep *msg = queue->msg;
	struct braid_msg_receive *receive;
	int ret = queue->bufpool.pool.free
			  ? 0
			  : braid_bufpool_grow(&queue->bufpool);

	if (ret)
		return ret;
	receive = braid_pool_pop(&queue->bufpool.pool);
	ret = describe(receive, request);
	if (ret) {
		recycle(receive);
		return ret;
	}

	/* As a stopped QP would: the application may not have heard yet. */
	if (msg && msg->conn.state >= BRAID_CONN_PURGING) {
		report_failure(msg, receive, IBV_WC_WR_FLUSH_ERR);
		return 0;
	}
	ret = give_to_device(receive);
	if (ret)
		return braid_msg_refused(receive, ret);
	if (msg && msg->grants)
		grant(&msg->conn);
	return 0;
}

ssize_t braid_msg_receive(struct braid_ep *ep,
			  const struct braid_request *request)
{
	if (ep->srx)
		return ep->srx->ops->receive(ep->srx, request);
	return post(braid_msg_of(ep)->queue, request);
}

void braid_msg_renewed(struct braid_conn *conn, const struct braid_lane *old)
{
	struct braid_msg_ep *msg = braid_msg_of_conn(conn);

	if (msg->ep.srx) {
		braid_map_del(&msg->queue->by_qp, &msg->by_qp);
		braid_map_add(&msg->queue->by_qp, &msg->by_qp,
			      conn->ordered->qp->qp_num);
	}
	braid_list_for_each_safe(pos, &msg->held) {
		int ret;

		if (!is_unused(receive_of(pos)->status))
			continue;
		ret = give_to_device(receive_of(pos));
		if (ret) {
			braid_conn_refused(conn, NULL, ret);
			return;
		}
		braid_list_del(pos);
	}
}

bool braid_msg_receives_drained(struct braid_msg_ep *msg)
{
	size_t back = braid_pool_count_free(&msg->own.bufpool.pool);

	braid_list_for_each(pos, &msg->held)
		back++;
	return back >= msg->own.bufpool.count;
}

static void cancel_own(void *receive, void *msg)
{
	report_failure(msg, receive, IBV_WC_WR_FLUSH_ERR);
}

/* A device that is gone has flushed nothing. */
void braid_msg_closed(struct braid_conn *conn)
{
	struct braid_msg_ep *msg = braid_msg_of_conn(conn);

	braid_ep_decline_all(&msg->ep);
	release_held(msg, true);
	braid_pool_each_taken(&msg->own.bufpool.pool, cancel_own, msg);
	if (msg->ep.srx && msg->ep.enabled)
		braid_map_del(&msg->queue->by_qp, &msg->by_qp);
}

static void cancel_shared(void *receive, void *context)
{
	struct braid_ep *ep = context;
	struct braid_error error;

	braid_async_lost_error(ep->device, &error);
	report_error(braid_ep_reporter(ep), receive, &error);
}

/* Not before the connections have been purged, which report what they hold. */
static void abandon(struct braid_task *task)
{
	struct shared_context *shared =
		container_of(task, struct shared_context, abandon);

	braid_list_for_each(pos, &shared->ep.sharers) {
		struct braid_ep *ep =
			container_of(pos, struct braid_ep, sharing);

		if (ep->enabled)
			braid_conn_purge(&braid_msg_of(ep)->conn);
	}
	braid_pool_each_taken(&shared->queue.bufpool.pool, cancel_shared,
			      &shared->ep);
}

static void on_device_event(struct braid_observer *observer,
			    const struct ibv_async_event *event)
{
	struct shared_context *shared =
		container_of(observer, struct shared_context, observer);

	if (event->event_type == IBV_EVENT_DEVICE_FATAL)
		braid_task_post(shared->ep.worker, &shared->abandon);
}

static ssize_t shared_receive(struct braid_ep *ep,
			      const struct braid_request *request)
{
	if (braid_async_check(ep->device))
		return -FI_ENODEV;
	return post(&container_of(ep, struct shared_context, ep)->queue,
		    request);
}

static int shared_move(struct braid_ep *ep, struct braid_worker *to)
{
	int ret = braid_ep_switch(ep, to);

	container_of(ep, struct shared_context, ep)->queue.bufpool.worker =
		ep->worker;
	return ret;
}

static void shared_close(struct braid_ep *ep)
{
	struct shared_context *shared =
		container_of(ep, struct shared_context, ep);

	braid_async_ignore(&shared->observer);
	braid_task_cancel(ep->worker, &shared->abandon);
	ibv_destroy_srq(shared->queue.srq);
	braid_worker_drain(ep->worker);
	braid_bufpool_fini(&shared->queue.bufpool);
	braid_map_fini(&shared->queue.by_qp);
}

static const struct braid_ep_ops shared_ops = {
	.classes = FI_MSG,
	.refused_flags = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD,
	.move = shared_move,
	.close = shared_close,
	.receive = shared_receive,
};

int braid_msg_open_srx(struct braid_domain *domain, const struct fi_info *info,
		       struct braid_ep **srx)
{
	struct braid_ep *ep = braid_ep_alloc(sizeof(struct shared_context),
					     domain, info, &shared_ops);
	const struct ibv_device_attr *device = &domain->device.attr;
	struct ibv_srq_init_attr init = { 0 };
	struct shared_context *shared;

	if (!ep)
		return -FI_ENOMEM;
	shared = container_of(ep, struct shared_context, ep);
	ep->rx.iov_limit =
		braid_min(ep->rx.iov_limit, (size_t)device->max_srq_sge);
	init.attr.max_wr =
		(uint32_t)queue_init(&shared->queue, ep, device->max_srq_wr);
	init.attr.max_sge = (uint32_t)ep->rx.iov_limit;
	shared->queue.context = ep;
	do
		shared->queue.srq = ibv_create_srq(domain->device.pd, &init);
	while (!shared->queue.srq && braid_cache_give_way());
	if (!shared->queue.srq) {
		int ret = braid_device_refuse(&domain->device,
					      "a shared receive queue");

		free(ep);
		return ret;
	}
	braid_task_init(&shared->abandon, abandon);
	braid_async_observe(&domain->device, &shared->observer,
			    on_device_event);
	*srx = ep;
	return 0;
}
