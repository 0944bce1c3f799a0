/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two players of the model test. */
#include "play.h"

#include <pthread.h>
#include <unistd.h>

#include "../common/rdm.h"

static struct player players[2];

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

	if (player->plan.rdm)
		fx_find_tx(&player->side, request->at);
	else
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

/* A message is known by its receive, and a write by its CQ data. */
static size_t receive_step(struct player *player)
{
	struct fx_side *side = &player->side;
	struct fi_cq_err_entry entry = fx_next(side, side->rx_cq);
	size_t index =
		entry.flags & FI_REMOTE_WRITE
			? entry.data % PLAN_STEPS
			: (size_t)((char *)entry.op_context - side->buf) /
				  PLAN_LARGEST;
	const struct fx_request *request;

	if (entry.err)
		FAIL("seed %lu, round %lu: a receive has failed: %s",
		     player->seed, player->round,
		     fx_error_text(side->rx_cq, &entry));
	CHECK(index < PLAN_STEPS);
	request = &player->plan.steps[index].request;
	if (entry.flags & FI_REMOTE_WRITE
		    ? request->op != FX_WRITE
		    : request->op != FX_SEND || entry.len != request->len)
		broken(player, index, "another operation's completion");
	if ((entry.flags ^ request->flags) & FI_REMOTE_CQ_DATA ||
	    (entry.flags & FI_REMOTE_CQ_DATA && entry.data != request->data))
		broken(player, index, "wrong remote CQ data");
	return index;
}

/* Returns a bit for each step that has a completion at the target. */
static uint32_t post_receives(struct player *player)
{
	uint32_t due = 0;

	for (size_t i = 0; i < PLAN_STEPS; i++) {
		const struct plan_step *step = &player->plan.steps[i];

		if (!plan_is_heard(step))
			continue;
		due |= 1U << i;
		if (step->request.op == FX_SEND || !player->plan.rdm)
			fx_post(&player->side,
				&(struct fx_request){
					.op = FX_RECV,
					.at = step->request.at,
					.len = PLAN_LARGEST,
					.iovs = step->receive_iovs });
	}
	return due;
}

/* RDM's completions have no order, and so vouch for no other message. */
static void serve_round(struct player *player)
{
	const struct plan *plan = &player->plan;
	uint32_t due = post_receives(player);
	size_t checked = 0;

	fx_remote_sync(&player->remote, &player->side);
	while (due) {
		size_t i = receive_step(player);

		if (!(due >> i & 1))
			broken(player, i, "a second completion");
		due &= ~(1U << i);
		if (!plan->rdm && due & ((1U << i) - 1))
			broken(player, i, "completed out of order");
		check_placed(player, i);
		for (size_t j = i; j-- > checked;)
			if (!plan->rdm || plan->steps[j].request.op != FX_SEND)
				check_placed(player, j);
		checked = i >= checked ? i + 1 : checked;
	}
	if (memcmp(player->side.buf, plan->region, PLAN_REGION) != 0)
		broken(player, PLAN_STEPS - 1, "stray bytes in the region");
}

static bool agrees_to_go_on(struct player *player)
{
	const struct game *game = player->game;
	bool mine = player->round < fx_env_number("BRAID_ROUNDS", 8) ||
		    (game->goes_on && game->goes_on()),
	     theirs;

	fx_remote_swap(&player->remote, &player->side, &mine, &theirs,
		       sizeof(mine));
	return player->remote.first ? mine : theirs;
}

static void open_side(struct player *player)
{
	struct fx_config config = { .caps = fx_is_braid() ? FI_FENCE : 0,
				    .order = PLAN_ORDER,
				    .lanes = player->game->lanes,
				    .buf_size = PLAN_REGION };

	if (player->game->type == FI_EP_RDM) {
		config.caps |= FI_RMA;
		config.order = PLAN_RDM_ORDER;
		config = fx_rdm(config);
	}
	fx_open(&player->side, &config);
	fx_remote_join(&player->remote, &player->side);
	if (player->game->type != FI_EP_RDM)
		return;
	fx_remote_exchange(&player->remote, &player->side, 1);
	memset(player->side.buf, 0, PLAN_REGION);
}

static void *play(void *argument)
{
	struct player *player = argument;
	const struct game *game = player->game;

	player->seed = fx_env_number("BRAID_SEED", 1);
	player->plan.state = player->seed << 8 | game->lanes;
	player->plan.rdm = game->type == FI_EP_RDM;
	open_side(player);
	if (game->joined)
		game->joined(player);

	for (; agrees_to_go_on(player); player->round++) {
		plan_next_round(&player->plan, player->side.info);
		if (player->remote.first)
			initiate_round(player);
		else
			serve_round(player);
	}
	if (game->played)
		game->played(player);
	fx_remote_sync(&player->remote, &player->side);
	fx_close(&player->side);
	close(player->remote.fd);
	return NULL;
}

void play_prepare(void)
{
	char value[16];

	snprintf(value, sizeof(value), "%d", PLAN_STRIPE_MIN);
	CHECK_OK(setenv("FI_BRAID_STRIPE_MIN", value, 1));
}

void play_in_threads(const struct game *game)
{
	pthread_t target;
	int fds[2];

	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	for (int i = 0; i < 2; i++) {
		players[i].remote = (struct fx_remote){ fds[i], i == 0 };
		players[i].game = game;
	}
	CHECK_OK(pthread_create(&target, NULL, play, &players[1]));
	play(&players[0]);
	CHECK_OK(pthread_join(target, NULL));
}

void play_on_wire(const struct game *game)
{
	players->remote = fx_remote_meet();
	players->game = game;
	play(players);
}
