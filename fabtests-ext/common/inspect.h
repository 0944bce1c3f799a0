/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What braid's extension and the kernel say about an endpoint's resources. */
#ifndef FX_INSPECT_H
#define FX_INSPECT_H

#include "side.h"

/* These four skip the case on another provider. */
struct fi_braid_ep_ops *fx_braid_ops(struct fid_ep *ep);
struct fi_braid_ep_info fx_ep_info(struct fid_ep *ep);
struct fi_braid_lane_stats fx_lane(struct fid_ep *ep, unsigned int lane);
struct fi_braid_fault_stats fx_faults(struct fid_ep *ep);

/* An iWARP lane is a TCP connection.  This is its port at this end. */
long fx_lane_tcp_port(struct fid_ep *ep, unsigned int lane);

/* The RC QPs that exist on this host. */
long fx_count_qps(void);

/* Waits for an address to be offered on this domain, or on none if NULL. */
void fx_await_domain(const char *addr, const char *domain);

#endif /* FX_INSPECT_H */
