/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Queue pairs, their states, and shared receive queues. */
#include "internal.h"

#define ALTERNATE (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define RC_TUNING                                                              \
	(IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER |       \
	 ALTERNATE)
#define RC_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define UD_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)

/* Besides these, any state leads to the error state. */
static const struct transition {
	enum ibv_qp_type type;
	enum ibv_qp_state from, to;
	int needs, allows;
} transitions[] = {
	{ IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0 },
	{ IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, RC_INIT },
	{ IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR,
	  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS,
	  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	  RC_TUNING },
	{ IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_TUNING },
	{ IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT, 0 },
	{ IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT },
	{ IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0,
	  IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_QKEY },
};

/* clang-format off */
#define FIELD(flag, name)                                                      \
	{ IBV_QP_##flag, offsetof(struct ibv_qp_attr, name),                   \
	  sizeof(((struct ibv_qp_attr *)0)->name) }

static const struct {
	int flag;
	size_t offset, size;
} fields[] = {
	FIELD(ACCESS_FLAGS, qp_access_flags), FIELD(PKEY_INDEX, pkey_index),
	FIELD(PORT, port_num), FIELD(QKEY, qkey), FIELD(AV, ah_attr),
	FIELD(PATH_MTU, path_mtu), FIELD(TIMEOUT, timeout),
	FIELD(RETRY_CNT, retry_cnt), FIELD(RNR_RETRY, rnr_retry),
	FIELD(RQ_PSN, rq_psn), FIELD(SQ_PSN, sq_psn),
	FIELD(MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(MIN_RNR_TIMER, min_rnr_timer), FIELD(DEST_QPN, dest_qp_num),
	FIELD(PATH_MIG_STATE, path_mig_state), FIELD(ALT_PATH, alt_ah_attr),
	FIELD(ALT_PATH, alt_port_num), FIELD(ALT_PATH, alt_pkey_index),
	FIELD(ALT_PATH, alt_timeout),
};
/* clang-format on */

static bool fits(uint32_t wrs, uint32_t sges)
{
	return wrs <= (uint32_t)sim.profile->max_wr &&
	       sges <= (uint32_t)sim.profile->max_sge;
}

static void init_rq(struct sim_rq *rq, uint32_t max_wr, uint32_t max_sge)
{
	*rq = (struct sim_rq){ .max_wr = max_wr, .max_sge = max_sge };
	braid_list_init(&rq->waiting);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd,
			       struct ibv_srq_init_attr *srq_init_attr)
{
	const struct ibv_srq_attr *attr = &srq_init_attr->attr;
	struct sim_srq *srq;
	SIM_LOCKED;

	if (sim_refuses(pd->context, __func__))
		return NULL;
	if (!attr->max_wr || !fits(attr->max_wr, attr->max_sge)) {
		errno = EINVAL;
		return NULL;
	}
	srq = sim_new(SIM_SRQ, sizeof(*srq));
	srq->ibv = (struct ibv_srq){ .context = pd->context,
				     .srq_context = srq_init_attr->srq_context,
				     .pd = pd };
	init_rq(&srq->rq, attr->max_wr, attr->max_sge);
	SIM_OF(pd, sim_pd)->users++;
	return &srq->ibv;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr,
		   int srq_attr_mask)
{
	SIM_LOCKED;

	SIM_REQUIRE(srq_attr_mask == IBV_SRQ_MAX_WR ||
			    srq_attr_mask == IBV_SRQ_LIMIT,
		    "only one change at a time is simulated");
	if (sim_refuses(srq->context, __func__))
		return errno;
	if (srq_attr_mask == IBV_SRQ_LIMIT) {
		SIM_OF(srq, sim_srq)->limit = srq_attr->srq_limit;
		return 0;
	}
	if (!fits(srq_attr->max_wr, 0))
		return EINVAL;
	SIM_OF(srq, sim_srq)->rq.max_wr = srq_attr->max_wr;
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	struct sim_srq *own = SIM_OF(srq, sim_srq);
	SIM_LOCKED;

	SIM_REQUIRE(!own->users, "an SRQ is destroyed before its QPs");
	sim_queue_forget(&SIM_OF(srq->context, sim_context)->async, own);
	sim_await_acks(&own->unacked, "an SRQ");
	sim_free_wqes(&own->rq.waiting);
	SIM_OF(srq->pd, sim_pd)->users--;
	sim_delete(SIM_SRQ, own);
	return 0;
}

static int check_creation(const struct ibv_pd *pd,
			  const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	SIM_REQUIRE(init->send_cq->context == pd->context &&
			    init->recv_cq->context == pd->context &&
			    (!init->srq || init->srq->context == pd->context),
		    "a QP is made of the objects of several contexts");
	if (init->qp_type != IBV_QPT_RC &&
	    (init->qp_type != IBV_QPT_UD || sim.profile->iwarp ||
	     sim.profile->no_ud))
		return EOPNOTSUPP;
	if (!fits(cap->max_send_wr, cap->max_send_sge) ||
	    (!init->srq && !fits(cap->max_recv_wr, cap->max_recv_sge)) ||
	    cap->max_inline_data > sim.profile->max_inline)
		return EINVAL;
	return 0;
}

static void count_user(struct ibv_qp *qp, int change)
{
	SIM_OF(qp->pd, sim_pd)->users += change;
	SIM_OF(qp->send_cq, sim_cq)->users += change;
	SIM_OF(qp->recv_cq, sim_cq)->users += change;
	if (qp->srq)
		SIM_OF(qp->srq, sim_srq)->users += change;
}

static uint32_t take_number(struct sim_device *device)
{
	static uint32_t last = 16;
	uint32_t number = device->free_qp_num;

	device->free_qp_num = 0;
	return number ? number : ++last;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd,
			     struct ibv_qp_init_attr *qp_init_attr)
{
	const struct ibv_qp_init_attr *init = qp_init_attr;
	struct sim_qp *qp;
	SIM_LOCKED;

	if (sim_refuses(pd->context, __func__))
		return NULL;
	errno = check_creation(pd, init);
	if (errno) {
		sim.refused_qps++;
		return NULL;
	}
	qp = sim_new(SIM_QP, sizeof(*qp));
	qp->ibv =
		(struct ibv_qp){ .context = pd->context,
				 .qp_context = init->qp_context,
				 .pd = pd,
				 .send_cq = init->send_cq,
				 .recv_cq = init->recv_cq,
				 .srq = init->srq,
				 .qp_num = take_number(sim_device(pd->context)),
				 .qp_type = init->qp_type };
	qp->attr.cap = init->cap;
	qp->signal_all = init->sq_sig_all;
	braid_list_init(&qp->waiting);
	braid_list_init(&qp->done);
	init_rq(&qp->own_rq, init->cap.max_recv_wr, init->cap.max_recv_sge);
	qp->rq = init->srq ? &SIM_OF(init->srq, sim_srq)->rq : &qp->own_rq;
	count_user(&qp->ibv, 1);
	braid_list_add(&sim.qps, &qp->entry);
	braid_list_add(&sim.qps_by_num[qp->ibv.qp_num % SIM_QP_BUCKETS],
		       &qp->numbered);
	braid_list_init(&qp->busy);
	return &qp->ibv;
}

/* As on mlx5, the QP's completions go with it. */
int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct sim_qp *own = SIM_OF(qp, sim_qp);
	SIM_LOCKED;

	braid_list_del(&own->entry);
	braid_list_del(&own->numbered);
	if (sim.faults.reuses_qp_numbers)
		sim_device(qp->context)->free_qp_num = qp->qp_num;
	braid_list_del(&own->busy);
	sim_settle(own);
	sim_drop_stale_writes(own);
	sim.unread_qp_events +=
		sim_queue_forget(&SIM_OF(qp->context, sim_context)->async, own);
	sim_cq_purge(qp->send_cq, own);
	sim_cq_purge(qp->recv_cq, own);
	sim_await_acks(&own->unacked, "a QP");
	sim_free_wqes(&own->waiting);
	sim_free_wqes(&own->done);
	sim_free_wqes(&own->own_rq.waiting);
	count_user(qp, -1);
	sim_delete(SIM_QP, own);
	sim.stirred = true;
	return 0;
}

