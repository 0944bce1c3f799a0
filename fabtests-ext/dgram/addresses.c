/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address vectors, and how a DGRAM endpoint learns who sent a datagram. */
#include "../common/inspect.h"
#include "../common/transfer.h"

#define PEERS 3
#define SERVICE "4711"

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* Both sides have endpoints, and their address vectors are empty. */
static void prepare(struct fx_config config)
{
	config.type = FI_EP_DGRAM;
	fx_pair_prepare(&pair, &config, &config);
	a->ep = fx_endpoint(a, a->info);
	b->ep = fx_endpoint(b, b->info);
}

static void check_lookup(fi_addr_t addr, const struct fx_name *name)
{
	struct fx_name found = { .len = sizeof(found.bytes) };

	CHECK_OK(fi_av_lookup(a->av, addr, found.bytes, &found.len));
	CHECK_EQ(found.len, name->len);
	CHECK(!memcmp(found.bytes, name->bytes, name->len));
}

static void insert_many(enum fi_av_type type)
{
	char packed[PEERS * sizeof(struct fx_name)], *end = packed;
	struct fx_name names[PEERS];
	struct fid_ep *eps[PEERS];
	fi_addr_t addrs[PEERS];

	prepare((struct fx_config){ .av_type = type });
	for (size_t i = 0; i < PEERS; i++) {
		eps[i] = i ? fx_endpoint(b, b->info) : b->ep;
		names[i] = fx_name_of(eps[i]);
		CHECK(names[i].len <= 64);
		end = mempcpy(end, names[i].bytes, names[i].len);
	}
	CHECK_EQ(fi_av_insert(a->av, packed, PEERS, addrs, 0, NULL), PEERS);
	for (size_t i = 0; i < PEERS; i++) {
		CHECK(type != FI_AV_TABLE || addrs[i] == i);
		check_lookup(addrs[i], &names[i]);
		b->ep = eps[i];
		a->peer_addr = addrs[i];
		fx_checked_send(a, 100);
		fx_close_ep(b);
	}
	fx_pair_close(&pair);
}

static void table(void)
{
	insert_many(FI_AV_TABLE);
}

static void map(void)
{
	insert_many(FI_AV_MAP);
}

static void short_buffers_and_text(void)
{
	char text[256] = "";
	struct fx_name name;
	size_t len = 4;

	fx_need_braid();
	prepare((struct fx_config){ 0 });
	name = fx_name_of(b->ep);
	CHECK_EQ(fi_getname(&b->ep->fid, text, &len), -FI_ETOOSMALL);
	CHECK_EQ(len, name.len);
	len = 4;
	CHECK_OK(fi_av_lookup(a->av, fx_insert(a, b->ep), text, &len));
	CHECK_EQ(len, name.len);
	CHECK_ZERO(text + 4, sizeof(text) - 4);

	len = 4;
	fi_av_straddr(a->av, name.bytes, text, &len);
	CHECK(len > 4 && len <= sizeof(text));
	CHECK_EQ(strlen(text), 3);
	CHECK(fi_av_straddr(a->av, name.bytes, text, &len) == text);
	CHECK_EQ(strlen(text) + 1, len);
	CHECK_TEXT(text, b->config.addr);
	fx_pair_close(&pair);
}

static void removed_address_is_refused(void)
{
	size_t len = 64;
	fi_addr_t gone;

	fx_need_braid();
	prepare((struct fx_config){ .av_type = FI_AV_TABLE });
	gone = a->peer_addr = fx_insert(a, b->ep);
	fx_checked_send(a, 100);
	CHECK_OK(fi_av_remove(a->av, &gone, 1, 0));
	CHECK_REFUSED(fi_inject(a->ep, "", 1, gone), -FI_EINVAL);
	CHECK_REFUSED(fi_inject(a->ep, "", 1, 1000000), -FI_EINVAL);
	CHECK_REFUSED(fi_inject(a->ep, "", 1, FI_ADDR_NOTAVAIL), -FI_EINVAL);
	CHECK(fi_av_lookup(a->av, gone, a->buf, &len) < 0);
	CHECK(fi_av_remove(a->av, &gone, 1, 0) < 0);
	CHECK_REFUSED(fi_close(&a->av->fid), -FI_EBUSY);

	/* The index is used again, and leads to the new endpoint. */
	fx_close_ep(b);
	b->ep = fx_endpoint(b, b->info);
	CHECK_EQ(fx_insert(a, b->ep), gone);
	fx_checked_send(a, 100);
	fx_pair_close(&pair);
}

