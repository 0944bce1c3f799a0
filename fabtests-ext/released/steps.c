/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include <unistd.h>

#include "../common/rdm.h"
#include "steps.h"

#define WORD sizeof(uint64_t)
#define START 0x01020304fffffff0ULL

/* Wider than any CQ data, so that both ends must agree on its size. */
#define DATA 0x8877665544332211ULL

/* A batch of these messages is twice UNEXPECTED_SIZE. */
#define PIECE (4 * FX_KIB)
#define BATCH 8
#define NOTE_AT (2 * BATCH * PIECE)

static const size_t sizes[] = {
	1, 192, 4097, FX_EAGER, FX_PREFIXED, FX_MEDIUM
};

struct fx_remote remote;
static struct fx_side self;
struct fx_side *const side = &self;

bool active;
bool is_this_build;

/* Both ends count alike, so that no two transfers have the same bytes. */
static uint64_t seed;

void meet(void)
{
	fx_remote_sync(&remote, side);
}

static uint64_t data_for(uint64_t flags)
{
	if (!(flags & FI_REMOTE_CQ_DATA))
		return 0;
	return side->info->domain_attr->cq_data_size < WORD ? (uint32_t)DATA
							    : DATA;
}

static void check_data(struct fi_cq_err_entry entry, uint64_t flags)
{
	CHECK_EQ(entry.flags & FI_REMOTE_CQ_DATA, flags & FI_REMOTE_CQ_DATA);
	if (flags & FI_REMOTE_CQ_DATA)
		CHECK_EQ(entry.data, data_for(flags));
}

static void transmit(enum fx_op op, size_t len, uint64_t flags)
{
	fx_post(side, &(struct fx_request){ .op = op,
					    .len = len,
					    .flags = flags,
					    .data = data_for(flags) });
	fx_expect_tx(side, side->buf);
}

static void message(size_t len, uint64_t flags)
{
	seed++;
	if (!active)
		fx_recv(side, 0, len);
	meet();
	if (active) {
		fx_fill(side->buf, len, seed);
		transmit(FX_SEND, len, flags);
	} else {
		check_data(fx_received(side, 0, len, seed), flags);
	}
	meet();
}

/* The message arrives before its receive is posted. */
static void unexpected(size_t len, uint64_t flags)
{
	seed++;
	if (active) {
		fx_fill(side->buf, len, seed);
		fx_post_tsend(side,
			      (struct fx_tagged){ .len = len,
						  .tag = ~seed,
						  .flags = flags,
						  .data = data_for(flags) });
		fx_find_tx(side, 0);
	} else {
		CHECK_EQ(fx_await_arrival(side, ~seed).len, len);
		fx_trecv(side, 0, len, ~seed);
		check_data(fx_find_rx(side, 0, len, seed), flags);
	}
	meet();
}

static void rma_write(size_t len, uint64_t flags)
{
	const bool announced = flags & FI_REMOTE_CQ_DATA;

	seed++;
	if (!active && announced && side->info->mode & FI_RX_CQ_DATA)
		fx_recv(side, len, WORD);
	meet();
	if (active) {
		fx_fill(side->buf, len, seed);
		transmit(FX_WRITE, len, flags | FI_DELIVERY_COMPLETE);
	} else if (announced) {
		struct fi_cq_err_entry entry = fx_next(side, side->rx_cq);

		CHECK_OK(-entry.err);
		check_data(entry, flags);
		CHECK_PAYLOAD(side->buf, len, seed);
	}
	meet();
	if (!active)
		CHECK_PAYLOAD(side->buf, len, seed);
}

static void rma_read(size_t len, uint64_t flags)
{
	seed++;
	if (!active)
		fx_fill(side->buf, len, seed);
	meet();
	if (active) {
		transmit(FX_READ, len, flags);
		CHECK_PAYLOAD(side->buf, len, seed);
	}
	meet();
}

/* What lane 1 has carried, whichever end posted the work. */
static uint64_t second_lane_bytes(void)
{
	struct fi_braid_lane_stats stats;
	struct fi_braid_ep_ops *ops;
	uint64_t theirs;

	/* fx_lane() would refuse a table that is shorter than today's. */
	CHECK_OK(fi_open_ops(&side->ep->fid, FI_BRAID_EP_OPS_1, 0,
			     (void **)&ops, NULL));
	CHECK_OK(ops->lane_stats(side->ep, 1, &stats));
	fx_remote_swap(&remote, side, &stats.bytes, &theirs, WORD);
	return stats.bytes + theirs;
}

