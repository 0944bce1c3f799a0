/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The hints, queues and counters of MPICH, Open MPI, SOS and plain programs. */
#include "client.h"

#define BASIC_MR (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define CONTEXTS (FI_CONTEXT | FI_CONTEXT2)
#define ATOMIC_ORDERS                                                          \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |     \
	 FI_ORDER_ATOMIC_WAW)

/* Both MPIs mark a synchronous send in the tag, and match it like any other. */
#define MPICH_SYNC_BIT (1ULL << 50)
#define OMPI_SYNC_BIT (1ULL << 32)

static const struct client clients[] = {
	{ .name = "plain",
	  .type = FI_EP_RDM,
	  .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC,
	  .order = FI_ORDER_SAS,
	  .one_domain = true,
	  .cq_format = FI_CQ_FORMAT_DATA,
	  .cq_entries = 16 },
	{ .name = "mpich",
	  .type = FI_EP_RDM,
	  .caps = FI_MSG | FI_MULTI_RECV | FI_TAGGED | FI_DIRECTED_RECV |
		  FI_RMA | FI_ATOMIC,
	  .mode = CONTEXTS | FI_ASYNC_IOV | FI_RX_CQ_DATA,
	  .order = FI_ORDER_SAS | ATOMIC_ORDERS,
	  .tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE,
	  .rx_flags = FI_COMPLETION,
	  .av_type = FI_AV_TABLE,
	  .cq_format = FI_CQ_FORMAT_TAGGED,
	  .cq_entries = 8,
	  .selective = FI_SELECTIVE_COMPLETION,
	  .counts_rma = true,
	  .ignore = MPICH_SYNC_BIT },
	{ .name = "ompi",
	  .type = FI_EP_RDM,
	  .caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM |
		  FI_REMOTE_COMM,
	  .mode = CONTEXTS,
	  .order = FI_ORDER_SAS,
	  .tx_flags = FI_COMPLETION,
	  .rx_flags = FI_COMPLETION,
	  .av_type = FI_AV_MAP,
	  .cq_format = FI_CQ_FORMAT_TAGGED,
	  .cq_entries = CLIENT_MOST_ENTRIES,
	  .selective = FI_SELECTIVE_COMPLETION,
	  .ignore = OMPI_SYNC_BIT },
	{ .name = "btl",
	  .type = FI_EP_RDM,
	  .caps = FI_RMA | FI_ATOMIC,
	  .mode = CONTEXTS,
	  .tx_flags = FI_DELIVERY_COMPLETE,
	  .av_type = FI_AV_MAP,
	  .cq_format = FI_CQ_FORMAT_CONTEXT,
	  .cq_entries = 64 },
	{ .name = "sos",
	  .type = FI_EP_RDM,
	  .caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
	  .tx_flags = FI_DELIVERY_COMPLETE,
	  .own_keys = true,
	  .progress = FI_PROGRESS_AUTO,
	  .av_type = FI_AV_TABLE,
	  .cq_format = FI_CQ_FORMAT_CONTEXT,
	  .cq_entries = 1,
	  .selective = FI_SELECTIVE_COMPLETION,
	  .counts_rma = true },
	{ .name = "msg",
	  .type = FI_EP_MSG,
	  .caps = FI_MSG | FI_RMA,
	  .mode = FI_RX_CQ_DATA,
	  .split_cqs = true,
	  .cq_format = FI_CQ_FORMAT_CONTEXT,
	  .cq_entries = 16 },
	{ .name = "dgram",
	  .type = FI_EP_DGRAM,
	  .caps = FI_MSG,
	  .split_cqs = true,
	  .cq_format = FI_CQ_FORMAT_CONTEXT,
	  .cq_entries = 16 },
};

static const struct client *find_client(const char *name)
{
	for (size_t i = 0; i < FX_COUNT(clients); i++)
		if (!strcmp(clients[i].name, name))
			return &clients[i];
	FAIL("there is no client %s", name);
}

static struct fi_info *make_hints(const struct client *client, bool safe)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->caps = client->caps;
	hints->mode = client->mode;
	hints->ep_attr->type = client->type;
	hints->tx_attr->op_flags = client->tx_flags;
	hints->rx_attr->op_flags = client->rx_flags;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = client->order;
	hints->domain_attr->av_type = client->av_type;
	hints->domain_attr->threading =
		safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress =
		client->progress ? client->progress : FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = client->own_keys ? 0 : BASIC_MR;
	if (client->type == FI_EP_RDM)
		hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	else
		hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	return hints;
}

