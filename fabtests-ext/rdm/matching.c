/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which receive an RDM message goes to: tags, sources, probes and cancels. */
#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define SIDES 3
#define MODEL_STEPS 120

static struct fx_side sides[SIDES];
static struct fx_side *const a = &sides[0], *const b = &sides[1];
static struct fx_side *const c = &sides[2];
static const size_t kinds[] = { 0, 100, FX_PREFIXED, FX_MEDIUM, FX_LARGE };

/* a and c send to b, whose directed receives are for a. */
static void open_sides(uint64_t caps)
{
	fx_group_open(sides, SIDES, (struct fx_config){ .caps = caps });
	a->peer_addr = c->peer_addr = 1;
	b->peer_addr = 0;
}

static void send_word(struct fx_side *side, uint64_t tag, uint64_t seed)
{
	fx_tsend(side, 0, WORD, tag, seed);
	fx_find_tx(side, 0);
}

static void post_word(size_t slot, uint64_t tag, uint64_t ignore, bool directed)
{
	fx_post_trecv(b, (struct fx_tagged){ .at = slot * WORD,
					     .len = WORD,
					     .tag = tag,
					     .ignore = ignore,
					     .directed = directed });
}

static uint64_t expect_word(size_t slot, uint64_t seed)
{
	return fx_find_rx(b, slot * WORD, WORD, seed).tag;
}

static void every_tag_bit_counts(void)
{
	open_sides(0);
	for (size_t bit = 0; bit < 64; bit++)
		post_word(bit, 1ULL << bit, 0, false);
	post_word(64, 0, 0, false);
	fx_recv(b, 65 * WORD, WORD);

	send_word(a, 0, 64);
	for (size_t bit = 64; bit--;)
		send_word(a, 1ULL << bit, bit);
	for (size_t bit = 0; bit <= 64; bit++)
		CHECK_EQ(expect_word(bit, bit), bit < 64 ? 1ULL << bit : 0);

	/* No wildcard takes an untagged message, and the reverse. */
	send_word(a, 0, 66);
	post_word(66, 0, FX_ANY_TAG, false);
	post_word(67, 0, FX_ANY_TAG, false);
	fx_send(a, 0, WORD, 65);
	fx_find_tx(a, 0);
	send_word(a, FX_ANY_TAG, 67);
	for (size_t slot = 65; slot <= 67; slot++)
		expect_word(slot, slot);
	fx_group_close(sides, SIDES);
}

static void receives_match_in_posting_order(void)
{
	open_sides(FI_DIRECTED_RECV);
	post_word(0, 0x15, 0, false);
	post_word(1, 0x10, 0x0f, false);
	post_word(2, 0x15, 0, true);
	post_word(3, 0xff, FX_ANY_TAG, true);
	post_word(4, 0x15, 0, false);
	post_word(5, 0x15, 0, true);
	for (size_t slot = 0; slot < 6; slot++)
		send_word(a, 0x15, slot);
	for (size_t slot = 0; slot < 6; slot++)
		CHECK_EQ(expect_word(slot, slot), 0x15);
	fx_group_close(sides, SIDES);
}

static void directed_receives_wait_for_their_sender(void)
{
	open_sides(FI_DIRECTED_RECV);
	post_word(0, 7, 0, true);
	FX_POST(b, fi_recv(b->ep, b->buf + WORD, WORD, NULL, 0, b->buf + WORD));
	fx_send(c, WORD, WORD, 21);
	send_word(c, 7, 20);
	fx_find_tx(c, WORD);
	fx_await_arrival(b, 7);

	send_word(a, 7, 0);
	fx_send(a, 0, WORD, 1);
	fx_find_tx(a, 0);
	expect_word(0, 0);
	expect_word(1, 1);

	b->peer_addr = 2;
	post_word(0, 7, 0, true);
	fx_recv(b, WORD, WORD);
	expect_word(0, 20);
	expect_word(1, 21);
	fx_group_close(sides, SIDES);
}

static void source_is_ignored_unless_asked_for(void)
{
	open_sides(0);
	post_word(0, 7, 0, true);
	send_word(c, 7, 1);
	expect_word(0, 1);
	fx_group_close(sides, SIDES);
}

