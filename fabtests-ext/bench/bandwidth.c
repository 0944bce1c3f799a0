/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The bandwidth of 4 MiB sends, writes and reads between two hosts, one
 * transfer at a time.  The first host prints a line "OPERATION MB/s" for each.
 */
#include "../common/remote.h"

#define LENGTH (4 * FX_MIB)
#define TRANSFERS 3
#define TOTAL (TRANSFERS * LENGTH)

static struct fx_remote remote;
static struct fx_side side;

static void initiate(enum fx_op op, const char *name)
{
	double start = fx_now();

	for (size_t at = 0; at < TOTAL; at += LENGTH) {
		fx_post(&side,
			&(struct fx_request){ .op = op,
					      .at = at,
					      .len = LENGTH,
					      .peer_at = at,
					      .flags = FI_TRANSMIT_COMPLETE });
		fx_expect_tx(&side, side.buf + at);
	}
	printf("%s %.2f\n", name, TOTAL / (fx_now() - start) / 1e6);
}

static void measure(enum fx_op op, const char *name)
{
	bool source = remote.first != (op == FX_READ);
	bool receiving = op == FX_SEND && !source;

	if (source)
		fx_fill(side.buf, TOTAL, op);
	for (size_t at = 0; receiving && at < TOTAL; at += LENGTH)
		fx_recv(&side, at, LENGTH);
	fx_remote_sync(&remote, &side);

	if (remote.first)
		initiate(op, name);
	for (size_t at = 0; receiving && at < TOTAL; at += LENGTH)
		fx_expect_rx(&side, side.buf + at, LENGTH);
	fx_remote_sync(&remote, &side);
	CHECK_PAYLOAD(side.buf, TOTAL, op);
}

int main(int argc, char **argv)
{
	if (argc != 1) {
		fprintf(stderr, "usage: %s\n%s\n", argv[0],
			"Set BRAID_HOST (0 or 1), BRAID_ADDR and BRAID_PEER on both hosts.");
		return 2;
	}
	remote = fx_remote_meet();
	fx_open(&side, &(struct fx_config){ .buf_size = TOTAL });
	fx_remote_join(&remote, &side);
	measure(FX_SEND, "send");
	measure(FX_WRITE, "write");
	measure(FX_READ, "read");
	fx_close(&side);
	return 0;
}
