/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* When RDM operations complete, what counts them, and shared contexts. */
#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define WAIT_MILLISECONDS 20000

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;
static const size_t kinds[] = { 8, 5000, FX_PREFIXED, FX_MEDIUM, FX_LARGE };

static void open_connected(struct fx_config config)
{
	fx_need_braid();
	fx_rdm_open(&pair, config);
	fx_checked_send(a, WORD);
}

static void send_with(uint64_t flags, size_t len, uint64_t seed)
{
	fx_fill(a->buf, len, seed);
	fx_post_tsend(a, (struct fx_tagged){ .len = len, .flags = flags });
}

static void completed_buffer_may_be_reused(void)
{
	const uint64_t levels[] = { 0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
				    FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };

	open_connected((struct fx_config){ 0 });
	for (size_t n = 0; n < FX_COUNT(levels) * FX_COUNT(kinds); n++) {
		size_t len = kinds[n % FX_COUNT(kinds)];
		uint64_t level = levels[n / FX_COUNT(kinds)];

		fx_trecv(b, 0, len, 0);
		send_with(level, len, n);
		fx_find_tx(a, 0);
		memset(a->buf, 0, len);
		if (level == FI_DELIVERY_COMPLETE)
			CHECK_PAYLOAD(b->buf, len, n);
		fx_find_rx(b, 0, len, n);
	}
	fx_rdm_close(&pair);
}

static void delivery_waits_for_the_peer(void)
{
	open_connected((struct fx_config){ 0 });
	fx_expect_quiet(a);
	a->peer = NULL;
	send_with(FI_DELIVERY_COMPLETE, WORD, 1);
	fx_expect_quiet(a);
	a->peer = b;
	fx_find_tx(a, 0);
	fx_trecv(b, 0, WORD, 0);
	fx_find_rx(b, 0, WORD, 1);
	fx_rdm_close(&pair);
}

static void match_waits_for_a_receive(void)
{
	struct fi_context2 context;

	open_connected((struct fx_config){ 0 });
	for (size_t i = 0; i < 3; i++) {
		send_with(FI_MATCH_COMPLETE, kinds[i], i);
		fx_await_arrival(b, 0);
		fx_expect_quiet(a);
		fx_trecv(b, 0, kinds[i], 0);
		fx_find_tx(a, 0);
		fx_find_rx(b, 0, kinds[i], i);
	}
	send_with(FI_MATCH_COMPLETE, WORD, 9);
	fx_await_arrival(b, 0);
	fx_post_trecv(b, (struct fx_tagged){ .flags = FI_PEEK | FI_DISCARD,
					     .context = &context });
	fx_expect(b, b->rx_cq, &context, 0);
	fx_find_tx(a, 0);
	fx_rdm_close(&pair);
}

static void more_strands_nothing(void)
{
	open_connected((struct fx_config){ 0 });
	for (size_t i = 0; i < 20; i++) {
		struct fx_tagged request = { .at = i * WORD,
					     .len = WORD,
					     .flags = i < 19 ? FI_MORE : 0 };

		fx_fill(a->buf + i * WORD, WORD, i);
		fx_post_trecv(b, request);
		fx_post_tsend(a, request);
	}
	for (size_t i = 0; i < 20; i++) {
		fx_find_rx(b, i * WORD, WORD, i);
		fx_find_tx(a, i * WORD);
	}
	fx_rdm_close(&pair);
}

static void await_count(struct fx_side *side, struct fid_cntr *cntr,
			uint64_t count, uint64_t errors)
{
	double since = 0;

	while (fi_cntr_read(cntr) < count || fi_cntr_readerr(cntr) < errors) {
		fx_progress(side);
		fx_idle(&since, "a counter");
	}
	CHECK_EQ(fi_cntr_read(cntr), count);
	CHECK_EQ(fi_cntr_readerr(cntr), errors);
}

static ssize_t inject_add(void)
{
	return fi_inject_atomic(a->ep, &(uint64_t){ 1 }, 1, a->peer_addr,
				a->peer_buf, a->peer_key, FI_UINT64, FI_SUM);
}

