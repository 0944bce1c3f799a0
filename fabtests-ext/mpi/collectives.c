/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Broadcast, all-gather, all-to-all and all-reduce, small and large. */

#include <stdlib.h>

#include "mpi_check.h"

static void broadcast(int len)
{
	for (int root = 0; root < ranks; root++) {
		uint8_t *buf = payload_new(len, 0);

		MPI_Bcast(buf, len, MPI_BYTE, root, MPI_COMM_WORLD);
		payload_check(buf, len, root, 0);
		free(buf);
	}
}

static void all_gather(size_t len)
{
	uint8_t *out = payload_new(len, 1), *in = zeroed(len * ranks);

	MPI_Allgather(out, (int)len, MPI_BYTE, in, (int)len, MPI_BYTE,
		      MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		payload_check(in + peer * len, len, peer, 1);
	free(in);
	free(out);
}

static void all_to_all(size_t len)
{
	uint8_t *out = zeroed(len * ranks), *in = zeroed(len * ranks);

	for (int peer = 0; peer < ranks; peer++)
		payload_fill(out + peer * len, len, rank, peer);
	MPI_Alltoall(out, (int)len, MPI_BYTE, in, (int)len, MPI_BYTE,
		     MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		payload_check(in + peer * len, len, peer, rank);
	free(in);
	free(out);
}

static void all_reduce(int count)
{
	int *values = zeroed(count * sizeof(*values));

	for (int i = 0; i < count; i++)
		values[i] = (i + 1) * (rank + 1);
	MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM,
		      MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		CHECK(values[i] == (i + 1) * ranks * (ranks + 1) / 2);
	free(values);
}

void test_collectives(void)
{
	static const int sizes[] = { 1, 1000, 200003 };

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		broadcast(sizes[i]);
		all_gather(sizes[i]);
		all_to_all(sizes[i]);
		all_reduce(sizes[i]);
	}
}
