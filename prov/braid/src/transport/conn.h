/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A connection: 1 to 16 lanes that act as one ordered queue.  This is the
 * worker's side, which moves the data.  `cm` is the control thread's side, and
 * braid_conn_sync() adopts what has happened there.
 *
 * Nothing here posts or completes in its caller's stack, the fast path aside.
 * Completions and submissions *schedule* the connection, and the worker runs it
 * before it is left (transport/progress.c).
 */
#ifndef BRAID_TRANSPORT_CONN_H
#define BRAID_TRANSPORT_CONN_H

#include "cm/handshake.h"
#include "transport/transport.h"

/* How long to wait for news of a stopped QP that not every device gives. */
#define BRAID_MAYBE_NEVER_MS 100

enum braid_lane_state {
	BRAID_LANE_ACTIVE,
	BRAID_LANE_FAILED, /* a completion has said so */
	BRAID_LANE_FENCING, /* the control thread knows */
	BRAID_LANE_FENCED, /* its work may go to other lanes */
};

enum braid_lane_event {
	BRAID_LANE_FAIL,
	BRAID_LANE_FENCE,
	BRAID_LANE_FENCE_DONE
};

/* The control thread makes a lane; the worker adopts all of it but `cm`. */
struct braid_lane {
	struct braid_cm_lane cm;
	struct ibv_qp *qp; /* until the connection is up, as of the last sync */
	uint64_t posted, reaped; /* requests of the send queue */
	uint64_t bytes;
	uint64_t psn; /* packets, as the peer's QP will count them */
	uint32_t messages; /* the requests among `posted` that take a receive */
	uint8_t mtu_shift;
	uint64_t errors;
	uint64_t ctrls_posted; /* the control requests among `posted` */
	uint64_t uncounted; /* control requests left out of the statistics */
	unsigned int ctrls, stripes, receives; /* control requests in the QP */
	struct braid_list busy; /* those requests */
	ssize_t window; /* what their stripes leave of braid_sizing_window() */
	struct braid_list lost; /* requests that failed with the lane */
	enum braid_lane_state state;
	enum ibv_wc_status status; /* with which it has failed */
	bool doubted; /* a request of its send queue has failed */
	bool marked; /* a request follows all others, to end its draining */
	bool rtr_due; /* iWARP: this end has called, and must send first */
	uint8_t rtrs; /* how often it has been sent */
	uint8_t port;
	struct braid_conn *conn;
};

/* What an endpoint type gives its connections, for the worker to call. */
struct braid_conn_ops {
	struct braid_cm_ops cm;
	/* The application posts the receives, so a send may stall for ever. */
	bool user_receives;

	/* The first step of a run: may submit, and post control requests. */
	void (*progress)(struct braid_conn *conn);
	/* The QPs and stripes are gone; the operations complete next. */
	void (*stopped)(struct braid_conn *conn);
	/* All work has completed.  May free the connection. */
	void (*closed)(struct braid_conn *conn);
	/* Lane 0 is new, and not connected yet; `old` is drained. */
	void (*renewed)(struct braid_conn *conn, const struct braid_lane *old);

	/* The rest may be NULL.  The control thread has changed something. */
	void (*synced)(struct braid_conn *conn);
	/* Whether a watched connection still awaits its peer.  NULL: yes. */
	bool (*expects)(struct braid_conn *conn);
	/* Whether the stopped QPs have returned all that the type posted. */
	bool (*drained)(struct braid_conn *conn);

	/*
	 * For BRAID_OP_BY_KEY.  The first must refuse a stale operation, and
	 * may start it again.  The second hears that one has not been done.
	 */
	void (*recall)(struct braid_conn *conn, struct braid_op *op);
	void (*missed)(struct braid_conn *conn, struct braid_op *op);

	/*
	 * A finish() that only reports and gives back a bounce buffer, and what
	 * does the second of those for so many operations in a row.
	 */
	void (*bounced)(struct braid_op *op, const struct braid_error *error);
	void (*unload)(struct braid_op *first, unsigned int count);

	/* MSG's rendezvous.  The stage that a send which may start goes to. */
	enum braid_op_stage (*start_send)(struct braid_conn *conn,
					  struct braid_op *op);
	/* Whether an RTS could go now; and sending one, true once sent. */
	bool (*can_announce)(struct braid_conn *conn);
	bool (*announce)(struct braid_conn *conn, struct braid_op *op);
};

enum braid_conn_state {
	BRAID_CONN_CONNECTING, /* operations are queued */
	BRAID_CONN_OPEN,
	BRAID_CONN_SUSPENDED, /* they are queued while lane 0 is replaced */
	BRAID_CONN_FAILED, /* nothing is posted; a task will purge it */
	BRAID_CONN_PURGING,
	BRAID_CONN_CLOSED,
};

