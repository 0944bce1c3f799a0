/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Pairs and groups of RDM endpoints, tagged transfers between them, and waiting
 * for completions that may come in any order.
 */
#ifndef FX_RDM_H
#define FX_RDM_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include "inspect.h"
#include "transfer.h"

/* The longest message that is one packet. */
#define FX_EAGER (16 * FX_KIB)

/* A message of two packets, which still goes without asking the receiver. */
#define FX_PREFIXED (FX_EAGER + 4099)

/* A rendezvous that is too short to be striped. */
#define FX_MEDIUM (2 * FX_EAGER + 4099)

#define FX_ANY_TAG UINT64_MAX

/* Adds RDM, FI_TAGGED, send order and the tagged CQ format. */
struct fx_config fx_rdm(struct fx_config config);

/* With fx_rdm() applied, and with no descriptors. */
void fx_rdm_open(struct fx_pair *pair, struct fx_config config);

/* Both fail if a completion was left unread. */
void fx_rdm_close(struct fx_pair *pair);
void fx_group_close(struct fx_side *sides, size_t count);

/* As fx_rdm_open().  Side n has the address n in every address vector. */
void fx_group_open(struct fx_side *sides, size_t count,
		   struct fx_config config);

/* Gives a side with no endpoint a new one that has this name. */
void fx_reopen_as(struct fx_side *side, const struct fx_name *name);

struct fx_tagged {
	size_t at, len;
	uint64_t tag;
	uint64_t ignore; /* receives only */
	bool directed; /* a receive that is only for side->peer_addr */
	uint64_t flags;
	uint64_t data;
	void *context; /* default: the place */
};

/* These post through fi_tsendmsg() and fi_trecvmsg(), and fill nothing. */
void fx_post_tsend(struct fx_side *side, struct fx_tagged request);
void fx_post_trecv(struct fx_side *side, struct fx_tagged request);

/* These only post.  The send fills its place first. */
void fx_trecv(struct fx_side *side, size_t at, size_t len, uint64_t tag);
void fx_tsend(struct fx_side *side, size_t at, size_t len, uint64_t tag,
	      uint64_t seed);

/*
 * Waits for the completion with this context, good or bad.  Others that come
 * first are kept for this thread's later calls, without their err_data.
 */
struct fi_cq_err_entry fx_find(struct fx_side *side, struct fid_cq *cq,
			       const void *context);

/* The transmit from this place succeeds. */
struct fi_cq_err_entry fx_find_tx(struct fx_side *side, size_t at);

/* The receive at this place succeeds, and holds this. */
struct fi_cq_err_entry fx_find_rx(struct fx_side *side, size_t at, size_t len,
				  uint64_t seed);

/* Waits until a message with this tag is unexpected at side, and describes it.
 */
struct fi_cq_err_entry fx_await_arrival(struct fx_side *side, uint64_t tag);

void fx_await_peers(struct fx_side *side, uint64_t peers);

#endif /* FX_RDM_H */
