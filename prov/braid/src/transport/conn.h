/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A connection: 1 to 16 lanes that act as one ordered queue.
 *
 * It has two halves.  The control thread makes and loses lanes under the
 * control lock, whatever the application is doing.  The worker moves
 * the data, and catches up with the other half in braid_conn_sync().
 */
#ifndef BRAID_TRANSPORT_CONN_H
#define BRAID_TRANSPORT_CONN_H

#include "api/ep.h"
#include "cm/lane.h"
#include "transport/transport.h"
#include "worker/thread.h"

struct braid_conn_ops {
	enum braid_cm_data_kind kind;
	uint16_t features; /* that the endpoint type brings */

	/*
	 * MSG: receives are the application's, so a send can stall for as long
	 * as it likes; all lanes join at the start; large sends are lent.
	 * Otherwise side lanes wait for braid_conn_widen().
	 */
	bool user_receives;

	/*
	 * Under the control lock.  up() has the peer's handshake.  down() comes
	 * once, last, and conn->error says why.
	 */
	void (*up)(struct braid_conn *conn,
		   const struct braid_cm_data *cm_data);
	void (*down)(struct braid_conn *conn, bool was_up);

	/* The rest are the worker's; all but been purged() may be NULL. */
	void (*synced)(struct braid_conn *conn);

	/* What braid_hub_hurry() asked for. */
	void (*retry)(struct braid_conn *conn);

	/* Whether the peer's silence matters now.  NULL: always. */
	bool (*expects)(struct braid_conn *conn);

	/* Whether the QP has given back every receive. */
	bool (*drained)(struct braid_conn *conn);

	/* The QPs are gone and all work has completed.  May free the
	 * connection. */
	void (*purged)(struct braid_conn *conn);

	/* The end of what braid_borrow() began. */
	void (*pulled)(struct braid_conn *conn, void *user,
		       const struct braid_error *error);
};

enum braid_conn_state {
	BRAID_CONN_IDLE,
	BRAID_CONN_QUEUED, /* for its turn to call */
	BRAID_CONN_DIALING, /* lane 0 is calling */
	BRAID_CONN_AWAITING, /* the peer said that it is calling us */
	BRAID_CONN_JOINING, /* accepted; some lanes are not up yet */
	BRAID_CONN_UP,
	BRAID_CONN_DOWN,
};

struct braid_conn {
	/* The worker's. */
	struct braid_op *head, **tail;
	struct braid_transport *transport;
	struct braid_ep *ep;
	int credits; /* operations that the queue has room for */
	bool slow; /* the fast path does not apply */
	unsigned int
		quiet_left; /* unsignalled requests before a signalled one */
	unsigned int signal_interval;
	size_t inline_size;
	struct ibv_sge sge;
	struct ibv_send_wr wr, *bad; /* the fast path's */
	struct braid_lane first;

	struct braid_op *next; /* the first that is not posted */
	bool open, widened, failed, purged;
	bool pumping, pump_again;
	bool owes; /* for braid_progress_owe() */
	bool settle_due, probe_due;
	unsigned int spare_ops; /* that it holds of the hub's reserve */
	unsigned int chained; /* held back under FI_MORE */
	unsigned int involved; /* operations that are more than one request */
	unsigned int writes, reads, loans; /* under way off lane 0 */
	uint64_t settled; /* lane 0's requests up to here are placed */
	uint64_t barrier_seq, barrier_plain; /* where the last flush stands */
	enum ibv_wc_status barrier_status; /* if one has failed */
	uint64_t posted_at_tick;
	struct braid_list striped_ops;
	struct braid_lane *lanes[FI_BRAID_MAX_LANES];
	unsigned int width; /* how many there can be */
	unsigned int usable; /* and how many take work now */
	struct braid_route route_seen; /* lane 0's */
	struct braid_lending *lending; /* NULL unless large sends are lent */
	struct {
		uint64_t bytes, operations, errors;
	} past[FI_BRAID_MAX_LANES];
	struct braid_error fault; /* if `failed` */
	bool blames_request; /* `fault` is one request's, and no other's */
	struct braid_wr marker;
	struct braid_list entry;
	struct braid_task task, flush;

	/* Set before the connection starts. */
	const struct braid_conn_ops *ops;
	struct ibv_srq *srq;
	struct braid_rtr *rtr; /* iWARP only */
	size_t size, receives; /* of lane 0's queues */

	/* Under the control lock; `greeting` is fixed once it is up. */
	enum braid_conn_state state;
	bool active, wide;
	unsigned int lane_count;
	struct braid_lane *current[FI_BRAID_MAX_LANES];
	struct braid_lane *fencing[FI_BRAID_MAX_LANES];
	uint32_t epochs[FI_BRAID_MAX_LANES];
	struct braid_path paths[1 + BRAID_OTHER_PORTS]; /* lane 0's first */
	size_t path_count;
	struct braid_cm_data
		greeting; /* ours until it is sent, then the peer's */
	uint64_t token;
	struct braid_map_node token_node;
	struct braid_join_listener *listener;
	struct {
		uint8_t port, path_bits;
		uint16_t lid;
	} alternate;
	size_t backoff_ms;
	struct braid_list turn; /* in cm/pace.c */
	struct braid_timer timer, reconnect_timer, revalidate_timer;
	struct braid_observer observer;
	struct braid_error error;
};

