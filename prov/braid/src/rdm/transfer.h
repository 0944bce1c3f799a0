/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A transfer is an operation that lasts longer than one packet, at either end.
 *
 * Large data moves one way for sends, writes and reads.  The *source* sends
 * an RTS; the *sink* pulls it over the lanes or, if either end could not
 * register its memory, asks for it in packets; then the sink replies.
 */
#ifndef BRAID_RDM_TRANSFER_H
#define BRAID_RDM_TRANSFER_H

#include "rdm/tx.h"

/* Unanswered operations on one connection, apart from unmatched sends. */
#define BRAID_AWAITING_LIMIT 16384

enum braid_transfer_state {
	BRAID_TRANSFER_LOCAL, /* the peer's software is not involved yet */
	BRAID_TRANSFER_ASKED, /* the reply has `len` bytes, or their RTS */
	BRAID_TRANSFER_RTS_SENT, /* a reply ends it; a CTS may come first */
	BRAID_TRANSFER_STREAMING, /* it sends DATA packets */
	BRAID_TRANSFER_PULLING,
	BRAID_TRANSFER_COLLECTING, /* it receives DATA packets */
};

struct braid_transfer {
	struct braid_list entry;
	struct braid_map_node node;
	struct braid_rdm_conn *conn;
	enum braid_transfer_state state;
	uint32_t id; /* 0 until braid_transfer_name() */
	uint32_t peer_id;

	/* Called once, when the memory is no longer in use. */
	void (*end)(struct braid_transfer *transfer,
		    const struct braid_error *error);

	struct braid_buffers buffers;
	size_t len, moved;
	struct braid_cache_entry *cache_entries[BRAID_IOV_LIMIT];
	size_t cache_count;
	struct braid_list streaming;
	struct braid_striped striped;

	/* For end(). */
	struct fi_cq_tagged_entry result;
	size_t sent;
	struct braid_rdm_receive *receive;
	struct braid_mr_hold hold;
	bool large;
	bool on_device; /* one of the buffers is device memory */
	char *injected; /* the copy of an inject's bytes, or NULL */
};

/* Whether the application's own registration, or NULL, allows this use. */
static inline bool braid_mr_serves(const struct braid_mr *mr,
				   enum braid_use use)
{
	if (!mr || !mr->hw)
		return false;
	if (use == BRAID_USE_REMOTE_READ)
		return mr->source;
	return use == BRAID_USE_SOURCE || mr->takes_reads;
}

void braid_transfer_enter(struct braid_transfer *transfer,
			  enum braid_transfer_state state);

/* NULL, with a warning, for lack of memory. */
struct braid_transfer *braid_transfer_new(
	struct braid_rdm_conn *conn,
	void (*end)(struct braid_transfer *transfer,
		    const struct braid_error *error));

/* Gives it the id by which the peer's packets will find it.  Only once. */
uint32_t braid_transfer_name(struct braid_transfer *transfer);

/* The first calls end(); the second is for one that never started. */
void braid_transfer_finish(struct braid_transfer *transfer,
			   const struct braid_error *error);
void braid_transfer_free(struct braid_transfer *transfer);

/*
 * Registers the first `len` bytes of the buffers.  False if it cannot or, with
 * `may_copy`, if that would cost more than sending them in packets.
 */
bool braid_transfer_register(struct braid_transfer *transfer,
			     enum braid_use use, bool may_copy,
			     struct braid_span *span);

/* Makes a packet the RTS of the transfer's `len` bytes. */
void braid_transfer_make_rts(struct braid_transfer *transfer,
			     struct braid_packet *packet);

/* Fetches an RTS's first `len` bytes.  The transfer may end at once. */
void braid_transfer_take(struct braid_transfer *transfer,
			 const struct braid_packet *rts, uint32_t peer_id);

/* send.c: whether it is a send of the application's that awaits its receive. */
bool braid_transfer_is_offered_send(const struct braid_transfer *transfer);

void braid_transfer_reply(struct braid_rdm_conn *conn,
			  const struct braid_packet *packet);
void braid_transfer_cts(struct braid_rdm_conn *conn,
			const struct braid_packet *packet);
void braid_transfer_data(struct braid_rdm_conn *conn,
			 const struct braid_packet *packet);

#endif
