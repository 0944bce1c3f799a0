/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Ways of calling libfabric that real clients have, and simple tests lack. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <rdma/fi_rma.h>

#include "../common/rdm.h"

/* libfabric 2 deprecates wait sets, which its clients go on using. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define WORD sizeof(uint64_t)
#define REGIONS 64
#define CONTROL_THREADS 2

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static struct fid_cntr *bind_counter(struct fx_side *side, uint64_t flags)
{
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 }, &cntr,
			      NULL));
	CHECK_OK(fi_ep_bind(side->ep, &cntr->fid, flags));
	return cntr;
}

static void bind_late(enum fi_ep_type type)
{
	fx_pair_open(&pair, &(struct fx_config){ .type = type });
	CHECK_OK(fi_stx_context(a->domain, NULL, &a->stx, NULL));
	CHECK_OK(fi_ep_bind(a->ep, &a->stx->fid, 0));
	a->tx_cntr = bind_counter(a, FI_SEND);
	b->rx_cntr = bind_counter(b, FI_RECV);

	for (int i = 0; i < 3; i++)
		fx_checked_send(a, WORD);
	fx_recv(b, 0, WORD);
	CHECK_OK(fi_inject(a->ep, a->buf, WORD, a->peer_addr));
	fx_expect_rx(b, b->buf, WORD);
	for (double since = 0; fi_cntr_read(a->tx_cntr) < 4;)
		fx_idle(&since, "the inject to be counted");
	CHECK_EQ(fi_cntr_read(a->tx_cntr), 4);
	CHECK_EQ(fi_cntr_read(b->rx_cntr), 4);
	CHECK_OK(fi_close(&a->stx->fid));
	a->stx = NULL;
	fx_checked_send(a, WORD);
	fx_pair_close(&pair);
}

/* As Sandia OpenSHMEM does. */
static void counters_bound_after_enabling(void)
{
	bind_late(FI_EP_MSG);
	if (fx_on_iwarp())
		return;
	bind_late(FI_EP_RDM);
	bind_late(FI_EP_DGRAM);
}

static void write_data_needs_its_mode(void)
{
	struct fi_info *hints;

	fx_need_braid();
	fx_pair_prepare(&pair, &(struct fx_config){ 0 },
			&(struct fx_config){ 0 });
	hints = fx_hints(&a->config);
	hints->mode = 0;
	fi_freeinfo(a->info);
	CHECK_OK(fi_getinfo(FX_API, a->config.addr, NULL, FI_SOURCE, hints,
			    &a->info));
	fi_freeinfo(hints);
	fx_pair_join(&pair);

	CHECK_EQ(a->info->domain_attr->cq_data_size, 0);
	CHECK_REFUSED(fi_writedata(a->ep, a->buf, WORD, a->desc, 1, 0,
				   a->peer_buf, a->peer_key, NULL),
		      -FI_EBADFLAGS);
	CHECK_REFUSED(fi_inject_writedata(a->ep, a->buf, WORD, 1, 0,
					  a->peer_buf, a->peer_key),
		      -FI_EBADFLAGS);
	fx_checked_write(a, WORD);
	fx_pair_close(&pair);
}

static void extension_works_under_a_hook(void)
{
	struct fi_braid_ep_info info;

	CHECK_OK(setenv("FI_HOOK", "noop", 1));
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_checked_send(a, WORD);
	CHECK_TEXT(fx_ep_info(a->ep).device, a->info->domain_attr->name);
	CHECK_EQ(fx_ep_info(a->ep).peers, 1);
	CHECK(fx_lane(a->ep, 0).bytes >= WORD);
	CHECK_REFUSED(
		fx_braid_ops(a->ep)->query((struct fid_ep *)a->tx_cq, &info),
		-FI_EINVAL);
	fx_rdm_close(&pair);
}

static atomic_int working;

static void *make_control_calls(void *unused)
{
	struct fx_name name = fx_name_of(b->ep);
	struct fid_mr *regions[REGIONS];

	for (unsigned long round = 0;
	     round < fx_env_number("BRAID_ROUNDS", 200); round++) {
		fi_addr_t addr = fx_insert_name(a, name.bytes);

		for (size_t i = 0; i < REGIONS; i++)
			regions[i] =
				fx_register(a, a->buf, WORD, FI_REMOTE_WRITE);
		for (size_t i = 0; i < REGIONS; i++)
			CHECK_OK(fi_close(&regions[i]->fid));
		CHECK_OK(fi_av_remove(a->av, &addr, 1, 0));
		if (round % 50 == 0)
			CHECK_OK(fi_close(&fx_endpoint(a, a->info)->fid));
	}
	working--;
	return NULL;
}

/* FI_THREAD_DOMAIN serializes the data calls, and says nothing of the others.
 */
