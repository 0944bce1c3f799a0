/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RDM endpoints: a connection to each peer that is used, and one budget of
 * buffers for the packets of all of them.
 */
#ifndef BRAID_RDM_RDM_H
#define BRAID_RDM_RDM_H

#include "api/hmem.h"
#include "mem/cache.h"
#include "rdm/limit.h"
#include "rdm/match.h"
#include "rdm/packet.h"
#include "rdm/peer.h"
#include "transport/life.h"
#include "util/params.h"

/* Orders between RMA and other operations, which take different paths. */
#define BRAID_RDM_RMA_ORDER                                                    \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW |           \
	 FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)

#define BRAID_RECENT_CONNS 256
#define BRAID_MOST_ANSWERING 4096

struct braid_rdm_receive {
	struct braid_posted posted;
	uint64_t flags; /* with BRAID_ON_DEVICE, FI_COMPLETION is kept apart */
	struct braid_buffers buffers; /* of a multi-receive, what is left */

	/* Of a multi-receive: it is released when it is retired and unused. */
	size_t min_left;
	unsigned int users;
	bool retired;

	bool reported; /* so arrive.c's test of FI_COMPLETION rules out a GPU */
};

/* Receives and unexpected messages, of an endpoint or a shared context. */
struct braid_rdm_queue {
	struct braid_matcher tagged, untagged;
	struct braid_pool receives;
	struct braid_map claimed; /* by context */
	struct braid_list claims;
	uint64_t av_generation; /* as of which the messages are filed */
	size_t unexpected; /* bytes */
	size_t senders; /* peers that have a part in those bytes */
	struct braid_list paused; /* connections whose payloads are held */
	struct braid_list ended; /* receives with FI_PEER (rdm/import.c) */
};

/* A shared receive context. */
struct braid_rdm_shared {
	struct braid_ep ep;
	struct braid_rdm_queue queue;
};

/* How far a connection is on its way to being parked (rdm/park.h). */
enum braid_park_state {
	BRAID_PARK_NONE,
	BRAID_PARK_WITHDRAWN, /* it has asked, and has been used since */
	BRAID_PARK_ASKED,
	BRAID_PARK_AGREED, /* requests wait for what the peer will do */
	BRAID_PARK_WANTED, /* it will ask once it is idle */
	BRAID_PARK_INVITED, /* it will agree once it is idle */
};

/* The connection with a peer.  Either thread makes it; the worker adopts it. */
struct braid_rdm_conn {
	struct braid_conn base;
	struct braid_rdm_ep *rdm;
	struct braid_peer *peer;
	uint32_t serial; /* among the peer's connections; 0 until adopted */
	struct braid_map_node by_qp;
	struct braid_list wide; /* in the endpoint's list */
	bool used_lanes; /* since the last review of that list */
	bool narrowing; /* the peer may not have read its NARROW */

	uint32_t until_grant; /* packets, with a shared receive queue */
	bool wants_grant;
	uint32_t round; /* one more than that of its last grant */
	unsigned int grows_due; /* GROW packets, before a large one may go */
	struct {
		struct braid_list posted;
		unsigned int count, depth;
		bool large; /* buffers are posted from now on */
		bool stopped; /* its QP flushes them */
	} ring;

	bool deaf; /* a packet was lost, so those behind it are dropped */
	struct braid_list pausing; /* in the queue's `paused` */

	struct braid_unexpected *prefix; /* that waits for its message */
	uint32_t acks_due; /* counted packets that no ACK has answered yet */
	struct braid_list unacked; /* the counted packets that it has sent */
	struct braid_list transfers;
	size_t awaiting; /* operations that the peer's software must answer */
	/* Subsets of `awaiting`: RMA and atomics; RMA above the eager size. */
	size_t awaiting_rma, awaiting_large_rma;
	/* More subsets: sends not yet matched; the injects among them. */
	size_t unmatched, held_injects;
	size_t unfenced; /* those injects that only the peer holds back */
	bool warned; /* of an old peer's limit on unmatched sends */

	struct braid_list deferred; /* requests that may not start yet */
	size_t deferred_count;

	struct braid_map keys; /* what the peer's directory has said */
	struct braid_list known; /* those keys, the oldest first */
	struct braid_list unasked; /* those whose look-up is to be posted */
	struct braid_list
		uncounted; /* those with accesses to tell the peer of */
	unsigned int counts_under_way; /* COUNT packets */
	unsigned int counts_unheard,
		counts_unasked; /* by the peer's software */
	bool by_key; /* with RMA order: the queue may have BRAID_OP_BY_KEY */

