/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The life of an endpoint or shared context: open, bind, enable and close. */
#include "api/ep.h"

#include "api/calls.h"
#include "api/eq.h"
#include "api/place.h"
#include "device/async.h"
#include "device/qp.h"
#include "mem/hmem.h"
#include "util/params.h"

#define MIN_MULTI_RECV 64

/* No endpoint type starts a request with one of these flags inline. */
#define CHECKED_FLAGS                                                          \
	(BRAID_NEVER_OFFERED | FI_FENCE | FI_MORE | FI_MATCH_COMPLETE |        \
	 FI_PEEK | FI_CLAIM | FI_DISCARD)

/* Each connection has its own queue, so sharing this changes nothing. */
struct braid_stx {
	struct fid_stx fid;
	struct braid_domain *domain;
	atomic_uint users;
};

static int check_domain(const struct braid_ep *ep,
			const struct braid_domain *other)
{
	if (other == ep->domain)
		return 0;
	return braid_refuse(
		FI_EDOMAIN,
		"the object is of another domain (%s) than the endpoint (%s)",
		other->device.id.name, ep->device->id.name);
}

static void attach_cq(struct braid_half *half, struct braid_cq *cq,
		      uint64_t flags)
{
	half->cq = cq;
	half->always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	cq->users++;
}

static int bind_cq(struct braid_ep *ep, struct braid_cq *cq, uint64_t flags)
{
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return braid_refuse(
			FI_EBADFLAGS,
			"a CQ is bound for FI_TRANSMIT, FI_RECV or both");
	if ((flags & FI_TRANSMIT && ep->tx.cq) ||
	    (flags & FI_RECV && ep->rx.cq))
		return braid_refuse(FI_EINVAL,
				    "that direction has a CQ already");
	if (check_domain(ep, cq->domain))
		return -FI_EDOMAIN;
	if (flags & FI_TRANSMIT)
		attach_cq(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		attach_cq(&ep->rx, cq, flags);
	return 0;
}

static int bind_cntr(struct braid_ep *ep, struct braid_cntr *cntr,
		     uint64_t flags)
{
	if (check_domain(ep, cntr->domain))
		return -FI_EDOMAIN;
	if (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE) &&
	    !(ep->caps & FI_RMA_EVENT))
		return braid_refuse(
			FI_EOPNOTSUPP,
			"counting a peer's accesses needs FI_RMA_EVENT");
	for (size_t i = 0; i < BRAID_COUNTS; i++)
		if (flags & braid_counted_flags[i] && ep->cntrs[i])
			return braid_refuse(
				FI_EINVAL,
				"those operations have a counter already");
	for (size_t i = 0; i < BRAID_COUNTS; i++) {
		if (flags & braid_counted_flags[i]) {
			ep->cntrs[i] = cntr;
			cntr->users++;
		}
	}
	if (flags & FI_REMOTE_READ) {
		pthread_mutex_lock(&ep->domain->regions.lock);
		braid_pins_add_flag(&ep->domain->regions.pins,
				    BRAID_LISTED_COUNTS_READS);
		pthread_mutex_unlock(&ep->domain->regions.lock);
	}
	return 0;
}

static int bind_av(struct braid_ep *ep, struct braid_av *av)
{
	if (check_domain(ep, av->domain))
		return -FI_EDOMAIN;
	ep->av = av;
	braid_av_attach(av, &ep->peers);
	return 0;
}

static int bind_stx(struct braid_ep *ep, struct braid_stx *stx)
{
	if (check_domain(ep, stx->domain))
		return -FI_EDOMAIN;
	ep->has_stx = true;

	/* Sandia OpenSHMEM closes one that came late before its endpoint. */
	if (!ep->enabled) {
		ep->stx = stx;
		stx->users++;
	}
	return 0;
}

