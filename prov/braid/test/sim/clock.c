/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The virtual clock, and the time that the two hosts spend working. */
#include "internal.h"

/* The host that this thread is playing.  Only that thread changes its time. */
static _Thread_local struct sim_device *host
	__attribute__((tls_model("initial-exec")));

void sim_clock_set(const struct sim_figures *figures)
{
	SIM_LOCKED;

	SIM_REQUIRE(figures->delay_ns && figures->port_gbits &&
			    figures->copy_gbytes,
		    "the clock is given a delay or speed of zero");
	sim.clock.figures = *figures;
}

bool sim_clock_enter(unsigned int device)
{
	SIM_LOCKED;

	SIM_REQUIRE(sim.clock.figures.port_gbits, "the clock has no figures");
	sim.clock.running = true;
	if (sim.devices[device].busy_until > sim.clock.now)
		return false;
	host = &sim.devices[device];
	host->busy_until = sim.clock.now;
	return true;
}

void sim_clock_leave(void)
{
	host = NULL;
}

uint64_t sim_clock_now(void)
{
	return host ? host->busy_until : sim.clock.now;
}

uint64_t sim_clock_requests(void)
{
	return sim.clock.requests;
}

void sim_clock_copied(size_t len)
{
	if (host)
		host->busy_until +=
			len * SIM_PS_PER_NS / sim.clock.figures.copy_gbytes;
}

void sim_clock_registered(void)
{
	if (host)
		host->busy_until +=
			sim.clock.figures.registration_ns * SIM_PS_PER_NS;
}

void sim_clock_posted(const struct sim_qp *qp, struct sim_wqe *wqe)
{
	if (!sim.clock.running)
		return;
	sim.clock.requests++;
	sim.clock.has_news = true;
	if (qp->ibv.qp_type == IBV_QPT_RC && wqe->wr.opcode != IBV_WR_BIND_MW)
		sim_wire_accept(wqe, sim_clock_now());
}

bool sim_clock_hides_completions(void)
{
	return sim.clock.running && !host;
}

void sim_clock_expect(uint64_t when)
{
	if (when > sim.clock.now && when < sim.clock.next)
		sim.clock.next = when;
}

/* Moves the clock to the next event.  False if none is to come. */
static bool advance(void)
{
	sim.clock.next = BRAID_NEVER;
	sim_wire_run();
	for (int i = 0; i < SIM_DEVICES; i++)
		sim_clock_expect(sim.devices[i].busy_until);
	if (sim.clock.next == BRAID_NEVER)
		return false;
	sim.clock.now = sim.clock.next;
	for (int i = 0; i < SIM_DEVICES; i++)
		sim.clock.has_news |=
			sim.devices[i].busy_until == sim.clock.now;
	sim_run_qps();
	return true;
}

bool sim_clock_step(void)
{
	SIM_LOCKED;

	while (sim.clock.running && !sim.clock.has_news)
		sim.clock.running = advance();
	sim.clock.has_news = false;
	return sim.clock.running;
}