static void one_bad_name_among_good(void)
{
	char packed[PEERS * sizeof(struct fx_name)] = "";
	int errors[PEERS] = { -1, -1, -1 };
	fi_addr_t addrs[PEERS];
	struct fx_name name;

	fx_need_braid();
	prepare((struct fx_config){ 0 });
	name = fx_name_of(a->ep);
	memcpy(packed, name.bytes, name.len);
	memcpy(packed + 2 * name.len, fx_name_of(b->ep).bytes, name.len);
	CHECK_REFUSED(
		fi_av_insert(a->av, packed, PEERS, addrs, FI_SYNC_ERR, errors),
		2);
	CHECK(!errors[0] && errors[1] && !errors[2]);
	CHECK_EQ(addrs[1], FI_ADDR_NOTAVAIL);
	a->peer_addr = addrs[2];
	fx_checked_send(a, 100);
	CHECK_REFUSED(fi_av_insert(a->av, NULL, 1, addrs, 0, NULL), -FI_EINVAL);
	fx_pair_close(&pair);
}

static void serve_on_port(const char *addr)
{
	struct fi_info *info;

	fx_need_braid();
	prepare((struct fx_config){ .addr = addr });
	fx_close_ep(b);
	info = fx_getinfo(&b->config, addr, SERVICE, FI_SOURCE);
	b->ep = fx_endpoint(b, info);
	fi_freeinfo(info);
}

static void node_and_service_resolve(void)
{
	serve_on_port(fx_env("BRAID_ADDR"));
	CHECK_EQ(fi_av_insertsvc(a->av, b->config.addr, SERVICE, &a->peer_addr,
				 0, NULL),
		 1);
	/* Sends wait for the look-up and keep their order. */
	for (size_t i = 0; i < PEERS; i++) {
		fx_recv(b, 100 * i, 100);
		fx_send(a, 100 * i, 100, i);
	}
	for (size_t i = 0; i < PEERS; i++) {
		fx_received(b, 100 * i, 100, i);
		fx_expect_tx(a, a->buf + 100 * i);
	}
	fx_pair_close(&pair);
}

static void destination_of_getinfo_resolves(void)
{
	struct fi_info *info;

	serve_on_port(fx_env("BRAID_ADDR6"));
	info = fx_getinfo(&a->config, b->config.addr, SERVICE, 0);
	a->peer_addr = fx_insert_name(a, info->dest_addr);
	fi_freeinfo(info);
	fx_checked_send(a, 100);
	fx_pair_close(&pair);
}

static void service_that_nobody_offers(void)
{
	serve_on_port(fx_env("BRAID_ADDR"));
	CHECK_EQ(fi_av_insertsvc(a->av, b->config.addr, "4712", &a->peer_addr,
				 0, NULL),
		 1);
	fx_send(a, 0, 100, 1);
	CHECK(fx_next(a, a->tx_cq).err);
	a->peer_addr = fx_insert(a, b->ep);
	fx_checked_send(a, 100);
	fx_pair_close(&pair);
}

static void greet(uint64_t seed)
{
	fx_recv(b, 0, 100);
	fx_send(a, 0, 100, seed);
	fx_expect_tx(a, a->buf);
}

static void source_is_reported(void)
{
	prepare((struct fx_config){ .caps = FI_SOURCE });
	a->peer_addr = fx_insert(a, b->ep);
	greet(1);
	CHECK_EQ(fx_expect_from(b), FI_ADDR_NOTAVAIL);
	CHECK_PAYLOAD(b->buf, 100, 1);

	fx_insert(b, b->ep);
	b->peer_addr = fx_insert(b, a->ep);
	greet(2);
	CHECK_EQ(fx_expect_from(b), b->peer_addr);
	CHECK_PAYLOAD(b->buf, 100, 2);
	fx_pair_close(&pair);
}

