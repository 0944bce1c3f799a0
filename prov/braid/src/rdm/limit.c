/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Holds new connections back at the limit, and chooses those to park. */
#include "rdm/limit.h"

#include "rdm/park.h"

#define LEAST_DEFAULT 64
#define MOST_DEFAULT 4096
#define MOST_HELD 4096
#define PATIENCE_MS 1000
/* An application that has not tried again for so long waits no more. */
#define RETRY_MS 100
/* Of the limit: so much more room is made than is needed. */
#define HEADROOM 16

struct held_call {
	struct braid_rdm_call call;
	struct braid_limit *limit;
	struct braid_list entry;
	struct braid_map_node by_name;
	uint64_t since_ms;
};

static struct braid_ep *ep_of(struct braid_limit *limit)
{
	return &container_of(limit, struct braid_rdm_ep, limit)->ep;
}

static struct braid_rdm_conn *first_of(const struct braid_list *candidates)
{
	return container_of(candidates->next, struct braid_rdm_conn, candidate);
}

static struct held_call *oldest_held(const struct braid_limit *limit)
{
	return container_of(limit->held.next, struct held_call, entry);
}

static size_t waiting(const struct braid_limit *limit)
{
	return limit->held_by_name.count + (limit->wanted_ms != 0);
}

/* If calls took all the room, ends that hold each other's could make none. */
static bool may_dial(const struct braid_limit *limit)
{
	return limit->dialing < (limit->most + 1) / 2;
}

/* Room is kept for the application, lest a stream of calls starve it. */
static size_t taken(const struct braid_limit *limit)
{
	return limit->count + (limit->wanted_ms && may_dial(limit));
}

static bool has_room_for_call(const struct braid_limit *limit)
{
	return limit->overdrawn || taken(limit) < limit->most;
}

static void release_held(struct held_call *held, bool answers)
{
	braid_list_del(&held->entry);
	braid_map_del(&held->limit->held_by_name, &held->by_name);
	if (answers)
		held->limit->answer(held->limit, &held->call);
	braid_cm_id_close(&held->call.request);
	free(held);
}

static void release_oldest(struct braid_limit *limit, bool answers)
{
	release_held(container_of(braid_list_pop(&limit->held),
				  struct held_call, entry),
		     answers);
}

/* Any other event says that the caller has given up, or the device is going. */
static void on_held_event(struct braid_cm_id *cm,
			  const struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_ADDR_CHANGE)
		release_held(container_of(cm, struct held_call, call.request),
			     false);
}

/* A caller that is closing waits only one time-out for its injects to leave. */
static void answer_held(struct braid_limit *limit)
{
	while (!braid_list_empty(&limit->held) &&
	       braid_rdm_of(ep_of(limit))->answering < BRAID_MOST_ANSWERING) {
		if (!has_room_for_call(limit) &&
		    braid_now_ms() - oldest_held(limit)->since_ms <
			    braid_params.timeout_ms / 2)
			return;
		release_oldest(limit, true);
	}
}

static void make_room(struct braid_limit *limit)
{
	braid_task_post(ep_of(limit)->worker, &limit->trim);
	braid_limit_tick_soon(limit);
}

static void note_wait(struct braid_limit *limit)
{
	if (!limit->stuck_ms)
		limit->stuck_ms = braid_now_ms();
	make_room(limit);
}

static void check_patience(struct braid_limit *limit)
{
	if (limit->stuck_ms && braid_now_ms() - limit->stuck_ms > PATIENCE_MS)
		limit->overdrawn = true;
}

static void tick(struct braid_timer *timer)
{
	struct braid_limit *limit =
		container_of(timer, struct braid_limit, timer);

	if (braid_now_ms() - limit->wanted_ms > RETRY_MS)
		limit->wanted_ms = 0;
	if (waiting(limit)) {
		check_patience(limit);
		braid_limit_tick_soon(limit);
	} else if (limit->count < limit->most) {
		limit->overdrawn = false;
	}
	answer_held(limit);
	limit->ticked = true;
	braid_task_post(ep_of(limit)->worker, &limit->trim);
	braid_worker_insist(ep_of(limit)->worker);
}

static void warn_once(struct braid_limit *limit)
{
	if (limit->warned || !limit->overdrawn || limit->count <= limit->most)
		return;
	limit->warned = true;
	braid_warn(
		"the RDM endpoint has gone beyond its limit of %zu connections: they are in use, or their peers do not agree to park them (see FI_BRAID_MAX_CONNECTIONS)",
		limit->most);
}

/* The data path keeps no time, so a use shows as a change of these counts. */
static bool was_used(struct braid_rdm_conn *conn)
{
	uint64_t seen = conn->seen;

	conn->seen = conn->base.ordered->posted + conn->base.received;
	return conn->seen != seen;
}

