/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A lease stands for an address and port that this process holds although
 * nobody has asked for that address.  It is revoked for whoever does ask, or
 * wants a lease of a higher rank.  Other processes ask by an abstract socket,
 * which like rdma_cm's ports belongs to the network namespace.
 *
 * Every call here holds the control lock.
 */
#ifndef BRAID_DEVICE_LEASE_H
#define BRAID_DEVICE_LEASE_H

#include "util/addr.h"
#include "util/control.h"
#include "util/error.h"

enum braid_rank {
	BRAID_RANK_OTHER_DEVICE, /* its callers are only refused */
	BRAID_RANK_OWN_DEVICE, /* other users cannot have it */
	BRAID_RANK_NAMED, /* no lease: the application has given the address */
};

struct braid_lease {
	union braid_addr addr;
	enum braid_rank rank;
	/* Frees the address, and then calls braid_lease_close(). */
	void (*revoke)(struct braid_lease *lease);
	struct braid_watch watch;
	struct braid_list entry;
};

/*
 * The caller sets the first three members, opens the lease, binds the address,
 * and then starts or closes the lease.  So no asker finds the address taken and
 * nobody to ask.  Opening fails with EADDRINUSE if another process has the
 * lease.
 */
int braid_lease_open(struct braid_lease *lease, struct braid_error *error);
void braid_lease_start(struct braid_lease *lease);
void braid_lease_close(struct braid_lease *lease);

/* Revokes this process's leases that are in the way of a bind. */
void braid_leases_revoke(const union braid_addr *addr, enum braid_rank rank);

/* The same for another process's.  Returns whether one has answered. */
bool braid_leases_ask(const union braid_addr *addr, enum braid_rank rank);

#endif
