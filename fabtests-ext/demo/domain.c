/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shows braid refusing to put a connection on another device than its domain's.
 */
#include "../common/transfer.h"

int main(int argc, char **argv)
{
	struct fx_side *other, *right;
	struct fi_info *request;
	struct fx_side wrong;
	struct fx_pair pair;
	struct fid_ep *ep;
	uint16_t port;

	if (argc != 3 || argv[1][0] == '-') {
		fprintf(stderr, "usage: %s ADDR ADDR2\n%s\n", argv[0],
			"The addresses belong to two RDMA devices of this host.");
		return 2;
	}
	CHECK_OK(setenv("FI_PROVIDER", "braid", 1));
	fx_open(&wrong, &(struct fx_config){ .addr = argv[1] });
	fx_pair_prepare(&pair, &(struct fx_config){ .addr = argv[2] },
			&(struct fx_config){ .addr = argv[2] });
	other = &pair.a;
	right = &pair.b;
	port = fx_listen(right, argv[2]);

	printf("Connecting from domain %s to %s, which only %s reaches:\n",
	       wrong.info->domain_attr->name, argv[2],
	       right->info->domain_attr->name);
	fx_dial(&wrong, argv[2], port);
	printf("  FI_EDOMAIN: %s\n",
	       fx_expect_eq_error(&wrong, FI_EDOMAIN).text);

	fx_dial(other, argv[2], port);
	request = fx_expect_event(right, FI_CONNREQ).info;
	printf("Offering a request that came in on %s to domain %s:\n",
	       request->domain_attr->name, wrong.info->domain_attr->name);
	CHECK_EQ(fi_endpoint(wrong.domain, request, &ep, NULL), -FI_EDOMAIN);
	printf("  FI_EDOMAIN from fi_endpoint\n");

	fx_accept(right, request);
	fx_checked_exchange(other, FX_LARGE);
	printf("The same request, accepted on %s, carries checked data.\n",
	       right->info->domain_attr->name);
	fx_close(&wrong);
	fx_pair_close(&pair);
	return 0;
}
