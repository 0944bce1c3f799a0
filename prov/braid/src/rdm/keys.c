/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Looks keys up in a peer's directory, and tells it of counted accesses. */
#include "rdm/keys.h"

#include "transport/ctrl.h"

#define MOST_KEYS 1024 /* of one peer; beyond them the oldest is forgotten */
/* A key that is not listed may be used again for a region that is. */
#define UNLISTED_USES 1024
/* Trying a key of the device's again costs a suspension. */
#define REFUSED_USES (1 << 20)
#define MOST_UNHEARD 16

static void forget(struct braid_rdm_conn *conn, struct braid_key *key)
{
	braid_map_del(&conn->keys, &key->node);
	braid_list_del(&key->known);
	braid_list_del(&key->unasked);
	braid_list_del(&key->uncounted);
	free(key);
}

static void ask(struct braid_rdm_conn *conn, struct braid_key *key)
{
	key->unknown = true;
	key->listing.flags = 0;
	braid_list_add(&conn->unasked, &key->unasked);
	braid_conn_schedule(&conn->base, 0);
}

static struct braid_key *find_or_add(struct braid_rdm_conn *conn,
				     uint64_t value)
{
	struct braid_key *key = braid_key_find(conn, value);

	if (key)
		return key;
	if (conn->keys.count >= MOST_KEYS) {
		key = container_of(conn->known.next, struct braid_key, known);
		if (!key->unknown && !braid_list_linked(&key->uncounted))
			forget(conn, key);
	}
	key = calloc(1, sizeof(*key));
	if (!key)
		return NULL;
	key->patience = UNLISTED_USES;
	braid_list_init(&key->unasked);
	braid_list_init(&key->uncounted);
	braid_list_add(&conn->known, &key->known);
	braid_map_add(&conn->keys, &key->node, value);
	return key;
}

/* A look-up that is lost with its lane is posted again. */
static bool look_up_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(ctrl->conn);
	struct braid_key *key = braid_key_find(conn, ctrl->key);

	if (wc->status != IBV_WC_SUCCESS) {
		ask(conn, key);
		return false;
	}
	braid_bucket_find(&ctrl->bucket, ctrl->key, &key->listing);
	if (key->listing.iova == key->refused_iova)
		key->listing.flags = 0;
	key->unknown = false;
	key->fresh = true;
	key->uses_left = key->patience;
	key->patience = (unsigned int)braid_min(2 * (size_t)key->patience,
						UNLISTED_USES);
	return false;
}

static void post_look_ups(struct braid_rdm_conn *conn)
{
	static const struct braid_ctrl_kind kind = { false, look_up_done };
	struct braid_ctrl *ctrl;

	while (!braid_list_empty(&conn->unasked) &&
	       (ctrl = braid_ctrl_get(conn->base.ordered, &kind))) {
		ctrl->key = container_of(braid_list_pop(&conn->unasked),
					 struct braid_key, unasked)
				    ->node.key;
		braid_ctrl_post_read(ctrl, sizeof(ctrl->bucket),
				     braid_bucket_offset(ctrl->key));
	}
}

/* What a fresh listing does not allow, the peer's software answers for. */
ssize_t braid_key_look_up(struct braid_rdm_conn *conn,
			  const struct braid_request *request, size_t len)
{
	struct braid_key *key;

	if (conn->base.state == BRAID_CONN_CONNECTING)
		return BRAID_RDM_LATER;
	if (!len || !conn->base.cm.resumes)
		return 0;
	key = find_or_add(conn, request->key);
	if (!key)
		return braid_refuse(FI_ENOMEM, "no memory for a peer's key");
	if (key->unknown)
		return BRAID_RDM_LATER;
	if (!key->fresh && (key->listing.flags || !key->uses_left)) {
		ask(conn, key);
		return BRAID_RDM_LATER;
	}
	key->fresh = false;
	key->uses_left -= !key->listing.flags;
	return 0;
}

/*
 * The same listing is not used again.  A region may be out of the directory
 * only for an alert, so the next look-ups come soon.
 */
void braid_key_distrust(struct braid_rdm_conn *conn, const struct braid_op *op)
{
	struct braid_key *key = find_or_add(conn, op->key);

	if (!key)
		return;
	if (!(conn->base.cm.remote.features & BRAID_FEATURE_DIRECTORY)) {
		key->uses_left = REFUSED_USES;
	} else if (key->listing.flags &&
		   braid_within(op->striped.remote.pieces->addr, 1,
				key->listing.iova, key->listing.len)) {
		key->refused_iova = key->listing.iova;
		key->patience = 1;
		ask(conn, key);
	}
}

