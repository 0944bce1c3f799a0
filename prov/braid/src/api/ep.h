/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What all endpoints share: bindings, options, and the way to a CQ and a
 * counter.  A shared receive context is an endpoint that only receives.
 */
#ifndef BRAID_API_EP_H
#define BRAID_API_EP_H

#include "api/av.h"
#include "api/cntr.h"
#include "api/cq.h"
#include "api/request.h"
#include "device/cm_id.h"

struct braid_ep_ops {
	uint64_t classes; /* of BRAID_CLASS_FLAGS */
	uint64_t refused_flags;
	size_t cm_data_size; /* 0: the type has no connection data */
	struct fi_ops_cm *cm;

	/* For braid_connectionless_cm. `dest` may be NULL. */
	int (*locate)(struct braid_ep *ep, const union braid_addr *source,
		      const union braid_addr *dest);
	struct braid_name (*name)(struct braid_ep *ep);

	/*
	 * Gives an endpoint that was never enabled what it needs of another
	 * worker, and calls braid_ep_switch().  Both workers are locked.  NULL
	 * if it stays with the domain's first worker.
	 */
	int (*move)(struct braid_ep *ep, struct braid_worker *to);

	/* May add to the flags that the endpoint declines. */
	int (*enable)(struct braid_ep *ep);

	/* Discards what is under way; the caller then frees the endpoint. */
	void (*close)(struct braid_ep *ep);

	/* The same for FI_SEND or FI_RECV alone, if the type has contexts. */
	void (*close_half)(struct braid_ep *ep, uint64_t direction);

	ssize_t (*transmit)(struct braid_ep *ep,
			    const struct braid_request *request);
	ssize_t (*receive)(struct braid_ep *ep,
			   const struct braid_request *request);

	/* Whether a receive was cancelled.  NULL if none can be. */
	bool (*cancel)(struct braid_ep *ep, void *context);

	/* Starts to cancel a send, if there is one.  May be NULL. */
	int (*cancel_send)(struct braid_ep *ep, void *context);

	/* Connections that are up; NULL for a type that has none. */
	size_t (*peers)(struct braid_ep *ep);

	/* Updates `lanes`, and adds one lane's figures if it exists. */
	void (*lane_stats)(struct braid_ep *ep, unsigned int lane,
			   struct fi_braid_lane_stats *stats);
};

/* One direction of an endpoint. */
struct braid_half {
	struct braid_cq *cq;
	struct braid_cq *fast_cq; /* or braid_cq_full, if there is more to do */
	uint64_t declined; /* flags that keep a request from starting inline */
	uint64_t op_flags;
	uint64_t always; /* FI_COMPLETION, unless completions are selective */
	size_t size;
	size_t iov_limit;
};

enum braid_counted {
	BRAID_COUNT_SEND,
	BRAID_COUNT_READ,
	BRAID_COUNT_WRITE,
	BRAID_COUNT_RECV,
	BRAID_COUNT_REMOTE_READ,
	BRAID_COUNT_REMOTE_WRITE,
	BRAID_COUNTS
};

/* The first member of each type's endpoint. */
struct braid_ep {
	struct fid_ep fid;
	struct braid_worker *worker;
	struct braid_domain *domain;
	struct braid_device *device; /* the domain's */
	uint32_t usual; /* of braid_usual_bit() */
	struct braid_half tx, rx;
	uint64_t implied[BRAID_COUNT_RECV + 1][BRAID_CALLS]; /* flags */
	struct braid_peers peers;
	struct fi_ops_rma rma;
	const struct braid_ep_ops *ops;
	const struct braid_ep_type *type;
	bool placed; /* see api/place.h */
	atomic_bool rooted; /* it can no longer move to another worker */
	bool enabled;
	bool lanes_fixed;

	uint64_t caps, order;
	size_t max_size, inject_size;
	size_t lanes;
	size_t min_multi_recv;
	int tos;
	uint64_t rx_foreign;
	/* The worker counts operations; the rest is under the control lock. */
	struct fi_braid_fault_stats faults;
	size_t untold; /* transmits that failed with no CQ to tell */
	struct braid_port_addr local; /* port 0 until there is an address */

	struct braid_loopback *loopback; /* api/hmem.h makes it on first use */
	bool hmem; /* its buffers may be device memory */
	bool forbids_cuda;

