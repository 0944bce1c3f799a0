/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* When a request goes out: paths, retries, broken links and path migration. */
#include "internal.h"

/* How long a peer may take to move its QP on from INIT. */
#define SLOW_PEER_US 4000000

static struct sim_qp *partner_of(const struct sim_qp *qp)
{
	struct sim_qp *peer = sim_find_qp(qp->attr.dest_qp_num);

	return peer && peer->attr.dest_qp_num == qp->ibv.qp_num ? peer : NULL;
}

static bool is_blocked(const struct sim_qp *qp)
{
	return sim.faults.flow_mask &&
	       (qp->attr.ah_attr.grh.flow_label & sim.faults.flow_mask) ==
		       sim.faults.flow_bits;
}

static bool path_works(const struct sim_qp *qp, const struct sim_qp *peer)
{
	return !is_blocked(qp) && !is_blocked(peer) &&
	       qp->target == sim_qp_port(peer) &&
	       peer->target == sim_qp_port(qp) && sim_port_works(qp->target) &&
	       sim_port_works(peer->target) &&
	       qp->attr.pkey_index == peer->attr.pkey_index;
}

static bool listens(const struct sim_qp *qp, const struct sim_qp *peer)
{
	return peer && path_works(qp, peer) &&
	       qp->attr.sq_psn == peer->attr.rq_psn &&
	       (peer->attr.qp_state == IBV_QPS_RTR ||
		peer->attr.qp_state == IBV_QPS_RTS);
}

static void migrate(struct sim_qp *qp)
{
	qp->target = qp->alt_target;
	qp->alt_target = NULL;
	qp->attr.ah_attr = qp->attr.alt_ah_attr;
	qp->attr.port_num = qp->attr.alt_port_num;
	qp->attr.pkey_index = qp->attr.alt_pkey_index;
	qp->attr.timeout = qp->attr.alt_timeout;
	qp->attr.path_mig_state = IBV_MIG_MIGRATED;
	qp->migrations++;
	sim_raise_qp(qp, IBV_EVENT_PATH_MIG);
	sim.stirred = true;
}

/* A pair is armed once both ask, and then moves whether or not that helps. */
static void watch_path(struct sim_qp *qp)
{
	struct sim_qp *peer = partner_of(qp);

	if (!peer || peer->attr.qp_state != IBV_QPS_RTS ||
	    peer->attr.path_mig_state == IBV_MIG_MIGRATED)
		return;
	if (path_works(qp, peer)) {
		qp->attr.path_mig_state = IBV_MIG_ARMED;
		peer->attr.path_mig_state = IBV_MIG_ARMED;
	} else if (qp->attr.path_mig_state == IBV_MIG_ARMED) {
		migrate(qp);
		migrate(peer);
	}
}

/* What reaches the peer although the sender never hears of it. */
static void leak_through(struct sim_qp *qp, struct sim_qp *peer)
{
	enum sim_break how = qp->broken ? qp->broken : peer->broken;
	uint64_t whole = how == SIM_CUT_SHORT ? qp->posted % 3 : UINT64_MAX;
	bool executes = how == SIM_LOSE_ACKS || how == SIM_CUT_SHORT;

	braid_list_for_each(node, &qp->waiting) {
		const struct sim_wqe *wqe = SIM_ENTRY(node, sim_wqe);

		if (!whole--) {
			sim_transfer_part(qp, peer, wqe);
			return;
		}
		if (wqe->wr.opcode == IBV_WR_RDMA_READ && executes)
			peer->packets_taken = wqe->packets;
		if (wqe->wr.opcode == IBV_WR_BIND_MW ||
		    wqe->wr.opcode == IBV_WR_RDMA_READ)
			continue;
		if (how == SIM_STALE_WRITES &&
		    wqe->wr.opcode == IBV_WR_RDMA_WRITE)
			sim_strand_write(qp, peer, wqe);
		else if (!executes || sim_transfer(qp, peer, wqe))
			return;
	}
}

static enum ibv_wc_status retry(struct sim_qp *qp, struct sim_qp *peer)
{
	const struct sim_qp *named = sim_find_qp(qp->attr.dest_qp_num);
	bool slow = named && named->attr.qp_state < IBV_QPS_RTR;

	if (!qp->give_up)
		qp->give_up = sim_now() + sim.faults.retry_us;
	if (!qp->attr.timeout ||
	    !sim_due(qp->give_up + (slow ? SLOW_PEER_US : 0)))
		return SIM_NOT_READY;
	if (listens(qp, peer))
		leak_through(qp, peer);
	return IBV_WC_RETRY_EXC_ERR;
}

