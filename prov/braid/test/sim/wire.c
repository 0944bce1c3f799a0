/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Carries the requests of the virtual clock.  A port sends one packet at a
 * time, and takes its QPs' requests and their answers to READs in turn.  Only
 * payload occupies a port: headers and acknowledgements do not.
 */
#include "internal.h"

/* The packet that a port will send next. */
struct choice {
	struct sim_flight *flight;
	uint64_t *last_turn;
};

static bool fetches(const struct sim_wqe *wqe)
{
	return wqe->wr.opcode == IBV_WR_RDMA_READ ||
	       wqe->wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       wqe->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static uint64_t one_way(void)
{
	return sim.clock.figures.delay_ns * SIM_PS_PER_NS;
}

void sim_wire_accept(struct sim_wqe *wqe, uint64_t when)
{
	wqe->flight =
		(struct sim_flight){ .stage = SIM_SENDING,
				     .due = when,
				     .unsent = fetches(wqe) ? 0 : wqe->len };
}

void sim_wire_answer(struct sim_wqe *wqe, enum ibv_wc_status status)
{
	struct sim_flight *flight = &wqe->flight;

	flight->status = status;
	if (fetches(wqe) && !status) {
		flight->stage = SIM_ANSWERING;
		flight->unsent = wqe->len;
	} else {
		flight->stage = SIM_ANSWERED;
		flight->due = sim.clock.now + one_way();
	}
}

/* The QP's first request with packets to send, unless READs hold it back. */
static struct sim_flight *next_request(const struct sim_qp *qp)
{
	unsigned int fetching = 0;

	braid_list_for_each(node, &qp->waiting) {
		struct sim_wqe *wqe = SIM_ENTRY(node, sim_wqe);

		if (wqe->flight.stage == SIM_UNTIMED)
			return NULL;
		if (wqe->flight.stage != SIM_SENDING) {
			fetching += fetches(wqe);
			continue;
		}
		if ((fetching && wqe->wr.send_flags & IBV_SEND_FENCE) ||
		    (fetches(wqe) && fetching == qp->attr.max_rd_atomic))
			return NULL;
		return &wqe->flight;
	}
	return NULL;
}

static struct sim_flight *next_answer(const struct sim_qp *qp)
{
	braid_list_for_each(node, &qp->waiting)
		if (SIM_ENTRY(node, sim_wqe)->flight.stage == SIM_ANSWERING)
			return &SIM_ENTRY(node, sim_wqe)->flight;
	return NULL;
}

static void consider(struct choice *best, struct choice other)
{
	if (other.flight && other.flight->due <= sim.clock.now &&
	    (!best->flight || *other.last_turn < *best->last_turn))
		*best = other;
}

static struct choice choose(const struct sim_port *port)
{
	struct choice best = { 0 };

	braid_list_for_each(node, &sim.qps) {
		struct sim_qp *qp = SIM_ENTRY(node, sim_qp);

		if (!braid_list_empty(&qp->waiting) && sim_qp_port(qp) == port)
			consider(&best, (struct choice){ next_request(qp),
							 &qp->request_turn });
		if (qp->target == port)
			consider(&best, (struct choice){ next_answer(qp),
							 &qp->answer_turn });
	}
	return best;
}

static bool send_packet(struct sim_port *port)
{
	struct choice choice = choose(port);
	struct sim_flight *flight = choice.flight;
	size_t len;

	if (!flight)
		return false;
	*choice.last_turn = ++port->packets;
	len = braid_min(flight->unsent, sim_mtu());
	port->busy_until = sim.clock.now + len * 8 * SIM_PS_PER_NS /
						   sim.clock.figures.port_gbits;
	flight->unsent -= len;
	if (!flight->unsent) {
		flight->stage =
			flight->stage == SIM_SENDING ? SIM_SENT : SIM_ANSWERED;
		flight->due = port->busy_until + one_way();
	}
	return true;
}

void sim_wire_run(void)
{
	for (int i = 0; i < SIM_DEVICES * sim.profile->ports; i++) {
		struct sim_port *port =
			&sim.devices[i % SIM_DEVICES].ports[i / SIM_DEVICES];

		while (port->busy_until <= sim.clock.now && send_packet(port))
			;
		sim_clock_expect(port->busy_until);
	}
	braid_list_for_each(node, &sim.qps)
		braid_list_for_each(at, &SIM_ENTRY(node, sim_qp)->waiting)
			sim_clock_expect(SIM_ENTRY(at, sim_wqe)->flight.due);
}
