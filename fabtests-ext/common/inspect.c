/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Queries braid's extension, the kernel's resource list and discovery. */
#include "inspect.h"

struct fi_braid_ep_ops *fx_braid_ops(struct fid_ep *ep)
{
	struct fi_braid_ep_ops *ops;

	fx_need_braid();
	CHECK_OK(fi_open_ops(&ep->fid, FI_BRAID_EP_OPS_1, 0, (void **)&ops,
			     NULL));
	CHECK(ops->size >= sizeof(*ops));
	return ops;
}

struct fi_braid_ep_info fx_ep_info(struct fid_ep *ep)
{
	struct fi_braid_ep_info info;

	CHECK_OK(fx_braid_ops(ep)->query(ep, &info));
	return info;
}

struct fi_braid_lane_stats fx_lane(struct fid_ep *ep, unsigned int lane)
{
	struct fi_braid_lane_stats stats;

	CHECK_OK(fx_braid_ops(ep)->lane_stats(ep, lane, &stats));
	return stats;
}

struct fi_braid_fault_stats fx_faults(struct fid_ep *ep)
{
	struct fi_braid_fault_stats stats;
	struct fi_braid_ep_ops_2 *ops;

	fx_need_braid();
	CHECK_OK(fi_open_ops(&ep->fid, FI_BRAID_EP_OPS_2, 0, (void **)&ops,
			     NULL));
	CHECK(ops->size >= sizeof(*ops));
	CHECK_OK(ops->fault_stats(ep, &stats));
	return stats;
}

long fx_lane_tcp_port(struct fid_ep *ep, unsigned int lane)
{
	long port = fx_sh("rdma resource show cm_id lqpn %u | "
			  "sed -n 's/.*src-addr [0-9.]*:\\([0-9]*\\).*/\\1/p'",
			  fx_lane(ep, lane).qp_num);

	CHECK(port);
	return port;
}

long fx_count_qps(void)
{
	return fx_sh("qps=$(rdma resource show qp); "
		     "echo \"$qps\" | grep 'type RC' | wc -l");
}

static bool offered_on(const char *addr, const char *domain)
{
	struct fi_info *hints = fx_hints(&(struct fx_config){ 0 });
	struct fi_info *info = NULL;
	bool matches = !domain;

	if (!fi_getinfo(FX_API, addr, NULL, FI_SOURCE, hints, &info)) {
		matches = domain && !strcmp(info->domain_attr->name, domain);
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
	return matches;
}

/* The kernel updates GID tables from a work queue, after the command returns.
 */
void fx_await_domain(const char *addr, const char *domain)
{
	double since = 0;

	while (!offered_on(addr, domain))
		fx_idle(&since, "fi_getinfo to follow an address");
}
