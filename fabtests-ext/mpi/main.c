/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An MPI program, for two or more ranks, that checks every byte it moves. Given
 * a file's name, it repeats its tests, or with "steady" only passes messages
 * round the ring, until that file exists.  Given "threads", it adds a test with
 * those.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

static void run_tests(void)
{
	for (size_t i = 0; i < COUNT_OF(tests); i++) {
		tests[i].run();
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 0) {
			printf("ok: %s\n", tests[i].name);
			fflush(stdout);
		}
	}
}

static int is_over(const char *file)
{
	int over = rank == 0 && !access(file, F_OK);

	MPI_Bcast(&over, 1, MPI_INT, 0, MPI_COMM_WORLD);
	return over;
}

static void pass_steadily(const char *file)
{
	double last, longest = 0;

	MPI_Barrier(MPI_COMM_WORLD);
	last = MPI_Wtime();
	if (rank == 0) {
		puts("ok: connected");
		fflush(stdout);
	}
	for (int tag = 0; !is_over(file); tag = (tag + 1) % 1000) {
		size_t len = (size_t)8 << tag % 12;
		uint8_t *out = payload_new(len, tag), *in = zeroed(len);

		MPI_Sendrecv(out, (int)len, MPI_BYTE, right, tag, in, (int)len,
			     MPI_BYTE, left, tag, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
		payload_check(in, len, left, tag);
		free(out);
		free(in);
		if (MPI_Wtime() - last > longest)
			longest = MPI_Wtime() - last;
		last = MPI_Wtime();
	}
	if (rank == 0)
		printf("longest pause: %.0f ms\n", 1000 * longest);
}

int main(int argc, char **argv)
{
	int threaded = argc == 2 && !strcmp(argv[1], "threads"), level;

	MPI_Init_thread(&argc, &argv,
			threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
			&level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;

	if (threaded) {
		CHECK(level == MPI_THREAD_MULTIPLE);
		test_threads();
		run_tests();
	} else if (argc > 2 && !strcmp(argv[2], "steady")) {
		pass_steadily(argv[1]);
	} else {
		do
			run_tests();
		while (argc > 1 && !is_over(argv[1]));
	}
	MPI_Finalize();
	return 0;
}
