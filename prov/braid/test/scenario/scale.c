/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Many more RDM peers than connections.  $BRAID_PEERS and $BRAID_LIMIT size the
 * hub, and $BRAID_RANKS the all-to-all.  Each case prints its time,
 * and the peak memory of the whole process.
 */
#include <sys/resource.h>
#include <unistd.h>

#include "bed.h"

#define PER_DOMAIN 32 /* a hardware CQ has room for only so many endpoints */
#define ASKERS 288 /* more than an endpoint has receive buffers */

struct rank {
	struct fx_side *side;
	struct fid_ep *ep;
	struct fx_name name;
};

static struct fx_side *sides;
static struct rank *ranks;
static size_t rank_count;

static void open_ranks(size_t count, enum fi_progress progress)
{
	const struct fx_config config =
		fx_rdm((struct fx_config){ .addr = SIM1_ADDR,
					   .caps = FI_RMA,
					   .progress = progress,
					   .av_type = FI_AV_TABLE,
					   .buf_size = FX_KIB,
					   .no_desc = true });

	rank_count = count;
	ranks = calloc(count, sizeof(*ranks));
	sides = calloc(count / PER_DOMAIN + 1, sizeof(*sides));
	CHECK(ranks && sides);
	for (size_t i = 0; i < count; i++) {
		struct fx_side *side = ranks[i].side = &sides[i / PER_DOMAIN];

		if (!side->domain)
			fx_open(side, &config);
		ranks[i].ep = fx_endpoint(side, side->info);
		ranks[i].name = fx_name_of(ranks[i].ep);
	}
}

static void close_ranks(void)
{
	for (size_t i = 0; i < rank_count; i++)
		CHECK_OK(fi_close(&ranks[i].ep->fid));
	for (size_t i = 0; i < rank_count; i += PER_DOMAIN)
		fx_close(ranks[i].side);
	free(ranks);
	free(sides);
	bed_check_leaks();
}

static uint64_t receive(struct fx_side *side, struct fid_ep *ep, uint64_t tag)
{
	uint64_t word = 0;

	CHECK_OK(fi_trecv(ep, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, tag, 0,
			  &word));
	fx_expect_rx(side, &word, sizeof(word));
	return word;
}

static void report(size_t limit, double start, size_t parts, const char *part)
{
	struct rusage usage;

	CHECK_OK(getrusage(RUSAGE_SELF, &usage));
	printf("%zu endpoints, %zu connections: %.0f us and %zu KiB for each %s\n",
	       rank_count, limit, (fx_now() - start) * 1e6 / (double)parts,
	       (size_t)usage.ru_maxrss / parts, part);
}

static void open_hub(void)
{
	const struct fx_config config =
		fx_rdm((struct fx_config){ .addr = SIM0_ADDR,
					   .caps = FI_RMA,
					   .av_type = FI_AV_TABLE,
					   .no_desc = true });

	fx_open(a, &config);
	a->ep = fx_endpoint(a, a->info);
	for (size_t i = 0; i < rank_count; i++)
		CHECK_EQ(fx_insert_name(a, ranks[i].name.bytes), i);
}

static void greet(size_t limit)
{
	for (uint64_t i = 0; i < rank_count; i++) {
		FX_POST(a, fi_tinject(a->ep, &(uint64_t){ ~i }, 8, i, i));
		CHECK_EQ(receive(ranks[i].side, ranks[i].ep, i), ~i);
		CHECK(fx_ep_info(a->ep).peers <= limit);
	}
}

static void hub(void)
{
	size_t count = fx_env_number("BRAID_PEERS", 200);
	size_t limit = fx_env_number("BRAID_LIMIT", 8);
	double start;

	CHECK(count > limit);
	bed_set("FI_BRAID_MAX_CONNECTIONS", limit);
	sim_reset("roce");
	open_ranks(count, FI_PROGRESS_AUTO);
	open_hub();
	start = fx_now();
	greet(limit);
	for (uint64_t i = 0; i < count; i++) {
		fi_addr_t to = fx_insert(ranks[i].side, a->ep);

		FX_POST(a, fi_tinject(ranks[i].ep, &i, sizeof(i), to, i));
		CHECK_EQ(receive(a, a->ep, i), i);
		CHECK(fx_ep_info(a->ep).peers <= limit);
	}
	report(limit, start, count, "peer");
	fx_close(a);
	close_ranks();
}

