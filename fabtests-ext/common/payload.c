/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes and checks the byte patterns, a word at a time. */
#include "payload.h"

#include "harness.h"

#define WORD sizeof(uint64_t)

uint64_t fx_random(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15ULL;

	value = (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
	value = (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
	return value ^ value >> 32;
}

void fx_fill(void *buf, size_t len, uint64_t seed)
{
	char *bytes = buf;
	uint64_t word;
	size_t at;

	for (at = 0; len - at >= WORD; at += WORD) {
		word = fx_random(&seed);
		memcpy(bytes + at, &word, WORD);
	}
	word = fx_random(&seed);
	memcpy(bytes + at, &word, len - at);
}

void fx_check_payload(const char *file, int line, const void *buf, size_t len,
		      uint64_t seed)
{
	const char *bytes = buf;
	uint64_t word, found;
	size_t at;

	for (at = 0; len - at >= WORD; at += WORD) {
		memcpy(&found, bytes + at, WORD);
		if (found != fx_random(&seed))
			goto wrong;
	}
	word = fx_random(&seed);
	if (!memcmp(bytes + at, &word, len - at))
		return;
wrong:
	fx_fail(file, line, "wrong payload at byte %zu of %zu", at, len);
}

void fx_check_zero(const char *file, int line, const void *buf, size_t len)
{
	const char *bytes = buf;

	for (size_t at = 0; at < len; at++)
		if (bytes[at])
			fx_fail(file, line, "byte %zu of %zu was written", at,
				len);
}
