/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RDM transfers that go without a rendezvous, many at a time. */
#include <sys/mman.h>

#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define BATCH 24 /* fewer than an endpoint starts with buffers for */
/* More than the endpoint leaves in its packet buffers. */
#define BACKLOG 100

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_connected(struct fx_config config)
{
	fx_need_braid();
	config.buf_size = BACKLOG * 2 * FX_EAGER;
	fx_rdm_open(&pair, config);
	fx_checked_send(a, WORD);
	fx_expect_quiet(a);
}

/* A send without an answer completes once all before it are at the peer. */
static void land_without_the_peer(void)
{
	a->peer = NULL;
	fx_tsend(a, FX_MIB, WORD, BATCH, BATCH);
	fx_find_tx(a, FX_MIB);
	fx_expect_quiet(a);
	a->peer = b;
}

static void one_ack_answers_many(void)
{
	uint64_t before;

	open_connected((struct fx_config){ 0 });
	before = fx_lane(b->ep, 0).operations;
	a->peer = NULL;
	for (size_t i = 0; i < BATCH; i++) {
		fx_fill(a->buf + i * WORD, WORD, i);
		fx_post_tsend(
			a, (struct fx_tagged){ .at = i * WORD,
					       .len = WORD,
					       .tag = i,
					       .flags = FI_DELIVERY_COMPLETE });
	}
	land_without_the_peer();
	for (size_t i = 0; i < BATCH; i++)
		fx_find_tx(a, i * WORD);
	CHECK(fx_lane(b->ep, 0).operations - before <= BATCH / 8);
	for (size_t i = 0; i <= BATCH; i++) {
		fx_trecv(b, 0, WORD, i);
		fx_find_rx(b, 0, WORD, i);
	}
	fx_rdm_close(&pair);
}

static void denied_write_fails_alone(void)
{
	const size_t denied = 21, outside = BACKLOG * 2 * FX_EAGER;

	open_connected((struct fx_config){ .caps = FI_RMA, .own_keys = true });
	a->peer = NULL;
	for (size_t i = 0; i < BATCH; i++) {
		fx_fill(a->buf + i * WORD, WORD, i);
		fx_post(a,
			&(struct fx_request){
				.op = FX_WRITE,
				.at = i * WORD,
				.len = WORD,
				.peer_at = i == denied ? outside : i * WORD });
	}
	land_without_the_peer();
	for (size_t i = 0; i < BATCH; i++) {
		CHECK_EQ(fx_find(a, a->tx_cq, a->buf + i * WORD).err,
			 i == denied ? FI_EACCES : 0);
		if (i != denied)
			CHECK_PAYLOAD(b->buf + i * WORD, WORD, i);
	}
	fx_rdm_close(&pair);
}

/* The last send stalls, as the others have filled the passive target. */
static void delivered_writes_do_not_wait_for_later_sends(void)
{
	struct fi_cq_err_entry entry;
	bool sent = true;

	open_connected((struct fx_config){ .caps = FI_RMA });
	a->peer = NULL;
	for (uint64_t round = 0; sent; round++) {
		double since = 0;

		fx_fill(a->buf + WORD, 3 * WORD, round);
		for (size_t at = WORD; at <= 3 * WORD; at += WORD)
			fx_post(a, &(struct fx_request){
					   .op = FX_WRITE,
					   .at = at,
					   .len = WORD,
					   .peer_at = at,
					   .flags = FI_DELIVERY_COMPLETE });
		fx_send(a, 0, WORD, 0);
		for (size_t at = WORD; at <= 3 * WORD; at += WORD)
			fx_find_tx(a, at);
		CHECK_PAYLOAD(b->buf + WORD, 3 * WORD, round);
		while (!(sent = fx_poll(a->tx_cq, &entry)) && fx_linger(&since))
			;
	}
	a->peer = b;
	fx_find_tx(a, 0);
	fx_rdm_close(&pair);
}

static size_t long_len(size_t i)
{
	return i % 2 ? 2 * FX_EAGER - i / 2 : FX_EAGER + 1 + i;
}

static void two_packets_need_no_receive(void)
{
	open_connected((struct fx_config){ 0 });
	for (size_t i = 0; i < BACKLOG; i++) {
		fx_tsend(a, 0, long_len(i), i, i);
		fx_find_tx(a, 0);
	}
	memset(a->buf, 0, 2 * FX_EAGER);
	b->peer = NULL;
	for (size_t i = BACKLOG; i--;) {
		CHECK_EQ(fx_await_arrival(b, i).len, long_len(i));
		fx_trecv(b, 0, 2 * FX_EAGER, i);
		fx_find_rx(b, 0, long_len(i), i);
	}
	fx_rdm_close(&pair);
}

