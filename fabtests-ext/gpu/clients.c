/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The hints and calls with which aws-ofi-nccl's RDMA protocol, MPICH and Open
 * MPI 5 move device memory.  Nothing stands between these and the provider.
 */
#include "../common/rdm.h"

#define SIZE (2 * FX_MIB)
#define HEADER 24
#define EAGER (8 * FX_KIB)
#define ALL_ACCESS                                                             \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |             \
	 FI_REMOTE_WRITE)

enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED,
	OPT_INJECT_RMA_SIZE = 18,
};

struct rank {
	struct fx_side side;
	struct fx_gpu gpu;
	fi_addr_t self;
	char host[2 * EAGER];
	struct fid_mr *host_mr, *gpu_mr;
};

static struct rank ranks[2];
static struct rank *const from = &ranks[0], *const to = &ranks[1];
static const size_t sizes[] = { 0, 8, 4096, FX_EAGER + 1, FX_MIB };

static struct fi_info *hints_for(uint64_t caps, int mr_mode,
				 enum fi_threading threading)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->caps = caps | FI_HMEM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = mr_mode | FI_MR_HMEM;
	hints->domain_attr->threading = threading;
	hints->domain_attr->cq_data_size = 4;
	return hints;
}

static void forbid(struct fid_ep *ep, int option)
{
	bool permitted = false;

	CHECK_OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &permitted,
			   sizeof(permitted)));
}

/* Each of these clients has one CQ for both directions. */
static void open_rank(struct rank *rank, const struct fi_info *hints, bool nccl)
{
	struct fi_cq_attr cq = { .format = nccl ? FI_CQ_FORMAT_DATA
						: FI_CQ_FORMAT_TAGGED };
	struct fx_side *side = &rank->side;

	CHECK_OK(fi_getinfo(FX_API, fx_env("BRAID_ADDR"), NULL, FI_SOURCE,
			    hints, &side->info));
	CHECK(side->info->domain_attr->mr_mode & FI_MR_HMEM);
	CHECK_OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	CHECK_OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->tx_cq, NULL));
	side->rx_cq = side->tx_cq;
	CHECK_OK(fi_av_open(side->domain, &(struct fi_av_attr){ 0 }, &side->av,
			    NULL));
	CHECK_OK(fi_endpoint(side->domain, side->info, &side->ep, NULL));
	CHECK_OK(fi_ep_bind(side->ep, &side->tx_cq->fid,
			    FI_TRANSMIT | FI_RECV |
				    (nccl ? 0 : FI_SELECTIVE_COMPLETION)));
	CHECK_OK(fi_ep_bind(side->ep, &side->av->fid, 0));
	if (nccl) {
		forbid(side->ep, OPT_SHARED_MEMORY_PERMITTED);
		forbid(side->ep, OPT_CUDA_API_PERMITTED);
	}
	CHECK_OK(fi_enable(side->ep));
	rank->self = fx_insert(side, side->ep);
	fx_gpu_alloc(&rank->gpu, SIZE);
}

static void open_ranks(struct fi_info *hints, bool nccl)
{
	fx_need_braid();
	for (size_t i = 0; i < 2; i++)
		open_rank(&ranks[i], hints, nccl);
	for (size_t i = 0; i < 2; i++) {
		ranks[i].side.peer = &ranks[!i].side;
		ranks[i].side.peer_addr =
			fx_insert(&ranks[i].side, ranks[!i].side.ep);
	}
	fi_freeinfo(hints);
}

static void close_ranks(void)
{
	for (size_t i = 0; i < 2; i++) {
		struct fx_side *side = &ranks[i].side;

		CHECK_OK(fi_close(&side->ep->fid));
		CHECK_OK(fi_close(&side->av->fid));
		CHECK_OK(fi_close(&side->tx_cq->fid));
		CHECK_OK(fi_close(&side->domain->fid));
		CHECK_OK(fi_close(&side->fabric->fid));
		fi_freeinfo(side->info);
		fx_gpu_free(&ranks[i].gpu);
	}
}

