/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The limit on an RDM endpoint's connections, and fi_av_remove(). */
#include <unistd.h>

#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define RANKS 8
#define BURST 3

static struct fx_side ranks[RANKS];
static struct fx_side *const hub = ranks;
static size_t rank_count;

/* A limit of NULL leaves the default. */
static void open_ranks(size_t count, const char *limit)
{
	fx_need_braid();
	if (limit)
		CHECK_OK(setenv("FI_BRAID_MAX_CONNECTIONS", limit, 1));
	fx_group_open(ranks, rank_count = count,
		      (struct fx_config){ .caps = FI_DIRECTED_RECV,
					  .buf_size = 4 * FX_MIB });
}

static void close_ranks(void)
{
	for (size_t i = 0; i < rank_count; i++)
		CHECK_EQ(fx_faults(ranks[i].ep).suspensions, 0);
	fx_group_close(ranks, rank_count);
}

static uint64_t peers_of(size_t rank)
{
	return fx_ep_info(ranks[rank].ep).peers;
}

static struct fx_side *aim(size_t from, size_t to)
{
	ranks[from].peer_addr = to;
	return &ranks[from];
}

static void expect_from(size_t rank, size_t from, size_t at, size_t len)
{
	fx_post_trecv(
		aim(rank, from),
		(struct fx_tagged){ .at = at, .len = len, .directed = true });
}

static void pass(size_t from, size_t to, size_t len)
{
	static uint64_t seed;

	fx_trecv(&ranks[to], 0, len, 0);
	fx_tsend(aim(from, to), 0, len, 0, ++seed);
	fx_find_rx(&ranks[to], 0, len, seed);
	fx_find_tx(&ranks[from], 0);
}

static void the_least_used_is_parked(void)
{
	open_ranks(RANKS, "3");
	for (size_t i = 1; i <= 3; i++)
		pass(0, i, WORD);
	CHECK_EQ(fx_faults(hub->ep).parked, 0);
	pass(0, 4, WORD);
	fx_await_peers(&ranks[1], 0);

	/* The oldest that is left stays in use from now on. */
	for (size_t i = 5; i < RANKS; i++) {
		pass(2, 0, WORD);
		pass(0, i, WORD);
		CHECK(peers_of(0) <= 3);
	}
	CHECK_EQ(fx_faults(ranks[2].ep).parked, 0);
	CHECK(fx_faults(hub->ep).parked >= RANKS - 1 - 3);
	close_ranks();
}

/* The messages wait unmatched while the connections that brought them go. */
static void order_outlasts_connections(void)
{
	open_ranks(4, "2");
	for (size_t n = 0; n < BURST; n++) {
		fx_tsend(aim(0, 1), 0, WORD, 0, n);
		fx_find_tx(hub, 0);
		for (double since = 0; fx_faults(ranks[1].ep).parked <= n;
		     fx_idle(&since, "parking")) {
			pass(0, 2, WORD);
			pass(0, 3, WORD);
			fx_progress(hub);
		}
	}
	for (size_t n = 0; n < BURST; n++) {
		expect_from(1, 0, 0, WORD);
		fx_find_rx(&ranks[1], 0, WORD, n);
	}
	pass(1, 0, FX_LARGE);
	close_ranks();
}

static size_t place_of(size_t rank, size_t n, bool sending)
{
	return ((rank * BURST + n) * 2 + sending) * FX_MEDIUM;
}

static void exchange(uint64_t seed)
{
	static const size_t lens[BURST] = { WORD, FX_MEDIUM, FX_PREFIXED };

	for (size_t i = 0; i < (size_t)RANKS * RANKS * BURST; i++) {
		size_t n = i % BURST, me = i / BURST % RANKS;
		size_t to = (me + i / BURST / RANKS) % RANKS;

		if (to == me)
			continue;
		expect_from(to, me, place_of(me, n, false), lens[n]);
		fx_tsend(aim(me, to), place_of(to, n, true), lens[n], 0,
			 seed + i);
		CHECK(peers_of(me) <= 2 && peers_of(to) <= 2);
	}
	for (size_t i = 0; i < (size_t)RANKS * RANKS * BURST; i++) {
		size_t n = i % BURST, me = i / BURST % RANKS;
		size_t to = (me + i / BURST / RANKS) % RANKS;

		if (to == me)
			continue;
		fx_find_rx(&ranks[to], place_of(me, n, false), lens[n],
			   seed + i);
		fx_find_tx(&ranks[me], place_of(to, n, true));
	}
}

static void all_to_all_within_the_limit(void)
{
	open_ranks(RANKS, "2");
	for (uint64_t round = 0; round < fx_env_number("BRAID_ROUNDS", 2);
	     round++)
		exchange(round << 16);
	close_ranks();
}

/* No rendezvous is matched before the last has started. */
static void a_program_that_needs_more_gets_them(void)
{
	open_ranks(6, "2");
	for (size_t i = 1; i < 6; i++)
		fx_tsend(aim(0, i), i * FX_MEDIUM, FX_MEDIUM, 0, i);
	fx_await_peers(hub, 5);
	for (size_t i = 5; i; i--) {
		fx_trecv(&ranks[i], 0, FX_MEDIUM, 0);
		fx_find_rx(&ranks[i], 0, FX_MEDIUM, i);
		fx_find_tx(hub, i * FX_MEDIUM);
	}
	for (double since = 0; peers_of(0) > 2; fx_idle(&since, "parking"))
		fx_progress(hub);
	close_ranks();
}