size_t sim_unread_qp_events(void)
{
	SIM_LOCKED;

	return sim.unread_qp_events;
}

struct sim_qp *sim_find_qp(uint32_t qp_num)
{
	braid_list_for_each(node, &sim.qps_by_num[qp_num % SIM_QP_BUCKETS]) {
		struct sim_qp *qp = container_of(node, struct sim_qp, numbered);

		if (qp->ibv.qp_num == qp_num)
			return qp;
	}
	return NULL;
}

struct sim_port *sim_qp_port(const struct sim_qp *qp)
{
	return sim_port(sim_device(qp->ibv.context), qp->attr.port_num);
}

void sim_qp_fail(struct sim_qp *qp)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	sim_settle(qp);
	sim_drop_stale_writes(qp);
	qp->attr.qp_state = IBV_QPS_ERR;
	sim_qp_wake(qp);
	sim_flush(qp);
	if (qp->ibv.srq)
		sim_raise_qp(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	sim.stirred = true;
}

static void check_transition(const struct sim_qp *qp, enum ibv_qp_state to,
			     int mask)
{
	for (size_t i = 0; i < count_of(transitions); i++) {
		const struct transition *way = &transitions[i];

		if (way->type == qp->ibv.qp_type &&
		    way->from == qp->attr.qp_state && way->to == to &&
		    (mask & way->needs) == way->needs &&
		    !(mask & ~(way->needs | way->allows | IBV_QP_STATE)))
			return;
	}
	sim_abort("a QP may not go from state %d to %d with the mask %#x",
		  qp->attr.qp_state, to, mask);
}

