/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The senders of RDM messages, and the connections that are made to them. */
#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define RANKS 6
#define LANES 4

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* a knows b, and b knows nobody. */
static void open_with_stranger(uint64_t caps)
{
	const struct fx_config config =
		fx_rdm((struct fx_config){ .caps = caps, .no_desc = true });

	fx_pair_prepare(&pair, &config, &config);
	a->ep = fx_endpoint(a, a->info);
	b->ep = fx_endpoint(b, b->info);
	a->peer_addr = fx_insert(a, b->ep);
}

static fi_addr_t source_of_message(size_t len)
{
	fi_addr_t source;

	fx_recv(b, 0, len);
	fx_send(a, 0, len, len);
	source = fx_expect_from(b);
	CHECK_PAYLOAD(b->buf, len, len);
	fx_find_tx(a, 0);
	return source;
}

static void stranger_is_heard_and_then_known(void)
{
	open_with_stranger(FI_SOURCE | FI_DIRECTED_RECV);
	CHECK_EQ(source_of_message(8), FI_ADDR_NOTAVAIL);
	CHECK_EQ(source_of_message(FX_LARGE), FI_ADDR_NOTAVAIL);
	fx_tsend(a, WORD, WORD, 5, 1);
	fx_find_tx(a, WORD);
	fx_await_arrival(b, 5);

	b->peer_addr = fx_insert(b, a->ep);
	fx_post_trecv(b, (struct fx_tagged){
				 .len = WORD, .tag = 5, .directed = true });
	CHECK_EQ(fx_expect_from(b), b->peer_addr);
	CHECK_PAYLOAD(b->buf, WORD, 1);
	CHECK_EQ(source_of_message(FX_MEDIUM), b->peer_addr);
	fx_checked_send(b, 8);
	CHECK_EQ(fx_ep_info(b->ep).peers, 1);
	fx_rdm_close(&pair);
}

static void source_error_names_the_stranger(void)
{
	const size_t lens[] = { 8, FX_LARGE };
	struct fx_name name, real;

	fx_need_braid();
	open_with_stranger(FI_SOURCE | FI_SOURCE_ERR);
	real = fx_name_of(a->ep);
	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_recv(b, 0, lens[i]);
		fx_send(a, 0, lens[i], i);
		name = fx_expect_stranger(b);
		CHECK_PAYLOAD(b->buf, lens[i], i);
		CHECK_EQ(name.len, real.len);
		CHECK(!memcmp(name.bytes, real.bytes, real.len));
		fx_find_tx(a, 0);
	}
	b->peer_addr = fx_insert_name(b, name.bytes);
	fx_checked_send(b, 8);
	CHECK_EQ(source_of_message(8), b->peer_addr);
	fx_rdm_close(&pair);
}

static void names_are_sockaddrs_with_one_address(void)
{
	union fx_sockaddr found;
	size_t len = sizeof(found);
	struct fx_name name;

	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_SOURCE });
	name = fx_name_of(b->ep);
	CHECK(fx_same_host(name.bytes, b->config.addr));
	CHECK_EQ(fx_insert(a, b->ep), a->peer_addr);
	CHECK_OK(fi_av_lookup(a->av, a->peer_addr, &found, &len));
	CHECK_EQ(len, name.len);
	CHECK(!memcmp(&found, name.bytes, len));
	CHECK_EQ(source_of_message(8), b->peer_addr);

	CHECK_OK(fi_av_remove(b->av, &b->peer_addr, 1, 0));
	CHECK(fi_inject(b->ep, "", 1, b->peer_addr) < 0);
	CHECK_EQ(source_of_message(8), FI_ADDR_NOTAVAIL);
	b->peer_addr = fx_insert(b, a->ep);
	CHECK_EQ(source_of_message(8), b->peer_addr);
	fx_checked_send(b, FX_LARGE);
	fx_rdm_close(&pair);
}

