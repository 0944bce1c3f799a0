/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RMA by the device on regions whose keys are not the device's.  A connection
 * remembers what the peer's directory (mem/directory.h) has said of each key.
 * If that has become stale, the peer's device refuses the request; the key is
 * then looked up again, and the request is replayed in its place in the order.
 *
 * A target with FI_RMA_EVENT hears of the accesses in COUNT packets, each of
 * which follows those that it counts.
 */
#ifndef BRAID_RDM_KEYS_H
#define BRAID_RDM_KEYS_H

#include "rdm/tx.h"

struct braid_key {
	struct braid_map_node node;
	struct braid_listing listing; /* no flags while unlisted, or unknown */
	uint64_t due[2]; /* writes and reads that no COUNT has had */
	bool unknown; /* it is being looked up */
	bool fresh; /* no request has relied on the last look-up yet */
	unsigned int uses_left; /* unlisted: until it is looked up again */
	struct braid_list known, unasked, uncounted; /* in the connection's */
};

static BRAID_INLINE struct braid_key *braid_key_find(
	const struct braid_rdm_conn *conn, uint64_t key)
{
	struct braid_map_node *node = braid_map_find(&conn->keys, key);

	return node ? container_of(node, struct braid_key, node) : NULL;
}

static BRAID_INLINE bool braid_key_serves(const struct braid_key *key,
					  bool read, uint64_t addr, size_t len)
{
	const struct braid_listing *listing = &key->listing;

	return listing->flags &
		       (read ? BRAID_LISTED_READ : BRAID_LISTED_WRITE) &&
	       braid_within(addr, len, listing->base, listing->len);
}

/* The device's address for one of the application's. */
static BRAID_INLINE uint64_t braid_key_iova(const struct braid_key *key,
					    uint64_t addr)
{
	return key->listing.iova + (addr - key->listing.base);
}

void braid_key_count_soon(struct braid_rdm_conn *conn, struct braid_key *key);

/* Marks an operation, whose flags are set, as one that this key has aimed. */
static BRAID_INLINE void braid_key_use(struct braid_rdm_conn *conn,
				       struct braid_key *key,
				       struct braid_op *op, bool read,
				       uint64_t addr)
{
	op->flags |= BRAID_OP_BY_KEY;
	op->key = key->node.key;
	op->addr = addr;
	key->fresh = false;
	op->counted = key->listing.flags & BRAID_LISTED_COUNTS &&
		      !(op->flags & BRAID_OP_TIED);
	if (op->counted && !key->due[read]++)
		braid_key_count_soon(conn, key);
}

static BRAID_INLINE bool braid_keys_may_be_listed(
	const struct braid_rdm_conn *conn)
{
	return conn->base.state == BRAID_CONN_CONNECTING ||
	       braid_rdm_peer_has(conn, BRAID_FEATURE_DIRECTORY);
}

/*
 * Finds the key by which the device can do a request, or NULL if the peer's
 * software must.  Returns 0, BRAID_RDM_LATER or an error.
 */
ssize_t braid_key_resolve(struct braid_rdm_conn *conn,
			  const struct braid_request *request,
			  struct braid_key **out);

/* These two serve struct braid_conn_ops. */
bool braid_key_aim(struct braid_conn *base, struct braid_op *op);
void braid_key_missed(struct braid_conn *base, struct braid_op *op);

/* Posts the look-ups and the COUNT packets that are due. */
void braid_keys_progress(struct braid_rdm_conn *conn);
void braid_keys_drop(struct braid_rdm_conn *conn);

#endif
