/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The mailbox through which MSG endpoints announce large transfers.
 * docs/wire.md is the specification.  Decoding trusts nothing.
 */
#ifndef BRAID_MSG_WIRE_H
#define BRAID_MSG_WIRE_H

#include "mem/span.h"

#define BRAID_MAILBOX_SLOTS 8

/* A request to send (RTS) says what an empty request stands for. */
struct braid_msg_rts {
	uint64_t number;
	uint64_t len;
	struct braid_span source; /* empty for a write, whose bytes are there */
};

struct braid_wire_rts {
	uint64_t number, complement;
	uint32_t len, count;
	struct {
		uint64_t addr;
		uint32_t len, key;
	} pieces[BRAID_IOV_LIMIT];
};

struct braid_mailbox {
	uint64_t word;
	uint64_t acked;
	struct braid_wire_rts slots[BRAID_MAILBOX_SLOTS];
};

void braid_msg_rts_encode(const struct braid_msg_rts *rts,
			  struct braid_wire_rts *to);

/* 1 if `from` is an RTS with this number, 0 if it is not, or -EPROTO. */
int braid_msg_rts_decode(struct braid_msg_rts *rts,
			 const struct braid_wire_rts *from, uint64_t number);

#endif
