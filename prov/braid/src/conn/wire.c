/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Encodes and decodes the handshake and notices.  All is little-endian. */
#include "conn/wire.h"

#include <endian.h>
#include <string.h>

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
struct wire_hello {
	struct header header;
	uint64_t token;
	uint32_t epoch, reserved;
	struct in6_addr others[BRAID_OTHER_PORTS];
};

static_assert(sizeof(struct header) + BRAID_CM_DATA_SIZE == 56,
	      "a request fills rdma_cm's private data");
static_assert(sizeof(struct wire_hello) == 104,
	      "the handshake's format is fixed");
static_assert(sizeof(struct braid_wire_notice) == 88,
	      "the notice's format is fixed");
static_assert(sizeof(struct braid_mailbox) == 720,
	      "the mailbox's format is fixed");

static const struct {
	size_t fixed, data;
} layouts[] = {
	[BRAID_HELLO_MSG] = { sizeof(struct header), BRAID_CM_DATA_SIZE },
	[BRAID_HELLO_RDM] = { sizeof(struct header), BRAID_CM_DATA_SIZE },
	[BRAID_HELLO_JOIN] = { offsetof(struct wire_hello, others), 0 },
	[BRAID_HELLO_ACCEPT] = { sizeof(struct wire_hello),
				 BRAID_CM_DATA_SIZE },
	[BRAID_HELLO_REJECT] = { sizeof(struct header),
				 BRAID_HELLO_MAX - sizeof(struct header) },
};

size_t braid_hello_encode(const struct braid_hello *hello,
			  uint8_t to[BRAID_HELLO_MAX])
{
	size_t fixed = layouts[hello->kind].fixed;
	struct wire_hello wire = {
		.header = {
			.magic = { magic[0], magic[1] },
			.version = BRAID_WIRE_VERSION,
			.kind = (uint8_t)hello->kind,
			.lanes = hello->lanes,
			.data_len = hello->data_len,
			.features = htole16(hello->features),
			.addr = htole64(hello->addr),
			.key = htole32(hello->key),
			.alternate_lid = htole16(hello->alternate_lid),
			.join_port = htole16(hello->join_port),
		},
		.token = htole64(hello->token),
		.epoch = htole32(hello->epoch),
	};

	memcpy(wire.others, hello->others, sizeof(wire.others));
	memcpy(to, &wire, fixed);
	memcpy(to + fixed, hello->data, hello->data_len);
	return fixed + hello->data_len;
}

static int check_header(const struct header *header, size_t len,
			struct braid_error *error)
{
	unsigned int kind = header->kind;

	if (len < sizeof(*header) ||
	    memcmp(header->magic, magic, sizeof(magic)) != 0)
		return braid_error_set(error, EPROTO,
				       "the other end is not a braid endpoint");

	/* Every version keeps a rejection's form, so that its reason is heard.
	 */
	if (header->version != BRAID_WIRE_VERSION && kind != BRAID_HELLO_REJECT)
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
	if (kind != BRAID_HELLO_REJECT &&
	    (!header->lanes || header->lanes > FI_BRAID_MAX_LANES))
		return braid_error_set(error, EPROTO,
				       "a handshake has %u for its lanes",
				       header->lanes);
	return 0;
}

int braid_hello_decode(struct braid_hello *hello, const void *from, size_t len,
		       struct braid_error *error)
{
	struct wire_hello wire = { 0 };
	size_t fixed;

	if (len)
		memcpy(&wire.header, from, braid_min(len, sizeof(wire.header)));
	if (check_header(&wire.header, len, error))
		return -EPROTO;
	fixed = layouts[wire.header.kind].fixed;
	memcpy(&wire, from, fixed);
	*hello = (struct braid_hello){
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
	memcpy(hello->others, wire.others, sizeof(hello->others));
	memcpy(hello->data, (const char *)from + fixed, hello->data_len);
	return 0;
}

void braid_notice_encode(const struct braid_notice *notice,
			 struct braid_wire_notice *to)
{
	*to = (struct braid_wire_notice){
		.number = htole64(notice->number),
		.complement = htole64(~notice->number),
		.len = htole32((uint32_t)notice->len),
		.count = htole32((uint32_t)notice->source.count),
	};
	for (size_t i = 0; i < notice->source.count; i++) {
		to->pieces[i].addr = htole64(notice->source.pieces[i].addr);
		to->pieces[i].len =
			htole32((uint32_t)notice->source.pieces[i].len);
		to->pieces[i].key = htole32(notice->source.pieces[i].key);
	}
}

/*
 * A later notice may be landing in the cleared slot just now.  No mix of its
 * bytes and zeroes is both `number` and that number's complement.
 */
int braid_notice_decode(struct braid_notice *notice,
			const struct braid_wire_notice *from, uint64_t number)
{
	size_t count = le32toh(from->count);
	uint64_t sum = 0;

	if (le64toh(from->number) != number ||
	    le64toh(from->complement) != ~number)
		return 0;
	if (count > BRAID_IOV_LIMIT)
		return -EPROTO;
	*notice = (struct braid_notice){ .number = number,
					 .len = le32toh(from->len) };
	for (size_t i = 0; i < count; i++) {
		braid_span_add(&notice->source, le64toh(from->pieces[i].addr),
			       le32toh(from->pieces[i].len),
			       le32toh(from->pieces[i].key));
		sum += le32toh(from->pieces[i].len);
	}
	return count && sum != notice->len ? -EPROTO : 1;
}
