/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An RDM packet that is accepted is safe to act on, and encodes back. */
#include "fuzz.h"

#include "rdm/arith.h"
#include "rdm/packet.h"

/* As the target does, on memory of just the packet's length. */
static void apply_atomic(const struct braid_packet *packet)
{
	char *target = calloc(1, packet->len + !packet->len);

	MUST(target && packet->len <= BRAID_ATOMIC_SIZE);
	if (braid_arith_has(packet->datatype, packet->code))
		braid_arith_apply(packet->datatype, packet->code, target,
				  packet->payload,
				  packet->payload + packet->len, packet->len);
	free(target);
}

static void check_offer(const struct braid_packet *packet)
{
	uint64_t left = packet->len;

	MUST(packet->source.count <= BRAID_IOV_LIMIT);
	for (size_t i = 0; i < packet->source.count; i++) {
		uint64_t len = packet->source.pieces[i].len;

		MUST(len && len <= left);
		left -= len;
	}
	MUST(!packet->source.count || !left);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char bytes[BRAID_PACKET_MAX];
	struct braid_packet packet, again;
	struct braid_rdm_cm_data rdm_data;
	size_t head;

	MUST(!braid_rdm_cm_data_decode(&rdm_data, data, size) || rdm_data.port);
	if (!braid_packet_decode(&packet, data, size))
		return 0;
	check_offer(&packet);
	if (packet.type == BRAID_PACKET_ATOMIC)
		apply_atomic(&packet);
	head = braid_packet_encode(&packet, bytes);
	MUST(head <= BRAID_PACKET_HEAD_MAX &&
	     head + packet.payload_len <= size);
	memcpy(bytes + head, packet.payload, packet.payload_len);
	MUST(braid_packet_decode(&again, bytes, head + packet.payload_len));
	MUST(again.type == packet.type && again.len == packet.len &&
	     again.source.count == packet.source.count);
	return 0;
}
