/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One side of a test: a domain of its own with queues, a registered buffer and
 * an endpoint of any type.  Every call here succeeds or fails the case.
 */
#ifndef FX_SIDE_H
#define FX_SIDE_H

#include <sys/socket.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_braid.h>
#include <rdma/fi_rma.h>

#include "gpu.h"
#include "harness.h"
#include "payload.h"

#define FX_API FI_VERSION(1, 17)
#define FX_KIB ((size_t)1024)
#define FX_MIB (FX_KIB * FX_KIB)

/* Above braid's default stripe threshold, and no multiple of anything. */
#define FX_LARGE (300 * FX_KIB + 7)

/* A zero field leaves the choice to the provider, unless a default is given. */
struct fx_config {
	const char *addr; /* default: $BRAID_ADDR */
	const char *provider;
	enum fi_ep_type type; /* default: FI_EP_MSG */
	uint64_t caps; /* besides FI_MSG, and FI_RMA on a MSG endpoint */
	uint64_t order;
	enum fi_threading threading;
	enum fi_progress progress; /* default: FI_PROGRESS_MANUAL */
	uint32_t tclass;
	uint32_t addr_format; /* default: that of the address */
	size_t queue_size;
	size_t lanes; /* ignored by providers other than braid */
	size_t buf_size; /* default: 1 MiB */
	enum fi_av_type av_type;
	enum fi_cq_format cq_format; /* default: FI_CQ_FORMAT_DATA */
	size_t cq_size;
	enum fi_wait_obj cq_wait;
	bool selective; /* FI_SELECTIVE_COMPLETION on the transmit CQ */
	bool counters;
	bool shared; /* shared receive and transmit contexts */
	bool unmanaged; /* FI_RM_DISABLED */
	bool no_desc; /* no FI_MR_LOCAL, and transfers pass no descriptor */
	bool own_keys; /* the application's keys, and offsets as addresses */
	bool gpu; /* `buf` is the view of a GPU's memory; default: $BRAID_GPU */
};

struct fx_event {
	uint32_t type; /* 0 for an error */
	int err;
	fid_t fid;
	struct fi_info *info;
	size_t len;
	char data[256];
	char text[256]; /* from fi_eq_strerror() */
};

struct fx_side {
	struct fx_config config;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *tx_cq, *rx_cq;
	struct fid_cntr *tx_cntr, *rx_cntr;
	struct fid_av *av;
	struct fid_stx *stx;
	struct fid_ep *srx;
	struct fid_pep *pep;
	struct fid_ep *ep;

	struct fid_mr *mr; /* over buf, with every access */
	void *desc;
	char *buf; /* zeroed at first */
	struct fx_gpu gpu;

	/* If the peer is in this thread, waiting here progresses it too. */
	struct fx_side *peer;
	struct fx_side *ring; /* likewise, round a group of sides */
	fi_addr_t peer_addr;
	uint64_t peer_buf, peer_key;

	bool has_event;
	struct fx_event event;
};

/* The caller frees both. */
struct fi_info *fx_hints(const struct fx_config *config);
struct fi_info *fx_getinfo(const struct fx_config *config, const char *node,
			   const char *service, uint64_t flags);

/*
 * Whether an entry is MSG and has iWARP's ways: no CQ data, and a send or write
 * may complete as soon as it has left.
 * test_info_discovery holds both answers to the kind of the device.
 */
bool fx_is_iwarp(const struct fi_info *info);
bool fx_has_cq_data(const struct fi_info *info);

/* Whether the device of $BRAID_ADDR is such, for a case with no side open. */
bool fx_on_iwarp(void);

/* Opens everything but the endpoint. */
void fx_open(struct fx_side *side, const struct fx_config *config);

/* Returns an enabled endpoint, bound to the side's queues. */
struct fid_ep *fx_endpoint(struct fx_side *side, struct fi_info *info);

struct fid_mr *fx_register(struct fx_side *side, void *buf, size_t len,
			   uint64_t access);

/* The RMA address of the start of a region. */
uint64_t fx_rma_addr(const struct fx_side *side, const void *start);

void fx_close_ep(struct fx_side *side);
void fx_close(struct fx_side *side);

#endif /* FX_SIDE_H */