static struct fi_info *discover(const struct client *client,
				const struct cell *cell, size_t rx_size)
{
	struct fi_info *hints = make_hints(client, cell->safe), *info = NULL;
	const char *node = fx_env("BRAID_ADDR");
	int ret;

	hints->rx_attr->size = rx_size;
	if (cell->gpu) {
		hints->caps |= FI_HMEM;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	ret = fi_getinfo(FX_API, node, NULL, FI_SOURCE, hints, &info);
	/* MPICH and SOS have to make these concessions to run on ofi_rxm. */
	if (ret == -FI_ENODATA && !fx_is_braid()) {
		hints->caps &= ~FI_RMA_EVENT;
		hints->tx_attr->msg_order &= ~ATOMIC_ORDERS;
		hints->rx_attr->msg_order &= ~ATOMIC_ORDERS;
		hints->domain_attr->mr_mode |= BASIC_MR;
		ret = fi_getinfo(FX_API, node, NULL, FI_SOURCE, hints, &info);
	}
	fi_freeinfo(hints);
	if (ret == -FI_ENODATA && !fx_is_braid())
		return NULL;
	CHECK_OK(ret);
	return info;
}

static void open_queues(struct fx_side *side, const struct client *client)
{
	struct fi_cq_attr cq = { .format = client->cq_format };
	struct fi_av_attr av = { .type = client->av_type };
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr cntr = { .wait_obj = FI_WAIT_UNSPEC };

	CHECK_OK(fi_cq_open(side->domain, &cq, &side->tx_cq, NULL));
	side->rx_cq = side->tx_cq;
	if (client->split_cqs)
		CHECK_OK(fi_cq_open(side->domain, &cq, &side->rx_cq, NULL));
	if (client->counts_rma)
		CHECK_OK(fi_cntr_open(side->domain, &cntr, &side->tx_cntr,
				      NULL));
	if (side->info->caps & client->caps & FI_RMA_EVENT)
		CHECK_OK(fi_cntr_open(side->domain, &cntr, &side->rx_cntr,
				      NULL));
	if (client->type == FI_EP_MSG)
		CHECK_OK(fi_eq_open(side->fabric, &eq, &side->eq, NULL));
	else
		CHECK_OK(fi_av_open(side->domain, &av, &side->av, NULL));
}

/* It is the host's memory, but the provider cannot tell. */
static struct fid_mr *register_as_gpu(struct fx_side *side, size_t len,
				      uint64_t access)
{
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ side->buf, len },
				   .iov_count = 1,
				   .access = access,
				   .iface = FI_HMEM_CUDA };
	struct fid_mr *mr;

	CHECK_OK(fi_mr_regattr(side->domain, &attr, 0, &mr));
	return mr;
}

/* The side opens a domain unless it was given one. */
static void open_side(struct fx_side *side, const struct client *client,
		      const struct cell *cell, size_t len)
{
	uint64_t access = FI_SEND | FI_RECV;

	side->config = (struct fx_config){ .addr = fx_env("BRAID_ADDR"),
					   .type = client->type };
	if (!side->domain) {
		CHECK_OK(fi_fabric(side->info->fabric_attr, &side->fabric,
				   NULL));
		CHECK_OK(fi_domain(side->fabric, side->info, &side->domain,
				   NULL));
	}
	open_queues(side, client);
	if (client->caps & FI_RMA)
		access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	side->mr = cell->gpu ? register_as_gpu(side, len, access)
			     : fx_register(side, side->buf, len, access);
	if (side->rx_cntr) {
		CHECK_OK(fi_mr_bind(side->mr, &side->rx_cntr->fid,
				    FI_REMOTE_WRITE));
		CHECK_OK(fi_mr_enable(side->mr));
	}
	if (cell->registered || client->type != FI_EP_RDM)
		side->desc = fi_mr_desc(side->mr);
}

