/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads and rejects connection requests, under the control lock. */
#ifndef BRAID_CM_REJECT_H
#define BRAID_CM_REJECT_H

#include "cm/wire.h"
#include "device/cm_id.h"

/* These two reject a request, and leave its id open. */
void braid_reject(struct rdma_cm_id *id, enum braid_reject_reason reason,
		  const void *data, size_t len);
void braid_reject_error(struct rdma_cm_id *id, enum braid_reject_reason reason,
			const struct braid_error *error);

/* Logs, rejects and closes a request that a listener does not want. */
void braid_turn_away(struct rdma_cm_id *id, enum braid_reject_reason reason,
		     const struct braid_error *error);

/* Decodes a request of the wanted kind, or turns it away and returns false. */
bool braid_request_read(const struct rdma_cm_event *event,
			enum braid_cm_data_kind kind,
			struct braid_cm_data *cm_data);

/* Tells the guise, if there is one, of CM data that is not braid's. */
void braid_note_stranger(const struct rdma_cm_event *event);

#endif
