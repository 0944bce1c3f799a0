/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reading a connection request, and saying no with a reason. */
#include <string.h>

#include "conn/lane.h"

static size_t encode(uint8_t to[BRAID_HELLO_MAX],
		     enum braid_reject_reason reason, const void *data,
		     size_t len)
{
	struct braid_hello hello = { .kind = BRAID_HELLO_REJECT,
				     .lanes = (uint8_t)reason };

	hello.data_len = (uint8_t)braid_min(len, sizeof(hello.data));
	if (len)
		memcpy(hello.data, data, hello.data_len);
	return braid_hello_encode(&hello, to);
}

void braid_reject(struct rdma_cm_id *id, enum braid_reject_reason reason,
		  const void *data, size_t len)
{
	uint8_t bytes[BRAID_HELLO_MAX];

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
	union braid_addr peer = braid_cm_peer(id);
	uint8_t bytes[BRAID_HELLO_MAX];

	if (reason != BRAID_REJECT_CROSSED)
		braid_warn("refusing a request from %s: %s",
			   braid_addr_text(&peer).s, text);
	braid_cm_turn_away(id, bytes,
			   encode(bytes, reason, text, strlen(text)));
}

bool braid_request_read(const struct rdma_cm_event *event,
			enum braid_hello_kind kind, struct braid_hello *hello)
{
	struct braid_error error;

	if (!braid_hello_decode(hello, event->param.conn.private_data,
				event->param.conn.private_data_len, &error)) {
		if (hello->kind == kind)
			return true;
		braid_error_format(
			&error, EPROTO,
			"another type of endpoint listens on this port");
	}
	braid_turn_away(event->id, BRAID_REJECT_PROTOCOL, &error);
	return false;
}
