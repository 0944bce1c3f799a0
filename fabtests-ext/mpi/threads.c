/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Threads that pass messages round the ring, each on its own communicator. */
#include <pthread.h>
#include <stdlib.h>

#include "mpi_check.h"

#define THREADS 4
#define ROUNDS 36

static MPI_Comm comms[THREADS];

static void *pass(void *arg)
{
	MPI_Comm *comm = arg;
	int first = (int)(comm - comms) * ROUNDS;

	for (int tag = first; tag < first + ROUNDS; tag++) {
		size_t len = (size_t)8 << tag % 18;
		uint8_t *out = payload_new(len, tag), *in = zeroed(len);
		int sum;

		MPI_Sendrecv(out, (int)len, MPI_BYTE, right, tag, in, (int)len,
			     MPI_BYTE, tag % 2 ? left : MPI_ANY_SOURCE, tag,
			     *comm, MPI_STATUS_IGNORE);
		payload_check(in, len, left, tag);
		MPI_Allreduce(&tag, &sum, 1, MPI_INT, MPI_SUM, *comm);
		CHECK(sum == tag * ranks);
		free(out);
		free(in);
	}
	return NULL;
}

void test_threads(void)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, pass, &comms[i]));
	for (int i = 0; i < THREADS; i++) {
		CHECK(!pthread_join(threads[i], NULL));
		MPI_Comm_free(&comms[i]);
	}
}
