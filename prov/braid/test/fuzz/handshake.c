/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A handshake is refused with a reason, or is in bounds and encodes back. */
#include "fuzz.h"

#include "conn/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t first[BRAID_HELLO_MAX], second[BRAID_HELLO_MAX];
	struct braid_error error = { 0 };
	struct braid_hello hello;
	size_t len;

	if (braid_hello_decode(&hello, data, size, &error)) {
		MUST(error.code == EPROTO && error.data[0]);
		return 0;
	}
	MUST(hello.data_len <= sizeof(hello.data));
	MUST(hello.kind == BRAID_HELLO_REJECT ||
	     (hello.lanes >= 1 && hello.lanes <= FI_BRAID_MAX_LANES &&
	      hello.data_len <= BRAID_CM_DATA_SIZE));
	len = braid_hello_encode(&hello, first);
	MUST(len <= size);
	MUST(!braid_hello_decode(&hello, first, len, &error));
	MUST(braid_hello_encode(&hello, second) == len);
	MUST(!memcmp(first, second, len));
	return 0;
}