static int bind_srx(struct braid_ep *ep, struct braid_ep *srx)
{
	if (check_domain(ep, srx->domain))
		return -FI_EDOMAIN;
	if (srx->type != ep->type)
		return braid_refuse(
			FI_EINVAL,
			"the receive context is for %s endpoints, as its domain's info was",
			srx->type->name);
	if (srx->worker != ep->worker)
		return braid_refuse(
			FI_EOPBADSTATE,
			"an endpoint that could not be enabled takes no receive context");
	if (srx->import && srx->users)
		return braid_refuse(
			FI_EBUSY,
			"a receive context with FI_PEER has one endpoint");
	ep->srx = srx;
	srx->users++;
	braid_list_add(&srx->sharers, &ep->sharing);
	return 0;
}

static int bind_eq(struct braid_ep *ep, struct braid_eq *eq)
{
	ep->eq = eq;
	eq->users++;
	return 0;
}

static int bind_any(struct braid_ep *ep, struct fid *other, uint64_t flags)
{
	size_t fclass = other ? other->fclass : FI_CLASS_UNSPEC;

	if (fclass == FI_CLASS_CQ)
		return bind_cq(ep,
			       container_of(other, struct braid_cq, fid.fid),
			       flags);
	if (fclass == FI_CLASS_CNTR)
		return bind_cntr(
			ep, container_of(other, struct braid_cntr, fid.fid),
			flags);
	if (fclass == FI_CLASS_AV && !ep->av)
		return bind_av(ep,
			       container_of(other, struct braid_av, fid.fid));
	if (fclass == FI_CLASS_EQ && !ep->eq)
		return bind_eq(ep,
			       container_of(other, struct braid_eq, fid.fid));
	if (fclass == FI_CLASS_STX_CTX && !ep->has_stx)
		return bind_stx(ep,
				container_of(other, struct braid_stx, fid.fid));
	if (fclass == FI_CLASS_SRX_CTX && !ep->srx && ep->ops->transmit)
		return bind_srx(ep,
				container_of(other, struct braid_ep, fid.fid));
	return braid_refuse(
		FI_EINVAL,
		"the endpoint takes no such object, or has one already");
}

/* Sandia OpenSHMEM binds these two after fi_enable(). */
static bool may_come_late(const struct fid *other)
{
	return other && (other->fclass == FI_CLASS_CNTR ||
			 other->fclass == FI_CLASS_STX_CTX);
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_ep *ep = container_of(fid, struct braid_ep, fid.fid);
	int ret = braid_place_binding(ep, other);

	if (ret)
		return ret;
	braid_ep_lock(ep);
	if (ep->enabled && fid->fclass == FI_CLASS_EP && !may_come_late(other))
		ret = braid_refuse(
			FI_EOPBADSTATE,
			"an enabled endpoint takes no more bindings, but for counters and a transmit context");
	else
		ret = bind_any(ep, other, flags);
	braid_calls_prepare(ep);
	braid_worker_unlock(ep->worker);
	return ret;
}

/* Capabilities that name no direction allow both. */
int braid_ep_check_bindings(const struct braid_ep *ep, uint64_t direction)
{
	const struct braid_cntr *received = ep->cntrs[BRAID_COUNT_RECV];
	uint64_t caps = ep->caps;
	bool counted = ep->cntrs[BRAID_COUNT_SEND] ||
		       ep->cntrs[BRAID_COUNT_READ] ||
		       ep->cntrs[BRAID_COUNT_WRITE];

	if (caps & (FI_MSG | FI_TAGGED) && !(caps & (FI_SEND | FI_RECV)))
		caps |= FI_SEND | FI_RECV;
	if (caps & direction & FI_SEND && !ep->tx.cq && !counted)
		return braid_refuse(
			FI_ENOCQ,
			"the endpoint has no CQ or counter for its sends");
	if (caps & direction & FI_RECV && !ep->rx.cq && !received)
		return braid_refuse(
			FI_ENOCQ,
			"the endpoint has no CQ or counter for its receives");
	if (ep->srx && ep->srx->import && !(ep->rx.cq && ep->rx.cq->owner) &&
	    !(received && received->owner))
		return braid_refuse(
			FI_ENOCQ,
			"a receive context with FI_PEER needs such a CQ or counter");
	if (!ep->av && !ep->ops->cm_data_size)
		return braid_refuse(FI_ENOAV,
				    "the endpoint has no address vector");
	return 0;
}