/* Why a device can have no connections; NULL if it can. */
const char *braid_conn_lacks(const struct braid_device *device);

/* Any thread.  Cannot fail, and needs a braid_conn_halt() in the end. */
void braid_conn_init(struct braid_conn *conn, const struct braid_conn_ops *ops,
		     struct braid_ep *ep, struct braid_transport *transport,
		     size_t size);

/*
 * With the control lock, and once lane 0 is open.  Failure is reported through
 * down().  `request` is taken over; its device has been checked.
 */
void braid_conn_dial(struct braid_conn *conn, const union braid_addr *source,
		     const union braid_addr *peer, const void *data,
		     size_t len);
void braid_conn_accept(struct braid_conn *conn, struct braid_cm_id *request,
		       const struct rdma_conn_param *asked,
		       const struct braid_cm_data *cm_data, const void *data,
		       size_t len);

/* With the control lock.  Stops every lane; does nothing a second time. */
void braid_conn_disconnect(struct braid_conn *conn,
			   const struct braid_error *error);

/* The rest is for the worker, without the control lock. */

/*
 * Adopts what the control thread has done, and says whether the connection
 * lives.  Never purges or completes.
 */
bool braid_conn_sync(struct braid_conn *conn);

/* Has the side lanes of a connection that is not `direct` made. */
void braid_conn_widen(struct braid_conn *conn);

/* Stops the data at once, and purges from a task.  The first error counts. */
void braid_conn_set_failed(struct braid_conn *conn,
			   const struct braid_error *error);

/* Ends it and completes all its work.  Polls: see braid_wr. */
void braid_conn_purge(struct braid_conn *conn);

/* Has the unsignalled operations complete soon.  Completes none itself. */
void braid_conn_reap(struct braid_conn *conn);

/* Whether the peer lacks something that the application thinks it has sent. */
bool braid_conn_owes(struct braid_conn *conn);

/* Fails the connection for a completion with this status. */
void braid_conn_fail_wc(struct braid_conn *conn, enum ibv_wc_status status,
			bool receive);

/* The error for work that a purge has cut short, or that had this status. */
void braid_conn_work_error(const struct braid_conn *conn,
			   enum ibv_wc_status status, bool receive,
			   struct braid_error *error);

void braid_conn_stats(const struct braid_conn *conn, unsigned int index,
		      struct fi_braid_lane_stats *stats);

/* NULL if the connection can have no more; some will come back with progress.
 */
struct braid_op *braid_conn_get_op(struct braid_conn *conn);

static inline void braid_conn_put_op(struct braid_conn *conn,
				     struct braid_op *op)
{
	conn->spare_ops -= op->spare;
	conn->transport->spare_ops_taken -= op->spare;
	braid_bufpool_put(op->spare ? &conn->transport->spare_ops
				    : &conn->transport->ops,
			  op);
}

/*
 * Queues an operation, which may exceed the credits and may complete before
 * this returns.  The caller sets the context, flags, kind and spans.
 */
void braid_conn_submit(struct braid_conn *conn, struct braid_op *op);

/* Starts a READ that keeps no order with anything.  Sets `write` itself. */
void braid_conn_pull(struct braid_conn *conn, struct braid_striped *striped);

/*
 * Call for every empty message, and with no `into` for every empty write, that
 * takes a receive, in order.  If it stands for a large one: sets `*len`, pulls
 * what fits and returns 1; pulled() follows.  Else 0, or -EPROTO.
 */
int braid_borrow(struct braid_conn *conn, const struct braid_span *into,
		 void *user, size_t *len);

/* Fails `bad`, the requests behind it, and the connection.  Returns 0. */
ssize_t braid_conn_refused(struct braid_conn *conn,
			   const struct ibv_send_wr *bad, int code);

/*
 * The fast path, for one request that is not empty and not large: if the
 * connection is ready, set the opcode, flags and keys in conn->wr, and post.
 */
static BRAID_INLINE bool braid_conn_ready(const struct braid_conn *conn)
{
	return !conn->slow && conn->credits > 0 &&
	       conn->transport->ops.pool.free;
}

/* IBV_SEND_SIGNALED, now and then, for operations that nobody waits for. */
static BRAID_INLINE unsigned int braid_conn_pace(struct braid_conn *conn)
{
	if (braid_likely(--conn->quiet_left))
		return 0;
	conn->quiet_left = conn->signal_interval;
	return IBV_SEND_SIGNALED;
}

static BRAID_INLINE ssize_t braid_conn_post(struct braid_conn *conn,
					    const void *buf, size_t len,
					    void *context, uint64_t flags)
{
	struct braid_op *op = braid_pool_pop(&conn->transport->ops.pool);
	int ret;

	op->next = NULL;
	op->conn = conn;
	op->context = context;
	op->flags = flags;
	op->seq = ++conn->first.posted;
	*conn->tail = op;
	conn->tail = &op->next;
	conn->credits--;
	conn->first.bytes += len;
	conn->sge.addr = (uintptr_t)buf;
	conn->sge.length = (uint32_t)len;
	conn->wr.wr_id = (uintptr_t)&op->wr;
	ret = ibv_post_send(conn->first.qp, &conn->wr, &conn->bad);
	return braid_unlikely(ret) ? braid_conn_refused(conn, conn->bad, ret)
				   : 0;
}

#endif
