/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instruction benchmark's loop, and the subject that it drives between two
 * endpoints of one process.  Each program links the loop with one subject.
 */
#ifndef FX_COUNT_H
#define FX_COUNT_H

#include "batch.h"
#include "cell.h"

enum count_side {
	COUNT_INITIATOR,
	COUNT_TARGET,
};

enum count_effect {
	COUNT_MESSAGE,
	COUNT_WRITE,
	COUNT_READ, /* "from" is the target's memory */
	COUNT_ADD,
	COUNT_FETCH_ADD,
	COUNT_NOTHING,
};

/* Operation n of a window goes from piece n of "from" to piece n of "to". */
struct count_plan {
	enum count_effect effect;
	size_t size;
	size_t windows; /* in a batch, or 0 for batch_windows() */
	char *from, *to;
	uint64_t *fetched;
};

/* Gives a plan whose size is set its buffers, which the next call reuses. */
void count_allocate(struct count_plan *new);

/* As batch_settle(), for a caller that is counting. */
void count_settle(void);

/* Polls both sides once, for a caller whose post found a full queue. */
void count_make_room(void);

/* The subject provides the functions below. */

/* Returns NULL, or the reason why the subject skips the cell. */
const char *count_open(const struct cell *cell, struct count_plan *new);

/* Posts a window of operations, and their receives. */
void count_post(void);

/* Makes progress on one side, and takes the completions that are there. */
void count_poll(enum count_side side);

bool count_pending(void);

/* Checks a finished window's completions.  This is not counted. */
void count_verify(void);

void count_close(void);

#endif /* FX_COUNT_H */
