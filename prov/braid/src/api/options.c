/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's options, fi_cancel() and the braid extension. */
#include "api/ep.h"

/* A private name for fi_open_ops(), which gives the braid_ep itself. */
#define OWN_ENDPOINT "braid_own_endpoint"

/* Options of libfabric 1.18 and later, which 1.17's headers do not name. */
enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED,
	OPT_MAX_MSG_SIZE,
	OPT_MAX_TAGGED_SIZE,
	OPT_MAX_RMA_SIZE,
	OPT_MAX_ATOMIC_SIZE,
	OPT_INJECT_MSG_SIZE,
	OPT_INJECT_TAGGED_SIZE,
	OPT_INJECT_RMA_SIZE,
	OPT_INJECT_ATOMIC_SIZE,
};

static struct braid_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct braid_ep, fid.fid);
}

static void refresh_lanes(struct braid_ep *ep)
{
	if (ep->ops->lane_stats)
		ep->ops->lane_stats(ep, 0, &(struct fi_braid_lane_stats){ 0 });
}

/* 0 if the option is not a limit. */
static size_t limit_of(const struct braid_ep *ep, int name)
{
	switch (name) {
	case OPT_MAX_MSG_SIZE:
	case OPT_MAX_TAGGED_SIZE:
	case OPT_MAX_RMA_SIZE:
		return ep->max_size;
	case OPT_INJECT_MSG_SIZE:
	case OPT_INJECT_TAGGED_SIZE:
	case OPT_INJECT_RMA_SIZE:
		return ep->inject_size;
	case FI_OPT_CM_DATA_SIZE:
		return ep->ops->cm_data_size;
	default:
		return 0;
	}
}

static bool has_multi_recv(const struct braid_ep *ep)
{
	return !(ep->ops->refused_flags & FI_MULTI_RECV);
}

/* braid moves device memory only peer to peer. */
static int get_hmem_option(const struct braid_ep *ep, int name, void *to,
			   size_t *len)
{
	bool permitted = !ep->forbids_cuda;
	int p2p = FI_HMEM_P2P_REQUIRED;

	return name == FI_OPT_FI_HMEM_P2P
		       ? braid_addr_export(&p2p, sizeof(p2p), to, len)
		       : braid_addr_export(&permitted, sizeof(permitted), to,
					   len);
}

static int set_hmem_option(struct braid_ep *ep, int name, const void *from,
			   size_t len)
{
	int p2p;

	if (!from ||
	    len != (name == FI_OPT_FI_HMEM_P2P ? sizeof(p2p) : sizeof(bool)))
		return braid_refuse(FI_EINVAL, "the option's value is %s",
				    name == FI_OPT_FI_HMEM_P2P ? "an int"
							       : "a bool");
	if (name == OPT_CUDA_API_PERMITTED) {
		bool forbids = !*(const bool *)from;

		ep->domain->cuda_bans +=
			(unsigned int)(forbids - ep->forbids_cuda);
		ep->forbids_cuda = forbids;
		return 0;
	}
	memcpy(&p2p, from, sizeof(p2p));
	if (p2p == FI_HMEM_P2P_DISABLED)
		return braid_refuse(
			FI_EOPNOTSUPP,
			"braid moves device memory only peer to peer");
	if (p2p < FI_HMEM_P2P_ENABLED || p2p > FI_HMEM_P2P_DISABLED)
		return braid_refuse(
			FI_EINVAL, "%d is no value of FI_OPT_FI_HMEM_P2P", p2p);
	return 0;
}

static bool is_hmem_option(const struct braid_ep *ep, int name)
{
	return ep->hmem &&
	       (name == FI_OPT_FI_HMEM_P2P || name == OPT_CUDA_API_PERMITTED);
}

