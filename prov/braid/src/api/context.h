/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The transmit and receive contexts of a scalable endpoint.  A transmit context
 * is its endpoint's own fid.  A receive context is a *shell*, an endpoint that
 * refuses every transfer, whose receives are passed on.
 */
#ifndef BRAID_API_CONTEXT_H
#define BRAID_API_CONTEXT_H

#include "api/ep.h"

/* The two contexts of one index. */
struct braid_pair {
	struct braid_scalable *scalable;
	struct braid_ep *ep; /* NULL if it could not be made anew */
	bool open[2], enabled[2]; /* the transmit context first */
	bool closing; /* one of them waits for its transfers, with no lock */
};

struct braid_scalable {
	struct braid_ep shell; /* its `av` is for the contexts */
	struct fi_info *info;
	union braid_addr name;
	size_t counts[2];
	pthread_mutex_t lock; /* guards the pairs; taken before all others */
	pthread_cond_t closed;
	size_t pair_count;
	struct braid_pair pairs[];
};

/* An object of `size` bytes, which free() ends; NULL for lack of memory. */
struct braid_ep *braid_shell_alloc(size_t size, struct braid_domain *domain,
				   const struct fi_info *info);

/*
 * Gives a pair that has none its endpoint.  The first one completes the name.
 * Needs the scalable endpoint's lock.
 */
int braid_pair_start(struct braid_pair *pair);
void braid_pair_stop(struct braid_pair *pair);

int braid_tx_context_open(struct fid_ep *sep, int index,
			  struct fi_tx_attr *attr, struct fid_ep **fid,
			  void *context);
int braid_rx_context_open(struct fid_ep *sep, int index,
			  struct fi_rx_attr *attr, struct fid_ep **fid,
			  void *context);

static inline struct braid_scalable *braid_scalable_of(struct fid *fid)
{
	return container_of(fid, struct braid_scalable, shell.fid.fid);
}

#endif