static void open_endpoint(struct fx_side *side, const struct client *client)
{
	CHECK_OK(fi_endpoint(side->domain, side->info, &side->ep, NULL));
	CHECK_OK(fi_ep_bind(side->ep, &side->av->fid, 0));
	CHECK_OK(fi_ep_bind(side->ep, &side->tx_cq->fid,
			    FI_TRANSMIT | client->selective));
	CHECK_OK(fi_ep_bind(side->ep, &side->rx_cq->fid,
			    FI_RECV | client->selective));
	if (side->tx_cntr)
		CHECK_OK(fi_ep_bind(side->ep, &side->tx_cntr->fid,
				    FI_READ | FI_WRITE));
	CHECK_OK(fi_enable(side->ep));
}

static void join(struct fx_side *a, struct fx_side *b,
		 const struct client *client)
{
	fx_link(a, b);
	if (client->type == FI_EP_MSG) {
		fx_connect(a, fx_listen(b, b->config.addr));
		return;
	}
	open_endpoint(a, client);
	open_endpoint(b, client);
	a->peer_addr = fx_insert(a, b->ep);
	b->peer_addr = fx_insert(b, a->ep);
}

bool client_open(struct client_pair *pair, const struct cell *cell,
		 const struct count_plan *plan, size_t rx_size)
{
	const struct client *client = find_client(cell->client);
	struct fi_info *info = discover(client, cell, rx_size);
	struct fx_side *a = &pair->a, *b = &pair->b;
	bool reads = plan->effect == COUNT_READ;

	if (!info)
		return false;
	*pair = (struct client_pair){
		.client = client,
		.a = { .info = info, .buf = reads ? plan->to : plan->from },
		.b = { .info = info, .buf = reads ? plan->from : plan->to },
	};
	open_side(a, client, cell, BATCH_WINDOW * plan->size);
	if (client->one_domain || cell->shared) {
		b->fabric = a->fabric;
		b->domain = a->domain;
	}
	open_side(b, client, cell, BATCH_WINDOW * plan->size);
	if (plan->effect == COUNT_FETCH_ADD && cell->registered) {
		pair->fetched_mr = fx_register(
			a, plan->fetched, BATCH_WINDOW * plan->size, FI_READ);
		pair->fetched_desc = fi_mr_desc(pair->fetched_mr);
	}
	join(a, b, client);
	return true;
}

fi_addr_t client_join(struct client_pair *pair, const struct cell *cell,
		      struct fx_side *side)
{
	*side = (struct fx_side){ .info = pair->a.info, .buf = pair->a.buf };
	open_side(side, pair->client, cell, 1);
	open_endpoint(side, pair->client);
	side->peer_addr = fx_insert(side, pair->b.ep);
	return fx_insert(&pair->b, side->ep);
}

#define CLOSE(object)                                                          \
	do {                                                                   \
		if (object)                                                    \
			CHECK_OK(fi_close(&(object)->fid));                    \
	} while (0)

static void close_side(struct fx_side *side, bool with_domain)
{
	CLOSE(side->pep);
	CLOSE(side->av);
	CLOSE(side->mr);
	CLOSE(side->tx_cntr);
	CLOSE(side->rx_cntr);
	if (side->rx_cq != side->tx_cq)
		CLOSE(side->rx_cq);
	CLOSE(side->tx_cq);
	CLOSE(side->eq);
	if (with_domain) {
		CLOSE(side->domain);
		CLOSE(side->fabric);
	}
}

void client_leave(struct fx_side *side)
{
	CLOSE(side->ep);
	close_side(side, true);
}

void client_close(struct client_pair *pair)
{
	bool shared = pair->a.domain == pair->b.domain;

	/* ofi_rxm 1.17 crashes if it is closed with work left to do. */
	for (int i = 0; i < 4; i++) {
		batch_settle();
		fx_progress(&pair->a);
	}
	CLOSE(pair->a.ep);
	CLOSE(pair->b.ep);
	CLOSE(pair->fetched_mr);
	close_side(&pair->b, !shared);
	close_side(&pair->a, true);
	fi_freeinfo(pair->a.info);
}

void client_fail(struct fid_cq *cq, ssize_t ret)
{
	struct fi_cq_err_entry error = { 0 };

	if (ret == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		FAIL("an operation failed: %s: %s", fi_strerror(error.err),
		     fx_error_text(cq, &error));
	FAIL("fi_cq_read: %s", fi_strerror((int)-ret));
}