static void register_gpu(struct rank *rank, size_t len, uint64_t access)
{
	static uint64_t key;

	rank->gpu_mr = fx_gpu_register(&rank->gpu, rank->side.domain,
				       rank->gpu.view, len, access, ++key);
}

static struct fi_cq_err_entry complete(struct rank *rank, const void *context)
{
	struct fi_cq_err_entry entry =
		fx_find(&rank->side, rank->side.tx_cq, context);

	CHECK_OK(-entry.err);
	return entry;
}

/* The receiver then reads from its GPU, through its own endpoint. */
static void nccl_write(size_t len, uint64_t seed)
{
	struct fi_cq_err_entry entry;

	fx_fill(from->gpu.view, len, seed);
	FX_POST(&from->side,
		fi_writedata(from->side.ep, from->gpu.addr, len,
			     fi_mr_desc(from->gpu_mr), seed,
			     from->side.peer_addr, (uintptr_t)to->gpu.addr,
			     fi_mr_key(to->gpu_mr), from));
	entry = complete(to, NULL);
	CHECK(entry.flags & FI_REMOTE_WRITE);
	CHECK(entry.data == seed && entry.len == len);
	CHECK_PAYLOAD(to->gpu.view, len, seed);
	complete(from, from);
	FX_POST(&to->side,
		fi_read(to->side.ep, to->host, 4, fi_mr_desc(to->host_mr),
			to->self, (uintptr_t)to->gpu.addr,
			fi_mr_key(to->gpu_mr), to));
	complete(to, to);
	CHECK_OK(memcmp(to->host, to->gpu.view, 4));
}

/* It lands in a bounce buffer, which the receiver reads into its GPU. */
static void nccl_eager(size_t len, uint64_t seed)
{
	struct iovec iov[] = { { from->host, HEADER },
			       { from->gpu.addr, len } };
	void *descs[] = { fi_mr_desc(from->host_mr), fi_mr_desc(from->gpu_mr) };
	struct fi_msg msg = { iov, descs, 2, from->side.peer_addr, from, seed };

	fx_fill(from->host, HEADER, ~seed);
	fx_fill(from->gpu.view, len, seed);
	FX_POST(&to->side,
		fi_recv(to->side.ep, to->host, sizeof(to->host),
			fi_mr_desc(to->host_mr), FI_ADDR_UNSPEC, to));
	FX_POST(&from->side,
		fi_sendmsg(from->side.ep, &msg, FI_REMOTE_CQ_DATA));
	CHECK_EQ(complete(to, to).data, seed);
	CHECK_PAYLOAD(to->host, HEADER, ~seed);
	complete(from, from);
	FX_POST(&to->side,
		fi_read(to->side.ep, to->gpu.addr, len, fi_mr_desc(to->gpu_mr),
			to->self, (uintptr_t)to->host + HEADER,
			fi_mr_key(to->host_mr), to));
	complete(to, to);
	CHECK_PAYLOAD(to->gpu.view, len, seed);
}

static void aws_ofi_nccl(void)
{
	struct fi_info *hints =
		hints_for(FI_MSG | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM,
			  FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				  FI_MR_PROV_KEY | FI_MR_ENDPOINT,
			  FI_THREAD_COMPLETION);
	size_t inject, len = sizeof(inject);

	hints->domain_attr->mr_key_size = 2;
	open_ranks(hints, true);
	CHECK_OK(fi_getopt(&from->side.ep->fid, FI_OPT_ENDPOINT,
			   OPT_INJECT_RMA_SIZE, &inject, &len));
	CHECK_EQ(inject, from->side.info->tx_attr->inject_size);
	for (struct rank *rank = ranks; rank <= to; rank++) {
		register_gpu(rank, SIZE, ALL_ACCESS);
		rank->host_mr = fx_register(&rank->side, rank->host,
					    sizeof(rank->host), ALL_ACCESS);
	}
	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		nccl_write(sizes[i], 2 * i);
		if (sizes[i] <= EAGER)
			nccl_eager(sizes[i], 2 * i + 1);
	}
	for (struct rank *rank = ranks; rank <= to; rank++) {
		CHECK_OK(fi_close(&rank->gpu_mr->fid));
		CHECK_OK(fi_close(&rank->host_mr->fid));
	}
	close_ranks();
}

