/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Large sends on a MSG connection.  The sender *lends* its buffer: it makes
 * just those bytes readable, writes a notice to the peer's mailbox and sends an
 * empty message, which takes the next receive in order.  The receiver
 * *borrows*: it pulls the bytes over all lanes and acknowledges, and the sender
 * revokes the key before it completes.  A striped write with CQ data sends a
 * notice too, for its length.
 */
#ifndef BRAID_MSG_RNDV_SEND_H
#define BRAID_MSG_RNDV_SEND_H

#include "transport/ctrl.h"

struct braid_loan {
	struct braid_op *op; /* NULL for a write */
	struct braid_window *windows[BRAID_IOV_LIMIT];
	struct ibv_mr *regions[BRAID_IOV_LIMIT]; /* where there is no window */
};

struct braid_borrowing {
	struct braid_striped striped;
	struct braid_conn *conn;
	void *user;
	bool done;
};

/* Notices are counted from 0, and notice N has slot N % BRAID_MAILBOX_SLOTS. */
struct braid_lending {
	struct braid_mailbox mailbox;
	struct ibv_mr *mr;

	bool lends; /* has begun to, so side lanes need receives */
	uint64_t empties_sent;
	uint64_t announced, acked, shut, returned;
	struct braid_loan loans[BRAID_MAILBOX_SLOTS];

	uint64_t empties_received;
	uint64_t taken, released, told;
	unsigned int acks_in_flight;
	struct braid_borrowing borrowings[BRAID_MAILBOX_SLOTS];
};

/* With the control lock, before the handshake, which gets the mailbox's key. */
int braid_lending_open(struct braid_conn *conn, struct braid_cm_data *cm_data,
		       struct braid_error *error);

/* Once the QPs are gone.  Harmless if there is no mailbox. */
void braid_lending_close(struct braid_conn *conn);

/* Whether both ends can lend, and there is a side lane to gain from it. */
bool braid_lend_is_possible(struct braid_conn *conn);

/* The same, and a slot is free. */
bool braid_lend_can_announce(struct braid_conn *conn);

/* Whether a send is long enough to gain more than its key will cost. */
bool braid_lend_pays(const struct braid_conn *conn, const struct braid_op *op);

/* A buffer that turns out to get no key is sent whole after all. */
void braid_lend_start(struct braid_conn *conn, struct braid_op *op);

/* Whether a window of the connection has a request under way. */
bool braid_lend_is_busy(const struct braid_conn *conn);

/* False while the keys are not ready, or lane 0 has no room for the notice. */
bool braid_lend_announce(struct braid_conn *conn, struct braid_op *op);

/* Takes in acknowledgements, and sends those that are due. */
void braid_lend_pump(struct braid_conn *conn);

void braid_borrow_acknowledge(struct braid_conn *conn);
bool braid_borrow_owes(const struct braid_conn *conn);

#endif
