/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What only the simulation shows of device memory: flushes, copies, faults. */
#include <pthread.h>
#include <unistd.h>

#include "bed.h"

static const size_t sizes[] = { 1, 4000, FX_PREFIXED, FX_LARGE };

static struct fx_config on_gpu(enum fi_ep_type type, bool own_keys)
{
	return (struct fx_config){
		.type = type, .caps = FI_RMA, .own_keys = own_keys, .gpu = true
	};
}

static void write_with_data(size_t len)
{
	if (b->config.type == FI_EP_MSG)
		fx_recv(b, 0, 0);
	fx_fill(a->buf, len, len);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = len,
					 .flags = FI_REMOTE_CQ_DATA });
	CHECK(fx_next(b, b->rx_cq).flags & FI_REMOTE_WRITE);
	CHECK_EQ(sim_unflushed_gpus(), 0);
	CHECK_PAYLOAD(b->buf, len, len);
	fx_expect_tx(a, a->buf);
}

static void check_flushes(struct fx_config config)
{
	bed_open("roce", config);
	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		fx_recv(b, 0, sizes[i]);
		fx_send(a, 0, sizes[i], i);
		fx_received(b, 0, sizes[i], i);
		CHECK_EQ(sim_unflushed_gpus(), 0);
		fx_expect_tx(a, a->buf);
		fx_checked_read(a, sizes[i]);
		CHECK_EQ(sim_unflushed_gpus(), 0);
		write_with_data(sizes[i]);
	}

	/* The target hears nothing of a plain write by the device. */
	fx_checked_write(a, 1);
	CHECK_EQ(sim_unflushed_gpus(), !config.own_keys);
	bed_close();
}

static void completions_follow_a_flush(void)
{
	check_flushes(on_gpu(FI_EP_RDM, false));
	check_flushes(on_gpu(FI_EP_RDM, true));
	check_flushes(on_gpu(FI_EP_MSG, false));
}

/* The region that stands for the GPU is closed, and another takes over. */
static void any_region_of_a_gpu_flushes_it(void)
{
	struct fid_mr *first;

	bed_open("roce", on_gpu(FI_EP_RDM, false));
	first = b->mr;
	b->mr = fx_register(b, b->buf, FX_KIB, FI_REMOTE_WRITE);
	CHECK_OK(fi_close(&first->fid));
	fx_link(a, b);
	write_with_data(FX_KIB);
	bed_close();
}

/* The CPU cannot copy it, and the device copies only a flush's byte. */
static void check_no_copy(struct fx_config config)
{
	bed_open("roce", config);
	bed_traffic(FX_MIB);
	CHECK(sim_looped_bytes() <= 4);
	bed_close();
}

static void a_megabyte_is_not_copied(void)
{
	check_no_copy(on_gpu(FI_EP_RDM, false));
	check_no_copy(on_gpu(FI_EP_RDM, true));
	check_no_copy(on_gpu(FI_EP_MSG, false));
}

/* A short send is copied out, but not before the read has filled it. */
static void fence_holds_back_the_copy(void)
{
	struct fx_config config = on_gpu(FI_EP_RDM, false);

	config.caps |= FI_FENCE;
	config.lanes = 1;
	bed_open("roce", config);
	fx_checked_exchange(a, 8);
	CHECK(sim_delay_qp(bed_newest_qp(), 50));
	fx_fill(b->buf, 64, 1);
	fx_recv(b, 64, 64);
	fx_post(a, &(struct fx_request){ .op = FX_READ, .len = 64 });
	fx_post(a, &(struct fx_request){
			   .op = FX_SEND, .len = 64, .flags = FI_FENCE });
	fx_received(b, 64, 64, 1);
	fx_expect_tx(a, a->buf);
	fx_expect_tx(a, a->buf);
	bed_close();
}

static void lost_loopback_is_made_anew(void)
{
	bed_open("ib", on_gpu(FI_EP_RDM, false));
	for (int i = 0; i < 3; i++) {
		fx_checked_exchange(a, 100);
		CHECK(sim_fail_loopback());
	}
	bed_close();
}

static void *bring_port_back(void *unused)
{
	usleep(100000);
	sim_set_port(1, 1, true);
	return NULL;
}

static void a_message_that_has_arrived_outlasts_an_outage(void)
{
	pthread_t thread;

	bed_open("roce", on_gpu(FI_EP_RDM, false));
	fx_tsend(a, 0, 100, 1, 2);
	fx_await_arrival(b, 1);
	fx_find_tx(a, 0);
	sim_set_port(1, 1, false);
	CHECK_OK(pthread_create(&thread, NULL, bring_port_back, NULL));
	fx_trecv(b, 0, 100, 1);
	fx_find_rx(b, 0, 100, 2);
	CHECK_OK(pthread_join(thread, NULL));
	bed_close();
}

