/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The limit on an endpoint's connections.  At the limit, those that have gone
 * longest unused are parked (rdm/park.h).  Meanwhile calls from peers are held,
 * and the application hears -FI_EAGAIN for a peer that is not connected.
 *
 * A program may need more at once, and a peer may never agree.  So when nothing
 * has made room for a while, the limit is *overdrawn* until there is room.
 */
#ifndef BRAID_RDM_LIMIT_H
#define BRAID_RDM_LIMIT_H

#include "cm/wire.h"
#include "device/cm_id.h"
#include "rdm/packet.h"
#include "util/map.h"
#include "worker/worker.h"

#define BRAID_LIMIT_TICK_MS 20

struct braid_limit;

/* A peer's request for a connection. */
struct braid_rdm_call {
	struct braid_cm_id request;
	struct rdma_conn_param asked;
	struct braid_cm_data cm_data;
	struct braid_rdm_cm_data caller;
	union braid_addr peer;
	uint16_t via; /* see rdm/extra.h */
};

/* Takes over call->request. */
typedef void braid_limit_answerer(struct braid_limit *limit,
				  struct braid_rdm_call *call);

struct braid_limit {
	size_t most;
	braid_limit_answerer *answer;

	/* The worker's.  The lists have the connections that could be parked.
	 */
	struct braid_list in_use; /* roughly by their last use */
	struct braid_list removed; /* from the address vector */
	size_t leaving; /* chosen since the last tick, and not closed yet */
	struct braid_task trim;

	/* Under the control lock. */
	size_t count; /* connections that have a QP */
	size_t dialing; /* those that this end is calling */
	struct braid_list held; /* calls, the oldest first */
	struct braid_map held_by_name;
	uint64_t wanted_ms; /* when the application last found no room, or 0 */
	uint64_t stuck_ms; /* since when somebody waits in vain, or 0 */
	bool overdrawn, warned, ticked;
	struct braid_timer timer;
};

void braid_limit_init(struct braid_limit *limit, braid_limit_answerer *answer);

/* All the rest need the control lock.  This one fixes the limit. */
void braid_limit_start(struct braid_limit *limit);
/* Drops the held calls.  Harmless a second time. */
void braid_limit_stop(struct braid_limit *limit);

/* Whether this end may call a new peer.  If not, room is being made. */
bool braid_limit_admits(struct braid_limit *limit);

/* Answers a call that needs a new connection, now or when there is room. */
void braid_limit_queue(struct braid_limit *limit, struct braid_rdm_call *call);

/* Answers this peer's call now, if one is held. */
void braid_limit_expedite(struct braid_limit *limit,
			  const union braid_addr *peer);

/* A connection is gone.  Needs the worker too. */
void braid_limit_release(struct braid_limit *limit);

static inline void braid_limit_tick_soon(struct braid_limit *limit)
{
	if (!braid_list_linked(&limit->timer.entry))
		braid_timer_start(&limit->timer, BRAID_LIMIT_TICK_MS);
}

#endif
