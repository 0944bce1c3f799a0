/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A QP that is connected to itself, by which the CPU has the device work on
 * this process's memory.  It has a CQ of its own, and its caller waits.
 */
#ifndef BRAID_DEVICE_LOOPBACK_H
#define BRAID_DEVICE_LOOPBACK_H

#include "device/device.h"

#define BRAID_LOOPBACK_DEPTH 32

struct braid_loopback {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint64_t words[BRAID_LOOPBACK_DEPTH]; /* for what requests fetch */
	char staging[]; /* which they may also READ */
};

/* It takes any port that is up.  NULL if it fails. */
struct braid_loopback *braid_loopback_open(const struct braid_device *device,
					   size_t staging_size,
					   struct braid_error *error);
/* Harmless on NULL. */
void braid_loopback_close(struct braid_loopback *loopback);

/*
 * Links the requests, posts them and waits for all.  After a failure, any may
 * have been carried out, and the loopback can only be closed.
 */
int braid_loopback_run(struct braid_loopback *loopback,
		       const struct braid_device *device,
		       struct ibv_send_wr *wrs, size_t count,
		       struct braid_error *error);

/*
 * After a failure of work that can be repeated on a new loopback: whether to.
 * It waits for a port as long as a connection would, since nothing moves
 * without one.  `*deadline` is 0 at first.
 */
bool braid_loopback_retry(const struct braid_device *device,
			  const struct braid_error *cause, uint64_t *deadline);

#endif
