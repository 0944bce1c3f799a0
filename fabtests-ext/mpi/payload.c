/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes and checks payloads in which a misplaced or stale byte shows. */

#include <stdio.h>
#include <stdlib.h>

#include "mpi_check.h"

static uint8_t byte_at(size_t offset, int sender, int tag)
{
	uint32_t x = (uint32_t)offset + 0x01000193u * (tag * 64u + sender + 1);

	x *= 0x9e3779b1u;
	x ^= x >> 15;
	return (x * 0x9e3779b1u) >> 24;
}

void payload_fill(uint8_t *buf, size_t len, int sender, int tag)
{
	for (size_t i = 0; i < len; i++)
		buf[i] = byte_at(i, sender, tag);
}

void payload_check(const uint8_t *buf, size_t len, int sender, int tag)
{
	char text[96];

	for (size_t i = 0; i < len; i++) {
		if (buf[i] == byte_at(i, sender, tag))
			continue;
		snprintf(text, sizeof(text),
			 "byte %zu of %zu from rank %d, tag %d, is wrong", i,
			 len, sender, tag);
		check_failed(__FILE__, __LINE__, text);
	}
}

void *zeroed(size_t len)
{
	void *buf = calloc(1, len ? len : 1);

	CHECK(buf);
	return buf;
}

uint8_t *payload_new(size_t len, int tag)
{
	uint8_t *buf = zeroed(len);

	payload_fill(buf, len, rank, tag);
	return buf;
}
