/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The attributes that all endpoint types share, and fitting them to hints. */
#include "api/request.h"
#include "cm/wire.h"
#include "info/info.h"
#include "mem/hmem.h"

#define PROTOCOL (BRAID_PROV_SPECIFIC | 0xb1d0U)
#define EVERY_TAG_BIT 0xaaaaaaaaaaaaaaaaULL

static_assert((PROTOCOL | FI_EP_MSG) == FI_BRAID_PROTO_MSG &&
		      (PROTOCOL | FI_EP_DGRAM) == FI_BRAID_PROTO_DGRAM &&
		      (PROTOCOL | FI_EP_RDM) == FI_BRAID_PROTO_RDM,
	      "the protocol numbers are published");

#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define RMA_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define TX_CAPS                                                                \
	(BRAID_CLASS_FLAGS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE |         \
	 FI_NAMED_RX_CTX | FI_HMEM)
#define RX_CAPS                                                                \
	(BRAID_CLASS_FLAGS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |      \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR |        \
	 FI_RMA_EVENT | FI_HMEM)

/* These capabilities change what other calls do, so they must be asked for. */
#define ONLY_ON_REQUEST (FI_SOURCE_ERR | FI_AV_USER_ID | FI_RMA_EVENT | FI_PEER)

const char *braid_offer(struct fi_info *offer, const struct braid_ep_type *type,
			const struct braid_device *device,
			const struct braid_port_addr *local)
{
	const struct ibv_device_attr *attr = &device->attr;
	struct fi_domain_attr *domain = offer->domain_attr;
	const char *reason;

	offer->tx_attr->op_flags = FI_COMPLETION | FI_INJECT |
				   FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE;
	offer->rx_attr->op_flags = FI_COMPLETION;
	offer->tx_attr->inject_size = type->inject_size;
	offer->tx_attr->iov_limit = offer->rx_attr->iov_limit = BRAID_IOV_LIMIT;
	offer->ep_attr->type = type->type;
	offer->ep_attr->protocol = PROTOCOL | type->type;
	offer->ep_attr->protocol_version = BRAID_WIRE_VERSION;
	offer->ep_attr->tx_ctx_cnt = offer->ep_attr->rx_ctx_cnt = 1;
	domain->threading = FI_THREAD_SAFE;
	domain->control_progress = FI_PROGRESS_AUTO;
	domain->data_progress = FI_PROGRESS_MANUAL;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->mr_key_size = sizeof(uint64_t);
	domain->ep_cnt = domain->tx_ctx_cnt = domain->rx_ctx_cnt =
		(size_t)attr->max_qp;
	domain->cq_cnt = domain->cntr_cnt = (size_t)attr->max_cq;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx =
		braid_max(type->contexts, 1);
	domain->max_ep_stx_ctx = domain->max_ep_srx_ctx = 1;
	domain->mr_iov_limit = 1;
	domain->mr_cnt = (size_t)attr->max_mr;
	domain->caps = COMM_CAPS;
	domain->max_err_data = BRAID_ERROR_DATA;

	reason = type->describe(offer, device, local);
	offer->caps |= COMM_CAPS | (type->contexts ? FI_NAMED_RX_CTX : 0);
	if (offer->caps & FI_SOURCE)
		offer->caps |= FI_AV_USER_ID;
	offer->rx_attr->msg_order = offer->tx_attr->msg_order;
	if (offer->caps & FI_RMA) {
		offer->tx_attr->rma_iov_limit = 1;
		offer->ep_attr->max_order_raw_size =
			offer->ep_attr->max_order_waw_size =
				offer->ep_attr->max_msg_size;
	}
	return reason;
}

/* A class that is asked for with no modifier has all of them. */
static uint64_t fitted_caps(uint64_t offered, uint64_t wanted)
{
	uint64_t caps = wanted | COMM_CAPS;

	if (!wanted)
		return offered & ~ONLY_ON_REQUEST;
	if (!(caps & BRAID_CLASS_FLAGS))
		caps |= offered & BRAID_CLASS_FLAGS;
	if (caps & (FI_MSG | FI_TAGGED) && !(caps & MESSAGE_MODIFIERS))
		caps |= MESSAGE_MODIFIERS;
	if (caps & (FI_RMA | FI_ATOMIC) && !(caps & RMA_MODIFIERS))
		caps |= RMA_MODIFIERS;
	return caps;
}