static void control_calls_are_thread_safe(void)
{
	pthread_t threads[CONTROL_THREADS];

	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA,
					       .own_keys = true,
					       .av_type = FI_AV_TABLE,
					       .threading = FI_THREAD_DOMAIN });
	working = CONTROL_THREADS;
	for (size_t i = 0; i < CONTROL_THREADS; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, make_control_calls,
					NULL));
	while (working) {
		fx_trecv(a, 0, WORD, 1);
		fx_tsend(b, 0, WORD, 1, 2);
		fx_find_rx(a, 0, WORD, 2);
		fx_find_tx(b, 0);
		fx_checked_write(b, WORD);
	}
	for (size_t i = 0; i < CONTROL_THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	fx_rdm_close(&pair);
}

static struct fid_wait *open_wait_set(void)
{
	struct fid_wait *set;

	CHECK_OK(fi_wait_open(
		b->fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_UNSPEC },
		&set));
	return set;
}

static void *send_later(void *unused)
{
	for (double since = 0; fx_linger(&since);)
		;
	fx_send(a, 0, WORD, 1);
	fx_expect_tx(a, a->buf);
	return NULL;
}

/* As Chapel does.  The message comes over a connection that is still to be
 * made. */
static void wait_set_wakes_for_a_completion(void)
{
	const struct fx_config config =
		fx_rdm((struct fx_config){ .threading = FI_THREAD_DOMAIN });
	struct fi_cq_attr attr = { .format = config.cq_format,
				   .wait_obj = FI_WAIT_SET };
	struct fi_cq_err_entry entry;
	pthread_t sender;

	fx_pair_prepare(&pair, &config, &config);
	attr.wait_set = open_wait_set();
	CHECK_OK(fi_close(&b->rx_cq->fid));
	CHECK_OK(fi_cq_open(b->domain, &attr, &b->rx_cq, NULL));
	fx_pair_join(&pair);
	fx_wait_alone(a);
	fx_recv(b, 0, WORD);
	CHECK_EQ(fi_wait(attr.wait_set, 10), -FI_ETIMEDOUT);

	CHECK_OK(pthread_create(&sender, NULL, send_later, NULL));
	CHECK_OK(fi_wait(attr.wait_set, 20000));
	CHECK(fx_poll(b->rx_cq, &entry));
	CHECK_PAYLOAD(b->buf, WORD, 1);
	CHECK_OK(pthread_join(sender, NULL));
	CHECK_EQ(fi_wait(attr.wait_set, 0), -FI_ETIMEDOUT);

	CHECK_REFUSED(fi_close(&attr.wait_set->fid), -FI_EBUSY);
	fx_close_ep(b);
	CHECK_OK(fi_close(&b->rx_cq->fid));
	b->rx_cq = NULL;
	CHECK_OK(fi_close(&attr.wait_set->fid));
	fx_pair_close(&pair);
}

static void wait_set_has_counters_events_and_a_descriptor(void)
{
	struct fi_cntr_attr cntr_attr = { .wait_obj = FI_WAIT_SET };
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_SET,
				      .flags = FI_WRITE };
	struct pollfd ready = { .events = POLLIN };
	struct fid_cntr *cntr;
	struct fid_wait *set;
	struct fid_eq *eq;
	struct fid *fid;
	uint32_t event;

	fx_open(b, &(struct fx_config){ 0 });
	CHECK_REFUSED(fi_cntr_open(b->domain, &cntr_attr, &cntr, NULL),
		      -FI_EINVAL);
	cntr_attr.wait_set = eq_attr.wait_set = set = open_wait_set();
	fid = &set->fid;
	CHECK_OK(fi_cntr_open(b->domain, &cntr_attr, &cntr, NULL));
	CHECK_OK(fi_eq_open(b->fabric, &eq_attr, &eq, NULL));
	CHECK_OK(fi_control(fid, FI_GETWAIT, &ready.fd));

	CHECK_OK(fi_trywait(b->fabric, &fid, 1));
	CHECK_EQ(poll(&ready, 1, 0), 0);
	CHECK_OK(fi_cntr_add(cntr, 1));
	CHECK_EQ(poll(&ready, 1, 0), 1);
	CHECK_OK(fi_wait(set, 0));

	CHECK_OK(fi_trywait(b->fabric, &fid, 1));
	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, "x", 1, 0), 1);
	CHECK_EQ(poll(&ready, 1, 0), 1);
	CHECK_EQ(fi_trywait(b->fabric, &fid, 1), -FI_EAGAIN);
	CHECK_EQ(fi_eq_read(eq, &event, b->buf, 1, 0), 1);
	CHECK_EQ(fi_wait(set, 0), -FI_ETIMEDOUT);

	CHECK_OK(fi_close(&eq->fid));
	CHECK_OK(fi_close(&cntr->fid));
	CHECK_OK(fi_close(fid));
	fx_close(b);
}

static const struct fx_case cases[] = {
	FX_CASE(counters_bound_after_enabling),
	FX_CASE(write_data_needs_its_mode),
	FX_CASE(extension_works_under_a_hook),
	FX_CASE(control_calls_are_thread_safe),
	FX_CASE(wait_set_wakes_for_a_completion),
	FX_CASE(wait_set_has_counters_events_and_a_descriptor),
};

FX_MAIN(cases)
