/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What Sandia OpenSHMEM's default build asks of a provider: API 1.5, its own
 * keys, a target endpoint that it never drives, and separate sending endpoints
 * that no address vector knows and that complete through counters.
 */
#include "../common/rdm.h"

#define PES 2
#define HEAP_KEY 1
#define DATA_KEY 0
#define WAIT_MILLISECONDS 20000

struct context {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_cntr *puts, *gets;
	uint64_t put_count, get_count;
};

static struct pe {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_stx *stx;
	struct fid_ep *target;
	struct fid_cq *target_cq;
	struct fid_cntr *arrivals;
	struct fid_mr *heap_mr, *data_mr;
	char heap[FX_LARGE];
	uint64_t data[4];
} pes[PES];

/* Repeats a call while it pushes back, reading only the context's own CQ. */
#define ISSUE(context, call)                                                   \
	FX_POST((&(struct fx_side){ .tx_cq = (context)->cq,                    \
				    .rx_cq = (context)->cq }),                 \
		call)

static struct fi_info *query(void)
{
	struct fi_domain_attr domain = { .data_progress = FI_PROGRESS_AUTO,
					 .resource_mgmt = FI_RM_ENABLED,
					 .mr_mode = FI_MR_RMA_EVENT,
					 .mr_key_size = 1,
					 .threading = FI_THREAD_DOMAIN };
	struct fi_tx_attr tx = { .op_flags = FI_DELIVERY_COMPLETE,
				 .inject_size = sizeof(long double) };
	struct fi_fabric_attr fabric = { 0 };
	struct fi_info *info, hints = {
		.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
		.tx_attr = &tx,
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_RDM },
		.domain_attr = &domain,
		.fabric_attr = &fabric,
	};

	fx_need_braid();
	CHECK_OK(fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, &hints, &info));
	CHECK(!strcmp(info->fabric_attr->prov_name, "braid"));
	CHECK_EQ(info->mode, 0);
	CHECK_EQ(info->domain_attr->mr_mode & ~FI_MR_RMA_EVENT, 0);
	CHECK(info->domain_attr->max_ep_stx_ctx > 0);
	info->domain_attr->mr_key_size = 0;
	return info;
}

static struct fid_cntr *new_counter(struct pe *pe)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(pe->domain, &attr, &cntr, NULL));
	return cntr;
}

static struct fid_mr *expose(struct pe *pe, void *buf, size_t len, uint64_t key)
{
	bool enables = pe->info->domain_attr->mr_mode & FI_MR_RMA_EVENT;
	struct fid_mr *mr;

	CHECK_OK(fi_mr_reg(pe->domain, buf, len,
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key,
			   enables ? FI_RMA_EVENT : 0, &mr, NULL));
	CHECK_OK(fi_mr_bind(mr, &pe->arrivals->fid, FI_REMOTE_WRITE));
	if (enables)
		CHECK_OK(fi_mr_enable(mr));
	return mr;
}

