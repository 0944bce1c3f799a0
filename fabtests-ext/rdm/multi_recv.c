/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One FI_MULTI_RECV buffer that takes many RDM messages. */
#include "../common/rdm.h"

#define MINIMUM 1024
#define MARKER 77

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_pair(void)
{
	const struct fx_config config =
		fx_rdm((struct fx_config){ .caps = FI_MULTI_RECV,
					   .no_desc = true,
					   .buf_size = 2 * FX_MIB });
	size_t minimum = MINIMUM, len = sizeof(minimum);

	fx_pair_open(&pair, &config);
	CHECK_OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &minimum, sizeof(minimum)));
	minimum = 0;
	CHECK_OK(fi_getopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &minimum, &len));
	CHECK_EQ(minimum, MINIMUM);
}

static void post_buffer(size_t at, size_t len)
{
	fx_post(b, &(struct fx_request){ .op = FX_RECV,
					 .at = at,
					 .len = len,
					 .flags = FI_MULTI_RECV });
}

/* A message's CQ data is its number, and its seed. */
static void send_numbered(size_t at, size_t len, uint64_t number)
{
	fx_fill(a->buf + at, len, number);
	FX_POST(a, fi_senddata(a->ep, a->buf + at, len, NULL, number,
			       a->peer_addr, a->buf + at));
}

/*
 * The buffer at this place takes these messages end to end, and is released
 * with the last completion or by one of its own.
 */
static void expect_filled(size_t at, const size_t *lens, size_t count)
{
	struct fi_cq_err_entry entry;
	uint64_t seen = 0;

	do {
		char *place = b->buf + at;

		entry = fx_find(b, b->rx_cq, place);
		CHECK_EQ(entry.err, 0);
		if (!(entry.flags & FI_REMOTE_CQ_DATA))
			continue;
		CHECK(entry.data < count && !(seen >> entry.data & 1));
		seen |= 1ULL << entry.data;
		for (size_t i = 0; i < entry.data; i++)
			place += lens[i];
		CHECK(entry.buf == place);
		CHECK_EQ(entry.len, lens[entry.data]);
		CHECK_PAYLOAD(place, entry.len, entry.data);
	} while (!(entry.flags & FI_MULTI_RECV));
	CHECK_EQ(seen, (1ULL << count) - 1);
}

/* The last message is short, and is placed while a long one is on its way. */
static void fill_buffers(bool early)
{
	static const size_t lens[] = { 8, FX_MEDIUM, 0, 4000, FX_LARGE, 2000 };
	const size_t room =
		8 + FX_MEDIUM + 4000 + FX_LARGE + 2000 + MINIMUM - 1;

	open_pair();
	for (size_t n = 0; !early && n < 2; n++)
		post_buffer(n * FX_MIB, room);
	for (size_t n = 0, at = 0; n < 2; n++)
		for (size_t i = 0; i < FX_COUNT(lens); at += lens[i++] + 1)
			send_numbered(at, lens[i], i);
	FX_POST(a, fi_tinject(a->ep, "", 0, a->peer_addr, MARKER));
	fx_await_arrival(b, MARKER);
	for (size_t n = 0; early && n < 2; n++)
		post_buffer(n * FX_MIB, room);

	for (size_t n = 0; n < 2; n++)
		expect_filled(n * FX_MIB, lens, FX_COUNT(lens));
	for (size_t i = 0; i < 2 * FX_COUNT(lens); i++)
		CHECK_EQ(fx_next(a, a->tx_cq).err, 0);
	fx_checked_send(a, 8);
	fx_rdm_close(&pair);
}

static void posted_first(void)
{
	fill_buffers(false);
}

static void posted_after_the_messages(void)
{
	fill_buffers(true);
}

static void stays_posted_while_the_minimum_is_left(void)
{
	struct fi_cq_err_entry entry;

	open_pair();
	post_buffer(0, MINIMUM + 104);
	send_numbered(0, 104, 0);
	fx_find_tx(a, 0);
	CHECK(!(fx_find_rx(b, 0, 104, 0).flags & FI_MULTI_RECV));
	fx_expect_quiet(b);

	CHECK_OK(fi_cancel(&b->ep->fid, b->buf));
	entry = fx_expect(b, b->rx_cq, b->buf, FI_ECANCELED);
	CHECK(entry.flags & FI_MULTI_RECV);
	fx_checked_send(a, 8);
	fx_rdm_close(&pair);
}

static void overlong_message_is_truncated(void)
{
	const size_t room = 2 * (size_t)MINIMUM;
	struct fi_cq_err_entry entry;

	open_pair();
	post_buffer(0, room);
	send_numbered(0, FX_MEDIUM, 0);
	entry = fx_expect(b, b->rx_cq, b->buf, FI_ETRUNC);
	CHECK_EQ(entry.len, room);
	CHECK_EQ(entry.olen, FX_MEDIUM - room);
	CHECK_PAYLOAD(b->buf, room, 0);
	CHECK_ZERO(b->buf + room, FX_MEDIUM);
	if (!(entry.flags & FI_MULTI_RECV))
		CHECK(fx_expect(b, b->rx_cq, b->buf, 0).flags & FI_MULTI_RECV);
	fx_find_tx(a, 0);
	fx_checked_send(a, 8);
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(posted_first),
	FX_CASE(posted_after_the_messages),
	FX_CASE(stays_posted_while_the_minimum_is_left),
	FX_CASE(overlong_message_is_truncated),
};

FX_MAIN(cases)
