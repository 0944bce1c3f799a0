/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two joined endpoints, opened as one of libfabric's clients opens its own. */
#ifndef FX_CLIENT_H
#define FX_CLIENT_H

#include "../common/pair.h"
#include "count.h"

#define CLIENT_MOST_ENTRIES 100

struct client {
	const char *name;
	enum fi_ep_type type;
	uint64_t caps, mode, order;
	uint64_t tx_flags, rx_flags; /* for calls that take no flags */
	bool own_keys; /* if the provider grants them */
	enum fi_progress progress;
	enum fi_av_type av_type;
	bool one_domain; /* for both endpoints */
	bool split_cqs; /* one to transmit and one to receive */
	enum fi_cq_format cq_format;
	size_t cq_entries; /* asked of each fi_cq_read() */
	uint64_t selective; /* FI_SELECTIVE_COMPLETION, or 0 */
	bool counts_rma; /* a counter completes RMA and atomics, and no CQ */
	uint64_t ignore; /* in every tagged receive */
};

/* a initiates.  The buf of a side is its half of the plan, and mr covers it. */
struct client_pair {
	const struct client *client;
	struct fx_side a, b;
	struct fid_mr *fetched_mr;
	void *fetched_desc;
};

/*
 * Returns false, with nothing open, if the provider does not offer what the
 * cell's client asks.  A receive queue of size 0 is the provider's default.
 */
bool client_open(struct client_pair *pair, const struct cell *cell,
		 const struct count_plan *plan, size_t rx_size);
void client_close(struct client_pair *pair);

/*
 * Opens a further RDM peer of b, in a domain of its own, and returns b's
 * address for it.  It must leave before the pair is closed.
 */
fi_addr_t client_join(struct client_pair *pair, const struct cell *cell,
		      struct fx_side *side);
void client_leave(struct fx_side *side);

/* Ends the program with the cause of a failed fi_cq_read(). */
_Noreturn void client_fail(struct fid_cq *cq, ssize_t ret);

#endif /* FX_CLIENT_H */
