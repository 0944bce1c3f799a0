/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Encodes and decodes an RTS.  All is little-endian. */
#include "msg/wire.h"

static_assert(sizeof(struct braid_wire_rts) == 88, "the RTS's format is fixed");
static_assert(sizeof(struct braid_mailbox) == 720,
	      "the mailbox's format is fixed");

void braid_msg_rts_encode(const struct braid_msg_rts *rts,
			  struct braid_wire_rts *to)
{
	*to = (struct braid_wire_rts){
		.number = htole64(rts->number),
		.complement = htole64(~rts->number),
		.len = htole32((uint32_t)rts->len),
		.count = htole32((uint32_t)rts->source.count),
	};
	for (size_t i = 0; i < rts->source.count; i++) {
		to->pieces[i].addr = htole64(rts->source.pieces[i].addr);
		to->pieces[i].len =
			htole32((uint32_t)rts->source.pieces[i].len);
		to->pieces[i].key = htole32(rts->source.pieces[i].key);
	}
}

/*
 * A later RTS may be landing in the cleared slot just now.  No mix of its
 * bytes and zeroes is both `number` and that number's complement.
 */
int braid_msg_rts_decode(struct braid_msg_rts *rts,
			 const struct braid_wire_rts *from, uint64_t number)
{
	size_t count = le32toh(from->count);
	uint64_t sum = 0;

	if (le64toh(from->number) != number ||
	    le64toh(from->complement) != ~number)
		return 0;
	if (count > BRAID_IOV_LIMIT)
		return -EPROTO;
	*rts = (struct braid_msg_rts){ .number = number,
				       .len = le32toh(from->len) };
	for (size_t i = 0; i < count; i++) {
		braid_span_add(&rts->source, le64toh(from->pieces[i].addr),
			       le32toh(from->pieces[i].len),
			       le32toh(from->pieces[i].key));
		sum += le32toh(from->pieces[i].len);
	}
	return count && sum != rts->len ? -EPROTO : 1;
}