	struct braid_cntr *cntrs[BRAID_COUNTS];
	struct braid_eq *eq;
	struct braid_av *av;
	struct braid_stx *stx; /* that it keeps from closing */
	bool has_stx;
	struct braid_ep *srx;
	struct braid_list sharers; /* on a shared context, its endpoints */
	struct braid_list sharing;
	struct braid_import *import; /* of a context with FI_PEER */
	atomic_uint users;

	/* These are zero but in a scalable endpoint (api/context.h). */
	struct braid_pair *pair;
	unsigned int index;
	bool sends_only; /* no receive context has that index */
	bool holds_data; /* its receive context is not enabled */
	struct braid_list held_data;
};

int braid_ep_open(struct fid_domain *domain, struct fi_info *info,
		  struct fid_ep **fid, void *context);
int braid_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr,
		   struct fid_ep **fid, void *context);
int braid_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr,
		   struct fid_stx **fid, void *context);

/* For a type's open(): a zeroed object of `size` bytes, which free() ends. */
struct braid_ep *braid_ep_alloc(size_t size, struct braid_domain *domain,
				const struct fi_info *info,
				const struct braid_ep_ops *ops);

/* An address that the info lacks is a wildcard.  Logs a bad one. */
int braid_info_addresses(const struct fi_info *info, union braid_addr *source,
			 union braid_addr *dest);

/*
 * Sets ep->local, and binds `cm` anew to its address and to the port of
 * `source`. For a wildcard, the route to `dest` chooses, if there is one.
 */
int braid_ep_bind_address(struct braid_ep *ep, struct braid_cm_id *cm,
			  enum rdma_port_space space,
			  braid_cm_id_handler *handler,
			  const union braid_addr *source,
			  const union braid_addr *dest, union braid_addr *bound,
			  struct braid_error *error);

extern struct fi_ops_cm braid_connectionless_cm;

extern struct fi_ops braid_ep_fid_ops;

/* These two are for one context.  `direction` is FI_SEND or FI_RECV. */
int braid_ep_check_bindings(const struct braid_ep *ep, uint64_t direction);
void braid_ep_close_half(struct braid_ep *ep, uint64_t direction);

/* braid_place_ep() comes first.  Harmless on an enabled endpoint. */
int braid_ep_enable(struct braid_ep *ep);

/* The endpoint whose CQ hears of a receive that no sender has matched. */
struct braid_ep *braid_ep_reporter(struct braid_ep *ep);

extern struct fi_ops_ep braid_ep_options;
int braid_ep_open_extension(struct fid *fid, const char *name, uint64_t flags,
			    void **ops, void *context);
void braid_ep_log_totals(struct braid_ep *ep);

static inline struct braid_ep *braid_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct braid_ep, fid);
}

/*
 * Report the end of an operation to the CQ and the counter.  The flags are the
 * request's; `error` is NULL for success.
 */
void braid_ep_sent(struct braid_ep *ep, void *context, uint64_t flags,
		   const struct braid_error *error);
void braid_ep_succeeded(struct braid_ep *ep, void *context, uint64_t flags);
void braid_ep_received(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
		       fi_addr_t source, const struct braid_error *error,
		       size_t overflow);

/* The same, for a message of `len` bytes and a buffer that took entry.len. */
void braid_ep_delivered(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
			fi_addr_t source, size_t len);

/* For a peer that is not in the address vector, with FI_SOURCE_ERR. */
void braid_ep_stranger(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
		       const struct braid_name *name);

/*
 * With `holds_data`, a peer's CQ data waits for braid_ep_release_data().  False
 * for lack of memory.
 */
bool braid_ep_remote_data(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
			  fi_addr_t source);
void braid_ep_release_data(struct braid_ep *ep);

void braid_ep_canceled(struct braid_ep *ep, void *context, uint64_t flags);

/* braid_ep_sent(), for a success. */
static BRAID_INLINE void braid_ep_sent_fast(struct braid_ep *ep, void *context,
					    uint64_t flags)
{
	struct fi_cq_tagged_entry entry = { .op_context = context,
					    .flags = flags & BRAID_KIND_FLAGS };

	if (braid_unlikely((flags ^ FI_COMPLETION) &
				   (FI_COMPLETION | BRAID_COUNTED) ||
			   !braid_cq_try_write(ep->tx.fast_cq, entry,
					       FI_ADDR_NOTAVAIL)))
		braid_ep_succeeded(ep, context, flags);
}