/* Each that was used since it was last at the front goes to the back. */
static void choose(struct braid_limit *limit, size_t surplus)
{
	while (limit->leaving < surplus && !braid_list_empty(&limit->in_use)) {
		struct braid_rdm_conn *conn = first_of(&limit->in_use);

		if (braid_conn_has_failed(&conn->base) || was_used(conn)) {
			braid_park_offer(conn);
		} else {
			braid_park_want(conn);
			limit->leaving++;
		}
	}
}

/* One that has not left by the next tick may never, so another is chosen. */
static void trim(struct braid_task *task)
{
	struct braid_limit *limit =
		container_of(task, struct braid_limit, trim);
	size_t demand;
	bool ticked;

	braid_control_lock();
	warn_once(limit);
	demand = taken(limit) + limit->held_by_name.count;
	ticked = limit->ticked;
	limit->ticked = false;
	if (demand > limit->most && !braid_list_empty(&limit->in_use))
		braid_limit_tick_soon(limit);
	braid_control_unlock();

	if (ticked)
		limit->leaving = 0;
	if (demand > limit->most)
		choose(limit, demand - limit->most + limit->most / HEADROOM);
	while (ticked && !braid_list_empty(&limit->removed)) {
		if (first_of(&limit->removed)->removed)
			braid_park_want(first_of(&limit->removed));
		else
			braid_park_offer(first_of(&limit->removed));
	}
}

void braid_limit_init(struct braid_limit *limit, braid_limit_answerer *answer)
{
	limit->answer = answer;
	braid_list_init(&limit->in_use);
	braid_list_init(&limit->removed);
	braid_list_init(&limit->held);
	braid_task_init(&limit->trim, trim);
	braid_timer_init(&limit->timer, tick);
}

/* By default a rank on each CPU can have all lanes of all its connections. */
void braid_limit_start(struct braid_limit *limit)
{
	const struct braid_ep *ep = ep_of(limit);
	size_t share = (size_t)ep->device->attr.max_qp / ep->lanes /
		       (size_t)sysconf(_SC_NPROCESSORS_ONLN);

	limit->most = braid_params.max_connections
			      ? braid_params.max_connections
			      : braid_max(braid_min(share, MOST_DEFAULT),
					  LEAST_DEFAULT);
}

void braid_limit_stop(struct braid_limit *limit)
{
	while (!braid_list_empty(&limit->held))
		release_oldest(limit, false);
	braid_map_fini(&limit->held_by_name);
	braid_timer_stop(&limit->timer);
	braid_task_cancel(ep_of(limit)->worker, &limit->trim);
}

bool braid_limit_admits(struct braid_limit *limit)
{
	bool has_room = limit->count < limit->most && may_dial(limit);

	if (!has_room)
		check_patience(limit);
	if (has_room || limit->overdrawn) {
		limit->wanted_ms = limit->stuck_ms = 0;
		if (waiting(limit))
			note_wait(limit);
		else if (!has_room)
			make_room(limit);
		return true;
	}
	limit->wanted_ms = braid_now_ms();
	note_wait(limit);
	return false;
}

void braid_limit_queue(struct braid_limit *limit, struct braid_rdm_call *call)
{
	struct held_call *held = NULL;

	if (waiting(limit) < MOST_HELD && !has_room_for_call(limit))
		held = malloc(sizeof(*held));
	if (!held) {
		limit->answer(limit, call);
		if (limit->count > limit->most)
			make_room(limit);
		return;
	}
	held->call = *call;
	held->limit = limit;
	held->since_ms = braid_now_ms();
	braid_cm_id_move(&held->call.request, &call->request, on_held_event);
	braid_list_add(&limit->held, &held->entry);
	braid_map_add(&limit->held_by_name, &held->by_name,
		      braid_addr_hash(&call->peer));
	note_wait(limit);
}

void braid_limit_expedite(struct braid_limit *limit,
			  const union braid_addr *peer)
{
	for (struct braid_map_node *node = braid_map_find(
		     &limit->held_by_name, braid_addr_hash(peer));
	     node; node = braid_map_next(node)) {
		struct held_call *held =
			container_of(node, struct held_call, by_name);

		if (!braid_addr_compare(&held->call.peer, peer)) {
			release_held(held, true);
			return;
		}
	}
}

void braid_limit_release(struct braid_limit *limit)
{
	limit->leaving -= limit->leaving != 0;
	if (--limit->count < limit->most)
		limit->overdrawn = false;
	answer_held(limit);
	limit->stuck_ms = waiting(limit) ? braid_now_ms() : 0;
}