static int ep_getopt(struct fid *fid, int level, int name, void *to,
		     size_t *len)
{
	struct braid_ep *ep = ep_of(fid);
	size_t value = limit_of(ep, name);

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (is_hmem_option(ep, name))
		return get_hmem_option(ep, name, to, len);
	if (name == FI_OPT_BRAID_LANES) {
		braid_ep_lock(ep);
		refresh_lanes(ep);
		value = ep->lanes;
		braid_worker_unlock(ep->worker);
	} else if (name == FI_OPT_MIN_MULTI_RECV && has_multi_recv(ep)) {
		value = ep->min_multi_recv;
	} else if (!value) {
		return -FI_ENOPROTOOPT;
	}
	return braid_addr_export(&value, sizeof(value), to, len);
}

static int set_size(struct braid_ep *ep, int name, size_t value)
{
	if (name == FI_OPT_MIN_MULTI_RECV) {
		ep->min_multi_recv = value;
	} else if (name != FI_OPT_BRAID_LANES) {
		if (value > limit_of(ep, name))
			return braid_refuse(FI_EINVAL,
					    "%zu is over the limit of %zu",
					    value, limit_of(ep, name));
	} else if (ep->lanes_fixed) {
		return braid_refuse(
			FI_EOPBADSTATE,
			"the endpoint's lane count is fixed by now");
	} else if (!value || value > FI_BRAID_MAX_LANES) {
		return braid_refuse(FI_EINVAL, "%zu lanes are not from 1 to %d",
				    value, FI_BRAID_MAX_LANES);
	} else {
		ep->lanes = value;
	}
	return 0;
}

static int ep_setopt(struct fid *fid, int level, int name, const void *from,
		     size_t len)
{
	struct braid_ep *ep = ep_of(fid);
	size_t value;
	int ret;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (is_hmem_option(ep, name))
		return set_hmem_option(ep, name, from, len);

	/* Permissions for what braid never does are met either way. */
	if (name == OPT_CUDA_API_PERMITTED ||
	    name == OPT_SHARED_MEMORY_PERMITTED)
		return 0;
	if (name != FI_OPT_BRAID_LANES &&
	    !(name == FI_OPT_MIN_MULTI_RECV && has_multi_recv(ep)) &&
	    (name == FI_OPT_CM_DATA_SIZE || !limit_of(ep, name)))
		return -FI_ENOPROTOOPT;
	if (!from || len != sizeof(value))
		return braid_refuse(FI_EINVAL,
				    "the option's value is a size_t");
	memcpy(&value, from, sizeof(value));
	braid_ep_lock(ep);
	ret = set_size(ep, name, value);
	braid_worker_unlock(ep->worker);
	return ret;
}

/* An operation that is under way is not cancelled, and completes as usual. */
static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct braid_ep *ep = ep_of(fid);
	int ret = 0;

	if (!ep->ops->cancel)
		return braid_refuse(
			FI_ENOSYS,
			"the device holds a %s endpoint's receives: only fi_shutdown cancels them",
			ep->type->name);
	if (ep->rooted)
		braid_worker_enter(ep->worker);
	else
		braid_ep_lock(ep);
	if (ep->enabled && !ep->ops->cancel(ep, context) &&
	    ep->ops->cancel_send)
		ret = ep->ops->cancel_send(ep, context);
	braid_worker_leave(ep->worker);
	return ret;
}

struct fi_ops_ep braid_ep_options = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = braid_no_tx_ctx,
	.rx_ctx = braid_no_rx_ctx,
	.rx_size_left = braid_no_size_left,
	.tx_size_left = braid_no_size_left,
};

/* Under FI_HOOK the application holds the hook's endpoint, not ours. */
static struct braid_ep *unwrap(struct fid_ep *fid)
{
	void *ep = NULL;

	if (!fid ||
	    (fid->fid.fclass != FI_CLASS_EP &&
	     fid->fid.fclass != FI_CLASS_TX_CTX &&
	     fid->fid.fclass != FI_CLASS_RX_CTX) ||
	    !FI_CHECK_OP(fid->fid.ops, struct fi_ops, ops_open) ||
	    fi_open_ops(&fid->fid, OWN_ENDPOINT, 0, &ep, NULL))
		braid_warn("the endpoint is not braid's");
	return ep;
}

