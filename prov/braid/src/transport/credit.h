/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Credits.  A receiver *grants* its peer a count of messages, and an operation
 * that would pass that count waits in the queue.  A grant is a sum, so a lost
 * one is made up for by the next.  It can also *hold* the peer's payloads back.
 *
 * A grant travels as the immediate data of an empty SEND, which needs no credit
 * and is not numbered.  On iWARP that could find no receive, so there the grant
 * stands in the word that the peer's flushes read.
 */
#ifndef BRAID_TRANSPORT_CREDIT_H
#define BRAID_TRANSPORT_CREDIT_H

#include "transport/conn.h"

/* What a shared receive queue's peer may send before any grant. */
#define BRAID_FIRST_GRANT 256

/* The receiver's side.  `count` includes the messages that have arrived. */
void braid_credit_grant(struct braid_conn *conn, uint32_t count, bool hold);
/* iWARP: has the next run write the grant to a peer that may be waiting. */
void braid_credit_push(struct braid_conn *conn);
/* A step of the connection's run. */
void braid_credit_send(struct braid_conn *conn);

/* The sender's side.  The second takes what a flush or a push has brought. */
void braid_credit_take(struct braid_conn *conn, uint32_t grant);
void braid_credit_refresh(struct braid_conn *conn);

/* For an open connection with no credit.  If false, it runs again. */
bool braid_credit_renew(struct braid_conn *conn);

static BRAID_INLINE bool braid_credit_is_left(const struct braid_conn *conn)
{
	bool is_left = conn->ordered->messages != conn->credit.limit;

	/* Or gcc keeps both loads in registers that a call form has to save. */
	atomic_signal_fence(memory_order_seq_cst);
	return is_left;
}

static inline bool braid_conn_has_credits(const struct braid_conn *conn)
{
	return braid_conn_is_up(conn) && conn->cm.local.features &
						 conn->cm.remote.features &
						 BRAID_FEATURE_CREDITS;
}

#endif
