/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The braid provider's public extension: its protocol numbers, the lane count
 * of one endpoint, the causes of errors, where an endpoint lives, what its
 * lanes have carried, and the faults that it has survived.
 */
#ifndef FI_EXT_BRAID_H
#define FI_EXT_BRAID_H

#include <stddef.h>
#include <stdint.h>

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ep_attr->protocol.  The top bit is set, so as an int each is negative. */
#define FI_BRAID_PROTO_MSG 0x8000b1d1U
#define FI_BRAID_PROTO_DGRAM 0x8000b1d2U
#define FI_BRAID_PROTO_RDM 0x8000b1d3U

#define FI_BRAID_MAX_LANES 16

/*
 * fi_setopt() and fi_getopt() at level FI_OPT_ENDPOINT; the value is a size_t
 * from 1 to FI_BRAID_MAX_LANES.  Set it before fi_connect() or fi_accept() on
 * a MSG endpoint, and before fi_enable() on an RDM endpoint.  On a connected
 * MSG endpoint it reads as the count that the two sides agreed.
 */
#define FI_OPT_BRAID_LANES (-(0xb1d << 16))

/*
 * The prov_errno of an error entry.  fi_eq_strerror() and fi_cq_strerror()
 * turn it, with err_data, into a sentence.
 */
enum fi_braid_cause {
	FI_BRAID_CAUSE_NONE = 0,
	FI_BRAID_CAUSE_TEXT = 1, /* err_data is a string */
	FI_BRAID_CAUSE_REJECTED = 2, /* err_data is what fi_reject() sent */
	FI_BRAID_CAUSE_NO_LISTENER = 3,
	FI_BRAID_CAUSE_UNKNOWN_SOURCE = 4, /* err_data is the sender's name */
	FI_BRAID_CAUSE_CANCELED = 5,
	FI_BRAID_CAUSE_TRUNCATED = 6,
	FI_BRAID_CAUSE_NO_MATCH = 7,
	FI_BRAID_CAUSE_OUTCOME_UNKNOWN = 8, /* of a write or an atomic */
	FI_BRAID_CAUSE_RESULT_LOST = 9, /* of an atomic that was carried out */
};

/* The prov_version of a provider "verbs" that is braid: fi_braid_verbs(7). */
#define FI_BRAID_STAND_IN_VERSION FI_VERSION(999, 0)

struct fi_braid_ep_info {
	char device[64];
	char netdev[16]; /* empty until the endpoint has an address */
	uint32_t port; /* 0 until the endpoint has an address */
	uint32_t lanes; /* that lane_stats() accepts; 1 on DGRAM */
	uint64_t peers; /* connections that are up */
	uint64_t rx_foreign; /* DGRAM: dropped, addressed to another netdev */
};

/* On an RDM endpoint, the sum over that lane of all its connections. */
struct fi_braid_lane_stats {
	uint64_t bytes; /* payload of the work that this side posted */
	uint64_t operations; /* work requests that this side posted */
	uint64_t errors; /* of those, how many failed, flushes aside */
	uint32_t qp_num; /* 0 if there is no QP, and on RDM */
	uint32_t port;
};

/* fi_open_ops(&ep->fid, FI_BRAID_EP_OPS_1, 0, (void **)&ops, NULL) */
#define FI_BRAID_EP_OPS_1 "braid_ep_ops_1"

/* Both calls follow the endpoint's threading rules and return 0 or -FI_E*. */
struct fi_braid_ep_ops {
	size_t size;
	int (*query)(struct fid_ep *ep, struct fi_braid_ep_info *info);
	int (*lane_stats)(struct fid_ep *ep, unsigned int lane,
			  struct fi_braid_lane_stats *stats);
};

/* Totals over all the connections that an endpoint has had. */
struct fi_braid_fault_stats {
	uint64_t suspensions; /* for the loss of lane 0 */
	uint64_t resumes; /* suspensions that ended with a new lane 0 */
	uint64_t suspended; /* connections that are suspended now */
	uint64_t suspended_ms; /* in the suspensions that have ended */
	uint64_t side_lanes_lost;
	uint64_t replayed; /* operations that were posted again */
	uint64_t unsettled; /* those that failed for a lost outcome or result */
	uint64_t parked; /* RDM connections that were closed while idle */
};

#define FI_BRAID_EP_OPS_2 "braid_ep_ops_2"

/* The calls of version 1, and one more under the same rules. */
struct fi_braid_ep_ops_2 {
	size_t size;
	int (*query)(struct fid_ep *ep, struct fi_braid_ep_info *info);
	int (*lane_stats)(struct fid_ep *ep, unsigned int lane,
			  struct fi_braid_lane_stats *stats);
	int (*fault_stats)(struct fid_ep *ep,
			   struct fi_braid_fault_stats *stats);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_BRAID_H */