/* The first message of a pair is short and the second a rendezvous. */
static size_t place_of(size_t rank, size_t n, bool sending)
{
	return ((rank * 2 + n) * 2 + sending) * FX_MEDIUM;
}

static void check_rank(struct fx_side *ranks, size_t me)
{
	for (size_t other = 0; other < RANKS; other++)
		for (size_t n = 0; other != me && n < 2; n++) {
			fx_find_rx(&ranks[me], place_of(other, n, false),
				   n ? FX_MEDIUM : WORD,
				   (other * RANKS + me) * 2 + n);
			fx_find_tx(&ranks[me], place_of(other, n, true));
		}
}

static void all_to_all_at_once(void)
{
	static struct fx_side ranks[RANKS];

	fx_group_open(ranks, RANKS,
		      (struct fx_config){ .caps = FI_DIRECTED_RECV });
	for (size_t i = 0; i < (size_t)RANKS * RANKS * 2; i++) {
		size_t me = i / 2 / RANKS, other = i / 2 % RANKS, n = i % 2;

		if (me == other)
			continue;
		ranks[me].peer_addr = other;
		fx_post_trecv(
			&ranks[me],
			(struct fx_tagged){ .at = place_of(other, n, false),
					    .len = FX_MEDIUM,
					    .directed = true });
		fx_tsend(&ranks[me], place_of(other, n, true),
			 n ? FX_MEDIUM : WORD, 0, i);
	}
	for (size_t me = 0; me < RANKS; me++)
		check_rank(ranks, me);
	for (size_t me = 0; me < RANKS; me++)
		fx_await_peers(&ranks[me], RANKS - 1);
	fx_group_close(ranks, RANKS);
}

/* One side gets further ahead in each round before the other begins. */
static void two_calls_cross(void)
{
	const struct fx_config config = fx_rdm((struct fx_config){ 0 });

	fx_need_braid();
	fx_pair_prepare(&pair, &config, &config);
	for (size_t round = 0; round < 12; round++) {
		struct fx_side *first = round % 2 ? a : b, *late = first->peer;
		double since = 0;

		fx_pair_join(&pair);
		fx_recv(a, 0, WORD);
		fx_recv(b, 0, WORD);
		fx_send(first, WORD, WORD, round);
		for (size_t i = 0; i < round / 2; i++) {
			fx_idle(&since, "the head start");
			fx_progress(first);
		}
		fx_send(late, WORD, WORD, ~round);
		fx_find_rx(late, 0, WORD, round);
		fx_find_rx(first, 0, WORD, ~round);
		for (int i = 0; i < 2; i++) {
			fx_find_tx(i ? a : b, WORD);
			fx_await_peers(i ? a : b, 1);
		}
		fx_close_ep(a);
		fx_close_ep(b);
	}
	fx_rdm_close(&pair);
}

static unsigned int lanes_that_carried(void)
{
	unsigned int used = 0;

	for (unsigned int i = 0; i < fx_ep_info(a->ep).lanes; i++)
		used += fx_lane(a->ep, i).bytes || fx_lane(b->ep, i).bytes;
	return used;
}

static void bulk_spreads_over_lanes(void)
{
	double since = 0;

	fx_rdm_open(&pair, (struct fx_config){ .lanes = LANES });
	CHECK_EQ(fx_ep_info(a->ep).peers, 0);
	fx_checked_exchange(a, FX_MEDIUM);
	CHECK_EQ(lanes_that_carried(), 1);
	while (lanes_that_carried() < LANES) {
		fx_checked_send(a, FX_MIB);
		fx_idle(&since, "every lane to carry bytes");
	}
	CHECK_EQ(fx_ep_info(a->ep).peers, 1);
	fx_rdm_close(&pair);
}

