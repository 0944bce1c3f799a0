/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A lane: one RC QP and its rdma_cm id.  The functions here hold the control
 * lock.  A *side* lane is any but lane 0; it carries only what can be sent
 * again.
 */
#ifndef BRAID_CM_LANE_H
#define BRAID_CM_LANE_H

#include "cm/wire.h"
#include "device/async.h"
#include "device/cm_id.h"
#include "util/log.h"

/* Slots of each send queue that operations cannot take. */
#define BRAID_LANE_SLACK 16

enum braid_lane_state {
	BRAID_LANE_IDLE,
	BRAID_LANE_RESOLVING, /* the address */
	BRAID_LANE_ROUTING,
	BRAID_LANE_CALLING, /* the request is out */
	BRAID_LANE_ANSWERED, /* the accept is out */
	BRAID_LANE_AWAITING_RTR, /* iWARP: the caller has not sent yet */
	BRAID_LANE_UP,
	BRAID_LANE_FENCING, /* stopped here; the peer's end may still place
			       bytes */
	BRAID_LANE_DEAD, /* stopped at both ends */
};

struct braid_path {
	union braid_addr source, peer;
};

struct braid_lane {
	/* The worker's, once it has adopted the lane. */
	struct ibv_qp *qp;
	uint64_t posted, reaped; /* requests of the send queue */
	uint64_t bytes;
	uint64_t aside; /* of `posted`, those that were control requests */
	uint64_t probes, errors;
	unsigned int ctrls, stripes, receives; /* outstanding */
	struct braid_list busy; /* their control requests */
	struct braid_list lost; /* control requests that failed with the lane */
	struct braid_list
		refused; /* control requests that the device did not take */
	uint8_t port_seen;
	bool usable;
	bool failed; /* a completion said so */
	bool dead_seen;
	bool rtr_due; /* iWARP: this end has called, and must send first */

	struct braid_conn *conn;
	unsigned int index;
	atomic_bool left_srq; /* all that it took from one has completed */

	/* Under the control lock. */
	enum braid_lane_state state;
	bool adopted;
	uint64_t stopped_ms;
	uint8_t port;
	uint16_t source_port; /* rdma_cm's, once a call has its address */
	struct braid_cm_id cm;
	union braid_addr peer;
	struct braid_timer timer;
	struct braid_observer observer;
	struct braid_route {
		struct ibv_ah_attr ah;
		uint16_t pkey_index;
	} route, standby; /* standby.ah.dlid is 0 without path migration */
	bool armed;
};

/* The exponent by which a QP's tries together take up to FI_BRAID_TIMEOUT. */
uint8_t braid_ack_timeout(void);

void braid_lane_init(struct braid_lane *lane, struct braid_conn *conn,
		     unsigned int index);

/* Makes the QP.  Lane 0's takes receives from then on. */
int braid_lane_open(struct braid_lane *lane, struct braid_error *error);

/* Gives the lane an id on `source`, whose port 0 becomes the port it got. */
int braid_lane_bind(struct braid_lane *lane, union braid_addr *source,
		    struct braid_error *error);

/* Or takes over an id that is bound already. */
void braid_lane_take(struct braid_lane *lane, struct braid_cm_id *cm);

/* These two end in braid_conn_lane_up() or _down(), unless they fail at once.
 */
int braid_lane_dial(struct braid_lane *lane, const struct braid_path *path,
		    struct braid_error *error);
int braid_lane_answer(struct braid_lane *lane, struct braid_cm_id *request,
		      const struct rdma_conn_param *asked,
		      const struct braid_cm_data *accept,
		      struct braid_error *error);

/* Stops the QP and only then tells the peer, whose reply proves the same. */
void braid_lane_stop(struct braid_lane *lane);

/* Stops it, and closes its id and timer. */
void braid_lane_hang_up(struct braid_lane *lane);

/* Hangs up and destroys the QP. */
void braid_lane_close(struct braid_lane *lane);

/* A request that has not been answered.  Neither closes its id. */
void braid_reject(struct rdma_cm_id *id, enum braid_reject_reason reason,
		  const void *data, size_t len);
void braid_reject_error(struct rdma_cm_id *id, enum braid_reject_reason reason,
			const struct braid_error *error);

/* Logs, rejects and closes a request that a listener's handler will not have.
 */
void braid_turn_away(struct rdma_cm_id *id, enum braid_reject_reason reason,
		     const struct braid_error *error);

/* Decodes a request of the wanted kind, or turns it away and returns false. */
bool braid_request_read(const struct rdma_cm_event *event,
			enum braid_cm_data_kind kind,
			struct braid_cm_data *cm_data);

#endif
