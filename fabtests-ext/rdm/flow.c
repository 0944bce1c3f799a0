/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RDM senders that outrun their receivers, and queues of extreme sizes. */
#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define PIECE (4 * FX_KIB)
#define FLOOD 1024
#define SIDES 3

/* Numbered messages from one side to another, each with a place of its own. */
struct stream {
	struct fx_side *from, *to;
	size_t count, len;
	size_t sent, completed, posted, received;
};

static struct fx_side sides[SIDES];
static struct fx_side *const a = &sides[0], *const b = &sides[1];
static struct fx_side *const c = &sides[2];

static void open_sides(struct fx_config config)
{
	fx_need_braid();
	config.buf_size = PIECE * FLOOD * 2;
	fx_group_open(sides, SIDES, config);
	a->peer_addr = c->peer_addr = 1;
	b->peer_addr = 0;
}

static struct stream new_stream(struct fx_side *from, struct fx_side *to,
				size_t count, size_t len)
{
	fx_fill(from->buf, count * len, len);
	return (struct stream){
		.from = from, .to = to, .count = count, .len = len
	};
}

static char *sink(const struct stream *stream)
{
	return stream->to->buf + PIECE * FLOOD;
}

/* These two return whether anything moved. */
static bool pump_sends(struct stream *stream)
{
	const size_t before = stream->sent + stream->completed;
	struct fx_side *side = stream->from;
	struct fi_cq_err_entry entry;

	for (; stream->sent < stream->count; stream->sent++) {
		ssize_t ret = fi_send(side->ep,
				      side->buf + stream->sent * stream->len,
				      stream->len, NULL, side->peer_addr, NULL);

		if (ret == -FI_EAGAIN)
			break;
		CHECK_OK(ret);
	}
	for (; fx_poll(side->tx_cq, &entry); stream->completed++)
		CHECK_OK(-entry.err);
	return stream->sent + stream->completed != before;
}

static bool pump_receives(struct stream *stream)
{
	const size_t before = stream->posted + stream->received;
	struct fi_cq_err_entry entry;

	for (; stream->posted < stream->count; stream->posted++) {
		ssize_t ret =
			fi_recv(stream->to->ep,
				sink(stream) + stream->posted * stream->len,
				stream->len, NULL, FI_ADDR_UNSPEC, NULL);

		if (ret == -FI_EAGAIN)
			break;
		CHECK_OK(ret);
	}
	for (; fx_poll(stream->to->rx_cq, &entry); stream->received++) {
		CHECK_OK(-entry.err);
		CHECK_EQ(entry.len, stream->len);
	}
	return stream->posted + stream->received != before;
}

static void finish(struct stream *streams, size_t count)
{
	double since = 0;

	for (size_t done = 0; done < count;) {
		done = 0;
		for (struct stream *s = streams; s < streams + count; s++) {
			if (pump_receives(s))
				since = 0;
			if (pump_sends(s))
				since = 0;
			done += s->completed >= s->count &&
				s->received >= s->count;
		}
		fx_idle(&since, "the stream to move");
	}
	for (struct stream *s = streams; s < streams + count; s++) {
		CHECK_EQ(s->completed, s->count);
		CHECK_PAYLOAD(sink(s), s->count * s->len, s->len);
	}
}

/* Sends with no receive posted, until no more of them complete. */
static void flood(struct stream *stream)
{
	double since = 0;

	fx_send(stream->from, PIECE * FLOOD, WORD, 1);
	fx_recv(stream->to, PIECE * FLOOD + WORD, WORD);
	fx_find_rx(stream->to, PIECE * FLOOD + WORD, WORD, 1);
	fx_find_tx(stream->from, PIECE * FLOOD);
	do {
		fx_progress(stream->from);
		if (pump_sends(stream))
			since = 0;
	} while (fx_linger(&since));
	CHECK(stream->completed < FLOOD / 2);
}

static void open_limited(const char *limit)
{
	CHECK_OK(setenv("FI_BRAID_UNEXPECTED_SIZE", limit, 1));
	open_sides((struct fx_config){ .queue_size = 64 });
}

