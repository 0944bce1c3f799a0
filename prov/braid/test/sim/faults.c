/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The controls of sim.h: faults, and a view of what is alive. */
#include <stdatomic.h>

#include "internal.h"

/* Not under the lock, which would hide races between allocating threads. */
static atomic_long calls_left;
static const char *_Atomic failed_call;

void sim_fail_call(long nth)
{
	failed_call = NULL;
	calls_left = nth;
}

const char *sim_failed_call(void)
{
	return failed_call;
}

int sim_fails(const char *call)
{
	if (atomic_load_explicit(&calls_left, memory_order_relaxed) <= 0 ||
	    calls_left-- != 1)
		return 0;
	failed_call = call;
	return errno = ENOMEM;
}

int sim_refuses(struct ibv_context *context, const char *call)
{
	return sim_device(context)->removed ? errno = EIO : sim_fails(call);
}

size_t sim_live(enum sim_kind kind)
{
	SIM_LOCKED;

	return sim.live[kind];
}

const char *sim_leak(void)
{
	static const char *const names[SIM_KINDS] = {
		"list", "context", "PD",  "MR", "window",     "CQ channel",
		"CQ",	"QP",	   "SRQ", "AH", "CM channel", "CM id",
	};
	SIM_LOCKED;

	for (int kind = SIM_KINDS; kind--;)
		if (sim.live[kind])
			return names[kind];
	return NULL;
}

void sim_reset(const char *profile)
{
	const char *leak = sim_leak();
	SIM_LOCKED;

	SIM_REQUIRE(!leak, "a %s is still alive", leak);
	sim_build(profile);
	sim_fail_call(0);
}

size_t sim_list_qps(struct sim_qp_info *qps, size_t max)
{
	size_t count = 0;
	SIM_LOCKED;

	braid_list_for_each(node, &sim.qps) {
		const struct sim_qp *qp = SIM_ENTRY(node, sim_qp);

		if (count == max)
			break;
		if (qp->attr.dest_qp_num == qp->ibv.qp_num)
			continue;
		qps[count++] = (struct sim_qp_info){
			.qp_num = qp->ibv.qp_num,
			.device = sim_device(qp->ibv.context)->index,
			.port = qp->attr.port_num,
			.datagram = qp->ibv.qp_type == IBV_QPT_UD,
			.ready = qp->attr.qp_state == IBV_QPS_RTS,
			.armed = qp->attr.path_mig_state == IBV_MIG_ARMED,
			.migrations = qp->migrations,
			.ece = qp->ece,
			.flow_label = qp->attr.ah_attr.grh.flow_label,
			.min_rnr_timer = qp->attr.min_rnr_timer,
			.traffic_class = qp->attr.ah_attr.grh.traffic_class,
		};
	}
	return count;
}

void sim_set_retry(unsigned int ms)
{
	SIM_LOCKED;

	sim.faults.retry_us = ms * 1000ULL;
}

void sim_jitter(uint64_t seed, unsigned int max_us)
{
	SIM_LOCKED;

	sim.faults.jitter_state = seed;
	sim.faults.jitter_us = max_us;
}

uint64_t sim_lag(void)
{
	uint64_t *state = &sim.faults.jitter_state;

	*state = *state * 6364136223846793005ULL + 1;
	return (*state >> 33) % (sim.faults.jitter_us + 1);
}

bool sim_delay_qp(uint32_t qp_num, unsigned int ms)
{
	SIM_LOCKED;
	struct sim_qp *qp = sim_find_qp(qp_num);

	if (qp)
		qp->delay_us = ms * 1000ULL;
	return qp != NULL;
}

bool sim_place_late(uint32_t qp_num, unsigned int ms)
{
	SIM_LOCKED;
	struct sim_qp *qp = sim_find_qp(qp_num);

	if (qp)
		qp->late_us = ms * 1000ULL;
	return qp != NULL;
}

void sim_set_atomic_window(unsigned int us)
{
	SIM_LOCKED;

	sim.faults.atomic_window_us = us;
	sim.stirred = true;
}

