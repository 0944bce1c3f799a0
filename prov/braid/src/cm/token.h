/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How a side lane finds its connection: by a random token, at a listener that
 * the process's connections share.  Call these with the control lock.
 */
#ifndef BRAID_CM_TOKEN_H
#define BRAID_CM_TOKEN_H

#include "device/cm_id.h"
#include "util/map.h"

/* A token starts zeroed. */
struct braid_token {
	struct braid_join_listener *listener;
	struct braid_map_node node; /* its key is what the peer's joins carry */
	bool published;
};

/* Has `handler` hear the joins of this address family, at `*port`. */
int braid_token_listen(struct braid_token *token, sa_family_t family,
		       braid_cm_id_handler *handler, uint16_t *port,
		       struct braid_error *error);
void braid_token_publish(struct braid_token *token, uint64_t value);
struct braid_token *braid_token_find(uint64_t value);
void braid_token_end(struct braid_token *token);

#endif
