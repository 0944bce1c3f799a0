/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Work requests: the checks when they are posted, and their completions. */
#include "internal.h"

static struct sim_wqe *new_wqe(const struct ibv_sge *sges, int count,
			       size_t extra)
{
	struct sim_wqe *wqe = sim_alloc(sizeof(*wqe) + extra);

	SIM_REQUIRE(
		count || !sges || !sges->length,
		"a request with no SGE points at one, which irdma would use");

	for (int i = 0; i < count; i++) {
		wqe->sges[i] = sges[i];
		wqe->len += sges[i].length;
	}
	return wqe;
}

void sim_free_wqes(struct braid_list *wqes)
{
	while (!braid_list_empty(wqes))
		free(SIM_ENTRY(braid_list_pop(wqes), sim_wqe));
}

static void check_opcode(const struct sim_qp *qp, const struct ibv_send_wr *wr)
{
	bool iwarp = sim.profile->iwarp,
	     inlined = wr->send_flags & IBV_SEND_INLINE;

	SIM_REQUIRE(qp->ibv.qp_type == IBV_QPT_RC ||
			    ((wr->opcode == IBV_WR_SEND ||
			      wr->opcode == IBV_WR_SEND_WITH_IMM) &&
			     wr->wr.ud.ah && wr->wr.ud.ah->pd == qp->ibv.pd),
		    "a UD request must be a SEND with an AH of its PD");
	SIM_REQUIRE(!sim.profile->fence_stalls ||
			    !(wr->send_flags & IBV_SEND_FENCE) ||
			    qp->attr.dest_qp_num == qp->ibv.qp_num,
		    "Soft-RoCE never ends the retry of a fenced request");
	switch (wr->opcode) {
	case IBV_WR_SEND:
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_BIND_MW:
		break;
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		SIM_REQUIRE(!iwarp, "iWARP has no immediate data");
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		SIM_REQUIRE(!iwarp && !sim.profile->no_atomics,
			    "the device has no atomics");
		SIM_REQUIRE(wr->num_sge == 1 && wr->sg_list->length == 8,
			    "an atomic needs one SGE of 8 bytes");
		/* fall through */
	case IBV_WR_RDMA_READ:
		SIM_REQUIRE(!inlined, "a READ or an atomic is inline");
		SIM_REQUIRE(!iwarp || wr->num_sge == 1,
			    "an iWARP READ needs exactly one SGE");
		SIM_REQUIRE(!iwarp || !(wr->send_flags & IBV_SEND_FENCE),
			    "siw cannot fence a READ");
		SIM_REQUIRE(qp->attr.max_rd_atomic ||
				    qp->attr.qp_state == IBV_QPS_ERR,
			    "a READ is posted to a QP that allows none");
		break;
	default:
		sim_abort("opcode %d is not simulated", wr->opcode);
	}
}

static void take_inline(const struct sim_qp *qp, struct sim_wqe *wqe)
{
	char *to = wqe->inlined;

	SIM_REQUIRE(wqe->len <= qp->attr.cap.max_inline_data,
		    "%zu bytes are inline, of at most %u", wqe->len,
		    qp->attr.cap.max_inline_data);
	for (int i = 0; i < wqe->wr.num_sge; i++)
		if (wqe->sges[i].length)
			to = mempcpy(to, braid_ptr(wqe->sges[i].addr),
				     wqe->sges[i].length);
}

static void post_one(struct sim_qp *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	bool inlined = wr->send_flags & IBV_SEND_INLINE && !sim.profile->mana;
	uint64_t wait = qp->delay_us + sim_lag();
	struct sim_wqe *wqe;

	SIM_REQUIRE(qp->attr.qp_state == IBV_QPS_RTS ||
			    qp->attr.qp_state == IBV_QPS_ERR,
		    "a send is posted to a QP in state %d", qp->attr.qp_state);
	SIM_REQUIRE(qp->posted - qp->retired < cap->max_send_wr ||
			    sim_device(qp->ibv.context)->removed,
		    "a send queue of %u requests overruns", cap->max_send_wr);
	SIM_REQUIRE((uint32_t)wr->num_sge <= cap->max_send_sge,
		    "a send has %d SGEs, of at most %u", wr->num_sge,
		    cap->max_send_sge);
	SIM_REQUIRE(!qp->muted || qp->attr.qp_state == IBV_QPS_ERR,
		    "the accepting end of an iWARP connection sends first");
	check_opcode(qp, wr);
	/* siw does not flush these. */
	if (sim.profile->iwarp && qp->attr.qp_state == IBV_QPS_ERR)
		return;
	wqe = new_wqe(wr->sg_list, wr->num_sge, inlined ? SIM_MAX_INLINE : 0);
	wqe->wr = *wr;
	if (!inlined)
		wqe->wr.send_flags &= ~IBV_SEND_INLINE;
	wqe->serial = ++qp->posted;
	wqe->packets = qp->packets_sent +=
		(uint32_t)braid_max((wqe->len + sim_mtu() - 1) / sim_mtu(), 1);
	wqe->due = wait ? sim_now() + wait : 0;
	if (inlined)
		take_inline(qp, wqe);
	sim_clock_posted(qp, wqe);
	braid_list_add(&qp->waiting, &wqe->entry);
	sim_qp_wake(qp);
	sim.stirred = true;
}

int sim_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr,
		  struct ibv_send_wr **bad)
{
	SIM_LOCKED;

