/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Put and get between fences, and atomics under a passive-target lock. */

#include <stdlib.h>

#include "mpi_check.h"

#define WINDOW_SIZE (1 << 20)
#define ROUNDS 10

enum {
	TICKETS,
	TICKET_SUM,
	WINNER,
	WINS,
	SLOTS
};

/* At offset 1, so that the bytes on both sides show an overrun. */
static void put_then_get(int len)
{
	uint8_t *window = zeroed(len + 2), *in = zeroed(len);
	uint8_t *out = payload_new(len, 0);
	MPI_Win win;

	MPI_Win_create(window, len + 2, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_fence(0, win);
	MPI_Put(out, len, MPI_BYTE, right, 1, len, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	payload_check(window + 1, len, left, 0);
	CHECK(window[0] == 0 && window[len + 1] == 0);

	payload_fill(window + 1, len, rank, 1);
	MPI_Win_fence(0, win);
	MPI_Get(in, len, MPI_BYTE, right, 1, len, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	payload_check(in, len, right, 1);

	MPI_Win_free(&win);
	free(out);
	free(in);
	free(window);
}

void test_put_get(void)
{
	for (int len = 1; len <= WINDOW_SIZE; len *= 32)
		put_then_get(len);
}

static void add(int64_t value, int slot, MPI_Win win)
{
	MPI_Accumulate(&value, 1, MPI_INT64_T, 0, slot, 1, MPI_INT64_T, MPI_SUM,
		       win);
	MPI_Win_flush(0, win);
}

/* Every rank draws tickets from rank 0, and one wins a compare-and-swap. */
static void contend(MPI_Win win)
{
	int64_t one = 1, nobody = 0, self = rank + 1, old;

	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, TICKETS, MPI_SUM,
				 win);
		MPI_Win_flush(0, win);
		add(old, TICKET_SUM, win);
	}

	/* Open MPI 4.1's osc/rdma crashes on a swap in the caller's own window.
	 */
	if (rank) {
		MPI_Compare_and_swap(&self, &nobody, &old, MPI_INT64_T, 0,
				     WINNER, win);
		MPI_Win_flush(0, win);
		add(old == nobody ? self : 0, WINS, win);
	}
	MPI_Win_unlock(0, win);
}

void test_atomics(void)
{
	int64_t *slots = zeroed(SLOTS * sizeof(*slots));
	int64_t tickets = (int64_t)ranks * ROUNDS;
	MPI_Win win;

	MPI_Win_create(slots, SLOTS * sizeof(*slots), sizeof(*slots),
		       MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	contend(win);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_free(&win);
	if (rank == 0) {
		CHECK(slots[TICKETS] == tickets);
		CHECK(slots[TICKET_SUM] == tickets * (tickets - 1) / 2);
		CHECK(slots[WINNER] != 0 && slots[WINS] == slots[WINNER]);
	}
	free(slots);
}