static void count_silent_operations(bool own_keys)
{
	uint64_t done = 0;

	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
					       .own_keys = own_keys,
					       .selective = true,
					       .counters = true });
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		fx_trecv(b, 0, kinds[i], 0);
		send_with(0, kinds[i], i);
		await_count(b, b->rx_cntr, i + 1, 0);
		fx_find_rx(b, 0, kinds[i], i);
		await_count(a, a->tx_cntr, ++done, 0);
		for (enum fx_op op = FX_WRITE; op <= FX_READ; op++)
			fx_post(a, &(struct fx_request){ .op = op,
							 .at = FX_LARGE,
							 .len = kinds[i] });
		await_count(a, a->tx_cntr, done += 2, 0);
	}
	FX_POST(a, fi_tinject(a->ep, "1234", 4, a->peer_addr, 0));
	FX_POST(a, fi_inject_write(a->ep, "", 1, a->peer_addr, a->peer_buf,
				   a->peer_key));
	FX_POST(a, inject_add());
	await_count(a, a->tx_cntr, done += 3, 0);

	fx_trecv(b, 0, 2, 0);
	await_count(b, b->rx_cntr, FX_COUNT(kinds), 1);
	fx_expect(b, b->rx_cq, b->buf, FI_ETRUNC);

	/* Only a request and a failure reach the CQ. */
	send_with(FI_COMPLETION, WORD, 1);
	fx_expect_tx(a, a->buf);
	a->peer_key ^= 0x100000;
	fx_post(a, &(struct fx_request){ .op = FX_READ, .at = 1, .len = 1 });
	await_count(a, a->tx_cntr, done + 1, 1);
	if (fx_on_iwarp())
		CHECK(fx_find(a, a->tx_cq, a->buf + 1).err);
	else
		fx_expect(a, a->tx_cq, a->buf + 1, FI_EACCES);
	fx_rdm_close(&pair);
}

static void counters_and_selective_completion(void)
{
	count_silent_operations(false);
	count_silent_operations(true);
}

static struct fid_cntr *new_counter(struct fx_side *side)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(side->domain, &attr, &cntr, NULL));
	return cntr;
}

/* b gets an endpoint that counts what its peers do to its memory. */
static void open_counting(struct fid_cntr **writes, struct fid_cntr **reads)
{
	const struct fx_config config = fx_rdm((struct fx_config){
		.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .no_desc = true });

	fx_pair_prepare(&pair, &config, &config);
	*writes = new_counter(b);
	*reads = new_counter(b);
	CHECK_OK(fi_endpoint(b->domain, b->info, &b->ep, NULL));
	CHECK_OK(fi_ep_bind(b->ep, &b->av->fid, 0));
	CHECK_OK(fi_ep_bind(b->ep, &b->rx_cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_ep_bind(b->ep, &(*writes)->fid, FI_REMOTE_WRITE));
	CHECK_OK(fi_ep_bind(b->ep, &(*reads)->fid, FI_REMOTE_READ));
	CHECK_OK(fi_enable(b->ep));
	a->ep = fx_endpoint(a, a->info);
	a->peer_addr = fx_insert(a, b->ep);
}

static void endpoint_counts_remote_operations(void)
{
	struct fid_cntr *writes, *reads;

	open_counting(&writes, &reads);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		fx_fill(a->buf, kinds[i], i);
		fx_post(a, &(struct fx_request){ .op = FX_WRITE,
						 .len = kinds[i] });
		await_count(b, writes, i + 1, 0);
		CHECK_PAYLOAD(b->buf, kinds[i], i);
		fx_find_tx(a, 0);
		fx_checked_read(a, kinds[i]);
		await_count(b, reads, i + 1, 0);
	}
	FX_POST(a, inject_add());
	await_count(b, writes, FX_COUNT(kinds) + 1, 0);
	CHECK_EQ(fi_cntr_read(reads), FX_COUNT(kinds));

	FX_POST(a, fi_fetch_atomic(a->ep, a->buf, 1, NULL, a->buf + WORD, NULL,
				   a->peer_addr, a->peer_buf, a->peer_key,
				   FI_UINT64, FI_SUM, a->buf));
	fx_find_tx(a, 0);
	await_count(b, reads, FX_COUNT(kinds) + 1, 0);
	CHECK_EQ(fi_cntr_read(writes), FX_COUNT(kinds) + 1);

	CHECK_EQ(fi_close(&writes->fid), -FI_EBUSY);
	fx_close_ep(b);
	CHECK_OK(fi_close(&writes->fid));
	CHECK_OK(fi_close(&reads->fid));
	fx_rdm_close(&pair);
}