	unsigned int atomics; /* that the device has */
	bool looping; /* the last of them is a loop (rdm/word.h) */
	bool has_read; /* by a key, since the last atomic that was fenced */
	bool tainting, has_taint_key;
	uint32_t taint_key;
	uint64_t tainted[BRAID_TAINTS / 64]; /* in the peer's directory */
	struct {
		uint64_t addr, value;
	} guess; /* what the last loop left in its word */

	struct braid_list backlog; /* packets that found no tx buffer */
	size_t backlog_count,
		backlog_loaded; /* all, and those with a payload */
	struct braid_list streams; /* transfers with DATA to send */
	unsigned int data_under_way; /* packets of theirs */
	bool owes; /* for braid_worker_owe() */
	size_t bounces_left; /* for the provider's own packets */
	size_t spare_bounces; /* for the application's */

	enum braid_park_state park;
	bool removed; /* its peer has left the address vector */
	bool owes_parking; /* for braid_worker_owe() */
	uint64_t seen; /* its use, when the limit last looked */
	struct braid_list candidate; /* in a list of the limit's */

	struct braid_list entry; /* in `conns` */

	/* Under the control lock. */
	struct {
		union braid_addr peer;
		unsigned int context; /* that the peer is, or must be */
		struct braid_map_node by_name;
		struct braid_list fresh; /* in the endpoint's list */
		uint16_t via; /* see rdm/extra.h */
		/* It only answers: the endpoint's own call, or a peer's to a
		 * second address. */
		bool apart;
		bool dialing; /* this end has called, and it is not up yet */
		bool answering; /* it is accepted, and not up yet */
		struct braid_rdm_cm_data remote;
	} control;
};

/* Who has lately been sending to a shared receive queue. */
struct braid_rdm_round {
	uint32_t number;
	size_t packets, senders;
	size_t before; /* the senders of the previous round */
};

struct braid_rdm_ep {
	struct braid_ep ep;
	struct braid_rdm_queue *queue;
	struct braid_map by_qp;
	struct ibv_recv_wr *spent; /* buffers to post again, together */
	size_t spent_count;
	size_t keepable; /* how many more buffers may be kept from the SRQ */
	uint64_t hw_keys; /* the keys below this are the device's */
	size_t rma_limit; /* of device RMA that starts inline */
	size_t listed_limit; /* the same, by a listed key */
	fi_addr_t any_source; /* all ones without FI_DIRECTED_RECV, else 0 */
	struct ibv_srq *srq;
	void (*arrive)(struct braid_wr *wr, const struct ibv_wc *wc);
	struct braid_rdm_queue own;

	/* Some of `by_qp`, by the number's low bits; none deaf or purging. */
	struct braid_rdm_conn *recent[BRAID_RECENT_CONNS];

	struct braid_transport *transport;
	struct braid_map peers; /* by address */
	struct braid_bufpool rx_pool, small_pool, bounces;
	size_t most_buffers; /* the budget of `rx_pool` */
	bool rings; /* stand in for the SRQ (rdm/ring.h) */
	size_t large_rings;
	struct braid_rdm_round round;
	struct braid_observer srq_observer;
	struct braid_task refill; /* follows the SRQ's limit event */
	size_t bounces_left; /* for the application's packets */
	struct braid_pool transfer_pool, unacked_pool, small_packets;
	struct braid_map transfers; /* by id */
	uint32_t last_id;
	struct braid_list conns;
	struct braid_list wide; /* those that want their side lanes */
	struct braid_alarm review; /* of those */
	struct fi_braid_lane_stats past[FI_BRAID_MAX_LANES]; /* closed ones */
	bool closing;
	struct braid_task abandon;
	union braid_addr addr;
	uint8_t hears; /* as in struct braid_name */
	struct braid_limit limit;
	struct {
		struct braid_list asked; /* the oldest first */
		struct braid_map by_id;
		struct braid_alarm alarm;
		uint64_t ticks;
	} cancels; /* see rdm/cancel.h */

	/* Under the control lock. */
	struct braid_cm_id listener;
	struct braid_extra *extras;
	size_t extra_count;
	struct braid_map by_name; /* the connections that are not down */
	struct braid_list fresh; /* those whose QP the worker does not know */
	size_t answering; /* those that are accepted and not up */
	struct braid_rdm_cm_data local;
	struct braid_observer observer;
};

