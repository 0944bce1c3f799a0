/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What shares a signal, a flush or a COUNT, or waits behind a READ. */
#include "bed.h"

#define WORD sizeof(uint64_t)
#define BOUNCED 1000 /* too long for an operation's own bytes */
#define BURST 20
#define ROUNDS 50

static const size_t words[] = { WORD, WORD, WORD, WORD };
static _Atomic size_t packets;

static void count_packet(enum sim_traffic kind, uint8_t *data, size_t len)
{
	packets += kind == SIM_SEND_DATA;
}

static void put(size_t n, size_t len, uint64_t seed)
{
	fx_fill(a->buf, len, seed + n);
	FX_POST(a, fi_inject_write(a->ep, a->buf, len, a->peer_addr,
				   a->peer_buf + n * BOUNCED, a->peer_key));
}

/* Returns the packets that it took.  WRITEs land only behind a flush. */
static size_t put_burst(size_t count, const size_t lens[4], uint64_t seed)
{
	uint64_t done = fi_cntr_read(a->tx_cntr) + count;

	packets = 0;
	for (size_t n = 0; n < count; n++)
		put(n, lens[n % 4], seed);
	BED_AWAIT(fi_cntr_read(a->tx_cntr) == done);
	for (size_t n = 0; n < count; n++)
		CHECK_PAYLOAD(b->buf + n * BOUNCED, lens[n % 4], seed + n);
	BED_AWAIT(fi_cntr_read(b->rx_cntr) == done);
	return packets;
}

/* The backstop may split a burst that is held up, so the best round counts. */
static size_t fewest_packets(const size_t lens[4])
{
	size_t fewest = SIZE_MAX;

	for (size_t round = 1; round <= ROUNDS; round++) {
		size_t taken = put_burst(BURST, lens, round * BURST);

		fewest = taken < fewest ? taken : fewest;
	}
	return fewest;
}

/* As OpenSHMEM does. */
static void open_for_puts(void)
{
	bed_prepare("roce", (struct fx_config){ .type = FI_EP_RDM,
						.caps = FI_RMA_EVENT,
						.counters = true,
						.own_keys = true,
						.lanes = 1 });
	a->info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	fx_pair_join(&pair);
	CHECK_OK(fi_mr_bind(b->mr, &b->rx_cntr->fid, FI_REMOTE_WRITE));
	put_burst(1, words, 0);
	CHECK(sim_place_late(bed_newest_qp(), 3600000));
	sim_tamper(count_packet);
}

static void burst_of_puts_has_one_count(void)
{
	uint64_t counted;

	open_for_puts();
	CHECK_EQ(fewest_packets(words), 1);

	/* The put that was to begin a burst is alone, and a makes no call. */
	counted = fi_cntr_read(b->rx_cntr);
	put(0, WORD, 1);
	for (double since = 0; fi_cntr_read(b->rx_cntr) == counted;)
		fx_idle(&since, "the count of a lone put");
	CHECK_PAYLOAD(b->buf, WORD, 1);
	BED_AWAIT(fi_cntr_read(a->tx_cntr) == counted + 1);
	bed_close();
}

/* With no bounce buffer at hand, a put would split its burst. */
static void bursts_give_back_their_bounce_buffers(void)
{
	static const size_t mixed[] = { BOUNCED, BOUNCED, BOUNCED, WORD };

	open_for_puts();
	for (size_t n = 0; n < 2 * a->info->tx_attr->size; n += BURST)
		put_burst(BURST, mixed, n);
	CHECK_EQ(fewest_packets(mixed), 1);
	bed_close();
}

