/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A worker's type 1 memory windows, and the QP that binds them. */
#include "msg/window.h"

#include "device/qp.h"

#define MOST_WINDOWS 256

static void give_up(struct braid_windows *windows, const char *reason)
{
	if (!windows->unusable)
		braid_warn(
			"only the largest sends on %s will be striped, as memory windows have failed: %s",
			windows->bufpool.worker->device->id.name, reason);
	windows->unusable = true;
}

static void destroy_key(struct braid_window *window)
{
	if (window->mw)
		ibv_dealloc_mw(window->mw);
	window->mw = NULL;
}

static void request_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_window *window = container_of(wr, struct braid_window, wr);

	window->busy = false;
	if (wc->status != IBV_WC_SUCCESS) {
		give_up(window->windows, ibv_wc_status_str(wc->status));
		destroy_key(window);
	}
	if (window->conn)
		braid_conn_schedule(window->conn, 0);
	else
		braid_bufpool_put(&window->windows->bufpool, window);
}

static void init_window(struct braid_bufpool *bufpool, void *object,
			uint32_t lkey)
{
	struct braid_window *window = object;

	window->wr.done = request_done;
	window->windows = container_of(bufpool, struct braid_windows, bufpool);
}

static const struct braid_bufpool_kind window_kind = { "memory windows", 8,
						       BRAID_BUDGET_RECEIVE,
						       false, init_window };

/* Whatever goes wrong with the QP shows in its completions too. */
static void ignore_event(struct braid_observer *observer,
			 const struct ibv_async_event *event)
{
}

int braid_windows_get(struct braid_worker *worker)
{
	size_t most =
		braid_min(MOST_WINDOWS, (size_t)worker->device->attr.max_qp_wr);
	struct braid_windows *windows = worker->windows;

	if (windows) {
		windows->users++;
		return 0;
	}
	windows = worker->windows = calloc(1, sizeof(*windows));
	if (!windows)
		return braid_refuse(FI_ENOMEM, "no memory for connections");
	windows->users = 1;

	braid_bufpool_init(&windows->bufpool, &window_kind, worker,
			   sizeof(struct braid_window),
			   most - most % window_kind.per_slab);
	windows->observer.notify = ignore_event;
	return 0;
}

void braid_windows_put(struct braid_worker *worker)
{
	struct braid_windows *windows = worker->windows;

	if (--windows->users)
		return;
	if (windows->qp) {
		braid_control_lock();
		ibv_destroy_qp(windows->qp);
		braid_control_unlock();
		braid_worker_drain(windows->bufpool.worker);
	}
	while (windows->bufpool.pool.free)
		destroy_key(braid_pool_pop(&windows->bufpool.pool));
	braid_bufpool_fini(&windows->bufpool);
	free(windows);
	worker->windows = NULL;
}

/* A QP takes requests only when ready to send, so it copies a lane's route. */
static int start_qp(struct braid_windows *windows,
		    const struct braid_cm_lane *lane, struct braid_error *error)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT,
		  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
				       IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct braid_worker *worker = windows->bufpool.worker;
	struct ibv_qp_init_attr init = {
		.qp_context = &windows->observer,
		.send_cq = worker->hw_cq,
		.recv_cq = worker->hw_cq,
		.qp_type = IBV_QPT_RC,
		.cap = { (uint32_t)windows->bufpool.limit, 1, 1, 1, 0 },
	};
	struct ibv_qp_attr attr = { .path_mtu = IBV_MTU_256 };

	braid_control_lock();
	attr.ah_attr = lane->route.ah;
	attr.pkey_index = lane->route.pkey_index;
	braid_control_unlock();
	attr.port_num = attr.ah_attr.port_num;

	windows->qp = braid_qp_create(worker->device, &init, error);
	if (!windows->qp)
		return -error->code;
	attr.dest_qp_num = windows->qp->qp_num;
	for (size_t i = 0; i < count_of(steps); i++) {
		attr.qp_state = steps[i].state;
		if (braid_qp_modify(worker->device, windows->qp, &attr,
				    IBV_QP_STATE | steps[i].mask, error))
			return -error->code;
	}
	return 0;
}

static bool post(struct braid_window *window, uint64_t addr, uint64_t len,
		 unsigned int access)
{
	struct ibv_mw_bind bind = { (uintptr_t)&window->wr,
				    IBV_SEND_SIGNALED,
				    { window->mr, addr, len, access } };
	int ret = window->windows->unusable
			  ? EIO
			  : ibv_bind_mw(window->windows->qp, window->mw, &bind);

	window->busy = !ret;
	if (ret) {
		give_up(window->windows, fi_strerror(-braid_negate(ret)));
		destroy_key(window);
	}
	return !ret;
}

struct braid_window *braid_window_open(struct braid_conn *conn,
				       struct ibv_mr *mr,
				       const struct braid_piece *piece)
{
	struct braid_windows *windows = conn->ep->worker->windows;
	struct braid_window *window;
	struct braid_error error;

	if (windows->unusable || !braid_within(piece->addr, piece->len,
					       (uintptr_t)mr->addr, mr->length))
		return NULL;
	if (!windows->qp && start_qp(windows, &conn->ordered->cm, &error)) {
		give_up(windows, error.data);
		return NULL;
	}
	window = braid_bufpool_get(&windows->bufpool);
	if (!window)
		return NULL;
	window->mr = mr;
	window->conn = conn;
	if (!window->mw)
		window->mw = ibv_alloc_mw(mr->pd, IBV_MW_TYPE_1);
	if (!window->mw)
		give_up(windows, fi_strerror(errno));
	else if (post(window, piece->addr, piece->len, IBV_ACCESS_REMOTE_READ))
		return window;
	braid_bufpool_put(&windows->bufpool, window);
	return NULL;
}

void braid_window_revoke(struct braid_window *window)
{
	if (window->mw)
		post(window, 0, 0, 0);
}

void braid_window_put(struct braid_window *window, bool revoke)
{
	if (revoke)
		destroy_key(window);
	window->conn = NULL;
	if (!window->busy)
		braid_bufpool_put(&window->windows->bufpool, window);
}
