/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A domain's buffer pools of requests, and the clock that probes quiet peers.
 */
#include "transport/transport.h"

#include <stdlib.h>

#include "mem/cache.h"
#include "transport/ctrl.h"
#include "util/params.h"

#define RETRY_MS 2
#define SPARE_DIVISOR 128
/* A write with CQ data takes two at once. */
#define FEWEST_SPARE_OPS 2

static void init_op(struct braid_bufpool *bufpool, void *object, uint32_t lkey)
{
	struct braid_op *op = object;

	op->wr.done = braid_op_done;
	op->lkey = lkey;
	op->spare = bufpool->kind->budget == BRAID_BUDGET_SPARE;
}

static void init_ctrl(struct braid_bufpool *bufpool, void *object,
		      uint32_t lkey)
{
	struct braid_ctrl *ctrl = object;

	ctrl->wr.done = braid_ctrl_done;
	ctrl->lkey = lkey;
}

static const struct braid_bufpool_kind op_kind = { "operations", 32,
						   BRAID_BUDGET_TRANSMIT, true,
						   init_op };
static const struct braid_bufpool_kind spare_kind = { "spare operations", 4,
						      BRAID_BUDGET_SPARE, true,
						      init_op };
static const struct braid_bufpool_kind ctrl_kind = { "stripes", 16,
						     BRAID_BUDGET_CONTROL, true,
						     init_ctrl };
static const struct braid_bufpool_kind ack_kind = { "acknowledgements", 8,
						    BRAID_BUDGET_RECEIVE, false,
						    init_ctrl };

static struct braid_conn *conn_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_conn, entry);
}

static void start_timer(struct braid_timer *timer, size_t delay_ms)
{
	braid_control_lock();
	braid_timer_start(timer, delay_ms);
	braid_control_unlock();
}

/* Only a request of ours can time out, so a quiet connection gets one. */
static void tick(struct braid_task *task)
{
	struct braid_transport *transport =
		container_of(task, struct braid_transport, tick);

	braid_list_for_each(pos, &transport->conns) {
		struct braid_conn *conn = conn_of(pos);

		if (conn->first.posted == conn->posted_at_tick &&
		    (!conn->ops->expects || conn->ops->expects(conn)))
			conn->probe_due = true;
		braid_conn_pump(conn);
		conn->posted_at_tick = conn->first.posted;
	}
	start_timer(&transport->tick_timer, braid_params.timeout_ms / 2);
}

static void retry(struct braid_task *task)
{
	struct braid_transport *transport =
		container_of(task, struct braid_transport, retry);

	bool reap = transport->short_of_ops;

	transport->retrying = transport->short_of_ops = false;
	braid_list_for_each(pos, &transport->conns) {
		struct braid_conn *conn = conn_of(pos);

		if (reap)
			braid_conn_reap(conn);
		braid_conn_pump(conn);
		if (conn->ops->retry)
			conn->ops->retry(conn);
	}
}

static void tick_expired(struct braid_timer *timer)
{
	struct braid_transport *transport =
		container_of(timer, struct braid_transport, tick_timer);

	braid_task_post(&transport->domain->worker, &transport->tick);
}

static void retry_expired(struct braid_timer *timer)
{
	struct braid_transport *transport =
		container_of(timer, struct braid_transport, retry_timer);

	braid_task_post(&transport->domain->worker, &transport->retry);
}

void braid_transport_retry(struct braid_transport *transport)
{
	if (!transport->retrying)
		start_timer(&transport->retry_timer, RETRY_MS);
	transport->retrying = true;
}

/*
 * A connection's share of the reserve shrinks as the reserve fills, so that
 * hundreds of peers can stall before another is left with nothing.
 */
static size_t spare_share(const struct braid_transport *transport)
{
	size_t unused = transport->spare_ops.count +
			transport->domain->worker.room[BRAID_BUDGET_SPARE] -
			transport->spare_ops_taken;

	return braid_max(unused / SPARE_DIVISOR, FEWEST_SPARE_OPS);
}

