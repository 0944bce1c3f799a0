/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of steps, and what each end does before and after one. */
#include "check.h"

#define LANES_SECONDS 5

#define MSG(...)                                                               \
	{                                                                      \
		.type = FI_EP_MSG, __VA_ARGS__                                 \
	}
#define RDM(...)                                                               \
	{                                                                      \
		.type = FI_EP_RDM, __VA_ARGS__                                 \
	}
#define TIMED                                                                  \
	.threading = FI_THREAD_DOMAIN, .order = FI_ORDER_SAW, .caps = FI_RMA

const struct check_step check_steps[] = {
	{ "connect", check_connect, MSG() },
	{ "msg-send", check_sends, MSG() },
	{ "msg-write", check_writes, MSG() },
	{ "msg-read", check_reads, MSG() },
	{ "msg-cq-data", check_cq_data, MSG() },
	{ "msg-atomic", check_atomics, MSG(.caps = FI_ATOMIC) },
	{ "msg-resume", check_resume, MSG() },
	{ "rdm-send", check_sends, RDM() },
	{ "rdm-tagged", check_tagged, RDM() },
	{ "rdm-unregistered", check_sends, RDM(.no_desc = true) },
	{ "rdm-write", check_writes, RDM(.caps = FI_RMA) },
	{ "rdm-read", check_reads, RDM(.caps = FI_RMA) },
	{ "rdm-own-key-write", check_writes,
	  RDM(.caps = FI_RMA, .own_keys = true) },
	{ "rdm-own-key-read", check_reads,
	  RDM(.caps = FI_RMA, .own_keys = true) },
	{ "rdm-cq-data", check_cq_data, RDM(.caps = FI_RMA) },
	{ "rdm-atomic", check_atomics, RDM(.caps = FI_RMA | FI_ATOMIC) },
	{ "rdm-resume", check_resume, RDM(.caps = FI_RMA) },
	{ "dgram-send", check_sends, { .type = FI_EP_DGRAM } },
	{ "speed-msg", check_speed, MSG(TIMED) },
	{ "speed-msg-verbs", check_speed, MSG(TIMED, .provider = "verbs") },
	{ "speed-rdm", check_speed, RDM(TIMED) },
	{ "speed-rdm-verbs", check_speed,
	  RDM(TIMED, .provider = "verbs;ofi_rxm") },
};

const size_t check_step_count = FX_COUNT(check_steps);

/* Returns the provider's version, or 0 if it does not offer this. */
static uint32_t offered_by(const struct fx_config *config)
{
	struct fi_info *hints = fx_hints(config), *info = NULL;
	uint32_t version = 0;

	if (!fi_getinfo(FX_API, fx_env("BRAID_ADDR"), NULL, FI_SOURCE, hints,
			&info))
		version = info->fabric_attr->prov_version;
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return version;
}

/* Every device owes braid's other steps. */
static void skip_if_lacking(const struct fx_config *config)
{
	if (config->provider) {
		uint32_t version =
			offered_by(&(struct fx_config){ .provider = "verbs" });

		if (!version)
			fx_skip("libfabric has no verbs provider for this address");
		if (version == FI_BRAID_STAND_IN_VERSION)
			fx_skip("the verbs provider here is braid's stand-in");
	} else if (config->type == FI_EP_DGRAM && !offered_by(config)) {
		fx_skip("the device has no datagrams");
	} else if (config->type == FI_EP_MSG && config->caps & FI_ATOMIC &&
		   !offered_by(config)) {
		fx_skip("the device has no atomics");
	}
}

/*
 * RDM connects its side lanes at the first large transfer, and a fast device
 * would finish a step before they are up.
 */
static void await_lanes(struct check_end *end)
{
	struct fx_side *side = &end->side;
	double deadline = fx_now() + LANES_SECONDS;
	bool mine, theirs;

	do {
		fx_remote_exchange(&end->remote, side, FX_MIB);
		mine = fx_ep_info(side->ep).lanes == 1 ||
		       fx_lane(side->ep, 1).bytes || fx_now() > deadline;
		fx_remote_swap(&end->remote, side, &mine, &theirs,
			       sizeof(mine));
	} while (!mine || !theirs);
	memset(side->buf, 0, 2 * FX_MIB);
	fx_remote_sync(&end->remote, side);
}

static void count_bytes(struct fid_ep *ep, uint64_t bytes[FI_BRAID_MAX_LANES])
{
	for (unsigned int lane = 0; lane < fx_ep_info(ep).lanes; lane++)
		bytes[lane] = fx_lane(ep, lane).bytes;
}

/* braid hides a fault that it survives, but the user should hear of it. */
static void remark(struct check_end *end, const uint64_t *before)
{
	struct fid_ep *ep = end->side.ep;
	struct fi_braid_fault_stats faults = fx_faults(ep);
	struct check_outcome *outcome = end->outcome;
	unsigned int used = 0, lanes = fx_ep_info(ep).lanes;
	int len;

	for (unsigned int lane = 0; lane < lanes; lane++)
		used += fx_lane(ep, lane).bytes > before[lane];
	len = snprintf(outcome->text, sizeof(outcome->text), "%u lane%s", used,
		       used == 1 ? "" : "s");
	if (faults.suspensions || faults.side_lanes_lost)
		snprintf(outcome->text + len, sizeof(outcome->text) - len,
			 "; lanes lost and survived: %llu",
			 (unsigned long long)faults.suspensions +
				 faults.side_lanes_lost);
}

void check_play(const struct check_step *step, struct check_end *end)
{
	struct fx_config config = step->config;
	bool has_lanes = !config.provider && config.type != FI_EP_DGRAM;
	uint64_t before[FI_BRAID_MAX_LANES] = { 0 };

	if (config.type == FI_EP_RDM)
		config = fx_rdm(config);
	config.buf_size = CHECK_BUFFER;
	skip_if_lacking(&config);
	fx_open(&end->side, &config);
	fx_remote_join(&end->remote, &end->side);
	if (has_lanes && config.type == FI_EP_RDM)
		await_lanes(end);
	if (has_lanes)
		count_bytes(end->side.ep, before);
	step->run(end);
	fx_remote_sync(&end->remote, &end->side);
	if (has_lanes)
		remark(end, before);
	fx_remote_sync(&end->remote, &end->side);
	fx_close(&end->side);
}
