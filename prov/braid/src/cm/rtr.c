/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends iWARP's first message on a lane, and waits for it. */
#include "cm/rtr.h"

#include <stdlib.h>

#include "mem/cache.h"

#define LONGEST_PAUSE_MS 16

struct braid_rtr {
	struct braid_rtr_words words;
	struct ibv_mr *mr;
	struct braid_conn *conn;
	struct braid_timer timer; /* a WRITE wakes nobody */
	size_t pause_ms;
};

static bool has_come(const struct braid_lane *lane)
{
	return __atomic_load_n(&lane->conn->rtr->words.lanes[lane->index],
			       __ATOMIC_ACQUIRE);
}

static void look_again(struct braid_timer *timer)
{
	struct braid_rtr *rtr = container_of(timer, struct braid_rtr, timer);
	struct braid_conn *conn = rtr->conn;

	rtr->pause_ms = braid_min(rtr->pause_ms + 1, LONGEST_PAUSE_MS);
	for (unsigned int i = 0; i < conn->lane_count; i++) {
		struct braid_lane *lane = conn->current[i];

		if (!lane || lane->state != BRAID_LANE_AWAITING_RTR)
			continue;
		if (!has_come(lane)) {
			braid_timer_start(timer, rtr->pause_ms);
			continue;
		}
		lane->state = BRAID_LANE_UP;
		braid_conn_lane_up(lane, NULL);
	}
}

int braid_rtr_open(struct braid_conn *conn, struct braid_cm_data *cm_data,
		   struct braid_error *error)
{
	struct braid_domain *domain = conn->ep->domain;
	struct braid_rtr *rtr = calloc(1, sizeof(*rtr));

	if (!rtr)
		return braid_error_set(error, FI_ENOMEM,
				       "no memory for a connection");
	rtr->mr = braid_cache_register(
		&domain->device, &rtr->words, sizeof(rtr->words),
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			IBV_ACCESS_REMOTE_READ);
	if (!rtr->mr) {
		int ret = braid_device_error(error, domain->device.id.name,
					     "a connection's registration");

		free(rtr);
		return ret;
	}
	rtr->conn = conn;
	braid_timer_init(&rtr->timer, look_again);
	conn->rtr = rtr;
	cm_data->features |= BRAID_FEATURE_RTR;
	cm_data->addr = (uintptr_t)&rtr->words;
	cm_data->key = rtr->mr->rkey;
	return 0;
}

void braid_rtr_close(struct braid_conn *conn)
{
	if (conn->rtr)
		ibv_dereg_mr(conn->rtr->mr);
	free(conn->rtr);
	conn->rtr = NULL;
}

void braid_rtr_expect(struct braid_lane *lane)
{
	if (lane->conn->rtr)
		lane->conn->rtr->words.lanes[lane->index] = 0;
}

/* A caller without the feature sends a READ, of which this end sees nothing. */
bool braid_rtr_await(struct braid_lane *lane)
{
	struct braid_rtr *rtr = lane->conn->rtr;

	if (!rtr || !(lane->conn->greeting.features & BRAID_FEATURE_RTR) ||
	    has_come(lane))
		return false;
	lane->state = BRAID_LANE_AWAITING_RTR;
	rtr->pause_ms = 1;
	braid_timer_start(&rtr->timer, rtr->pause_ms);
	return true;
}

void braid_rtr_stop(struct braid_conn *conn)
{
	if (conn->rtr)
		braid_timer_stop(&conn->rtr->timer);
}

static bool rtr_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	return false;
}

static const struct braid_ctrl_kind rtr_kind = { false, rtr_done };

static void post(struct braid_ctrl *ctrl)
{
	struct braid_lane *lane = ctrl->lane;
	const struct braid_cm_data *peer = &lane->conn->greeting;
	struct ibv_sge sge = { (uintptr_t)&ctrl->word, sizeof(ctrl->word),
			       ctrl->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { peer->addr +
				     offsetof(struct braid_rtr_words, lanes) +
				     lane->index * sizeof(uint64_t),
			     peer->key },
	};

	lane->rtr_due = false;
	ctrl->word = htole64(1);
	if (peer->features & BRAID_FEATURE_RTR)
		braid_ctrl_post_uncounted(ctrl, &wr);
	else
		braid_ctrl_flush(ctrl);
}

void braid_rtr_send(struct braid_conn *conn)
{
	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];
		struct braid_ctrl *ctrl =
			lane && lane->rtr_due ? braid_ctrl_get(lane, &rtr_kind)
					      : NULL;

		if (ctrl)
			post(ctrl);
	}
}