static const char *fit_caps(struct fi_info *offer, const struct fi_info *hints)
{
	uint64_t parts = hints->tx_attr->caps | hints->rx_attr->caps;

	if ((hints->caps | parts | hints->domain_attr->caps) & ~offer->caps)
		return "a capability";
	if (hints->caps & FI_SOURCE_ERR && !(hints->caps & FI_SOURCE))
		return "FI_SOURCE_ERR without FI_SOURCE";
	/* lnx gives one domain the descriptors of another. */
	if ((hints->caps | parts) & FI_PEER && (hints->caps | parts) & FI_HMEM)
		return "FI_PEER with FI_HMEM";
	offer->caps = fitted_caps(offer->caps, hints->caps) | parts;
	offer->caps |= hints->domain_attr->caps & FI_AV_USER_ID;
	offer->domain_attr->caps |= offer->caps & FI_AV_USER_ID;
	offer->tx_attr->caps = hints->tx_attr->caps ? hints->tx_attr->caps
						    : offer->caps & TX_CAPS;
	offer->rx_attr->caps = hints->rx_attr->caps ? hints->rx_attr->caps
						    : offer->caps & RX_CAPS;
	return NULL;
}

/* The device is asked only for hints that want it. */
static const char *fit_hmem(struct fi_info *offer,
			    const struct braid_device *device,
			    const struct fi_info *hints)
{
	if (!((hints->caps | hints->tx_attr->caps | hints->rx_attr->caps) &
	      FI_HMEM))
		return NULL;
	if (!(hints->domain_attr->mr_mode & FI_MR_HMEM))
		return "FI_HMEM without the mr_mode FI_MR_HMEM";
	offer->caps |= FI_HMEM;
	return braid_hmem_lacks(device, offer->ep_attr->type);
}

/* FI_RX_CQ_DATA is needed only by writes with CQ data, which take a receive. */
static const char *fit_mode(struct fi_info *offer, const struct fi_info *hints)
{
	uint64_t accepted =
		hints->rx_attr->mode ? hints->rx_attr->mode : hints->mode;

	if (offer->mode & FI_RX_CQ_DATA && !(accepted & FI_RX_CQ_DATA)) {
		offer->mode &= ~FI_RX_CQ_DATA;
		if (offer->caps & FI_RMA)
			offer->domain_attr->cq_data_size = 0;
	}
	offer->rx_attr->mode = offer->mode;
	if (hints->domain_attr->cq_data_size > offer->domain_attr->cq_data_size)
		return "that much CQ data (with RMA on a MSG endpoint, it needs the mode FI_RX_CQ_DATA)";
	return NULL;
}

/* Keys are the device's if the application copes, and wants no RMA events. */
static const char *fit_mr_mode(struct fi_info *offer,
			       const struct fi_info *hints, uint32_t version)
{
	int asked = hints->domain_attr->mr_mode;
	int needed = offer->domain_attr->mr_mode;
	bool old = FI_VERSION_LT(version, FI_VERSION(1, 5));
	bool basic = asked == BRAID_MR_BASIC || (old && !asked);
	int accepted = basic ? BRAID_MR_HARDWARE : asked;

	if ((basic || asked == BRAID_MR_SCALABLE) &&
	    hints->mode & BRAID_LOCAL_MR)
		accepted |= FI_MR_LOCAL;
	if (!(offer->caps & (FI_RMA | FI_ATOMIC)))
		needed &= FI_MR_LOCAL;
	if (needed & ~accepted)
		return "that mr_mode: it needs FI_MR_LOCAL, and for RMA also FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY";
	if (basic || asked == BRAID_MR_SCALABLE) {
		offer->domain_attr->mr_mode =
			basic ? BRAID_MR_BASIC : BRAID_MR_SCALABLE;
		offer->mode |= needed & FI_MR_LOCAL ? BRAID_LOCAL_MR : 0;
	} else {
		bool hardware =
			(accepted & BRAID_MR_HARDWARE) == BRAID_MR_HARDWARE &&
			!(offer->caps & FI_RMA_EVENT);

		offer->domain_attr->mr_mode =
			needed | (hardware ? BRAID_MR_HARDWARE : 0) |
			(offer->caps & FI_HMEM ? FI_MR_HMEM : 0);
	}
	return NULL;
}

