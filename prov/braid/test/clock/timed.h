/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checked transfers from side a to side b, timed by the virtual clock. */
#ifndef BRAID_TEST_TIMED_H
#define BRAID_TEST_TIMED_H

#include "../scenario/bed.h"

/* How many transfers a burst has, if the buffers hold that many. */
#define TIMED_BURST 8

enum timed_op {
	TIMED_SEND,
	TIMED_WRITE,
	TIMED_READ,
	TIMED_WRITE_SEND, /* a write, and 8 bytes that tell the peer of it */
	TIMED_OPS
};

struct timed_result {
	/* Until the last receive completes; with none, the last transmit. */
	double arrived_us;
	double completed_us; /* until both sides have all completions */
	uint64_t requests; /* on the send queues of both sides */
};

extern const struct sim_figures timed_figures;
extern const char *const timed_op_names[TIMED_OPS];

/* Connects the bed's pair, with all its lanes, on the "roce" profile. */
void timed_open(struct fx_config config, const struct sim_figures *chosen);

/*
 * Posts `count` transfers at once, with their receives posted before.  They
 * follow a small message, so nothing is known to be placed when they start.
 */
struct timed_result timed_run(enum timed_op op, size_t len, size_t count);

/* The one-way trips until a transfer arrives: how it slows as the wire does. */
double timed_trips(enum timed_op op, size_t len);

/* The same on a wire so long that every refill of a window is waited for. */
unsigned int timed_far_trips(enum timed_op op, size_t len);

/* How long the port takes to send so many bytes. */
double timed_port_us(size_t len);

#endif
