/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A request is *deferred* while it must follow something that is not over: by
 * FI_FENCE, by the advertised order, for the look-up of its key, or for
 * parking. All later requests to that peer wait behind it.
 */
#ifndef BRAID_RDM_DEFER_H
#define BRAID_RDM_DEFER_H

#include "rdm/tx.h"

/* Copies the request, and the bytes of an inject. */
ssize_t braid_defer(struct braid_rdm_conn *conn,
		    const struct braid_request *request);

/* The same for one that had started: it goes in front of `before`. */
bool braid_defer_again(struct braid_rdm_conn *conn,
		       const struct braid_request *request,
		       struct braid_list *before);

/* Gives them all to a connection that has none. */
void braid_deferred_move(struct braid_rdm_conn *from,
			 struct braid_rdm_conn *to);

const struct braid_request *braid_deferred_first(
	const struct braid_rdm_conn *conn);
/* Without an error, the first has started. */
void braid_deferred_drop(struct braid_rdm_conn *conn,
			 const struct braid_error *error);
void braid_deferred_fail(struct braid_rdm_conn *conn,
			 const struct braid_error *error);

/* Fails the first send with this context.  False if there is none. */
bool braid_deferred_cancel(struct braid_rdm_conn *conn, const void *context,
			   const struct braid_error *error);

/* restart.c.  The first starts those that can start. */
void braid_deferred_start(struct braid_rdm_conn *conn);
void braid_rdm_recall(struct braid_conn *base, struct braid_op *stale);

#endif
