/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address strings and endpoint names: what is accepted survives a round trip.
 */
#include "fuzz.h"

#include "api/name.h"
#include "util/resolve.h"

static void try_query(const char *text)
{
	struct braid_name name = { .addr.in.sin_family = AF_INET }, again;
	char written[BRAID_NAME_ROOM];
	size_t size;

	if (braid_name_read_query(&name, text))
		return;
	size = braid_name_write(&name, FI_ADDR_STR, true, written);
	MUST(size <= sizeof(written));
	MUST(braid_name_read(&again, written, size) == (int)size);
	MUST(braid_name_same(&name, &again));
}

static void try_name(const uint8_t *data, size_t size)
{
	uint8_t bytes[BRAID_NAME_SIZE];
	struct braid_name name, again;
	int len = braid_name_import(&name, data, size);

	if (len < 0)
		return;
	MUST((size_t)len <= size);
	/* A mapped IPv4 address comes back shorter. */
	MUST(braid_name_encode(&name, bytes) <= (size_t)len);
	len = (int)braid_name_encode(&name, bytes);
	MUST(braid_name_import(&again, bytes, (size_t)len) == len);
	MUST(braid_name_same(&name, &again));
	MUST(braid_name_hash(&name) == braid_name_hash(&again));
	MUST(braid_addr_text(&name.addr).s[0]);
}

/* Numeric hosts only, so that no name server is asked. */
static void try_string(const char *node, const char *service)
{
	union braid_addr addr, again;
	char uri[80];

	if (braid_addr_resolve(node, service, AF_UNSPEC, FI_NUMERICHOST, &addr,
			       1) != 1)
		return;
	MUST(braid_addr_uri(&addr, uri, sizeof(uri)) <= sizeof(uri));
	MUST(braid_addr_resolve(uri, NULL, AF_UNSPEC, FI_NUMERICHOST, &again,
				1) == 1);
	MUST(!braid_addr_compare(&addr, &again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *node = strndup((const char *)data, size);
	char *service;

	MUST(node);
	service = strchr(node, '\n');
	if (service)
		*service++ = '\0';
	try_string(node, service);
	try_query(node);
	free(node);
	try_name(data, size);
	return 0;
}
