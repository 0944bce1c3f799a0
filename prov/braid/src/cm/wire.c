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
	uint32_t epoch, reserved;
	struct in6_addr others[BRAID_OTHER_PORTS];
};

static_assert(sizeof(struct header) + BRAID_USER_DATA_SIZE == 56,
	      "a request fills rdma_cm's private data");
static_assert(sizeof(struct wire_cm_data) == 104,
	      "the handshake's format is fixed");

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
	memcpy(to, &wire, fixed);
	memcpy(to + fixed, cm_data->data, cm_data->data_len);
	return fixed + cm_data->data_len;
}

static int check_header(const struct header *header, size_t len,
			struct braid_error *error)
{
	unsigned int kind = header->kind;

	if (len < sizeof(*header) ||
	    memcmp(header->magic, magic, sizeof(magic)) != 0)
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
	    len < layouts[kind].fixed + header->data_len)
		return braid_error_set(
			error, EPROTO,
			"a handshake of kind %u has a bad kind or length",
			kind);
	if (kind != BRAID_CM_DATA_REJECT &&
	    (!header->lanes || header->lanes > FI_BRAID_MAX_LANES))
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
	memcpy(cm_data->others, wire.others, sizeof(cm_data->others));
	memcpy(cm_data->data, (const char *)from + fixed, cm_data->data_len);
	return 0;
}
