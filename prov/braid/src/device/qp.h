/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Making queue pairs within a device's limits, and stopping them. */
#ifndef BRAID_DEVICE_QP_H
#define BRAID_DEVICE_QP_H

#include "device/device.h"
#include "util/base.h"

/*
 * attr->cap.max_inline_data is a wish: devices do not tell their limit, so it
 * is lowered until one accepts, and the process remembers.  attr->cap returns
 * what the QP has.  A failure leaves `attr` as it was, and errno set.
 */
struct ibv_qp *braid_qp_create(const struct braid_device *device,
			       struct ibv_qp_init_attr *attr,
			       struct braid_error *error);

int braid_qp_modify(const struct braid_device *device, struct ibv_qp *qp,
		    struct ibv_qp_attr *attr, int mask,
		    struct braid_error *error);

/* Nothing is sent or placed afterwards, and pending work is flushed. */
void braid_qp_stop(struct ibv_qp *qp);

/* A receive's status when a WRITE with immediate data has had a bad key. */
static inline bool braid_is_bad_key(enum ibv_wc_status status)
{
	return status == IBV_WC_LOC_ACCESS_ERR ||
	       status == IBV_WC_REM_ACCESS_ERR;
}

/* The IP type-of-service byte for fi_tx_attr's tclass; -1 for the default. */
int braid_tos(uint32_t tclass);

/*
 * Describes an empty buffer, in `mr` if there is one, and returns the count for
 * its request.  irdma reads the first element even if the count is 0, siw needs
 * a count of 1, and mlx5's shared queues take a length of 0 to mean 2 GiB.
 */
int braid_no_bytes(const struct braid_device *device, struct ibv_sge *sge,
		   const struct ibv_mr *mr);

/*
 * The most requests that a send queue can have.  mlx5 reports how many blocks
 * fit, of which one request takes up to eight.
 */
static inline size_t braid_send_depth(const struct braid_device *device)
{
	return braid_min((size_t)device->attr.max_qp_wr, 4096);
}

#endif