/* What a receive's completion can say. */
#define BRAID_RECEIVED_FLAGS                                                   \
	(BRAID_KIND_FLAGS | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA |              \
	 FI_MULTI_RECV | FI_CLAIM)

/* braid_ep_received(), for a success.  False if that has more to do. */
static BRAID_INLINE bool braid_ep_try_received(struct braid_ep *ep,
					       struct fi_cq_tagged_entry entry,
					       fi_addr_t source)
{
	bool reported = entry.flags & FI_COMPLETION;

	entry.flags &= BRAID_RECEIVED_FLAGS;
	return reported && braid_cq_try_write(ep->rx.fast_cq, entry, source);
}

static BRAID_INLINE enum braid_counted braid_counted_as(uint64_t kind)
{
	return kind & FI_READ	 ? BRAID_COUNT_READ
	       : kind & FI_WRITE ? BRAID_COUNT_WRITE
	       : kind & FI_RECV	 ? BRAID_COUNT_RECV
				 : BRAID_COUNT_SEND;
}

/* What a brief call's flags can be (api/forms.h).  Each call has its own. */
enum braid_usage {
	BRAID_USAGE_DEFAULT = BRAID_CALL_DEFAULT,
	BRAID_USAGE_INJECT = BRAID_CALL_INJECT,
	BRAID_USAGE_FLAGS = BRAID_CALL_FLAGS,
	BRAID_USAGE_DELIVERED, /* a write with Open MPI's default flags */
	BRAID_USAGE_COUNTED, /* an injected write with OpenSHMEM's */
	BRAID_USAGES
};

static BRAID_INLINE uint64_t braid_usage_flags(enum braid_usage usage)
{
	switch (usage) {
	case BRAID_USAGE_INJECT:
		return FI_INJECT;
	case BRAID_USAGE_DELIVERED:
		return FI_COMPLETION | FI_DELIVERY_COMPLETE;
	case BRAID_USAGE_COUNTED:
		return FI_INJECT | BRAID_COUNTED | FI_DELIVERY_COMPLETE;
	default:
		return FI_COMPLETION;
	}
}

/*
 * In ep->usual: the endpoint gives the call those flags, and does not decline
 * it, even with CQ data.
 */
static BRAID_INLINE uint32_t braid_usual_bit(enum braid_counted counted,
					     enum braid_usage usage)
{
	return 1U << (counted * BRAID_USAGES + usage);
}

/* The flags of a request, from those of its call and its endpoint. */
static BRAID_INLINE uint64_t braid_ep_flags(const struct braid_ep *ep,
					    uint64_t kind, enum braid_call call,
					    uint64_t flags)
{
	uint64_t implied = ep->implied[braid_counted_as(kind)][call];

	if (kind & FI_RECV)
		return kind | (flags & BRAID_RECEIVE_FLAGS) |
		       (kind & FI_TAGGED ? implied & ~FI_MULTI_RECV : implied);
	flags = kind | (flags & BRAID_TRANSMIT_FLAGS) | implied;
	return kind == (FI_RMA | FI_READ)
		       ? flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA)
		       : flags;
}

/* For a control call, beside which fi_enable() may be moving the endpoint. */
static inline void braid_ep_lock(struct braid_ep *ep)
{
	for (;;) {
		struct braid_worker *worker =
			__atomic_load_n(&ep->worker, __ATOMIC_ACQUIRE);

		braid_worker_lock(worker);
		if (worker == ep->worker)
			return;
		braid_worker_unlock(worker);
	}
}

/*
 * Fails if the device is lost, since the endpoint's tasks may then be waiting
 * at its old worker.  The control thread posts no others before it is enabled.
 */
static inline int braid_ep_switch(struct braid_ep *ep, struct braid_worker *to)
{
	bool lost;

	braid_control_lock();
	lost = ep->device->lost;
	if (!lost)
		__atomic_store_n(&ep->worker, to, __ATOMIC_RELEASE);
	braid_control_unlock();
	return lost ? braid_async_check(ep->device) : 0;
}

/* Has every request take the checked path, as before fi_enable(). */
static inline void braid_ep_decline_all(struct braid_ep *ep)
{
	ep->tx.declined = ep->rx.declined = UINT64_MAX;
	ep->usual = 0;
}

#endif
