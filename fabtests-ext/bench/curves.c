/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Ping-pong latency and streaming bandwidth at each size, in wall time, with
 * one thread driving both endpoints.  Prints lines of "unit,case,value".
 */
#include "../common/rdm.h"

#define SECONDS_PER_POINT 0.1
#define LEAST_TURNS 2
#define HANG_SECONDS 60
#define WINDOW 32
#define WINDOW_BYTES (4 * FX_MIB)

static const size_t sizes[] = { 8,	     64,	   512,
				4 * FX_KIB,  16 * FX_KIB,  32 * FX_KIB,
				64 * FX_KIB, 256 * FX_KIB, FX_MIB,
				4 * FX_MIB };

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static size_t reap(struct fid_cq *cq)
{
	struct fi_cq_entry entries[WINDOW];
	ssize_t ret = fi_cq_read(cq, entries, WINDOW);

	if (ret == -FI_EAGAIN)
		return 0;
	CHECK(ret > 0);
	return ret;
}

static void post(struct fx_side *from, size_t len, size_t count)
{
	struct fx_side *to = from->peer;

	for (size_t at = 0; at < count * len; at += len)
		if (to->av)
			fx_trecv(to, at, len, 0);
		else
			fx_recv(to, at, len);
	for (char *at = from->buf; at < from->buf + count * len; at += len)
		FX_POST(from, to->av ? fi_tsend(from->ep, at, len, from->desc,
						from->peer_addr, 0, NULL)
				     : fi_send(from->ep, at, len, from->desc, 0,
					       NULL));
}

static void transfer(struct fx_side *from, size_t len, size_t count)
{
	double deadline = fx_now() + HANG_SECONDS;

	post(from, len, count);
	for (size_t done = 0, polls = 1; done < 2 * count; polls++) {
		done += reap(from->tx_cq) + reap(from->peer->rx_cq);
		if (polls % 4096 == 0)
			CHECK(fx_now() < deadline);
	}
}

/* Returns the seconds that one message takes. */
static double time_point(size_t len, size_t count, bool returns)
{
	static uint64_t seed;
	size_t turns = 0;
	double start, elapsed;

	transfer(a, len, 1);
	fx_fill(a->buf, count * len, ++seed);
	start = fx_now();
	do {
		transfer(a, len, count);
		if (returns)
			transfer(b, len, count);
		turns += 1 + returns;
		elapsed = fx_now() - start;
	} while (elapsed < SECONDS_PER_POINT || turns < LEAST_TURNS);
	CHECK_PAYLOAD(b->buf, count * len, seed);
	return elapsed / (double)(turns * count);
}

int main(int argc, char **argv)
{
	struct fx_config config = { .threading = FI_THREAD_DOMAIN,
				    .cq_format = FI_CQ_FORMAT_CONTEXT,
				    .buf_size = WINDOW_BYTES };

	if (argc != 2 || argv[1][0] == '-') {
		fprintf(stderr, "usage: %s msg|rdm\nscripts/bench runs this.\n",
			argv[0]);
		return 2;
	}
	if (!strcmp(argv[1], "rdm"))
		config = fx_rdm(config);
	fx_pair_open(&pair, &config);
	/* Connections and their lanes are made before the clock starts. */
	fx_checked_exchange(a, FX_MIB);
	fx_expect_quiet(a);
	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		size_t len = sizes[i], count = WINDOW_BYTES / len;

		count = count < WINDOW ? count : WINDOW;
		printf("us,%s latency %zu,%f\n", argv[1], len,
		       1e6 * time_point(len, 1, true));
		printf("MB/s,%s bandwidth %zu,%f\n", argv[1], len,
		       (double)len / 1e6 / time_point(len, count, false));
	}
	fx_pair_close(&pair);
	return 0;
}
