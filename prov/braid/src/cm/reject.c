/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Rejections, with their reason in the CM data. */
#include "cm/reject.h"
#include "util/guise.h"
#include "util/log.h"

static size_t encode(uint8_t to[BRAID_CM_DATA_MAX],
		     enum braid_reject_reason reason, const void *data,
		     size_t len)
{
	struct braid_cm_data cm_data = { .kind = BRAID_CM_DATA_REJECT,
					 .lanes = (uint8_t)reason };

	cm_data.data_len = (uint8_t)braid_min(len, sizeof(cm_data.data));
	if (len)
		memcpy(cm_data.data, data, cm_data.data_len);
	return braid_cm_data_encode(&cm_data, to);
}

void braid_reject(struct rdma_cm_id *id, enum braid_reject_reason reason,
		  const void *data, size_t len)
{
	uint8_t bytes[BRAID_CM_DATA_MAX];

	rdma_reject(id, bytes, (uint8_t)encode(bytes, reason, data, len));
}

void braid_reject_error(struct rdma_cm_id *id, enum braid_reject_reason reason,
			const struct braid_error *error)
{
	const char *text = braid_error_text(error);

	braid_reject(id, reason, text, strlen(text));
}

void braid_turn_away(struct rdma_cm_id *id, enum braid_reject_reason reason,
		     const struct braid_error *error)
{
	const char *text = braid_error_text(error);
	union braid_addr peer = braid_cm_id_peer(id);
	uint8_t bytes[BRAID_CM_DATA_MAX];

	if (reason != BRAID_REJECT_CROSSED && reason != BRAID_REJECT_AGAIN)
		braid_warn("refusing a request from %s: %s",
			   braid_addr_text(&peer).s, text);
	braid_cm_id_turn_away(id, bytes,
			      encode(bytes, reason, text, strlen(text)));
}

void braid_note_stranger(const struct rdma_cm_event *event)
{
	const uint8_t *data = event->param.conn.private_data;
	size_t len = event->param.conn.private_data_len;
	union braid_addr peer;

	if (!braid_guise || braid_cm_data_is_braid(data, len))
		return;

	/* The kernel's own rejections have no data, or only zeros. */
	if (event->event == RDMA_CM_EVENT_REJECTED && (!len || !data[0]))
		return;
	peer = braid_cm_id_peer(event->id);
	braid_guise->met_stranger(&peer);
}

bool braid_request_read(const struct rdma_cm_event *event,
			enum braid_cm_data_kind kind,
			struct braid_cm_data *cm_data)
{
	struct braid_error error;

	braid_note_stranger(event);
	if (!braid_cm_data_decode(cm_data, event->param.conn.private_data,
				  event->param.conn.private_data_len, &error)) {
		if (cm_data->kind == kind)
			return true;
		braid_error_format(
			&error, EPROTO,
			"another type of endpoint listens on this port");
	}
	braid_turn_away(event->id, BRAID_REJECT_PROTOCOL, &error);
	return false;
}
