/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Paces the process's calls, so that thousands at once do not all time out
 * behind each other.  Calls that get no answer soon stop counting, so that
 * silent peers do not hold up the rest.  Call these with the control lock.
 */
#ifndef BRAID_CM_PACE_H
#define BRAID_CM_PACE_H

#include "util/control.h"

struct braid_turn {
	struct braid_list entry;
	bool counted; /* among the calls that are under way */
	void (*take)(struct braid_turn *turn);
};

/* Calls take() now, or later on the control thread. */
void braid_turn_request(struct braid_turn *turn);

/* The call is over, or no longer wanted.  Harmless if there is none. */
void braid_turn_end(struct braid_turn *turn);

#endif
