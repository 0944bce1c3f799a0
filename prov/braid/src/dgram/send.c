/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sending datagrams.  Each is signalled, so a close knows when all left. */
#include "dgram/dgram.h"

static void finish(struct braid_dgram_send *send,
		   const struct braid_error *error)
{
	struct braid_dgram_ep *dgram = send->dgram;

	braid_bufpool_put(&dgram->sends, send);
	braid_ep_sent(&dgram->ep, send->context, send->flags, error);
}

/* Our own buffers cannot be at fault, so the QP is not worth reviving. */
static BRAID_NOINLINE void send_failed(struct braid_dgram_send *send,
				       enum ibv_wc_status status)
{
	struct braid_dgram_ep *dgram = send->dgram;
	struct braid_error error;

	dgram->errors += status != IBV_WC_WR_FLUSH_ERR;
	braid_wc_error(&error, dgram->ep.local.device.name, status, false);
	braid_task_post(dgram->ep.worker, &dgram->stop);
	finish(send, &error);
}

static void send_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_dgram_send *send =
		container_of(wr, struct braid_dgram_send, wr);
	struct braid_dgram_ep *dgram = send->dgram;

	dgram->reaped++;
	if (braid_unlikely(wc->status != IBV_WC_SUCCESS)) {
		send_failed(send, wc->status);
		return;
	}
	braid_bufpool_put(&dgram->sends, send);
	braid_ep_sent_fast(&dgram->ep, send->context, send->flags);
}

static void init_send(struct braid_bufpool *bufpool, void *object,
		      uint32_t lkey)
{
	struct braid_dgram_send *send = object;

	send->wr.done = send_done;
	send->dgram = container_of(bufpool, struct braid_dgram_ep, sends);
	send->lkey = lkey;
}

static const struct braid_bufpool_kind send_kind = { "datagram sends", 16,
						     BRAID_BUDGET_RECEIVE, true,
						     init_send };

void braid_dgram_sends_init(struct braid_dgram_ep *dgram, size_t depth)
{
	braid_bufpool_init(&dgram->sends, &send_kind, dgram->ep.worker,
			   sizeof(struct braid_dgram_send), depth);
	dgram->wr = (struct ibv_send_wr){
		.sg_list = &dgram->sge,
		.wr.ud.remote_qkey = RDMA_UDP_QKEY,
	};
}

void braid_dgram_refused(struct braid_dgram_send *send, int code)
{
	struct braid_error error;

	send->dgram->posted--;
	braid_error_format(&error, code, "%s refused a send: %s",
			   send->dgram->ep.local.device.name,
			   fi_strerror(-braid_negate(code)));
	braid_warn("%s", error.data);
	finish(send, &error);
}

void braid_dgram_dispatch(struct braid_dgram_send *send,
			  struct braid_dgram_dest *dest,
			  const struct braid_error *error)
{
	struct braid_dgram_ep *dgram = send->dgram;
	struct braid_error own;

	if (!error && !dest->ah && braid_dgram_dest_reach(dgram, dest, &own)) {
		braid_warn("%s", own.data);
		error = &own;
	}
	if (error)
		finish(send, error);
	else
		braid_dgram_post(dgram, send, dest, send->data, send->len,
				 send->flags);
}