static const char *fit_limits(const struct fi_info *offer,
			      const struct fi_info *hints)
{
	const struct fi_domain_attr *ours = offer->domain_attr,
				    *theirs = hints->domain_attr;
	const struct {
		size_t asked, limit;
		const char *what;
	} limits[] = {
		{ hints->tx_attr->size, offer->tx_attr->size,
		  "so long a transmit queue" },
		{ hints->rx_attr->size, offer->rx_attr->size,
		  "so long a receive queue" },
		{ hints->tx_attr->inject_size, offer->tx_attr->inject_size,
		  "that inject_size" },
		{ hints->tx_attr->iov_limit, offer->tx_attr->iov_limit,
		  "that transmit iov_limit" },
		{ hints->rx_attr->iov_limit, offer->rx_attr->iov_limit,
		  "that receive iov_limit" },
		{ hints->tx_attr->rma_iov_limit, offer->tx_attr->rma_iov_limit,
		  "that rma_iov_limit" },
		{ hints->ep_attr->max_msg_size, offer->ep_attr->max_msg_size,
		  "that max_msg_size" },
		{ hints->ep_attr->max_order_raw_size,
		  offer->ep_attr->max_order_raw_size,
		  "that max_order_raw_size" },
		{ hints->ep_attr->max_order_war_size,
		  offer->ep_attr->max_order_war_size,
		  "that max_order_war_size" },
		{ hints->ep_attr->max_order_waw_size,
		  offer->ep_attr->max_order_waw_size,
		  "that max_order_waw_size" },
		{ hints->ep_attr->protocol_version,
		  offer->ep_attr->protocol_version, "that protocol version" },
		{ hints->ep_attr->auth_key_size + theirs->auth_key_size, 0,
		  "authorization keys" },
		{ theirs->mr_key_size, ours->mr_key_size, "that mr_key_size" },
		{ theirs->mr_iov_limit, ours->mr_iov_limit,
		  "that mr_iov_limit" },
		{ theirs->mr_cnt, ours->mr_cnt, "so many regions" },
		{ theirs->ep_cnt, ours->ep_cnt, "so many endpoints" },
		{ braid_max(theirs->cq_cnt, theirs->cntr_cnt), ours->cq_cnt,
		  "so many CQs or counters" },
		{ braid_max(theirs->tx_ctx_cnt, theirs->rx_ctx_cnt),
		  ours->tx_ctx_cnt, "so many contexts" },
		{ braid_max(theirs->max_ep_tx_ctx, theirs->max_ep_rx_ctx),
		  ours->max_ep_tx_ctx, "so many contexts in an endpoint" },
	};

	for (size_t i = 0; i < count_of(limits); i++)
		if (limits[i].asked > limits[i].limit)
			return limits[i].what;
	return NULL;
}

static const char *fit_queues(struct fi_info *offer,
			      const struct braid_ep_type *type,
			      const struct fi_info *hints)
{
	struct fi_tx_attr *tx = offer->tx_attr;
	struct fi_rx_attr *rx = offer->rx_attr;
	uint64_t order = hints->tx_attr->msg_order | hints->rx_attr->msg_order;

	if (hints->tx_attr->op_flags & ~tx->op_flags ||
	    hints->rx_attr->op_flags & ~rx->op_flags)
		return "those op_flags";
	if (order & ~tx->msg_order)
		return "that message order";
	if (hints->tx_attr->comp_order & ~tx->comp_order ||
	    hints->rx_attr->comp_order & ~rx->comp_order)
		return "that completion order";
	if (!(order & type->costly_order))
		tx->msg_order = rx->msg_order =
			tx->msg_order & ~type->costly_order;
	tx->op_flags = hints->tx_attr->op_flags;
	rx->op_flags = hints->rx_attr->op_flags;
	tx->size = hints->tx_attr->size ? hints->tx_attr->size
					: braid_min(tx->size, type->queue_size);
	rx->size = hints->rx_attr->size ? hints->rx_attr->size
					: braid_min(rx->size, type->queue_size);
	tx->tclass = hints->tx_attr->tclass;
	return NULL;
}

