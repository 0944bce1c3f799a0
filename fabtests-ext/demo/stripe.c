/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shows one checked transfer striped over four QPs, and each lane's share. */
#include <inttypes.h>

#include "../common/inspect.h"
#include "../common/transfer.h"

#define LANES 4
#define LENGTH (4 * FX_MIB)

int main(int argc, char **argv)
{
	struct fx_config config = { .lanes = LANES, .buf_size = LENGTH };
	struct fi_braid_ep_info info;
	struct fx_pair pair;

	if (argc != 2 || argv[1][0] == '-') {
		fprintf(stderr, "usage: %s ADDR\n%s\n", argv[0],
			"ADDR is an IP address of one of this host's RDMA devices.");
		return 2;
	}
	CHECK_OK(setenv("FI_PROVIDER", "braid", 1));
	config.addr = argv[1];
	fx_pair_open(&pair, &config);
	info = fx_ep_info(pair.a.ep);
	CHECK_EQ(info.lanes, LANES);
	printf("One connection on %s (%s, %s), with %u lanes.\n", info.device,
	       info.netdev, config.addr, info.lanes);

	fx_checked_write(&pair.a, LENGTH);
	printf("One write of %zu bytes; every byte arrived intact.\n", LENGTH);
	for (unsigned int lane = 0; lane < LANES; lane++) {
		struct fi_braid_lane_stats stats = fx_lane(pair.a.ep, lane);

		printf("  lane %u: QP %-5u %8" PRIu64 " bytes\n", lane,
		       stats.qp_num, stats.bytes);
		CHECK(stats.bytes);
	}
	fx_pair_close(&pair);
	return 0;
}