int braid_ep_enable(struct braid_ep *ep)
{
	int ret;

	if (ep->enabled)
		return 0;
	if (braid_async_check(ep->device))
		return -FI_ENODEV;
	if (!ep->eq && ep->domain->eq)
		bind_eq(ep, ep->domain->eq);
	ep->tx.declined = CHECKED_FLAGS | ep->ops->refused_flags;
	ep->rx.declined = ep->srx ? UINT64_MAX : ep->tx.declined;

	/* A receive context strips its calls' addresses itself. */
	if (ep->caps & FI_DIRECTED_RECV && ep->peers.context_bits && !ep->pair)
		ep->rx.declined = UINT64_MAX;
	ret = braid_ep_check_bindings(ep, ep->pair ? 0 : FI_SEND | FI_RECV);
	if (!ret) {
		ep->rooted = true;
		ret = ep->ops->enable(ep);
	}
	if (ret)
		braid_ep_decline_all(ep);
	braid_calls_prepare(ep);
	braid_calls_settle(ep);
	ep->enabled = !ret;
	return ret;
}

static int access_op_flags(struct braid_ep *ep, int command, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	struct braid_half *half = direction == FI_RECV ? &ep->rx : &ep->tx;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return braid_refuse(
			FI_EINVAL,
			"the flags must have one of FI_TRANSMIT and FI_RECV");
	if (command == FI_GETOPSFLAG) {
		*flags = half->op_flags;
	} else {
		half->op_flags = *flags & ~direction;
		braid_calls_prepare(ep);
	}
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct braid_ep *ep = container_of(fid, struct braid_ep, fid.fid);
	int ret = command == FI_ENABLE ? braid_place_ep(ep) : 0;

	if (ret)
		return ret;
	braid_ep_lock(ep);
	if (command == FI_ENABLE)
		ret = braid_ep_enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		ret = access_op_flags(ep, command, arg);
	else
		ret = -FI_ENOSYS;
	braid_worker_unlock(ep->worker);
	return ret;
}

static void unbind_half(struct braid_ep *ep, struct braid_half *half,
			size_t first_cntr, size_t end_cntr)
{
	if (half->cq)
		half->cq->users--;
	half->cq = NULL;
	half->always = 0;
	for (size_t i = first_cntr; i < end_cntr; i++) {
		if (ep->cntrs[i])
			ep->cntrs[i]->users--;
		ep->cntrs[i] = NULL;
	}
	braid_calls_prepare(ep);
}

static void unbind_rest(struct braid_ep *ep)
{
	if (ep->eq)
		braid_eq_unbind(ep->eq, &ep->fid.fid);
	if (ep->av)
		braid_av_detach(ep->av, &ep->peers);
	if (ep->stx)
		ep->stx->users--;
	if (ep->srx)
		ep->srx->users--;
	braid_list_del(&ep->sharing);
}

/*
 * ofi_rxm reads its CQ after closing a MSG endpoint, and posts each receive
 * that it finds there to that endpoint again.  So the last one to be closed
 * on each worker stays in memory, and refuses.
 */
static void bury(struct braid_ep *ep)
{
	braid_peers_fini(&ep->peers);
	braid_loopback_close(ep->loopback);
	ep->domain->cuda_bans -= ep->forbids_cuda;
	ep->enabled = false;
	braid_ep_decline_all(ep);
	free(ep->worker->last_closed);
	ep->worker->last_closed = ep;
}

static void warn_of_untold(const struct braid_ep *ep)
{
	if (ep->untold)
		braid_warn(
			"closing the %s endpoint has dropped %zu transmits that were not known to have arrived",
			ep->type->name, ep->untold);
}

