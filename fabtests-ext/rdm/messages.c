/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tagged and untagged messages of every size and form between RDM endpoints. */
#include "../common/rdm.h"

#define GUARD 64
#define TAG 0xfedcba9876543210ULL
#define DATA 0x8899aabbccddeeffULL

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* One of each protocol: inject, eager, rendezvous, striped. */
static const size_t kinds[] = { 8, 5000, FX_PREFIXED, FX_MEDIUM, FX_LARGE };

static void post_receive(bool tagged, size_t at, size_t len)
{
	if (tagged)
		fx_trecv(b, at, len, TAG);
	else
		fx_recv(b, at, len);
}

static void post_send(bool tagged, size_t at, size_t len, uint64_t seed)
{
	if (tagged)
		fx_tsend(a, at, len, TAG, seed);
	else
		fx_send(a, at, len, seed);
}

/* Messages arrive in order, so all before this one are there once it is. */
static void let_arrive(void)
{
	FX_POST(a, fi_tinject(a->ep, "", 0, a->peer_addr, ~TAG));
	FX_POST(b, fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, ~TAG, 0, b));
	CHECK_EQ(fx_find(b, b->rx_cq, b).err, 0);
}

/* The odd places keep both buffers off every alignment. */
static void transfer(bool tagged, bool early, size_t len)
{
	const uint64_t kind = tagged ? FI_TAGGED : FI_MSG;
	const uint64_t mask = FI_TAGGED | FI_MSG | FI_SEND | FI_RECV |
			      FI_REMOTE_CQ_DATA | FI_MULTI_RECV;
	struct fi_cq_err_entry entry;

	memset(b->buf, 0, 1 + len + GUARD);
	if (!early)
		post_receive(tagged, 1, len + GUARD);
	post_send(tagged, 3, len, len + early);
	if (early) {
		let_arrive();
		post_receive(tagged, 1, len + GUARD);
	}
	entry = fx_find_rx(b, 1, len, len + early);
	CHECK_EQ(entry.flags & mask, kind | FI_RECV);
	CHECK(!tagged || entry.tag == TAG);
	CHECK_ZERO(b->buf, 1);
	CHECK_ZERO(b->buf + 1 + len, GUARD);
	CHECK_EQ(fx_find_tx(a, 3).flags & mask, kind | FI_SEND);
}

static void sweep(size_t largest)
{
	for (int form = 0; form < 4; form++) {
		bool tagged = form & 1, early = form & 2;

		for (size_t len = 191; len <= 193; len++)
			transfer(tagged, early, len);
		for (size_t len = 1; len <= largest; len *= 4) {
			transfer(tagged, early, len - 1);
			if (len <= FX_EAGER)
				transfer(tagged, early, len);
			transfer(tagged, early, len + 1);
		}
	}
}

static void sizes_without_descriptors(void)
{
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	sweep(256 * FX_KIB);
	fx_rdm_close(&pair);
}

static void sizes_with_descriptors(void)
{
	const struct fx_config config = fx_rdm((struct fx_config){
		.threading = FI_THREAD_DOMAIN, .av_type = FI_AV_MAP });

	fx_pair_open(&pair, &config);
	sweep(256 * FX_KIB);
	fx_rdm_close(&pair);
}

static void slow_huge_messages(void)
{
	fx_rdm_open(&pair, (struct fx_config){ .buf_size = 65 * FX_MIB });
	transfer(true, false, 16 * FX_MIB);
	transfer(false, true, 64 * FX_MIB + 1);
	fx_rdm_close(&pair);
}

static void ipv6(void)
{
	fx_rdm_open(&pair, (struct fx_config){ .addr = fx_env("BRAID_ADDR6") });
	for (size_t i = 0; i < FX_COUNT(kinds); i++)
		fx_checked_exchange(a, kinds[i]);
	fx_rdm_close(&pair);
}

/* The pieces lie in reverse order, so adjacent memory hides no mistake. */
static void scatter(struct iovec *iov, size_t count, char *buf, size_t len)
{
	for (size_t i = 0; i < count; i++) {
		size_t piece = i + 1 < count ? (i == 1 ? 0 : len / 3) : len;

		iov[i].iov_base = buf + (count - 1 - i) * (FX_LARGE + GUARD);
		iov[i].iov_len = piece;
		len -= piece;
	}
}