/* Both MPIs register a buffer for each message, and ignore a bit of its tag. */
static void mpi_message(size_t len, uint64_t tag, bool expected)
{
	fx_fill(from->gpu.view, len, tag);
	register_gpu(from, len ? len : 1, FI_SEND | FI_RECV);
	register_gpu(to, len + 1, FI_SEND | FI_RECV);
	for (int step = 0; step < 2; step++) {
		if (step != expected)
			FX_POST(&to->side,
				fi_trecv(to->side.ep, to->gpu.addr, len + 1,
					 fi_mr_desc(to->gpu_mr),
					 to->side.peer_addr, tag, 1ULL << 50,
					 to));
		else
			FX_POST(&from->side,
				fi_tsenddata(from->side.ep, from->gpu.addr, len,
					     fi_mr_desc(from->gpu_mr), 7,
					     from->side.peer_addr, tag, from));
		if (!step && !expected)
			CHECK_EQ(fx_await_arrival(&to->side, tag).len, len);
	}
	CHECK_EQ(complete(to, to).len, len);
	CHECK_PAYLOAD(to->gpu.view, len, tag);
	complete(from, from);
	CHECK_OK(fi_close(&from->gpu_mr->fid));
	CHECK_OK(fi_close(&to->gpu_mr->fid));
}

static void mpi_messages(void)
{
	for (size_t i = 0; i < 2 * FX_COUNT(sizes); i++)
		mpi_message(sizes[i / 2], i, i % 2);
}

/* A window has MPICH's own key, and offsets for addresses. */
static void mpich_window(size_t len, uint64_t seed)
{
	void *desc = fi_mr_desc(from->gpu_mr);

	fx_fill(from->gpu.view, len, seed);
	FX_POST(&from->side,
		fi_write(from->side.ep, from->gpu.addr, len, desc,
			 from->side.peer_addr, 8, fi_mr_key(to->gpu_mr), from));
	complete(from, from);
	CHECK_PAYLOAD(to->gpu.view + 8, len, seed);
	FX_POST(&from->side,
		fi_read(from->side.ep, from->gpu.addr + FX_MIB, len, desc,
			from->side.peer_addr, 8, fi_mr_key(to->gpu_mr), from));
	complete(from, from);
	CHECK_PAYLOAD(from->gpu.view + FX_MIB, len, seed);
}

static void mpich(void)
{
	struct fi_info *hints =
		hints_for(FI_MSG | FI_MULTI_RECV | FI_TAGGED |
				  FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC,
			  0, FI_THREAD_DOMAIN);

	hints->mode |= FI_ASYNC_IOV | FI_RX_CQ_DATA;
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR |
				    FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |
				    FI_ORDER_ATOMIC_WAW;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	open_ranks(hints, false);
	mpi_messages();
	register_gpu(from, SIZE, ALL_ACCESS);
	register_gpu(to, SIZE, ALL_ACCESS);
	for (size_t i = 0; i < FX_COUNT(sizes); i++)
		mpich_window(sizes[i], i);
	CHECK_OK(fi_close(&from->gpu_mr->fid));
	CHECK_OK(fi_close(&to->gpu_mr->fid));
	close_ranks();
}

static void open_mpi_5(void)
{
	struct fi_info *hints =
		hints_for(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV |
				  FI_LOCAL_COMM | FI_REMOTE_COMM,
			  FI_MR_ALLOCATED, FI_THREAD_DOMAIN);

	hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	open_ranks(hints, false);
	mpi_messages();
	close_ranks();
}

static const struct fx_case cases[] = {
	FX_CASE(aws_ofi_nccl),
	FX_CASE(mpich),
	FX_CASE(open_mpi_5),
};

FX_MAIN(cases)
