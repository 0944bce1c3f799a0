/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Counts MPI_Isend() on rank 0 and MPI_Irecv() on rank 1.  The ranks take turns
 * through two FIFOs, so that neither spins while the other works. scripts/bench
 * compiles this with the MPI that it measures.
 */
#include <fcntl.h>
#include <mpi.h>
#include <poll.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include "../common/harness.h"
#include "batch.h"
#include "cell.h"
#include "threads.h"

#define LARGEST (64 << 10)

/* A turn that lasts this long is stuck in a call that needs the other rank. */
#define STUCK_MILLISECONDS 3000

/* A window that needs more turns is waiting for a connection or a timer. */
#define PROMPT_TURNS 8

static int rank, own_fifo, peer_fifo;
static size_t size;
static char *payloads, *expected;
static MPI_Request requests[BATCH_WINDOW];
static int pending;
static unsigned int turns;

/* For the harness's checks, since MPI brings its own libfabric or none. */
const char *fi_strerror(int errnum)
{
	return "an MPI error";
}

static int open_fifo(const char *directory, int reader)
{
	char path[256];
	int fd;

	snprintf(path, sizeof(path), "%s/turn%d", directory, reader);
	fd = open(path, O_RDWR | O_CLOEXEC);
	CHECK(fd >= 0);
	return fd;
}

static void give_turn(void)
{
	if (++turns > PROMPT_TURNS)
		threads_hold(false);
	batch_settle();
	CHECK_EQ(write(peer_fifo, &pending, sizeof(pending)), sizeof(pending));
}

static void make_progress(void)
{
	int found;

	threads_hold(false);
	BATCH_COUNT();
	CHECK_OK(MPI_Iprobe(!rank, BATCH_WINDOW, MPI_COMM_WORLD, &found,
			    MPI_STATUS_IGNORE));
	BATCH_UNCOUNT();
}

/* Returns how many requests the other rank has pending. */
static int await_turn(void)
{
	struct pollfd fifo = { .fd = own_fifo, .events = POLLIN };
	int theirs;

	for (int wait = STUCK_MILLISECONDS; poll(&fifo, 1, wait) != 1; wait = 1)
		make_progress();
	CHECK_EQ(read(own_fifo, &theirs, sizeof(theirs)), sizeof(theirs));
	return theirs;
}

static void post(void)
{
	BATCH_COUNT();
	for (int n = 0; n < BATCH_WINDOW; n++) {
		char *buf = payloads + n * size;

		if (rank == 0)
			CHECK_OK(MPI_Isend(buf, size, MPI_BYTE, 1, n,
					   MPI_COMM_WORLD, &requests[n]));
		else
			CHECK_OK(MPI_Irecv(buf, size, MPI_BYTE, 0, n,
					   MPI_COMM_WORLD, &requests[n]));
	}
	BATCH_UNCOUNT();
	pending = BATCH_WINDOW;
	turns = 0;
}

static void reap(void)
{
	MPI_Status statuses[BATCH_WINDOW];
	int indices[BATCH_WINDOW], done = 1;

	BATCH_COUNT();
	for (; pending && done; pending -= done)
		CHECK_OK(MPI_Testsome(BATCH_WINDOW, requests, &done, indices,
				      statuses));
	BATCH_UNCOUNT();
}

/* Rank 1 has the turn between windows, and the last turn of one is rank 0's. */
static void send_window(uint64_t seed)
{
	int theirs;

	await_turn();
	batch_stamp(payloads, size, seed);
	post();
	give_turn();
	do {
		theirs = await_turn();
		reap();
		give_turn();
	} while (pending || theirs);
}

static void receive_window(uint64_t seed)
{
	int theirs;

	post();
	give_turn();
	await_turn();
	do {
		reap();
		give_turn();
		theirs = await_turn();
	} while (pending || theirs);
	batch_stamp(expected, size, seed);
	CHECK(!memcmp(payloads, expected, BATCH_WINDOW * size));
}

int main(int argc, char **argv)
{
	if (argc < 3) {
		fprintf(stderr,
			"usage: %s DIRECTORY CELL...\nscripts/bench runs this.\n",
			argv[0]);
		return 2;
	}
	CHECK_OK(MPI_Init(NULL, NULL));
	CHECK_OK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
	own_fifo = open_fifo(argv[1], rank);
	peer_fifo = open_fifo(argv[1], !rank);
	payloads = batch_buffer(LARGEST);
	expected = batch_buffer(LARGEST);
	batch_start();
	CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
	for (int i = 2; i < argc; i++) {
		double start = fx_now();

		size = cell_parse(argv[i]).number;
		CHECK(size <= LARGEST);
		batch_measure(argv[i], size, batch_windows(size),
			      rank == 0 ? send_window : receive_window);
		CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
		if (rank == 1)
			printf("counted %s in %.1f s\n", argv[i],
			       fx_now() - start);
		fflush(stdout);
	}
	batch_suspend();
	CHECK_OK(MPI_Finalize());
	return 0;
}
