/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What every instruction count has in common: operations go a window at a time,
 * windows make a batch, and callgrind writes a dump for each batch, labelled
 * "OPERATIONS CELL BATCH".  Waiting and checking payloads are left out of it.
 */
#ifndef FX_BATCH_H
#define FX_BATCH_H

#include <stddef.h>
#include <stdint.h>
#include <valgrind/callgrind.h>

#define BATCH_WINDOW 16

/* These act on the calling thread alone.  Other threads always count. */
#define BATCH_COUNT() CALLGRIND_TOGGLE_COLLECT
#define BATCH_UNCOUNT() CALLGRIND_TOGGLE_COLLECT

/* Call once, before the others. */
void batch_start(void);

/* Speeds up a long preparation, at the price of translating all code anew. */
void batch_suspend(void);

/* Enough windows for a batch to take in work that is done only now and then. */
size_t batch_windows(size_t size);

/*
 * Calls window() until the counted batches are dumped.  It gets a new seed each
 * time, and must count only between BATCH_COUNT() and BATCH_UNCOUNT().
 */
void batch_measure(const char *cell, size_t size, size_t windows,
		   void (*window)(uint64_t seed));

/*
 * Gives the device time to do all that was posted, so that no poll spins, and
 * gives the subject's threads a turn.
 */
void batch_settle(void);

/* Zeroed pages for a window of payloads, which last as long as the program. */
void *batch_buffer(size_t size);

/* Makes each of a window's payloads differ from all that the buffer held. */
void batch_stamp(void *buf, size_t size, uint64_t seed);

#endif /* FX_BATCH_H */
