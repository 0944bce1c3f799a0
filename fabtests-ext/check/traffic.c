/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The steps that check bytes.  Both ends do the same at once: each takes bytes
 * into the lower half of its buffer, and gives them from the upper.
 */
#include "check.h"

#define OUT CHECK_LARGEST
#define BURSTS 8
#define BURST 16
#define SLOT FX_KIB
#define ADDITIONS 32
#define ELEMENTS 16

/* At least one size for each of braid's ways to send. */
static const size_t sizes[] = {
	0,	  1,	       190,	  FX_KIB,   4 * FX_KIB + 1,
	FX_EAGER, FX_PREFIXED, FX_MEDIUM, FX_LARGE, CHECK_LARGEST,
};

static void meet(struct check_end *end)
{
	fx_remote_sync(&end->remote, &end->side);
}

static uint64_t own_seed(const struct check_end *end, size_t number)
{
	return 2 * number + end->remote.first;
}

static uint64_t peer_seed(const struct check_end *end, size_t number)
{
	return own_seed(end, number) ^ 1;
}

void check_connect(struct check_end *end)
{
	fx_remote_exchange(&end->remote, &end->side, 8);
}

/* Several messages are on their way at once, and every other one is injected.
 */
static void send_burst(struct check_end *end, size_t first)
{
	struct fx_side *side = &end->side;

	for (size_t i = 0; i < BURST; i++)
		fx_recv(side, i * SLOT, SLOT);
	meet(end);
	for (size_t i = 0; i < BURST; i += 2) {
		fx_send(side, OUT + i * SLOT, 200 + i,
			own_seed(end, first + i));
		fx_fill(side->buf + OUT + SLOT, 33 + i,
			own_seed(end, first + i + 1));
		FX_POST(side, fi_inject(side->ep, side->buf + OUT + SLOT,
					33 + i, side->peer_addr));
	}
	for (size_t i = 0; i < BURST; i += 2) {
		fx_find_rx(side, i * SLOT, 200 + i, peer_seed(end, first + i));
		fx_find_rx(side, (i + 1) * SLOT, 33 + i,
			   peer_seed(end, first + i + 1));
		fx_find_tx(side, OUT + i * SLOT);
	}
}

void check_sends(struct check_end *end)
{
	size_t most = end->side.info->ep_attr->max_msg_size;

	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		fx_remote_exchange(&end->remote, &end->side,
				   sizes[i] < most ? sizes[i] : most);
		if (sizes[i] >= most)
			break;
	}
	/* Datagrams promise no order. */
	if (end->side.config.type != FI_EP_DGRAM)
		for (size_t i = 1; i <= BURSTS; i++)
			send_burst(end, i * BURST);
}

/* Each message comes before its receive, and passes one with another tag. */
void check_tagged(struct check_end *end)
{
	struct fx_side *side = &end->side;
	const size_t last = CHECK_LARGEST - SLOT;

	fx_trecv(side, last, SLOT, FX_COUNT(sizes));
	for (size_t tag = 0; tag < FX_COUNT(sizes); tag++) {
		size_t len = sizes[tag] < last ? sizes[tag] : last;

		fx_tsend(side, OUT, len, tag, own_seed(end, tag));
		CHECK_EQ(fx_await_arrival(side, tag).len, len);
		fx_trecv(side, 0, len, tag);
		CHECK_EQ(fx_find_rx(side, 0, len, peer_seed(end, tag)).tag,
			 tag);
		fx_find_tx(side, OUT);
		meet(end);
	}
	fx_tsend(side, OUT, SLOT, FX_COUNT(sizes), own_seed(end, SLOT));
	fx_find_rx(side, last, SLOT, peer_seed(end, SLOT));
	fx_find_tx(side, OUT);
}

static void write_across(struct check_end *end, size_t len)
{
	struct fx_side *side = &end->side;

	fx_fill(side->buf + OUT, len, own_seed(end, len));
	fx_post(side, &(struct fx_request){ .op = FX_WRITE,
					    .at = OUT,
					    .len = len,
					    .flags = FI_DELIVERY_COMPLETE });
	fx_expect_tx(side, side->buf + OUT);
	meet(end);
	CHECK_PAYLOAD(side->buf, len, peer_seed(end, len));
	meet(end);
}

/* The sizes grow, so the bytes behind a transfer are still zero. */
static void check_nothing_beyond(struct check_end *end, size_t len)
{
	if (len < CHECK_LARGEST)
		CHECK_ZERO(end->side.buf + len, SLOT);
	meet(end);
}

void check_writes(struct check_end *end)
{
	for (size_t i = 1; i < FX_COUNT(sizes); i++) {
		write_across(end, sizes[i]);
		check_nothing_beyond(end, sizes[i]);
	}
}

