/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A worker's pools of requests, and the words that flushes read. */
#include "transport/transport.h"

#include "transport/ctrl.h"
#include "transport/queue.h"
#include "transport/timers.h"

static void init_op(struct braid_bufpool *bufpool, void *object, uint32_t lkey)
{
	struct braid_op *op = object;

	op->wr.done = braid_op_done;
	op->request.wr_id = (uintptr_t)&op->wr;
	op->request.sg_list = op->sges;
	op->request.num_sge = 1;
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

static void transport_free(struct braid_transport *transport)
{
	if (transport->word_mr)
		ibv_dereg_mr(transport->word_mr);
	if (transport->sink_mr)
		ibv_dereg_mr(transport->sink_mr);
	braid_bufpool_fini(&transport->ops);
	braid_bufpool_fini(&transport->spare_ops);
	braid_bufpool_fini(&transport->ctrls);
	braid_bufpool_fini(&transport->ctrl_receives);
	free(transport);
}

/* With some requests in each pool from the start, running out only delays. */
static int fill(struct braid_transport *transport, struct braid_worker *worker)
{
	int ret;

	transport->worker = worker;
	braid_bufpool_init(&transport->ops, &op_kind, worker,
			   sizeof(struct braid_op), SIZE_MAX);
	braid_bufpool_init(&transport->spare_ops, &spare_kind, worker,
			   sizeof(struct braid_op), SIZE_MAX);
	braid_bufpool_init(&transport->ctrls, &ctrl_kind, worker,
			   sizeof(struct braid_ctrl), SIZE_MAX);
	braid_bufpool_init(&transport->ctrl_receives, &ack_kind, worker,
			   sizeof(struct braid_ctrl), SIZE_MAX);

	transport->word_mr = braid_cache_register(
		worker->device, &transport->word, sizeof(transport->word),
		IBV_ACCESS_REMOTE_READ);
	if (transport->word_mr)
		transport->sink_mr = braid_cache_register(
			worker->device, &transport->sink,
			sizeof(transport->sink), IBV_ACCESS_LOCAL_WRITE);
	if (!transport->sink_mr)
		return braid_device_refuse(worker->device,
					   "the provider's own registrations");
	ret = braid_bufpool_grow(&transport->ops);
	return ret ? ret : braid_bufpool_grow(&transport->ctrls);
}

int braid_transport_get(struct braid_worker *worker)
{
	struct braid_transport *transport = worker->transport;
	int ret;

	if (!transport) {
		transport = calloc(1, sizeof(*transport));
		if (!transport)
			return braid_refuse(FI_ENOMEM,
					    "no memory for connections");
		ret = fill(transport, worker);
		if (ret) {
			transport_free(transport);
			return ret;
		}
		braid_timers_start(transport);
	}
	transport->users++;
	worker->transport = transport;
	return 0;
}

void braid_transport_put(struct braid_transport *transport)
{
	if (--transport->users)
		return;
	braid_timers_stop(transport);
	transport->worker->transport = NULL;
	transport_free(transport);
}
