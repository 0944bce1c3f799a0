/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The C library's headers and the small definitions that all layers use. */
#ifndef BRAID_UTIL_BASE_H
#define BRAID_UTIL_BASE_H

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include "util/compat.h"

#define braid_likely(x) __builtin_expect(!!(x), 1)
#define braid_unlikely(x) __builtin_expect(!!(x), 0)
#define BRAID_PRINTF(fmt) __attribute__((format(printf, fmt, (fmt) + 1)))

/* Keeps a slow path, and its registers, out of the fast path that calls it. */
#define BRAID_NOINLINE __attribute__((noinline))
#define BRAID_COLD __attribute__((cold, noinline))
#define BRAID_INLINE inline __attribute__((always_inline))

static inline size_t braid_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t braid_max(size_t a, size_t b)
{
	return a > b ? a : b;
}

/* Whether `len` bytes at `at` lie in the `size` bytes at `start`. */
static inline bool braid_within(uint64_t at, uint64_t len, uint64_t start,
				uint64_t size)
{
	return at >= start && len <= size && at - start <= size - len;
}

#define BRAID_CACHE_LINE 64

/* Zeroed memory that shares no cache line with any other. */
static inline void *braid_alloc_apart(size_t size)
{
	size_t lines = (size + BRAID_CACHE_LINE - 1) / BRAID_CACHE_LINE;
	void *memory =
		aligned_alloc(BRAID_CACHE_LINE, lines * BRAID_CACHE_LINE);

	return memory ? memset(memory, 0, size) : NULL;
}

/* Verbs and the wire carry addresses as integers. */
static inline void *braid_ptr(uint64_t addr)
{
	return (void *)(uintptr_t)addr; /* NOLINT(performance-no-int-to-ptr) */
}

static inline uint64_t braid_now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

#define BRAID_NEVER UINT64_MAX

/* The first instant at least `timeout_ms` away; a negative one never comes. */
static inline uint64_t braid_deadline(int timeout_ms)
{
	if (timeout_ms < 0)
		return BRAID_NEVER;
	return braid_now_ms() + (uint64_t)timeout_ms + (timeout_ms > 0);
}

/* The inverse, in the form that poll() takes. */
static inline int braid_time_left(uint64_t deadline)
{
	uint64_t now;

	if (deadline == BRAID_NEVER)
		return -1;
	now = braid_now_ms();
	return deadline > now ? (int)braid_min(deadline - now, INT32_MAX) : 0;
}

#endif
