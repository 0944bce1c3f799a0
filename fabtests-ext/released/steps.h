/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The transfers that this build and the release make, both running the same. */
#ifndef RELEASED_STEPS_H
#define RELEASED_STEPS_H

#include "../common/remote.h"

/* What a paused receiver keeps, for pause_steps(). */
#define UNEXPECTED_SIZE "16K"

extern struct fx_remote remote;
extern struct fx_side *const side;

/* Whether this end starts the step's transfers; the other end is the target. */
extern bool active;
extern bool is_this_build;

void meet(void);

void msg_steps(void);
void refusal_steps(void);
void iwarp_steps(void);
void dgram_steps(void);
void rdm_message_steps(void);
void context_steps(void);
void rdm_rma_steps(void);
void pause_steps(void);
void cancel_steps(void);
void flood_steps(void);
void gpu_msg_steps(void);

#endif
