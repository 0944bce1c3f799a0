/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Names as strings, ranges of them, user ids, and the protocols' numbers. */
#include "../common/rdm.h"

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void prepare(struct fx_config config)
{
	fx_need_braid();
	fx_pair_prepare(&pair, &config, &config);
}

static void open_endpoints(void)
{
	a->ep = fx_endpoint(a, a->info);
	b->ep = fx_endpoint(b, b->info);
}

static void protocols_are_published(void)
{
	static const uint32_t protocols[] = {
		[FI_EP_MSG] = FI_BRAID_PROTO_MSG,
		[FI_EP_DGRAM] = FI_BRAID_PROTO_DGRAM,
		[FI_EP_RDM] = FI_BRAID_PROTO_RDM,
	};

	fx_need_braid();
	for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_RDM; type++) {
		struct fi_info *hints = fx_hints(&(struct fx_config){ 0 });
		struct fi_info *list;

		hints->caps = FI_MSG;
		hints->ep_attr->type = FI_EP_UNSPEC;
		hints->ep_attr->protocol = protocols[type];
		CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &list));
		for (struct fi_info *info = list; info; info = info->next)
			CHECK_EQ(info->ep_attr->type, type);
		fi_freeinfo(list);
		fi_freeinfo(hints);
	}
}

static void check_string(const char *name, size_t len, const char *host)
{
	char start[80];

	snprintf(start, sizeof(start),
		 strchr(host, ':') ? "fi_sockaddr_in6://[%s]:"
				   : "fi_sockaddr_in://%s:",
		 host);
	CHECK_TEXT(name, start);
	CHECK_EQ(len, strlen(name) + 1);
}

static void exchange_by_strings(enum fi_ep_type type, const char *host)
{
	struct fx_name name, found = { .len = sizeof(found.bytes) };
	const char *names[] = { "fi_shm://other", NULL, name.bytes };
	fi_addr_t addrs[FX_COUNT(names)];

	prepare((struct fx_config){ .type = type,
				    .addr = host,
				    .addr_format = FI_ADDR_STR,
				    .caps = FI_SOURCE | FI_SOURCE_ERR });
	CHECK_EQ(a->info->addr_format, FI_ADDR_STR);
	check_string(a->info->src_addr, a->info->src_addrlen, host);
	open_endpoints();
	name = fx_name_of(b->ep);
	check_string(name.bytes, name.len, host);
	CHECK_EQ(fi_av_insert(a->av, names, FX_COUNT(names), addrs, 0, NULL),
		 1);
	CHECK_EQ(addrs[0] & addrs[1], FI_ADDR_NOTAVAIL);
	a->peer_addr = addrs[2];
	CHECK_OK(fi_av_lookup(a->av, a->peer_addr, found.bytes, &found.len));
	CHECK(!strcmp(found.bytes, name.bytes));

	/* The stranger's name goes in as it is, with no pointer to it. */
	fx_recv(b, 0, 8);
	fx_send(a, 0, 8, 1);
	name = fx_expect_stranger(b);
	CHECK_EQ(name.len, strlen(name.bytes) + 1);
	b->peer_addr = fx_insert_name(b, name.bytes);
	fx_expect_tx(a, a->buf);
	fx_checked_exchange(b, 100);
	fx_pair_close(&pair);
}

static void rdm_takes_strings(void)
{
	exchange_by_strings(FI_EP_RDM, fx_env("BRAID_ADDR"));
	exchange_by_strings(FI_EP_RDM, fx_env("BRAID_ADDR6"));
}

static void dgram_takes_strings(void)
{
	exchange_by_strings(FI_EP_DGRAM, fx_env("BRAID_ADDR"));
	exchange_by_strings(FI_EP_DGRAM, fx_env("BRAID_ADDR6"));
}

