/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Reads an empty CQ under callgrind while MSG connections are added to it, or
 * RDM endpoints with CQs of their own to its domain.  There is one dump for
 * each count, labelled "CALLS COUNT x LANES".
 */
#include <valgrind/callgrind.h>

#include "../common/sibling.h"

#define CALLS 20000
#define MOST_CONNECTIONS 1000

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void read_empty(size_t calls)
{
	struct fi_cq_entry entries[16];

	while (calls--)
		CHECK_EQ(fi_cq_read(b->rx_cq, entries, FX_COUNT(entries)),
			 -FI_EAGAIN);
}

static void measure(size_t connections)
{
	char label[64];

	snprintf(label, sizeof(label), "%d %zu x %zu", CALLS, connections,
		 a->config.lanes);
	fx_checked_exchange(a, a->config.lanes > 1 ? FX_LARGE : 8);
	fx_expect_quiet(b);
	CALLGRIND_START_INSTRUMENTATION;
	read_empty(CALLS / 10);
	CALLGRIND_ZERO_STATS;
	read_empty(CALLS);
	CALLGRIND_DUMP_STATS_AT(label);
	CALLGRIND_STOP_INSTRUMENTATION;
}

static void add_connections(size_t most)
{
	static struct fid_ep *older[2 * MOST_CONNECTIONS];
	union fx_sockaddr listener;
	size_t count = 0;

	CHECK_OK(fi_getname(&b->pep->fid, &listener,
			    &(size_t){ sizeof(listener) }));
	while (count < 2 * (most - 1)) {
		older[count++] = a->ep;
		older[count++] = b->ep;
		fx_connect(a, fx_port(&listener));
	}
	measure(most);
	while (count)
		CHECK_OK(fi_close(&older[--count]->fid));
}

static void add_siblings(size_t most)
{
	struct fx_side *sides = calloc(most, sizeof(*sides));

	CHECK(sides);
	for (size_t i = 1; i < most; i++) {
		fx_sibling_open(&sides[i], b);
		sides[i].ep = fx_endpoint(&sides[i], b->info);
	}
	measure(most);
	for (size_t i = 1; i < most; i++)
		fx_sibling_close(&sides[i]);
	free(sides);
}

int main(int argc, char **argv)
{
	struct fx_config config = { .threading = FI_THREAD_DOMAIN,
				    .cq_format = FI_CQ_FORMAT_CONTEXT,
				    .queue_size = 4 };
	size_t most = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;

	if (!most || most > MOST_CONNECTIONS) {
		fprintf(stderr, "usage: %s msg|rdm LANES COUNT\n%s\n", argv[0],
			"scripts/bench runs this.");
		return 2;
	}
	config.type = strcmp(argv[1], "rdm") ? FI_EP_MSG : FI_EP_RDM;
	if (config.type == FI_EP_RDM && most > 1)
		config.buf_size = 4 * FX_KIB;
	config.lanes = strtoul(argv[2], NULL, 10);
	fx_pair_open(&pair, &config);
	measure(1);
	if (most > 1)
		(config.type == FI_EP_MSG ? add_connections
					  : add_siblings)(most);
	fx_pair_close(&pair);
	return 0;
}