static int ep_close(struct fid *fid)
{
	struct braid_ep *ep = container_of(fid, struct braid_ep, fid.fid);
	struct braid_domain *domain = ep->domain;
	struct braid_worker *worker = ep->worker;
	int ret = braid_check_unused(&ep->users, "receive context");

	if (ret)
		return ret;
	braid_worker_lock(worker);
	braid_ep_log_totals(ep);

	/*
	 * What has completed is reported: the peer may know that it has. What
	 * closing cancels is discarded; but a shared receive that this endpoint
	 * has taken is not its own to drop.
	 */
	braid_worker_drain(worker);
	unbind_half(ep, &ep->tx, BRAID_COUNT_SEND, BRAID_COUNT_RECV);
	if (!ep->srx)
		unbind_half(ep, &ep->rx, BRAID_COUNT_RECV, BRAID_COUNTS);
	ep->untold = 0;
	ep->ops->close(ep);
	warn_of_untold(ep);
	unbind_half(ep, &ep->rx, BRAID_COUNT_RECV, BRAID_COUNTS);
	braid_ep_release_data(ep);
	unbind_rest(ep);
	worker->users -= ep->placed;
	bury(ep);
	braid_worker_unlock(worker);
	domain->users--;
	return 0;
}

void braid_ep_close_half(struct braid_ep *ep, uint64_t direction)
{
	braid_ep_lock(ep);
	braid_worker_drain(ep->worker);
	if (direction == FI_RECV)
		unbind_half(ep, &ep->rx, BRAID_COUNT_RECV, BRAID_COUNTS);
	else
		unbind_half(ep, &ep->tx, BRAID_COUNT_SEND, BRAID_COUNT_RECV);
	ep->holds_data |= direction == FI_RECV;
	ep->untold = 0;
	ep->ops->close_half(ep, direction);
	warn_of_untold(ep);
	braid_worker_unlock(ep->worker);
}

struct fi_ops braid_ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = braid_ep_open_extension,
};

static struct fi_ops_cm no_cm = {
	.size = sizeof(struct fi_ops_cm),
	.setname = braid_no_setname,
	.getname = braid_no_getname,
	.getpeer = braid_no_getpeer,
	.connect = braid_no_connect,
	.listen = braid_no_listen,
	.accept = braid_no_accept,
	.reject = braid_no_reject,
	.shutdown = braid_no_shutdown,
};

static void init_half(struct braid_half *half, uint64_t op_flags, size_t size,
		      size_t iov_limit)
{
	half->declined = UINT64_MAX;
	half->op_flags = op_flags;
	half->size = size;
	half->iov_limit = iov_limit ? braid_min(iov_limit, BRAID_IOV_LIMIT)
				    : BRAID_IOV_LIMIT;
}

struct braid_ep *braid_ep_alloc(size_t size, struct braid_domain *domain,
				const struct fi_info *info,
				const struct braid_ep_ops *ops)
{
	struct braid_ep *ep = braid_alloc_apart(size);
	uint32_t tclass = info->tx_attr->tclass;

	if (!ep) {
		braid_warn("no memory for an endpoint");
		return NULL;
	}
	braid_fid_init(&ep->fid.fid, FI_CLASS_EP, &braid_ep_fid_ops, NULL);
	ep->type = braid_ep_type_of(info);
	ep->worker = braid_workers_first(&domain->workers);
	ep->hmem = domain->hmem;
	ep->fid.ops = &braid_ep_options;
	ep->fid.cm = ops->cm ? ops->cm : &no_cm;
	braid_calls_choose(ep);
	ep->domain = domain;
	ep->device = &domain->device;
	ep->ops = ops;
	braid_list_init(&ep->held_data);
	ep->inject_size = ep->type->inject_size;
	ep->caps = info->caps;
	ep->order = info->tx_attr->msg_order;
	ep->lanes = braid_params.lanes;
	ep->min_multi_recv = MIN_MULTI_RECV;
	ep->tos =
		braid_tos(tclass ? tclass : domain->info->domain_attr->tclass);
	init_half(&ep->tx, info->tx_attr->op_flags,
		  info->tx_attr->size ? info->tx_attr->size
				      : ep->type->queue_size,
		  info->tx_attr->iov_limit);
	init_half(&ep->rx, info->rx_attr->op_flags,
		  info->rx_attr->size ? info->rx_attr->size
				      : ep->type->queue_size,
		  info->rx_attr->iov_limit);
	braid_list_init(&ep->peers.entry);
	braid_list_init(&ep->sharers);
	braid_list_init(&ep->sharing);
	braid_calls_prepare(ep);
	return ep;
}