static void msg_takes_strings(void)
{
	struct fx_name name = { .len = sizeof(name.bytes) }, peer = name;
	struct fi_info *hints, *info, *request;

	prepare((struct fx_config){ .addr_format = FI_ADDR_STR });
	CHECK_OK(fi_passive_ep(b->fabric, b->info, &b->pep, NULL));
	CHECK_OK(fi_pep_bind(b->pep, &b->eq->fid, 0));
	CHECK_OK(fi_listen(b->pep));
	CHECK_OK(fi_getname(&b->pep->fid, name.bytes, &name.len));
	check_string(name.bytes, name.len, b->config.addr);

	hints = fx_hints(&a->config);
	hints->addr_format = FI_ADDR_STR;
	hints->dest_addr = strdup(name.bytes);
	hints->dest_addrlen = name.len;
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	CHECK(!strcmp(info->dest_addr, name.bytes));
	a->ep = fx_endpoint(a, info);
	CHECK_OK(fi_connect(a->ep, name.bytes, NULL, 0));
	request = fx_expect_event(b, FI_CONNREQ).info;
	check_string(request->dest_addr, request->dest_addrlen, a->config.addr);
	fx_accept(b, request);
	CHECK_OK(fi_getpeer(a->ep, peer.bytes, &peer.len));
	CHECK(!strcmp(peer.bytes, name.bytes));
	fx_checked_exchange(a, 100);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	fx_pair_close(&pair);
}

static void check_entry(fi_addr_t addr, const char *host, uint16_t port)
{
	union fx_sockaddr found;

	CHECK_OK(fi_av_lookup(a->av, addr, &found, &(size_t){ sizeof(found) }));
	CHECK(fx_same_host(&found, host));
	CHECK_EQ(fx_port(&found), port);
}

static int insert_range(const char *node, size_t nodes, const char *service,
			size_t services)
{
	return fi_av_insertsym(a->av, node, nodes, service, services, NULL, 0,
			       NULL);
}

static void ranges_are_inserted_in_order(void)
{
	char port[12];

	prepare((struct fx_config){ .type = FI_EP_RDM });
	open_endpoints();
	CHECK_EQ(insert_range("10.1.1.255", 2, "5000", 2), 4);
	check_entry(0, "10.1.1.255", 5000);
	check_entry(1, "10.1.1.255", 5001);
	check_entry(2, "10.1.2.0", 5000);
	check_entry(3, "10.1.2.0", 5001);
	CHECK_EQ(insert_range("2001:db8::ffff", 2, "65535", 1), 2);
	check_entry(5, "2001:db8::1:0", 65535);

	CHECK_EQ(insert_range("10.1.1.1", 0, "5000", 2), 0);
	CHECK_REFUSED(insert_range("10.1.1.1", 1, "65535", 2), -FI_EINVAL);
	CHECK_REFUSED(insert_range("10.1.1.1", 1, NULL, 2), -FI_EINVAL);
	CHECK_REFUSED(insert_range("255.255.255.255", 2, "1", 1), -FI_EINVAL);
	CHECK_REFUSED(insert_range("localhost", 2, "1", 1), -FI_EINVAL);
	CHECK_REFUSED(insert_range("::1", SIZE_MAX, "1", 2), -FI_EINVAL);

	snprintf(port, sizeof(port), "%d", fx_name_port(b->ep) - 1);
	CHECK_EQ(insert_range(b->config.addr, 1, port, 2), 2);
	a->peer_addr = 7;
	fx_checked_send(a, 100);
	fx_pair_close(&pair);
}

static fi_addr_t source_at_b(void)
{
	fi_addr_t source;

	fx_recv(b, 0, 8);
	fx_send(a, 0, 8, 1);
	source = fx_expect_from(b);
	fx_expect_tx(a, a->buf);
	return source;
}

