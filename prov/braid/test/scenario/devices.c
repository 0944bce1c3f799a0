/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What differs between devices: InfiniBand's addresses, and others' limits. */
#include "bed.h"

static const struct fx_config dgram = { .type = FI_EP_DGRAM,
					.caps = FI_SOURCE | FI_SOURCE_ERR };

static void infiniband_datagrams_name_their_sender(void)
{
	bed_open("ib", dgram);
	for (size_t len = 1; len <= a->info->ep_attr->max_msg_size; len *= 8) {
		fx_recv(b, 0, len);
		fx_send(a, 0, len, len);
		CHECK_EQ(fx_expect_from(b), b->peer_addr);
		CHECK_PAYLOAD(b->buf, len, len);
		fx_expect_tx(a, a->buf);
	}
	CHECK_EQ(fx_ep_info(b->ep).rx_foreign, 0);
	bed_close();
}

/* With no GRH, a LID and a QP number are all that is known of it. */
static void infiniband_stranger_can_be_answered(void)
{
	bed_prepare("ib", dgram);
	a->ep = fx_endpoint(a, a->info);
	b->ep = fx_endpoint(b, b->info);
	a->peer_addr = fx_insert(a, b->ep);
	fx_recv(b, 0, 8);
	fx_send(a, 0, 8, 1);
	b->peer_addr = fx_insert_name(b, fx_expect_stranger(b).bytes);
	fx_expect_tx(a, a->buf);
	fx_checked_exchange(b, 100);
	bed_close();
}

static void infiniband_socket_address_is_looked_up(void)
{
	union fx_sockaddr to;

	bed_open("ib", (struct fx_config){ .type = FI_EP_DGRAM });
	to = fx_sockaddr(SIM1_ADDR, bed_port(&b->ep->fid));
	a->peer_addr = fx_insert_name(a, &to);
	fx_checked_exchange(a, 100);
	bed_close();
}

static void datagrams_follow_moved_gids(void)
{
	bed_open("roce", (struct fx_config){ .type = FI_EP_DGRAM });
	fx_checked_exchange(a, 100);
	sim_move_gids(0);
	sim_move_gids(1);
	fx_expect_quiet(a);
	fx_checked_exchange(a, 100);
	bed_close();
}

static void iwarp_offers_no_datagrams(void)
{
	struct fi_info *hints = fx_hints(&dgram), *info;

	sim_reset("iwarp");
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	bed_check_leaks();
}

static void iwarp_passive_side_may_send_first(void)
{
	bed_open("iwarp", (struct fx_config){ .lanes = 4 });
	fx_checked_write(b, FX_LARGE);
	fx_checked_send(b, 8);
	bed_traffic(FX_LARGE);
	bed_close();
}

static void unmanaged_iwarp_needs_its_receives_first(void)
{
	bed_open("iwarp", (struct fx_config){ .unmanaged = true });
	CHECK_EQ(a->info->domain_attr->resource_mgmt, FI_RM_DISABLED);
	CHECK_EQ(a->info->domain_attr->cq_data_size, 0);
	CHECK_REFUSED(fi_injectdata(a->ep, "", 1, 1, 0), -FI_EBADFLAGS);
	fx_send(a, 0, 8, 1);
	CHECK(fx_next(a, a->tx_cq).err);
	fx_expect_event(a, FI_SHUTDOWN);
	fx_expect_event(b, FI_SHUTDOWN);
	bed_close();
}