bool braid_key_was_refused(struct braid_rdm_conn *conn, uint64_t value)
{
	struct braid_key *key = braid_key_find(conn, value);

	if (key && !--key->uses_left)
		forget(conn, key);
	return key != NULL;
}

/* What comes during a batch, or while a COUNT is under way, shares the next. */
void braid_key_count_soon(struct braid_rdm_conn *conn, struct braid_key *key)
{
	if (braid_list_linked(&key->uncounted))
		return;
	braid_list_add(&conn->uncounted, &key->uncounted);
	if (braid_conn_has_batch(&conn->base) || conn->counts_under_way ||
	    conn->counts_unheard >= MOST_UNHEARD)
		braid_rdm_conn_note_debt(conn);
	else
		braid_conn_schedule(&conn->base, 0);
}

static void count_sent(struct braid_op *op, const struct braid_error *error)
{
	struct braid_rdm_conn *conn = braid_rdm_conn_of(op->conn);

	conn->counts_under_way--;
	if (!braid_list_empty(&conn->uncounted))
		braid_conn_schedule(&conn->base, 0);
}

void braid_key_count_done(struct braid_rdm_conn *conn, uint64_t value,
			  enum braid_access access)
{
	struct braid_key *key = find_or_add(conn, value);

	if (!key)
		braid_rdm_conn_abort(conn, FI_ENOMEM,
				     "no memory for a peer's key");
	else if (!key->due[access]++)
		braid_key_count_soon(conn, key);
}

void braid_keys_heard(struct braid_rdm_conn *conn,
		      const struct braid_packet *packet)
{
	if (packet->id > conn->counts_unheard) {
		braid_rdm_conn_violation(conn,
					 "an answer that nothing waits for");
		return;
	}
	conn->counts_unheard -= packet->id;
	if (!braid_list_empty(&conn->uncounted))
		braid_conn_schedule(&conn->base, 0);
}

/* A SEND may pass a READ or an atomic, unless it is fenced. */
static bool send_count(struct braid_rdm_conn *conn, struct braid_key *key)
{
	bool asks = conn->counts_unasked + 1 == MOST_UNHEARD / 2;
	struct braid_packet count;
	struct braid_op *op;
	char *unused;

	braid_packet_init(&count, BRAID_PACKET_COUNT);
	count.id = asks ? MOST_UNHEARD / 2 : 0;
	count.len = key->due[BRAID_ACCESS_WRITE];
	count.reads = key->due[BRAID_ACCESS_READ];
	count.data = key->due[BRAID_ACCESS_BOTH];
	count.key = key->node.key;
	op = braid_packet_load(conn, &count, &unused);
	if (!op)
		return false;
	op->flags |=
		key->due[BRAID_ACCESS_READ] || conn->atomics ? FI_FENCE : 0;
	op->key = key->node.key;
	op->finish = count_sent;
	memset(key->due, 0, sizeof(key->due));
	conn->counts_under_way++;
	conn->counts_unheard++;
	conn->counts_unasked = asks ? 0 : conn->counts_unasked + 1;
	braid_list_del(&key->uncounted);
	braid_conn_submit(&conn->base, op);
	return true;
}

/* The COUNT that has a failed access comes after it, and so has not arrived. */
void braid_key_missed(struct braid_conn *base, struct braid_op *op)
{
	enum braid_access access = op->counted;
	struct braid_op *later = op->next;
	struct braid_packet count;

	if (!access)
		return;
	op->counted = BRAID_ACCESS_NONE;
	while (later && (later->finish != count_sent || later->key != op->key))
		later = later->next;
	if (!later) {
		braid_key_find(braid_rdm_conn_of(base), op->key)->due[access]--;
		return;
	}
	braid_packet_decode(&count, later->data, later->striped.len);
	count.len -= access == BRAID_ACCESS_WRITE;
	count.reads -= access == BRAID_ACCESS_READ;
	count.data -= access == BRAID_ACCESS_BOTH;
	braid_packet_encode(&count, later->data);
}

void braid_keys_progress(struct braid_rdm_conn *conn)
{
	bool idle = !conn->counts_under_way;

	post_look_ups(conn);
	while (idle && !braid_list_empty(&conn->uncounted) &&
	       (conn->counts_unheard < MOST_UNHEARD || conn->rdm->closing) &&
	       !braid_conn_has_failed(&conn->base) &&
	       send_count(conn, container_of(conn->uncounted.next,
					     struct braid_key, uncounted)))
		;
	braid_rdm_conn_note_debt(conn);
}

void braid_keys_drop(struct braid_rdm_conn *conn)
{
	while (!braid_list_empty(&conn->known))
		forget(conn,
		       container_of(conn->known.next, struct braid_key, known));
	braid_map_fini(&conn->keys);
	braid_rdm_conn_note_debt(conn);
}
