/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The model: a seeded plan of operations, and the bytes that each must leave
 * behind if the endpoint keeps its order.  Both sides work it out alike.
 */
#ifndef FX_PLAN_H
#define FX_PLAN_H

#include "../common/transfer.h"

#define PLAN_STEPS 24
#define PLAN_STRIPE_MIN 16384
#define PLAN_LARGEST (160 * FX_KIB)
#define PLAN_RDM_ORDER                                                         \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW |           \
	 FI_ORDER_SAS)
#define PLAN_ORDER (PLAN_RDM_ORDER | FI_ORDER_RAS | FI_ORDER_WAS)

/*
 * The initiator has a slot for each step.  So has the target, to receive sends,
 * and after those an area small enough that reads and writes often overlap.
 */
#define PLAN_SLOTS (PLAN_STEPS * PLAN_LARGEST)
#define PLAN_AREA (3 * PLAN_LARGEST)
#define PLAN_REGION (PLAN_SLOTS + PLAN_AREA)

/* A send's peer_at is where the target posts its receive. */
struct plan_step {
	struct fx_request request;
	uint64_t seed;
	size_t receive_iovs;
};

/* Start from zeroes, with the state set to the seed, and `rdm` set. */
struct plan {
	uint64_t state;
	bool rdm; /* nothing follows a send but sends */
	struct plan_step steps[PLAN_STEPS];
	char region[PLAN_REGION]; /* the target's bytes after the round */
	uint8_t writer[PLAN_REGION]; /* the last step that wrote each */
	char fetched[PLAN_SLOTS]; /* what each read must return */
};

/* A round ends with a send.  It begins when the one before has completed. */
void plan_next_round(struct plan *plan, const struct fi_info *info);

/* Whether the target gets a completion. */
bool plan_is_heard(const struct plan_step *step);

#endif /* FX_PLAN_H */
