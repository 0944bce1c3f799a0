/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An MPI program, for two or more ranks, that checks every byte it moves. */

#include <stdio.h>
#include <stdlib.h>

#include "mpi_check.h"

int rank, ranks, left, right;

static const struct {
	const char *name;
	void (*run)(void);
} tests[] = {
	{ "sizes", test_sizes },
	{ "order", test_order },
	{ "wildcards", test_wildcards },
	{ "probes", test_probes },
	{ "collectives", test_collectives },
	{ "put and get", test_put_get },
	{ "atomics", test_atomics },
};

void check_failed(const char *file, int line, const char *what)
{
	fprintf(stderr, "rank %d: %s:%d: %s\n", rank, file, line, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;

	for (size_t i = 0; i < COUNT_OF(tests); i++) {
		tests[i].run();
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 0) {
			printf("ok: %s\n", tests[i].name);
			fflush(stdout);
		}
	}
	MPI_Finalize();
	return 0;
}
