/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends and takes grants, and looks for one when the credit has run out. */
#include "transport/credit.h"

#include "transport/ctrl.h"
#include "transport/timers.h"

#define COUNT_MASK 0x7fffffffU
#define HOLD 0x80000000U

/* iWARP: so many flushes look for a grant in a row, and later ones pause. */
#define EAGER_PROBES 16

static uint32_t own_grant(const struct braid_conn *conn)
{
	return (conn->credit.granted & COUNT_MASK) |
	       (conn->credit.holds ? HOLD : 0);
}

void braid_credit_grant(struct braid_conn *conn, uint32_t count, bool hold)
{
	if ((int32_t)(count - conn->credit.granted) > 0)
		conn->credit.granted = count;
	/* An idle sender posts no flush that would bring it the release. */
	if (!conn->ep->device->iwarp || (conn->credit.holds && !hold))
		braid_credit_push(conn);
	conn->credit.holds = hold;
	if (conn->cm.rtr)
		__atomic_store_n(&conn->cm.rtr->words.word,
				 htole64(braid_rtr_word(own_grant(conn))),
				 __ATOMIC_RELEASE);
}

void braid_credit_push(struct braid_conn *conn)
{
	conn->credit.due = true;
	braid_conn_schedule(conn, 0);
}

static bool grant_done(struct braid_ctrl *ctrl, const struct ibv_wc *wc)
{
	ctrl->conn->credit.due |= wc->status != IBV_WC_SUCCESS;
	return false;
}

void braid_credit_send(struct braid_conn *conn)
{
	static const struct braid_ctrl_kind kind = { false, grant_done };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND_WITH_IMM,
				    .imm_data = htobe32(own_grant(conn)) };
	struct braid_lane *lane = conn->ordered;
	struct braid_ctrl *ctrl = NULL;

	if (braid_conn_has_credits(conn) &&
	    !(ctrl = braid_ctrl_get(lane, &kind)))
		return;
	conn->credit.due = false;
	if (!ctrl)
		return;
	lane->uncounted +=
		conn->cm.rtr ? braid_ctrl_post_word(
				       ctrl, braid_rtr_word(own_grant(conn)),
				       offsetof(struct braid_rtr_words, grant))
			     : braid_ctrl_post(ctrl, &send);
}

void braid_credit_take(struct braid_conn *conn, uint32_t grant)
{
	uint32_t more = (grant - conn->credit.limit) & COUNT_MASK;

	if (more > COUNT_MASK / 2)
		return;
	conn->credit.limit += more;
	conn->credit.held = grant & HOLD;
	if (more)
		conn->credit.probes = 0;
}

void braid_credit_refresh(struct braid_conn *conn)
{
	uint64_t word = le64toh(
		__atomic_load_n(&conn->cm.rtr->words.grant, __ATOMIC_ACQUIRE));

	if (word == braid_rtr_word((uint32_t)word) &&
	    braid_conn_has_credits(conn))
		braid_credit_take(conn, (uint32_t)word);
}

static void probe(struct braid_conn *conn)
{
	uint64_t now = braid_now_ms();

	braid_conn_watch(conn);
	if (conn->flush.placed < conn->flush.seq)
		return;
	if (conn->credit.probes < EAGER_PROBES) {
		conn->credit.probes++;
	} else if (now == conn->credit.probed_ms) {
		braid_conn_retry(conn);
		return;
	}
	conn->credit.probed_ms = now;
	conn->waits |= BRAID_WAIT_PROBE;
}

bool braid_credit_renew(struct braid_conn *conn)
{
	if (!braid_conn_has_credits(conn))
		conn->credit.limit += COUNT_MASK;
	else if (conn->cm.rtr)
		probe(conn);
	else if (!conn->credit.limit &&
		 !(conn->cm.remote.features & BRAID_FEATURE_RING))
		conn->credit.limit = BRAID_FIRST_GRANT;
	else
		braid_conn_watch(conn);
	return braid_credit_is_left(conn);
}