static int check_values(const struct sim_qp *qp, const struct ibv_qp_attr *attr,
			int mask)
{
	const struct sim_profile *profile = sim.profile;

	if (mask & ALTERNATE && !profile->migration)
		return EOPNOTSUPP;
	if ((mask & IBV_QP_PORT &&
	     !sim_port(sim_device(qp->ibv.context), attr->port_num)) ||
	    (mask & IBV_QP_PKEY_INDEX &&
	     attr->pkey_index > profile->infiniband) ||
	    (mask & IBV_QP_PATH_MTU && attr->path_mtu > profile->mtu) ||
	    (mask & IBV_QP_AV && attr->ah_attr.port_num != qp->attr.port_num) ||
	    (mask & IBV_QP_ALT_PATH &&
	     attr->alt_ah_attr.port_num != attr->alt_port_num) ||
	    (mask & IBV_QP_MAX_QP_RD_ATOMIC &&
	     attr->max_rd_atomic > profile->max_rd_atom) ||
	    (mask & IBV_QP_MAX_DEST_RD_ATOMIC &&
	     attr->max_dest_rd_atomic > profile->max_rd_atom))
		return EINVAL;
	return 0;
}

static int apply(struct sim_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct sim_device *device = sim_device(qp->ibv.context);
	int ret = check_values(qp, attr, mask);

	if (!ret && mask & IBV_QP_AV)
		ret = sim_follow(device, &attr->ah_attr, &qp->target);
	if (!ret && mask & IBV_QP_ALT_PATH)
		ret = sim_follow(device, &attr->alt_ah_attr, &qp->alt_target);
	for (size_t i = 0; !ret && i < count_of(fields); i++)
		if (mask & fields[i].flag)
			memcpy((char *)&qp->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset,
			       fields[i].size);
	return ret;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct sim_qp *own = SIM_OF(qp, sim_qp);
	SIM_LOCKED;
	enum ibv_qp_state to =
		attr_mask & IBV_QP_STATE ? attr->qp_state : own->attr.qp_state;
	int ret;

	if (sim_device(qp->context)->removed)
		return EIO;
	if (attr_mask == IBV_QP_STATE && to == IBV_QPS_ERR) {
		own->flushed = false;
		sim.stirred = true;
		sim_qp_fail(own);
		qp->state = to;
		return 0;
	}
	/* The user cannot know in time that the device has failed the QP. */
	if (own->attr.qp_state == IBV_QPS_ERR && to != IBV_QPS_RESET)
		return EINVAL;
	if (sim_fails(__func__))
		return errno;
	if (!sim.profile->iwarp)
		check_transition(own, to, attr_mask);
	else
		SIM_REQUIRE(to >= own->attr.qp_state &&
				    (to != IBV_QPS_RTS || !attr_mask),
			    "only rdma_cm makes an iWARP QP ready to send");
	ret = apply(own, attr, attr_mask);
	sim_qp_wake(own);
	if (!ret)
		qp->state = own->attr.qp_state = to;
	if (!ret && to == IBV_QPS_RTR)
		own->ece = own->peer_ece &
			   sim_ece_options(sim_device(qp->context));
	sim.stirred = true;
	return ret;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	SIM_LOCKED;

	if (sim_refuses(qp->context, __func__))
		return errno;
	*attr = SIM_OF(qp, sim_qp)->attr;
	if (sim.profile->live_psn)
		attr->rq_psn =
			(attr->rq_psn + SIM_OF(qp, sim_qp)->packets_taken) &
			0xffffff;
	attr->cur_qp_state = attr->qp_state;
	*init_attr = (struct ibv_qp_init_attr){ .qp_context = qp->qp_context,
						.send_cq = qp->send_cq,
						.recv_cq = qp->recv_cq,
						.srq = qp->srq,
						.cap = attr->cap,
						.qp_type = qp->qp_type };
	return 0;
}

/* A QP that is ready to receive gives the options that it has agreed to. */
int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	const struct sim_qp *own = SIM_OF(qp, sim_qp);
	SIM_LOCKED;

	if (!sim.profile->ece)
		return EOPNOTSUPP;
	*ece = (struct ibv_ece){
		.vendor_id = sim.profile->vendor_id,
		.options = own->attr.qp_state >= IBV_QPS_RTR
				   ? own->ece
				   : sim_ece_options(sim_device(qp->context)),
	};
	return 0;
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	SIM_LOCKED;

	if (!sim.profile->ece)
		return EOPNOTSUPP;
	if (ece->vendor_id != sim.profile->vendor_id)
		return EINVAL;
	SIM_OF(qp, sim_qp)->peer_ece = ece->options;
	return 0;
}