enum braid_conn_event {
	BRAID_CONN_UP,
	BRAID_CONN_SUSPEND,
	BRAID_CONN_RESUME,
	BRAID_CONN_FAIL,
	BRAID_CONN_PURGE,
	BRAID_CONN_PURGED
};

/* What a connection waits for.  Only with the last two can it be ready. */
enum {
	BRAID_WAIT_RUN = 1, /* it is scheduled */
	BRAID_WAIT_OPEN = 2, /* it is not in that state */
	BRAID_WAIT_WORK = 4, /* an operation is unposted or compound */
	BRAID_WAIT_FLUSH = 8, /* a flush is due, if one would be news */
	BRAID_WAIT_PROBE = 16, /* a flush is due, unless one is under way */
	BRAID_WAIT_PEER = 32, /* the endpoint type has a reason of its own */
	BRAID_WAIT_PLACED = 64, /* an operation completes behind a flush */
	BRAID_WAIT_BATCH = 128, /* that flush is due with the next run */
};

struct braid_conn {
	/* What the fast path uses comes first. */
	struct braid_op *head, **tail;
	struct braid_transport *transport;
	struct braid_ep *ep;
	struct braid_lane *ordered; /* the lane that keeps the order */
	int room; /* for operations in the ordered lane */
	unsigned int waits; /* BRAID_WAIT_* */
	uint32_t received; /* the peer's requests that have taken a receive */
	unsigned int until_signal, signal_interval; /* in requests */
	size_t inline_size;
	struct ibv_send_wr *bad;

	/* transport/credit.h: the peer's latest grant, and then this end's. */
	struct {
		uint32_t limit;
		bool held;
		uint8_t probes; /* since that grant */
		uint32_t granted;
		bool holds;
		bool due; /* it is to be sent */
		uint64_t probed_ms;
	} credit;
	struct {
		bool posted, done;
	} farewell;

	const struct braid_conn_ops *ops;
	enum braid_conn_state state;
	size_t size; /* operations that the ordered lane holds */
	struct braid_op *next; /* the first that is not posted */
	bool rewound; /* so posted ones may come after that */
	bool owes; /* for braid_worker_owe() */
	unsigned int spare_ops; /* that it holds of the reserve */
	unsigned int chained; /* operations held back under FI_MORE */
	unsigned int compound; /* see braid_op_is_compound() */
	unsigned int flushing; /* operations that complete behind a flush */
	bool in_bursts; /* its last batch of those had several */
	unsigned int writes, reads, pulled_sends; /* off the ordered lane */
	uint64_t empty_requests; /* posted, of those that take a receive */
	struct braid_list striped_ops;

	struct {
		uint64_t seq,
			ops; /* the latest's request; operations before it */
		uint64_t placed; /* requests up to here are in memory */
		enum ibv_wc_status status; /* if one has failed */
	} flush;

	struct braid_lane *lanes[FI_BRAID_MAX_LANES];
	unsigned int width; /* how many there can be */
	struct {
		uint64_t bytes, operations, errors;
	} past[FI_BRAID_MAX_LANES]; /* of the lanes that are gone */

	/* What is known of the ordered lane's requests since the last replay.
	 */
	struct {
		uint64_t settled; /* the last request before that replay */
		uint64_t settled_ms; /* when that was */
		uint64_t first, first_psn; /* the first that failed, or 0 */
		uint64_t refused; /* one behind which nothing ran, or 0 */
	} doubt;
	unsigned int fruitless; /* new lanes in a row that carried nothing */
	uint32_t packets; /* that its lost lanes had taken */
	bool packets_unknown;
	bool stripes_refused; /* one of `striped_ops` may have to be wound up */

	struct braid_error fault; /* why the worker failed or suspended it */
	bool blames_request; /* `fault` is one request's, and no other's */

	struct braid_runnable runnable;
	struct braid_task more; /* ends a chain under FI_MORE, or a batch */
	struct braid_wr marker; /* ends the draining of the ordered lane */
	struct braid_list retrying, unsignalled,
		watched; /* in the transport's lists */
	uint64_t posted_when_watched;

	struct braid_cm_conn cm;
};

/* transport/progress.c: what the worker runs for a scheduled connection. */
void braid_conn_progress(struct braid_runnable *runnable);

/* transport/state.c */
void braid_conn_fire(struct braid_conn *conn, enum braid_conn_event event);
/* Does nothing to a lane that has got that far already. */
void braid_lane_fire(struct braid_lane *lane, enum braid_lane_event event);

