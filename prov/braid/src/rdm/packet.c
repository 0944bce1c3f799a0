/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Encodes and decodes RDM packets.  All is little-endian. */
#include "rdm/packet.h"

#include "api/atomic.h"
#include "util/debug.h"

struct extension {
	uint64_t key, len;
};

struct wire_piece {
	uint64_t addr, len;
	uint32_t key, reserved;
};

struct wire_cm_data {
	uint16_t port, reserved;
	uint32_t serial;
	uint64_t incarnation;
};

static_assert(sizeof(struct braid_packet_header) == 24 &&
		      sizeof(struct extension) == 16 &&
		      sizeof(struct wire_piece) == 24 &&
		      sizeof(struct wire_cm_data) == BRAID_RDM_CM_DATA_SIZE,
	      "the packets' format is fixed");

#define MESSAGE_FLAGS                                                          \
	(BRAID_PACKET_CQ_DATA | BRAID_PACKET_ANSWER | BRAID_PACKET_RTS |       \
	 BRAID_PACKET_COUNTED | BRAID_PACKET_PREFIXED)

static const struct {
	uint8_t flags; /* that it may have */
	bool extended; /* an RTS is, whatever its type */
	bool payload;
} shapes[BRAID_PACKET_TYPES] = {
	[BRAID_PACKET_MESSAGE] = { MESSAGE_FLAGS, false, true },
	[BRAID_PACKET_TAGGED] = { MESSAGE_FLAGS, false, true },
	[BRAID_PACKET_WRITE] = { BRAID_PACKET_CQ_DATA | BRAID_PACKET_RTS |
					 BRAID_PACKET_COUNTED,
				 true, true },
	[BRAID_PACKET_READ] = { 0, true, false },
	[BRAID_PACKET_ATOMIC] = { BRAID_PACKET_CQ_DATA | BRAID_PACKET_FETCH |
					  BRAID_PACKET_COUNTED,
				  true, true },
	[BRAID_PACKET_REPLY] = { BRAID_PACKET_RTS, false, true },
	[BRAID_PACKET_CTS] = { 0, true, false },
	[BRAID_PACKET_DATA] = { 0, false, true },
	[BRAID_PACKET_WROTE] = { BRAID_PACKET_CQ_DATA, true, false },
	[BRAID_PACKET_PREFIX] = { 0, false, true },
	[BRAID_PACKET_COUNT] = { 0, true, false },
};

static BRAID_INLINE bool is_extended(const struct braid_packet *packet)
{
	return shapes[packet->type].extended ||
	       packet->flags & BRAID_PACKET_RTS;
}

size_t braid_packet_head_size(const struct braid_packet *packet)
{
	return sizeof(struct braid_packet_header) +
	       (is_extended(packet) ? sizeof(struct extension) : 0) +
	       packet->source.count * sizeof(struct wire_piece);
}

size_t braid_packet_encode(const struct braid_packet *packet, void *to)
{
	struct braid_packet_header header = {
		(uint8_t)packet->type, packet->flags,
		packet->code,	       packet->datatype,
		htole32(packet->id),   htole64(packet->tag),
		htole64(packet->data),
	};
	struct extension extension = { htole64(packet->key),
				       htole64(packet->len) };
	char *end = mempcpy(to, &header, sizeof(header));

	if (is_extended(packet))
		end = mempcpy(end, &extension, sizeof(extension));
	for (size_t i = 0; i < packet->source.count; i++) {
		const struct braid_piece *piece = &packet->source.pieces[i];
		struct wire_piece wire = { htole64(piece->addr),
					   htole64(piece->len),
					   htole32(piece->key), 0 };

		end = mempcpy(end, &wire, sizeof(wire));
	}
	return (size_t)(end - (char *)to);
}

static bool decode_rts(struct braid_packet *packet)
{
	size_t count = packet->payload_len / sizeof(struct wire_piece);
	uint64_t sum = 0;

	if (count > BRAID_IOV_LIMIT ||
	    packet->payload_len % sizeof(struct wire_piece))
		return false;
	for (size_t i = 0; i < count; i++) {
		struct wire_piece wire;

		memcpy(&wire, packet->payload + i * sizeof(wire), sizeof(wire));
		braid_span_add(&packet->source, le64toh(wire.addr),
			       le64toh(wire.len), le32toh(wire.key));
		if (__builtin_add_overflow(sum, le64toh(wire.len), &sum))
			return false;
	}
	packet->payload_len = 0;
	return !count || sum == packet->len;
}

