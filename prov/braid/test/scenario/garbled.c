/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A peer whose headers are wrong, one byte at a time.  Its messages may be lost
 * or wrong, but nothing is written outside a receive, and both sides close.
 */
#include "bed.h"

#define LEN FX_MEDIUM
#define STEPS 30

static struct damage {
	enum sim_traffic kind;
	unsigned int skip;
	size_t at;
	uint8_t flip;
} damage;

static _Atomic size_t hits;
static struct fx_request message = { .op = FX_SEND, .at = LEN, .len = LEN };

static void tamper(enum sim_traffic kind, uint8_t *data, size_t len)
{
	if (kind == damage.kind && !damage.skip-- && damage.at < len) {
		data[damage.at] ^= damage.flip;
		hits++;
	}
}

static void send_garbled(struct fx_config config, struct damage wanted)
{
	struct fi_cq_err_entry entry;
	size_t receives = 0;

	config.buf_size = 3 * LEN;
	bed_open("roce", config);
	fx_checked_send(a, 8);
	memset(b->buf, 0, 8);
	damage = wanted;
	sim_tamper(tamper);
	fx_recv(b, LEN, LEN);
	fx_fill(a->buf + LEN, message.len, 1);
	fx_post(a, &message);
	for (int i = 0; i < STEPS; i++) {
		fx_progress(a);
		if (fx_poll(b->rx_cq, &entry)) {
			CHECK(entry.op_context == b->buf + LEN && !receives++);
			CHECK(entry.len <= LEN);
		}
	}
	CHECK_ZERO(b->buf, LEN);
	CHECK_ZERO(b->buf + 2 * LEN, LEN);
	bed_close();
}

static void garble_each(struct fx_config config, enum sim_traffic kind,
			unsigned int messages, size_t header)
{
	bed_set("FI_BRAID_STRIPE_MIN", 8 * FX_KIB);
	for (unsigned int skip = 0; skip < messages; skip++) {
		for (size_t at = 0; at < header; at++) {
			send_garbled(config,
				     (struct damage){ kind, skip, at, 0x01 });
			send_garbled(config,
				     (struct damage){ kind, skip, at, 0x84 });
		}
	}
	CHECK(hits >= 2 * header);
}

static void mailbox_rts(void)
{
	garble_each((struct fx_config){ 0 }, SIM_WRITE_DATA, 1, 40);
}

static void rdm_rts_and_reply(void)
{
	garble_each((struct fx_config){ .type = FI_EP_RDM, .no_desc = true },
		    SIM_SEND_DATA, 2, 64);
}

static void rdm_prefix_message_and_ack(void)
{
	message.len = FX_PREFIXED;
	message.flags = FI_DELIVERY_COMPLETE;
	garble_each((struct fx_config){ .type = FI_EP_RDM, .no_desc = true },
		    SIM_SEND_DATA, 3, 8);
}

/* The feature is the top bit of the CM data's seventh and eighth bytes. */
static void hide_cancelling(enum sim_traffic kind, uint8_t *data, size_t len)
{
	if (kind == SIM_CM_DATA && len > 7)
		data[7] &= 0x7f;
}

static void peer_cannot_cancel(void)
{
	bed_prepare("roce", (struct fx_config){ .type = FI_EP_RDM });
	sim_tamper(hide_cancelling);
	fx_pair_join(&pair);
	fx_send(a, 0, LEN, 1);
	fi_cancel(&a->ep->fid, a->buf); /* the peer may not be known yet */
	fx_expect_quiet(a);
	CHECK_TEXT(fx_log_take(), "cannot be cancelled");
	CHECK_REFUSED(fi_cancel(&a->ep->fid, a->buf), -FI_EOPNOTSUPP);
	fx_recv(b, 0, LEN);
	fx_received(b, 0, LEN, 1);
	fx_expect_tx(a, a->buf);
	bed_close();
}

/* The request to cancel becomes an answer, which its receiver never asked for.
 */
static void rdm_cancel_step(void)
{
	for (uint8_t flip = 1; flip <= 3; flip += 2) {
		struct fi_cq_err_entry entry;

		bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
		fx_tsend(a, 0, LEN, 1, 1);
		fx_await_arrival(b, 1);
		damage = (struct damage){ SIM_SEND_DATA, 0, 2, flip };
		sim_tamper(tamper);
		CHECK_OK(fi_cancel(&a->ep->fid, a->buf));
		entry = fx_next(a, a->tx_cq);
		CHECK(entry.err && entry.err != FI_ECANCELED);
		CHECK_TEXT(fx_log_take(), "that nobody asked for");
		bed_close();
	}
}

static const struct fx_case cases[] = {
	FX_CASE(mailbox_rts),
	FX_CASE(rdm_rts_and_reply),
	FX_CASE(rdm_prefix_message_and_ack),
	FX_CASE(rdm_cancel_step),
	FX_CASE(peer_cannot_cancel),
};

FX_MAIN(cases)