	for (; wr; wr = wr->next) {
		SIM_REQUIRE(wr->opcode != IBV_WR_BIND_MW,
			    "a type 1 window is bound by ibv_post_send()");
		if (sim_fails("ibv_post_send")) {
			*bad = wr;
			return errno;
		}
		post_one(SIM_OF(ibv, sim_qp), wr);
	}
	return 0;
}

int sim_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	const struct ibv_mr *mr = bind->bind_info.mr;
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.invalidate_rkey = mr ? mr->lkey : 0, /* for sim_apply_bind() */
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	SIM_LOCKED;

	if (sim_fails("ibv_bind_mw"))
		return errno;
	post_one(SIM_OF(qp, sim_qp), &wr);
	mw->rkey = wr.bind_mw.rkey;
	return 0;
}

static int post_receives(struct sim_rq *rq, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		struct sim_wqe *wqe;

		if (sim_fails("ibv_post_recv")) {
			*bad = wr;
			return errno;
		}
		SIM_REQUIRE(rq->taken < rq->max_wr,
			    "a receive queue of %u requests overruns",
			    rq->max_wr);
		SIM_REQUIRE((uint32_t)wr->num_sge <= rq->max_sge,
			    "a receive has %d SGEs, of at most %u", wr->num_sge,
			    rq->max_sge);
		SIM_REQUIRE(!sim.profile->iwarp || wr->num_sge,
			    "siw refuses a receive with no SGE");
		wqe = new_wqe(wr->sg_list, wr->num_sge, 0);
		wqe->wr.wr_id = wr->wr_id;
		wqe->wr.num_sge = wr->num_sge;
		braid_list_add(&rq->waiting, &wqe->entry);
		rq->taken++;
		sim.stirred = true;
	}
	return 0;
}

int sim_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
		  struct ibv_recv_wr **bad)
{
	struct sim_qp *qp = SIM_OF(ibv, sim_qp);
	SIM_LOCKED;

	SIM_REQUIRE(!ibv->srq && qp->attr.qp_state != IBV_QPS_RESET,
		    "a receive is posted to a QP that is reset or has an SRQ");
	return post_receives(qp->rq, wr, bad);
}

int sim_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad)
{
	SIM_LOCKED;

	return post_receives(&SIM_OF(ibv, sim_srq)->rq, wr, bad);
}

/* A driver that flushes in software does not know which have succeeded. */
static void report_unsignalled(struct sim_qp *qp)
{
	if (!sim.profile->flushes_all)
		return;
	braid_list_for_each(node, &qp->done) {
		const struct sim_wqe *wqe = SIM_ENTRY(node, sim_wqe);
		struct ibv_wc wc = { .wr_id = wqe->wr.wr_id,
				     .status = IBV_WC_WR_FLUSH_ERR };

		if (wqe->serial > qp->reported)
			sim_complete(qp, &wc, wqe->serial, false);
	}
}

/* Ends the first waiting send.  A failure completes even if unsignalled. */
void sim_finish_send(struct sim_qp *qp, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	};
	struct sim_wqe *wqe = SIM_ENTRY(braid_list_pop(&qp->waiting), sim_wqe);
	struct ibv_wc wc = { .wr_id = wqe->wr.wr_id,
			     .status = status,
			     .opcode = opcodes[wqe->wr.opcode] };

	if (wc.opcode != IBV_WC_SEND && wc.opcode != IBV_WC_RDMA_WRITE)
		wc.byte_len = (uint32_t)wqe->len;
	braid_list_add(&qp->done, &wqe->entry);
	qp->give_up = 0;
	if (qp->atomic.word)
		sim.stirred = true;
	qp->atomic.word = NULL;
	if (status || qp->signal_all || wqe->wr.send_flags & IBV_SEND_SIGNALED)
		sim_complete(qp, &wc, wqe->serial, false);
}

void sim_check_srq_limit(struct sim_srq *srq)
{
	uint32_t left = 0;

	for (const struct braid_list *node = srq->rq.waiting.next;
	     node != &srq->rq.waiting && left < srq->limit; node = node->next)
		left++;
	if (left < srq->limit)
		sim_raise_srq_limit(srq);
}

void sim_finish_recv(struct sim_qp *qp, struct ibv_wc wc, bool solicited)
{
	struct sim_wqe *wqe =
		SIM_ENTRY(braid_list_pop(&qp->rq->waiting), sim_wqe);

	wc.wr_id = wqe->wr.wr_id;
	free(wqe);
	sim_complete(qp, &wc, 0, solicited);
	if (qp->ibv.srq)
		sim_check_srq_limit(SIM_OF(qp->ibv.srq, sim_srq));
}

void sim_retire(struct sim_qp *qp, uint64_t serial)
{
	for (; qp->retired < serial; qp->retired++)
		free(SIM_ENTRY(braid_list_pop(&qp->done), sim_wqe));
}

/* The receives of an SRQ are not the QP's to flush. */
void sim_flush(struct sim_qp *qp)
{
	struct ibv_wc flushed = { .status = IBV_WC_WR_FLUSH_ERR };

	if (sim_device(qp->ibv.context)->removed)
		return;
	report_unsignalled(qp);
	while (!braid_list_empty(&qp->waiting))
		sim_finish_send(qp, flushed.status);
	if (qp->flushed && sim.profile->flushes_lazily)
		return;
	qp->flushed = true;
	while (!braid_list_empty(&qp->own_rq.waiting))
		sim_finish_recv(qp, flushed, false);
}
