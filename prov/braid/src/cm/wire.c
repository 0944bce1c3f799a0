/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Encodes and decodes CM data.  All is little-endian. */
#include "cm/wire.h"

static const uint8_t magic[2] = { 'b', 'r' };

struct header {
	uint8_t magic[2];
	uint8_t version, kind, lanes, data_len;
	uint16_t features;
	uint64_t addr;
	uint32_t key;
	uint16_t alternate_lid, join_port;
};

/* A kind uses some prefix of this; its data follows that prefix. */
struct wire_cm_data {
	struct header header;
	uint64_t token;
	uint32_t epoch, messages;
	struct in6_addr others[BRAID_OTHER_PORTS];
};

static_assert(sizeof(struct header) + BRAID_USER_DATA_SIZE == 56,
	      "a request fills rdma_cm's private data");
static_assert(sizeof(struct wire_cm_data) == 104,
	      "the handshake's format is fixed");

/* The rest of a receipt is in the `addr` that a join has no other use for. */
#define HAS_PACKETS (1ULL << 32)
#define TIMED_OUT (1ULL << 33)
#define REFUSED (1ULL << 34)

/* Where a request with no more data than fits before it has an address. */
#define OTHER_AT 40

static const struct {
	size_t fixed, data;
} layouts[] = {
	[BRAID_CM_DATA_MSG] = { sizeof(struct header), BRAID_USER_DATA_SIZE },
	[BRAID_CM_DATA_RDM] = { sizeof(struct header), BRAID_USER_DATA_SIZE },
	[BRAID_CM_DATA_JOIN] = { offsetof(struct wire_cm_data, others), 0 },
	[BRAID_CM_DATA_ACCEPT] = { sizeof(struct wire_cm_data),
				   BRAID_USER_DATA_SIZE },
	[BRAID_CM_DATA_REJECT] = { sizeof(struct header),
				   BRAID_CM_DATA_MAX - sizeof(struct header) },
};

/* Only a join of lane 0, and its acceptance, have 0 for their lanes. */
static bool has_receipt(const struct header *header)
{
	return !header->lanes && header->kind != BRAID_CM_DATA_REJECT;
}

static bool has_other(const struct header *header)
{
	return header->kind <= BRAID_CM_DATA_RDM &&
	       le16toh(header->features) & BRAID_FEATURE_RESUME &&
	       sizeof(*header) + header->data_len <= OTHER_AT;
}

static void encode_receipt(const struct braid_receipt *receipt,
			   struct wire_cm_data *wire)
{
	wire->messages = htole32(receipt->messages);
	wire->header.addr = htole64((receipt->packets & BRAID_PSN_MASK) |
				    (receipt->has_packets ? HAS_PACKETS : 0) |
				    (receipt->timed_out ? TIMED_OUT : 0) |
				    (receipt->refused ? REFUSED : 0));
}

static struct braid_receipt decode_receipt(const struct wire_cm_data *wire)
{
	uint64_t word = le64toh(wire->header.addr);

	return (struct braid_receipt){ le32toh(wire->messages),
				       (uint32_t)word & BRAID_PSN_MASK,
				       word & HAS_PACKETS, word & TIMED_OUT,
				       word & REFUSED };
}

size_t braid_cm_data_encode(const struct braid_cm_data *cm_data,
			    uint8_t to[BRAID_CM_DATA_MAX])
{
	size_t fixed = layouts[cm_data->kind].fixed;
	struct wire_cm_data wire = {
		.header = {
			.magic = { magic[0], magic[1] },
			.version = BRAID_WIRE_VERSION,
			.kind = (uint8_t)cm_data->kind,
			.lanes = cm_data->lanes,
			.data_len = cm_data->data_len,
			.features = htole16(cm_data->features),
			.addr = htole64(cm_data->addr),
			.key = htole32(cm_data->key),
			.alternate_lid = htole16(cm_data->alternate_lid),
			.join_port = htole16(cm_data->join_port),
		},
		.token = htole64(cm_data->token),
		.epoch = htole32(cm_data->epoch),
	};

	memcpy(wire.others, cm_data->others, sizeof(wire.others));
	if (has_receipt(&wire.header))
		encode_receipt(&cm_data->receipt, &wire);
	memset(to, 0, OTHER_AT);
	memcpy(to, &wire, fixed);
	memcpy(to + fixed, cm_data->data, cm_data->data_len);
	if (!has_other(&wire.header))
		return fixed + cm_data->data_len;
	memcpy(to + OTHER_AT, cm_data->others, sizeof(*cm_data->others));
	return OTHER_AT + sizeof(*cm_data->others);
}

bool braid_cm_data_is_braid(const void *from, size_t len)
{
	return len >= sizeof(struct header) &&
	       !memcmp(from, magic, sizeof(magic));
}

static int check_header(const struct header *header, size_t len,
			struct braid_error *error)
{
	unsigned int kind = header->kind;

	if (!braid_cm_data_is_braid(header, len))
		return braid_error_set(error, EPROTO,
				       "the other end is not a braid endpoint");

	/* A rejection has one form in all versions, so its reason is read. */
	if (header->version != BRAID_WIRE_VERSION &&
	    kind != BRAID_CM_DATA_REJECT)
		return braid_error_set(
			error, EPROTO,
			"wire version %u was offered where version %u is spoken",
			header->version, BRAID_WIRE_VERSION);
	if (!kind || kind >= count_of(layouts) ||
	    header->data_len > layouts[kind].data ||
	    len < layouts[kind].fixed + header->data_len ||
	    (has_other(header) && len < OTHER_AT + sizeof(struct in6_addr)))
		return braid_error_set(
			error, EPROTO,
			"a handshake of kind %u has a bad kind or length",
			kind);
	if (kind != BRAID_CM_DATA_REJECT &&
	    (header->lanes > FI_BRAID_MAX_LANES ||
	     (!header->lanes &&
	      (kind <= BRAID_CM_DATA_RDM ||
	       !(le16toh(header->features) & BRAID_FEATURE_RESUME)))))
		return braid_error_set(error, EPROTO,
				       "a handshake has %u for its lanes",
				       header->lanes);
	return 0;
}

int braid_cm_data_decode(struct braid_cm_data *cm_data, const void *from,
			 size_t len, struct braid_error *error)
{
	struct wire_cm_data wire = { 0 };
	size_t fixed;

	if (len)
		memcpy(&wire.header, from, braid_min(len, sizeof(wire.header)));
	if (check_header(&wire.header, len, error))
		return -EPROTO;
	fixed = layouts[wire.header.kind].fixed;
	memcpy(&wire, from, fixed);
	*cm_data = (struct braid_cm_data){
		.kind = wire.header.kind,
		.lanes = wire.header.lanes,
		.features = le16toh(wire.header.features),
		.addr = le64toh(wire.header.addr),
		.key = le32toh(wire.header.key),
		.alternate_lid = le16toh(wire.header.alternate_lid),
		.join_port = le16toh(wire.header.join_port),
		.token = le64toh(wire.token),
		.epoch = le32toh(wire.epoch),
		.data_len = wire.header.data_len,
	};
	if (has_receipt(&wire.header))
		cm_data->receipt = decode_receipt(&wire);
	if (has_other(&wire.header))
		memcpy(wire.others, (const char *)from + OTHER_AT,
		       sizeof(*wire.others));
	memcpy(cm_data->others, wire.others, sizeof(cm_data->others));
	memcpy(cm_data->data, (const char *)from + fixed, cm_data->data_len);
	return 0;
}
