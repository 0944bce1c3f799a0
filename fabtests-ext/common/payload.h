/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Seeded byte patterns, so that a lost, moved or stale byte shows. */
#ifndef FX_PAYLOAD_H
#define FX_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

/* Advances the state, which may start at any value. */
uint64_t fx_random(uint64_t *state);

/* A shorter pattern is a prefix of a longer one with the same seed. */
void fx_fill(void *buf, size_t len, uint64_t seed);

void fx_check_payload(const char *file, int line, const void *buf, size_t len,
		      uint64_t seed);
void fx_check_zero(const char *file, int line, const void *buf, size_t len);

#define CHECK_PAYLOAD(buf, len, seed)                                          \
	fx_check_payload(__FILE__, __LINE__, buf, len, seed)
#define CHECK_ZERO(buf, len) fx_check_zero(__FILE__, __LINE__, buf, len)

#endif /* FX_PAYLOAD_H */