static void flood_is_held_back(void)
{
	struct stream stream;

	open_limited("256K");
	stream = new_stream(a, b, FLOOD, PIECE);
	flood(&stream);

	/* Another sender's expected messages still get through. */
	fx_trecv(b, 0, FX_LARGE, 1);
	fx_tsend(c, 0, FX_LARGE, 1, 2);
	fx_find_rx(b, 0, FX_LARGE, 2);
	fx_find_tx(c, 0);

	/* And so do those to the sender that is held back. */
	fx_trecv(a, PIECE * FLOOD, WORD, 1);
	fx_tsend(b, 0, WORD, 1, 3);
	fx_find_rx(a, PIECE * FLOOD, WORD, 3);
	fx_find_tx(b, 0);

	finish(&stream, 1);
	fx_group_close(sides, SIDES);
}

static void floods_both_ways_do_not_deadlock(void)
{
	struct stream streams[2];

	open_limited("0");
	streams[0] = new_stream(a, b, 300, FX_KIB);
	streams[1] = new_stream(b, a, 300, FX_KIB);
	for (double since = 0; fx_linger(&since);)
		for (int i = 0; i < 2; i++)
			if (pump_sends(&streams[i]))
				since = 0;
	finish(streams, 2);
	fx_group_close(sides, SIDES);
}

static void stream_with(struct fx_config config)
{
	static const size_t shapes[][2] = { { 1200, WORD },
					    { 20, FX_MEDIUM },
					    { 3, FX_LARGE } };

	open_sides(config);
	for (size_t i = 0; i < FX_COUNT(shapes); i++) {
		struct stream streams[] = {
			new_stream(a, b, shapes[i][0], shapes[i][1]),
			new_stream(b, a, shapes[i][0] / 3, shapes[i][1]),
		};

		finish(streams, FX_COUNT(streams));
	}
	fx_group_close(sides, SIDES);
}

/* Side b makes no progress, while a's sends to it fill every queue. */
static void idle_peer_delays_no_other_answer(void)
{
	struct fi_cq_err_entry entry;
	struct stream stream;
	double since = 0;

	open_sides((struct fx_config){ .caps = FI_RMA, .own_keys = true });
	fx_trecv(b, 0, WORD, 1);
	fx_tsend(a, 0, WORD, 1, 1);
	fx_find_rx(b, 0, WORD, 1);
	fx_find_tx(a, 0);
	stream = new_stream(a, b, 8 * FLOOD, PIECE / 8);
	do {
		if (pump_sends(&stream))
			since = 0;
	} while (fx_linger(&since));
	CHECK(stream.sent < stream.count);

	CHECK_OK(fi_read(c->ep, c->buf, PIECE, NULL, 0, fx_rma_addr(a, a->buf),
			 fi_mr_key(a->mr), NULL));
	for (since = 0; !fx_poll(c->tx_cq, &entry); fx_idle(&since, "the read"))
		pump_sends(&stream);
	CHECK_OK(-entry.err);
	CHECK(!memcmp(c->buf, a->buf, PIECE));
	finish(&stream, 1);
	fx_group_close(sides, SIDES);
}

static void tiny_cq(void)
{
	stream_with((struct fx_config){ .cq_size = 1, .lanes = 16 });
}

static void tiny_queues(void)
{
	stream_with((struct fx_config){ .queue_size = 1 });
}

static void injects_alone_never_stall(void)
{
	struct stream stream;

	open_sides((struct fx_config){ .queue_size = 64 });
	stream = new_stream(a, b, 1200, WORD);
	for (; stream.sent < stream.count; stream.sent++, stream.completed++)
		FX_POST(a, fi_inject(a->ep, a->buf + stream.sent * WORD, WORD,
				     a->peer_addr));
	finish(&stream, 1);
	fx_group_close(sides, SIDES);
}

/* Offers that nobody takes must not use up what later messages need. */
static void waiting_rendezvous_block_nothing(void)
{
	const size_t count = 100;

	open_sides((struct fx_config){ 0 });
	for (size_t i = 0; i < count; i++)
		fx_tsend(a, i * FX_MEDIUM, FX_MEDIUM, i, i);
	for (size_t i = count; i--;) {
		fx_trecv(b, 0, FX_MEDIUM, i);
		fx_find_rx(b, 0, FX_MEDIUM, i);
		fx_find_tx(a, i * FX_MEDIUM);
	}
	fx_group_close(sides, SIDES);
}

static const struct fx_case cases[] = {
	FX_CASE(flood_is_held_back),
	FX_CASE(floods_both_ways_do_not_deadlock),
	FX_CASE(idle_peer_delays_no_other_answer),
	FX_CASE(tiny_cq),
	FX_CASE(tiny_queues),
	FX_CASE(injects_alone_never_stall),
	FX_CASE(waiting_rendezvous_block_nothing),
};

FX_MAIN(cases)