static void transfer_vectors(size_t sent, size_t received, size_t len)
{
	static char whole[FX_LARGE];
	struct iovec from[FX_IOVS], to[FX_IOVS];
	size_t at = 0;

	scatter(from, sent, a->buf, len);
	scatter(to, received, b->buf, len);
	fx_fill(whole, len, sent);
	for (size_t i = 0; i < sent; at += from[i++].iov_len)
		memcpy(from[i].iov_base, whole + at, from[i].iov_len);
	FX_POST(a, fi_tsendv(a->ep, from, NULL, sent, a->peer_addr, TAG, a));
	if (sent % 2)
		let_arrive();
	FX_POST(b, fi_trecvv(b->ep, to, NULL, received, FI_ADDR_UNSPEC, TAG, 0,
			     b));
	fx_expect_rx(b, b, len);
	fx_expect_tx(a, a);
	for (size_t i = at = 0; i < received; at += to[i++].iov_len)
		CHECK(!memcmp(to[i].iov_base, whole + at, to[i].iov_len));
}

static void vectors(void)
{
	fx_rdm_open(&pair, (struct fx_config){ .buf_size = 2 * FX_MIB });
	CHECK(a->info->tx_attr->iov_limit >= FX_IOVS);
	CHECK(b->info->rx_attr->iov_limit >= FX_IOVS);
	for (size_t i = 0; i < FX_COUNT(kinds); i++)
		for (size_t count = 1; count <= FX_IOVS; count++)
			transfer_vectors(count, FX_IOVS + 1 - count, kinds[i]);
	fx_rdm_close(&pair);
}

static void transfer_mixed(bool tagged, bool early)
{
	const size_t count = 2 * FX_COUNT(kinds);

	for (size_t i = 0; !early && i < count; i++)
		post_receive(tagged, i * FX_LARGE, FX_LARGE);
	for (size_t i = 0; i < count; i++)
		post_send(tagged, i * FX_LARGE, kinds[i * 3 % 4], i + early);
	if (early)
		let_arrive();
	for (size_t i = 0; early && i < count; i++)
		post_receive(tagged, i * FX_LARGE, FX_LARGE);
	for (size_t i = 0; i < count; i++) {
		fx_find_rx(b, i * FX_LARGE, kinds[i * 3 % 4], i + early);
		fx_find_tx(a, i * FX_LARGE);
	}
}

/* The first batch is posted before there is a connection. */
static void short_messages_never_overtake(void)
{
	fx_rdm_open(&pair, (struct fx_config){ .buf_size = 16 * FX_LARGE });
	for (int form = 0; form < 4; form++)
		transfer_mixed(form & 1, form & 2);
	fx_rdm_close(&pair);
}

static void post_inject(int form, size_t len)
{
	const fi_addr_t to = a->peer_addr;

	if (form == 0)
		FX_POST(a, fi_inject(a->ep, a->buf, len, to));
	else if (form == 1)
		FX_POST(a, fi_tinject(a->ep, a->buf, len, to, TAG));
	else if (form == 2)
		FX_POST(a, fi_injectdata(a->ep, a->buf, len, DATA, to));
	else if (form == 3)
		FX_POST(a, fi_tinjectdata(a->ep, a->buf, len, DATA, to, TAG));
	else
		fx_post(a, &(struct fx_request){ .op = FX_SEND,
						 .len = len,
						 .iovs = 3,
						 .flags = FI_INJECT });
}

static void inject_frees_the_buffer_at_once(void)
{
	size_t len;

	fx_rdm_open(&pair, (struct fx_config){ 0 });
	len = a->info->tx_attr->inject_size;
	for (int form = 0; form < 5; form++) {
		fx_fill(a->buf, len, form);
		post_inject(form, len);
		memset(a->buf, 0, len);
	}
	for (int form = 0; form < 5; form++) {
		struct fi_cq_err_entry entry;

		post_receive(form % 2, 0, len);
		entry = fx_find_rx(b, 0, len, form);
		CHECK_EQ(!!(entry.flags & FI_REMOTE_CQ_DATA), form / 2 == 1);
		CHECK(form / 2 != 1 || entry.data == DATA);
	}
	/* Only the form with a context completes. */
	fx_find_tx(a, 0);
	fx_expect_quiet(a);
	fx_rdm_close(&pair);
}

static void transfer_data(bool tagged, bool early, size_t len)
{
	struct fi_cq_err_entry entry;

	if (!early)
		post_receive(tagged, 0, len);
	fx_fill(a->buf, len, tagged);
	if (tagged)
		FX_POST(a, fi_tsenddata(a->ep, a->buf, len, NULL, DATA + len,
					a->peer_addr, TAG, a->buf));
	else
		FX_POST(a, fi_senddata(a->ep, a->buf, len, NULL, DATA + len,
				       a->peer_addr, a->buf));
	if (early) {
		let_arrive();
		post_receive(tagged, 0, len);
	}
	entry = fx_find_rx(b, 0, len, tagged);
	CHECK(entry.flags & FI_REMOTE_CQ_DATA);
	CHECK_EQ(entry.data, DATA + len);
	fx_find_tx(a, 0);
}

