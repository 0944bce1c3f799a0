/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Putting packets on a connection. */
#ifndef BRAID_RDM_TX_H
#define BRAID_RDM_TX_H

#include "rdm/rdm.h"

/*
 * Bounce buffers that a connection has for itself: so many for its answers, and
 * as many for the application's packets once the endpoint's are all taken.
 */
#define BRAID_CONN_BOUNCES 32

struct braid_bounce {
	void *next_free;
	uint32_t lkey;
	size_t *quota; /* that it counts against */
	_Alignas(16) char data[BRAID_PACKET_MAX];
};

void braid_bounces_init(struct braid_rdm_ep *rdm);

/*
 * An operation whose local side is `size` bytes of the provider's, at `*bytes`.
 * It reports to nobody until braid_txbuf_report().  NULL if none is free.
 */
struct braid_op *braid_txbuf_get(struct braid_rdm_conn *conn, size_t size,
				 char **bytes);

/* For a tx buffer that is not submitted after all, and for its finish(). */
void braid_txbuf_put(struct braid_rdm_conn *conn, struct braid_op *op);
void braid_txbuf_unload(struct braid_rdm_conn *conn, struct braid_op *op);

/* Two finish() calls that report.  The second copies a READ to op->user[1]. */
void braid_txbuf_sent(struct braid_op *op, const struct braid_error *error);
void braid_txbuf_read(struct braid_op *op, const struct braid_error *error);

/* For struct braid_conn_ops. */
void braid_txbuf_unload_all(struct braid_op *first, unsigned int count);

/* Has it report to nobody after all. */
void braid_txbuf_silence(struct braid_op *op);

/* These spare an operation the call of those two. */
void braid_txbuf_done(struct braid_wr *wr, const struct ibv_wc *wc);
void braid_txbuf_read_done(struct braid_wr *wr, const struct ibv_wc *wc);

/* Has its completion be the request's. */
void braid_txbuf_report(struct braid_op *op,
			const struct braid_request *request);

/* A tx buffer with the packet's head, and room at `*payload` for the rest. */
struct braid_op *braid_packet_load(struct braid_rdm_conn *conn,
				   const struct braid_packet *packet,
				   char **payload);

/* Sends a packet now or later.  Only a failed connection loses it. */
void braid_packet_send(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet);
void braid_packet_reply(struct braid_rdm_conn *conn, uint32_t id,
			enum braid_reply_status status);

/* Sends what has had to wait: the backlog, then the bytes of streams. */
void braid_rdm_send_waiting(struct braid_conn *base);
void braid_rdm_drop_backlog(struct braid_rdm_conn *conn);

/* Whether the connection holds what only progress at this end can deliver. */
static inline bool braid_rdm_conn_owes(const struct braid_rdm_conn *conn)
{
	return conn->backlog_count || conn->held_injects ||
	       conn->deferred_count || conn->looping ||
	       !braid_list_empty(&conn->uncounted);
}

static inline void braid_rdm_conn_note_debt(struct braid_rdm_conn *conn)
{
	braid_worker_owe(conn->rdm->ep.worker, &conn->owes,
			 braid_rdm_conn_owes(conn));
}

#endif
