/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The devices that librdmacm holds open on braid's account.  It keeps a context
 * from the first id on a device until it notices that the device has gone, and
 * drivers such as rxe and siw cannot finish a removal before that.  Any thread
 * may call these.
 */
#ifndef BRAID_DEVICE_HELD_H
#define BRAID_DEVICE_HELD_H

#include <rdma/rdma_cma.h>

/* Call before an id is destroyed; until then its device is held anyway. */
void braid_held_note(const struct rdma_cm_id *id);

/* Has librdmacm let go of the devices that are missing from a fresh `list`. */
void braid_held_compare(struct ibv_device **list);

/* The same, with a list of its own. */
void braid_held_check(void);

#endif
