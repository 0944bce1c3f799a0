/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A handshake is refused with a reason, or is in bounds and encodes back. */
#include "fuzz.h"

#include "cm/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t first[BRAID_CM_DATA_MAX], second[BRAID_CM_DATA_MAX];
	struct braid_error error = { 0 };
	struct braid_cm_data cm_data;
	size_t len;

	if (braid_cm_data_decode(&cm_data, data, size, &error)) {
		MUST(error.code == EPROTO && error.data[0]);
		return 0;
	}
	MUST(cm_data.data_len <= sizeof(cm_data.data));
	MUST(cm_data.kind == BRAID_CM_DATA_REJECT ||
	     ((cm_data.lanes || (cm_data.kind >= BRAID_CM_DATA_JOIN &&
				 cm_data.features & BRAID_FEATURE_RESUME)) &&
	      cm_data.lanes <= FI_BRAID_MAX_LANES &&
	      cm_data.data_len <= BRAID_USER_DATA_SIZE));
	len = braid_cm_data_encode(&cm_data, first);
	MUST(len <= size);
	MUST(!braid_cm_data_decode(&cm_data, first, len, &error));
	MUST(braid_cm_data_encode(&cm_data, second) == len);
	MUST(!memcmp(first, second, len));
	return 0;
}
