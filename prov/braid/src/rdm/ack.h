/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Cumulative acknowledgements.  A packet that only needs to hear that the peer
 * has dealt with it is *counted*.  The peer answers all the counted packets of
 * one batch of completions with one ACK, before it leaves its worker.
 */
#ifndef BRAID_RDM_ACK_H
#define BRAID_RDM_ACK_H

#include "rdm/rdm.h"

struct braid_unacked {
	struct braid_list entry;
	void *context;
	uint64_t flags;
};

/* The sender's side.  `unacked` is from the endpoint's pool. */
void braid_ack_await(struct braid_rdm_conn *conn, struct braid_unacked *unacked,
		     const struct braid_request *request);
void braid_ack_take(struct braid_rdm_conn *conn,
		    const struct braid_packet *packet);
void braid_ack_fail_all(struct braid_rdm_conn *conn,
			const struct braid_error *error);

/* Logs, and gives as an error, an answer's status that is not success. */
void braid_answer_error(const struct braid_rdm_conn *conn,
			enum braid_reply_status status,
			struct braid_error *error);

/* The receiver's side.  Answers with an ACK or a reply, as the packet asks. */
void braid_packet_answer(struct braid_rdm_conn *conn,
			 const struct braid_packet *packet,
			 enum braid_reply_status status);
/* `status` is that of the last packet that is due; the others succeeded. */
void braid_ack_send(struct braid_rdm_conn *conn,
		    enum braid_reply_status status);

#endif
