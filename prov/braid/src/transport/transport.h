/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the connections of one domain share. */
#ifndef BRAID_TRANSPORT_TRANSPORT_H
#define BRAID_TRANSPORT_TRANSPORT_H

#include "msg/window.h"
#include "transport/op.h"

struct braid_transport {
	struct braid_bufpool ops;
	struct braid_bufpool
		spare_ops; /* for when stalled peers hold all `ops` */
	struct braid_bufpool ctrls;
	struct braid_bufpool ack_receives;
	struct braid_domain *domain;
	unsigned int users;
	struct braid_list conns;

	uint64_t word,
		sink; /* the two sides of the READs that prove placement */
	struct ibv_mr *word_mr, *sink_mr;

	struct braid_windows windows;

	/* Each timer has the control thread post its task. */
	struct braid_timer tick_timer, retry_timer;
	struct braid_task tick, retry;
	bool retrying;
	bool short_of_ops;
	size_t spare_ops_taken;
};

int braid_transport_get(struct braid_domain *domain,
			struct braid_transport **transport);
void braid_transport_put(struct braid_transport *transport);

/* Pumps every connection in a moment: for news that no completion brings. */
void braid_transport_retry(struct braid_transport *transport);

#endif
