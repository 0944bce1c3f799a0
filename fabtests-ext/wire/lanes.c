/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Bulk transfers between two hosts over a wire that loses packets. */
#include "../common/rdm.h"
#include "../common/remote.h"

#define LANES 3
#define LENGTH FX_MIB
#define LOSSY_ROUNDS 3

static struct fx_remote remote;
static struct fx_side side;

static void open_side(enum fi_ep_type type, const char *timeout)
{
	struct fx_config config = { .caps = FI_RMA,
				    .lanes = LANES,
				    .no_desc = type == FI_EP_RDM };

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_TIMEOUT", timeout, 1));
	if (type == FI_EP_RDM)
		config = fx_rdm(config);
	remote = fx_remote_meet();
	fx_open(&side, &config);
	fx_remote_join(&remote, &side);
}

/* The first host initiates. */
static bool is_source(enum fx_op op)
{
	return remote.first != (op == FX_READ);
}

static void transfer(enum fx_op op, size_t len)
{
	static uint64_t seed;
	const bool receives = op == FX_SEND && !remote.first;

	seed++;
	if (is_source(op))
		fx_fill(side.buf, len, seed);
	if (receives)
		fx_recv(&side, 0, len);
	fx_remote_sync(&remote, &side);
	if (remote.first) {
		fx_post(&side,
			&(struct fx_request){
				.op = op,
				.len = len,
				.flags = op == FX_WRITE ? FI_DELIVERY_COMPLETE
							: 0 });
		fx_expect_tx(&side, side.buf);
	}
	if (receives)
		fx_received(&side, 0, len, seed);
	fx_remote_sync(&remote, &side);
	CHECK_PAYLOAD(side.buf, len, seed);
}

/* The highest number among this host's working RC QPs, which is the newest. */
static uint32_t newest_qp(void)
{
	return fx_sh(
		"rdma resource show qp | awk '/type RC state RTS/ { "
		"for (i = 1; i < NF; i++) if ($i == \"lqpn\") print $(i + 1) "
		"}' | sort -n | tail -n 1");
}

/* True if a transfer moves bytes on every lane, whichever end posts them. */
static bool uses_all_lanes(enum fx_op op)
{
	uint64_t mine[LANES] = { 0 }, theirs[LANES];
	bool all = true;

	for (unsigned int i = 0; i < fx_ep_info(side.ep).lanes; i++)
		mine[i] = fx_lane(side.ep, i).bytes;
	transfer(op, LENGTH);
	for (unsigned int i = 0; i < fx_ep_info(side.ep).lanes; i++)
		mine[i] = fx_lane(side.ep, i).bytes - mine[i];
	fx_remote_swap(&remote, &side, mine, theirs, sizeof(mine));
	for (unsigned int i = 0; i < LANES; i++)
		all &= mine[i] + theirs[i] >= LENGTH / LANES / 4;
	return all;
}

static void await_all_lanes(enum fx_op op)
{
	double since = 0;

	while (!uses_all_lanes(op))
		fx_idle(&since, "every lane to carry its share");
}

static uint32_t bulk_qp(void)
{
	return side.av ? newest_qp() : fx_lane(side.ep, LANES - 1).qp_num;
}

/*
 * The lane's UDP source port is learnt from packets whose transport header
 * names this QP.  The quota lets the start of a stripe through, so the lane
 * fails in the middle of one.
 */
static void drop_packets_to(uint32_t qp_num)
{
	fx_undo("nft delete table ip lane");
	fx_sh("nft 'add table ip lane; add counter ip lane lost; "
	      "add set ip lane ports { type inet_service; flags dynamic; }; "
	      "add chain ip lane in { type filter hook input priority 0; }; "
	      "add rule ip lane in udp dport 4791 @th,104,24 %u "
	      "add @ports { udp sport }; "
	      "add rule ip lane in udp dport 4791 udp sport @ports "
	      "quota over 40 kbytes counter name lost drop'",
	      qp_num);
}

static void lose_lane(enum fi_ep_type type, enum fx_op op)
{
	uint32_t old;

	open_side(type, "2000");
	await_all_lanes(op);
	old = bulk_qp();
	if (!is_source(op))
		drop_packets_to(old);
	transfer(op, LENGTH);
	if (!is_source(op))
		CHECK(fx_sh("nft list counter ip lane lost | "
			    "awk '/packets/ { print $2 }'") > 0);

	await_all_lanes(op);
	if (!is_source(op))
		CHECK(bulk_qp() && bulk_qp() != old);
	CHECK_EQ(fx_ep_info(side.ep).peers, 1);
	fx_expect_quiet(&side);
	fx_remote_sync(&remote, &side);
	fx_close(&side);
}

#define LOSE_LANE(name, type, op)                                              \
	static void lane_lost_##name(void)                                     \
	{                                                                      \
		lose_lane(type, op);                                           \
	}

LOSE_LANE(msg_send, FI_EP_MSG, FX_SEND)
LOSE_LANE(msg_write, FI_EP_MSG, FX_WRITE)
LOSE_LANE(msg_read, FI_EP_MSG, FX_READ)
LOSE_LANE(rdm_send, FI_EP_RDM, FX_SEND)
LOSE_LANE(rdm_write, FI_EP_RDM, FX_WRITE)
LOSE_LANE(rdm_read, FI_EP_RDM, FX_READ)

/* Only RDMA packets suffer, so that the hosts stay in step. */
static void spoil_wire(void)
{
	fx_sh("tc qdisc add dev eth0 root handle 1: prio bands 4");
	fx_undo("tc qdisc delete dev eth0 root");
	fx_sh("tc qdisc add dev eth0 parent 1:4 netem limit 10000 loss 1%% "
	      "delay 1ms reorder 1%%; "
	      "tc filter add dev eth0 parent 1: protocol ip u32 "
	      "match ip protocol 17 0xff match ip dport 4791 0xffff flowid 1:4");
}

static void survive_loss(enum fi_ep_type type)
{
	static const enum fx_op ops[] = { FX_SEND, FX_WRITE, FX_READ };
	static const size_t lens[] = { 8, 5000, FX_MEDIUM, LENGTH };
	unsigned long rounds = fx_env_number("BRAID_ROUNDS", LOSSY_ROUNDS);

	open_side(type, "4000");
	await_all_lanes(FX_WRITE);
	spoil_wire();
	for (size_t i = 0; i < rounds * FX_COUNT(ops) * FX_COUNT(lens); i++)
		transfer(ops[i % FX_COUNT(ops)], lens[i % FX_COUNT(lens)]);
	CHECK(fx_sh("tc -s qdisc show dev eth0 parent 1:4 | "
		    "awk '/dropped/ { print $7 + 0 }'") > 0);
	fx_expect_quiet(&side);
	fx_remote_sync(&remote, &side);
	fx_close(&side);
}

static void lossy_msg(void)
{
	survive_loss(FI_EP_MSG);
}

static void lossy_rdm(void)
{
	survive_loss(FI_EP_RDM);
}

static const struct fx_case cases[] = {
	FX_CASE(lane_lost_msg_send),  FX_CASE(lane_lost_msg_write),
	FX_CASE(lane_lost_msg_read),  FX_CASE(lane_lost_rdm_send),
	FX_CASE(lane_lost_rdm_write), FX_CASE(lane_lost_rdm_read),
	FX_CASE(lossy_msg),	      FX_CASE(lossy_rdm),
};

FX_MAIN(cases)
