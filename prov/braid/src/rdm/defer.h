/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A request is *deferred* while it must follow something that is not over: by
 * FI_FENCE, by the advertised order, or for the look-up of its key.  All later
 * requests to that peer wait behind it.
 */
#ifndef BRAID_RDM_DEFER_H
#define BRAID_RDM_DEFER_H

#include "rdm/tx.h"

/* Copies the request, and the bytes of an inject. */
ssize_t braid_defer(struct braid_rdm_conn *conn,
		    const struct braid_request *request);

/* Starts those that can start. */
void braid_deferred_start(struct braid_rdm_conn *conn);
void braid_deferred_fail(struct braid_rdm_conn *conn,
			 const struct braid_error *error);

#endif
