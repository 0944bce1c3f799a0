/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which devices fi_getinfo returns on a host with two (rxe0 on d0, rxe1 on d1),
 * and what it says of those that it leaves out.
 */
#include <sys/resource.h>
#include <unistd.h>

#include "../common/inspect.h"
#include "../common/pair.h"

#define NOBODY 65534

enum {
	NEITHER,
	RXE0,
	RXE1,
	BOTH
};

/* Every endpoint type must agree. */
static int devices_for(const char *node, uint64_t flags, const char *domain)
{
	const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_DGRAM };
	int found[FX_COUNT(types)] = { 0 };

	fx_need_braid();
	for (size_t i = 0; i < FX_COUNT(types); i++) {
		struct fi_info *hints, *list = NULL;
		int ret;

		hints = fx_hints(&(struct fx_config){ .type = types[i] });
		hints->domain_attr->name = domain ? strdup(domain) : NULL;
		ret = fi_getinfo(FX_API, node, NULL, flags, hints, &list);
		CHECK(!ret || ret == -FI_ENODATA);
		for (struct fi_info *info = list; info; info = info->next)
			found[i] |= strcmp(info->domain_attr->name, "rxe0")
					    ? RXE1
					    : RXE0;
		fi_freeinfo(list);
		fi_freeinfo(hints);
	}
	CHECK_EQ(found[1], found[0]);
	return found[0];
}

static int all_devices(void)
{
	return devices_for(NULL, 0, NULL);
}

static void set(const char *name, const char *value)
{
	CHECK_OK(setenv(name, value, 1));
}

/* One line of the log holds both words. */
static void check_reason(const char *subject, const char *reason)
{
	char *log = strdup(fx_log_take()), *rest = log, *line;

	while ((line = strsep(&rest, "\n")))
		if (strstr(line, subject) && strcasestr(line, reason))
			break;
	if (!line)
		FAIL("no line of the log has \"%s\" and \"%s\"", subject,
		     reason);
	free(log);
}

static void by_address_and_name(void)
{
	CHECK_EQ(devices_for(fx_env("BRAID_ADDR2"), FI_SOURCE, NULL), RXE1);
	CHECK_EQ(devices_for(fx_env("BRAID_ADDR"), FI_SOURCE, NULL), RXE0);
	CHECK_EQ(devices_for("127.0.0.2", FI_SOURCE, NULL), NEITHER);
	CHECK_EQ(devices_for("198.51.100.77", 0, NULL), RXE1);
	CHECK_EQ(devices_for("192.0.2.77", 0, NULL), RXE0);
	CHECK_EQ(devices_for("192.0.2.77", 0, "rxe1"), NEITHER);
	CHECK_EQ(devices_for(NULL, 0, "rxe1"), RXE1);
	CHECK_EQ(devices_for(NULL, 0, "rxe"), NEITHER);
	CHECK_EQ(all_devices(), BOTH);
}

static void by_route(void)
{
	fx_undo("ip route delete 203.0.113.0/24");
	fx_sh("ip route add 203.0.113.0/24 via 198.51.100.254");
	CHECK_EQ(devices_for("203.0.113.5", 0, NULL), RXE1);
	fx_sh("ip route replace 203.0.113.0/24 via 192.0.2.254");
	CHECK_EQ(devices_for("203.0.113.5", 0, NULL), RXE0);
}

static void by_iface_list(void)
{
	set("FI_LOG_LEVEL", "info");
	set("FI_BRAID_IFACE", "d, d00 d1,,eth9");
	CHECK_EQ(all_devices(), RXE1);
	check_reason("rxe0", "FI_BRAID_IFACE");
}

static void by_device_list(void)
{
	set("FI_LOG_LEVEL", "info");
	set("FI_BRAID_DEVICE", " rxe10,rxe rxe0 ");
	CHECK_EQ(all_devices(), RXE0);
	check_reason("rxe1", "FI_BRAID_DEVICE");
}

static void lists_intersect(void)
{
	set("FI_BRAID_DEVICE", "rxe0");
	set("FI_BRAID_IFACE", "d1");
	CHECK_EQ(all_devices(), NEITHER);
}

static bool link_local(const struct fi_info *info)
{
	const struct sockaddr_in6 *addr = info->src_addr;

	return addr->sin6_family == AF_INET6 &&
	       IN6_IS_ADDR_LINKLOCAL(&addr->sin6_addr);
}

static void order_is_stable_and_routable_first(void)
{
	struct fi_info *first, *second, *one, *other;

	fx_need_braid();
	first = fx_getinfo(&(struct fx_config){ 0 }, NULL, NULL, 0);
	second = fx_getinfo(&(struct fx_config){ 0 }, NULL, NULL, 0);
	CHECK(!link_local(first));
	for (one = first, other = second; one && other;
	     one = one->next, other = other->next) {
		CHECK_EQ(one->src_addrlen, other->src_addrlen);
		CHECK(!memcmp(one->src_addr, other->src_addr,
			      one->src_addrlen));
		CHECK(!link_local(one) || !one->next || link_local(one->next));
	}
	CHECK(!one && !other);
	fi_freeinfo(first);
	fi_freeinfo(second);
}

