/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Latency and bandwidth, by the same calls over any provider.  Every receive
 * is posted before its message is sent, as the verbs provider needs on iWARP.
 */
#include "check.h"

#include <sched.h>

#define SHORT 8
#define WINDOW 7
#define NOTE_IN (WINDOW * FX_MIB)
#define NOTE_OUT (NOTE_IN + FX_KIB)
#define LEAST_SECONDS 0.2
#define HANG_SECONDS 20
#define POLLS_BETWEEN_YIELDS 1024

/* The harness's waits sleep, which would be all that is measured. */
static void spin(struct fid_cq *cq, size_t count)
{
	struct fi_cq_err_entry entry;
	double since = 0;

	for (size_t polls = 1; count; polls++) {
		if (fx_poll(cq, &entry)) {
			if (entry.err)
				FAIL("a transfer failed: %s: %s",
				     fi_strerror(entry.err),
				     fx_error_text(cq, &entry));
			count--;
		} else if (polls % POLLS_BETWEEN_YIELDS == 0) {
			since = since ? since : fx_now();
			if (fx_now() - since > HANG_SECONDS)
				FAIL("gave up waiting for a completion");
			sched_yield();
		}
	}
}

static void post_send(struct fx_side *side, size_t at, size_t len)
{
	FX_POST(side, fi_send(side->ep, side->buf + at, len, side->desc,
			      side->peer_addr, side->buf + at));
}

static void post_write(struct fx_side *side, size_t at, size_t len)
{
	FX_POST(side, fi_write(side->ep, side->buf + at, len, side->desc,
			       side->peer_addr, side->peer_buf + at,
			       side->peer_key, side->buf + at));
}

/* A round is what the first end sends, and a short note in answer. */
static void ask(struct fx_side *side, enum check_figure figure)
{
	size_t large = figure == FIGURE_LATENCY ? 0 : WINDOW;
	bool note = figure != FIGURE_SEND;

	for (size_t i = 0; i < large; i++)
		(note ? post_write : post_send)(side, i * FX_MIB, FX_MIB);
	if (note)
		post_send(side, NOTE_OUT, SHORT);
	spin(side->tx_cq, large + note);
}

/* Returns how many receives it has posted for the peer's part of a round. */
static size_t expect(struct check_end *end, enum check_figure figure)
{
	if (end->remote.first || figure != FIGURE_SEND) {
		fx_recv(&end->side, NOTE_IN, SHORT);
		return 1;
	}
	for (size_t i = 0; i < WINDOW; i++)
		fx_recv(&end->side, i * FX_MIB, FX_MIB);
	return WINDOW;
}

static double time_rounds(struct check_end *end, enum check_figure figure,
			  size_t rounds)
{
	struct fx_side *side = &end->side;
	size_t receives = expect(end, figure);
	double start, mine, theirs;

	fx_remote_sync(&end->remote, side);
	start = fx_now();
	while (rounds--) {
		if (end->remote.first)
			ask(side, figure);
		spin(side->rx_cq, receives);
		if (rounds)
			expect(end, figure);
		if (!end->remote.first)
			ask(side, FIGURE_LATENCY);
	}
	mine = fx_now() - start;
	fx_remote_swap(&end->remote, side, &mine, &theirs, sizeof(mine));
	return end->remote.first ? mine : theirs;
}

/* Returns the seconds of one round.  The first, which may connect, is not
 * timed.
 */
static double measure(struct check_end *end, enum check_figure figure)
{
	bool large = figure != FIGURE_LATENCY;
	char *buf = end->side.buf;
	size_t rounds = 1;
	double seconds;

	fx_fill(buf + NOTE_OUT, SHORT, figure);
	if (large && end->remote.first)
		fx_fill(buf, NOTE_IN, figure);
	time_rounds(end, figure, 1);
	while ((seconds = time_rounds(end, figure, rounds)) < LEAST_SECONDS)
		rounds *= 2;
	if (large && !end->remote.first)
		CHECK_PAYLOAD(buf, NOTE_IN, figure);
	else
		CHECK_PAYLOAD(buf + NOTE_IN, SHORT, figure);
	return seconds / (double)rounds;
}

void check_speed(struct check_end *end)
{
	const double megabytes = (double)NOTE_IN / 1e6;
	double *figures = end->outcome->figures;

	figures[FIGURE_LATENCY] = measure(end, FIGURE_LATENCY) / 2 * 1e6;
	figures[FIGURE_SEND] = megabytes / measure(end, FIGURE_SEND);
	figures[FIGURE_WRITE] = megabytes / measure(end, FIGURE_WRITE);
}