/* The standard's two queues, searched from the front. */
struct item {
	bool is_receive, waiting;
	uint64_t tag, ignore;
	fi_addr_t source;
};

static bool fits(const struct item *receive, const struct item *message)
{
	return !((receive->tag ^ message->tag) & ~receive->ignore) &&
	       (receive->source == FI_ADDR_UNSPEC ||
		receive->source == message->source);
}

static struct item post_random(size_t step, uint64_t bits)
{
	static const uint64_t masks[] = { 0, 0, 1, FX_ANY_TAG };
	struct item item = { .is_receive = bits & 1,
			     .waiting = true,
			     .tag = bits >> 1 & 3,
			     .source = bits & 8 ? 0 : 2 };

	if (item.is_receive) {
		item.ignore = masks[bits >> 4 & 3];
		if (bits & 64)
			item.source = FI_ADDR_UNSPEC;
		b->peer_addr = item.source;
		post_word(step, item.tag, item.ignore, true);
		return item;
	}
	/* Delivery fixes the order in which the two senders arrive. */
	fx_fill(sides[item.source].buf, WORD, step);
	fx_post_tsend(&sides[item.source],
		      (struct fx_tagged){ .len = WORD,
					  .tag = item.tag,
					  .flags = FI_DELIVERY_COMPLETE });
	fx_find_tx(&sides[item.source], 0);
	return item;
}

static void random_posts_agree_with_a_model(void)
{
	uint64_t state = fx_env_number("BRAID_SEED", 1);
	struct item items[MODEL_STEPS];
	size_t matches = 0;

	fx_need_braid();
	open_sides(FI_DIRECTED_RECV);
	for (size_t now = 0; now < MODEL_STEPS; now++) {
		items[now] = post_random(now, fx_random(&state));
		for (size_t old = 0; old < now && items[now].waiting; old++) {
			size_t rx = items[now].is_receive ? now : old;
			size_t tx = now + old - rx;

			if (!items[old].waiting ||
			    items[old].is_receive == items[now].is_receive ||
			    !fits(&items[rx], &items[tx]))
				continue;
			CHECK_EQ(expect_word(rx, tx), items[tx].tag);
			items[rx].waiting = items[tx].waiting = false;
			matches++;
		}
	}
	CHECK(matches > MODEL_STEPS / 4);
	fx_group_close(sides, SIDES);
}

static struct fi_cq_err_entry probe(uint64_t tag, uint64_t flags, void *context)
{
	fx_post_trecv(b, (struct fx_tagged){ .tag = tag,
					     .directed = true,
					     .flags = flags,
					     .context = context });
	return fx_find(b, b->rx_cq, context);
}

static void check_absent(uint64_t tag)
{
	struct fi_context2 context;

	CHECK_EQ(probe(tag, FI_PEEK, &context).err, FI_ENOMSG);
}

static void peek_describes_and_leaves(void)
{
	open_sides(FI_DIRECTED_RECV);
	send_word(c, 6, 0);
	fx_await_arrival(b, 6);
	check_absent(6);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		check_absent(5);
		fx_fill(a->buf, kinds[i], i);
		fx_post_tsend(a, (struct fx_tagged){ .len = kinds[i],
						     .tag = 5,
						     .flags = FI_REMOTE_CQ_DATA,
						     .data = 40 + i });
		for (int again = 0; again < 2; again++) {
			struct fi_cq_err_entry entry = fx_await_arrival(b, 5);

			CHECK_EQ(entry.len, kinds[i]);
			CHECK_EQ(entry.tag, 5);
			CHECK_EQ(entry.data, 40 + i);
			CHECK(entry.flags & FI_REMOTE_CQ_DATA);
		}
		fx_trecv(b, 0, FX_LARGE, 5);
		fx_find_rx(b, 0, kinds[i], i);
		fx_find_tx(a, 0);
	}
	fx_group_close(sides, SIDES);
}

static void send_and_claim(size_t at, size_t len, struct fi_context2 *claim)
{
	struct fi_cq_err_entry entry;

	fx_tsend(a, at, len, 5, at + len);
	fx_await_arrival(b, 5);
	entry = probe(5, FI_PEEK | FI_CLAIM, claim);
	CHECK_EQ(entry.err, 0);
	CHECK_EQ(entry.len, len);
	check_absent(5);
}

