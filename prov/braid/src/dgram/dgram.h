/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * DGRAM endpoints: one UD QP for one address of one netdev.  Datagrams pass
 * through the provider's own buffers both ways, so none needs a registration
 * and a foreign one never reaches user memory.
 */
#ifndef BRAID_DGRAM_DGRAM_H
#define BRAID_DGRAM_DGRAM_H

#include "api/ep.h"
#include "device/async.h"
#include "device/cm_id.h"
#include "worker/bufpool.h"
#include "worker/thread.h"

/* The largest MTU there is: a peer's may be larger than ours. */
#define BRAID_DGRAM_MTU 4096

/* The application's receives, and the datagrams that came before theirs. */
struct braid_dgram_queue {
	struct braid_bufpool bufpool;
	struct braid_list posted, early;
};

struct braid_dgram_receive {
	struct braid_list entry;
	void *context;
	uint64_t flags;
	size_t count;
	struct iovec iov[BRAID_IOV_LIMIT];
};

struct braid_dgram_send {
	struct braid_list entry;
	struct braid_wr wr;
	struct braid_dgram_ep *dgram;
	void *context;
	uint64_t flags;
	uint32_t len, imm, lkey;
	char data[BRAID_DGRAM_MTU];
};

/* What an endpoint knows of an address that it has sent to. */
struct braid_dgram_dest {
	struct ibv_ah *ah; /* NULL until it is needed, and after a GID change */
	struct braid_name name;
	struct braid_dgram_handle *handle;
	struct braid_dgram_lookup *lookup; /* if one is under way */
	fi_addr_t addr;
	bool looked_up;
	struct braid_map_node node; /* then in `resolved` */
};

struct braid_dgram_ep {
	struct braid_ep ep;
	struct ibv_qp *qp;
	size_t inline_size;
	struct braid_bufpool sends;
	uint64_t posted, reaped, bytes, errors;
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	struct braid_dgram_queue own, *queue;
	struct braid_bufpool ring;
	struct ibv_recv_wr *spent; /* buffers to post again, together */
	size_t spent_count;

	struct in6_addr own_ip;
	enum braid_dgram_header {
		BRAID_HEADER_IPV4,
		BRAID_HEADER_IPV6, /* or RoCE v1, whose GRH is alike */
		BRAID_HEADER_INFINIBAND,
	} header;

	struct braid_name name;
	struct braid_map handles, resolved;
	struct braid_list retired; /* handles that posted sends may use */
	size_t waiting; /* sends, for their look-ups */
	bool owes; /* for braid_worker_owe() */
	bool stale; /* the port address must be found again */
	bool stopped; /* by a close or by `error` */
	struct braid_error error;
	struct braid_task refresh, stop;

	/* Under the control lock. */
	struct braid_cm_id cm; /* holds the port, and answers look-ups */
	struct braid_observer device_observer, qp_observer;
};

extern const struct braid_ep_type braid_dgram_type;
extern struct braid_calls braid_dgram_calls[BRAID_INSTANCES];

static inline struct braid_dgram_ep *braid_dgram_of(struct braid_ep *ep)
{
	return container_of(ep, struct braid_dgram_ep, ep);
}

/* send.c */
void braid_dgram_sends_init(struct braid_dgram_ep *dgram, size_t depth);

void braid_dgram_refused(struct braid_dgram_send *send, int code);

/* `buf` is the send's own data, unless the bytes fit inline. */
static BRAID_INLINE void braid_dgram_post(struct braid_dgram_ep *dgram,
					  struct braid_dgram_send *send,
					  const struct braid_dgram_dest *dest,
					  const void *buf, size_t len,
					  uint64_t flags)
{
	struct ibv_send_wr *bad, *wr = &dgram->wr;
	int ret;

	dgram->sge =
		(struct ibv_sge){ (uintptr_t)buf, (uint32_t)len, send->lkey };
	wr->wr_id = (uintptr_t)&send->wr;
	wr->num_sge = len != 0;
	wr->opcode =
		flags & FI_REMOTE_CQ_DATA ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
	wr->send_flags = IBV_SEND_SIGNALED |
			 (len - 1 < dgram->inline_size ? IBV_SEND_INLINE : 0);
	if (flags & FI_REMOTE_CQ_DATA)
		wr->imm_data = htobe32(send->imm);
	wr->wr.ud.ah = dest->ah;
	wr->wr.ud.remote_qpn = dest->name.qp_num;
	dgram->posted++;
	dgram->bytes += len;
	ret = ibv_post_send(dgram->qp, wr, &bad);
	if (braid_unlikely(ret))
		braid_dgram_refused(send, ret);
}

/* Posts a send that holds its bytes, or with `error` fails it. */
void braid_dgram_dispatch(struct braid_dgram_send *send,
			  struct braid_dgram_dest *dest,
			  const struct braid_error *error);

/* receive.c */
void braid_dgram_ring_init(struct braid_dgram_ep *dgram, size_t depth);
int braid_dgram_receives_start(struct braid_dgram_ep *dgram);
ssize_t braid_dgram_receive(struct braid_ep *ep,
			    const struct braid_request *request);
bool braid_dgram_cancel(struct braid_ep *ep, void *context);
int braid_dgram_open_srx(struct braid_domain *domain,
			 const struct fi_info *info, struct braid_ep **srx);

/* Drops the endpoint's early datagrams, and fails unfillable receives. */
void braid_dgram_receives_stop(struct braid_dgram_ep *dgram);

/* handle.c */

/* Gives a destination whose QP number is known its address handle. */
int braid_dgram_dest_reach(struct braid_dgram_ep *dgram,
			   struct braid_dgram_dest *dest,
			   struct braid_error *error);

/* Checks that the endpoint's netdev reaches an address, and scopes it. */
int braid_dgram_check_peer(struct braid_dgram_ep *dgram, union braid_addr *peer,
			   struct braid_error *error);

void braid_dgram_drop_handle(struct braid_dgram_ep *dgram,
			     struct braid_dgram_dest *dest);
void braid_dgram_drop_handles(struct braid_dgram_ep *dgram);
/* Destroys the dropped handles that no posted send can use any more. */
void braid_dgram_sweep_handles(struct braid_dgram_ep *dgram);

/* dest.c */
ssize_t braid_dgram_transmit(struct braid_ep *ep,
			     const struct braid_request *request);
fi_addr_t braid_dgram_source(struct braid_dgram_ep *dgram,
			     const struct braid_name *name);
void braid_dgram_forget(struct braid_peers *peers, void *peer,
			const struct braid_name *name);
/* Once the QP is gone. */
void braid_dgram_dests_close(struct braid_dgram_ep *dgram);

/* lookup.c.  The send waits for the answer, then braid_dgram_dispatch(). */
void braid_dgram_look_up(struct braid_dgram_dest *dest,
			 struct braid_dgram_send *send);
void braid_dgram_lookup_cancel(struct braid_dgram_dest *dest,
			       const struct braid_error *error);

bool braid_dgram_lookups_done(void *dgram);

/* The handler of the endpoint's own id. */
void braid_dgram_answer(struct braid_cm_id *cm,
			const struct rdma_cm_event *event);

#endif