static const char *fit_endpoint(struct fi_info *offer,
				const struct fi_ep_attr *hints)
{
	struct fi_ep_attr *ep = offer->ep_attr;
	size_t most = offer->domain_attr->max_ep_tx_ctx;

	if (hints->protocol && hints->protocol != ep->protocol)
		return "that protocol";
	if ((hints->tx_ctx_cnt > most &&
	     hints->tx_ctx_cnt != FI_SHARED_CONTEXT) ||
	    (hints->rx_ctx_cnt > most &&
	     hints->rx_ctx_cnt != FI_SHARED_CONTEXT))
		return "so many contexts in an endpoint";
	if (hints->rx_ctx_cnt == FI_SHARED_CONTEXT &&
	    !offer->domain_attr->max_ep_srx_ctx)
		return "shared receive contexts";
	ep->tx_ctx_cnt = braid_max(hints->tx_ctx_cnt, 1);
	ep->rx_ctx_cnt = braid_max(hints->rx_ctx_cnt, 1);
	if (offer->caps & FI_TAGGED)
		ep->mem_tag_format = hints->mem_tag_format
					     ? hints->mem_tag_format
					     : EVERY_TAG_BIT;
	return NULL;
}

static const char *fit_domain(struct fi_domain_attr *domain,
			      const struct fi_domain_attr *hints)
{
	if (hints->resource_mgmt == FI_RM_ENABLED &&
	    domain->resource_mgmt != FI_RM_ENABLED)
		return "resource management";
	if ((unsigned int)hints->av_type > FI_AV_TABLE ||
	    (unsigned int)hints->threading > FI_THREAD_ENDPOINT)
		return "that av_type or threading level";
	if (hints->threading)
		domain->threading = hints->threading;
	if (hints->control_progress)
		domain->control_progress = hints->control_progress;
	if (hints->data_progress)
		domain->data_progress = hints->data_progress;
	if (hints->resource_mgmt)
		domain->resource_mgmt = hints->resource_mgmt;
	if (hints->av_type)
		domain->av_type = hints->av_type;
	domain->tclass = hints->tclass;
	return NULL;
}

/* Hints that are absent accept every mode, and ask for nothing. */
const char *braid_offer_fit(struct fi_info *offer,
			    const struct braid_ep_type *type,
			    const struct braid_device *device,
			    const struct fi_info *hints, uint32_t version)
{
	struct fi_domain_attr domain = { .mr_mode = FI_MR_LOCAL |
						    BRAID_MR_HARDWARE };
	struct fi_info full =
		hints ? *hints : (struct fi_info){ .mode = FI_RX_CQ_DATA };
	struct fi_tx_attr tx = { 0 };
	struct fi_rx_attr rx = { 0 };
	struct fi_ep_attr ep = { 0 };
	const char *lack;

	full.tx_attr = full.tx_attr ? full.tx_attr : &tx;
	full.rx_attr = full.rx_attr ? full.rx_attr : &rx;
	full.ep_attr = full.ep_attr ? full.ep_attr : &ep;
	full.domain_attr = full.domain_attr ? full.domain_attr : &domain;
	if (type->heed)
		type->heed(offer, hints);
	if ((lack = fit_hmem(offer, device, &full)) ||
	    (lack = fit_caps(offer, &full)) ||
	    (lack = fit_mode(offer, &full)) ||
	    (lack = fit_mr_mode(offer, &full, version)) ||
	    (lack = fit_limits(offer, &full)) ||
	    (lack = fit_queues(offer, type, &full)) ||
	    (lack = fit_endpoint(offer, full.ep_attr)))
		return lack;
	return fit_domain(offer->domain_attr, full.domain_attr);
}