static void new_address_appears(void)
{
	CHECK_EQ(devices_for("203.0.113.9", FI_SOURCE, NULL), NEITHER);
	fx_undo("ip address flush dev d1 to 203.0.113.0/24");
	fx_sh("ip address add 203.0.113.9/24 dev d1");
	fx_await_domain("203.0.113.9", "rxe1");
	fx_sh("ip address delete 203.0.113.9/24 dev d1");
	fx_await_domain("203.0.113.9", NULL);
}

/* A scan first offers the kernel room for 32 GIDs. */
static void many_addresses_all_appear(void)
{
	fx_need_braid();
	fx_undo("ip address flush dev d1 to 203.0.113.0/24");
	fx_sh("seq -f 'address add 203.0.113.%%g/24 dev d1' 40 | ip -batch -");
	fx_await_domain("203.0.113.40", "rxe1");
	fx_await_domain("203.0.113.1", "rxe1");
}

static bool is_first(const char *addr)
{
	struct fi_info *info =
		fx_getinfo(&(struct fx_config){ 0 }, NULL, NULL, 0);
	bool first = fx_same_host(info->src_addr, addr);

	fi_freeinfo(info);
	return first;
}

/* Both are numerically lower than the primary address. */
static void add_aliases(void)
{
	fx_need_braid();
	fx_undo("ip address flush dev d0 to 10.9.0.0/16");
	fx_sh("ip address add 10.9.8.1/24 dev d0; "
	      "ip address add 10.9.9.1/24 dev d0 label d0:1");
	fx_await_domain("10.9.9.1", "rxe0");
}

static void primary_address_comes_first(void)
{
	add_aliases();
	CHECK(is_first(fx_env("BRAID_ADDR")));
}

static void label_selects_its_address(void)
{
	set("FI_BRAID_IFACE", "d0:1");
	add_aliases();
	CHECK(is_first("10.9.9.1"));
	CHECK_EQ(devices_for(fx_env("BRAID_ADDR"), FI_SOURCE, NULL), NEITHER);
}

static void zone_is_kept(void)
{
	CHECK_EQ(devices_for("fe80::99%d1", 0, NULL), RXE1);
	CHECK_EQ(devices_for("fe80::99%d0", 0, NULL), RXE0);
	CHECK_EQ(devices_for("fe80::99%d1", 0, "rxe0"), NEITHER);
	CHECK_EQ(devices_for("fe80::99%lo", 0, NULL), NEITHER);
}

/* A third device, so that the first two stay as they are. */
static void add_bare_device(const char *setup)
{
	set("FI_LOG_LEVEL", "info");
	fx_sh("ip link add bare0 type dummy; "
	      "ip link set bare0 addrgenmode none");
	fx_undo("rdma link delete bare_rxe; ip link delete bare0");
	fx_sh("%s; rdma link add bare_rxe type rxe netdev bare0", setup);
	CHECK_EQ(devices_for(NULL, 0, "bare_rxe"), NEITHER);
}

static void no_address_is_explained(void)
{
	add_bare_device("ip link set bare0 up");
	check_reason("bare_rxe", "address");
}

static void port_down_is_explained(void)
{
	add_bare_device("ip address add 203.0.113.1/24 dev bare0");
	check_reason("bare_rxe", "down");
}

static void memlock_limit_is_named(void)
{
	const struct rlimit limit = { 64 * FX_KIB, 64 * FX_KIB };
	static char too_much[FX_MIB];
	struct fx_side side;
	struct fid_mr *mr;

	fx_need_braid();
	fx_open(&side, &(struct fx_config){ .buf_size = 1 });
	/* The limit does not bind root. */
	CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	CHECK_OK(seteuid(NOBODY));
	CHECK_EQ(fi_mr_reg(side.domain, too_much, sizeof(too_much), FI_RECV, 0,
			   0, 0, &mr, NULL),
		 -FI_ENOMEM);
	CHECK_OK(seteuid(0));
	check_reason("braid", "ulimit -l");
	fx_close(&side);
}

static const struct fx_case cases[] = {
	FX_CASE(by_address_and_name),
	FX_CASE(by_route),
	FX_CASE(by_iface_list),
	FX_CASE(by_device_list),
	FX_CASE(lists_intersect),
	FX_CASE(order_is_stable_and_routable_first),
	FX_CASE(new_address_appears),
	FX_CASE(many_addresses_all_appear),
	FX_CASE(primary_address_comes_first),
	FX_CASE(label_selects_its_address),
	FX_CASE(zone_is_kept),
	FX_CASE(no_address_is_explained),
	FX_CASE(port_down_is_explained),
	FX_CASE(memlock_limit_is_named),
};

FX_MAIN(cases)
