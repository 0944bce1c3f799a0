/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomics on one element, which the devices carry out (rdm/word.h). */
#ifndef BRAID_RDM_ATOMIC_H
#define BRAID_RDM_ATOMIC_H

#include "rdm/rdm.h"

/* As braid_rdm_start(); -FI_ENOKEY if the peer's software must do it. */
ssize_t braid_rdm_hw_atomic(struct braid_rdm_conn *conn,
			    const struct braid_request *request);

/* As braid_rdm_recall_rma(). */
void braid_rdm_recall_atomic(struct braid_op *op, struct braid_list *before);

#endif