static int query(struct fid_ep *fid, struct fi_braid_ep_info *info)
{
	struct braid_ep *ep = unwrap(fid);

	if (!ep)
		return -FI_EINVAL;

	if (!info)
		return braid_refuse(FI_EINVAL, "the result is NULL");
	braid_ep_lock(ep);
	refresh_lanes(ep);
	*info = (struct fi_braid_ep_info){
		.port = ep->local.port,
		.lanes = (uint32_t)ep->lanes,
		.peers = ep->ops->peers ? ep->ops->peers(ep) : 0,
		.rx_foreign = ep->rx_foreign,
	};
	snprintf(info->device, sizeof(info->device), "%s", ep->device->id.name);
	snprintf(info->netdev, sizeof(info->netdev), "%s", ep->local.netdev);
	braid_worker_unlock(ep->worker);
	return 0;
}

static int lane_stats(struct fid_ep *fid, unsigned int lane,
		      struct fi_braid_lane_stats *stats)
{
	struct braid_ep *ep = unwrap(fid);
	int ret = 0;

	if (!ep)
		return -FI_EINVAL;

	braid_ep_lock(ep);
	refresh_lanes(ep);
	if (stats && lane < ep->lanes) {
		*stats = (struct fi_braid_lane_stats){ .port = ep->local.port };
		ep->ops->lane_stats(ep, lane, stats);
	} else {
		ret = braid_refuse(
			FI_EINVAL,
			"the result is NULL, or lane %u is not one of %zu",
			lane, ep->lanes);
	}
	braid_worker_unlock(ep->worker);
	return ret;
}

static int fault_stats(struct fid_ep *fid, struct fi_braid_fault_stats *stats)
{
	struct braid_ep *ep = unwrap(fid);

	if (!ep)
		return -FI_EINVAL;

	if (!stats)
		return braid_refuse(FI_EINVAL, "the result is NULL");
	braid_ep_lock(ep);
	braid_control_lock();
	*stats = ep->faults;
	braid_control_unlock();
	braid_worker_unlock(ep->worker);
	return 0;
}

static struct fi_braid_ep_ops_2 extension_2 = {
	.size = sizeof(struct fi_braid_ep_ops_2),
	.query = query,
	.lane_stats = lane_stats,
	.fault_stats = fault_stats,
};

static struct fi_braid_ep_ops extension = {
	.size = sizeof(struct fi_braid_ep_ops),
	.query = query,
	.lane_stats = lane_stats,
};

int braid_ep_open_extension(struct fid *fid, const char *name, uint64_t flags,
			    void **ops, void *context)
{
	if (fid->fclass == FI_CLASS_SRX_CTX || !name || !ops)
		return -FI_ENOSYS;
	if (!strcmp(name, FI_BRAID_EP_OPS_1))
		*ops = &extension;
	else if (!strcmp(name, FI_BRAID_EP_OPS_2))
		*ops = &extension_2;
	else if (!strcmp(name, OWN_ENDPOINT))
		*ops = ep_of(fid);
	else
		return -FI_ENOSYS;
	return 0;
}

void braid_ep_log_totals(struct braid_ep *ep)
{
	struct fi_braid_lane_stats sum = { 0 };

	if (!ep->ops->lane_stats ||
	    !fi_log_enabled(&braid_provider, FI_LOG_INFO, FI_LOG_CORE))
		return;
	for (unsigned int lane = 0; lane < ep->lanes; lane++)
		ep->ops->lane_stats(ep, lane, &sum);
	braid_info("%s endpoint totals: bytes=%llu operations=%llu errors=%llu",
		   ep->type->name, (unsigned long long)sum.bytes,
		   (unsigned long long)sum.operations,
		   (unsigned long long)sum.errors);
}
