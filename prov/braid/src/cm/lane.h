/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The control thread's side of a lane: one RC QP and its rdma_cm id.  A lane
 * knows nothing of its connection: it reports outcomes, on which its caller
 * acts.  Call all of these with the control lock.
 */
#ifndef BRAID_CM_LANE_H
#define BRAID_CM_LANE_H

#include "api/ep.h"
#include "cm/wire.h"
#include "util/fsm.h"

/* A port, partition and source address that are known to work. */
struct braid_route {
	struct ibv_ah_attr ah;
	uint16_t pkey_index;
};

enum braid_cm_lane_state {
	BRAID_CM_LANE_IDLE,
	BRAID_CM_LANE_RESOLVING, /* the peer's address */
	BRAID_CM_LANE_ROUTING,
	BRAID_CM_LANE_CALLING, /* the request is out */
	BRAID_CM_LANE_ANSWERED, /* the acceptance is out */
	BRAID_CM_LANE_ESTABLISHED, /* but on iWARP the caller must send first */
	BRAID_CM_LANE_UP,
	BRAID_CM_LANE_FENCING, /* stopped here, but maybe not at the peer */
	BRAID_CM_LANE_DEAD, /* stopped at both ends */
};

/* What an event of rdma_cm means for the lane's connection. */
enum braid_cm_outcome {
	BRAID_OUTCOME_PENDING,
	BRAID_OUTCOME_ROUTED, /* braid_cm_lane_call() is next */
	BRAID_OUTCOME_ACCEPTED, /* the lane is up */
	BRAID_OUTCOME_ESTABLISHED, /* braid_cm_lane_confirm() is next */
	/* The rest come with an error. */
	BRAID_OUTCOME_CROSSED, /* the peer is calling this end instead */
	BRAID_OUTCOME_UNANSWERED, /* another call may yet succeed */
	BRAID_OUTCOME_STALE, /* the same, but only with another QP */
	BRAID_OUTCOME_CLOSED, /* by the peer, whose QP has therefore stopped */
	BRAID_OUTCOME_UNKNOWN, /* nobody there knows what the call is for */
	BRAID_OUTCOME_FAILED,
};

/* An event, and what a step makes of it. */
struct braid_cm_news {
	const struct rdma_cm_event *event;
	struct braid_cm_data accept;
	struct braid_error error;
};

struct braid_path {
	union braid_addr source, peer;
};

/* Who hears of a lane's id, its QP and its timer. */
struct braid_cm_lane_handlers {
	braid_cm_id_handler *on_cm_event;
	void (*on_qp_event)(struct braid_observer *observer,
			    const struct ibv_async_event *event);
	void (*on_timeout)(struct braid_timer *timer);
};

struct braid_cm_lane {
	/* These never change. */
	struct braid_cm_conn *conn;
	const struct braid_ep *ep;
	const struct braid_cm_lane_handlers *handlers;
	unsigned int index;
	struct ibv_qp_cap cap; /* as it was asked for */

	uint32_t max_inline;
	enum braid_cm_lane_state state;
	bool called; /* by this end */
	bool resumes; /* as BRAID_FEATURE_RESUME, until the peer lacks that */
	bool adopted; /* by the worker, which then closes and frees it */
	bool armed; /* for path migration */
	atomic_bool left_srq; /* all receives that the QP took have completed */
	uint8_t port;
	uint8_t mtu_shift; /* 0 until the QP is ready to receive */
	uint32_t first_psn; /* that it then expected */
	uint32_t flow_label;
	uint64_t stopped_ms;
	struct ibv_qp *qp;
	struct braid_cm_id cm;
	union braid_addr peer;
	struct braid_timer timer;
	struct braid_observer observer;
	struct braid_route route,
		standby; /* standby.ah.dlid is 0 without path migration */
};

/* The exponent by which a QP's tries together take up to the lane's time-out.
 */
uint8_t braid_ack_timeout(const struct braid_cm_lane *lane);

/* Makes the QP of a zeroed lane with `conn`, `ep`, `handlers` and `index`. */
int braid_cm_lane_open(struct braid_cm_lane *lane, struct ibv_srq *srq,
		       struct ibv_qp_cap cap, struct braid_error *error);

/* The caller's steps.  A lane may be given an id that is bound already. */
void braid_cm_lane_take(struct braid_cm_lane *lane, struct braid_cm_id *id);
int braid_cm_lane_dial(struct braid_cm_lane *lane,
		       const struct braid_path *path,
		       struct braid_error *error);
int braid_cm_lane_call(struct braid_cm_lane *lane,
		       const struct braid_cm_data *request,
		       struct braid_error *error);

/* Gives a call up, and keeps the QP for another call. */
void braid_cm_lane_withdraw(struct braid_cm_lane *lane);

/*
 * A QP that has called must not answer: if the peer's CM handles that call
 * late, it takes the new connection for a stale one and disconnects it.  So
 * this withdraws a lane that holds no requests, and gives it another QP.
 */
int braid_cm_lane_change_qp(struct braid_cm_lane *lane,
			    struct braid_error *error);

/* The listener's steps.  The first takes over `request`. */
int braid_cm_lane_answer(struct braid_cm_lane *lane,
			 struct braid_cm_id *request,
			 const struct rdma_conn_param *asked,
			 const struct braid_cm_data *accept,
			 struct braid_error *error);
void braid_cm_lane_confirm(struct braid_cm_lane *lane);

enum braid_cm_outcome braid_cm_lane_step(struct braid_cm_lane *lane,
					 struct braid_cm_news *news);

/* Stops the QP, and does not tell the peer before braid_cm_lane_hang_up(). */
void braid_cm_lane_hold(struct braid_cm_lane *lane);

/*
 * Each of these does what those before it do, and is harmless a second time.
 * The first stops the QP and only then tells the peer, whose reply proves the
 * same.  The second closes the id, and the third destroys the QP.
 */
void braid_cm_lane_stop(struct braid_cm_lane *lane);
void braid_cm_lane_hang_up(struct braid_cm_lane *lane);
void braid_cm_lane_close(struct braid_cm_lane *lane);

#endif
