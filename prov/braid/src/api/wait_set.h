/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Wait sets: one descriptor, and one fi_wait(), for CQs, counters and EQs of
 * any of a fabric's domains.  Call these with no lock.
 */
#ifndef BRAID_API_WAIT_SET_H
#define BRAID_API_WAIT_SET_H

#include "api/fabric.h"
#include "util/list.h"

struct braid_wait_member {
	struct braid_list entry;
	struct braid_wait_set *set; /* NULL while it is in none */
	int fd;
	/* Any thread.  Readies `fd` for a sleep, unless there is news. */
	bool (*has_news)(struct braid_wait_member *member);
};

int braid_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
			struct fid_wait **fid);
int braid_wait_set_trywait(struct fid *fid);

/* For an object's attributes: does nothing unless `kind` is FI_WAIT_SET. */
int braid_wait_set_add(enum fi_wait_obj kind, struct fid_wait *fid,
		       struct braid_wait_member *member, int fd,
		       bool (*has_news)(struct braid_wait_member *member));
void braid_wait_set_remove(struct braid_wait_member *member);

#endif