static enum ibv_wc_status attempt(struct sim_qp *qp, const struct sim_wqe *wqe)
{
	enum ibv_wc_status status;
	struct sim_qp *peer;

	if (qp->ibv.qp_type == IBV_QPT_UD)
		return sim_send_datagram(qp, wqe);
	if (wqe->wr.opcode == IBV_WR_BIND_MW)
		return sim_apply_bind(qp, &wqe->wr);
	peer = partner_of(qp);
	if (!listens(qp, peer) || qp->broken || peer->broken ||
	    (sim.faults.longest_packet &&
	     braid_min(wqe->len, sim_mtu()) > sim.faults.longest_packet))
		return retry(qp, peer);
	qp->give_up = 0;
	if (qp->muted)
		return SIM_NOT_READY;
	sim.stirred |= peer->muted;
	peer->muted = false;
	status = sim_transfer(qp, peer, wqe);
	if (status == SIM_IN_WINDOW)
		return SIM_NOT_READY;
	if (status != SIM_NOT_READY)
		return status;
	sim.rnr_retries++;
	if (sim.profile->iwarp) {
		sim_raise_qp(peer, IBV_EVENT_QP_FATAL);
		sim_qp_fail(peer);
		return IBV_WC_REM_OP_ERR;
	}
	return qp->attr.rnr_retry == 7 ? status : IBV_WC_RNR_RETRY_EXC_ERR;
}

/* Carries out the timed requests that have reached the peer, in order. */
static void deliver(struct sim_qp *qp)
{
	braid_list_for_each(node, &qp->waiting) {
		struct sim_wqe *wqe = SIM_ENTRY(node, sim_wqe);
		const struct sim_flight *flight = &wqe->flight;
		enum ibv_wc_status status;

		if (flight->stage > SIM_SENT && !flight->status)
			continue;
		if (flight->stage != SIM_SENT || flight->due > sim.clock.now)
			return;
		status = attempt(qp, wqe);
		if (status == SIM_NOT_READY)
			return;
		sim_wire_answer(wqe, status);
	}
}

/* The status with which a QP's first request ends now, or SIM_NOT_READY. */
static enum ibv_wc_status outcome(struct sim_qp *qp, const struct sim_wqe *wqe)
{
	const struct sim_flight *flight = &wqe->flight;

	if (flight->stage == SIM_UNTIMED)
		return sim_due(wqe->due) ? attempt(qp, wqe) : SIM_NOT_READY;
	deliver(qp);
	return flight->stage == SIM_ANSWERED && flight->due <= sim.clock.now
		       ? flight->status
		       : SIM_NOT_READY;
}

static void run_qp(struct sim_qp *qp)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		sim_flush(qp);
	else if (qp->attr.path_mig_state != IBV_MIG_MIGRATED)
		watch_path(qp);
	while (!braid_list_empty(&qp->waiting)) {
		enum ibv_wc_status status =
			outcome(qp, SIM_ENTRY(qp->waiting.next, sim_wqe));

		if (status == SIM_NOT_READY)
			return;
		if (status == IBV_WC_LOC_PROT_ERR &&
		    sim.profile->flushes_lazily)
			status = IBV_WC_WR_FLUSH_ERR;
		sim_finish_send(qp, status);
		if (status)
			sim_qp_fail(qp);
	}
}

static struct sim_qp *busy_qp(const struct braid_list *node)
{
	return container_of(node, struct sim_qp, busy);
}

void sim_qp_wake(struct sim_qp *qp)
{
	struct braid_list *pos = &sim.busy_qps;

	if (braid_list_linked(&qp->busy))
		return;
	while (pos->prev != &sim.busy_qps &&
	       busy_qp(pos->prev)->ibv.qp_num > qp->ibv.qp_num)
		pos = pos->prev;
	braid_list_add(pos, &qp->busy);
}

void sim_run_qps(void)
{
	struct braid_list *node = sim.busy_qps.next;

	while (node != &sim.busy_qps) {
		struct sim_qp *qp = busy_qp(node);

		if (!sim_device(qp->ibv.context)->removed)
			run_qp(qp);
		node = node->next;
		if (braid_list_empty(&qp->waiting) &&
		    qp->attr.qp_state != IBV_QPS_ERR &&
		    qp->attr.path_mig_state == IBV_MIG_MIGRATED)
			braid_list_del(&qp->busy);
	}
}
