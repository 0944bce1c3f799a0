/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sending and receiving on DGRAM endpoints of one netdev. */
#include "../common/inspect.h"
#include "../common/transfer.h"

#define CQ_DATA 0xfeedc0deU
#define ROOM (8 * FX_KIB)

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_pair(struct fx_config config)
{
	config.type = FI_EP_DGRAM;
	fx_pair_open(&pair, &config);
}

static void exchange_on(const char *addr)
{
	size_t mtu;

	open_pair((struct fx_config){ .addr = addr });
	mtu = a->info->ep_attr->max_msg_size;
	for (size_t len = 0; len < mtu; len = 3 * len + 1)
		fx_checked_exchange(a, len);
	fx_checked_exchange(a, mtu);
	CHECK_ZERO(b->buf + mtu, ROOM);
	fx_pair_close(&pair);
}

static void ipv4(void)
{
	exchange_on(fx_env("BRAID_ADDR"));
}

static void ipv6(void)
{
	exchange_on(fx_env("BRAID_ADDR6"));
}

static void link_local(void)
{
	fx_undo("ip address delete fe80::b1/64 dev d0");
	fx_sh("ip address add fe80::b1/64 dev d0 nodad");
	fx_await_domain("fe80::b1%d0", "rxe0");
	exchange_on("fe80::b1%d0");
}

static void oversized_messages(void)
{
	size_t mtu, inject;

	fx_need_braid();
	open_pair((struct fx_config){ 0 });
	mtu = a->info->ep_attr->max_msg_size;
	inject = a->info->tx_attr->inject_size;
	CHECK_EQ(mtu, 4096);
	CHECK_REFUSED(
		fi_send(a->ep, a->buf, mtu + 1, a->desc, a->peer_addr, NULL),
		-FI_EMSGSIZE);
	CHECK_REFUSED(fi_inject(a->ep, a->buf, inject + 1, a->peer_addr),
		      -FI_EMSGSIZE);
	fx_checked_exchange(a, mtu);
	fx_pair_close(&pair);
}

static void received(size_t len, bool with_data)
{
	struct fi_cq_err_entry entry = fx_received(b, 0, len, len);

	CHECK_EQ(entry.flags,
		 FI_MSG | FI_RECV | (with_data ? FI_REMOTE_CQ_DATA : 0));
	CHECK(!with_data || entry.data == CQ_DATA);
	memset(b->buf, 0, len);
}

static void inject_and_cq_data(void)
{
	size_t len;

	open_pair((struct fx_config){ 0 });
	len = a->info->tx_attr->inject_size;
	for (int with_data = 0; with_data < 2; with_data++) {
		fx_recv(b, 0, ROOM);
		fx_fill(a->buf, len, len);
		CHECK_OK(with_data
				 ? fi_injectdata(a->ep, a->buf, len, CQ_DATA,
						 a->peer_addr)
				 : fi_inject(a->ep, a->buf, len, a->peer_addr));
		memset(a->buf, 0, len);
		received(len, with_data);
	}
	fx_recv(b, 0, ROOM);
	fx_fill(a->buf, 1000, 1000);
	CHECK_OK(fi_senddata(a->ep, a->buf, 1000, a->desc, CQ_DATA,
			     a->peer_addr, a->buf));
	received(1000, true);
	CHECK_EQ(fx_expect_tx(a, a->buf).flags, FI_MSG | FI_SEND);
	fx_expect_quiet(a);
	fx_pair_close(&pair);
}

static void iovs_and_unregistered_memory(void)
{
	char from[3000], to[sizeof(from)];

	fx_need_braid();
	open_pair((struct fx_config){ 0 });
	CHECK_EQ(a->info->mode, 0);
	CHECK(!(a->info->domain_attr->mr_mode & FI_MR_LOCAL));
	fx_fill(from, sizeof(from), sizeof(from));
	fx_post(b, &(struct fx_request){
			   .op = FX_RECV, .len = ROOM, .iovs = FX_IOVS });
	CHECK_OK(fi_send(a->ep, from, sizeof(from), NULL, a->peer_addr, from));
	fx_expect_rx(b, b->buf, sizeof(from));
	fx_expect_tx(a, from);

	CHECK_OK(fi_recv(a->ep, to, sizeof(to), NULL, FI_ADDR_UNSPEC, to));
	fx_post(b, &(struct fx_request){
			   .op = FX_SEND, .len = sizeof(to), .iovs = FX_IOVS });
	fx_expect_rx(a, to, sizeof(to));
	CHECK_PAYLOAD(to, sizeof(to), sizeof(to));
	fx_pair_close(&pair);
}

