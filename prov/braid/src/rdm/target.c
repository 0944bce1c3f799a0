/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The target's side of software RMA and atomics.  Every access is checked. */
#include "rdm/ack.h"
#include "rdm/apply.h"
#include "rdm/arith.h"
#include "rdm/transfer.h"
#include "util/iov.h"

static struct braid_mr *resolve(struct braid_rdm_conn *conn,
				const struct braid_packet *packet,
				uint64_t access, char **buf)
{
	struct braid_mr *mr =
		braid_mr_resolve(&conn->rdm->ep.domain->regions, packet->key,
				 packet->addr, packet->len, access, buf);

	if (!mr)
		braid_packet_answer(conn, packet, BRAID_REPLY_DENIED);
	return mr;
}

static struct fi_cq_tagged_entry describe(const struct braid_packet *packet,
					  uint64_t flags)
{
	return (struct fi_cq_tagged_entry){
		.flags = flags | (packet->flags & BRAID_PACKET_CQ_DATA
					  ? FI_REMOTE_CQ_DATA
					  : 0),
		.len = packet->len,
		.data = packet->data,
	};
}

/*
 * `mr` is NULL for a write with the device's key.  An atomic that fetches is a
 * read for the endpoint's counters, and may be a write for the region's.
 */
static void report(struct braid_rdm_conn *conn, struct braid_mr *mr,
		   struct fi_cq_tagged_entry entry)
{
	struct braid_ep *ep = &conn->rdm->ep;

	/* Another thread may be watching a counter, or the memory. */
	atomic_thread_fence(memory_order_release);
	if (entry.flags & FI_REMOTE_CQ_DATA &&
	    !braid_ep_remote_data(ep, entry,
				  braid_peer_reported_source(conn->peer)))
		braid_rdm_conn_out_of_memory(conn);
	braid_cntr_count(ep->worker,
			 ep->cntrs[entry.flags & FI_REMOTE_READ
					   ? BRAID_COUNT_REMOTE_READ
					   : BRAID_COUNT_REMOTE_WRITE],
			 1, false);
	if (mr && entry.flags & FI_REMOTE_WRITE)
		braid_cntr_count(ep->worker, mr->cntr, 1, false);
}

static void served(struct braid_transfer *transfer,
		   const struct braid_error *error)
{
	if (!error)
		report(transfer->conn, transfer->hold.mr, transfer->result);
}

/* Only the end of the connection stops a READ that the device is serving. */
static void revoke_access(struct braid_mr_hold *hold)
{
	struct braid_conn *conn =
		&container_of(hold, struct braid_transfer, hold)->conn->base;
	struct braid_error error;

	braid_error_format(&error, FI_EACCES,
			   "a region was closed while the peer was using it");
	braid_conn_set_failed(conn, &error);
	braid_conn_purge(conn);
}

static struct braid_buffers buffer_at(const struct braid_mr *mr, char *buf,
				      size_t len)
{
	return (struct braid_buffers){ 1, len, { { buf, len } }, { mr } };
}

static struct braid_transfer *serve(struct braid_rdm_conn *conn,
				    const struct braid_packet *packet,
				    struct braid_mr *mr, char *buf,
				    uint64_t access)
{
	struct braid_transfer *transfer = braid_transfer_new(conn, served);

	if (!transfer) {
		braid_rdm_conn_out_of_memory(conn);
		return NULL;
	}
	transfer->buffers = buffer_at(mr, buf, packet->len);
	transfer->len = packet->len;
	transfer->on_device = mr->on_device;
	transfer->result = describe(packet, FI_RMA | access);
	transfer->hold.revoke = revoke_access;
	braid_mr_hold(&transfer->hold, &conn->rdm->ep.domain->regions, mr);
	return transfer;
}

/* These three end the connection if they fail. */
static BRAID_NOINLINE bool write_device(struct braid_rdm_conn *conn,
					const struct braid_packet *packet,
					const struct braid_mr *mr, char *buf)
{
	struct braid_buffers to = buffer_at(mr, buf, packet->len);
	struct braid_error error;

	if (!braid_hmem_scatter(&conn->rdm->ep, &to, 0, packet->payload, to.len,
				&error))
		return true;
	braid_rdm_conn_abort(conn, error.code, error.data);
	return false;
}

static BRAID_NOINLINE bool reply_from_device(struct braid_rdm_conn *conn,
					     struct braid_packet reply,
					     const struct braid_mr *mr,
					     char *buf)
{
	struct braid_buffers from = buffer_at(mr, buf, reply.payload_len);
	char bytes[BRAID_EAGER_SIZE];
	struct braid_error error;

	if (braid_hmem_gather(&conn->rdm->ep, bytes, &from, 0, from.len,
			      &error)) {
		braid_rdm_conn_abort(conn, error.code, error.data);
		return false;
	}
	reply.payload = bytes;
	braid_packet_send(conn, &reply);
	return true;
}

