/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completion queues and their channels.  A CQ holds just what was asked for. */
#include "internal.h"

struct channel {
	struct ibv_comp_channel ibv;
	struct sim_queue queue;
};

struct cqe {
	struct braid_list entry;
	struct ibv_wc wc;
	struct sim_qp *qp;
	uint64_t serial;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel;
	SIM_LOCKED;

	if (sim_refuses(context, __func__))
		return NULL;
	channel = sim_new(SIM_CHANNEL, sizeof(*channel));
	sim_queue_open(&channel->queue);
	channel->ibv.context = context;
	channel->ibv.fd = channel->queue.fd;
	SIM_OF(context, sim_context)->users++;
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	struct channel *own = SIM_OF(channel, channel);
	SIM_LOCKED;

	SIM_REQUIRE(!channel->refcnt, "a channel is destroyed before its CQs");
	SIM_OF(channel->context, sim_context)->users--;
	sim_queue_close(&own->queue);
	sim_delete(SIM_CHANNEL, own);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe,
			     void *cq_context, struct ibv_comp_channel *channel,
			     int comp_vector)
{
	struct sim_cq *cq;
	SIM_LOCKED;

	if (sim_refuses(context, __func__))
		return NULL;
	if (cqe < 1 || cqe > sim.profile->max_cqe || comp_vector ||
	    (channel && channel->context != context)) {
		errno = EINVAL;
		return NULL;
	}
	cq = sim_new(SIM_CQ, sizeof(*cq));
	cq->ibv = (struct ibv_cq){ .context = context,
				   .channel = channel,
				   .cq_context = cq_context,
				   .cqe = cqe };
	braid_list_init(&cq->entries);
	if (channel)
		channel->refcnt++;
	SIM_OF(context, sim_context)->users++;
	return &cq->ibv;
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	SIM_LOCKED;

	if (sim_refuses(cq->context, __func__))
		return errno;
	if (sim.profile->fixed_cq)
		return EOPNOTSUPP;
	if (cqe < 1 || cqe > sim.profile->max_cqe ||
	    cqe < SIM_OF(cq, sim_cq)->count)
		return EINVAL;
	cq->cqe = cqe;
	return 0;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct sim_cq *own = SIM_OF(cq, sim_cq);
	SIM_LOCKED;

	SIM_REQUIRE(!own->users, "a CQ is destroyed before its QPs");
	if (cq->channel) {
		sim_queue_forget(&SIM_OF(cq->channel, channel)->queue, cq);
		sim_await_acks(&own->unacked, "a CQ");
		cq->channel->refcnt--;
	}
	SIM_OF(cq->context, sim_context)->users--;
	sim_delete(SIM_CQ, own);
	return 0;
}

static void notify(struct sim_cq *cq)
{
	struct sim_event *event = sim_alloc(sizeof(*event));

	cq->armed = false;
	event->about = &cq->ibv;
	sim_queue_push(&SIM_OF(cq->ibv.channel, channel)->queue, event);
}

void sim_complete(struct sim_qp *qp, const struct ibv_wc *wc, uint64_t serial,
		  bool solicited)
{
	struct sim_cq *cq =
		SIM_OF(serial ? qp->ibv.send_cq : qp->ibv.recv_cq, sim_cq);
	struct cqe *cqe = sim_alloc(sizeof(*cqe));

	SIM_REQUIRE(cq->count < cq->ibv.cqe, "a CQ of %d entries overruns",
		    cq->ibv.cqe);
	*cqe = (struct cqe){ .wc = *wc, .qp = qp, .serial = serial };
	if (wc->status) {
		/* The other fields are undefined, so make them wrong. */
		memset(&cqe->wc, serial ? 0xff : 0, sizeof(cqe->wc));
		cqe->wc.wr_id = wc->wr_id;
		cqe->wc.status = wc->status;
		cqe->wc.vendor_err = 0;
	}
	cqe->wc.qp_num = qp->ibv.qp_num;
	if (serial)
		qp->reported = serial;
	braid_list_add(&cq->entries, &cqe->entry);
	cq->count++;
	sim.clock.has_news = true;
	if (cq->armed && (!cq->solicited_only || solicited || wc->status))
		notify(cq);
}

static void consume(struct sim_cq *cq, struct cqe *cqe)
{
	if (cqe->serial)
		sim_retire(cqe->qp, cqe->serial);
	else
		cqe->qp->rq->taken--;
	cq->count--;
	free(cqe);
}

void sim_cq_purge(struct ibv_cq *cq, const struct sim_qp *qp)
{
	struct sim_cq *own = SIM_OF(cq, sim_cq);

	braid_list_for_each_safe(node, &own->entries) {
		if (SIM_ENTRY(node, cqe)->qp == qp) {
			braid_list_del(node);
			consume(own, SIM_ENTRY(node, cqe));
		}
	}
}

int sim_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct sim_cq *cq = SIM_OF(ibv, sim_cq);
	int polled = 0;
	SIM_LOCKED;

	if (sim_clock_hides_completions())
		return 0;
	while (polled < count && cq->count) {
		struct cqe *cqe = SIM_ENTRY(braid_list_pop(&cq->entries), cqe);

		wc[polled++] = cqe->wc;
		consume(cq, cqe);
		sim.clock.has_news = true;
	}
	return polled;
}

/* Entries that are there already raise no event. */
int sim_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct sim_cq *cq = SIM_OF(ibv, sim_cq);
	SIM_LOCKED;

	SIM_REQUIRE(ibv->channel, "a CQ with no channel is armed");
	cq->solicited_only =
		solicited_only && (!cq->armed || cq->solicited_only);
	cq->armed = true;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
		     void **cq_context)
{
	SIM_LOCKED;
	struct sim_event *event =
		sim_queue_pop(&SIM_OF(channel, channel)->queue);

	if (!event)
		return -1;
	*cq = event->about;
	*cq_context = (*cq)->cq_context;
	SIM_OF(*cq, sim_cq)->unacked++;
	free(event);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	SIM_LOCKED;

	sim_acked(&SIM_OF(cq, sim_cq)->unacked, nevents);
}
