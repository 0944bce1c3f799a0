/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How drivers differ in ways that a device cannot be asked about beforehand. */
#ifndef BRAID_DEVICE_DRIVER_H
#define BRAID_DEVICE_DRIVER_H

#include <infiniband/verbs.h>

#include "util/base.h"

enum {
	/* A flush also reports the unsignalled requests that had succeeded. */
	BRAID_QUIRK_FLUSHES_ALL = 1,
	BRAID_QUIRK_FIXED_CQ = 2, /* a CQ cannot be resized */
	BRAID_QUIRK_NO_UD = 4,
	/* A later request may complete before an earlier READ. */
	BRAID_QUIRK_READS_LAG = 8,
	/* A stopped QP's rq_psn is that of the first packet it did not take. */
	BRAID_QUIRK_LIVE_PSN = 16,
	/* A request with a bad local key is only flushed. */
	BRAID_QUIRK_HIDES_BAD_KEYS = 32,
	/* A small message comes in its completion, and the CPU copies it. */
	BRAID_QUIRK_SCATTERS_TO_CQE = 64,
	/* The CPU copies a small message, and no setting prevents that. */
	BRAID_QUIRK_COPIES_RECEIVES = 128,
	/*
	 * A fenced request that is sent again waits for ever for the READs and
	 * atomics behind it.  Nothing passes an atomic, even with no fence.
	 */
	BRAID_QUIRK_FENCE_STALLS = 256,
};

struct braid_driver {
	uint32_t vendor_id;
	unsigned int quirks;
	uint32_t max_inline; /* UINT32_MAX: found by making queue pairs */
};

/* A driver that is not in the table has no quirks. */
const struct braid_driver *braid_driver_find(
	struct ibv_context *context, const struct ibv_device_attr *attr);

#endif
