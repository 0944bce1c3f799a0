/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Making queue pairs within a device's limits, and stopping them. */
#ifndef BRAID_DEVICE_QP_H
#define BRAID_DEVICE_QP_H

#include "device/device.h"

/*
 * attr->cap.max_inline_data is a wish: devices do not tell their limit, so it
 * is lowered until one accepts.  attr->cap returns what the QP has.
 */
struct ibv_qp *braid_qp_create(const struct braid_device *device,
			       struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
			       struct braid_error *error);

int braid_qp_modify(const struct braid_device *device, struct ibv_qp *qp,
		    struct ibv_qp_attr *attr, int mask,
		    struct braid_error *error);

/* Nothing is sent or placed afterwards, and pending work is flushed. */
void braid_qp_stop(struct ibv_qp *qp);

/* The IP type-of-service byte for fi_tx_attr's tclass; -1 for the default. */
int braid_tos(uint32_t tclass);

#endif
