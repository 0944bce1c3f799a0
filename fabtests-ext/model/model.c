/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Plays seeded random plans on a MSG connection and checks every byte and every
 * ordering promise.  BRAID_SEED and BRAID_ROUNDS choose what is played.
 */
#include <pthread.h>
#include <unistd.h>

#include "../common/inspect.h"
#include "../common/remote.h"
#include "plan.h"

struct player {
	struct fx_remote remote;
	size_t lanes;
	const char *slow_netdev; /* if set, the last lane is delayed there */
	struct fx_side side;
	unsigned long seed, round;
	struct plan plan;
};

static _Noreturn void broken(const struct player *player, size_t index,
			     const char *promise)
{
	const struct fx_request *request = &player->plan.steps[index].request;

	FAIL("seed %lu, round %lu, step %zu (op %d, %zu bytes at %zu, flags %#llx): %s",
	     player->seed, player->round, index, request->op, request->len,
	     request->peer_at, (unsigned long long)request->flags, promise);
}

static void complete_step(struct player *player, size_t index)
{
	const struct fx_request *request = &player->plan.steps[index].request;
	char *place = player->side.buf + request->at;

	fx_expect_tx(&player->side, place);
	if (request->op == FX_READ &&
	    memcmp(place, player->plan.fetched + request->at, request->len) !=
		    0)
		broken(player, index, "the read returned other bytes");
	/* The buffer is ours again. */
	memset(place, 0xee, request->len);
}

static void initiate_round(struct player *player)
{
	struct fx_side *side = &player->side;
	size_t completed = 0;

	/* Filled first, so that the operations go out close together. */
	for (size_t i = 0; i < PLAN_STEPS; i++) {
		const struct plan_step *step = &player->plan.steps[i];

		if (step->request.op != FX_READ)
			fx_fill(side->buf + step->request.at, step->request.len,
				step->seed);
	}
	fx_remote_sync(&player->remote, side);

	for (size_t i = 0; i < PLAN_STEPS; i++) {
		struct fx_request request = player->plan.steps[i].request;

		if ((request.flags & FI_FENCE) && !side->config.caps) {
			while (completed < i)
				complete_step(player, completed++);
			request.flags &= ~FI_FENCE;
		}
		fx_post(side, &request);
		if (request.flags & FI_INJECT)
			memset(side->buf + request.at, 0xee, request.len);
	}
	while (completed < PLAN_STEPS)
		complete_step(player, completed++);
}

/* Backwards, since the last bytes are the likeliest to be still on their way.
 */
static void check_placed(const struct player *player, size_t index)
{
	const struct plan *plan = &player->plan;
	const struct fx_request *request = &plan->steps[index].request;

	if (request->op == FX_READ)
		return;
	for (size_t at = request->peer_at + request->len;
	     at-- > request->peer_at;)
		if (plan->writer[at] == index &&
		    player->side.buf[at] != plan->region[at])
			broken(player, index,
			       "not in place at its own or a later completion");
}

static void receive_step(struct player *player, size_t index)
{
	const struct fx_request *request = &player->plan.steps[index].request;
	struct fx_side *side = &player->side;
	struct fi_cq_err_entry entry;

	if (request->op == FX_SEND) {
		entry = fx_expect_rx(side, side->buf + request->at,
				     request->len);
	} else {
		entry = fx_next(side, side->rx_cq);
		if (entry.err || !(entry.flags & FI_REMOTE_WRITE))
			broken(player, index, "no completion for the write");
	}
	if ((entry.flags ^ request->flags) & FI_REMOTE_CQ_DATA ||
	    (entry.flags & FI_REMOTE_CQ_DATA && entry.data != request->data))
		broken(player, index, "wrong remote CQ data");
}

static void serve_round(struct player *player)
{
	const struct plan_step *steps = player->plan.steps;
	struct fx_side *side = &player->side;
	size_t checked = 0;

	for (size_t i = 0; i < PLAN_STEPS; i++)
		if (plan_takes_receive(&steps[i]))
			fx_post(side, &(struct fx_request){
					      .op = FX_RECV,
					      .at = steps[i].request.at,
					      .len = PLAN_LARGEST,
					      .iovs = steps[i].receive_iovs });
	fx_remote_sync(&player->remote, side);

	for (size_t i = 0; i < PLAN_STEPS; i++) {
		if (!plan_takes_receive(&steps[i]))
			continue;
		receive_step(player, i);
		for (size_t j = i + 1; j-- > checked;)
			check_placed(player, j);
		checked = i + 1;
	}
	if (memcmp(side->buf, player->plan.region, PLAN_REGION) != 0)
		broken(player, PLAN_STEPS - 1, "stray bytes in the region");
}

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
	uint32_t own = fx_lane(player->side.ep, player->lanes - 1).qp_num,
		 peers;

	fx_remote_swap(&player->remote, &player->side, &own, &peers,
		       sizeof(own));
	add_slow_band(player->slow_netdev);
	fx_sh("tc filter add dev %s parent 1: protocol ip u32 "
	      "match ip protocol 17 0xff match ip dport 4791 0xffff "
	      "match u32 %#x 0xffffff at 32 flowid 1:4",
	      player->slow_netdev, peers);
}

