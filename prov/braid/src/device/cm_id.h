/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * rdma_cm ids, all on one channel that the control thread reads.
 * Every call here, and every handler, holds the control lock.
 */
#ifndef BRAID_DEVICE_CM_ID_H
#define BRAID_DEVICE_CM_ID_H

#include <rdma/rdma_cma.h>

#include "device/device.h"
#include "device/lease.h"

struct braid_cm_id;

/*
 * The event is a copy and has been acknowledged, so the handler may close the
 * id.  A request goes to its listener's handler, which must pass event->id to
 * braid_cm_id_adopt() or braid_cm_id_turn_away().
 */
typedef void braid_cm_id_handler(struct braid_cm_id *cm,
				 const struct rdma_cm_event *event);

struct braid_cm_id {
	struct rdma_cm_id *id; /* NULL while closed */
	braid_cm_id_handler *handler;
};

int braid_cm_id_open(struct braid_cm_id *cm, enum rdma_port_space space,
		     braid_cm_id_handler *handler, struct braid_error *error);
void braid_cm_id_adopt(struct braid_cm_id *cm, struct rdma_cm_id *id,
		       braid_cm_id_handler *handler);
void braid_cm_id_turn_away(struct rdma_cm_id *id, const void *data, size_t len);

/* Hands an open id to a new owner, and leaves `from` closed. */
void braid_cm_id_move(struct braid_cm_id *to, struct braid_cm_id *from,
		      braid_cm_id_handler *handler);

/* Harmless on a closed id. */
void braid_cm_id_close(struct braid_cm_id *cm);

/* Opens an id and binds it; port 0 in `addr` becomes the port that it got. */
int braid_cm_id_bind(struct braid_cm_id *cm, enum rdma_port_space space,
		     union braid_addr *addr, braid_cm_id_handler *handler,
		     struct braid_error *error);

/* A listener that nobody has asked for by its address, and may be closed. */
struct braid_cm_spare {
	struct braid_cm_id cm;
	struct braid_lease lease;
};

/* The caller has set the lease's address and rank. */
int braid_cm_spare_listen(struct braid_cm_spare *spare, int backlog,
			  braid_cm_id_handler *handler,
			  struct braid_error *error);

/* Harmless on a closed one. */
void braid_cm_spare_close(struct braid_cm_spare *spare);

/*
 * Starts to resolve `peer`.  A closed id is opened, and bound to `source` in
 * the same call: only then does rdma_cm share a free port among destinations.
 */
int braid_cm_id_resolve(struct braid_cm_id *cm, enum rdma_port_space space,
			union braid_addr source, union braid_addr peer,
			braid_cm_id_handler *handler,
			struct braid_error *error);
int braid_cm_id_listen(struct braid_cm_id *cm, int backlog,
		       struct braid_error *error);

/* The device rule, for an id that has been bound to a device. */
int braid_cm_id_check(const struct rdma_cm_id *id,
		      const struct braid_device *device,
		      struct braid_error *error);

union braid_addr braid_cm_id_local(const struct rdma_cm_id *id);
union braid_addr braid_cm_id_peer(const struct rdma_cm_id *id);

/* Whether an event says only that an answer is late, so a retry may work. */
static inline bool braid_cm_timed_out(const struct rdma_cm_event *event)
{
	return event->status == -ETIMEDOUT &&
	       (event->event == RDMA_CM_EVENT_UNREACHABLE ||
		event->event == RDMA_CM_EVENT_ROUTE_ERROR);
}

/* Describes an event that says `peer` could not be resolved or reached. */
void braid_cm_event_error(struct braid_error *error,
			  const struct rdma_cm_event *event,
			  const union braid_addr *peer);

/* Describes the errno of a librdmacm call.  Returns the negative code. */
int braid_cm_error(struct braid_error *error, const char *action,
		   const union braid_addr *addr);

/*
 * Enhanced connection establishment, by which two devices of one vendor agree
 * on such things as congestion control.  rdma_cm does it only for its own QPs.
 * An end offers before it connects or accepts, and takes the peer's options
 * before its QP is ready to receive.  A device without ECE passes both.
 */
int braid_cm_id_offer_ece(struct rdma_cm_id *id, struct ibv_qp *qp,
			  struct braid_error *error);
int braid_cm_id_take_ece(struct rdma_cm_id *id, struct ibv_qp *qp,
			 struct braid_error *error);

#endif
