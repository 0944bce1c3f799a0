/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A domain's stocks of requests, and the clock that probes quiet peers. */
#include "conn/hub.h"

#include <stdlib.h>

#include "conn/chunk.h"
#include "core/cache.h"
#include "util/params.h"

#define HURRY_MS 2
#define SPARE_DIVISOR 128
/* A write with CQ data takes two at once. */
#define FEWEST_SPARE_OPS 2

static void init_op(struct braid_stock *stock, void *object, uint32_t lkey)
{
	struct braid_op *op = object;

	op->wr.done = braid_op_done;
	op->lkey = lkey;
	op->spare = stock->kind->budget == BRAID_BUDGET_SPARE;
}

static void init_chunk(struct braid_stock *stock, void *object, uint32_t lkey)
{
	struct braid_chunk *chunk = object;

	chunk->wr.done = braid_chunk_done;
	chunk->lkey = lkey;
}

static const struct braid_stock_kind op_kind = { "operations", 32,
						 BRAID_BUDGET_TRANSMIT, true,
						 init_op };
static const struct braid_stock_kind spare_kind = { "spare operations", 4,
						    BRAID_BUDGET_SPARE, true,
						    init_op };
static const struct braid_stock_kind chunk_kind = { "stripes", 16,
						    BRAID_BUDGET_CONTROL, true,
						    init_chunk };
static const struct braid_stock_kind ack_kind = { "acknowledgements", 8,
						  BRAID_BUDGET_RECEIVE, false,
						  init_chunk };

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
	struct braid_hub *hub = container_of(task, struct braid_hub, tick);

	braid_list_for_each(pos, &hub->conns) {
		struct braid_conn *conn = conn_of(pos);

		if (conn->first.posted == conn->posted_at_tick &&
		    (!conn->ops->expects || conn->ops->expects(conn)))
			conn->probe_due = true;
		braid_conn_pump(conn);
		conn->posted_at_tick = conn->first.posted;
	}
	start_timer(&hub->tick_timer, braid_params.timeout_ms / 2);
}

static void hurry(struct braid_task *task)
{
	struct braid_hub *hub = container_of(task, struct braid_hub, hurry);

	bool reap = hub->short_of_ops;

	hub->hurrying = hub->short_of_ops = false;
	braid_list_for_each(pos, &hub->conns) {
		struct braid_conn *conn = conn_of(pos);

		if (reap)
			braid_conn_reap(conn);
		braid_conn_pump(conn);
		if (conn->ops->hurry)
			conn->ops->hurry(conn);
	}
}

static void tick_expired(struct braid_timer *timer)
{
	struct braid_hub *hub =
		container_of(timer, struct braid_hub, tick_timer);

	braid_task_post(hub->domain, &hub->tick);
}

static void hurry_expired(struct braid_timer *timer)
{
	struct braid_hub *hub =
		container_of(timer, struct braid_hub, hurry_timer);

	braid_task_post(hub->domain, &hub->hurry);
}

void braid_hub_hurry(struct braid_hub *hub)
{
	if (!hub->hurrying)
		start_timer(&hub->hurry_timer, HURRY_MS);
	hub->hurrying = true;
}

/*
 * A connection's share of the reserve shrinks as the reserve fills, so that
 * hundreds of peers can stall before another is left with nothing.
 */
static size_t spare_share(const struct braid_hub *hub)
{
	size_t unused = hub->spare_ops.count +
			hub->domain->room[BRAID_BUDGET_SPARE] -
			hub->spare_ops_taken;

	return braid_max(unused / SPARE_DIVISOR, FEWEST_SPARE_OPS);
}

struct braid_op *braid_conn_get_op(struct braid_conn *conn)
{
	struct braid_hub *hub = conn->hub;
	struct braid_op *op = braid_stock_get(&hub->ops);

	if (op)
		return op;

	/* Unsignalled operations come back only behind a signalled request. */
	hub->short_of_ops = true;
	braid_hub_hurry(hub);
	if (conn->spare_ops < spare_share(hub))
		op = braid_stock_get(&hub->spare_ops);
	conn->spare_ops += op != NULL;
	hub->spare_ops_taken += op != NULL;
	return op;
}

static void hub_free(struct braid_hub *hub)
{
	braid_windows_fini(&hub->windows);
	if (hub->word_mr)
		ibv_dereg_mr(hub->word_mr);
	if (hub->sink_mr)
		ibv_dereg_mr(hub->sink_mr);
	braid_stock_fini(&hub->ops);
	braid_stock_fini(&hub->spare_ops);
	braid_stock_fini(&hub->chunks);
	braid_stock_fini(&hub->ack_receives);
	free(hub);
}

/* With some of each in stock, running out is never more than a delay. */
static int hub_fill(struct braid_hub *hub)
{
	struct braid_domain *domain = hub->domain;
	unsigned int sink_access =
		IBV_ACCESS_LOCAL_WRITE |
		(domain->device.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	int ret;

	braid_stock_init(&hub->ops, &op_kind, domain, sizeof(struct braid_op),
			 SIZE_MAX);
	braid_stock_init(&hub->spare_ops, &spare_kind, domain,
			 sizeof(struct braid_op), SIZE_MAX);
	braid_stock_init(&hub->chunks, &chunk_kind, domain,
			 sizeof(struct braid_chunk), SIZE_MAX);
	braid_stock_init(&hub->ack_receives, &ack_kind, domain,
			 sizeof(struct braid_chunk), SIZE_MAX);
	braid_windows_init(&hub->windows, domain);
	hub->word_mr = braid_cache_register(
		domain, &hub->word, sizeof(hub->word), IBV_ACCESS_REMOTE_READ);
	if (hub->word_mr)
		hub->sink_mr = braid_cache_register(
			domain, &hub->sink, sizeof(hub->sink), sink_access);
	if (!hub->sink_mr)
		return braid_domain_refuse(domain,
					   "the provider's own registrations");
	ret = braid_stock_grow(&hub->ops);
	return ret ? ret : braid_stock_grow(&hub->chunks);
}

static int hub_open(struct braid_domain *domain)
{
	struct braid_hub *hub = calloc(1, sizeof(*hub));
	int ret;

	if (!hub)
		return braid_refuse(FI_ENOMEM, "no memory for connections");
	hub->domain = domain;
	ret = hub_fill(hub);
	if (ret) {
		hub_free(hub);
		return ret;
	}
	braid_list_init(&hub->conns);
	braid_task_init(&hub->tick, tick);
	braid_task_init(&hub->hurry, hurry);
	braid_timer_init(&hub->tick_timer, tick_expired);
	braid_timer_init(&hub->hurry_timer, hurry_expired);
	start_timer(&hub->tick_timer, braid_params.timeout_ms / 2);
	domain->hub = hub;
	return 0;
}

int braid_hub_get(struct braid_domain *domain, struct braid_hub **hub)
{
	int ret = domain->hub ? 0 : hub_open(domain);

	*hub = domain->hub;
	if (*hub)
		(*hub)->users++;
	return ret;
}

void braid_hub_put(struct braid_hub *hub)
{
	if (--hub->users)
		return;
	braid_control_lock();
	braid_timer_stop(&hub->tick_timer);
	braid_timer_stop(&hub->hurry_timer);
	braid_control_unlock();
	braid_task_cancel(hub->domain, &hub->tick);
	braid_task_cancel(hub->domain, &hub->hurry);
	hub->domain->hub = NULL;
	hub_free(hub);
}