static void claim_reserves_a_message(void)
{
	struct fi_context2 claims[2];

	open_sides(FI_DIRECTED_RECV);
	CHECK_EQ(probe(5, FI_PEEK | FI_CLAIM, claims).err, FI_ENOMSG);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		for (size_t n = 0; n < 2; n++)
			send_and_claim(n * FX_LARGE, kinds[i], &claims[n]);
		fx_trecv(b, 2 * FX_LARGE, WORD, 5);
		for (size_t n = 2; n--;) {
			fx_post_trecv(
				b, (struct fx_tagged){ .len = FX_LARGE,
						       .tag = 5,
						       .flags = FI_CLAIM,
						       .context = &claims[n] });
			CHECK_EQ(fx_expect_rx(b, &claims[n], kinds[i]).tag, 5);
			CHECK_PAYLOAD(b->buf, kinds[i],
				      n * FX_LARGE + kinds[i]);
			fx_find_tx(a, n * FX_LARGE);
		}
		send_word(a, 5, i);
		fx_find_rx(b, 2 * FX_LARGE, WORD, i);
	}
	fx_group_close(sides, SIDES);
}

static void discard_completes_the_send(void)
{
	struct fi_context2 claim;

	open_sides(FI_DIRECTED_RECV);
	CHECK_EQ(probe(5, FI_PEEK | FI_DISCARD, &claim).err, FI_ENOMSG);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		fx_tsend(a, 0, kinds[i], 5, i);
		fx_await_arrival(b, 5);
		CHECK_EQ(probe(5, FI_PEEK | FI_DISCARD, &claim).err, 0);
		fx_find_tx(a, 0);
		check_absent(5);

		send_and_claim(0, kinds[i], &claim);
		CHECK_EQ(probe(5, FI_CLAIM | FI_DISCARD, &claim).err, 0);
		fx_find_tx(a, 0);
	}
	CHECK_ZERO(b->buf, FX_LARGE);
	post_word(0, 5, 0, false);
	send_word(a, 5, 9);
	expect_word(0, 9);
	fx_group_close(sides, SIDES);
}

static void cancel_slot(size_t slot, uint64_t kind)
{
	struct fi_cq_err_entry entry;

	CHECK_OK(fi_cancel(&b->ep->fid, b->buf + slot * WORD));
	entry = fx_expect(b, b->rx_cq, b->buf + slot * WORD, FI_ECANCELED);
	CHECK_EQ(entry.flags & (FI_MSG | FI_TAGGED | FI_RECV), kind | FI_RECV);
}

static void cancel_takes_one_receive(void)
{
	open_sides(FI_DIRECTED_RECV);
	post_word(0, 5, 0, false);
	post_word(1, 5, 0, true);
	post_word(2, 0, FX_ANY_TAG, false);
	fx_recv(b, 3 * WORD, WORD);
	post_word(4, 5, 0, false);
	cancel_slot(2, FI_TAGGED);
	cancel_slot(0, FI_TAGGED);
	cancel_slot(3, FI_MSG);
	cancel_slot(1, FI_TAGGED);

	fx_send(a, WORD, WORD, 3);
	send_word(a, 5, 4);
	fx_find_tx(a, WORD);
	expect_word(4, 4);
	CHECK_ZERO(b->buf, 4 * WORD);

	/* Too late: whatever it returns, nothing completes twice. */
	fi_cancel(&b->ep->fid, b->buf + 4 * WORD);
	fx_expect_quiet(b);
	fx_group_close(sides, SIDES);
}

static const struct fx_case cases[] = {
	FX_CASE(every_tag_bit_counts),
	FX_CASE(receives_match_in_posting_order),
	FX_CASE(directed_receives_wait_for_their_sender),
	FX_CASE(source_is_ignored_unless_asked_for),
	FX_CASE(random_posts_agree_with_a_model),
	FX_CASE(peek_describes_and_leaves),
	FX_CASE(claim_reserves_a_message),
	FX_CASE(discard_completes_the_send),
	FX_CASE(cancel_takes_one_receive),
};

FX_MAIN(cases)
