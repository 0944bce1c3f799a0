/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A control request is any request that is not an operation's own.  Chunks are
 * signalled, and have queue slots and CQ entries that operations cannot take.
 */
#ifndef BRAID_TRANSPORT_CTRL_H
#define BRAID_TRANSPORT_CTRL_H

#include "transport/internal.h"

struct braid_ctrl;

struct braid_ctrl_kind {
	bool receive;

	/*
	 * Returns whether the control request is still in use.  After a failure
	 * the lane or the connection has been failed already; `wc` is NULL if
	 * it never came.
	 */
	bool (*done)(struct braid_ctrl *ctrl, const struct ibv_wc *wc);
};

struct braid_ctrl {
	struct braid_list entry;
	struct braid_wr wr;
	const struct braid_ctrl_kind *kind;
	struct braid_lane *lane;
	uint64_t seq;
	uint32_t lkey; /* of `word` */
	uint64_t word;
	struct braid_striped *striped;
	size_t offset, len;
};

static inline bool braid_wc_ok(const struct ibv_wc *wc)
{
	return wc && wc->status == IBV_WC_SUCCESS;
}

/* One slot stays free for the marker that drains the queue. */
static inline bool braid_lane_has_room(const struct braid_lane *lane)
{
	return lane && lane->usable && lane->ctrls < BRAID_LANE_SLACK - 1;
}

/* NULL if the lane is full or the buffer pool empty; a pump follows either way.
 */
struct braid_ctrl *braid_ctrl_get(struct braid_lane *lane,
				  const struct braid_ctrl_kind *kind);
void braid_ctrl_put(struct braid_ctrl *ctrl);

/* Both of these end in the kind's done(), even if the device refuses. */
void braid_ctrl_post(struct braid_ctrl *ctrl, struct ibv_send_wr *wr);
void braid_ctrl_receive(struct braid_ctrl *ctrl);

/* braid_chunk_post(), for a request that the statistics leave out. */
void braid_ctrl_post_uncounted(struct braid_ctrl *ctrl, struct ibv_send_wr *wr);

/* A READ of the peer's word, which returns once all before it is placed. */
void braid_ctrl_flush(struct braid_ctrl *ctrl);

/* Posts such a flush on lane 0, if one is due. */
void braid_conn_settle(struct braid_conn *conn);

/*
 * A send on lane 0 may be waiting for a receive that the peer posts only once a
 * transfer is done, so no part of one may go behind it.  A pump follows false.
 */
bool braid_first_lane_is_clear(struct braid_conn *conn);

/* The side lane with the least work that has room; NULL if none has. */
struct braid_lane *braid_idlest_side_lane(const struct braid_conn *conn);

void braid_ctrl_done(struct braid_wr *wr, const struct ibv_wc *wc);

/* Ends the control requests of a lane whose QP has been destroyed. */
void braid_ctrls_drop(struct braid_lane *lane);

#endif
