/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* braid's extension: choosing the lane count, and what each lane has carried.
 */
#include "../common/inspect.h"
#include "../common/transfer.h"

#define LANES 4
#define BULK (2 * FX_MIB)

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_pair(size_t caller, size_t listener)
{
	fx_need_braid();
	fx_pair_prepare(
		&pair, &(struct fx_config){ .lanes = caller, .buf_size = BULK },
		&(struct fx_config){ .lanes = listener, .buf_size = BULK });
	fx_pair_join(&pair);
}

static void expect_lanes(size_t caller, size_t listener, size_t agreed)
{
	size_t lanes, len = sizeof(lanes);

	open_pair(caller, listener);
	CHECK_OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_BRAID_LANES,
			   &lanes, &len));
	CHECK_EQ(lanes, agreed);
	CHECK_EQ(fx_ep_info(b->ep).lanes, agreed);
	CHECK_EQ(fx_count_qps(), 2 * agreed);
	fx_checked_exchange(a, FX_LARGE);
	fx_pair_close(&pair);
}

static void smaller_count_wins(void)
{
	expect_lanes(0, 0, 2);
	expect_lanes(16, 3, 3);
	expect_lanes(1, 16, 1);
	expect_lanes(16, 16, 16);
}

static void count_from_the_environment(void)
{
	CHECK_OK(setenv("FI_BRAID_LANES", "5", 1));
	expect_lanes(0, 0, 5);
}

static void query_describes_the_endpoint(void)
{
	struct fi_braid_lane_stats stats;
	struct fi_braid_ep_info info;

	open_pair(LANES, LANES);
	info = fx_ep_info(a->ep);
	CHECK(!strcmp(info.device, a->info->domain_attr->name));
	fx_sh("ip address show dev %s | grep -qF ' %s/'", info.netdev,
	      a->config.addr);
	CHECK_EQ(info.peers, 1);
	for (unsigned int lane = 0; lane < LANES; lane++) {
		stats = fx_lane(a->ep, lane);
		CHECK_EQ(stats.port, info.port);
		fx_sh("rdma resource show qp link %s/%u lqpn %u | grep -q RTS",
		      info.device, info.port, stats.qp_num);
	}
	CHECK_EQ(fx_braid_ops(a->ep)->lane_stats(a->ep, LANES, &stats),
		 -FI_EINVAL);

	CHECK_OK(fi_shutdown(a->ep, 0));
	fx_expect_event(a, FI_SHUTDOWN);
	CHECK_EQ(fx_ep_info(a->ep).peers, 0);
	fx_pair_close(&pair);
}

/* Which side posts a lane's share is the provider's choice. */
static uint64_t carried(unsigned int lane)
{
	return fx_lane(a->ep, lane).bytes + fx_lane(b->ep, lane).bytes;
}

static void expect_striped(void (*transfer)(struct fx_side *, size_t))
{
	uint64_t before[LANES], total = 0;

	for (unsigned int lane = 0; lane < LANES; lane++)
		before[lane] = carried(lane);
	transfer(a, BULK);
	for (unsigned int lane = 0; lane < LANES; lane++) {
		CHECK(carried(lane) - before[lane] >= BULK / LANES / 8);
		CHECK_EQ(fx_lane(a->ep, lane).errors, 0);
		total += carried(lane) - before[lane];
	}
	CHECK(total >= BULK && total < BULK + FX_KIB);
}

static void bulk_uses_every_lane(void)
{
	open_pair(LANES, LANES);
	if (!fx_is_iwarp(a->info))
		expect_striped(fx_checked_send);
	expect_striped(fx_checked_write);
	expect_striped(fx_checked_read);
	fx_pair_close(&pair);
}

static void small_messages_stay_on_lane_0(void)
{
	open_pair(LANES, LANES);
	for (int i = 0; i < 10; i++)
		fx_checked_send(a, 1000);
	CHECK_EQ(fx_lane(a->ep, 0).bytes, 10 * 1000);
	CHECK_EQ(fx_lane(a->ep, 0).operations, 10);
	for (unsigned int lane = 1; lane < LANES; lane++)
		CHECK_EQ(carried(lane), 0);

	fx_failed_write(a);
	/* siw only flushes the write, and a flush is not counted. */
	if (!fx_is_iwarp(a->info))
		CHECK_EQ(fx_lane(a->ep, 0).errors, 1);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(smaller_count_wins),
	FX_CASE(count_from_the_environment),
	FX_CASE(query_describes_the_endpoint),
	FX_CASE(bulk_uses_every_lane),
	FX_CASE(small_messages_stay_on_lane_0),
};

FX_MAIN(cases)