extern const struct braid_ep_type braid_rdm_type;
extern struct braid_calls braid_rdm_calls[BRAID_INSTANCES];

/* Whether a device's connections need receive rings. */
bool braid_rdm_needs_rings(const struct braid_device *device);

static inline struct braid_rdm_ep *braid_rdm_of(struct braid_ep *ep)
{
	return container_of(ep, struct braid_rdm_ep, ep);
}

static inline struct braid_rdm_conn *braid_rdm_conn_of(struct braid_conn *base)
{
	return container_of(base, struct braid_rdm_conn, base);
}

/* Which context of a scalable endpoint a peer is, as in rdm/peer.h. */
static inline unsigned int braid_rdm_context(const struct braid_cm_data *data)
{
	struct braid_rdm_cm_data remote;

	return data->features & BRAID_FEATURE_CONTEXT &&
			       braid_rdm_cm_data_decode(&remote, data->data,
							data->data_len)
		       ? (uint8_t)remote.incarnation
		       : 0;
}

/* The longest device RMA on one buffer that is always one request. */
static inline size_t braid_rdm_unstriped(const struct braid_ep *ep)
{
	return braid_min(ep->local.port_attr.max_msg_sz,
			 braid_params.stripe_min - 1);
}

static inline bool braid_rdm_peer_has(const struct braid_rdm_conn *conn,
				      uint16_t feature)
{
	return braid_conn_is_up(&conn->base) &&
	       conn->base.cm.remote.features & feature;
}

/*
 * Keeps calls from starting inline while held or parking, or behind ordered
 * RMA or a deferred request; and has what waits tried again.
 */
static inline void braid_rdm_conn_gate(struct braid_rdm_conn *conn)
{
	conn->base.waits &= ~BRAID_WAIT_PEER;
	if (conn->base.credit.held || conn->by_key ||
	    (conn->awaiting_rma && conn->rdm->ep.order & BRAID_RDM_RMA_ORDER))
		conn->base.waits |= BRAID_WAIT_PEER;
	if (braid_unlikely(conn->deferred_count ||
			   conn->park >= BRAID_PARK_ASKED))
		braid_conn_schedule(&conn->base, BRAID_WAIT_PEER);
}

/* Counts an operation that the peer's software must answer, in or out. */
static inline void braid_rdm_count_awaiting(struct braid_rdm_conn *conn,
					    uint64_t flags, size_t change)
{
	conn->awaiting += change;
	if (flags & (FI_RMA | FI_ATOMIC))
		conn->awaiting_rma += change;
	braid_rdm_conn_gate(conn);
}

static BRAID_INLINE struct braid_rdm_conn **braid_rdm_recent(
	struct braid_rdm_ep *rdm, uint64_t qp_num)
{
	return &rdm->recent[qp_num % BRAID_RECENT_CONNS];
}

/* Ends a connection at a bad packet, and ignores the packets behind it. */
static inline void braid_rdm_conn_abort(struct braid_rdm_conn *conn, int code,
					const char *why)
{
	struct braid_error error;

	braid_error_format(&error, code, "%s", why);
	conn->deaf = true;
	*braid_rdm_recent(conn->rdm, conn->by_qp.key) = NULL;
	braid_conn_set_failed(&conn->base, &error);
}

#define braid_rdm_conn_violation(conn, what)                                   \
	braid_rdm_conn_abort(conn, EPROTO, "the peer has sent " what)
#define braid_rdm_conn_out_of_memory(conn)                                     \
	braid_rdm_conn_abort(conn, FI_ENOMEM,                                  \
			     "no memory for what the peer has sent")

/* conn.c.  Finds the connection with an address, or starts one. */
int braid_rdm_conn_get(struct braid_rdm_ep *rdm, fi_addr_t addr,
		       struct braid_rdm_conn **out);

/* Learns of the connections and QPs that the control thread has made. */
void braid_rdm_adopt_conns(struct braid_rdm_ep *rdm);

/* Whose QP this is, where `by_qp` has no open connection for it; or NULL. */
struct braid_rdm_conn *braid_rdm_conn_by_qp(struct braid_rdm_ep *rdm,
					    uint32_t qp_num);

/* For struct braid_peers: has the connection parked, once it is idle. */
void braid_rdm_forget(struct braid_peers *peers, void *peer,
		      const struct braid_name *name);

