/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * MSG's rendezvous, for large sends.  The sender makes just those bytes
 * readable, writes an RTS to the peer's mailbox, and sends an empty message,
 * which takes the next receive in order.  The receiver gets the bytes over all
 * lanes and acknowledges, and the sender revokes the key before the send
 * completes.  A striped write with CQ data sends an RTS too, for its length.
 */
#ifndef BRAID_MSG_RNDV_H
#define BRAID_MSG_RNDV_H

#include "msg/window.h"
#include "msg/wire.h"
#include "transport/stripe.h"

static_assert(BRAID_MAILBOX_SLOTS <= BRAID_SIDE_RECEIVES,
	      "every RTS has a receive for its acknowledgement");

struct braid_rndv_send {
	struct braid_op *op; /* NULL for a write */
	struct braid_window *windows[BRAID_IOV_LIMIT];
	struct ibv_mr *regions[BRAID_IOV_LIMIT]; /* where there is no window */
};

struct braid_rndv_get {
	struct braid_striped striped;
	struct braid_rndv *rndv;
	void *receive;
	bool done;
};

/* RTSs are counted from 0, and number N has slot N % BRAID_MAILBOX_SLOTS. */
struct braid_rndv {
	struct braid_mailbox mailbox;
	struct ibv_mr *mr;
	struct braid_conn *conn;

	/* The sender's counts of RTSs, each at most the one before it. */
	uint64_t announced, acked, revoked, completed;
	bool takes_acks; /* the side lanes have had receives posted for them */
	struct braid_rndv_send sends[BRAID_MAILBOX_SLOTS];

	/* The receiver's, likewise. */
	uint64_t taken, finished, acks_sent;
	uint64_t empty_requests; /* that have arrived */
	unsigned int acks_in_flight;
	struct braid_rndv_get gets[BRAID_MAILBOX_SLOTS];
	void (*got)(struct braid_conn *conn, void *receive,
		    const struct braid_error *error);
};

/* rndv_send.c.  Call before the handshake, which has the mailbox's key. */
int braid_rndv_open(struct braid_conn *conn);

/* These serve struct braid_conn_ops, also on a connection with no mailbox. */
void braid_rndv_progress(struct braid_conn *conn);
void braid_rndv_close(struct braid_conn *conn);
enum braid_op_stage braid_rndv_start_send(struct braid_conn *conn,
					  struct braid_op *op);
bool braid_rndv_can_announce(struct braid_conn *conn);
bool braid_rndv_announce(struct braid_conn *conn, struct braid_op *op);
/* Whether a memory window of the connection has a request under way. */
bool braid_rndv_is_busy(struct braid_conn *conn);

/*
 * rndv_get.c.  Call for each empty message, and with no `into` for each empty
 * write, that takes a receive, in order.  If an RTS stands for it, this sets
 * `*len`, gets what fits and returns 1; got() follows.  Else 0, or -EPROTO.
 */
int braid_rndv_get(struct braid_rndv *rndv, const struct braid_span *into,
		   void *receive, size_t *len);
/* Sends the acknowledgement that is due, if one is. */
void braid_rndv_acknowledge(struct braid_rndv *rndv);

static inline bool braid_rndv_owes_ack(const struct braid_rndv *rndv)
{
	return rndv->acks_in_flight || rndv->acks_sent != rndv->finished;
}

#endif
