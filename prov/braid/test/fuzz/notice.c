/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A mailbox notice that is accepted has pieces which add up to its length. */
#include "fuzz.h"

#include "conn/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct braid_wire_notice wire = { 0 };
	struct braid_notice notice;
	uint64_t sum = 0;

	memcpy(&wire, data, braid_min(size, sizeof(wire)));
	if (size % 2) /* spares the fuzzer from guessing it */
		wire.complement = ~wire.number;
	if (braid_notice_decode(&notice, &wire, le64toh(wire.number)) != 1)
		return 0;
	MUST(notice.source.count <= BRAID_IOV_LIMIT);
	for (size_t i = 0; i < notice.source.count; i++) {
		MUST(notice.source.pieces[i].len);
		sum += notice.source.pieces[i].len;
	}
	MUST(!notice.source.count || sum == notice.len);
	return 0;
}