static void cq_data(void)
{
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	CHECK_EQ(a->info->domain_attr->cq_data_size, sizeof(uint64_t));
	for (int form = 0; form < 4; form++) {
		transfer_data(form & 1, form & 2, 0);
		for (size_t i = 0; i < FX_COUNT(kinds); i++)
			transfer_data(form & 1, form & 2, kinds[i]);
	}
	fx_rdm_close(&pair);
}

static void truncate_to(bool tagged, bool early, size_t len, size_t room)
{
	struct fi_cq_err_entry entry;

	memset(b->buf, 0, len);
	if (!early)
		post_receive(tagged, 0, room);
	post_send(tagged, 0, len, room);
	if (early) {
		let_arrive();
		post_receive(tagged, 0, room);
	}
	entry = fx_find(b, b->rx_cq, b->buf);
	CHECK_EQ(entry.err, FI_ETRUNC);
	CHECK_EQ(entry.len, room);
	CHECK_EQ(entry.olen, len - room);
	CHECK(!tagged || entry.tag == TAG);
	CHECK_PAYLOAD(b->buf, room, room);
	CHECK_ZERO(b->buf + room, len - room);
	fx_find_tx(a, 0);
}

static void truncation_spares_the_connection(void)
{
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	for (size_t i = 0; i < FX_COUNT(kinds); i++)
		for (int early = 0; early < 2; early++) {
			truncate_to(early, early, kinds[i], 0);
			truncate_to(true, early, kinds[i], 5);
			truncate_to(!early, early, kinds[i], kinds[i] - 1);
		}
	fx_checked_exchange(a, FX_LARGE);
	fx_rdm_close(&pair);
}

static void to_self(void)
{
	fx_group_open(a, 1, (struct fx_config){ .caps = FI_SOURCE });
	a->peer_addr = 0;
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		fx_trecv(a, FX_LARGE, FX_LARGE, TAG);
		fx_tsend(a, 0, kinds[i], TAG, i);
		CHECK_EQ(fx_expect_from(a), 0);
		CHECK_PAYLOAD(a->buf + FX_LARGE, kinds[i], i);
		fx_find_tx(a, 0);

		fx_tsend(a, 0, kinds[i], TAG, ~i);
		fx_await_arrival(a, TAG);
		fx_trecv(a, FX_LARGE, FX_LARGE, TAG);
		fx_find_rx(a, FX_LARGE, kinds[i], ~i);
		fx_find_tx(a, 0);
	}
	fx_group_close(a, 1);
}

static void bad_calls_are_refused(void)
{
	struct iovec iov[FX_IOVS + 1] = { 0 };
	size_t too_long;

	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ .av_type = FI_AV_TABLE });
	too_long = a->info->tx_attr->inject_size + 1;
	CHECK_REFUSED(fi_tinject(a->ep, a->buf, too_long, a->peer_addr, TAG),
		      -FI_EMSGSIZE);
	CHECK_REFUSED(fi_tsendv(a->ep, iov, NULL, FX_COUNT(iov), a->peer_addr,
				TAG, NULL),
		      -FI_EINVAL);
	CHECK_REFUSED(
		fi_recvv(a->ep, iov, NULL, FX_COUNT(iov), FI_ADDR_UNSPEC, NULL),
		-FI_EINVAL);
	CHECK_REFUSED(fi_inject(a->ep, "", 1, a->peer_addr + 1), -FI_EINVAL);
	CHECK_REFUSED(fi_inject(a->ep, "", 1, FI_ADDR_UNSPEC), -FI_EINVAL);
	fx_checked_exchange(a, 8);
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(sizes_without_descriptors),
	FX_CASE(sizes_with_descriptors),
	FX_CASE(ipv6),
	FX_CASE(vectors),
	FX_CASE(short_messages_never_overtake),
	FX_CASE(inject_frees_the_buffer_at_once),
	FX_CASE(cq_data),
	FX_CASE(truncation_spares_the_connection),
	FX_CASE(to_self),
	FX_CASE(bad_calls_are_refused),
	FX_CASE(slow_huge_messages),
};

FX_MAIN(cases)