static BRAID_NOINLINE bool flush_gpus(struct braid_rdm_conn *conn)
{
	struct braid_error error;

	if (!braid_hmem_flush_all(&conn->rdm->ep, &error))
		return true;
	braid_rdm_conn_abort(conn, error.code, error.data);
	return false;
}

void braid_target_write(struct braid_rdm_conn *conn,
			const struct braid_packet *packet)
{
	struct braid_transfer *transfer;
	char *buf;
	struct braid_mr *mr = resolve(conn, packet, FI_REMOTE_WRITE, &buf);

	if (!mr)
		return;
	if (!(packet->flags & BRAID_PACKET_RTS)) {
		if (!mr->on_device)
			braid_place(buf, packet->payload, packet->len);
		else if (!write_device(conn, packet, mr, buf))
			return;
		braid_packet_answer(conn, packet, BRAID_REPLY_OK);
		report(conn, mr, describe(packet, FI_RMA | FI_REMOTE_WRITE));
	} else if ((transfer = serve(conn, packet, mr, buf, FI_REMOTE_WRITE))) {
		braid_transfer_take(transfer, packet, packet->id);
	}
}

void braid_target_wrote(struct braid_rdm_conn *conn,
			const struct braid_packet *packet)
{
	const struct braid_regions *regions = &conn->rdm->ep.domain->regions;

	if (conn->rdm->ep.hmem && !flush_gpus(conn))
		return;
	report(conn, packet->code ? braid_mr_find(regions, packet->key) : NULL,
	       describe(packet, FI_RMA | FI_REMOTE_WRITE));
}

void braid_target_count(struct braid_rdm_conn *conn,
			const struct braid_packet *packet)
{
	struct braid_ep *ep = &conn->rdm->ep;
	struct braid_mr *mr = braid_mr_find(&ep->domain->regions, packet->key);

	braid_cntr_count(ep->worker, ep->cntrs[BRAID_COUNT_REMOTE_READ],
			 packet->reads + packet->data, false);
	braid_cntr_count(ep->worker, ep->cntrs[BRAID_COUNT_REMOTE_WRITE],
			 packet->len, false);
	braid_cntr_count(ep->worker, mr ? mr->cntr : NULL,
			 packet->len + packet->data, false);
	if (packet->id)
		braid_packet_send(conn, &(struct braid_packet){
						.type = BRAID_PACKET_HEARD,
						.id = packet->id });
}

void braid_target_read(struct braid_rdm_conn *conn,
		       const struct braid_packet *packet)
{
	struct braid_packet reply = { .type = BRAID_PACKET_REPLY,
				      .id = packet->id };
	struct braid_transfer *transfer;
	char *buf;
	struct braid_mr *mr = resolve(conn, packet, FI_REMOTE_READ, &buf);

	if (!mr)
		return;
	if (packet->len <= BRAID_EAGER_SIZE) {
		reply.payload = buf;
		reply.payload_len = packet->len;
		if (!mr->on_device)
			braid_packet_send(conn, &reply);
		else if (!reply_from_device(conn, reply, mr, buf))
			return;
		report(conn, mr, describe(packet, FI_RMA | FI_REMOTE_READ));
	} else if ((transfer = serve(conn, packet, mr, buf, FI_REMOTE_READ))) {
		reply.own_id = braid_transfer_name(transfer);
		braid_transfer_make_rts(transfer, &reply);
		braid_packet_send(conn, &reply);
	}
}

void braid_target_atomic(struct braid_rdm_conn *conn,
			 const struct braid_packet *packet)
{
	bool fetches = packet->flags & BRAID_PACKET_FETCH;
	uint64_t access =
		(fetches ? FI_REMOTE_READ : 0) |
		(packet->code != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
	char before[BRAID_ATOMIC_SIZE], *buf;
	struct braid_packet reply = { .type = BRAID_PACKET_REPLY,
				      .id = packet->id,
				      .payload = before,
				      .payload_len =
					      fetches ? packet->len : 0 };
	struct braid_mr *mr;

	if (!braid_arith_has(packet->datatype, packet->code)) {
		braid_packet_answer(conn, packet, BRAID_REPLY_UNSUPPORTED);
		return;
	}
	mr = resolve(conn, packet, access, &buf);
	if (!mr || !braid_apply_atomic(conn, packet, mr, buf, before))
		return;
	if (fetches)
		braid_packet_send(conn, &reply);
	else
		braid_packet_answer(conn, packet, BRAID_REPLY_OK);
	report(conn, mr, describe(packet, FI_ATOMIC | access));
}
