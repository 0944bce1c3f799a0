/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A local address that connections of one device use.  It checks the device
 * rule for all of them with one scan of the host.  Call these with the control
 * lock.
 */
#ifndef BRAID_CM_SOURCE_H
#define BRAID_CM_SOURCE_H

#include "device/async.h"
#include "util/addr.h"

struct braid_source;

/*
 * `user` then hears the device's events, but IBV_EVENT_GID_CHANGE only once the
 * address is found on another device.  NULL for lack of memory.
 */
struct braid_source *braid_source_join(struct braid_device *device,
				       const union braid_addr *addr,
				       struct braid_observer *user);
void braid_source_leave(struct braid_source *source,
			struct braid_observer *user);

/* The address may have moved: has it checked in a moment. */
void braid_source_revalidate(struct braid_source *source);

/* The FI_EDOMAIN error if the address is on another device now; else NULL. */
const struct braid_error *braid_source_moved(struct braid_source *source);

#endif
