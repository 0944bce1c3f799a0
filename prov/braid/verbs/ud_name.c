/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Converts between braid's names and FI_ADDR_IB_UD. */
#include "ud_name.h"

#include <arpa/inet.h>

#include "stand_in.h"

/*
 * Numbers are in the host's byte order.  With no QP the name is a socket
 * address, which braid looks up: `gid` is then the IP address.
 */
struct ud_name {
	uint8_t gid[16];
	uint32_t qp_num;
	union {
		struct {
			uint16_t lid, pkey;
		};
		uint32_t scope; /* with no QP */
	};
	uint16_t port;
	uint8_t service_level;
	uint8_t marker[5]; /* padding, to the real provider */
};

static_assert(sizeof(struct ud_name) == BRAID_UD_NAME_SIZE,
	      "the name's format is fixed");

static const uint8_t marker[5] = { 'b', 'r', 'a', 'i', 'd' };

/* The real provider has another Q_Key, so its device would drop all we sent. */
static int refuse_stranger(void)
{
	braid_tell(
		"the address is not a braid endpoint's, and " BRAID_VERBS_STRANGER);
	return -FI_EINVAL;
}

int braid_ud_name_import(struct braid_name *name, const void *from)
{
	struct ud_name ud;

	if (!from)
		return braid_refuse(FI_EINVAL, "the address is NULL");
	memcpy(&ud, from, sizeof(ud));
	if (memcmp(ud.marker, marker, sizeof(marker)) != 0)
		return refuse_stranger();
	memset(name, 0, sizeof(*name));
	if (ud.qp_num) {
		name->qp_num = ud.qp_num;
		name->lid = ud.lid;
		name->pkey = ud.pkey;
		memcpy(name->gid, ud.gid, sizeof(name->gid));
	}

	/* An InfiniBand GID is no IP address, and a name with a LID needs none.
	 */
	if (name->lid)
		name->addr.sa.sa_family = AF_INET;
	else
		braid_addr_from_ip(&name->addr, ud.gid);
	if (!ud.qp_num && name->addr.sa.sa_family == AF_INET6)
		name->addr.in6.sin6_scope_id = ud.scope;
	braid_addr_set_port(&name->addr, ud.port);
	return 0;
}

int braid_ud_name_export(const struct braid_name *name, void *to, size_t *len)
{
	struct in6_addr ip = braid_addr_ip(&name->addr);
	struct ud_name ud = { .qp_num = name->qp_num,
			      .lid = name->lid,
			      .pkey = name->pkey,
			      .port = braid_addr_port(&name->addr) };

	memcpy(ud.gid, name->lid ? name->gid : ip.s6_addr, sizeof(ud.gid));
	memcpy(ud.marker, marker, sizeof(marker));
	if (!name->qp_num && name->addr.sa.sa_family == AF_INET6)
		ud.scope = name->addr.in6.sin6_scope_id;
	return braid_addr_export(&ud, sizeof(ud), to, len);
}

size_t braid_ud_name_text(const void *from, char *buf, size_t len)
{
	char gid[INET6_ADDRSTRLEN];
	struct ud_name ud;

	memcpy(&ud, from, sizeof(ud));
	inet_ntop(AF_INET6, ud.gid, gid, sizeof(gid));
	return (size_t)snprintf(buf, len, "fi_addr_ib_ud://%s:%x/%x/%x/%x", gid,
				ud.qp_num, ud.lid, ud.pkey, ud.service_level) +
	       1;
}
