/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The packets of RDM endpoints, each one SEND.  docs/wire.md is the
 * specification.  Decoding trusts nothing.
 */
#ifndef BRAID_RDM_PACKET_H
#define BRAID_RDM_PACKET_H

#include "mem/span.h"

#define BRAID_EAGER_SIZE 16384
#define BRAID_ATOMIC_SIZE 4096

enum braid_packet_type {
	BRAID_PACKET_MESSAGE = 1,
	BRAID_PACKET_TAGGED,
	BRAID_PACKET_WRITE,
	BRAID_PACKET_READ,
	BRAID_PACKET_ATOMIC,
	BRAID_PACKET_REPLY, /* ends transfer `id`, or is the RTS of its read */
	BRAID_PACKET_CTS, /* asks for an RTS's bytes as DATA packets */
	BRAID_PACKET_DATA,
	BRAID_PACKET_WROTE, /* the CQ data of a write that the device did */
	BRAID_PACKET_PAUSE, /* until RESUME, send RTSs, not eager messages */
	BRAID_PACKET_RESUME,
	BRAID_PACKET_ACK, /* answers the next `id` counted packets */
	BRAID_PACKET_PREFIX, /* the first bytes of the next prefixed message */
	BRAID_PACKET_COUNT, /* of accesses that the device has done */
	BRAID_PACKET_HEARD, /* returns the `id` of a COUNT that has one */
	BRAID_PACKET_PARK, /* its `code` is a step of parking */
	BRAID_PACKET_GROW, /* takes a small buffer, and asks for large ones */
	BRAID_PACKET_NARROW, /* its sender needs no side lanes any more */
	BRAID_PACKET_CANCEL, /* its `code` is a step of cancelling an RTS */
	BRAID_PACKET_TYPES
};

enum {
	BRAID_PACKET_CQ_DATA = 1,
	BRAID_PACKET_ANSWER = 2, /* a message wants a reply when it is there */
	BRAID_PACKET_RTS = 4, /* the bytes stay with the sender until taken */
	BRAID_PACKET_FETCH = 8,
	BRAID_PACKET_COUNTED = 16, /* an ACK answers it, not a reply */
	BRAID_PACKET_PREFIXED = 32,
};

enum braid_reply_status {
	BRAID_REPLY_OK,
	BRAID_REPLY_DENIED,
	BRAID_REPLY_UNSUPPORTED,
};

enum braid_park_step {
	BRAID_PARK_ASK,
	BRAID_PARK_AGREE,
	BRAID_PARK_DECLINE,
};

enum braid_cancel_step {
	BRAID_CANCEL_ASK,
	BRAID_CANCEL_DONE,
	BRAID_CANCEL_TOO_LATE,
};

/* All that an eager message has before its bytes. */
struct braid_packet_header {
	uint8_t type, flags, code, datatype;
	uint32_t id;
	uint64_t tag, data;
};

#define BRAID_PACKET_HEAD_MAX                                                  \
	(sizeof(struct braid_packet_header) + 16 + 24 * (size_t)BRAID_IOV_LIMIT)
#define BRAID_PACKET_MAX (BRAID_EAGER_SIZE + 64)

struct braid_packet {
	enum braid_packet_type type;
	uint8_t flags;
	uint8_t code; /* an atomic operation, a status, or if WROTE has a key */
	uint8_t datatype;
	uint32_t id;
	union {
		uint64_t tag;
		uint64_t addr; /* WRITE, READ and ATOMIC */
		uint64_t offset; /* DATA */
		uint64_t reads; /* COUNT */
		uint64_t own_id; /* CTS, and a REPLY that is an RTS */
	};
	uint64_t data;
	uint64_t key;
	uint64_t len; /* of the whole transfer */
	struct braid_span source; /* empty if it cannot be read remotely */
	const char *payload;
	size_t payload_len;

	/* Of a packet that has arrived: all of it, and its PREFIX's payload. */
	const char *bytes, *prefix;
	size_t size, prefix_len;
};

/* A packet with no other field set.  An initializer would clear each piece. */
static inline void braid_packet_init(struct braid_packet *packet,
				     enum braid_packet_type type)
{
	memset(packet, 0, offsetof(struct braid_packet, source));
	packet->type = type;
	packet->source.count = packet->payload_len = 0;
	packet->payload = NULL;
}

/* The size of all but the payload, which the second writes. */
size_t braid_packet_head_size(const struct braid_packet *packet);
size_t braid_packet_encode(const struct braid_packet *packet, void *to);

/* Only a debug build logs this.  `who` tells the connections apart. */
void braid_packet_trace(const void *who, const char *verb, const void *bytes,
			size_t len);

/* False if the bytes are no packet.  The payload points into them. */
bool braid_packet_decode(struct braid_packet *packet, const void *from,
			 size_t len);

/* The user data of a handshake.  Serials number one endpoint's calls. */
struct braid_rdm_cm_data {
	uint16_t port;
	uint32_t serial;
	uint64_t incarnation;
};

#define BRAID_RDM_CM_DATA_SIZE 16

void braid_rdm_cm_data_encode(const struct braid_rdm_cm_data *rdm_data,
			      uint8_t to[BRAID_RDM_CM_DATA_SIZE]);
bool braid_rdm_cm_data_decode(struct braid_rdm_cm_data *rdm_data,
			      const void *from, size_t len);

#endif