void check_reads(struct check_end *end)
{
	struct fx_side *side = &end->side;

	for (size_t i = 1; i < FX_COUNT(sizes); i++) {
		fx_fill(side->buf + OUT, sizes[i], own_seed(end, i));
		meet(end);
		fx_post(side, &(struct fx_request){ .op = FX_READ,
						    .len = sizes[i],
						    .peer_at = OUT });
		fx_expect_tx(side, side->buf);
		CHECK_PAYLOAD(side->buf, sizes[i], peer_seed(end, i));
		check_nothing_beyond(end, sizes[i]);
	}
}

static void carry_cq_data(struct check_end *end, enum fx_op op, size_t len)
{
	struct fx_side *side = &end->side;
	struct fi_cq_err_entry entry;

	if (op == FX_SEND || side->info->mode & FI_RX_CQ_DATA)
		fx_recv(side, 0, len);
	fx_fill(side->buf + OUT, len, own_seed(end, len + op));
	meet(end);
	fx_post(side, &(struct fx_request){ .op = op,
					    .at = OUT,
					    .len = len,
					    .flags = FI_REMOTE_CQ_DATA,
					    .data = own_seed(end, len) });
	entry = fx_next(side, side->rx_cq);
	CHECK_OK(-entry.err);
	CHECK(entry.flags & FI_REMOTE_CQ_DATA);
	CHECK_EQ(entry.data, peer_seed(end, len));
	CHECK_PAYLOAD(side->buf, len, peer_seed(end, len + op));
	fx_expect_tx(side, side->buf + OUT);
	meet(end);
}

void check_cq_data(struct check_end *end)
{
	if (!fx_has_cq_data(end->side.info))
		fx_skip("iWARP has no immediate data");
	carry_cq_data(end, FX_SEND, 64);
	carry_cq_data(end, FX_WRITE, 64);
	carry_cq_data(end, FX_SEND, FX_LARGE);
	carry_cq_data(end, FX_WRITE, FX_LARGE);
}

/* Returns what the peer's first word held before. */
static uint64_t on_word(struct fx_side *side, enum fi_op op, uint64_t operand,
			uint64_t compare)
{
	uint64_t *words = (uint64_t *)(side->buf + OUT);

	words[0] = operand;
	words[1] = compare;
	words[2] = UINT64_MAX;
	if (op == FI_CSWAP)
		FX_POST(side, fi_compare_atomic(
				      side->ep, words, 1, side->desc, words + 1,
				      side->desc, words + 2, side->desc,
				      side->peer_addr, side->peer_buf,
				      side->peer_key, FI_UINT64, op, words));
	else
		FX_POST(side,
			fi_fetch_atomic(side->ep, words, 1, side->desc,
					words + 2, side->desc, side->peer_addr,
					side->peer_buf, side->peer_key,
					FI_UINT64, op, words));
	fx_expect_tx(side, words);
	return words[2];
}

/* No device does this, so the target's software has to. */
static void add_vector(struct check_end *end)
{
	struct fx_side *side = &end->side;
	float *sums = (float *)(side->buf + SLOT);
	float *terms = (float *)(side->buf + OUT), *before = terms + ELEMENTS;

	for (size_t i = 0; i < ELEMENTS; i++) {
		sums[i] = (float)i;
		terms[i] = (float)i + 1;
	}
	meet(end);
	FX_POST(side, fi_fetch_atomic(side->ep, terms, ELEMENTS, side->desc,
				      before, side->desc, side->peer_addr,
				      side->peer_buf + SLOT, side->peer_key,
				      FI_FLOAT, FI_SUM, terms));
	fx_expect_tx(side, terms);
	meet(end);
	for (size_t i = 0; i < ELEMENTS; i++) {
		CHECK_EQ(before[i], i);
		CHECK_EQ(sums[i], 2 * i + 1);
	}
}

/* The term's bytes all differ, so that a wrong byte order shows. */
void check_atomics(struct check_end *end)
{
	const uint64_t term = 0x0102030405060708, sum = ADDITIONS * term;
	struct fx_side *side = &end->side;

	for (uint64_t i = 0; i < ADDITIONS; i++)
		CHECK_EQ(on_word(side, FI_SUM, term, 0), i * term);
	CHECK_EQ(on_word(side, FI_CSWAP, 1, sum + 1), sum);
	CHECK_EQ(on_word(side, FI_CSWAP, term, sum), sum);
	meet(end);
	CHECK_EQ(*(uint64_t *)side->buf, term);
	if (side->config.type == FI_EP_RDM)
		add_vector(end);
}

/* A write with a wrong key stops both queue pairs, and harms nobody else. */
void check_resume(struct check_end *end)
{
	struct fx_side *side = &end->side;
	uint64_t key = side->peer_key;

	if (fx_on_iwarp())
		fx_skip("iWARP's connections do not resume");
	if (getenv("FI_BRAID_RESUME"))
		fx_skip("FI_BRAID_RESUME is set");
	write_across(end, FX_LARGE);
	if (end->remote.first)
		fx_failed_write(side);
	side->peer_key = key;
	meet(end);
	fx_remote_exchange(&end->remote, side, FX_LARGE);
	write_across(end, CHECK_LARGEST);
	CHECK(fx_faults(side->ep).resumes);
}
