/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A mailbox notice that is accepted has pieces which add up to its length. */
#include "fuzz.h"

#include "msg/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct braid_wire_rts wire = { 0 };
	struct braid_msg_rts rts;
	uint64_t sum = 0;

	memcpy(&wire, data, braid_min(size, sizeof(wire)));
	if (size % 2) /* spares the fuzzer from guessing it */
		wire.complement = ~wire.number;
	if (braid_msg_rts_decode(&rts, &wire, le64toh(wire.number)) != 1)
		return 0;
	MUST(rts.source.count <= BRAID_IOV_LIMIT);
	for (size_t i = 0; i < rts.source.count; i++) {
		MUST(rts.source.pieces[i].len);
		sum += rts.source.pieces[i].len;
	}
	MUST(!rts.source.count || sum == rts.len);
	return 0;
}
