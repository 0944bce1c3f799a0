/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The call forms of RDM endpoints, for small messages in one buffer. */
#include "api/forms.h"
#include "rdm/rdm.h"

static BRAID_INLINE bool try_transmit(struct braid_ep *ep,
				      const struct braid_request *request)
{
	const struct braid_peer *peer =
		braid_peers_get(&ep->peers, request->peer);
	struct braid_rdm_conn *conn = peer ? peer->conn : NULL;
	struct braid_packet_header header = {
		.type = request->kind & FI_TAGGED ? BRAID_PACKET_TAGGED
						  : BRAID_PACKET_MESSAGE,
		.tag = htole64(request->tag)
	};
	uint32_t size = (uint32_t)(sizeof(header) + request->len);
	struct braid_op *op;

	if (!(request->kind & FI_SEND) || request->count != 1 ||
	    request->len > BRAID_OP_DATA - sizeof(header) || !conn ||
	    conn->paused || !braid_conn_ready(&conn->base))
		return false;
	if (request->flags & FI_REMOTE_CQ_DATA) {
		header.flags = BRAID_PACKET_CQ_DATA;
		header.data = htole64(request->data);
	}
	op = braid_conn_take(&conn->base, request);
	memcpy(op->data, &header, sizeof(header));
	braid_copy(op->data + sizeof(header), request->iov->iov_base,
		   request->len);
	if (BRAID_DEBUG)
		braid_packet_trace(conn, "sends", op->data, size);
	braid_conn_post(&conn->base, op, IBV_WR_SEND,
			(struct ibv_sge){ (uintptr_t)op->data, size, op->lkey },
			request->flags & (FI_COMPLETION | BRAID_COUNTED));
	return true;
}

static BRAID_INLINE bool try_receive(struct braid_ep *ep,
				     const struct braid_request *request)
{
	struct braid_rdm_ep *rdm = braid_rdm_of(ep);
	struct braid_matcher *matcher = request->kind & FI_TAGGED
						? &rdm->own.tagged
						: &rdm->own.untagged;
	struct braid_rdm_receive *receive;

	if (request->count != 1 || matcher->arrived.count ||
	    !rdm->own.receives.free)
		return false;
	receive = braid_pool_pop(&rdm->own.receives);
	receive->posted.tag = request->tag;
	receive->posted.ignore = request->ignore;
	receive->posted.source = request->peer | rdm->any_source;
	receive->context = request->context;
	receive->flags = request->flags;
	receive->buffers.count = 1;
	receive->buffers.len = request->len;
	receive->buffers.iov[0] = *request->iov;
	receive->buffers.descs[0] = braid_request_mr(request, 0);
	braid_match_post(matcher, &receive->posted);
	return true;
}

struct braid_calls braid_rdm_calls = BRAID_FORMS;