static void truncation_spares_the_endpoint(void)
{
	struct fi_cq_err_entry entry;

	open_pair((struct fx_config){ 0 });
	fx_recv(b, 0, 100);
	fx_send(a, 0, 300, 1);
	entry = fx_expect(b, b->rx_cq, b->buf, FI_ETRUNC);
	CHECK_EQ(entry.len, 100);
	CHECK_EQ(entry.olen, 200);
	CHECK_PAYLOAD(b->buf, 100, 1);
	CHECK_ZERO(b->buf + 100, 200);
	fx_expect_tx(a, a->buf);
	fx_checked_exchange(a, 300);
	fx_pair_close(&pair);
}

static void early_datagrams_are_held(void)
{
	fx_need_braid();
	open_pair((struct fx_config){ 0 });
	for (size_t i = 0; i < 8; i++) {
		fx_send(a, 0, 100, i);
		fx_expect_tx(a, a->buf);
	}
	fx_expect_quiet(b);
	for (size_t i = 0; i < 8; i++) {
		fx_recv(b, 0, 100);
		fx_received(b, 0, 100, i);
	}
	fx_pair_close(&pair);
}

static void flood_is_dropped_and_survived(void)
{
	size_t count;

	open_pair((struct fx_config){ .queue_size = 16 });
	fx_fill(a->buf, 8, 1);
	for (count = 0; count < 3000; count++)
		FX_POST(a, fi_inject(a->ep, a->buf, 8, a->peer_addr));
	fx_expect_quiet(b);

	/* Whatever was held comes first, then a datagram of another length. */
	for (count = 0;; count++) {
		struct fi_cq_err_entry entry;

		CHECK(count <= 3000);
		fx_recv(b, 0, 100);
		fx_send(a, 0, 9, 1);
		fx_expect_tx(a, a->buf);
		entry = fx_next(b, b->rx_cq);
		CHECK_EQ(entry.err, 0);
		CHECK_PAYLOAD(b->buf, entry.len, 1);
		if (entry.len == 9)
			break;
	}
	fx_pair_close(&pair);
}

static void cancel(void)
{
	open_pair((struct fx_config){ 0 });
	fx_recv(b, 0, 100);
	fx_recv(b, 100, 100);
	CHECK_OK(fi_cancel(&b->ep->fid, b->buf));
	fx_expect(b, b->rx_cq, b->buf, FI_ECANCELED);
	fx_send(a, 0, 100, 1);
	fx_received(b, 100, 100, 1);
	CHECK_ZERO(b->buf, 100);
	fx_pair_close(&pair);
}

static void counters_and_selective_completion(void)
{
	open_pair((struct fx_config){ .counters = true, .selective = true });
	for (size_t i = 0; i < 5; i++) {
		fx_recv(b, 0, 100);
		fx_send(a, 0, 100, i);
		fx_received(b, 0, 100, i);
		CHECK_OK(fi_cntr_wait(a->tx_cntr, i + 1, 15000));
	}
	fx_expect_quiet(a);
	CHECK_EQ(fi_cntr_read(a->tx_cntr), 5);
	CHECK_EQ(fi_cntr_read(b->rx_cntr), 5);
	fx_post(a,
		&(struct fx_request){ .op = FX_SEND, .flags = FI_COMPLETION });
	fx_expect_tx(a, a->buf);
	fx_pair_close(&pair);
}

static void shared_contexts(void)
{
	struct fid_ep *second;

	open_pair((struct fx_config){ .shared = true });
	second = fx_endpoint(b, b->info);
	fx_checked_exchange(a, 100);
	a->peer_addr = fx_insert(a, second);
	fx_checked_send(a, 200);
	CHECK_OK(fi_close(&second->fid));
	fx_pair_close(&pair);
}

static void sread_wakes(void)
{
	struct fi_cq_data_entry entry;

	open_pair((struct fx_config){ .cq_wait = FI_WAIT_FD });
	fx_recv(b, 0, 100);
	CHECK_EQ(fi_cq_sread(b->rx_cq, &entry, 1, NULL, 20), -FI_EAGAIN);
	fx_send(a, 0, 100, 1);
	CHECK_EQ(fi_cq_sread(a->tx_cq, &entry, 1, NULL, 15000), 1);
	CHECK_EQ(fi_cq_sread(b->rx_cq, &entry, 1, NULL, 15000), 1);
	CHECK_PAYLOAD(b->buf, 100, 1);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(ipv4),
	FX_CASE(ipv6),
	FX_CASE(link_local),
	FX_CASE(oversized_messages),
	FX_CASE(inject_and_cq_data),
	FX_CASE(iovs_and_unregistered_memory),
	FX_CASE(truncation_spares_the_endpoint),
	FX_CASE(early_datagrams_are_held),
	FX_CASE(flood_is_dropped_and_survived),
	FX_CASE(cancel),
	FX_CASE(counters_and_selective_completion),
	FX_CASE(shared_contexts),
	FX_CASE(sread_wakes),
};

FX_MAIN(cases)
