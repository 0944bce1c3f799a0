/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * CM data: braid's handshake, in rdma_cm's private data.  docs/wire.md is the
 * specification.  Decoding trusts nothing.
 */
#ifndef BRAID_CM_WIRE_H
#define BRAID_CM_WIRE_H

#include "api/type.h"

#define BRAID_WIRE_VERSION 1
#define BRAID_USER_DATA_SIZE 32
#define BRAID_CM_DATA_MAX 144
#define BRAID_OTHER_PORTS 4

enum braid_cm_data_kind {
	BRAID_CM_DATA_MSG = 1,
	BRAID_CM_DATA_RDM,
	BRAID_CM_DATA_JOIN,
	BRAID_CM_DATA_ACCEPT,
	BRAID_CM_DATA_REJECT,
};

enum braid_reject_reason {
	BRAID_REJECT_USER = 1, /* the only one whose data is not a text */
	BRAID_REJECT_CROSSED, /* a request is on its way to the caller */
	BRAID_REJECT_PROTOCOL,
	BRAID_REJECT_BUSY,
	BRAID_REJECT_DOMAIN,
	BRAID_REJECT_AGAIN, /* iWARP: the callee's own call must end first */
};

/* Unknown bits are ignored; a feature is used only if both ends have it. */
#define BRAID_FEATURE_MAILBOX 1U
#define BRAID_FEATURE_MANY_RTS 2U /* RDM: any number may be unanswered */
#define BRAID_FEATURE_RTR 4U /* iWARP: see struct braid_rtr */
#define BRAID_FEATURE_ACKS 8U /* RDM: one ACK answers many packets */
#define BRAID_FEATURE_PREFIX 16U /* RDM: a message may be two packets */
#define BRAID_FEATURE_RESUME 32U /* lane 0 can be joined again */
#define BRAID_FEATURE_SPREAD 64U /* with RESUME: FI_BRAID_SPREAD_PORTS */
#define BRAID_FEATURE_DIRECTORY 128U /* RDM: see mem/directory.h */
#define BRAID_FEATURE_ATOMICS 256U /* RDM: the device takes them, on words */
#define BRAID_FEATURE_NARROW 512U /* with ATOMICS: on half words too */
#define BRAID_FEATURE_IMMEDIATE 1024U /* RDM: a WRITE may carry its CQ data */
#define BRAID_FEATURE_PARK 2048U /* RDM: see rdm/park.h */
#define BRAID_FEATURE_CREDITS 4096U /* see transport/credit.h, rdm/lanes.h */
#define BRAID_FEATURE_RING 8192U /* RDM: see rdm/ring.h */
#define BRAID_FEATURE_CONTEXT 16384U /* RDM: see braid_rdm_context() */
#define BRAID_FEATURE_CANCEL 32768U /* RDM: see rdm/cancel.h */

#define BRAID_PSN_MASK 0xffffffU

/*
 * What an end has taken from all the ordered lanes that a connection has lost.
 * It is part of the join of lane 0, and of that join's acceptance.
 */
struct braid_receipt {
	uint32_t messages; /* requests that took a receive */
	uint32_t packets; /* modulo BRAID_PSN_MASK + 1 */
	bool has_packets; /* the device can count them */
	bool timed_out; /* the last lane did, so its path is suspect */
	bool refused; /* one of this end's requests has stopped it */
};

struct braid_cm_data {
	enum braid_cm_data_kind kind;
	uint8_t lanes; /* JOIN: the lane's index; REJECT: the reason */
	uint16_t features;
	uint64_t addr; /* a word that may be read, which starts the mailbox */
	uint32_t key;
	uint16_t alternate_lid;
	uint16_t join_port;
	uint64_t token; /* ACCEPT and JOIN */
	uint32_t epoch; /* JOIN, and the ACCEPT of lane 0's */
	struct braid_receipt receipt; /* the same, for lane 0 */
	/* Zero if unused.  ACCEPT has all; a request the first, given room. */
	struct in6_addr others[BRAID_OTHER_PORTS];
	uint8_t data_len;
	char data[120];
};

/* Returns the size written. */
size_t braid_cm_data_encode(const struct braid_cm_data *cm_data,
			    uint8_t to[BRAID_CM_DATA_MAX]);

/* Whether some version of braid has sent this. */
bool braid_cm_data_is_braid(const void *from, size_t len);

/* `len` may include padding.  -EPROTO, with the reason in `error`. */
int braid_cm_data_decode(struct braid_cm_data *cm_data, const void *from,
			 size_t len, struct braid_error *error);

/* What the handshake's address leads to under BRAID_FEATURE_RTR. */
struct braid_rtr_words {
	uint64_t word;
	uint64_t lanes[FI_BRAID_MAX_LANES];
	uint64_t grant; /* the peer's word, as it was last read or written */
	uint64_t farewell; /* see transport/farewell.h */
};

/* The complement shows that a word has been written, and read whole. */
static inline uint64_t braid_rtr_word(uint32_t value)
{
	return (uint64_t)~value << 32 | value;
}

#endif