/* An operation that this end does not have is answered, not a bad packet. */
static bool atomic_fits(const struct braid_packet *packet)
{
	size_t size = braid_datatype_size(packet->datatype);
	size_t operands = packet->code == FI_ATOMIC_READ    ? 0
			  : braid_op_compares(packet->code) ? 2
							    : 1;

	return packet->len <= BRAID_ATOMIC_SIZE &&
	       (!size || packet->len % size == 0) &&
	       packet->payload_len == operands * packet->len;
}

/* What needs a reply of its own is not counted, and an RTS has no prefix. */
static bool flags_agree(uint8_t flags)
{
	if (flags & BRAID_PACKET_RTS)
		return !(flags &
			 (BRAID_PACKET_COUNTED | BRAID_PACKET_PREFIXED));
	return !(flags & BRAID_PACKET_COUNTED) ||
	       !(flags & (BRAID_PACKET_ANSWER | BRAID_PACKET_FETCH));
}

bool braid_packet_decode(struct braid_packet *packet, const void *from,
			 size_t len)
{
	struct braid_packet_header header;
	struct extension extension;

	if (len < sizeof(header) || len > BRAID_PACKET_MAX)
		return false;
	memcpy(&header, from, sizeof(header));
	if (!header.type || header.type >= BRAID_PACKET_TYPES ||
	    header.flags & ~shapes[header.type].flags ||
	    !flags_agree(header.flags))
		return false;
	packet->type = header.type;
	packet->flags = header.flags;
	packet->code = header.code;
	packet->datatype = header.datatype;
	packet->id = le32toh(header.id);
	packet->tag = le64toh(header.tag);
	packet->data = le64toh(header.data);
	packet->key = packet->source.count = packet->prefix_len = 0;
	packet->bytes = packet->prefix = from;
	packet->size = len;
	packet->payload = (const char *)from + sizeof(header);
	packet->len = packet->payload_len = len - sizeof(header);
	if (is_extended(packet)) {
		if (packet->payload_len < sizeof(extension))
			return false;
		memcpy(&extension, packet->payload, sizeof(extension));
		packet->key = le64toh(extension.key);
		packet->len = le64toh(extension.len);
		packet->payload += sizeof(extension);
		packet->payload_len -= sizeof(extension);
	}
	if (packet->flags & BRAID_PACKET_RTS)
		return decode_rts(packet);
	if (packet->type == BRAID_PACKET_ATOMIC)
		return atomic_fits(packet);
	return packet->payload_len ==
	       (shapes[packet->type].payload ? packet->len : 0);
}

void braid_packet_trace(const void *who, const char *verb, const void *bytes,
			size_t len)
{
	struct braid_packet_header header;

	memcpy(&header, bytes, sizeof(header));
	braid_trace(
		"%p %s packet: type %u, flags %#x, id %u, word %#llx, %zu bytes",
		who, verb, header.type, header.flags, le32toh(header.id),
		(unsigned long long)le64toh(header.tag), len);
}

void braid_rdm_cm_data_encode(const struct braid_rdm_cm_data *rdm_data,
			      uint8_t to[BRAID_RDM_CM_DATA_SIZE])
{
	struct wire_cm_data wire = { htole16(rdm_data->port), 0,
				     htole32(rdm_data->serial),
				     htole64(rdm_data->incarnation) };

	memcpy(to, &wire, sizeof(wire));
}

bool braid_rdm_cm_data_decode(struct braid_rdm_cm_data *rdm_data,
			      const void *from, size_t len)
{
	struct wire_cm_data wire;

	if (len < sizeof(wire))
		return false;
	memcpy(&wire, from, sizeof(wire));
	*rdm_data = (struct braid_rdm_cm_data){ le16toh(wire.port),
						le32toh(wire.serial),
						le64toh(wire.incarnation) };
	return rdm_data->port != 0;
}
