/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instruction benchmark's loop, and the transport that it drives: libfabric
 * in one program, bare libibverbs in another and UCX in a third.
 */
#ifndef FX_COUNT_H
#define FX_COUNT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_REAP 16

/* Message n goes from word n of one array to word n of the other. */
struct count_arrays {
	uint64_t *from, *to;
};

extern const char count_modes[];

/* Returns false for an unknown mode. */
bool count_open(const char *mode, size_t messages, struct count_arrays *arrays);

/* Posts the receives, then the sends, of messages first to first + window. */
void count_post(size_t first, size_t window);

/* Takes all their completions, calling count_wait() after an empty poll. */
void count_reap(size_t window);

void count_close(void);

void count_wait(void);

#endif /* FX_COUNT_H */