struct braid_op *braid_conn_get_op(struct braid_conn *conn)
{
	struct braid_transport *transport = conn->transport;
	struct braid_op *op = braid_bufpool_get(&transport->ops);

	if (op)
		return op;

	/* Unsignalled operations come back only behind a signalled request. */
	transport->short_of_ops = true;
	braid_transport_retry(transport);
	if (conn->spare_ops < spare_share(transport))
		op = braid_bufpool_get(&transport->spare_ops);
	conn->spare_ops += op != NULL;
	transport->spare_ops_taken += op != NULL;
	return op;
}

static void transport_free(struct braid_transport *transport)
{
	braid_windows_fini(&transport->windows);
	if (transport->word_mr)
		ibv_dereg_mr(transport->word_mr);
	if (transport->sink_mr)
		ibv_dereg_mr(transport->sink_mr);
	braid_bufpool_fini(&transport->ops);
	braid_bufpool_fini(&transport->spare_ops);
	braid_bufpool_fini(&transport->ctrls);
	braid_bufpool_fini(&transport->ack_receives);
	free(transport);
}

/* With some of each in buffer pool, running out is never more than a delay. */
static int transport_fill(struct braid_transport *transport)
{
	struct braid_domain *domain = transport->domain;
	unsigned int sink_access =
		IBV_ACCESS_LOCAL_WRITE |
		(domain->device.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	int ret;

	braid_bufpool_init(&transport->ops, &op_kind, &domain->worker,
			   sizeof(struct braid_op), SIZE_MAX);
	braid_bufpool_init(&transport->spare_ops, &spare_kind, &domain->worker,
			   sizeof(struct braid_op), SIZE_MAX);
	braid_bufpool_init(&transport->ctrls, &ctrl_kind, &domain->worker,
			   sizeof(struct braid_ctrl), SIZE_MAX);
	braid_bufpool_init(&transport->ack_receives, &ack_kind, &domain->worker,
			   sizeof(struct braid_ctrl), SIZE_MAX);
	braid_windows_init(&transport->windows, &domain->worker);
	transport->word_mr = braid_cache_register(
		&domain->device, &transport->word, sizeof(transport->word),
		IBV_ACCESS_REMOTE_READ);
	if (transport->word_mr)
		transport->sink_mr = braid_cache_register(
			&domain->device, &transport->sink,
			sizeof(transport->sink), sink_access);
	if (!transport->sink_mr)
		return braid_device_refuse(&domain->device,
					   "the provider's own registrations");
	ret = braid_bufpool_grow(&transport->ops);
	return ret ? ret : braid_bufpool_grow(&transport->ctrls);
}

static int transport_open(struct braid_domain *domain)
{
	struct braid_transport *transport = calloc(1, sizeof(*transport));
	int ret;

	if (!transport)
		return braid_refuse(FI_ENOMEM, "no memory for connections");
	transport->domain = domain;
	ret = transport_fill(transport);
	if (ret) {
		transport_free(transport);
		return ret;
	}
	braid_list_init(&transport->conns);
	braid_task_init(&transport->tick, tick);
	braid_task_init(&transport->retry, retry);
	braid_timer_init(&transport->tick_timer, tick_expired);
	braid_timer_init(&transport->retry_timer, retry_expired);
	start_timer(&transport->tick_timer, braid_params.timeout_ms / 2);
	domain->worker.transport = transport;
	return 0;
}

int braid_transport_get(struct braid_domain *domain,
			struct braid_transport **transport)
{
	int ret = domain->worker.transport ? 0 : transport_open(domain);

	*transport = domain->worker.transport;
	if (*transport)
		(*transport)->users++;
	return ret;
}

void braid_transport_put(struct braid_transport *transport)
{
	if (--transport->users)
		return;
	braid_control_lock();
	braid_timer_stop(&transport->tick_timer);
	braid_timer_stop(&transport->retry_timer);
	braid_control_unlock();
	braid_task_cancel(&transport->domain->worker, &transport->tick);
	braid_task_cancel(&transport->domain->worker, &transport->retry);
	transport->domain->worker.transport = NULL;
	transport_free(transport);
}