/* Only what the lane's caller sends is delayed. */
static void delay_tcp_lane(const struct player *player)
{
	long port = fx_lane_tcp_port(player->side.ep, player->lanes - 1);

	add_slow_band(player->slow_netdev);
	fx_sh("tc filter add dev %s parent 1: protocol ip u32 "
	      "match ip protocol 6 0xff match ip sport %ld 0xffff flowid 1:4",
	      player->slow_netdev, port);
}

static void delay_last_lane(struct player *player)
{
	if (fx_is_iwarp(player->side.info))
		delay_tcp_lane(player);
	else
		delay_roce_lane(player);
}

static void check_lane_was_delayed(const struct player *player)
{
	CHECK(fx_sh("tc -s qdisc show dev %s parent 1:4 | "
		    "awk '/Sent/ { print $2 }'",
		    player->slow_netdev) > PLAN_STRIPE_MIN);
}

static void *play(void *argument)
{
	struct player *player = argument;
	struct fx_side *side = &player->side;
	unsigned long rounds = fx_env_number("BRAID_ROUNDS", 8);

	player->seed = fx_env_number("BRAID_SEED", 1);
	player->plan.state = player->seed << 8 | player->lanes;
	fx_open(side, &(struct fx_config){ .caps = fx_is_braid() ? FI_FENCE : 0,
					   .order = PLAN_ORDER,
					   .lanes = player->lanes,
					   .buf_size = PLAN_REGION });
	fx_remote_join(&player->remote, side);
	if (player->slow_netdev)
		delay_last_lane(player);

	for (; player->round < rounds; player->round++) {
		plan_next_round(&player->plan, side->info);
		if (player->remote.first)
			initiate_round(player);
		else
			serve_round(player);
		fx_remote_sync(&player->remote, side);
	}
	if (player->slow_netdev && player->remote.first)
		check_lane_was_delayed(player);
	fx_close(side);
	close(player->remote.fd);
	return NULL;
}

static struct player players[2];

static void lower_stripe_threshold(void)
{
	char value[16];

	snprintf(value, sizeof(value), "%d", PLAN_STRIPE_MIN);
	CHECK_OK(setenv("FI_BRAID_STRIPE_MIN", value, 1));
}

static void play_in_threads(size_t lanes)
{
	pthread_t target;
	int fds[2];

	lower_stripe_threshold();
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	for (int i = 0; i < 2; i++) {
		players[i].remote = (struct fx_remote){ fds[i], i == 0 };
		players[i].lanes = lanes;
	}
	CHECK_OK(pthread_create(&target, NULL, play, &players[1]));
	play(&players[0]);
	CHECK_OK(pthread_join(target, NULL));
}

/* On a wire, or else on siw, whose packets cross lo. */
static void play_delayed(size_t lanes)
{
	lower_stripe_threshold();
	if (fx_on_iwarp()) {
		players->slow_netdev = "lo";
		play_in_threads(lanes);
		return;
	}
	players->remote = fx_remote_meet();
	players->lanes = lanes;
	players->slow_netdev = "eth0";
	play(players);
}

static void lanes_1(void)
{
	play_in_threads(1);
}

static void lanes_2(void)
{
	play_in_threads(2);
}

static void lanes_4(void)
{
	play_in_threads(4);
}

static void lanes_16(void)
{
	play_in_threads(16);
}

static void delayed_2(void)
{
	play_delayed(2);
}

static void delayed_4(void)
{
	play_delayed(4);
}

static const struct fx_case cases[] = {
	FX_CASE(lanes_1),  FX_CASE(lanes_2),   FX_CASE(lanes_4),
	FX_CASE(lanes_16), FX_CASE(delayed_2), FX_CASE(delayed_4),
};

FX_MAIN(cases)