static void iwarp_manages_no_shared_context(void)
{
	struct fi_info *hints = fx_hints(&(struct fx_config){ .shared = true }),
		       *info;

	sim_reset("iwarp");
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	CHECK_EQ(info->domain_attr->resource_mgmt, FI_RM_DISABLED);
	fi_freeinfo(info);
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static void get_rdm_from_ofi_rxm(const char *profile)
{
	bed_open(profile, (struct fx_config){ .type = FI_EP_RDM });
	CHECK(!strcmp(a->info->fabric_attr->prov_name, "braid"));
	bed_close();
	bed_open(profile, (struct fx_config){ .type = FI_EP_RDM,
					      .provider = "braid;ofi_rxm" });
	CHECK_TEXT(a->info->fabric_attr->prov_name, "ofi_rxm");
	CHECK_TEXT(a->info->nic->device_attr->name, "sim0");
	CHECK_TEXT(fi_tostr(a->info, FI_TYPE_INFO), "firmware: 1.0");
	fx_checked_exchange(a, 8);
	fx_checked_exchange(a, FX_LARGE);
	bed_close();
}

static void iwarp_gets_ofi_rxm_by_name(void)
{
	get_rdm_from_ofi_rxm("iwarp");
}

static void roce_with_no_srq_gets_ofi_rxm_by_name(void)
{
	get_rdm_from_ofi_rxm("no-srq");
}

/* Each follows one with bytes, whose element a driver could use again. */
static void make_empty_transfers(const char *profile)
{
	bed_open(profile, (struct fx_config){ 0 });
	for (size_t i = 0; i < 4; i++)
		bed_traffic(i % 2 ? 0 : 1000);
	bed_close();
}

static void empty_transfers_name_no_buffer(void)
{
	make_empty_transfers("roce");
}

static void iwarp_empty_transfers_have_one_element(void)
{
	make_empty_transfers("iwarp");
}

static void iwarp_read_can_be_fenced(void)
{
	bed_open("iwarp", (struct fx_config){ .caps = FI_FENCE });
	fx_fill(a->buf, 1000, 1);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE, .len = 1000 });
	fx_post(a, &(struct fx_request){ .op = FX_READ,
					 .at = 1000,
					 .len = 1000,
					 .flags = FI_FENCE });
	fx_expect_tx(a, a->buf);
	fx_expect_tx(a, a->buf + 1000);
	CHECK_PAYLOAD(a->buf + 1000, 1000, 1);
	bed_close();
}

static void qp_outlives_its_use_of_an_srq(void)
{
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
	fx_checked_exchange(a, 8);
	bed_close();
	CHECK_EQ(sim_unread_qp_events(), 0);
}

static void iwarp_reads_into_a_local_region(void)
{
	struct fid_mr *local;

	bed_open("iwarp", (struct fx_config){ 0 });
	local = fx_register(a, a->buf, FX_LARGE, FI_READ);
	a->desc = fi_mr_desc(local);
	fx_checked_read(a, 8);
	fx_checked_read(a, FX_LARGE);

	/* The key that the application sees must still allow no write. */
	b->peer_key = fi_mr_key(local);
	fx_post(b, &(struct fx_request){ .op = FX_WRITE,
					 .len = 8,
					 .flags = FI_DELIVERY_COMPLETE });
	CHECK(fx_next(b, b->tx_cq).err);
	CHECK_OK(fi_close(&local->fid));
	bed_close();
}

static void iwarp_port_can_clash_with_a_socket(void)
{
	struct fi_info *info;

	bed_prepare("iwarp", (struct fx_config){ 0 });
	sim_take_tcp_port(4711);
	info = fx_getinfo(&b->config, SIM1_ADDR, "4711", FI_SOURCE);
	CHECK_OK(fi_passive_ep(b->fabric, info, &b->pep, NULL));
	CHECK_OK(fi_pep_bind(b->pep, &b->eq->fid, 0));
	CHECK_REFUSED(fi_listen(b->pep), -FI_EADDRINUSE);
	fi_freeinfo(info);
	bed_close();
}

/* Uses every limit that the endpoint reports; the device aborts on excess. */
static void use_limits(const char *profile, enum fi_ep_type type)
{
	struct fx_request request = { .op = FX_SEND, .flags = FI_INJECT };
	const struct fi_tx_attr *tx;

	bed_open(profile, (struct fx_config){ .type = type });
	tx = a->info->tx_attr;
	request.len = tx->inject_size;
	request.iovs = tx->iov_limit < FX_IOVS ? tx->iov_limit : FX_IOVS;
	for (size_t i = 0; i < 3 * tx->size; i++) {
		fx_recv(b, 0, request.len);
		fx_fill(a->buf, request.len, i);
		fx_post(a, &request);
		memset(a->buf, 0, request.len);
		fx_received(b, 0, request.len, i);
		fx_expect_tx(a, a->buf);
	}
	if (type == FI_EP_DGRAM) {
		fx_checked_exchange(a, a->info->ep_attr->max_msg_size);
	} else {
		bed_traffic(FX_LARGE);
		fx_fill(b->buf, 999, 1);
		fx_post(a, &(struct fx_request){ .op = FX_READ,
						 .len = 999,
						 .iovs = request.iovs });
		fx_expect_tx(a, a->buf);
		CHECK_PAYLOAD(a->buf, 999, 1);
	}
	bed_close();
}

