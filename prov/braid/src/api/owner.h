/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The binary interface of fi_peer(3), by which another provider, the *owner*,
 * lends its CQs, counters and receive queue.  libfabric 1.17's headers have an
 * older one, so it is stated here.  It has had this form since libfabric 2.3.
 */
#ifndef BRAID_API_OWNER_H
#define BRAID_API_OWNER_H

#include <rdma/fi_endpoint.h>

#define BRAID_OWNER_VERSION FI_VERSION(2, 3)

/* The context of an open call that has FI_PEER. */
struct braid_owner_context {
	size_t size;
	void *object; /* one of the three below */
};

struct braid_owner_cq {
	struct fid fid;
	const struct {
		size_t size;
		ssize_t (*succeeded)(struct braid_owner_cq *cq, void *context,
				     uint64_t flags, size_t len, void *buf,
				     uint64_t data, uint64_t tag,
				     fi_addr_t source);
		ssize_t (*failed)(struct braid_owner_cq *cq,
				  const struct fi_cq_err_entry *entry);
	} * ops;
};

struct braid_owner_cntr {
	struct fid fid;
	const struct {
		size_t size;
		void (*count[2])(
			struct braid_owner_cntr *cntr); /* by failure */
	} * ops;
};

/* A receive of the owner's, or its record of a message that awaits one. */
struct braid_owner_entry {
	struct braid_owner_srx *srx;
	fi_addr_t source;
	size_t len;
	uint64_t tag, data, flags;
	void *context;
	size_t count;
	void **desc;
	void *ours, *theirs;
	struct iovec *iov;
};

struct braid_owner_message {
	fi_addr_t source;
	size_t len;
	uint64_t tag;
};

/* What the owner calls.  Here and below, each pair is untagged, then tagged. */
struct braid_owner_calls {
	size_t size;
	int (*start[2])(struct braid_owner_entry *entry);
	int (*discard[2])(struct braid_owner_entry *entry);
};

struct braid_owner_srx {
	struct fid_ep fid;
	const struct {
		size_t size;
		/* -FI_ENOENT: there is no receive, and queue() must follow. */
		int (*match[2])(struct braid_owner_srx *srx,
				struct braid_owner_message *message,
				struct braid_owner_entry **entry);
		int (*queue[2])(struct braid_owner_entry *entry);
		void (*each_stranger)(struct braid_owner_srx *srx,
				      fi_addr_t (*source_of)(
					      struct braid_owner_entry *entry));
		void (*release)(struct braid_owner_entry *entry);
	} * ops;
	const struct braid_owner_calls *calls;
};

#endif