static void an_atomic_that_has_arrived_outlasts_an_outage(void)
{
	struct fx_config config = on_gpu(FI_EP_RDM, true);
	volatile uint64_t *word;
	pthread_t thread;

	config.caps |= FI_ATOMIC;
	bed_open("roce", config);
	fx_checked_exchange(a, 8);
	word = (uint64_t *)b->buf;
	*word = 40;
	fx_wait_alone(a);
	FX_POST(a,
		fi_inject_atomic(a->ep, &(uint64_t){ 2 }, 1, a->peer_addr,
				 a->peer_buf, a->peer_key, FI_UINT64, FI_SUM));
	fx_expect_quiet(a);
	CHECK_EQ(*word, 40);
	sim_set_port(1, 1, false);
	CHECK_OK(pthread_create(&thread, NULL, bring_port_back, NULL));
	fx_progress(b);
	CHECK_OK(pthread_join(thread, NULL));
	CHECK_EQ(*word, 42);
	fx_link(a, b);
	fx_checked_exchange(a, 8);
	bed_close();
}

static int ask(const char *profile, enum fi_ep_type type)
{
	struct fx_config config = on_gpu(type, false);
	struct fi_info *hints = fx_hints(&config), *info = NULL;
	int ret;

	sim_reset(profile);
	ret = fi_getinfo(FX_API, SIM0_ADDR, NULL, FI_SOURCE, hints, &info);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	bed_check_leaks();
	return ret;
}

static void unfit_devices_say_why(void)
{
	CHECK_OK(setenv("FI_LOG_LEVEL", "info", 1));
	CHECK_EQ(ask("rxe", FI_EP_RDM), -FI_ENODATA);
	CHECK_TEXT(fx_log_take(), "takes no dmabuf and no peer-memory module");
	CHECK_EQ(ask("iwarp", FI_EP_RDM), -FI_ENODATA);
	CHECK_TEXT(fx_log_take(), "FI_HMEM on iWARP");
	CHECK_OK(ask("mlx5", FI_EP_RDM));
	CHECK_EQ(ask("mlx5", FI_EP_MSG), -FI_ENODATA);
	CHECK_TEXT(fx_log_take(), "without MLX5_SCATTER_TO_CQE=0");
	CHECK_OK(setenv("MLX5_SCATTER_TO_CQE", "0", 1));
	CHECK_OK(ask("mlx5", FI_EP_MSG));
}

/* No page is mapped at so low an address, as none is at a GPU's. */
static void failed_registration_names_the_cause(void)
{
	struct fx_dmabuf dmabuf = { .len = FX_KIB };
	struct fi_mr_attr attr = { .mr_iov = (const void *)&dmabuf,
				   .iov_count = 1,
				   .access = FI_SEND,
				   .iface = FI_HMEM_NEURON };
	struct fid_mr *mr;
	const char *log;

	bed_set("FI_BRAID_HMEM", 1);
	bed_prepare("rxe", on_gpu(FI_EP_RDM, false));
	fx_log_take();
	CHECK_EQ(fi_mr_regattr(a->domain, &attr, FX_MR_DMABUF, &mr),
		 -FI_EOPNOTSUPP);
	CHECK_TEXT(fx_log_take(), "the driver of sim0 takes none");
	attr.mr_iov = &(struct iovec){ (void *)FX_KIB, FX_KIB }; /* NOLINT */
	CHECK_EQ(fi_mr_regattr(a->domain, &attr, 0, &mr), -FI_EFAULT);
	log = fx_log_take();
	CHECK_TEXT(log, "braid knows no library");
	CHECK_TEXT(log, "no peer-memory module is loaded");
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(completions_follow_a_flush),
	FX_CASE(any_region_of_a_gpu_flushes_it),
	FX_CASE(a_megabyte_is_not_copied),
	FX_CASE(fence_holds_back_the_copy),
	FX_CASE(lost_loopback_is_made_anew),
	FX_CASE(a_message_that_has_arrived_outlasts_an_outage),
	FX_CASE(an_atomic_that_has_arrived_outlasts_an_outage),
	FX_CASE(unfit_devices_say_why),
	FX_CASE(failed_registration_names_the_cause),
};

FX_MAIN(cases)
