/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Paces the process's calls, so that thousands at once do not all time out
 * behind each other.  Calls that get no answer soon stop counting, so that
 * silent peers do not hold up the rest.  All is under the control lock.
 */
#include "transport/internal.h"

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

static void give_turn(struct braid_conn *conn)
{
	braid_list_add(&pacer.calling, &conn->turn);
	pacer.calls++;
	braid_conn_take_turn(conn);
}

static void admit(struct braid_timer *timer)
{
	while (pacer.calls < MOST_CALLS && !braid_list_empty(&pacer.waiting))
		give_turn(container_of(braid_list_pop(&pacer.waiting),
				       struct braid_conn, turn));
	if (!braid_list_empty(&pacer.waiting))
		braid_timer_start(&pacer.stall, STALL_MS);
}

static void forget_stalled(struct braid_timer *timer)
{
	for (; pacer.calls; pacer.calls--)
		braid_list_pop(&pacer.calling);
	admit(timer);
}

void braid_pace_join(struct braid_conn *conn)
{
	conn->state = BRAID_CONN_QUEUED;
	if (pacer.calls < MOST_CALLS && braid_list_empty(&pacer.waiting)) {
		give_turn(conn);
		return;
	}
	braid_list_add(&pacer.waiting, &conn->turn);
	if (!braid_list_linked(&pacer.stall.entry))
		braid_timer_start(&pacer.stall, STALL_MS);
}

/* The next call starts from a timer: it could fail, and so come back here. */
void braid_pace_leave(struct braid_conn *conn)
{
	bool called = conn->state == BRAID_CONN_DIALING &&
		      braid_list_linked(&conn->turn);

	braid_list_del(&conn->turn);
	pacer.calls -= called;
	if (braid_list_empty(&pacer.waiting)) {
		braid_timer_stop(&pacer.admit);
		braid_timer_stop(&pacer.stall);
	} else if (called) {
		braid_timer_start(&pacer.admit, 0);
	}
}