static void ids_come_with_insertion(enum fi_ep_type type, uint64_t caps)
{
	fi_addr_t addr = 0xabcdef0123;

	prepare((struct fx_config){ .type = type, .caps = FI_SOURCE | caps });
	CHECK_EQ(b->info->caps & FI_AV_USER_ID, caps & FI_AV_USER_ID);
	CHECK_EQ(b->info->domain_attr->caps & FI_AV_USER_ID,
		 caps & FI_AV_USER_ID);
	open_endpoints();
	a->peer_addr = fx_insert(a, b->ep);
	CHECK_EQ(fx_insert(b, b->ep), 0);
	CHECK_REFUSED(fi_av_insert(b->av, fx_name_of(a->ep).bytes, 1, NULL,
				   FI_AV_USER_ID, NULL),
		      -FI_EINVAL);
	CHECK_EQ(fi_av_insert(b->av, fx_name_of(a->ep).bytes, 1, &addr,
			      FI_AV_USER_ID, NULL),
		 1);
	b->peer_addr = addr;
	CHECK_EQ(addr, 1);
	CHECK_EQ(source_at_b(), 0xabcdef0123);
	fx_checked_exchange(b, 100);

	/* The table grows; then the entry is used again, and has no id. */
	CHECK_EQ(fi_av_insertsym(b->av, "10.0.0.1", 600, "1", 1, NULL, 0, NULL),
		 600);
	CHECK_EQ(source_at_b(), 0xabcdef0123);
	CHECK_OK(fi_av_remove(b->av, &addr, 1, 0));
	CHECK_EQ(fx_insert(b, a->ep), 1);
	CHECK_EQ(source_at_b(), 1);
	fx_pair_close(&pair);
}

static void user_ids_come_with_insertion(void)
{
	ids_come_with_insertion(FI_EP_RDM, FI_AV_USER_ID | FI_DIRECTED_RECV);
	ids_come_with_insertion(FI_EP_RDM, FI_SOURCE_ERR);
	ids_come_with_insertion(FI_EP_DGRAM, FI_AV_USER_ID);
}

/* Headers before 1.20 lack the call, which is the tenth of the table. */
static int set_user_id(struct fid_av *av, fi_addr_t addr, fi_addr_t id)
{
#if FI_MAJOR_VERSION >= 2 || FI_MINOR_VERSION >= 20
	return fi_av_set_user_id(av, addr, id, 0);
#else
	const struct {
		size_t size;
		int (*calls[10])(struct fid_av *av, fi_addr_t addr,
				 fi_addr_t id, uint64_t flags);
	} *ops = (const void *)av->ops;

	CHECK(ops->size >= sizeof(*ops));
	return ops->calls[9](av, addr, id, 0);
#endif
}

static void user_ids_are_set_later(void)
{
	struct fi_av_attr attr = { .flags = FI_AV_USER_ID };
	struct fid_av *av;

	prepare((struct fx_config){ .type = FI_EP_RDM });
	CHECK_REFUSED(fi_av_open(b->domain, &attr, &av, NULL), -FI_EINVAL);
	fx_pair_close(&pair);

	prepare((struct fx_config){ .type = FI_EP_RDM,
				    .caps = FI_SOURCE | FI_SOURCE_ERR |
					    FI_AV_USER_ID });
	CHECK_OK(fi_close(&b->av->fid));
	CHECK_OK(fi_av_open(b->domain, &attr, &b->av, NULL));
	fx_pair_join(&pair);
	CHECK_EQ(source_at_b(), FI_ADDR_NOTAVAIL);
	CHECK_OK(set_user_id(b->av, b->peer_addr, 42));
	CHECK_EQ(source_at_b(), 42);
	CHECK_REFUSED(set_user_id(b->av, 9, 42), -FI_EINVAL);
	CHECK_REFUSED(set_user_id(a->av, a->peer_addr, 42), -FI_EINVAL);
	CHECK_REFUSED(fi_av_insert(b->av, fx_name_of(a->ep).bytes, 1,
				   &b->peer_addr, FI_AV_USER_ID, NULL),
		      -FI_EINVAL);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(protocols_are_published),
	FX_CASE(rdm_takes_strings),
	FX_CASE(dgram_takes_strings),
	FX_CASE(msg_takes_strings),
	FX_CASE(ranges_are_inserted_in_order),
	FX_CASE(user_ids_come_with_insertion),
	FX_CASE(user_ids_are_set_later),
};

FX_MAIN(cases)
