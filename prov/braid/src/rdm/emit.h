/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Putting packets on a link. */
#ifndef BRAID_RDM_EMIT_H
#define BRAID_RDM_EMIT_H

#include "rdm/rdm.h"

/*
 * Bounce buffers that a link has for itself: so many for its answers, and as
 * many for the application's packets once the endpoint's are all taken.
 */
#define BRAID_LINK_BOUNCES 32

struct braid_bounce {
	void *next_free;
	uint32_t lkey;
	size_t *quota; /* that it counts against */
	_Alignas(16) char data[BRAID_PACKET_MAX];
};

void braid_bounces_init(struct braid_rdm_ep *rdm);

/*
 * An operation whose local side is `size` bytes of the provider's, at `*bytes`.
 * It reports to nobody until braid_carrier_report().  NULL if none is free.
 */
struct braid_op *braid_carrier_get(struct braid_link *link, size_t size,
				   char **bytes);

/* For a carrier that is not submitted after all, and for a finish() of one. */
void braid_carrier_put(struct braid_link *link, struct braid_op *op);
void braid_carrier_unload(struct braid_link *link, struct braid_op *op);

/* Has its completion be the request's. */
void braid_carrier_report(struct braid_op *op,
			  const struct braid_request *request);

/* A carrier that holds the packet, with room for its payload at `*payload`. */
struct braid_op *braid_packet_load(struct braid_link *link,
				   const struct braid_packet *packet,
				   char **payload);

/* Sends a packet and its payload now or later; only a dying link loses it. */
void braid_packet_emit(struct braid_link *link,
		       const struct braid_packet *packet);
void braid_packet_reply(struct braid_link *link, uint32_t id,
			enum braid_reply_status status);

/* Sends what has had to wait: the backlog, then the bytes of streams. */
void braid_link_resume(struct braid_link *link);
void braid_link_drop_backlog(struct braid_link *link);

/* Whether the link holds what only progress at this end can deliver. */
static inline bool braid_link_owes(const struct braid_link *link)
{
	return link->backlog_count || link->held_injects;
}

static inline void braid_link_note_debt(struct braid_link *link)
{
	braid_progress_owe(link->rdm->ep.domain, &link->owes,
			   braid_link_owes(link));
}

#endif