static void two_packets_are_truncated_in_either(void)
{
	const size_t rooms[] = { FX_EAGER - 8, FX_EAGER, FX_EAGER + 8 };

	open_connected((struct fx_config){ 0 });
	for (size_t i = 0; i < FX_COUNT(rooms); i++) {
		struct fi_cq_err_entry entry;

		memset(b->buf, 0, FX_PREFIXED);
		fx_trecv(b, 0, rooms[i], i);
		fx_tsend(a, 0, FX_PREFIXED, i, i);
		entry = fx_expect(b, b->rx_cq, b->buf, FI_ETRUNC);
		CHECK_EQ(entry.len, rooms[i]);
		CHECK_EQ(entry.olen, FX_PREFIXED - rooms[i]);
		CHECK(!memcmp(a->buf, b->buf, rooms[i]));
		CHECK_ZERO(b->buf + rooms[i], FX_PREFIXED - rooms[i]);
		fx_find_tx(a, 0);
	}
	fx_rdm_close(&pair);
}

/* The held injects hold up no fence, and then leave with no further call. */
static void paused_injects_keep_their_bytes(void)
{
	uint64_t before;
	size_t len;

	CHECK_OK(setenv("FI_BRAID_UNEXPECTED_SIZE", "0", 1));
	open_connected((struct fx_config){ .caps = FI_FENCE });
	len = a->info->tx_attr->inject_size;
	CHECK(len >= 4 * FX_KIB);
	fx_tsend(a, 0, WORD, BATCH, BATCH);
	fx_find_tx(a, 0);
	fx_await_arrival(b, BATCH);
	fx_checked_send(b, WORD);

	before = fx_lane(a->ep, 0).bytes;
	for (size_t i = 0; i < BATCH; i++) {
		fx_fill(a->buf, len, i);
		CHECK_OK(fi_tinject(a->ep, a->buf, len, a->peer_addr, i));
	}
	memset(a->buf, 0, len);
	CHECK(fx_lane(a->ep, 0).bytes - before < len);
	fx_trecv(b, FX_MIB, 0, BATCH + 1);
	fx_post_tsend(
		a, (struct fx_tagged){ .tag = BATCH + 1, .flags = FI_FENCE });
	fx_find_rx(b, FX_MIB, 0, 0);
	fx_find_tx(a, 0);
	b->peer = NULL;
	for (size_t i = 0; i < BATCH; i++) {
		fx_trecv(b, 0, len, i);
		fx_find_rx(b, 0, len, i);
	}
	fx_rdm_close(&pair);
}

/* A search files the messages that it passes, here as a stranger's. */
static void passed_messages_follow_the_address_vector(void)
{
	struct fx_tagged directed = { .len = WORD,
				      .tag = BACKLOG,
				      .ignore = 1ULL << 50,
				      .directed = true };

	open_connected((struct fx_config){ .caps = FI_DIRECTED_RECV });
	CHECK_OK(fi_av_remove(b->av, &b->peer_addr, 1, 0));
	b->peer_addr = fx_insert(b, b->ep);
	for (size_t i = 0; i < BACKLOG; i++) {
		fx_tsend(a, 0, WORD, i, i);
		fx_find_tx(a, 0);
	}
	fx_await_arrival(b, BACKLOG - 1);
	fx_post_trecv(b, directed);
	CHECK_OK(fi_cancel(&b->ep->fid, b->buf));
	fx_expect(b, b->rx_cq, b->buf, FI_ECANCELED);

	b->peer_addr = fx_insert(b, a->ep);
	while (directed.tag--) {
		fx_post_trecv(b, directed);
		fx_find_rx(b, 0, WORD, directed.tag);
	}
	fx_rdm_close(&pair);
}

/* How many bytes the receiver's lanes read for a send from shared pages. */
static uint64_t pulled_from_shared(size_t len)
{
	void *buf = mmap(NULL, len, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t before = fx_lane(b->ep, 0).bytes;

	CHECK(buf != MAP_FAILED);
	fx_fill(buf, len, len);
	fx_trecv(b, 0, len, 0);
	CHECK_OK(fi_tsend(a->ep, buf, len, NULL, a->peer_addr, 0, a->buf));
	fx_find_rx(b, 0, len, len);
	fx_find_tx(a, 0);
	CHECK_OK(munmap(buf, len));
	return fx_lane(b->ep, 0).bytes - before;
}

static void uncacheable_buffer_is_copied_unless_huge(void)
{
	open_connected((struct fx_config){ .lanes = 1 });
	CHECK(pulled_from_shared(256 * FX_KIB) < FX_KIB);
	CHECK(pulled_from_shared(FX_MIB) >= FX_MIB);
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(one_ack_answers_many),
	FX_CASE(denied_write_fails_alone),
	FX_CASE(delivered_writes_do_not_wait_for_later_sends),
	FX_CASE(two_packets_need_no_receive),
	FX_CASE(two_packets_are_truncated_in_either),
	FX_CASE(paused_injects_keep_their_bytes),
	FX_CASE(passed_messages_follow_the_address_vector),
	FX_CASE(uncacheable_buffer_is_copied_unless_huge),
};

FX_MAIN(cases)
