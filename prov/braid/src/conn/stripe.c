/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Bulk transfers.  Each lane holds a few stripes and gets the next when one
 * completes, so a slow lane carries less and does not set the pace.  A write is
 * done when a READ has followed it on every lane that it used.
 */
#include "conn/chunk.h"
#include "util/params.h"

#define STRIPES_IN_FLIGHT 3 /* on one lane */
#define STRIPES_PER_LANE 8 /* of one transfer, within the next two limits */
#define SMALLEST_STRIPE (32 << 10)
#define LARGEST_STRIPE (1 << 20)

static struct braid_bulk *bulk_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_bulk, entry);
}

static void finish_if_done(struct braid_bulk *bulk)
{
	if (bulk->dealt < bulk->len || bulk->pending || bulk->dirty)
		return;
	braid_list_del(&bulk->entry);
	bulk->done(bulk, NULL);
}

/* What failed with its lane stays pending until the lane is fenced. */
static bool flush_done(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	struct braid_bulk *bulk = chunk->bulk;

	if (braid_wc_ok(wc)) {
		bulk->pending--;
		finish_if_done(bulk);
		return false;
	}
	if (wc && !chunk->lane->failed && bulk->status == IBV_WC_SUCCESS &&
	    wc->status != IBV_WC_WR_FLUSH_ERR)
		bulk->status = wc->status;
	braid_list_add(&chunk->lane->lost, &chunk->entry);
	return true;
}

static bool stripe_done(struct braid_chunk *chunk, const struct ibv_wc *wc)
{
	chunk->lane->stripes--;
	return flush_done(chunk, wc);
}

static const struct braid_chunk_kind stripe = { false, stripe_done };
static const struct braid_chunk_kind flush = { false, flush_done };

/* The rest of the piece that holds `offset`. */
static struct braid_piece piece_at(const struct braid_span *span, size_t offset)
{
	const struct braid_piece *piece = span->pieces;

	for (; offset >= piece->len; piece++)
		offset -= piece->len;
	return (struct braid_piece){ piece->addr + offset, piece->len - offset,
				     piece->key };
}

static void post_stripe(struct braid_chunk *chunk)
{
	struct braid_bulk *bulk = chunk->bulk;
	struct braid_piece local = piece_at(&bulk->local, chunk->offset);
	struct braid_piece remote = piece_at(&bulk->remote, chunk->offset);
	struct ibv_sge sge = { local.addr, (uint32_t)chunk->len, local.key };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = bulk->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.wr.rdma = { remote.addr, remote.key },
	};

	chunk->lane->stripes++;
	chunk->lane->bytes += chunk->len;
	bulk->dirty |= (uint32_t)bulk->write << chunk->lane->index;
	braid_chunk_post(chunk, &wr);
}

static size_t stripe_size(const struct braid_conn *conn, size_t len)
{
	size_t share = (len + conn->usable - 1) / conn->usable;

	if (conn->usable == 1 || len < braid_params.stripe_min)
		return LARGEST_STRIPE;
	return braid_min(braid_max(share / STRIPES_PER_LANE,
				   braid_min(share, SMALLEST_STRIPE)),
			 LARGEST_STRIPE);
}

static bool has_stripes(const struct braid_bulk *bulk)
{
	return bulk->dealt < bulk->len || !braid_list_empty(&bulk->redo);
}

static bool deal_one(struct braid_bulk *bulk, struct braid_lane *lane)
{
	struct braid_chunk *chunk;

	if (!braid_list_empty(&bulk->redo)) {
		chunk = container_of(braid_list_pop(&bulk->redo),
				     struct braid_chunk, entry);
		chunk->lane = lane;
	} else {
		size_t len = braid_min(stripe_size(lane->conn, bulk->len),
				       bulk->len - bulk->dealt);

		chunk = braid_chunk_get(lane, &stripe);
		if (!chunk)
			return false;
		len = braid_min(len, piece_at(&bulk->local, bulk->dealt).len);
		chunk->len = braid_min(
			len, piece_at(&bulk->remote, bulk->dealt).len);
		chunk->offset = bulk->dealt;
		chunk->bulk = bulk;
		bulk->dealt += chunk->len;
		bulk->pending++;
	}
	post_stripe(chunk);
	return true;
}

static struct braid_lane *choose_lane(struct braid_conn *conn)
{
	struct braid_lane *best = NULL;

	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		if (braid_lane_has_room(lane) &&
		    lane->stripes <
			    (best ? best->stripes : STRIPES_IN_FLIGHT) &&
		    (i || braid_first_lane_is_clear(conn)))
			best = lane;
	}
	return best;
}

static void flush_dirty_lanes(struct braid_conn *conn, struct braid_bulk *bulk)
{
	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_chunk *chunk =
			bulk->dirty >> i & 1
				? braid_chunk_get(conn->lanes[i], &flush)
				: NULL;

		if (!chunk)
			continue;
		chunk->bulk = bulk;
		bulk->dirty &= ~(1U << i);
		bulk->pending++;
		braid_chunk_flush(chunk);
	}
}

void braid_bulk_deal(struct braid_conn *conn)
{
	bool room = true;

	braid_list_for_each(pos, &conn->bulks) {
		struct braid_bulk *bulk = bulk_of(pos);

		while (room && has_stripes(bulk)) {
			struct braid_lane *lane = choose_lane(conn);

			room = lane && deal_one(bulk, lane);
		}
		if (bulk->dirty && !has_stripes(bulk))
			flush_dirty_lanes(conn, bulk);
	}
}

void braid_bulk_start(struct braid_conn *conn, struct braid_bulk *bulk)
{
	bulk->dealt = bulk->pending = bulk->dirty = 0;
	bulk->status = IBV_WC_SUCCESS;
	braid_list_init(&bulk->redo);
	braid_list_add(&conn->bulks, &bulk->entry);
	finish_if_done(bulk);
}

void braid_conn_pull(struct braid_conn *conn, struct braid_bulk *bulk)
{
	bulk->write = false;
	braid_bulk_start(conn, bulk);
	braid_conn_pump(conn);
}

/*
 * What the peer's QP acknowledged before it stopped is in place, so those
 * stripes need no READ.  The caller holds the control lock: nothing completes
 * here, and a transfer that has nothing left to post gets a flush on lane 0.
 */
void braid_bulk_recover(struct braid_lane *lane)
{
	struct braid_conn *conn = lane->conn;

	while (!braid_list_empty(&lane->lost)) {
		struct braid_chunk *chunk = container_of(
			braid_list_pop(&lane->lost), struct braid_chunk, entry);

		chunk->lane = &conn->first;
		if (chunk->kind == &stripe) {
			braid_list_add(&chunk->bulk->redo, &chunk->entry);
			continue;
		}
		chunk->bulk->pending--;
		chunk->bulk->dirty |= 1;
		braid_chunk_put(chunk);
	}
	braid_list_for_each(pos, &conn->bulks)
		if (bulk_of(pos)->dirty >> lane->index & 1)
			bulk_of(pos)->dirty =
				(bulk_of(pos)->dirty & ~(1U << lane->index)) |
				1;
}

void braid_bulk_cancel_all(struct braid_conn *conn)
{
	while (!braid_list_empty(&conn->bulks)) {
		struct braid_bulk *bulk = bulk_of(braid_list_pop(&conn->bulks));
		struct braid_error error;

		while (!braid_list_empty(&bulk->redo))
			braid_chunk_put(
				container_of(braid_list_pop(&bulk->redo),
					     struct braid_chunk, entry));
		braid_conn_work_error(conn, bulk->status, false, &error);
		bulk->done(bulk, &error);
	}
}