static void small_limits_on_msg(void)
{
	use_limits("small", FI_EP_MSG);
}

static void small_limits_on_dgram(void)
{
	use_limits("small", FI_EP_DGRAM);
}

static void small_limits_on_rdm(void)
{
	use_limits("small", FI_EP_RDM);
}

static void iwarp_limits_on_msg(void)
{
	use_limits("iwarp", FI_EP_MSG);
}

/* Code 0, the default, stands for 655 ms; code 12 for 0.64 ms. */
static void missing_receive_stalls_briefly(void)
{
	struct sim_qp_info qps[BED_QPS];

	bed_open("roce", (struct fx_config){ 0 });
	for (unsigned int device = 0; device < 2; device++) {
		CHECK(bed_qps(device, qps));
		CHECK(qps[0].min_rnr_timer && qps[0].min_rnr_timer <= 12);
	}
	bed_close();
}

static void traffic_class_reaches_every_lane(void)
{
	struct sim_qp_info qps[BED_QPS];

	bed_open("roce", (struct fx_config){ .lanes = 3,
					     .tclass = fi_tc_dscp_set(26) });
	for (unsigned int device = 0; device < 2; device++) {
		CHECK_EQ(bed_qps(device, qps), 3);
		for (size_t i = 0; i < 3; i++)
			CHECK_EQ(qps[i].traffic_class, 26 << 2);
	}
	bed_close();
}

static void remove_under_load(enum fi_ep_type type)
{
	bed_set("FI_BRAID_TIMEOUT", 300);
	bed_open("roce", (struct fx_config){ .type = type });
	fx_checked_exchange(a, 8);
	sim_set_retry(10);
	fx_recv(a, FX_LARGE, 8);
	if (type != FI_EP_DGRAM)
		fx_send(a, 0, FX_LARGE, 1);
	sim_remove_device(0);

	CHECK(fx_next(a, a->rx_cq).err);
	if (type != FI_EP_DGRAM)
		CHECK(fx_next(a, a->tx_cq).err);
	if (type == FI_EP_MSG) {
		fx_expect_event(a, FI_SHUTDOWN);
		fx_expect_event(b, FI_SHUTDOWN);
	}
	CHECK_TEXT(fx_log_take(), "sim0");
	CHECK(fi_inject(a->ep, "", 1, a->peer_addr) < 0);
	CHECK(fi_inject(a->ep, "", 1, a->peer_addr) != -FI_EAGAIN);
	bed_close();
}

static void removal_fails_msg_operations(void)
{
	remove_under_load(FI_EP_MSG);
}

static void removal_fails_dgram_operations(void)
{
	remove_under_load(FI_EP_DGRAM);
}

static void removal_fails_rdm_operations(void)
{
	remove_under_load(FI_EP_RDM);
}

static const struct fx_case cases[] = {
	FX_CASE(infiniband_datagrams_name_their_sender),
	FX_CASE(infiniband_stranger_can_be_answered),
	FX_CASE(infiniband_socket_address_is_looked_up),
	FX_CASE(datagrams_follow_moved_gids),
	FX_CASE(iwarp_offers_no_datagrams),
	FX_CASE(iwarp_passive_side_may_send_first),
	FX_CASE(unmanaged_iwarp_needs_its_receives_first),
	FX_CASE(iwarp_manages_no_shared_context),
	FX_CASE(iwarp_gets_ofi_rxm_by_name),
	FX_CASE(roce_with_no_srq_gets_ofi_rxm_by_name),
	FX_CASE(empty_transfers_name_no_buffer),
	FX_CASE(iwarp_empty_transfers_have_one_element),
	FX_CASE(iwarp_read_can_be_fenced),
	FX_CASE(qp_outlives_its_use_of_an_srq),
	FX_CASE(iwarp_reads_into_a_local_region),
	FX_CASE(iwarp_port_can_clash_with_a_socket),
	FX_CASE(iwarp_limits_on_msg),
	FX_CASE(small_limits_on_msg),
	FX_CASE(small_limits_on_dgram),
	FX_CASE(small_limits_on_rdm),
	FX_CASE(missing_receive_stalls_briefly),
	FX_CASE(traffic_class_reaches_every_lane),
	FX_CASE(removal_fails_msg_operations),
	FX_CASE(removal_fails_dgram_operations),
	FX_CASE(removal_fails_rdm_operations),
};

FX_MAIN(cases)
