/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the connections of one domain share. */
#ifndef BRAID_CONN_HUB_H
#define BRAID_CONN_HUB_H

#include "conn/op.h"
#include "conn/window.h"

struct braid_hub {
	struct braid_stock ops;
	struct braid_stock
		spare_ops; /* for when stalled peers hold all `ops` */
	struct braid_stock chunks;
	struct braid_stock ack_receives;
	struct braid_domain *domain;
	unsigned int users;
	struct braid_list conns;

	uint64_t word,
		sink; /* the two sides of the READs that prove placement */
	struct ibv_mr *word_mr, *sink_mr;

	struct braid_windows windows;

	/* Each timer has the control thread post its task. */
	struct braid_timer tick_timer, hurry_timer;
	struct braid_task tick, hurry;
	bool hurrying;
	bool short_of_ops;
	size_t spare_ops_taken;
};

int braid_hub_get(struct braid_domain *domain, struct braid_hub **hub);
void braid_hub_put(struct braid_hub *hub);

/* Pumps every connection in a moment: for news that no completion brings. */
void braid_hub_hurry(struct braid_hub *hub);

#endif