static void answer_stranger_on(const char *addr)
{
	prepare((struct fx_config){ .addr = addr,
				    .caps = FI_SOURCE | FI_SOURCE_ERR });
	a->peer_addr = fx_insert(a, b->ep);
	greet(1);
	b->peer_addr = fx_insert_name(b, fx_expect_stranger(b).bytes);
	CHECK_PAYLOAD(b->buf, 100, 1);
	fx_checked_send(b, 100);
	greet(2);
	CHECK_EQ(fx_expect_from(b), b->peer_addr);
	fx_pair_close(&pair);
}

static void stranger_can_be_answered(void)
{
	answer_stranger_on(fx_env("BRAID_ADDR"));
	answer_stranger_on(fx_env("BRAID_ADDR6"));
}

static void add_addresses(const char *first, const char *second)
{
	fx_sh("ip address flush dev d0 to 10.0.0.0/8");
	fx_await_domain(first, NULL);
	fx_await_domain(second, NULL);
	fx_sh("ip address add %s/24 dev d0; ip address add %s/24 dev d0", first,
	      second);
	fx_await_domain(second, "rxe0");
}

static void macvlan_has_its_own_endpoint(void)
{
	const struct fx_config child = { .type = FI_EP_DGRAM,
					 .addr = "203.0.113.1" };

	fx_need_braid();
	fx_undo("ip link delete mv0");
	fx_sh("ip link add mv0 link d0 up type macvlan && ip address add %s/24 dev mv0",
	      child.addr);
	fx_await_domain(child.addr, "rxe0");
	fx_pair_prepare(&pair, &child, &child);
	a->ep = fx_endpoint(a, a->info);
	b->ep = fx_endpoint(b, b->info);
	a->peer_addr = fx_insert(a, b->ep);
	CHECK_TEXT(fx_ep_info(a->ep).netdev, "mv0");
	fx_checked_send(a, 100);
	fx_pair_close(&pair);
}

static void gid_indexes_move(void)
{
	fx_undo("ip address flush dev d0 to 10.0.0.0/8");
	add_addresses("10.1.0.1", "10.2.0.1");
	fx_pair_open(&pair, &(struct fx_config){ .addr = "10.1.0.1",
						 .type = FI_EP_DGRAM,
						 .caps = FI_SOURCE });
	fx_checked_exchange(a, 100);
	add_addresses("10.2.0.1", "10.1.0.1");
	fx_expect_quiet(a);

	/* A stale handle would send from the other address. */
	greet(1);
	CHECK_EQ(fx_expect_from(b), b->peer_addr);
	CHECK_PAYLOAD(b->buf, 100, 1);
	fx_pair_close(&pair);
}

static void peer_on_another_device(void)
{
	struct fi_cq_err_entry entry;
	char buf[256];
	const char *text;

	fx_need_braid();
	fx_pair_prepare(&pair, &(struct fx_config){ .type = FI_EP_DGRAM },
			&(struct fx_config){ .addr = fx_env("BRAID_ADDR2"),
					     .type = FI_EP_DGRAM });
	fx_pair_join(&pair);
	fx_recv(b, 0, 100);
	fx_send(a, 0, 100, 1);
	entry = fx_expect(a, a->tx_cq, a->buf, FI_EDOMAIN);
	text = fi_cq_strerror(a->tx_cq, entry.prov_errno, entry.err_data, buf,
			      sizeof(buf));
	CHECK_TEXT(text, b->config.addr);
	CHECK_TEXT(text, a->info->domain_attr->name);
	CHECK_TEXT(text, b->info->domain_attr->name);
	fx_expect_quiet(b);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(table),
	FX_CASE(map),
	FX_CASE(short_buffers_and_text),
	FX_CASE(removed_address_is_refused),
	FX_CASE(one_bad_name_among_good),
	FX_CASE(node_and_service_resolve),
	FX_CASE(destination_of_getinfo_resolves),
	FX_CASE(service_that_nobody_offers),
	FX_CASE(source_is_reported),
	FX_CASE(stranger_can_be_answered),
	FX_CASE(macvlan_has_its_own_endpoint),
	FX_CASE(gid_indexes_move),
	FX_CASE(peer_on_another_device),
};

FX_MAIN(cases)
