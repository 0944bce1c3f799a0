/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The control thread's side of a connection: it makes and loses lanes whatever
 * the application is doing, and posts a task to the worker after each change.
 * The structure and all these calls are under the control lock.
 *
 * Lane 0 carries the connection's handshake.  The others, the *side lanes*,
 * join later (cm/join.h).  A lost lane is made again; without lane 0 the
 * connection is *suspended* meanwhile (cm/rejoin.h).
 */
#ifndef BRAID_CM_CONN_H
#define BRAID_CM_CONN_H

#include "cm/lane.h"
#include "cm/pace.h"
#include "cm/source.h"
#include "cm/token.h"

/* A side lane's send queue, and lane 0's reserve for control requests. */
#define BRAID_CTRL_DEPTH 16
/* A receive queue's depth on a side lane. */
#define BRAID_SIDE_RECEIVES 8

struct braid_cm_ops {
	/* MSG lanes all join at the start; RDM's wait for braid_cm_widen(). */
	enum braid_cm_data_kind kind;
	void (*up)(struct braid_cm_conn *conn);
	/* down() is the last call, and comes once; conn->error says why. */
	void (*down)(struct braid_cm_conn *conn, bool was_up);
	/* Fails if the wrong endpoint has accepted the call.  May be NULL. */
	int (*check_callee)(struct braid_cm_conn *conn,
			    const struct braid_cm_data *accept,
			    struct braid_error *error);
};

enum braid_cm_state {
	BRAID_CM_IDLE,
	BRAID_CM_QUEUED, /* for its turn to call */
	BRAID_CM_DIALING,
	BRAID_CM_AWAITING, /* the peer has said that it is calling us */
	BRAID_CM_JOINING, /* accepted, but some lanes are not up yet */
	BRAID_CM_UP,
	BRAID_CM_SUSPENDED, /* the worker is replacing lane 0 */
	BRAID_CM_REJOINING, /* the new lane 0 is being connected */
	BRAID_CM_DOWN,
};

enum braid_cm_event {
	BRAID_CM_DIAL,
	BRAID_CM_TURN,
	BRAID_CM_CROSSED,
	BRAID_CM_ACCEPT,
	BRAID_CM_JOINED,
	BRAID_CM_SUSPEND,
	BRAID_CM_RENEW,
	BRAID_CM_RESUME,
	BRAID_CM_DISCONNECT,
};

/*
 * On iWARP the caller of a lane sends first (RFC 5044).  Its ready-to-receive
 * message (RTR) is a WRITE to a word that the answering end polls: there, the
 * lane is not up before it.
 */
struct braid_rtr {
	struct braid_rtr_words words;
	struct ibv_mr *mr;
	struct braid_cm_conn *conn;
	struct braid_timer timer;
	size_t pause_ms;
};

/* The ways between two ends' ports.  The first is that of the handshake. */
struct braid_paths {
	struct braid_path list[1 + BRAID_OTHER_PORTS];
	uint8_t ports[1 + BRAID_OTHER_PORTS]; /* at this end */
	uint8_t count;
	uint8_t spread; /* over how many, from the first, side lanes go */
	uint8_t current; /* that lane 0 was last up on */
	uint8_t trying; /* that it is being connected on */

	/* What flow labels are made of. */
	uint16_t flow;
	uint8_t detours; /* how often lane 0 has left a suspect path */
	uint8_t labels[FI_BRAID_MAX_LANES]; /* that each index has had */
};

struct braid_rejoin {
	uint32_t calls, peer_calls; /* the serials of each end's latest */
	unsigned int attempts; /* that have failed in this suspension */
	uint64_t since_ms;
	struct braid_receipt own, peer;

	/* A call that has come before the worker had made the new lane. */
	struct braid_cm_id request;
	struct rdma_conn_param asked;
};

struct braid_cm_conn {
	/* These never change. */
	const struct braid_cm_ops *ops;
	const struct braid_cm_lane_handlers *lane_handlers;
	struct braid_ep *ep;
	size_t lane_size; /* of the worker's structure that a lane begins */
	struct braid_task task;

	enum braid_cm_state state;
	bool active; /* this end has called lane 0 */
	bool wide; /* its side lanes are wanted */
	bool resumes; /* both ends have BRAID_FEATURE_RESUME */
	uint16_t source_port; /* of lane 0's call, once rdma_cm has chosen it */
	/* The worker may read `remote` once it has seen the connection up. */
	struct braid_cm_data local, remote;
	struct braid_error error; /* why it is suspended, or down */

	unsigned int lane_count;
	struct braid_cm_lane *lanes[FI_BRAID_MAX_LANES];
	/* Lost lanes whose peer may still place bytes. */
	struct braid_cm_lane *fencing[FI_BRAID_MAX_LANES];
	uint32_t epochs[FI_BRAID_MAX_LANES]; /* attempts at each lane */
	struct braid_paths paths;
	struct braid_rejoin rejoin;
	struct {
		uint8_t port, path_bits;
		uint16_t lid;
	} alternate; /* this end's, for path migration */

	struct braid_token token;
	struct braid_rtr *rtr; /* iWARP only */
	struct braid_turn turn;
	struct braid_source *source;
	struct braid_observer observer;
	size_t backoff_ms; /* before the next reconnection of side lanes */
	struct braid_timer timer, reconnect_timer;
};

static inline bool braid_cm_joins_at_once(const struct braid_cm_conn *conn)
{
	return conn->ops->kind == BRAID_CM_DATA_MSG;
}

static inline bool braid_cm_is_suspended(const struct braid_cm_conn *conn)
{
	return conn->state == BRAID_CM_SUSPENDED ||
	       conn->state == BRAID_CM_REJOINING;
}

static inline struct braid_addr_text braid_cm_peer_text(
	const struct braid_cm_conn *conn)
{
	return braid_addr_text(&conn->paths.list[0].peer);
}

static inline void braid_cm_tell_worker(struct braid_cm_conn *conn)
{
	braid_task_post(conn->ep->worker, &conn->task);
}

void braid_cm_fire(struct braid_cm_conn *conn, enum braid_cm_event event);

/* Brings a joining connection up if its needed lanes have reached `state`. */
void braid_cm_come_up_if(struct braid_cm_conn *conn,
			 enum braid_cm_lane_state state);

/* Counts a suspension that is ending, and returns its milliseconds. */
unsigned long long braid_cm_end_suspension(struct braid_cm_conn *conn);

/* Makes an idle lane with its QP; NULL if it cannot. */
struct braid_cm_lane *braid_cm_add_lane(struct braid_cm_conn *conn,
					unsigned int index, struct ibv_srq *srq,
					struct ibv_qp_cap cap,
					struct braid_error *error);

/* Detaches a lane, and frees it unless the worker has adopted it. */
void braid_cm_release_lane(struct braid_cm_lane *lane);

/* Closes the side lanes, on which the worker must have no stripes. */
void braid_cm_narrow(struct braid_cm_conn *conn);

/* Stops every lane.  Does nothing a second time. */
void braid_cm_disconnect(struct braid_cm_conn *conn,
			 const struct braid_error *error);

#endif
