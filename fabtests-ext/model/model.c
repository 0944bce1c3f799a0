/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The model test on healthy connections, some with a slow lane.  BRAID_SEED and
 * BRAID_ROUNDS choose what is played.
 */
#include "../common/inspect.h"
#include "crowd.h"

/* Where the last lane is delayed. */
static const char *slow_netdev;

/* Packets that a filter gives to 1:4 are late. */
static void add_slow_band(const char *netdev)
{
	fx_sh("tc qdisc add dev %s root handle 1: prio bands 4", netdev);
	fx_undo("tc qdisc delete dev %s root", netdev);
	fx_sh("tc qdisc add dev %s parent 1:4 netem delay 30ms limit 10000",
	      netdev);
}

/* A RoCE v2 packet names its destination QP in the word at byte 32. */
static void delay_roce_lane(struct player *player)
{
	uint32_t own = fx_lane(player->side.ep, player->game->lanes - 1).qp_num,
		 peers;

	fx_remote_swap(&player->remote, &player->side, &own, &peers,
		       sizeof(own));
	add_slow_band(slow_netdev);
	fx_sh("tc filter add dev %s parent 1: protocol ip u32 "
	      "match ip protocol 17 0xff match ip dport 4791 0xffff "
	      "match u32 %#x 0xffffff at 32 flowid 1:4",
	      slow_netdev, peers);
}

/* Only what the lane's caller sends is delayed. */
static void delay_tcp_lane(const struct player *player)
{
	long port = fx_lane_tcp_port(player->side.ep, player->game->lanes - 1);

	add_slow_band(slow_netdev);
	fx_sh("tc filter add dev %s parent 1: protocol ip u32 "
	      "match ip protocol 6 0xff match ip sport %ld 0xffff flowid 1:4",
	      slow_netdev, port);
}

static void delay_last_lane(struct player *player)
{
	if (!fx_on_iwarp())
		delay_roce_lane(player);
	else if (player->remote.first)
		delay_tcp_lane(player);
}

static void check_lane_was_delayed(struct player *player)
{
	if (!player->remote.first)
		return;
	CHECK(fx_sh("tc -s qdisc show dev %s parent 1:4 | "
		    "awk '/Sent/ { print $2 }'",
		    slow_netdev) > PLAN_STRIPE_MIN);
}

/* On a wire, or else on siw, whose packets cross lo. */
static void play_delayed(size_t lanes)
{
	const struct game game = { .lanes = lanes,
				   .joined = delay_last_lane,
				   .played = check_lane_was_delayed };

	play_prepare();
	slow_netdev = fx_on_iwarp() ? "lo" : "eth0";
	if (fx_on_iwarp())
		play_in_threads(&game);
	else
		play_on_wire(&game);
}

static void play_plain(enum fi_ep_type type, size_t lanes)
{
	play_prepare();
	play_in_threads(&(struct game){ .type = type, .lanes = lanes });
}

static void rdm_lanes_1(void)
{
	play_plain(FI_EP_RDM, 1);
}

static void rdm_lanes_4(void)
{
	play_plain(FI_EP_RDM, 4);
}

static void lanes_1(void)
{
	play_plain(FI_EP_MSG, 1);
}

static void lanes_2(void)
{
	play_plain(FI_EP_MSG, 2);
}

static void lanes_4(void)
{
	play_plain(FI_EP_MSG, 4);
}

static void lanes_16(void)
{
	play_plain(FI_EP_MSG, 16);
}

static void delayed_2(void)
{
	play_delayed(2);
}

static void delayed_4(void)
{
	play_delayed(4);
}

static void rdm_crowded(void)
{
	fx_need_braid();
	play_prepare();
	crowd_prepare();
	play_in_threads(&(struct game){ FI_EP_RDM, 2, crowd_gather,
					crowd_needs_more_parking,
					crowd_disperse });
}

static const struct fx_case cases[] = {
	FX_CASE(rdm_crowded), FX_CASE(lanes_1),	    FX_CASE(lanes_2),
	FX_CASE(lanes_4),     FX_CASE(lanes_16),    FX_CASE(delayed_2),
	FX_CASE(delayed_4),   FX_CASE(rdm_lanes_1), FX_CASE(rdm_lanes_4),
};

FX_MAIN(cases)