/* A QP may hold a shared receive that has no completion yet. */
bool braid_lane_has_left_srq(const struct braid_lane *lane);

/* Makes a lane of the control thread's the worker's.  Needs the control lock.
 */
struct braid_lane *braid_lane_adopt(struct braid_conn *conn,
				    struct braid_cm_lane *cm);

/* Stops the data at once, and has a task purge it.  The first error counts. */
void braid_conn_set_failed(struct braid_conn *conn,
			   const struct braid_error *error);
/* The same, if the device has refused `bad` and its followers. */
void braid_conn_refused(struct braid_conn *conn, const struct ibv_send_wr *bad,
			int code);

/*
 * A request of the lane has completed with this status.  If the connection can
 * go on, this gives up only the lane and returns true.  It can if the path is
 * to blame or, with `alone`, if the caller can fail that one request.
 */
bool braid_lane_fail(struct braid_lane *lane, enum ibv_wc_status status,
		     bool receive, bool alone);
/* Before that, for a send queue's request: notes what a replay must know. */
void braid_lane_doubt(struct braid_lane *lane, uint64_t seq, uint64_t psn,
		      enum ibv_wc_status status, bool fetches);

/*
 * Soft-RoCE only flushes a request with a bad local key, and stops its QP.  So
 * one that has been the first to be flushed on very many lanes gets that blame.
 */
enum ibv_wc_status braid_lane_blame(const struct braid_lane *lane,
				    enum ibv_wc_status status,
				    uint8_t *strikes);

/* The error for work that had this status, or that a purge has cut short. */
void braid_conn_work_error(const struct braid_conn *conn,
			   enum ibv_wc_status status, bool receive,
			   struct braid_error *error);

static inline bool braid_conn_is_open(const struct braid_conn *conn)
{
	return conn->state == BRAID_CONN_OPEN;
}

/* The peer's CM data is known then. */
static inline bool braid_conn_is_up(const struct braid_conn *conn)
{
	return braid_conn_is_open(conn) || conn->state == BRAID_CONN_SUSPENDED;
}

static inline bool braid_conn_has_failed(const struct braid_conn *conn)
{
	return conn->state >= BRAID_CONN_FAILED;
}

/* Has the worker run the connection before it is left.  `waits` may be 0. */
static inline void braid_conn_schedule(struct braid_conn *conn,
				       unsigned int waits)
{
	BRAID_ASSERT(conn->state != BRAID_CONN_CLOSED);
	if (!(conn->waits & BRAID_WAIT_RUN))
		braid_list_add(&conn->ep->worker->runnables,
			       &conn->runnable.entry);
	conn->waits |= BRAID_WAIT_RUN | waits;
}

/* Has the unsignalled operations complete soon. */
static inline void braid_conn_reap(struct braid_conn *conn)
{
	if (braid_conn_is_open(conn) && conn->head)
		braid_conn_schedule(conn, BRAID_WAIT_FLUSH);
}

static inline bool braid_lane_is_active(const struct braid_lane *lane)
{
	return lane && lane->state == BRAID_LANE_ACTIVE;
}

/* Whether the ordered lane is lost, and has not been replaced yet. */
static inline bool braid_conn_is_draining(const struct braid_conn *conn)
{
	return conn->state == BRAID_CONN_SUSPENDED &&
	       !braid_lane_is_active(conn->ordered);
}

/* The packets of a request that is not empty. */
static BRAID_INLINE uint32_t
braid_lane_packets_of(const struct braid_lane *lane, uint32_t len)
{
	return ((len - 1) >> lane->mtu_shift) + 1;
}

static inline uint32_t braid_lane_packets(const struct braid_lane *lane,
					  size_t len)
{
	return len ? braid_lane_packets_of(lane, (uint32_t)len) : 1;
}

static inline unsigned int braid_conn_active_lanes(
	const struct braid_conn *conn)
{
	unsigned int count = 1;

	for (unsigned int i = 1; i < conn->width; i++)
		count += braid_lane_is_active(conn->lanes[i]);
	return count;
}

/* The operations' own requests on a lane: all so far, and those not reaped. */
static inline uint64_t braid_lane_ops_posted(const struct braid_lane *lane)
{
	return lane->posted - lane->ctrls_posted;
}

static inline int64_t braid_lane_ops_outstanding(const struct braid_lane *lane)
{
	return (int64_t)(lane->posted - lane->reaped - lane->ctrls);
}

/* A READ that lags completes after requests that were posted later. */
static inline void braid_lane_reap(struct braid_lane *lane, uint64_t seq)
{
	if (seq > lane->reaped)
		lane->reaped = seq;
}

#endif
