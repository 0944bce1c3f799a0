/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An operation that the peer's device refuses costs no other. */
#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define SLOT FX_MIB

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_pair(enum fi_ep_type type)
{
	struct fx_config config = { .caps = FI_RMA,
				    .lanes = 2,
				    .buf_size = 6 * SLOT };

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_STRIPE_MIN", "16K", 1));
	if (type == FI_EP_RDM)
		config = fx_rdm(config);
	fx_pair_open(&pair, &config);
	fx_checked_exchange(a, FX_LARGE);
}

static uint64_t stale_key(void)
{
	struct fid_mr *mr =
		fx_register(b, b->buf, SLOT, FI_REMOTE_READ | FI_REMOTE_WRITE);
	uint64_t key = fi_mr_key(mr);

	CHECK_OK(fi_close(&mr->fid));
	return key;
}

/* Slot 0 is the bad operation's.  A large send is before it, and more behind.
 */
static void post_before(void)
{
	fx_recv(b, SLOT, FX_LARGE);
	fx_send(a, SLOT, FX_LARGE, 1);
}

static void post_behind(void)
{
	fx_fill(a->buf + 2 * SLOT, WORD, 2);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = 2 * SLOT,
					 .peer_at = 2 * SLOT,
					 .len = WORD });
	fx_recv(b, 3 * SLOT, WORD);
	fx_send(a, 3 * SLOT, WORD, 3);
	fx_fill(b->buf + 4 * SLOT, FX_LARGE, 4);
	fx_post(a, &(struct fx_request){ .op = FX_READ,
					 .at = 4 * SLOT,
					 .peer_at = 4 * SLOT,
					 .len = FX_LARGE });
}

static void check_the_others(void)
{
	for (size_t slot = 1; slot <= 4; slot++)
		fx_find_tx(a, slot * SLOT);
	fx_find_rx(b, SLOT, FX_LARGE, 1);
	fx_find_rx(b, 3 * SLOT, WORD, 3);
	CHECK_PAYLOAD(b->buf + 2 * SLOT, WORD, 2);
	CHECK_PAYLOAD(a->buf + 4 * SLOT, FX_LARGE, 4);
	fx_checked_exchange(a, FX_LARGE);
}

static void refuse(enum fx_op op, size_t len, uint64_t flags)
{
	uint64_t good_key = a->peer_key;

	memset(b->buf, 0, 5 * SLOT);
	fx_fill(a->buf, len, 9);
	post_before();
	a->peer_key = stale_key();
	fx_post(a,
		&(struct fx_request){ .op = op, .len = len, .flags = flags });
	a->peer_key = good_key;
	post_behind();
	CHECK_EQ(fx_find(a, a->tx_cq, a->buf).err, FI_EACCES);
	CHECK_ZERO(b->buf, len);
	check_the_others();
}

static void refuse_each(enum fi_ep_type type)
{
	open_pair(type);
	for (size_t len = WORD; len <= FX_LARGE; len += FX_LARGE - WORD) {
		refuse(FX_READ, len, 0);
		refuse(FX_WRITE, len, 0);
		refuse(FX_WRITE, len, FI_REMOTE_CQ_DATA);
	}
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	fx_pair_close(&pair);
}

static void msg_stale_keys(void)
{
	refuse_each(FI_EP_MSG);
}

static void rdm_stale_keys(void)
{
	refuse_each(FI_EP_RDM);
}

static void msg_send_is_too_long(void)
{
	open_pair(FI_EP_MSG);
	post_before();
	fx_recv(b, 0, WORD);
	fx_send(a, 0, 2 * WORD, 9);
	post_behind();
	CHECK(fx_find(a, a->tx_cq, a->buf).err);
	CHECK_EQ(fx_find(b, b->rx_cq, b->buf).err, FI_ETRUNC);
	check_the_others();
	fx_pair_close(&pair);
}

static void msg_buffer_is_outside_its_region(void)
{
	struct fid_mr *small;

	open_pair(FI_EP_MSG);
	small = fx_register(a, a->buf, WORD, FI_WRITE);
	for (size_t len = FX_KIB; len <= FX_LARGE; len += FX_LARGE - FX_KIB) {
		post_before();
		FX_POST(a, fi_write(a->ep, a->buf, len, fi_mr_desc(small), 0,
				    a->peer_buf, a->peer_key, a->buf));
		post_behind();
		CHECK(fx_find(a, a->tx_cq, a->buf).err);
		check_the_others();
	}
	CHECK_OK(fi_close(&small->fid));
	fx_pair_close(&pair);
}

/* The send waits for its receive, and is flushed by each of the peer's faults.
 */
static void msg_waiting_send_gets_no_blame(void)
{
	open_pair(FI_EP_MSG);
	fx_send(b, SLOT, WORD, 1);
	for (int i = 0; i < 20; i++) {
		fx_failed_write(a);
		a->peer_key--;
	}
	fx_recv(a, SLOT, WORD);
	fx_received(a, SLOT, WORD, 1);
	fx_expect_tx(b, b->buf + SLOT);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(msg_buffer_is_outside_its_region),
	FX_CASE(msg_waiting_send_gets_no_blame),
	FX_CASE(msg_stale_keys),
	FX_CASE(rdm_stale_keys),
	FX_CASE(msg_send_is_too_long),
};

FX_MAIN(cases)
