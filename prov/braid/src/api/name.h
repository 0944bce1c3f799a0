/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The name of a connectionless endpoint: a socket address, which a DGRAM
 * endpoint extends so that it needs no look-up.  docs/wire.md has the format.
 */
#ifndef BRAID_API_NAME_H
#define BRAID_API_NAME_H

#include "util/addr.h"

#define BRAID_NAME_SIZE 56
#define BRAID_NAME_ROOM 160 /* for any name in any format */

/* What else an RDM endpoint hears if it was given only a port (rdm/extra.h). */
enum {
	BRAID_HEARS_DEVICE = 1,
	BRAID_HEARS_OTHER_DEVICES = 2,
	BRAID_HEARS_BOTH_FAMILIES = 4,
};

struct braid_name {
	union braid_addr addr;
	uint32_t qp_num; /* 0: only the socket address is known */
	uint16_t lid; /* 0 unless on InfiniBand */
	uint16_t pkey;
	uint8_t gid[16];
	uint8_t hears; /* only in the source address of an fi_info */
};

/*
 * Reads a socket address or a full name; `len` may be BRAID_ADDR_UNSIZED.
 * Returns its size, or -FI_EINVAL with the reason logged.
 */
int braid_name_import(struct braid_name *name, const void *from, size_t len);

/* Returns the size written. */
size_t braid_name_encode(const struct braid_name *name,
			 uint8_t to[BRAID_NAME_SIZE]);

/* These two take what the application gives, which may be an FI_ADDR_STR. */
int braid_name_read(struct braid_name *name, const void *from, size_t len);
int braid_addr_read(union braid_addr *addr, const void *from, size_t len);

bool braid_is_address_string(const void *from, size_t len);

/* Adds what the query of an FI_ADDR_STR says.  -FI_EINVAL, logged, if bad. */
int braid_name_read_query(struct braid_name *name, const char *text);

/*
 * Writes a name in an fi_info's addr_format, and returns its size.  A string
 * has its zone only if it is `for_this_host`.
 */
size_t braid_name_write(const struct braid_name *name, uint32_t format,
			bool for_this_host, char to[BRAID_NAME_ROOM]);

/* These copy a name out as fi_getname() does. */
int braid_name_export(const struct braid_name *name, uint32_t format, void *to,
		      size_t *len);

static inline int braid_addr_export_as(const union braid_addr *addr,
				       uint32_t format, void *to, size_t *len)
{
	return braid_name_export(&(struct braid_name){ .addr = *addr }, format,
				 to, len);
}

/* These go by what a datagram shows of its sender, where a name has that. */
bool braid_name_same(const struct braid_name *a, const struct braid_name *b);
uint64_t braid_name_hash(const struct braid_name *name);

#endif