/* With the control lock.  The first finds none that is down. */
struct braid_rdm_conn *braid_rdm_conn_find(const struct braid_rdm_ep *rdm,
					   const union braid_addr *peer);
struct braid_rdm_conn *braid_rdm_conn_create(struct braid_rdm_ep *rdm,
					     const union braid_addr *peer,
					     bool apart,
					     struct braid_error *error);

/* Fails unless the connection's peer is, or must be, this context. */
int braid_rdm_check_context(const struct braid_rdm_conn *conn,
			    unsigned int context, struct braid_error *error);

/* listen.c: the handlers of the endpoint's listeners, and the limit's. */
void braid_rdm_listen_extra(struct braid_cm_id *cm,
			    const struct rdma_cm_event *event);
void braid_rdm_listen(struct braid_cm_id *cm,
		      const struct rdma_cm_event *event);
void braid_rdm_answer(struct braid_limit *limit, struct braid_rdm_call *call);

/* arrive.c: the completion of a buffer of the rx pool. */
void braid_rdm_arrive(struct braid_wr *wr, const struct ibv_wc *wc);

/* receive.c */
struct braid_unexpected;
void braid_rdm_queue_init(struct braid_rdm_queue *queue);
void braid_rdm_queue_fini(struct braid_rdm_queue *queue);
ssize_t braid_rdm_receive(struct braid_ep *ep,
			  const struct braid_request *request);
bool braid_rdm_cancel(struct braid_ep *ep, void *context);
int braid_rdm_open_srx(struct braid_domain *domain, const struct fi_info *info,
		       struct braid_ep **srx);
void braid_rdm_withdraw_receives(struct braid_rdm_ep *rdm,
				 const struct braid_error *error);
void braid_rdm_fail_receives(struct braid_rdm_ep *rdm,
			     const struct braid_error *error);
struct braid_rdm_queue *braid_rdm_queue_of(struct braid_ep *ep);
void braid_rdm_message(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet);
void braid_rdm_prefix(struct braid_rdm_conn *conn,
		      const struct braid_packet *packet);

/* What a completion would say of a message that is waiting. */
struct fi_cq_tagged_entry braid_rdm_describe(
	const struct braid_unexpected *message);

/*
 * These two end a message that is on no list.  The first returns whether its
 * receive takes more messages; if not, that may be gone.
 */
bool braid_rdm_deliver(struct braid_unexpected *message,
		       struct braid_rdm_receive *receive);
void braid_rdm_discard(struct braid_unexpected *message);

/* calls.c: any request, which it starts or defers. */
ssize_t braid_rdm_transmit(struct braid_ep *ep,
			   const struct braid_request *request);

/* send.c.  This result says that something under way must end first. */
#define BRAID_RDM_LATER 1
ssize_t braid_rdm_start_as_is(struct braid_rdm_conn *conn,
			      const struct braid_request *request);
ssize_t braid_rdm_start_on_device(struct braid_rdm_conn *conn,
				  const struct braid_request *request);

static BRAID_INLINE ssize_t braid_rdm_start(struct braid_rdm_conn *conn,
					    const struct braid_request *request)
{
	return braid_unlikely(request->flags & BRAID_ON_DEVICE)
		       ? braid_rdm_start_on_device(conn, request)
		       : braid_rdm_start_as_is(conn, request);
}

/*
 * hw_rma.c.  `key` is NULL for a key of the device's.  -FI_ENOKEY if the device
 * cannot reach the local memory.
 */
struct braid_key;
ssize_t braid_rdm_hw_rma(struct braid_rdm_conn *conn,
			 const struct braid_request *request,
			 struct braid_key *key);

/*
 * Defers an operation's request anew, in front of `before`, and has the
 * operation itself report nothing.  For lack of memory it does neither.
 */
void braid_rdm_recall_rma(struct braid_op *op, struct braid_list *before);

/* target.c: the packets that reach a region. */
void braid_target_write(struct braid_rdm_conn *conn,
			const struct braid_packet *packet);
void braid_target_read(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet);
void braid_target_atomic(struct braid_rdm_conn *conn,
			 const struct braid_packet *packet);
void braid_target_wrote(struct braid_rdm_conn *conn,
			const struct braid_packet *packet);
void braid_target_count(struct braid_rdm_conn *conn,
			const struct braid_packet *packet);

#endif
