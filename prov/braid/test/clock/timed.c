/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Plays the two hosts in turn, and steps the virtual clock between turns. */
#include "timed.h"

#define PS_PER_US 1e6
#define LONG_DELAY_NS 1000000000
#define LONGEST_TIMEOUT_MS 3600000
#define WORD ((size_t)8)

const struct sim_figures timed_figures = { .delay_ns = 1500,
					   .port_gbits = 400,
					   .copy_gbytes = 10,
					   .registration_ns = 30000 };

const char *const timed_op_names[TIMED_OPS] = { "send", "write", "read",
						"write+send" };

static struct sim_figures figures;

struct run {
	enum timed_op op;
	size_t len, count;
	size_t transmits, receives;
	size_t posted, transmitted, received;
	uint64_t transmitted_at, received_at;
};

/* The small messages have their places behind those of the transfers. */
static size_t word_at(size_t index)
{
	return a->config.buf_size - (index + 1) * WORD;
}

static struct fx_request request_of(const struct run *run, size_t index)
{
	static const enum fx_op ops[TIMED_OPS] = { FX_SEND, FX_WRITE, FX_READ,
						   FX_WRITE };
	size_t transfer = index * run->count / run->transmits;

	if (run->op == TIMED_WRITE_SEND && index % 2)
		return (struct fx_request){ .op = FX_SEND,
					    .at = word_at(transfer),
					    .len = WORD };
	return (struct fx_request){ .op = ops[run->op],
				    .at = transfer * run->len,
				    .peer_at = transfer * run->len,
				    .len = run->len };
}

static void reap(struct fid_cq *cq, size_t *count, uint64_t *when)
{
	struct fi_cq_err_entry entry;

	while (fx_poll(cq, &entry)) {
		CHECK_OK(entry.err);
		++*count;
		*when = sim_clock_now();
	}
}

static void play_initiator(struct run *run)
{
	reap(a->tx_cq, &run->transmitted, &run->transmitted_at);
	for (; run->posted < run->transmits; run->posted++) {
		struct fx_request request = request_of(run, run->posted);
		ssize_t ret = fx_try(a, &request);

		if (ret == -FI_EAGAIN)
			break;
		CHECK_OK(ret);
	}
}

/* Goes on until the wire is empty, so that no run inherits from another. */
static void play(struct run *run)
{
	do {
		if (sim_clock_enter(0))
			play_initiator(run);
		sim_clock_leave();
		if (sim_clock_enter(1))
			reap(b->rx_cq, &run->received, &run->received_at);
		sim_clock_leave();
	} while (sim_clock_step());
	if (run->transmitted != run->transmits ||
	    run->received != run->receives)
		FAIL("a %s of %zu bytes waits for something that is not on the wire",
		     timed_op_names[run->op], run->len);
}

static void post_receives(struct run *run)
{
	for (size_t i = 0; i < run->transmits; i++) {
		struct fx_request request = request_of(run, i);

		if (request.op != FX_SEND)
			continue;
		fx_recv(b, request.at, request.len);
		run->receives++;
	}
}

static struct timed_result run_once(enum timed_op op, size_t len, size_t count)
{
	static uint64_t seed;
	struct run run = { .op = op,
			   .len = len,
			   .count = count,
			   .transmits =
				   op == TIMED_WRITE_SEND ? 2 * count : count };
	uint64_t start = sim_clock_now(), requests = sim_clock_requests();
	uint64_t arrived, completed;

	CHECK(len * count <= word_at(count - 1));
	fx_checked_send(a, WORD);
	fx_fill((op == TIMED_READ ? b : a)->buf, len * count, ++seed);
	post_receives(&run);
	play(&run);
	CHECK_PAYLOAD((op == TIMED_READ ? a : b)->buf, len * count, seed);

	arrived = run.receives ? run.received_at : run.transmitted_at;
	completed = arrived > run.transmitted_at ? arrived : run.transmitted_at;
	return (struct timed_result){ (double)(arrived - start) / PS_PER_US,
				      (double)(completed - start) / PS_PER_US,
				      sim_clock_requests() - requests };
}

/* A pool registers memory as it grows, so a run that grew one is repeated. */
struct timed_result timed_run(enum timed_op op, size_t len, size_t count)
{
	struct timed_result result;
	size_t regions;

	do {
		regions = sim_live(SIM_MR);
		result = run_once(op, len, count);
	} while (sim_live(SIM_MR) > regions);
	return result;
}

static double arrival_ns(enum timed_op op, size_t len, uint64_t delay_ns)
{
	struct sim_figures other = figures;
	struct timed_result result;

	other.delay_ns = delay_ns;
	sim_clock_set(&other);
	result = timed_run(op, len, 1);
	sim_clock_set(&figures);
	return result.arrived_us * 1000;
}

double timed_trips(enum timed_op op, size_t len)
{
	uint64_t half = figures.delay_ns / 2;

	return (arrival_ns(op, len, 2 * half) - arrival_ns(op, len, half)) /
	       (double)half;
}

unsigned int timed_far_trips(enum timed_op op, size_t len)
{
	return (unsigned int)(arrival_ns(op, len, LONG_DELAY_NS) /
			      LONG_DELAY_NS);
}

double timed_port_us(size_t len)
{
	return (double)len * 8 / figures.port_gbits / 1000;
}

static bool has_all_lanes(void)
{
	struct sim_qp_info qps[BED_QPS];

	return bed_qps(0, qps) == fx_ep_info(a->ep).lanes &&
	       bed_qps(1, qps) == fx_ep_info(a->ep).lanes;
}

void timed_open(struct fx_config config, const struct sim_figures *chosen)
{
	/* A keepalive probe would come by the real clock. */
	bed_set("FI_BRAID_TIMEOUT", LONGEST_TIMEOUT_MS);
	config.buf_size += TIMED_BURST * WORD;
	bed_prepare("roce", config);
	figures = *chosen;
	sim_clock_set(&figures);
	fx_pair_join(&pair);

	/* RDM connects its side lanes at a transfer too large to copy. */
	fx_checked_send(a, config.buf_size);
	BED_AWAIT(has_all_lanes());
	fx_expect_quiet(a);
}
