/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the connections of one worker share. */
#ifndef BRAID_TRANSPORT_TRANSPORT_H
#define BRAID_TRANSPORT_TRANSPORT_H

#include "transport/op.h"
#include "worker/bufpool.h"

/* A task that the control thread posts after a delay. */
struct braid_alarm {
	struct braid_timer timer;
	struct braid_task task;
	struct braid_worker *worker;
};

struct braid_transport {
	struct braid_bufpool ops;
	struct braid_bufpool spare_ops; /* for when `ops` are all stalled */
	size_t spare_ops_taken;
	struct braid_bufpool ctrls, ctrl_receives;
	struct braid_worker *worker;
	unsigned int users;

	/* The source and the sink of the READs that flush a lane. */
	uint64_t word, sink;
	struct ibv_mr *word_mr, *sink_mr;

	/* Only the connections that need it are on each list. */
	struct braid_list retrying; /* for news that no completion brings */
	struct braid_list unsignalled; /* may hold unsignalled operations */
	struct braid_list watched; /* whose peer's silence matters */
	struct braid_alarm retry, keepalive;
	bool retry_due, short_of_ops;
};

/* The first use makes worker->transport, and the last ends it. */
int braid_transport_get(struct braid_worker *worker);
void braid_transport_put(struct braid_transport *transport);

#endif