static void cleared_errors_do_not_end_a_wait(void)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	fx_rdm_open(&pair, (struct fx_config){ 0 });
	CHECK_OK(fi_cntr_open(a->domain, &attr, &cntr, NULL));
	CHECK_OK(fi_cntr_adderr(cntr, 1));
	CHECK_EQ(fi_cntr_readerr(cntr), 1);
	CHECK_OK(fi_cntr_seterr(cntr, 0));
	CHECK_EQ(fi_cntr_wait(cntr, 1, 10), -FI_ETIMEDOUT);
	CHECK_OK(fi_close(&cntr->fid));
	fx_rdm_close(&pair);
}

/* With no FI_MR_LOCAL: that of another region, of a closed one, and rubbish. */
static void needless_descriptors_are_ignored(void)
{
	struct fid_mr *other, *closed;
	void *descs[3] = { [2] = &other };

	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA });
	other = fx_register(a, a->buf + FX_LARGE, WORD, FI_WRITE | FI_READ);
	closed = fx_register(a, a->buf, FX_LARGE, FI_WRITE | FI_READ);
	descs[0] = fi_mr_desc(other);
	descs[1] = fi_mr_desc(closed);
	CHECK_OK(fi_close(&closed->fid));
	for (size_t i = 0; i < FX_COUNT(descs); i++) {
		a->desc = descs[i];
		fx_checked_exchange(a, FX_LARGE);
		fx_checked_write(a, FX_LARGE);
		fx_checked_read(a, FX_KIB);
	}
	CHECK_OK(fi_close(&other->fid));
	fx_rdm_close(&pair);
}

static void region_counts_its_own_writes(void)
{
	struct fid_cntr *cntr;
	struct fid_mr *mr;

	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_ATOMIC |
						       FI_RMA_EVENT,
					       .own_keys = true });
	cntr = new_counter(b);
	CHECK_OK(fi_mr_reg(b->domain, b->buf, FX_LARGE,
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 999,
			   FI_RMA_EVENT, &mr, NULL));
	CHECK_OK(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
	CHECK_OK(fi_mr_enable(mr));
	fx_checked_write(a, WORD);

	a->peer_key = 999;
	fx_checked_read(a, WORD);
	CHECK_EQ(fi_cntr_read(cntr), 0);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		fx_checked_write(a, kinds[i]);
		await_count(b, cntr, i + 1, 0);
	}
	FX_POST(a, inject_add());
	await_count(b, cntr, FX_COUNT(kinds) + 1, 0);
	CHECK_OK(fi_close(&mr->fid));
	CHECK_OK(fi_close(&cntr->fid));
	fx_rdm_close(&pair);
}

static void listed_region_counts_its_own_writes(void)
{
	CHECK_OK(setenv("FI_BRAID_PIN_UNWATCHED", "1", 1));
	region_counts_its_own_writes();
}

/* The target hears of nothing until its initiator has gone. */
static void counts_outlast_their_initiator(void)
{
	const size_t writes = 400;
	struct fid_cntr *cntr;

	CHECK_OK(setenv("FI_BRAID_PIN_UNWATCHED", "1", 1));
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_RMA_EVENT,
					       .own_keys = true });
	cntr = new_counter(b);
	CHECK_OK(fi_ep_bind(b->ep, &cntr->fid, FI_REMOTE_WRITE));
	fx_checked_write(a, WORD);
	a->peer = NULL;
	for (size_t i = 1; i < writes; i++) {
		fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = WORD });
		fx_find_tx(a, 0);
	}
	CHECK_OK(fi_close(&a->ep->fid));
	a->ep = NULL;
	await_count(b, cntr, writes, 0);
	CHECK_OK(fi_close(&b->ep->fid));
	b->ep = NULL;
	CHECK_OK(fi_close(&cntr->fid));
	fx_pair_close(&pair);
}

