/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connects a QP to itself, with no connection manager. */
#include "device/loopback.h"

#include <sched.h>

#include "device/check.h"
#include "device/qp.h"
#include "util/params.h"
#include "util/thread.h"

#define READ_DEPTH 16
#define ACK_TIMEOUT 16 /* 268 ms */
#define RETRIES 7
#define HOP_LIMIT 64
#define OUTAGE_PAUSE_US 20000

#define TO_INIT                                                                \
	(IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define TO_RTR                                                                 \
	(IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |        \
	 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define TO_RTS                                                                 \
	(IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |    \
	 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* GIDs move and ports fail, so the host is scanned anew. */
static int aim(struct ibv_qp_attr *attr, const struct braid_device *device,
	       struct braid_error *error)
{
	struct braid_port_addr local;

	if (braid_check_source(device, &(union braid_addr){ 0 }, &local, error))
		return -error->code;
	if (!braid_port_addr_active(&local))
		return braid_error_set(error, FI_ENETDOWN,
				       "the ports of %s are down",
				       device->id.name);
	attr->port_num = local.port;
	attr->pkey_index = local.pkey_index;
	attr->path_mtu = local.port_attr.active_mtu;
	attr->ah_attr = (struct ibv_ah_attr){
		.grh = { .dgid = local.gid,
			 .sgid_index = (uint8_t)local.gid_index,
			 .hop_limit = HOP_LIMIT },
		.dlid = local.port_attr.lid,
		.is_global = !local.port_attr.lid ||
			     local.port_attr.flags & IBV_QPF_GRH_REQUIRED,
		.port_num = local.port,
	};
	return 0;
}

static int connect_qp(struct ibv_qp *qp, const struct braid_device *device,
		      struct braid_error *error)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = { { IBV_QPS_INIT, TO_INIT },
		      { IBV_QPS_RTR, TO_RTR },
		      { IBV_QPS_RTS, TO_RTS } };
	uint8_t depth = (uint8_t)braid_min(
		READ_DEPTH,
		(size_t)braid_min(device->attr.max_qp_rd_atom,
				  device->attr.max_qp_init_rd_atom));
	struct ibv_qp_attr attr = { .qp_access_flags = IBV_ACCESS_REMOTE_READ,
				    .dest_qp_num = qp->qp_num,
				    .max_rd_atomic = depth,
				    .max_dest_rd_atomic = depth,
				    .timeout = ACK_TIMEOUT,
				    .retry_cnt = RETRIES };
	int ret = aim(&attr, device, error);

	if (device->attr.atomic_cap != IBV_ATOMIC_NONE)
		attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
	for (size_t i = 0; i < count_of(steps) && !ret; i++) {
		attr.qp_state = steps[i].state;
		ret = braid_qp_modify(device, qp, &attr, steps[i].mask, error);
	}
	return ret;
}

static int start(struct braid_loopback *loopback,
		 const struct braid_device *device, size_t staging_size,
		 struct braid_error *error)
{
	struct ibv_qp_init_attr init = {
		.cap = { .max_send_wr = BRAID_LOOPBACK_DEPTH,
			 .max_recv_wr = 1,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	loopback->mr =
		ibv_reg_mr(device->pd, loopback->words,
			   sizeof(loopback->words) + staging_size,
			   IBV_ACCESS_LOCAL_WRITE |
				   (staging_size ? IBV_ACCESS_REMOTE_READ : 0));
	if (!loopback->mr)
		return braid_device_error(error, device->id.name,
					  "a memory region");
	init.send_cq = init.recv_cq = loopback->cq = ibv_create_cq(
		device->context, BRAID_LOOPBACK_DEPTH, NULL, NULL, 0);
	if (!loopback->cq)
		return braid_device_error(error, device->id.name,
					  "a completion queue");
	loopback->qp = braid_qp_create(device, &init, error);
	return loopback->qp ? connect_qp(loopback->qp, device, error)
			    : -error->code;
}

struct braid_loopback *braid_loopback_open(const struct braid_device *device,
					   size_t staging_size,
					   struct braid_error *error)
{
	struct braid_loopback *loopback =
		calloc(1, sizeof(*loopback) + staging_size);

	if (!loopback)
		braid_error_format(error, FI_ENOMEM, "no memory for a QP");
	else if (!start(loopback, device, staging_size, error))
		return loopback;
	braid_loopback_close(loopback);
	return NULL;
}

void braid_loopback_close(struct braid_loopback *loopback)
{
	if (!loopback)
		return;
	braid_control_lock();
	if (loopback->qp)
		ibv_destroy_qp(loopback->qp);
	braid_control_unlock();
	if (loopback->cq)
		ibv_destroy_cq(loopback->cq);
	if (loopback->mr)
		ibv_dereg_mr(loopback->mr);
	free(loopback);
}

/* Only the last is signalled, so the first completion is the verdict. */
int braid_loopback_run(struct braid_loopback *loopback,
		       const struct braid_device *device,
		       struct ibv_send_wr *wrs, size_t count,
		       struct braid_error *error)
{
	uint64_t deadline = braid_now_ms() + braid_params.timeout_ms;
	struct ibv_send_wr *bad;
	struct ibv_wc wc;
	int ret;

	for (size_t i = 0; i < count; i++) {
		wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
		wrs[i].send_flags |= wrs[i].next ? 0 : IBV_SEND_SIGNALED;
	}
	if (ibv_post_send(loopback->qp, wrs, &bad))
		return braid_error_set(error, FI_EIO, "%s refused a request",
				       device->id.name);
	while (!(ret = ibv_poll_cq(loopback->cq, 1, &wc)) && !device->lost &&
	       braid_now_ms() < deadline)
		sched_yield();
	if (ret <= 0)
		return braid_error_set(error, FI_EIO, "%s does not answer",
				       device->id.name);
	if (wc.status == IBV_WC_SUCCESS)
		return 0;
	braid_wc_error(error, device->id.name, wc.status, false);
	return -error->code;
}

bool braid_loopback_retry(const struct braid_device *device,
			  const struct braid_error *cause, uint64_t *deadline)
{
	bool is_outage = cause->code == FI_ENETDOWN ||
			 cause->code == FI_EADDRNOTAVAIL ||
			 cause->code == FI_ETIMEDOUT;

	if (!*deadline) {
		*deadline = braid_now_ms() + braid_params.resume_ms;
		return true;
	}
	if (!is_outage || !braid_time_left(*deadline) || device->lost)
		return false;
	usleep(OUTAGE_PAUSE_US);
	return true;
}
