/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the parts of the checked MPI program share. */

#ifndef MPI_CHECK_H
#define MPI_CHECK_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Aborts the whole job. A failed MPI call does so by itself. */
#define CHECK(cond) ((cond) ? (void)0 : check_failed(__FILE__, __LINE__, #cond))

/* This process, the number of processes, and its neighbours in a ring. */
extern int rank, ranks, left, right;

_Noreturn void check_failed(const char *file, int line, const char *what);

/* A payload depends on its sender, its tag and each byte's offset. */
void payload_fill(uint8_t *buf, size_t len, int sender, int tag);
void payload_check(const uint8_t *buf, size_t len, int sender, int tag);

/* Both return memory for the caller to free. */
uint8_t *payload_new(size_t len, int tag);
void *zeroed(size_t len);

/* Every rank calls each of these, in the same order. */
void test_sizes(void);
void test_order(void);
void test_wildcards(void);
void test_probes(void);
void test_collectives(void);
void test_put_get(void);
void test_atomics(void);

/* This one needs MPI_THREAD_MULTIPLE. */
void test_threads(void);

#endif
