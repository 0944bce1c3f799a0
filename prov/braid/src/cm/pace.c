/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The queue of calls that wait for their turn. */
#include "cm/pace.h"

#define MOST_CALLS 64
#define STALL_MS 250

static void admit(struct braid_timer *timer);
static void forget_stalled(struct braid_timer *timer);

static struct {
	struct braid_list waiting, calling;
	size_t calls;
	struct braid_timer admit, stall;
} pacer = {
	.waiting = { &pacer.waiting, &pacer.waiting },
	.calling = { &pacer.calling, &pacer.calling },
	.admit = { .entry = { &pacer.admit.entry, &pacer.admit.entry },
		   .expired = admit },
	.stall = { .entry = { &pacer.stall.entry, &pacer.stall.entry },
		   .expired = forget_stalled },
};

static void give_turn(struct braid_turn *turn)
{
	braid_list_add(&pacer.calling, &turn->entry);
	pacer.calls++;
	turn->counted = true;
	turn->take(turn);
}

static void admit(struct braid_timer *timer)
{
	while (pacer.calls < MOST_CALLS && !braid_list_empty(&pacer.waiting))
		give_turn(container_of(braid_list_pop(&pacer.waiting),
				       struct braid_turn, entry));
	if (!braid_list_empty(&pacer.waiting))
		braid_timer_start(&pacer.stall, STALL_MS);
}

static void forget_stalled(struct braid_timer *timer)
{
	for (; pacer.calls; pacer.calls--)
		container_of(braid_list_pop(&pacer.calling), struct braid_turn,
			     entry)
			->counted = false;
	admit(timer);
}

void braid_turn_request(struct braid_turn *turn)
{
	if (pacer.calls < MOST_CALLS && braid_list_empty(&pacer.waiting)) {
		give_turn(turn);
		return;
	}
	braid_list_add(&pacer.waiting, &turn->entry);
	if (!braid_list_linked(&pacer.stall.entry))
		braid_timer_start(&pacer.stall, STALL_MS);
}

/* The next call starts from a timer: it could fail, and so come back here. */
void braid_turn_end(struct braid_turn *turn)
{
	bool called = turn->counted;

	braid_list_del(&turn->entry);
	pacer.calls -= called;
	turn->counted = false;
	if (braid_list_empty(&pacer.waiting)) {
		braid_timer_stop(&pacer.admit);
		braid_timer_stop(&pacer.stall);
	} else if (called) {
		braid_timer_start(&pacer.admit, 0);
	}
}
