/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Carries out an ATOMIC packet so that no device atomic comes between. */
#ifndef BRAID_RDM_APPLY_H
#define BRAID_RDM_APPLY_H

#include "rdm/rdm.h"

/*
 * `buf` is in `mr`, and `before` gets its old bytes.  False if the device has
 * failed, which has ended the connection.
 */
bool braid_apply_atomic(struct braid_rdm_conn *conn,
			const struct braid_packet *packet,
			const struct braid_mr *mr, char *buf, char *before);

#endif