static void open_pe(struct pe *pe)
{
	struct fi_info *info = pe->info = query();

	CHECK_OK(fi_fabric(info->fabric_attr, &pe->fabric, NULL));
	CHECK_OK(fi_domain(pe->fabric, info, &pe->domain, NULL));
	CHECK_OK(fi_av_open(pe->domain,
			    &(struct fi_av_attr){ .type = FI_AV_TABLE },
			    &pe->av, NULL));
	info->ep_attr->tx_ctx_cnt = 0;
	info->caps = FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE |
		     FI_RMA_EVENT;
	info->rx_attr->caps = info->caps;
	info->tx_attr->caps = FI_RMA | FI_ATOMIC;
	info->tx_attr->op_flags = 0;
	CHECK_OK(fi_endpoint(pe->domain, info, &pe->target, NULL));
	CHECK_OK(fi_ep_bind(pe->target, &pe->av->fid, 0));
	CHECK_OK(fi_cq_open(pe->domain, &(struct fi_cq_attr){ 0 },
			    &pe->target_cq, NULL));
	CHECK_OK(fi_ep_bind(pe->target, &pe->target_cq->fid,
			    FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_enable(pe->target));

	pe->arrivals = new_counter(pe);
	pe->heap_mr = expose(pe, pe->heap, sizeof(pe->heap), HEAP_KEY);
	pe->data_mr = expose(pe, pe->data, sizeof(pe->data), DATA_KEY);
	CHECK_OK(fi_stx_context(pe->domain, NULL, &pe->stx, NULL));
}

static void start(void)
{
	char names[PES * sizeof(struct fx_name)];

	for (size_t i = 0; i < PES; i++) {
		struct fx_name name;

		open_pe(&pes[i]);
		name = fx_name_of(pes[i].target);
		memcpy(names + i * name.len, name.bytes, name.len);
	}
	for (size_t i = 0; i < PES; i++)
		CHECK_EQ(fi_av_insert(pes[i].av, names, PES, NULL, 0, NULL),
			 PES);
}

static void finish(void)
{
	for (struct pe *pe = pes; pe < pes + PES; pe++) {
		fid_t fids[] = { &pe->stx->fid,	      &pe->heap_mr->fid,
				 &pe->data_mr->fid,   &pe->target->fid,
				 &pe->target_cq->fid, &pe->arrivals->fid,
				 &pe->av->fid,	      &pe->domain->fid,
				 &pe->fabric->fid };

		for (size_t i = 0; i < FX_COUNT(fids); i++)
			CHECK_OK(fi_close(fids[i]));
		fi_freeinfo(pe->info);
	}
}

static struct context open_context(struct pe *pe)
{
	struct context ctx = { .puts = new_counter(pe),
			       .gets = new_counter(pe) };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fi_info *info = pe->info;

	info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	info->caps = FI_RMA | FI_WRITE | FI_READ | FI_ATOMIC | FI_RECV;
	info->tx_attr->caps = info->caps;
	info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	info->rx_attr->caps = FI_RECV;
	CHECK_OK(fi_cq_open(pe->domain, &cq, &ctx.cq, NULL));
	CHECK_OK(fi_endpoint(pe->domain, info, &ctx.ep, NULL));
	CHECK_OK(fi_ep_bind(ctx.ep, &pe->stx->fid, 0));
	CHECK_OK(fi_ep_bind(ctx.ep, &ctx.puts->fid, FI_WRITE));
	CHECK_OK(fi_ep_bind(ctx.ep, &ctx.gets->fid, FI_READ));
	CHECK_OK(fi_ep_bind(ctx.ep, &ctx.cq->fid,
			    FI_SELECTIVE_COMPLETION | FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_ep_bind(ctx.ep, &pe->av->fid, 0));
	CHECK_OK(fi_enable(ctx.ep));
	return ctx;
}

static void close_context(struct context *ctx)
{
	struct fi_cq_err_entry entry;

	CHECK(!fx_poll(ctx->cq, &entry));
	CHECK_OK(fi_close(&ctx->ep->fid));
	CHECK_OK(fi_close(&ctx->puts->fid));
	CHECK_OK(fi_close(&ctx->gets->fid));
	CHECK_OK(fi_close(&ctx->cq->fid));
}

static void quiet(struct context *ctx, uint64_t puts, uint64_t gets)
{
	CHECK_OK(fi_cntr_wait(ctx->puts, ctx->put_count += puts,
			      WAIT_MILLISECONDS));
	CHECK_OK(fi_cntr_wait(ctx->gets, ctx->get_count += gets,
			      WAIT_MILLISECONDS));
	CHECK_EQ(fi_cntr_read(ctx->puts), ctx->put_count);
	CHECK_EQ(fi_cntr_read(ctx->gets), ctx->get_count);
}

/* A put's buffer is reused as soon as this completion has been read. */
static void put_through_bounce_buffer(struct context *ctx, fi_addr_t to)
{
	char bounce[2048];
	struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){ bounce, sizeof(bounce) },
		.iov_count = 1,
		.addr = to,
		.rma_iov = &(struct fi_rma_iov){ 0, sizeof(bounce), HEAP_KEY },
		.rma_iov_count = 1,
		.context = bounce,
	};

	fx_fill(bounce, sizeof(bounce), 3);
	ISSUE(ctx,
	      fi_writemsg(ctx->ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	fx_expect_tx(&(struct fx_side){ .tx_cq = ctx->cq, .rx_cq = ctx->cq },
		     bounce);
	quiet(ctx, 1, 0);
	CHECK_PAYLOAD(pes[to].heap, sizeof(bounce), 3);
}

static void put_and_get(struct context *ctx, fi_addr_t to)
{
	static char local[FX_LARGE];
	uint64_t arrived = fi_cntr_read(pes[to].arrivals);

	for (uint64_t i = 0; i < 100; i++)
		ISSUE(ctx, fi_inject_write(ctx->ep, &i, sizeof(i), to,
					   i * sizeof(i), HEAP_KEY));
	quiet(ctx, 100, 0);
	for (uint64_t i = 0; i < 100; i++)
		CHECK(!memcmp(pes[to].heap + i * sizeof(i), &i, sizeof(i)));
	put_through_bounce_buffer(ctx, to);

	fx_fill(local, sizeof(local), to);
	ISSUE(ctx, fi_write(ctx->ep, local, sizeof(local), NULL, to, 0,
			    HEAP_KEY, NULL));
	CHECK_OK(fi_cntr_wait(pes[to].arrivals, arrived + 102,
			      WAIT_MILLISECONDS));
	CHECK_PAYLOAD(pes[to].heap, sizeof(local), to);
	quiet(ctx, 1, 0);

	memset(local, 0, sizeof(local));
	ISSUE(ctx, fi_read(ctx->ep, local, sizeof(local), NULL, to, 0, HEAP_KEY,
			   NULL));
	quiet(ctx, 0, 1);
	CHECK_PAYLOAD(local, sizeof(local), to);
	CHECK_EQ(fi_cntr_read(pes[to].arrivals), arrived + 102);
}

static void puts_and_gets(void)
{
	start();
	for (size_t i = 0; i < PES; i++) {
		struct context ctx = open_context(&pes[i]);

		put_and_get(&ctx, 1);
		close_context(&ctx);
	}
	finish();
}

/* The non-blocking form: the operand is injected, and only the result waits. */
static void fetch_add(struct context *ctx, uint64_t operand, uint64_t *result)
{
	struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){ &operand, 1 },
		.iov_count = 1,
		.addr = 1,
		.rma_iov = &(struct fi_rma_ioc){ 0, 1, DATA_KEY },
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_SUM,
	};

	ISSUE(ctx,
	      fi_fetch_atomicmsg(ctx->ep, &msg, &(struct fi_ioc){ result, 1 },
				 NULL, 1, FI_INJECT | FI_DELIVERY_COMPLETE));
}