/* Only the hub makes progress, so its peers do not answer when it asks. */
static void peers_that_compute_hold_nobody_up(void)
{
	open_ranks(4, "2");
	pass(0, 1, WORD);
	pass(0, 2, WORD);
	hub->ring = NULL;
	for (size_t i = 3; i; i--) {
		fx_tsend(aim(0, i), 0, WORD, 0, i);
		fx_find_tx(hub, 0);
	}
	hub->ring = &ranks[1];
	for (size_t i = 3; i; i--) {
		fx_trecv(&ranks[i], 0, WORD, 0);
		fx_find_rx(&ranks[i], 0, WORD, i);
	}
	close_ranks();
}

static void a_computing_target_makes_room(void)
{
	open_ranks(RANKS, "2");
	ranks[RANKS - 1].ring = &ranks[1];
	for (size_t i = 1; i < RANKS; i++) {
		fx_tsend(aim(i, 0), 0, WORD, 0, i);
		fx_find_tx(&ranks[i], 0);
	}
	CHECK(fx_faults(hub->ep).parked >= RANKS - 1 - 2);
	for (size_t i = 1; i < RANKS; i++) {
		expect_from(0, i, 0, WORD);
		fx_find_rx(hub, 0, WORD, i);
	}
	close_ranks();
}

static void remove_rank(size_t rank)
{
	CHECK_OK(fi_av_remove(hub->av, &(fi_addr_t){ rank }, 1, 0));
}

/* The hub has sent to the first, and only heard from the second. */
static void removal_closes_the_connection(void)
{
	open_ranks(4, NULL);
	pass(0, 1, FX_LARGE);
	pass(2, 0, WORD);
	pass(0, 3, WORD);
	remove_rank(1);
	remove_rank(2);
	fx_await_peers(&ranks[1], 0);
	fx_await_peers(&ranks[2], 0);
	CHECK_EQ(peers_of(0), 1);
	CHECK_EQ(fx_insert(hub, ranks[1].ep), 1);
	pass(0, 1, FX_LARGE);
	pass(2, 0, WORD);
	close_ranks();
}

static void removal_lets_transfers_finish(void)
{
	open_ranks(2, NULL);
	fx_tsend(aim(0, 1), 0, FX_LARGE, 0, 1);
	fx_tsend(aim(1, 0), FX_LARGE, FX_LARGE, 0, 2);
	fx_await_arrival(&ranks[1], 0);
	remove_rank(1);
	fx_expect_quiet(hub);
	fx_trecv(&ranks[1], 0, FX_LARGE, 0);
	fx_find_rx(&ranks[1], 0, FX_LARGE, 1);
	fx_find_tx(hub, 0);
	fx_expect_quiet(hub);
	CHECK_EQ(peers_of(0), 1);
	fx_trecv(hub, FX_LARGE, FX_LARGE, 0);
	fx_find_rx(hub, FX_LARGE, FX_LARGE, 2);
	fx_find_tx(&ranks[1], FX_LARGE);
	fx_await_peers(hub, 0);
	close_ranks();
}

/* The peer agrees while the hub computes, and then injects and computes too. */
static void injects_cross_a_parking(void)
{
	open_ranks(2, NULL);
	pass(0, 1, WORD);
	remove_rank(1);
	for (uint64_t n = 0; n < 40; n++) {
		uint64_t got = UINT64_MAX;

		usleep(30000);
		fi_cq_read(ranks[1].tx_cq, NULL, 0);
		for (uint64_t i = 2 * n; i < 2 * n + 2; i++)
			CHECK_OK(fi_tinject(ranks[1].ep, &i, WORD, 0, 0));
		hub->ring = NULL;
		for (uint64_t i = 2 * n; i < 2 * n + 2; i++) {
			CHECK_OK(fi_trecv(hub->ep, &got, WORD, NULL,
					  FI_ADDR_UNSPEC, 0, 0, &got));
			CHECK_OK(fx_find(hub, hub->rx_cq, &got).err);
			CHECK_EQ(got, i);
		}
		CHECK_EQ(fx_insert(hub, ranks[1].ep), 1);
		remove_rank(1);
		fi_cq_read(ranks[1].tx_cq, NULL, 0);
	}
	CHECK(fx_faults(hub->ep).parked);
	close_ranks();
}

static const struct fx_case cases[] = {
	FX_CASE(the_least_used_is_parked),
	FX_CASE(order_outlasts_connections),
	FX_CASE(all_to_all_within_the_limit),
	FX_CASE(a_program_that_needs_more_gets_them),
	FX_CASE(peers_that_compute_hold_nobody_up),
	FX_CASE(a_computing_target_makes_room),
	FX_CASE(removal_closes_the_connection),
	FX_CASE(removal_lets_transfers_finish),
	FX_CASE(injects_cross_a_parking),
};

FX_MAIN(cases)
