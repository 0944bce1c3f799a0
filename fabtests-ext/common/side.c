/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes the libfabric objects of one side. */
#include "side.h"

#include <stdatomic.h>
#include <sys/mman.h>

#define CLOSE(object)                                                          \
	do {                                                                   \
		if (object)                                                    \
			CHECK_OK(fi_close(&(object)->fid));                    \
		(object) = NULL;                                               \
	} while (0)

struct fi_info *fx_hints(const struct fx_config *config)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->ep_attr->type = config->type ? config->type : FI_EP_MSG;
	hints->caps = FI_MSG | config->caps;
	if (hints->ep_attr->type == FI_EP_MSG) {
		hints->caps |= FI_RMA;
		hints->mode = FI_RX_CQ_DATA;
	}
	if (config->shared) {
		hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
		hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	}
	if (!config->no_desc)
		hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	if (!config->own_keys)
		hints->domain_attr->mr_mode |=
			FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (config->gpu) {
		hints->caps |= FI_HMEM;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	if (config->provider)
		hints->fabric_attr->prov_name = strdup(config->provider);
	if (config->unmanaged)
		hints->domain_attr->resource_mgmt = FI_RM_DISABLED;
	hints->domain_attr->threading = config->threading;
	hints->domain_attr->data_progress =
		config->progress ? config->progress : FI_PROGRESS_MANUAL;
	hints->tx_attr->msg_order = config->order;
	hints->rx_attr->msg_order = config->order;
	hints->tx_attr->tclass = config->tclass;
	hints->tx_attr->size = config->queue_size;
	hints->rx_attr->size = config->queue_size;
	return hints;
}

struct fi_info *fx_getinfo(const struct fx_config *config, const char *node,
			   const char *service, uint64_t flags)
{
	struct fi_info *hints = fx_hints(config), *info;
	int ret;

	if (node)
		hints->addr_format =
			strchr(node, ':') ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	if (config->type == FI_EP_DGRAM)
		hints->addr_format = FI_FORMAT_UNSPEC;
	if (config->addr_format)
		hints->addr_format = config->addr_format;
	ret = fi_getinfo(FX_API, node, service, flags, hints, &info);
	if (ret == -FI_ENODATA && !fx_is_braid())
		fx_skip("the provider does not offer what the case needs");
	CHECK_OK(ret);
	fi_freeinfo(hints);
	return info;
}

bool fx_is_iwarp(const struct fi_info *info)
{
	return info->ep_attr->type == FI_EP_MSG && !fx_has_cq_data(info);
}

bool fx_has_cq_data(const struct fi_info *info)
{
	return info->domain_attr->cq_data_size != 0;
}

bool fx_on_iwarp(void)
{
	struct fi_info *info =
		fx_getinfo(&(struct fx_config){ 0 }, fx_env("BRAID_ADDR"), NULL,
			   FI_SOURCE);
	bool iwarp = fx_is_iwarp(info);

	fi_freeinfo(info);
	return iwarp;
}

struct fid_mr *fx_register(struct fx_side *side, void *buf, size_t len,
			   uint64_t access)
{
	static atomic_uint next_key;
	struct fid_mr *mr;

	if (fx_gpu_shows(&side->gpu, buf))
		return fx_gpu_register(&side->gpu, side->domain, buf, len,
				       access, ++next_key);
	CHECK_OK(fi_mr_reg(side->domain, buf, len, access, 0, ++next_key, 0,
			   &mr, NULL));
	return mr;
}

uint64_t fx_rma_addr(const struct fx_side *side, const void *start)
{
	if (side->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		return (uintptr_t)fx_gpu_addr(&side->gpu, start);
	return 0;
}

static void open_queues(struct fx_side *side)
{
	const struct fx_config *config = &side->config;
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_FD, .flags = FI_WRITE };
	struct fi_cntr_attr cntr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_av_attr av = { .type = config->av_type };
	struct fi_cq_attr cq = { .format = config->cq_format,
				 .size = config->cq_size,
				 .wait_obj = config->cq_wait };

	CHECK_OK(fi_eq_open(side->fabric, &eq, &side->eq, NULL));
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->tx_cq, NULL));
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->rx_cq, NULL));
	if (config->counters) {
		fx_need_braid();
		CHECK_OK(fi_cntr_open(side->domain, &cntr, &side->tx_cntr,
				      NULL));
		CHECK_OK(fi_cntr_open(side->domain, &cntr, &side->rx_cntr,
				      NULL));
	}
	if (config->shared) {
		CHECK_OK(fi_stx_context(side->domain, side->info->tx_attr,
					&side->stx, NULL));
		CHECK_OK(fi_srx_context(side->domain, side->info->rx_attr,
					&side->srx, NULL));
	}
	if (config->type != FI_EP_MSG)
		CHECK_OK(fi_av_open(side->domain, &av, &side->av, NULL));
}