static int open_as(struct braid_domain *domain, const struct fi_info *info,
		   size_t fclass, struct fid_ep **fid, void *context)
{
	const struct braid_ep_type *type = braid_ep_type_of(info);
	struct braid_worker *worker = braid_workers_first(&domain->workers);
	struct braid_ep *ep;
	const char *lack;
	int ret;

	if (!type || !info->tx_attr || !info->rx_attr)
		return braid_refuse(
			FI_EINVAL,
			"the info lacks attributes, or its endpoint type is not offered");
	if (info->caps & FI_HMEM && !domain->hmem)
		return braid_refuse(FI_EINVAL,
				    "the domain was opened without FI_HMEM");
	lack = domain->hmem && (info->caps & FI_HMEM ||
				type->type != FI_EP_DGRAM)
		       ? braid_hmem_lacks(&domain->device, type->type)
		       : NULL;
	if (lack)
		return braid_refuse(FI_EOPNOTSUPP, "braid does not offer %s",
				    lack);
	braid_worker_lock(worker);
	ret = (fclass == FI_CLASS_EP ? type->open : type->open_srx)(domain,
								    info, &ep);
	braid_worker_unlock(worker);
	if (ret)
		return ret;
	if (fclass != FI_CLASS_EP && (ret = braid_place_ep(ep))) {
		domain->users++;
		ep_close(&ep->fid.fid);
		return ret;
	}
	ep->fid.fid.fclass = fclass;
	ep->fid.fid.context = context;
	ep->enabled = fclass != FI_CLASS_EP;
	ep->rooted = ep->enabled;
	domain->users++;
	*fid = &ep->fid;
	return 0;
}

int braid_ep_open(struct fid_domain *domain, struct fi_info *info,
		  struct fid_ep **fid, void *context)
{
	return open_as(braid_domain_of(domain), info, FI_CLASS_EP, fid,
		       context);
}

int braid_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr,
		   struct fid_ep **fid, void *context)
{
	struct fi_info info = *braid_domain_of(domain)->info;

	if (attr)
		info.rx_attr = attr;
	return open_as(braid_domain_of(domain), &info, FI_CLASS_SRX_CTX, fid,
		       context);
}

static int stx_close(struct fid *fid)
{
	struct braid_stx *stx = container_of(fid, struct braid_stx, fid.fid);
	int ret = braid_check_unused(&stx->users, "transmit context");

	if (ret)
		return ret;
	stx->domain->users--;
	free(stx);
	return 0;
}

static struct fi_ops stx_fid_ops =
	BRAID_FID_OPS(stx_close, braid_no_bind, braid_no_control);

int braid_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr,
		   struct fid_stx **fid, void *context)
{
	struct braid_stx *stx = calloc(1, sizeof(*stx));

	if (!stx)
		return braid_refuse(FI_ENOMEM,
				    "no memory for a transmit context");
	braid_fid_init(&stx->fid.fid, FI_CLASS_STX_CTX, &stx_fid_ops, context);
	stx->domain = braid_domain_of(domain);
	stx->domain->users++;
	*fid = &stx->fid;
	return 0;
}
