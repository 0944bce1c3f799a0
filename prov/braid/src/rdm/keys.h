/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RMA by the device on regions whose keys are not the device's.  A connection
 * remembers what the peer's directory (mem/directory.h) has said of each key.
 * If that has become stale, the peer's device refuses the request, which is
 * then *recalled*: it starts anew, after another look-up.
 *
 * A target with FI_RMA_EVENT hears of the accesses in COUNT packets, each of
 * which follows those that it counts.  Few may be unheard, so that one peer
 * never uses up the receives of a target that is not running.
 */
#ifndef BRAID_RDM_KEYS_H
#define BRAID_RDM_KEYS_H

#include "rdm/tx.h"

enum braid_access {
	BRAID_ACCESS_NONE,
	BRAID_ACCESS_READ = BRAID_LISTED_READ,
	BRAID_ACCESS_WRITE = BRAID_LISTED_WRITE,
	BRAID_ACCESS_BOTH, /* an atomic that fetches and writes */
	BRAID_ACCESSES
};

static BRAID_INLINE enum braid_access braid_rma_access(uint64_t flags)
{
	return flags & FI_READ ? BRAID_ACCESS_READ : BRAID_ACCESS_WRITE;
}

struct braid_key {
	struct braid_map_node node;
	struct braid_listing listing; /* no flags while unlisted, or unknown */
	uint64_t refused_iova; /* of a listing that the device has refused */
	uint64_t due[BRAID_ACCESSES]; /* those that no COUNT has had */
	bool unknown; /* it is being looked up */
	bool fresh; /* no request has relied on the last look-up yet */
	unsigned int uses_left; /* unlisted: until it is looked up again */
	unsigned int patience; /* the uses that the next look-up grants */
	struct braid_list known, unasked, uncounted; /* in the connection's */
};

static BRAID_INLINE struct braid_key *braid_key_find(
	const struct braid_rdm_conn *conn, uint64_t key)
{
	struct braid_map_node *node = braid_map_find(&conn->keys, key);

	return node ? container_of(node, struct braid_key, node) : NULL;
}

static BRAID_INLINE bool braid_key_serves(const struct braid_key *key,
					  enum braid_access access,
					  uint64_t addr, size_t len)
{
	const struct braid_listing *listing = &key->listing;

	return (listing->flags & access) == access &&
	       braid_within(addr, len, listing->base, listing->len);
}

/* The device's address for one of the application's. */
static BRAID_INLINE uint64_t braid_key_iova(const struct braid_key *key,
					    uint64_t addr)
{
	return key->listing.iova + (addr - key->listing.base);
}

/* The access, if the target wants to hear of it.  `key` may be NULL. */
static BRAID_INLINE enum braid_access braid_key_counts(
	const struct braid_key *key, enum braid_access access)
{
	uint32_t flag = access == BRAID_ACCESS_READ
				? BRAID_LISTED_COUNTS_READS
				: BRAID_LISTED_COUNTS_WRITES;

	return key && key->listing.flags & flag ? access : BRAID_ACCESS_NONE;
}

void braid_key_count_soon(struct braid_rdm_conn *conn, struct braid_key *key);
/* For an access that has completed. */
void braid_key_count_done(struct braid_rdm_conn *conn, uint64_t value,
			  enum braid_access access);

/*
 * Marks an operation, whose flags are set, as one that can be recalled.  `key`
 * is NULL for an atomic by a key of the device's.
 */
static BRAID_INLINE void braid_key_use(struct braid_rdm_conn *conn,
				       struct braid_key *key,
				       struct braid_op *op,
				       const struct braid_request *request,
				       enum braid_access counted)
{
	op->flags |= BRAID_OP_BY_KEY;
	op->key = request->key;
	op->addr = request->addr;
	op->counted = (uint8_t)counted;
	if (request->flags & FI_RMA && request->flags & FI_READ)
		conn->has_read = true;
	if (key)
		key->fresh = false;
	if (key && counted && !key->due[counted]++)
		braid_key_count_soon(conn, key);
}

static BRAID_INLINE bool braid_keys_may_be_listed(
	const struct braid_rdm_conn *conn)
{
	return conn->base.state == BRAID_CONN_CONNECTING ||
	       braid_rdm_peer_has(conn, BRAID_FEATURE_DIRECTORY);
}

/* For a request that no listing serves: 0 if the peer's software must. */
ssize_t braid_key_look_up(struct braid_rdm_conn *conn,
			  const struct braid_request *request, size_t len);

/*
 * Finds the key by which the device can do a request, or leaves `*out` if the
 * peer's software must.  Returns 0, BRAID_RDM_LATER or an error.
 */
static BRAID_INLINE ssize_t braid_key_resolve(
	struct braid_rdm_conn *conn, const struct braid_request *request,
	enum braid_access access, size_t len, struct braid_key **out)
{
	struct braid_key *key = braid_key_find(conn, request->key);

	if (!key || !len || !braid_key_serves(key, access, request->addr, len))
		return braid_key_look_up(conn, request, len);
	*out = key;
	return 0;
}

/* The peer's device has refused an operation. */
void braid_key_distrust(struct braid_rdm_conn *conn, const struct braid_op *op);
/* Whether it has lately refused an atomic by this key of its own. */
bool braid_key_was_refused(struct braid_rdm_conn *conn, uint64_t value);

/* For struct braid_conn_ops. */
void braid_key_missed(struct braid_conn *base, struct braid_op *op);

void braid_keys_heard(struct braid_rdm_conn *conn,
		      const struct braid_packet *packet);

/* Posts the look-ups and the COUNT packets that are due. */
void braid_keys_progress(struct braid_rdm_conn *conn);
void braid_keys_drop(struct braid_rdm_conn *conn);

#endif