static struct fx_config with_defaults(struct fx_config config)
{
	if (!config.addr)
		config.addr = fx_env("BRAID_ADDR");
	if (!config.type)
		config.type = FI_EP_MSG;
	if (!config.buf_size)
		config.buf_size = FX_MIB;
	if (!config.cq_format)
		config.cq_format = FI_CQ_FORMAT_DATA;
	config.gpu |= config.type != FI_EP_DGRAM && getenv("BRAID_GPU");
	return config;
}

void fx_open(struct fx_side *side, const struct fx_config *config)
{
	uint64_t access = FI_SEND | FI_RECV;

	*side = (struct fx_side){ .config = with_defaults(*config),
				  .peer_addr = FI_ADDR_UNSPEC };
	config = &side->config;
	side->info = fx_getinfo(config, config->addr, NULL, FI_SOURCE);
	CHECK_OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	CHECK_OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
	open_queues(side);

	if (config->gpu)
		fx_gpu_alloc(&side->gpu, config->buf_size);
	side->buf = config->gpu ? side->gpu.view
				: mmap(NULL, config->buf_size,
				       PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(side->buf != MAP_FAILED);
	if (side->info->caps & FI_RMA)
		access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	side->mr = fx_register(side, side->buf, config->buf_size, access);
	side->desc = config->no_desc ? NULL : fi_mr_desc(side->mr);
	if (config->gpu && side->srx)
		fx_gpu_redirect(side->srx, &side->gpu, fi_mr_desc(side->mr));
}

static void bind_queues(struct fx_side *side, struct fid_ep *ep)
{
	uint64_t transmit = FI_TRANSMIT, counted = FI_SEND;

	if (side->config.selective)
		transmit |= FI_SELECTIVE_COMPLETION;
	if (side->info->caps & FI_RMA)
		counted |= FI_READ | FI_WRITE;

	if (side->av)
		CHECK_OK(fi_ep_bind(ep, &side->av->fid, 0));
	else
		CHECK_OK(fi_ep_bind(ep, &side->eq->fid, 0));
	if (side->config.shared) {
		CHECK_OK(fi_ep_bind(ep, &side->stx->fid, 0));
		CHECK_OK(fi_ep_bind(ep, &side->srx->fid, 0));
	}
	CHECK_OK(fi_ep_bind(ep, &side->tx_cq->fid, transmit));
	CHECK_OK(fi_ep_bind(ep, &side->rx_cq->fid, FI_RECV));
	if (side->config.counters) {
		CHECK_OK(fi_ep_bind(ep, &side->tx_cntr->fid, counted));
		CHECK_OK(fi_ep_bind(ep, &side->rx_cntr->fid, FI_RECV));
	}
}

struct fid_ep *fx_endpoint(struct fx_side *side, struct fi_info *info)
{
	size_t lanes = side->config.lanes;
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(side->domain, info, &ep, side));
	if (lanes && fx_is_braid())
		CHECK_OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT,
				   FI_OPT_BRAID_LANES, &lanes, sizeof(lanes)));
	bind_queues(side, ep);
	CHECK_OK(fi_enable(ep));
	if (side->config.gpu)
		fx_gpu_redirect(ep, &side->gpu, fi_mr_desc(side->mr));
	return ep;
}

void fx_close_ep(struct fx_side *side)
{
	CLOSE(side->ep);
	if (side->has_event && side->event.type == FI_CONNREQ)
		fi_freeinfo(side->event.info);
	side->has_event = false;
}

void fx_close(struct fx_side *side)
{
	if (side->peer && side->peer->peer == side)
		side->peer->peer = NULL;
	fx_close_ep(side);
	CLOSE(side->pep);
	CLOSE(side->srx);
	CLOSE(side->stx);
	CLOSE(side->av);
	CLOSE(side->mr);
	CLOSE(side->tx_cntr);
	CLOSE(side->rx_cntr);
	CLOSE(side->tx_cq);
	CLOSE(side->rx_cq);
	CLOSE(side->domain);
	CLOSE(side->eq);
	CLOSE(side->fabric);
	fi_freeinfo(side->info);
	if (side->config.gpu)
		fx_gpu_free(&side->gpu);
	else
		CHECK_OK(munmap(side->buf, side->config.buf_size));
}