/* An RDM connection adds its lanes while the first large transfers go on. */
static void striped(void (*transfer)(size_t, uint64_t), uint64_t flags)
{
	const uint64_t before = second_lane_bytes();
	double since = 0;

	do {
		transfer(FX_LARGE, flags);
		fx_idle(&since, "a transfer to use lane 1");
	} while (second_lane_bytes() - before < FX_LARGE / 8);
}

static void each_size(void (*transfer)(size_t, uint64_t), uint64_t flags)
{
	for (size_t i = 0; i < FX_COUNT(sizes); i++)
		transfer(sizes[i], flags);
}

static void all_sizes(void (*transfer)(size_t, uint64_t), uint64_t flags)
{
	each_size(transfer, flags);
	striped(transfer, flags);
}

/* Returns the old value of the target's first word. */
static uint64_t fetch(enum fi_op op, uint64_t operand, uint64_t compare)
{
	uint64_t *words = (uint64_t *)side->buf;

	words[0] = operand;
	words[1] = compare;
	if (op == FI_CSWAP)
		FX_POST(side,
			fi_compare_atomic(side->ep, &words[0], 1, side->desc,
					  &words[1], side->desc, &words[2],
					  side->desc, side->peer_addr,
					  side->peer_buf, side->peer_key,
					  FI_UINT64, op, words));
	else
		FX_POST(side,
			fi_fetch_atomic(side->ep, &words[0], 1, side->desc,
					&words[2], side->desc, side->peer_addr,
					side->peer_buf, side->peer_key,
					FI_UINT64, op, words));
	fx_expect_tx(side, words);
	return words[2];
}

static void word_atomics(void)
{
	uint64_t *word = (uint64_t *)side->buf;

	*word = START;
	meet();
	if (active) {
		CHECK_EQ(fetch(FI_SUM, 0x20, 0), START);
		CHECK_EQ(fetch(FI_CSWAP, 5, START), START + 0x20);
		CHECK_EQ(fetch(FI_CSWAP, 7, START + 0x20), START + 0x20);
		CHECK_EQ(fetch(FI_ATOMIC_READ, 0, 0), 7);
	}
	meet();
	if (!active)
		CHECK_EQ(*word, 7);
}

/* No device has this one: a product of vectors of doubles, with no result. */
static void vector_atomic(void)
{
	double *values = (double *)side->buf;
	const int count = 100;

	for (int i = 0; i < count; i++)
		values[i] = active ? 0.5 : i;
	meet();
	if (active) {
		FX_POST(side,
			fi_atomic(side->ep, values, count, side->desc,
				  side->peer_addr, side->peer_buf,
				  side->peer_key, FI_DOUBLE, FI_PROD, values));
		fx_expect_tx(side, values);
		/* Atomics are ordered, so this shows that the product is in. */
		fetch(FI_ATOMIC_READ, 0, 0);
	}
	meet();
	for (int i = 0; i < count && !active; i++)
		CHECK(values[i] == i * 0.5);
}

static void rma(uint64_t write_flags)
{
	all_sizes(rma_write, 0);
	all_sizes(rma_read, 0);
	if (write_flags)
		all_sizes(rma_write, write_flags);
}

void msg_steps(void)
{
	all_sizes(message, 0);
	all_sizes(message, FI_REMOTE_CQ_DATA);
	rma(FI_REMOTE_CQ_DATA);
	word_atomics();
}

/* The release cannot resume, so the end of the connection comes at once. */
void refusal_steps(void)
{
	if (active && remote.first) {
		fx_failed_write(side);
		fx_expect_event(side, FI_SHUTDOWN);
	} else if (!remote.first && !active) {
		fx_expect_event(side, FI_SHUTDOWN);
	}
}

void iwarp_steps(void)
{
	each_size(message, 0);
	message(FX_LARGE, 0);
	rma(0);
}

