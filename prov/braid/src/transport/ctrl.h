/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A control request is any that is not an operation's own: a stripe, a flush,
 * an RTS or an acknowledgement.  Each is signalled, and has a slot in its lane
 * and an entry of the CQ that operations cannot take.
 *
 * A *flush* is a READ of a word that the peer's provider owns.  Its completion
 * proves that all before it on that lane is in the peer's memory.
 */
#ifndef BRAID_TRANSPORT_CTRL_H
#define BRAID_TRANSPORT_CTRL_H

#include "transport/conn.h"

struct braid_ctrl;

struct braid_ctrl_kind {
	bool receive;
	/*
	 * Returns whether the request is still in use; may be NULL.  If it has
	 * failed, its lane or the connection has been failed already.
	 */
	bool (*done)(struct braid_ctrl *ctrl, const struct ibv_wc *wc);
};

struct braid_ctrl {
	struct braid_list entry;
	struct braid_wr wr;
	const struct braid_ctrl_kind *kind;
	struct braid_conn *conn;
	struct braid_lane *lane; /* stale while it waits to be posted again */
	uint64_t seq, psn;
	union {
		uint64_t word; /* for the bytes of a short request */
		struct braid_bucket bucket; /* for those of a look-up */
	};
	uint32_t lkey; /* of those */
	bool busy; /* it is in its lane's list */
	uint64_t key; /* that it looks up */

	/* For a stripe. */
	struct braid_striped *striped; /* NULL otherwise */
	size_t offset, len;
	uint8_t strikes; /* for braid_lane_blame() */
};

/* One slot stays free for the marker that drains the queue. */
static inline bool braid_lane_has_room(const struct braid_lane *lane)
{
	return braid_lane_is_active(lane) && braid_conn_is_open(lane->conn) &&
	       lane->ctrls < BRAID_CTRL_DEPTH - 1;
}

/* NULL if the lane is full or the pool empty; the connection runs again. */
struct braid_ctrl *braid_ctrl_get(struct braid_lane *lane,
				  const struct braid_ctrl_kind *kind);
void braid_ctrl_put(struct braid_ctrl *ctrl);

/*
 * These end in the kind's done(), unless the device refuses: that fails the
 * connection, and frees the request.  The first returns whether it was posted.
 */
bool braid_ctrl_post(struct braid_ctrl *ctrl, struct ibv_send_wr *wr);
void braid_ctrl_post_receive(struct braid_ctrl *ctrl);
void braid_ctrl_post_flush(struct braid_ctrl *ctrl);

/* Posts a WRITE of registered bytes to the words in the peer's CM data. */
bool braid_ctrl_post_write(struct braid_ctrl *ctrl, struct ibv_sge from,
			   size_t offset);
/* The same, for one little-endian word. */
bool braid_ctrl_post_word(struct braid_ctrl *ctrl, uint64_t value,
			  size_t offset);

/* Posts a READ from those words into the request's own. */
bool braid_ctrl_post_read(struct braid_ctrl *ctrl, size_t len, size_t offset);

/* Posts the request that ends a stopped lane's draining, if it can yet. */
void braid_ctrl_post_marker(struct braid_lane *lane);

/* Points a READ at the word that flushes read. */
void braid_ctrl_describe_flush(const struct braid_conn *conn,
			       struct ibv_send_wr *wr);

/* These two post what is due: the ordered lane's flush, and iWARP's RTRs. */
void braid_ctrl_send_flush(struct braid_conn *conn);
void braid_ctrl_send_rtr(struct braid_conn *conn);

/*
 * Whether a part of a transfer may go on the ordered lane.  A send there may be
 * waiting for a receive that the peer posts only once the transfer is done.  If
 * this returns false, a flush becomes due, and its completion retries.
 */
bool braid_ordered_lane_is_clear(struct braid_conn *conn);

void braid_ctrl_done(struct braid_wr *wr, const struct ibv_wc *wc);

/* Ends the requests of a lane whose QP is destroyed, as a flush error would. */
void braid_ctrl_flush_all(struct braid_lane *lane);

#endif