/* One poll takes too few of those before it, so the purge finds the rest. */
static void refuse_put_behind_burst(size_t len)
{
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM,
					     .counters = true,
					     .lanes = 1 });
	put(0, len, 0);
	BED_AWAIT(fi_cntr_read(a->tx_cntr) == 1);
	for (size_t n = 1; n < BURST; n++)
		put(n, len, 0);
	sim_fail_call(1);
	put(BURST, len, 0);
	CHECK_TEXT(sim_failed_call(), "ibv_post_send");
	BED_AWAIT(fi_cntr_read(a->tx_cntr) + fi_cntr_readerr(a->tx_cntr) >
		  BURST);
	CHECK_EQ(fi_cntr_read(a->tx_cntr), BURST);
	CHECK_EQ(fx_find(a, a->tx_cq, NULL).err, FI_ENOMEM);
	for (size_t n = 0; n < BURST; n++)
		CHECK_PAYLOAD(b->buf + n * BOUNCED, len, n);
	fx_rdm_close(&pair);
	bed_check_leaks();
}

static void refused_put_fails_and_no_other(void)
{
	refuse_put_behind_burst(WORD);
	refuse_put_behind_burst(BOUNCED);
}

static void add_one(void)
{
	FX_POST(a, fi_atomic(a->ep, &(uint64_t){ 1 }, 1, NULL, a->peer_addr,
			     a->peer_buf, a->peer_key, FI_UINT64, FI_SUM,
			     a->buf + WORD));
}

/* Soft-RoCE gets no fence, so braid itself holds the atomic back. */
static void atomic_awaits_the_read_before_it(void)
{
	uint64_t posted, done;

	bed_open("rxe", (struct fx_config){ .type = FI_EP_RDM,
					    .caps = FI_ATOMIC,
					    .counters = true,
					    .own_keys = true,
					    .lanes = 1 });
	add_one();
	fx_find_tx(a, WORD);
	done = fi_cntr_read(a->tx_cntr);
	CHECK(sim_delay_qp(bed_newest_qp(), 200));
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = WORD });
	posted = fx_lane(a->ep, 0).operations;
	add_one();
	CHECK(fx_lane(a->ep, 0).operations == posted ||
	      fi_cntr_read(a->tx_cntr) > done);
	fx_find_tx(a, 0);
	fx_find_tx(a, WORD);
	CHECK_EQ(*(uint64_t *)a->buf, 1);
	CHECK_EQ(*(uint64_t *)b->buf, 2);
	bed_close();
}

/* An RTS is an operation of the provider's own, which must report nothing. */
static void lost_offers_fail_once_each(void)
{
	bed_set("FI_BRAID_RESUME", 0);
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM,
					     .buf_size = BURST * FX_MEDIUM,
					     .lanes = 1 });
	bed_traffic(FX_MEDIUM);
	CHECK(sim_break_qp(bed_newest_qp(), SIM_LOSE_REQUESTS));
	for (size_t n = 0; n < BURST; n++)
		fx_tsend(a, n * FX_MEDIUM, FX_MEDIUM, n, n);
	for (size_t n = 0; n < BURST; n++)
		CHECK(fx_find(a, a->tx_cq, a->buf + n * FX_MEDIUM).err);
	fx_rdm_close(&pair);
	bed_check_leaks();
}

/* No reply is left in the queue for the close to flush to a lost peer. */
static void finished_receive_leaves_nothing_to_flush(void)
{
	struct sim_qp_info qps[BED_QPS];

	bed_set("FI_BRAID_TIMEOUT", 3600000);
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	for (size_t n = 0; n < 3; n++) {
		fx_trecv(b, 0, FX_MEDIUM, n);
		fx_tsend(a, 0, FX_MEDIUM, n, n);
		fx_find_rx(b, 0, FX_MEDIUM, n);
		fx_find_tx(a, 0);
	}
	CHECK_EQ(bed_qps(1, qps), 1);
	CHECK(sim_delay_qp(qps->qp_num, 3600000));
	CHECK_OK(fi_close(&b->ep->fid));
	b->ep = NULL;
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(burst_of_puts_has_one_count),
	FX_CASE(bursts_give_back_their_bounce_buffers),
	FX_CASE(refused_put_fails_and_no_other),
	FX_CASE(atomic_awaits_the_read_before_it),
	FX_CASE(lost_offers_fail_once_each),
	FX_CASE(finished_receive_leaves_nothing_to_flush),
};

FX_MAIN(cases)
