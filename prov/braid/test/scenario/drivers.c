/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What differs between real drivers, on profiles that model them. */
#include "bed.h"

#define WORD sizeof(uint64_t)
#define INJECTS 10

static const char *const drivers[] = { "mlx5", "bnxt_re", "qedr", "mana" };

/* The plain calls are those that go inline. */
static void every_size_arrives(void)
{
	static const size_t sizes[] = { 0, WORD, 100, 192, FX_KIB, FX_LARGE };

	for (size_t i = 0; i < 2 * FX_COUNT(drivers); i++) {
		bed_open(drivers[i / 2],
			 (struct fx_config){ .type = i % 2 ? FI_EP_RDM
							   : FI_EP_MSG });
		CHECK(a->info->ep_attr->max_msg_size >= FX_MIB);
		for (size_t j = 0; j < FX_COUNT(sizes); j++) {
			bed_traffic(sizes[j]);
			if (sizes[j] > a->info->tx_attr->inject_size)
				continue;
			fx_recv(b, 0, sizes[j]);
			fx_fill(a->buf, sizes[j], j);
			CHECK_OK(fi_inject(a->ep, a->buf, sizes[j],
					   a->peer_addr));
			fx_received(b, 0, sizes[j], j);
		}
		bed_close();
	}
}

static void inject_until_the_peer_closes(enum fi_ep_type type)
{
	bed_open("bnxt_re", (struct fx_config){ .type = type });
	fx_checked_exchange(a, WORD);
	for (size_t i = 0; i < INJECTS; i++) {
		fx_recv(b, 0, WORD);
		fx_fill(a->buf, WORD, i);
		CHECK_OK(fi_inject(a->ep, a->buf, WORD, a->peer_addr));
		fx_received(b, 0, WORD, i);
	}
	fx_close_ep(b);
	if (type == FI_EP_MSG)
		fx_expect_event(a, FI_SHUTDOWN);
	fx_await_peers(a, 0);
	fx_expect_quiet(a);
	bed_close();
}

static void delivered_injects_survive_a_flush(void)
{
	inject_until_the_peer_closes(FI_EP_MSG);
	inject_until_the_peer_closes(FI_EP_RDM);
}

static size_t refusals_of_connections(const char *profile, int count)
{
	size_t refused;
	uint16_t port;

	bed_prepare(profile, (struct fx_config){ 0 });
	port = fx_listen(b, SIM1_ADDR);
	for (int i = 0; i < count; i++) {
		fx_connect(a, port);
		fx_checked_exchange(a, WORD);
		fx_close_ep(a);
		fx_close_ep(b);
	}
	refused = sim_refused_qps();
	bed_close();
	return refused;
}

static void inline_size_is_found_once(void)
{
	/* From 220 bytes down to 96, in steps of 32. */
	CHECK_EQ(refusals_of_connections("bnxt_re", 4), 4);
	CHECK_EQ(refusals_of_connections("bnxt_re", 1), 0);
	CHECK_EQ(refusals_of_connections("qedr", 2), 0);
}

static void datagrams_are_not_offered_without_ud(void)
{
	struct fi_info *hints = fx_hints(
			       &(struct fx_config){ .type = FI_EP_DGRAM }),
		       *info;

	sim_reset("qedr");
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	sim_reset("mana");
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static void every_lane_agrees_on_ece(void)
{
	struct sim_qp_info qps[BED_QPS];

	bed_open("mlx5", (struct fx_config){ .lanes = 3 });
	for (unsigned int device = 0; device < 2; device++) {
		CHECK_EQ(bed_qps(device, qps), 3);
		for (size_t i = 0; i < 3; i++)
			CHECK_EQ(qps[i].ece, SIM0_ECE & SIM1_ECE);
	}
	bed_close();
}

/* A striped send is read by its receiver. */
static void only_huge_sends_buy_a_key(void)
{
	const size_t huge = 4 * FX_MIB;

	bed_open("bnxt_re", (struct fx_config){ .buf_size = huge });
	for (int i = 0; i < 2; i++)
		fx_checked_send(a, FX_LARGE);
	CHECK_EQ(fx_lane(a->ep, 0).bytes, 2 * FX_LARGE);
	CHECK_EQ(fx_lane(b->ep, 1).bytes, 0);
	fx_checked_send(a, huge);
	CHECK(fx_lane(b->ep, 1).bytes);
	bed_close();
}

static void fixed_cq_starts_large(void)
{
	const size_t depth = 16000;
	struct fid_ep *eps[2];

	bed_prepare("qedr", (struct fx_config){ 0 });
	a->info->rx_attr->size = depth;
	for (size_t i = 0; i < FX_COUNT(eps); i++) {
		eps[i] = fx_endpoint(a, a->info);
		for (size_t j = 0; j < depth; j++)
			CHECK_OK(fi_recv(eps[i], a->buf, WORD, a->desc, 0,
					 NULL));
	}
	for (size_t i = 0; i < FX_COUNT(eps); i++)
		CHECK_OK(fi_close(&eps[i]->fid));
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(every_size_arrives),
	FX_CASE(delivered_injects_survive_a_flush),
	FX_CASE(inline_size_is_found_once),
	FX_CASE(datagrams_are_not_offered_without_ud),
	FX_CASE(every_lane_agrees_on_ece),
	FX_CASE(only_huge_sends_buy_a_key),
	FX_CASE(fixed_cq_starts_large),
};

FX_MAIN(cases)