void dgram_steps(void)
{
	message(1, 0);
	message(FX_KIB, FI_REMOTE_CQ_DATA);
	message(side->info->ep_attr->max_msg_size, 0);
}

void rdm_message_steps(void)
{
	all_sizes(message, 0);
	all_sizes(message, FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE);
	all_sizes(unexpected, 0);
	all_sizes(unexpected, FI_REMOTE_CQ_DATA);
}

void context_steps(void)
{
	each_size(message, 0);
	message(FX_LARGE, 0);
}

void rdm_rma_steps(void)
{
	CHECK_EQ(!(side->info->domain_attr->mr_mode & FI_MR_PROV_KEY),
		 side->config.own_keys);
	rma(FI_REMOTE_CQ_DATA);
	word_atomics();
	vector_atomic();
}

/* A note from the target follows whatever it has said about its memory. */
static void await_note(void)
{
	if (active) {
		fx_recv(side, NOTE_AT, WORD);
		fx_find_rx(side, NOTE_AT, WORD, seed);
	} else {
		fx_send(side, NOTE_AT, WORD, seed);
		fx_find_tx(side, NOTE_AT);
	}
}

static void send_batch(size_t first)
{
	for (size_t i = first; i < first + BATCH && active; i++)
		fx_tsend(side, i * PIECE, PIECE, i, seed + i);
	if (!active)
		fx_await_arrival(side, first + BATCH - 1);
	await_note();
}

/* Takes completions for a moment; none may be of the second batch. */
static size_t count_completed(void)
{
	struct fi_cq_err_entry entry;
	size_t count = 0;

	for (double since = 0; fx_linger(&since);) {
		for (; fx_poll(side->tx_cq, &entry); count++) {
			CHECK_OK(-entry.err);
			CHECK((char *)entry.op_context <
			      side->buf + BATCH * PIECE);
		}
	}
	return count;
}

void pause_steps(void)
{
	size_t completed;

	seed += 2 * BATCH;
	send_batch(0);
	send_batch(BATCH);
	completed = active ? count_completed() : 0;
	meet();
	for (size_t i = 2 * BATCH; i-- && !active;) {
		fx_trecv(side, i * PIECE, PIECE, i);
		fx_find_rx(side, i * PIECE, PIECE, seed + i);
	}
	for (; completed < 2 * BATCH && active; completed++)
		CHECK_OK(-fx_next(side, side->tx_cq).err);

	/* The pause is over: a send completes with no receive posted. */
	await_note();
	if (active) {
		fx_tsend(side, 0, PIECE, 0, seed - 1);
		fx_find_tx(side, 0);
	}
	meet();
	if (!active) {
		fx_trecv(side, 0, PIECE, 0);
		fx_find_rx(side, 0, PIECE, seed - 1);
	}
}

/* The release neither cancels a send nor drops one, so it is delivered. */
void cancel_steps(void)
{
	message(WORD, 0);
	seed++;
	if (active) {
		fx_tsend(side, 0, FX_LARGE, 1, seed);
		CHECK_EQ(fi_cancel(&side->ep->fid, side->buf),
			 is_this_build ? -FI_EOPNOTSUPP : 0);
	}
	meet();
	if (active) {
		fx_find_tx(side, 0);
	} else {
		fx_trecv(side, 0, FX_LARGE, 1);
		fx_find_rx(side, 0, FX_LARGE, seed);
	}
}

/* Many times more than a receiver has buffers or grants, while it computes. */
void flood_steps(void)
{
	const uint64_t count = 3000;

	seed++;
	if (!active)
		usleep(300000);
	for (uint64_t i = 0; i < count; i++) {
		size_t len = i % 3 ? WORD : 192;

		if (active) {
			fx_fill(side->buf, len, seed + i);
			FX_POST(side, fi_tinject(side->ep, side->buf, len,
						 side->peer_addr, seed));
		} else {
			fx_trecv(side, 0, len, seed);
			fx_find_rx(side, 0, len, seed + i);
		}
	}
	meet();
}

/* A send from device memory takes one lane. */
void gpu_msg_steps(void)
{
	each_size(message, 0);
	message(FX_LARGE, FI_REMOTE_CQ_DATA);
	rma(FI_REMOTE_CQ_DATA);
}