bool sim_break_qp(uint32_t qp_num, enum sim_break how)
{
	SIM_LOCKED;
	struct sim_qp *qp = sim_find_qp(qp_num);

	if (qp)
		qp->broken = how;
	sim.stirred = true;
	return qp != NULL;
}

bool sim_fail_qp(uint32_t qp_num)
{
	SIM_LOCKED;
	struct sim_qp *qp = sim_find_qp(qp_num);

	if (qp)
		sim_qp_fail(qp);
	return qp != NULL;
}

bool sim_fail_loopback(void)
{
	SIM_LOCKED;

	braid_list_for_each(node, &sim.qps) {
		struct sim_qp *qp = SIM_ENTRY(node, sim_qp);

		if (qp->attr.dest_qp_num == qp->ibv.qp_num) {
			sim_raise_qp(qp, IBV_EVENT_QP_FATAL);
			sim_qp_fail(qp);
			return true;
		}
	}
	return false;
}

void sim_fail_at_cm(unsigned int skip, bool of_its_sender)
{
	SIM_LOCKED;

	sim.faults.cm_until_failure = skip + 1;
	sim.faults.fails_sender = of_its_sender;
}

void sim_block_flows(uint32_t mask, uint32_t bits)
{
	SIM_LOCKED;

	sim.faults.flow_mask = mask;
	sim.faults.flow_bits = bits & mask;
	sim.stirred = true;
}

void sim_limit_packets(size_t bytes)
{
	SIM_LOCKED;

	sim.faults.longest_packet = bytes;
	sim.stirred = true;
}

void sim_set_port(unsigned int device, unsigned int port, bool up)
{
	SIM_LOCKED;
	struct sim_port *found = sim_port(&sim.devices[device], port);

	SIM_REQUIRE(found, "this profile has no port %u", port);
	if (found->up == up)
		return;
	found->up = up;
	sim_raise(found->device,
		  up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, port);
	sim.stirred = true;
}

void sim_move_gids(unsigned int device)
{
	SIM_LOCKED;

	sim.devices[device].gid_shift += 3;
	for (unsigned int port = 1; port <= sim.profile->ports; port++)
		sim_raise(&sim.devices[device], IBV_EVENT_GID_CHANGE, port);
}

/* As on hardware that is gone, nothing is flushed. */
void sim_remove_device(unsigned int device)
{
	SIM_LOCKED;

	if (sim.devices[device].removed)
		return;
	sim_settle(NULL);
	sim_raise(&sim.devices[device], IBV_EVENT_DEVICE_FATAL, 0);
	sim.devices[device].removed = true;
	sim_cm_remove_device(&sim.devices[device]);
	sim.stirred = true;
}

void sim_lose_cm(unsigned int skip, unsigned int count)
{
	SIM_LOCKED;

	sim.faults.cm_skip = skip;
	sim.faults.cm_lose = count;
}

void sim_refuse_as_stale(unsigned int calls)
{
	SIM_LOCKED;

	sim.faults.stale_calls = calls;
}

void sim_reuse_qp_numbers(void)
{
	SIM_LOCKED;

	sim.faults.reuses_qp_numbers = true;
}

void sim_err_after_disconnect(void)
{
	SIM_LOCKED;

	sim.errs_after_disconnect = true;
}

void sim_tamper(sim_tamperer *tamperer)
{
	SIM_LOCKED;

	sim.faults.tamperer = tamperer;
}

void sim_expose(enum sim_traffic kind, void *data, size_t len)
{
	if (sim.faults.tamperer && len)
		sim.faults.tamperer(kind, data, len);
}

void sim_take_tcp_port(uint16_t port)
{
	SIM_LOCKED;

	sim.faults.tcp_port = port;
}

size_t sim_refused_qps(void)
{
	SIM_LOCKED;

	return sim.refused_qps;
}

void sim_set_free_ports(uint16_t count)
{
	SIM_LOCKED;

	sim.faults.free_ports = count;
}

size_t sim_rnr_retries(void)
{
	SIM_LOCKED;

	return sim.rnr_retries;
}
