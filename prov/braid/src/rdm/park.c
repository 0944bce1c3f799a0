/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The handshake by which two ends agree to park their connection. */
#include "rdm/park.h"

#include "rdm/tx.h"

enum event {
	WANT,
	ASK,
	WITHDRAW,
	INVITE,
	AGREE,
	GIVE_UP
};

#define IN(state) BRAID_IN(BRAID_PARK_##state)
#define ROW(event, from, to)                                                   \
	[event] = { "park: " #event, from, BRAID_PARK_##to }
#define ASKING (IN(ASKED) | IN(WITHDRAWN))

/* clang-format off */
static const struct braid_transition transitions[] = {
	ROW(WANT,	IN(NONE),			 WANTED),
	ROW(ASK,	IN(WANTED),			 ASKED),
	ROW(WITHDRAW,	IN(ASKED),			 WITHDRAWN),
	ROW(INVITE,	IN(NONE) | IN(WANTED) | ASKING, INVITED),
	ROW(AGREE,	IN(INVITED),			 AGREED),
	ROW(GIVE_UP,	~IN(NONE),			 NONE),
};
/* clang-format on */

static bool is_in(const struct braid_rdm_conn *conn, uint32_t states)
{
	return BRAID_IN(conn->park) & states;
}

void braid_park_offer(struct braid_rdm_conn *conn)
{
	struct braid_limit *limit = &conn->rdm->limit;

	braid_list_del(&conn->candidate);
	if (conn->park || !braid_rdm_peer_has(conn, BRAID_FEATURE_PARK))
		return;
	braid_list_add(conn->removed ? &limit->removed : &limit->in_use,
		       &conn->candidate);
	if (conn->removed) {
		braid_control_lock();
		braid_limit_tick_soon(limit);
		braid_control_unlock();
	}
}

static void fire(struct braid_rdm_conn *conn, enum event event)
{
	conn->park = braid_fsm_take(&transitions[event], conn->park, conn);
	braid_park_offer(conn);
	braid_worker_owe(conn->rdm->ep.worker, &conn->owes_parking,
			 is_in(conn, IN(WANTED) | ASKING));
	if (is_in(conn, IN(ASKED) | IN(AGREED)))
		braid_conn_watch(&conn->base);
	braid_rdm_conn_gate(conn);
}

static void say(struct braid_rdm_conn *conn, enum braid_park_step step)
{
	braid_packet_send(conn,
			  &(struct braid_packet){ .type = BRAID_PACKET_PARK,
						  .code = (uint8_t)step });
}

static void decline(struct braid_rdm_conn *conn)
{
	say(conn, BRAID_PARK_DECLINE);
	fire(conn, GIVE_UP);
}

void braid_park_want(struct braid_rdm_conn *conn)
{
	fire(conn, WANT);
}

bool braid_park_interrupt(struct braid_rdm_conn *conn)
{
	if (conn->park == BRAID_PARK_WANTED)
		fire(conn, GIVE_UP);
	else if (conn->park == BRAID_PARK_ASKED)
		fire(conn, WITHDRAW);
	else if (conn->park == BRAID_PARK_INVITED)
		decline(conn);
	else if (conn->park == BRAID_PARK_AGREED)
		braid_conn_schedule(&conn->base, 0);
	return conn->park == BRAID_PARK_AGREED;
}

/* Whether anything is under way, apart from the operations of the queue. */
static bool is_engaged(const struct braid_rdm_conn *conn)
{
	return conn->awaiting || conn->acks_due || conn->prefix ||
	       conn->tainting || braid_rdm_conn_owes(conn) ||
	       !braid_list_empty(&conn->transfers);
}

void braid_park_progress(struct braid_rdm_conn *conn)
{
	bool asks = conn->park == BRAID_PARK_WANTED;

	if (!braid_conn_is_open(&conn->base))
		return;

	/* A lost disconnection is not repeated, but a probe finds it. */
	if (conn->park == BRAID_PARK_AGREED && conn->deferred_count &&
	    !braid_list_linked(&conn->base.retrying)) {
		conn->base.waits |= BRAID_WAIT_PROBE;
		braid_conn_retry(&conn->base);
	}
	if (!is_in(conn, IN(WANTED) | IN(INVITED)))
		return;
	braid_queue_complete(&conn->base);
	if (is_engaged(conn))
		return;
	if (conn->base.head) {
		braid_conn_reap(&conn->base);
		return;
	}
	say(conn, asks ? BRAID_PARK_ASK : BRAID_PARK_AGREE);
	fire(conn, asks ? ASK : AGREE);
}

/* The queue was empty when this end asked, so it has only such packets now. */
static void finish(struct braid_rdm_conn *conn)
{
	struct braid_error error;

	if (conn->park == BRAID_PARK_WITHDRAWN || is_engaged(conn)) {
		decline(conn);
		return;
	}
	conn->rdm->ep.faults.parked++;
	braid_error_format(&error, FI_ECANCELED, "it was parked");
	braid_conn_set_failed(&conn->base, &error);
}

/* If both ends ask at once, the one that has called goes on. */
void braid_park_hear(struct braid_rdm_conn *conn,
		     const struct braid_packet *packet)
{
	if (packet->code == BRAID_PARK_ASK &&
	    braid_fsm_allows(&transitions[INVITE], conn->park)) {
		if (!is_in(conn, ASKING) || !conn->base.cm.active)
			fire(conn, INVITE);
	} else if (packet->code == BRAID_PARK_AGREE && is_in(conn, ASKING)) {
		finish(conn);
	} else if (packet->code == BRAID_PARK_DECLINE &&
		   is_in(conn, ASKING | IN(AGREED))) {
		fire(conn, GIVE_UP);
	} else {
		braid_rdm_conn_violation(conn, "a step of parking out of turn");
	}
}