static void completed_sends_survive_close(void)
{
	const size_t lens[] = { 0, 8, FX_EAGER };

	fx_rdm_open(&pair, (struct fx_config){ 0 });
	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_tsend(a, 0, lens[i], i, i);
		fx_find_tx(a, 0);
	}
	fx_close(a);
	fx_await_peers(b, 0);
	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_trecv(b, 0, FX_EAGER, i);
		fx_find_rx(b, 0, lens[i], i);
	}
	fx_close(b);
}

/* The receiver makes no call between the send and the end of its sender. */
static void completed_send_survives_close_unseen(void)
{
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_checked_send(a, 1000);
	a->peer = NULL;
	fx_send(a, 0, 1000, 1);
	fx_find_tx(a, 0);
	a->peer = b;
	fx_close(a);
	fx_recv(b, 0, 1000);
	fx_find_rx(b, 0, 1000, 1);
	fx_close(b);
}

/* The sender makes no progress until its peer has gone. */
static void received_sends_survive_the_receivers_close(void)
{
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_checked_send(a, 1000);
	fx_wait_alone(b);
	for (size_t i = 0; i < 3; i++)
		fx_send(a, i * 1000, 1000, i);
	for (size_t i = 0; i < 3; i++) {
		fx_recv(b, 0, 1000);
		fx_find_rx(b, 0, 1000, i);
	}
	fx_close_ep(b);
	for (size_t i = 0; i < 3; i++)
		fx_find_tx(a, i * 1000);
	fx_rdm_close(&pair);
}

static void nobody_listens_and_then_somebody_does(void)
{
	struct fx_name name;

	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA });
	name = fx_name_of(b->ep);
	fx_close_ep(b);
	fx_recv(a, 0, 8);
	fx_send(a, 1, 8, 1);
	fx_send(a, 9, FX_LARGE, 2);
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = 1 });
	CHECK_EQ(fx_find(a, a->tx_cq, a->buf + 1).err, FI_ECONNREFUSED);
	CHECK_EQ(fx_find(a, a->tx_cq, a->buf + 9).err, FI_ECONNREFUSED);
	CHECK_EQ(fx_find(a, a->tx_cq, a->buf).err, FI_ECONNREFUSED);
	fx_expect_quiet(a);

	fx_reopen_as(b, &name);
	fx_checked_send(a, FX_MEDIUM);
	fx_send(b, 0, 8, 3);
	fx_find_rx(a, 0, 8, 3);
	fx_find_tx(b, 0);
	fx_rdm_close(&pair);
}

static void peer_closes_during_a_rendezvous(void)
{
	struct fx_name name;

	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	name = fx_name_of(b->ep);
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	fx_tsend(b, 0, FX_LARGE, 2, 2);
	fx_await_arrival(b, 1);
	fx_await_arrival(a, 2);
	fx_close_ep(b);
	CHECK(fx_find(a, a->tx_cq, a->buf).err);
	fx_await_peers(a, 0);

	/* The offer is withdrawn or fails; it never gives wrong bytes. */
	fx_trecv(a, FX_LARGE, FX_LARGE, 2);
	fi_cancel(&a->ep->fid, a->buf + FX_LARGE);
	CHECK(fx_find(a, a->rx_cq, a->buf + FX_LARGE).err);

	for (struct fi_cq_err_entry entry; fx_poll(b->tx_cq, &entry);)
		CHECK(entry.err);
	fx_reopen_as(b, &name);
	fx_checked_exchange(a, FX_LARGE);
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(stranger_is_heard_and_then_known),
	FX_CASE(source_error_names_the_stranger),
	FX_CASE(names_are_sockaddrs_with_one_address),
	FX_CASE(all_to_all_at_once),
	FX_CASE(two_calls_cross),
	FX_CASE(bulk_spreads_over_lanes),
	FX_CASE(completed_sends_survive_close),
	FX_CASE(completed_send_survives_close_unseen),
	FX_CASE(received_sends_survive_the_receivers_close),
	FX_CASE(nobody_listens_and_then_somebody_does),
	FX_CASE(peer_closes_during_a_rendezvous),
};

FX_MAIN(cases)