static void atomics_from_two_contexts(void)
{
	uint64_t results[2], swapped;
	struct context ctxs[2];

	start();
	for (size_t i = 0; i < 2; i++) {
		ctxs[i] = open_context(&pes[0]);
		fetch_add(&ctxs[i], 10, &results[i]);
	}
	for (size_t i = 0; i < 2; i++)
		quiet(&ctxs[i], 0, 1);
	CHECK_EQ(results[0] + results[1], 10);
	close_context(&ctxs[1]);

	ISSUE(ctxs, fi_inject_atomic(ctxs->ep, &(uint64_t){ 2 }, 1, 1, 0,
				     DATA_KEY, FI_UINT64, FI_SUM));
	quiet(ctxs, 1, 0);
	CHECK_EQ(pes[1].data[0], 22);
	results[0] = 0x700;
	results[1] = 0xf0f;
	ISSUE(ctxs, fi_compare_atomic(ctxs->ep, &results[0], 1, NULL,
				      &results[1], NULL, &swapped, NULL, 1, 0,
				      DATA_KEY, FI_UINT64, FI_MSWAP, NULL));
	quiet(ctxs, 0, 1);
	CHECK_EQ(swapped, 22);
	CHECK_EQ(pes[1].data[0], 0x710);

	/* shmem_wait_until() sleeps on this counter, so every change moves it.
	 */
	CHECK_OK(fi_cntr_wait(pes[1].arrivals, 4, WAIT_MILLISECONDS));
	close_context(ctxs);
	finish();
}

/* Both PEs poll for so long that their threads leave the progress to them. */
static void put_for_a_while(struct context *ctx)
{
	for (double until = fx_now() + 0.3; fx_now() < until;) {
		uint64_t word = ctx->put_count;

		for (size_t i = 0; i < 8; i++)
			ISSUE(ctx, fi_inject_write(ctx->ep, &word, sizeof(word),
						   1, 0, HEAP_KEY));
		quiet(ctx, 8, 0);
		CHECK(!memcmp(pes[1].heap, &word, sizeof(word)));
		for (size_t i = 0; i < 200; i++)
			CHECK(fi_cntr_read(pes[1].arrivals) <= ctx->put_count);
	}
}

/* A sum of two elements needs the target's software. */
static void target_stops_polling(void)
{
	const uint64_t ones[] = { 1, 1 };
	struct context ctx;

	start();
	ctx = open_context(&pes[0]);
	for (uint64_t round = 1; round <= 2; round++) {
		put_for_a_while(&ctx);
		ISSUE(&ctx, fi_inject_atomic(ctx.ep, ones, 2, 1, 0, DATA_KEY,
					     FI_UINT64, FI_SUM));
		quiet(&ctx, 1, 0);
		CHECK_OK(fi_cntr_wait(pes[1].arrivals, ctx.put_count,
				      WAIT_MILLISECONDS));
		CHECK_EQ(pes[1].data[1], round);
	}
	close_context(&ctx);
	finish();
}

static const struct fx_case cases[] = {
	FX_CASE(puts_and_gets),
	FX_CASE(atomics_from_two_contexts),
	FX_CASE(target_stops_polling),
};

FX_MAIN(cases)
