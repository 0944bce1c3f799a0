/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Queue pair calls that put their failures into words. */
#include "device/qp.h"

#include <pthread.h>

/* Inline limits are remembered, since some drivers log each refused QP. */
static struct {
	pthread_mutex_t lock; /* a leaf */
	struct inline_limit {
		uint32_t vendor_id, part_id;
		enum ibv_qp_type type;
		uint32_t size;
	} limits[16];
	size_t count;
} found = { .lock = PTHREAD_MUTEX_INITIALIZER };

static uint32_t recall(struct inline_limit wish)
{
	pthread_mutex_lock(&found.lock);
	for (size_t i = 0; i < count_of(found.limits); i++) {
		const struct inline_limit *limit = &found.limits[i];

		if (limit->vendor_id == wish.vendor_id &&
		    limit->part_id == wish.part_id &&
		    limit->type == wish.type && limit->size < wish.size)
			wish.size = limit->size;
	}
	pthread_mutex_unlock(&found.lock);
	return wish.size;
}

static void remember(struct inline_limit limit)
{
	pthread_mutex_lock(&found.lock);
	found.limits[found.count++ % count_of(found.limits)] = limit;
	pthread_mutex_unlock(&found.lock);
}

struct ibv_qp *braid_qp_create(const struct braid_device *device,
			       struct ibv_qp_init_attr *attr,
			       struct braid_error *error)
{
	const struct ibv_qp_cap wish = attr->cap;
	struct inline_limit limit = {
		device->attr.vendor_id, device->attr.vendor_part_id,
		attr->qp_type,
		(uint32_t)braid_min(wish.max_inline_data, device->max_inline)
	};
	uint32_t size = recall(limit);
	bool too_large = false;
	struct ibv_qp *qp;

	for (;; size = size > 32 ? (size - 1) & ~31U : 0) {
		attr->cap.max_inline_data = size;
		qp = ibv_create_qp(device->pd, attr);
		if (qp)
			break;
		attr->cap = wish;
		too_large = errno != ENOMEM;
		if (!size) {
			braid_device_error(error, device->id.name,
					   "a queue pair");
			return NULL;
		}
	}

	limit.size = size;
	if (too_large)
		remember(limit);
	attr->cap.max_inline_data =
		(uint32_t)braid_min(attr->cap.max_inline_data, size);
	return qp;
}

int braid_qp_modify(const struct braid_device *device, struct ibv_qp *qp,
		    struct ibv_qp_attr *attr, int mask,
		    struct braid_error *error)
{
	int ret = ibv_modify_qp(qp, attr, mask);

	if (!ret)
		return 0;
	return braid_error_set(error, ret,
			       "cannot move a queue pair of %s to state %d: %s",
			       device->id.name, attr->qp_state,
			       fi_strerror(-braid_negate(ret)));
}

/* This fails only if the device is gone, which has stopped the QP as well. */
void braid_qp_stop(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

int braid_no_bytes(const struct braid_device *device, struct ibv_sge *sge,
		   const struct ibv_mr *mr)
{
	*sge = (struct ibv_sge){ .addr = mr ? (uintptr_t)mr->addr : 0,
				 .lkey = mr ? mr->lkey : 0 };
	return device->iwarp;
}

/* The labels take the code points that RFC 4594 gives such traffic. */
int braid_tos(uint32_t tclass)
{
	switch (tclass) {
	case FI_TC_BEST_EFFORT:
		return 0;
	case FI_TC_LOW_LATENCY:
		return 18 << 2;
	case FI_TC_DEDICATED_ACCESS:
		return 46 << 2;
	case FI_TC_BULK_DATA:
		return 10 << 2;
	case FI_TC_SCAVENGER:
		return 8 << 2;
	case FI_TC_NETWORK_CTRL:
		return 48 << 2;
	default:
		return tclass & FI_TC_DSCP
			       ? (fi_tc_dscp_get(tclass) & 0x3f) << 2
			       : -1;
	}
}
