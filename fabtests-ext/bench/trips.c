/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How long one transfer takes between two hosts: a send until it arrives, and a
 * write or read until it completes.  The first host prints "CASE,SECONDS" for
 * each, the least of a few rounds.
 */
#include <math.h>

#include "../common/remote.h"

#define LARGEST (256 * FX_KIB)
#define WORD 8
/* An RDM connection gets its side lanes during the first rounds. */
#define WARM_UPS 2
#define ROUNDS (WARM_UPS + 3)

/* Each round has a place to send from and one to receive in. */
#define OUTBOX(round) (2 * LARGEST * (round))
#define INBOX(round) (OUTBOX(round) + LARGEST)
#define SPARE_WORD OUTBOX(ROUNDS)

static struct fx_remote remote;
static struct fx_side side;
static uint64_t seed;

static void transmit(enum fx_op op, size_t at, size_t len)
{
	fx_post(&side, &(struct fx_request){
			       .op = op, .at = at, .len = len, .peer_at = at });
}

/* The hosts share no clock, so a send takes half of a ping-pong. */
static double time_send(size_t round, size_t len)
{
	double start = fx_now();

	if (remote.first)
		transmit(FX_SEND, OUTBOX(round), len);
	fx_expect_rx(&side, side.buf + INBOX(round), len);
	if (!remote.first)
		transmit(FX_SEND, OUTBOX(round), len);
	return (fx_now() - start) / 2;
}

/* A small write goes first, which the transfer may have to stay behind. */
static double time_rma(enum fx_op op, size_t round, size_t len)
{
	double start;

	if (!remote.first)
		return 0;
	transmit(FX_WRITE, SPARE_WORD, WORD);
	fx_expect_tx(&side, side.buf + SPARE_WORD);
	start = fx_now();
	transmit(op, OUTBOX(round), len);
	fx_expect_tx(&side, side.buf + OUTBOX(round));
	return fx_now() - start;
}

static void prepare(enum fx_op op, size_t len)
{
	bool source = op == FX_SEND || remote.first == (op == FX_WRITE);

	for (size_t round = 0; round < ROUNDS; round++) {
		if (source)
			fx_fill(side.buf + OUTBOX(round), len, seed + round);
		if (op == FX_SEND)
			fx_recv(&side, INBOX(round), len);
	}
}

static void measure(const char *name, enum fx_op op, size_t len)
{
	double least = INFINITY;

	seed += ROUNDS;
	prepare(op, len);
	fx_remote_sync(&remote, &side);
	for (size_t round = 0; round < ROUNDS; round++) {
		double seconds = op == FX_SEND ? time_send(round, len)
					       : time_rma(op, round, len);

		if (round >= WARM_UPS && seconds < least)
			least = seconds;
	}
	for (size_t round = 0; op == FX_SEND && round < ROUNDS; round++)
		CHECK_OK(fx_next(&side, side.tx_cq).err);
	fx_remote_sync(&remote, &side);

	for (size_t round = 0; round < ROUNDS; round++)
		CHECK_PAYLOAD(side.buf + (op == FX_SEND ? INBOX(round)
							: OUTBOX(round)),
			      len, seed + round);
	if (remote.first)
		printf("%s %zu KiB,%.4f\n", name, len / FX_KIB, least);
}

int main(int argc, char **argv)
{
	bool rdm = argc == 2 && !strcmp(argv[1], "rdm");

	if (!rdm && (argc != 2 || strcmp(argv[1], "msg") != 0)) {
		fprintf(stderr, "usage: %s msg|rdm\n%s\n", argv[0],
			"Set BRAID_HOST (0 or 1), BRAID_ADDR and BRAID_PEER on both hosts.");
		return 2;
	}
	remote = fx_remote_meet();
	fx_open(&side, &(struct fx_config){ .type = rdm ? FI_EP_RDM : FI_EP_MSG,
					    .caps = FI_RMA,
					    .buf_size = SPARE_WORD + WORD });
	fx_remote_join(&remote, &side);
	measure("send", FX_SEND, LARGEST);
	measure("send", FX_SEND, 32 * FX_KIB);
	measure("write", FX_WRITE, LARGEST);
	measure("read", FX_READ, LARGEST);
	fx_close(&side);
	return 0;
}
