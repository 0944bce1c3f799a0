/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * State machines.  Each is an enum of states and one table of transitions,
 * indexed by event, and its state changes only through braid_fsm_take().
 */
#ifndef BRAID_UTIL_FSM_H
#define BRAID_UTIL_FSM_H

#include "util/debug.h"

#define BRAID_IN(state) (1U << (state))

struct braid_transition {
	const char *name;
	uint32_t from; /* a mask of BRAID_IN() */
	unsigned int to;
};

static inline bool braid_fsm_allows(const struct braid_transition *transition,
				    unsigned int state)
{
	return transition->from & BRAID_IN(state);
}

/* Returns the next state.  The table must allow the transition. */
static inline unsigned int braid_fsm_take(
	const struct braid_transition *transition, unsigned int state,
	const void *object)
{
	braid_trace("%s: %p goes from state %u to %u", transition->name, object,
		    state, transition->to);
	if (BRAID_DEBUG && !braid_fsm_allows(transition, state))
		braid_broken(__FILE__, __LINE__, transition->name);
	return transition->to;
}

#endif
