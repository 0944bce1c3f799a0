/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fabric object and the calls made on it. */
#include "api/fabric.h"

#include "api/cntr.h"
#include "api/cq.h"
#include "api/eq.h"
#include "api/type.h"
#include "api/wait_set.h"
#include "device/held.h"

static int fabric_close(struct fid *fid)
{
	struct braid_fabric *fabric =
		container_of(fid, struct braid_fabric, fid.fid);
	int ret = braid_check_unused(&fabric->users, "fabric");

	if (ret)
		return ret;
	braid_control_put();
	braid_held_check();
	free(fabric);
	return 0;
}

static int open_passive(struct fid_fabric *fid, struct fi_info *info,
			struct fid_pep **pep, void *context)
{
	const struct braid_ep_type *type = braid_ep_type_of(info);

	if (!type || !type->open_passive)
		return braid_refuse(
			FI_EINVAL,
			"a passive endpoint needs the info of a MSG endpoint");
	return type->open_passive(container_of(fid, struct braid_fabric, fid),
				  info, pep, context);
}

static int trywait_one(struct fid *fid)
{
	switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_EQ:
		return braid_eq_trywait(
			container_of(fid, struct braid_eq, fid.fid));
	case FI_CLASS_CQ:
		return braid_cq_trywait(
			container_of(fid, struct braid_cq, fid.fid));
	case FI_CLASS_CNTR:
		return braid_cntr_trywait(
			container_of(fid, struct braid_cntr, fid.fid));
	case FI_CLASS_WAIT:
		return braid_wait_set_trywait(fid);
	default:
		return braid_refuse(
			FI_EINVAL,
			"only EQs, CQs, counters and wait sets can be waited for");
	}
}

static int trywait(struct fid_fabric *fid, struct fid **fids, int count)
{
	int ret = 0;

	for (int i = 0; i < count && !ret; i++)
		ret = trywait_one(fids[i]);
	return ret;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(fabric_close, braid_no_bind, braid_no_control);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = braid_domain_open,
	.passive_ep = open_passive,
	.eq_open = braid_eq_open,
	.wait_open = braid_wait_set_open,
	.trywait = trywait,
};

int braid_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
		      void *context)
{
	struct braid_fabric *fabric = calloc(1, sizeof(*fabric));
	int ret;

	if (!fabric)
		return braid_refuse(FI_ENOMEM, "no memory for a fabric");
	ret = braid_control_get();
	if (ret) {
		free(fabric);
		return ret;
	}
	braid_fid_init(&fabric->fid.fid, FI_CLASS_FABRIC, &fid_ops, context);
	fabric->fid.ops = &fabric_ops;
	*fid = &fabric->fid;
	return 0;
}
