/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The name of a connectionless endpoint: a socket address, which a DGRAM
 * endpoint extends so that it needs no look-up.  docs/wire.md has the format.
 */
#ifndef BRAID_API_NAME_H
#define BRAID_API_NAME_H

#include "util/addr.h"

#define BRAID_NAME_SIZE 56

struct braid_name {
	union braid_addr addr;
	uint32_t qp_num; /* 0: only the socket address is known */
	uint16_t lid; /* 0 unless on InfiniBand */
	uint16_t pkey;
	uint8_t gid[16];
};

/*
 * Reads a socket address or a full name; `len` may be BRAID_ADDR_UNSIZED.
 * Returns its size, or -FI_EINVAL with the reason logged.
 */
int braid_name_import(struct braid_name *name, const void *from, size_t len);

/* Returns the size written. */
size_t braid_name_encode(const struct braid_name *name,
			 uint8_t to[BRAID_NAME_SIZE]);

/* Copies the name out as fi_getname() does. */
int braid_name_export(const struct braid_name *name, void *to, size_t *len);

/* These go by what a datagram shows of its sender, where a name has that. */
bool braid_name_same(const struct braid_name *a, const struct braid_name *b);
uint64_t braid_name_hash(const struct braid_name *name);

#endif