/* The initiator has a listing from before, which asks for no count of reads. */
static void late_counter_hears_of_reads(void)
{
	struct fid_cntr *cntr;

	CHECK_OK(setenv("FI_BRAID_PIN_UNWATCHED", "1", 1));
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_RMA_EVENT,
					       .own_keys = true });
	fx_checked_read(a, WORD);
	cntr = new_counter(b);
	CHECK_OK(fi_ep_bind(b->ep, &cntr->fid, FI_REMOTE_READ));
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		fx_checked_read(a, kinds[i]);
		await_count(b, cntr, i + 1, 0);
	}
	CHECK_OK(fi_close(&b->ep->fid));
	b->ep = NULL;
	CHECK_OK(fi_close(&cntr->fid));
	fx_pair_close(&pair);
}

static void shared_contexts(void)
{
	const struct fx_config plain = fx_rdm((struct fx_config){ 0 });
	const struct fx_config shared =
		fx_rdm((struct fx_config){ .shared = true });
	struct fid_ep *second;
	fi_addr_t to[2];

	fx_pair_prepare(&pair, &plain, &shared);
	fx_pair_join(&pair);
	second = fx_endpoint(b, b->info);
	to[0] = a->peer_addr;
	to[1] = fx_insert(a, second);
	for (size_t i = 0; i < 2 * FX_COUNT(kinds); i++) {
		a->peer_addr = to[i % 2];
		fx_checked_send(a, kinds[i / 2]);
		fx_tsend(a, 0, kinds[i / 2], i, i);
		fx_await_arrival(b, i);
		fx_trecv(b, 0, FX_LARGE, i);
		fx_find_rx(b, 0, kinds[i / 2], i);
		fx_find_tx(a, 0);
	}
	CHECK_EQ(fi_close(&b->srx->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&b->stx->fid), -FI_EBUSY);

	/* A receive belongs to the context, and outlives one endpoint. */
	fx_trecv(b, 0, WORD, 1);
	fx_close_ep(b);
	b->ep = second;
	fx_tsend(a, 0, WORD, 1, 1);
	fx_find_rx(b, 0, WORD, 1);
	fx_find_tx(a, 0);
	fx_checked_send(b, FX_LARGE);
	fx_rdm_close(&pair);
}

/* With one domain for both ends, one blocking call has to drive everything. */
static void blocking_calls_make_progress(void)
{
	struct fi_cq_tagged_entry entry;
	struct fid_ep *other;

	fx_group_open(a, 1,
		      (struct fx_config){ .cq_wait = FI_WAIT_UNSPEC,
					  .counters = true });
	other = fx_endpoint(a, a->info);
	a->peer_addr = fx_insert(a, other);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		CHECK_OK(fi_trecv(other, a->buf + FX_LARGE, FX_LARGE, NULL,
				  FI_ADDR_UNSPEC, 0, 0, NULL));
		fx_tsend(a, 0, kinds[i], 0, i);
		CHECK_EQ(fi_cq_sread(a->rx_cq, &entry, 1, NULL,
				     WAIT_MILLISECONDS),
			 1);
		CHECK_PAYLOAD(a->buf + FX_LARGE, kinds[i], i);
		CHECK_OK(fi_cntr_wait(a->tx_cntr, i + 1, WAIT_MILLISECONDS));
		fx_find_tx(a, 0);
	}
	CHECK_OK(fi_close(&other->fid));
	fx_group_close(a, 1);
}

static const struct fx_case cases[] = {
	FX_CASE(completed_buffer_may_be_reused),
	FX_CASE(delivery_waits_for_the_peer),
	FX_CASE(match_waits_for_a_receive),
	FX_CASE(more_strands_nothing),
	FX_CASE(counters_and_selective_completion),
	FX_CASE(endpoint_counts_remote_operations),
	FX_CASE(cleared_errors_do_not_end_a_wait),
	FX_CASE(needless_descriptors_are_ignored),
	FX_CASE(region_counts_its_own_writes),
	FX_CASE(listed_region_counts_its_own_writes),
	FX_CASE(counts_outlast_their_initiator),
	FX_CASE(late_counter_hears_of_reads),
	FX_CASE(shared_contexts),
	FX_CASE(blocking_calls_make_progress),
};

FX_MAIN(cases)
