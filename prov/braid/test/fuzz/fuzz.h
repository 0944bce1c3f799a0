/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What every libFuzzer target defines, and how it states what must hold. */
#ifndef BRAID_TEST_FUZZ_H
#define BRAID_TEST_FUZZ_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
