/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends and receives: every size class, ordering, wildcards and probes. */

#include <stdlib.h>

#include "mpi_check.h"

#define MAX_SIZE (16 << 20)
#define BURST 32

/* Inject, eager and rendezvous sizes, for the tests of matching. */
static const int mixed_sizes[] = { 8, 300001, 0, 3000, 70000 };

static int mixed_size(int i)
{
	return mixed_sizes[i % COUNT_OF(mixed_sizes)];
}

static int received(const MPI_Status *status)
{
	int len;

	MPI_Get_count(status, MPI_BYTE, &len);
	return len;
}

/* Fresh buffers each time, so that a stale registration shows. */
static void pass_right(int len, int tag)
{
	uint8_t *out = payload_new(len, tag), *in = zeroed(len + 1);
	MPI_Status status;

	MPI_Sendrecv(out, len, MPI_BYTE, right, tag, in, len + 1, MPI_BYTE,
		     left, tag, MPI_COMM_WORLD, &status);
	CHECK(received(&status) == len);
	payload_check(in, len, left, tag);
	CHECK(in[len] == 0);
	free(in);
	free(out);
}

void test_sizes(void)
{
	int tag = 0;

	for (int len = 1; len <= MAX_SIZE; len *= 2) {
		pass_right(len, tag++);
		if (len > 1 << 20)
			continue;
		pass_right(len - 1, tag++);
		pass_right(len + 1, tag++);
	}
}

/* Runs receive(i) for each message of a burst that the left rank has sent. */
static void burst(int same_tag, void (*receive)(int i))
{
	MPI_Request sends[BURST];
	uint8_t *out[BURST];

	for (int i = 0; i < BURST; i++) {
		out[i] = payload_new(mixed_size(i), i);
		MPI_Isend(out[i], mixed_size(i), MPI_BYTE, right,
			  same_tag ? 0 : i, MPI_COMM_WORLD, &sends[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < BURST; i++)
		receive(i);
	for (int i = 0; i < BURST; i++) {
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
		free(out[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

/* Receives with the given envelope, which must match message i. */
static MPI_Status expect(int i, int source, int tag)
{
	uint8_t *in = zeroed(mixed_size(i));
	MPI_Status status;

	MPI_Recv(in, mixed_size(i), MPI_BYTE, source, tag, MPI_COMM_WORLD,
		 &status);
	CHECK(status.MPI_SOURCE == left && received(&status) == mixed_size(i));
	payload_check(in, mixed_size(i), left, i);
	free(in);
	return status;
}

static void receive_in_order(int i)
{
	expect(i, left, 0);
}

static void receive_backwards(int i)
{
	expect(BURST - 1 - i, left, BURST - 1 - i);
}

void test_order(void)
{
	burst(1, receive_in_order);
	burst(0, receive_backwards);
}

static void receive_wildcard(int i)
{
	int source = i % 3 == 0 ? left : MPI_ANY_SOURCE;
	int tag = i % 3 == 1 ? i : MPI_ANY_TAG;

	CHECK(expect(i, source, tag).MPI_TAG == i);
}

void test_wildcards(void)
{
	burst(0, receive_wildcard);
}

static void receive_probed(int i)
{
	MPI_Status status;
	int found;

	MPI_Iprobe(MPI_ANY_SOURCE, BURST, MPI_COMM_WORLD, &found, &status);
	CHECK(!found);
	MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
	CHECK(status.MPI_TAG == i && received(&status) == mixed_size(i));
	expect(i, status.MPI_SOURCE, status.MPI_TAG);
}

static void receive_claimed(int i)
{
	uint8_t *in = zeroed(mixed_size(i));
	MPI_Message message;
	MPI_Status status;
	int found;

	MPI_Mprobe(left, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
	CHECK(status.MPI_TAG == i && received(&status) == mixed_size(i));
	MPI_Iprobe(left, i, MPI_COMM_WORLD, &found, &status);
	CHECK(!found);
	MPI_Mrecv(in, mixed_size(i), MPI_BYTE, &message, &status);
	payload_check(in, mixed_size(i), left, i);
	free(in);
}

void test_probes(void)
{
	burst(0, receive_probed);
	burst(0, receive_claimed);
}
