/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Queue pair calls that put their failures into words. */
#include "device/qp.h"

struct ibv_qp *braid_qp_create(const struct braid_device *device,
			       struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
			       struct braid_error *error)
{
	struct ibv_qp_cap wish = attr->cap;
	struct ibv_qp *qp;

	while (!(qp = ibv_create_qp(pd, attr))) {
		if (!wish.max_inline_data) {
			braid_device_error(error, device->id.name,
					   "a queue pair");
			return NULL;
		}
		wish.max_inline_data =
			wish.max_inline_data > 32
				? (wish.max_inline_data - 1) & ~31U
				: 0;
		attr->cap = wish;
	}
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
