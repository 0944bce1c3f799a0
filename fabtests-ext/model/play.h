/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Plays seeded random plans, and checks every byte and every promise of order.
 */
#ifndef FX_PLAY_H
#define FX_PLAY_H

#include "../common/remote.h"
#include "plan.h"

struct player;

struct game {
	enum fi_ep_type type; /* default: FI_EP_MSG */
	size_t lanes;

	/* These may be NULL.  Both players call them. */
	void (*joined)(struct player *player);
	/* Whether to play beyond $BRAID_ROUNDS; the first player decides. */
	bool (*goes_on)(void);
	void (*played)(struct player *player);
};

/* The first player initiates. */
struct player {
	const struct game *game;
	struct fx_remote remote;
	struct fx_side side;
	unsigned long seed, round;
	struct plan plan;
};

/* Call before the first call of libfabric. */
void play_prepare(void);

void play_in_threads(const struct game *game);
void play_on_wire(const struct game *game);

#endif /* FX_PLAY_H */