static void check_no_failure(struct fx_side *side)
{
	struct fi_cq_err_entry entry;

	if (fx_poll(side->tx_cq, &entry))
		FAIL("an inject has failed: %s",
		     fx_error_text(side->tx_cq, &entry));
}

/* Every rank sends to all, as fast as it is let, before any receives. */
static void all_to_all(void)
{
	size_t count = fx_env_number("BRAID_RANKS", 32), limit = count / 8;
	size_t *sent = calloc(count, sizeof(*sent)), left = count * count;
	double start, since = 0;

	CHECK(sent && limit >= 2);
	bed_set("FI_BRAID_MAX_CONNECTIONS", limit);
	sim_reset("roce");
	open_ranks(count, FI_PROGRESS_MANUAL);
	for (size_t i = 0; i < count; i += PER_DOMAIN) {
		ranks[i].side->ring =
			ranks[i + PER_DOMAIN < count ? i + PER_DOMAIN : 0].side;
		for (size_t j = 0; j < count; j++)
			CHECK_EQ(fx_insert_name(ranks[i].side,
						ranks[j].name.bytes),
				 j);
	}

	start = fx_now();
	for (left -= count; left; fx_idle(&since, "room for a connection")) {
		for (size_t me = 0; me < count; me++) {
			size_t to = (me + 1 + sent[me]) % count;
			uint64_t word = me * count + to;
			ssize_t ret =
				to == me ? -FI_EAGAIN
					 : fi_tinject(ranks[me].ep, &word,
						      sizeof(word), to, me);

			CHECK(fx_ep_info(ranks[me].ep).peers <= limit);
			if (ret == -FI_EAGAIN)
				continue;
			CHECK_OK(ret);
			sent[me]++;
			left--;
			since = 0;
		}
		fx_progress(sides);
	}
	for (size_t me = 0; me < count; me++) {
		for (size_t i = 0; i < count; i += PER_DOMAIN)
			check_no_failure(ranks[i].side);
		for (size_t from = 0; from < count; from++)
			CHECK(from == me ||
			      receive(ranks[me].side, ranks[me].ep, from) ==
				      from * count + me);
		CHECK(fx_ep_info(ranks[me].ep).peers <= limit);
	}
	report(limit, start, count * (count - 1), "message");
	free(sent);
	close_ranks();
}

static void all_read_the_hub(void)
{
	for (size_t i = 0; i < rank_count; i++) {
		struct fx_side *side = ranks[i].side;

		if (i % PER_DOMAIN == 0)
			side->peer_addr = fx_insert(side, a->ep);
		memset(side->buf, 0, 8);
		FX_POST(side, fi_read(ranks[i].ep, side->buf, 8, NULL,
				      side->peer_addr, fx_rma_addr(a, a->buf),
				      fi_mr_key(a->mr), side));
		fx_expect_tx(side, side);
		CHECK_PAYLOAD(side->buf, 8, 1);
	}
}

/* The hub makes no progress, and all its peers ask it to park at once. */
static void asking_does_not_stall_reads(void)
{
	sim_reset("roce");
	open_ranks(ASKERS, FI_PROGRESS_AUTO);
	open_hub();
	fx_fill(a->buf, 8, 1);
	all_read_the_hub();
	fx_await_peers(a, ASKERS);
	for (size_t i = 0; i < rank_count; i += PER_DOMAIN)
		CHECK_OK(fi_av_remove(ranks[i].side->av,
				      &ranks[i].side->peer_addr, 1, 0));
	usleep(300000);
	all_read_the_hub();
	fx_close(a);
	close_ranks();
}

static const struct fx_case cases[] = {
	FX_CASE(asking_does_not_stall_reads),
	FX_CASE(hub),
	FX_CASE(all_to_all),
};

FX_MAIN(cases)
