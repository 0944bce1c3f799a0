/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posts chunks, and decides what a failed one means. */
#include "conn/chunk.h"

static struct braid_stock *stock_of(const struct braid_lane *lane,
				    const struct braid_chunk_kind *kind)
{
	return kind->receive ? &lane->conn->hub->ack_receives
			     : &lane->conn->hub->chunks;
}

struct braid_chunk *braid_chunk_get(struct braid_lane *lane,
				    const struct braid_chunk_kind *kind)
{
	struct braid_chunk *chunk;

	if (!kind->receive && !braid_lane_has_room(lane))
		return NULL;
	chunk = braid_stock_get(stock_of(lane, kind));
	if (!chunk) {
		braid_hub_hurry(lane->conn->hub);
		return NULL;
	}
	chunk->kind = kind;
	chunk->lane = lane;
	return chunk;
}

void braid_chunk_put(struct braid_chunk *chunk)
{
	braid_stock_put(stock_of(chunk->lane, chunk->kind), chunk);
}

/* A refusal fails the connection, whose halt then ends the chunk. */
static void enlist(struct braid_chunk *chunk, int ret)
{
	struct braid_lane *lane = chunk->lane;

	braid_list_add(ret ? &lane->refused : &lane->busy, &chunk->entry);
	if (ret) {
		lane->usable = false;
		braid_conn_refused(lane->conn, NULL, ret);
	} else if (chunk->kind->receive) {
		lane->receives++;
	} else {
		chunk->seq = ++lane->posted;
		lane->aside++;
		lane->chunks++;
	}
}

void braid_chunk_post(struct braid_chunk *chunk, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	wr->wr_id = (uintptr_t)&chunk->wr;
	wr->send_flags |= IBV_SEND_SIGNALED;
	enlist(chunk, ibv_post_send(chunk->lane->qp, wr, &bad));
}

void braid_chunk_post_uncounted(struct braid_chunk *chunk,
				struct ibv_send_wr *wr)
{
	braid_chunk_post(chunk, wr);
	chunk->lane->probes += !chunk->lane->conn->failed;
}

void braid_chunk_receive(struct braid_chunk *chunk)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = (uintptr_t)&chunk->wr };

	enlist(chunk, ibv_post_recv(chunk->lane->qp, &wr, &bad));
}

/* Not an empty READ, which a device may answer without touching memory. */
void braid_chunk_flush(struct braid_chunk *chunk)
{
	const struct braid_conn *conn = chunk->lane->conn;
	struct ibv_sge sink = { (uintptr_t)&conn->hub->sink,
				sizeof(conn->hub->sink),
				conn->hub->sink_mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sink,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = { conn->greeting.addr, conn->greeting.key },
	};

	braid_chunk_post_uncounted(chunk, &wr);
}

static bool barrier_done(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	struct braid_conn *conn = chunk->lane->conn;

	if (braid_wc_ok(wc))
		conn->settled = chunk->seq;
	else if (wc && wc->status != IBV_WC_WR_FLUSH_ERR)
		conn->barrier_status = wc->status;
	return false;
}

static const struct braid_chunk_kind barrier = { false, barrier_done };

void braid_conn_settle(struct braid_conn *conn)
{
	struct braid_chunk *chunk;

	conn->settle_due &= braid_plain_posted(conn) != conn->barrier_plain;
	conn->probe_due &= conn->settled >= conn->barrier_seq;
	if (!conn->settle_due && !conn->probe_due)
		return;
	chunk = braid_chunk_get(&conn->first, &barrier);
	if (!chunk) {
		conn->slow = true;
		return;
	}
	braid_chunk_flush(chunk);
	conn->settle_due = conn->probe_due = false;
	conn->barrier_plain = braid_plain_posted(conn);
	conn->barrier_seq = conn->first.posted;
}

bool braid_first_lane_is_clear(struct braid_conn *conn)
{
	if (!conn->ops->direct || conn->width == 1 ||
	    !braid_plain_outstanding(conn))
		return true;
	conn->settle_due = true;
	return false;
}

struct braid_lane *braid_idlest_side_lane(const struct braid_conn *conn)
{
	struct braid_lane *best = NULL;

	for (unsigned int i = 1; i < conn->width; i++)
		if (braid_lane_has_room(conn->lanes[i]) &&
		    (!best || conn->lanes[i]->chunks < best->chunks))
			best = conn->lanes[i];
	return best;
}

/* Only a silent path is worth another try: an access error would repeat. */
static void take_failure(struct braid_lane *lane, enum ibv_wc_status status)
{
	struct braid_conn *conn = lane->conn;

	lane->errors += status != IBV_WC_WR_FLUSH_ERR;
	if (!lane->index ||
	    (status != IBV_WC_WR_FLUSH_ERR && status != IBV_WC_RETRY_EXC_ERR)) {
		braid_conn_fail_wc(conn, status, false);
		return;
	}
	conn->usable -= lane->usable;
	lane->usable = false;
	lane->failed = true;
}

void braid_chunk_done(struct braid_wr *wr, const struct ibv_wc *wc)
{
	struct braid_chunk *chunk = container_of(wr, struct braid_chunk, wr);
	struct braid_lane *lane = chunk->lane;
	struct braid_conn *conn = lane->conn;

	braid_list_del(&chunk->entry);
	if (chunk->kind->receive) {
		lane->receives--;
	} else {
		lane->chunks--;
		lane->reaped = chunk->seq;
	}
	if (wc->status)
		take_failure(lane, wc->status);
	if (!lane->usable)
		braid_task_post(conn->ep->domain, &conn->task);
	if (!chunk->kind->done(chunk, wc))
		braid_chunk_put(chunk);
	braid_conn_pump(conn);
}

void braid_chunks_drop(struct braid_lane *lane)
{
	struct braid_list *lists[] = { &lane->busy, &lane->refused,
				       &lane->lost };

	for (size_t i = 0; i < count_of(lists); i++) {
		while (!braid_list_empty(lists[i])) {
			struct braid_chunk *chunk =
				container_of(braid_list_pop(lists[i]),
					     struct braid_chunk, entry);

			if (lists[i] == &lane->lost ||
			    !chunk->kind->done(chunk, NULL))
				braid_chunk_put(chunk);
		}
	}
}
