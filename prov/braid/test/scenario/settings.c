/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Variables, nodes, services and domain names as people type them: what
 * fi_getinfo lists, and what it says to a user who has set no log level.
 */
#include <netdb.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bed.h"

/* The hosts of the "ports" profile: two devices, with two ports each. */
#define ALL "1 2 11 12"

static void start(void)
{
	CHECK_OK(unsetenv("FI_LOG_LEVEL"));
	sim_reset("ports");
}

static struct fi_info *ask(const char *node, const char *service,
			   uint64_t flags, const char *domain)
{
	struct fi_info *hints =
		fx_hints(&(struct fx_config){ .type = FI_EP_RDM });
	struct fi_info *list = NULL;
	int ret;

	hints->domain_attr->name = domain ? strdup(domain) : NULL;
	ret = fi_getinfo(FX_API, node, service, flags | FI_NUMERICHOST, hints,
			 &list);
	CHECK(!ret || ret == -FI_ENODATA);
	fi_freeinfo(hints);
	return list;
}

static void check_same(const char *input, const char *got, const char *want)
{
	if (strcmp(got, want) != 0)
		FAIL("\"%s\" gives \"%s\", not \"%s\"", input, got, want);
}

/* With NULL, nothing has been said. */
static void check_told(const char *input, const char *told)
{
	if (told)
		CHECK_TEXT(fx_log_take(), told);
	else
		check_same(input, fx_log_take(), "");
}

/* `hosts` has the last byte of each IPv4 address that is listed. */
static void check_hosts(const char *input, struct fi_info *list,
			const char *hosts)
{
	char got[64] = "", *end = got;

	for (struct fi_info *info = list; info; info = info->next) {
		const struct sockaddr_in *in = info->src_addr;

		if (in->sin_family == AF_INET)
			end += sprintf(end, end == got ? "%u" : " %u",
				       ntohl(in->sin_addr.s_addr) & 0xff);
	}
	check_same(input, got, hosts);
	fi_freeinfo(list);
}

/* The provider reads its variables once, so each needs a process. */
static void try_setting(const char *setting, const char *hosts,
			const char *told)
{
	pid_t child = fork();
	int status;

	CHECK(child >= 0);
	if (!child) {
		CHECK_OK(putenv((char *)setting));
		start();
		check_hosts(setting, ask(NULL, NULL, 0, NULL), hosts);
		check_told(setting, told);
		check_hosts(setting, ask(NULL, NULL, 0, NULL), hosts);
		check_told(setting, NULL);
		exit(EXIT_SUCCESS);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
	fx_log_take();
}

static void lists_choose(void)
{
	static const char *const forms[][2] = {
		{ "FI_BRAID_DEVICE= ", ALL },
		{ "FI_BRAID_DEVICE=all", ALL },
		{ "FI_BRAID_DEVICE==SIM1\r", "11 12" },
		{ "FI_BRAID_DEVICE=sim0:2,sim1", "2 11 12" },
		{ "FI_BRAID_DEVICE=^sim0:1, sim1", "2" },
		{ "FI_BRAID_DEVICE=sim*,^sim0", "11 12" },
		{ "FI_BRAID_DEVICE=s1p1", "11" },
		{ "FI_BRAID_IFACE=s0p2;s1p1", "2 11" },
		{ "FI_BRAID_IFACE=192.0.2.8/29 192.0.2.1", "1 11 12" },
	};

	for (size_t i = 0; i < FX_COUNT(forms); i++)
		try_setting(forms[i][0], forms[i][1], NULL);
}

static void doubts_are_told_once(void)
{
	try_setting("FI_BRAID_DEVICE=sim,sim1", "11 12", "has \"sim\"");
	try_setting("FI_BRAID_DEVICE=sim0:3", "", "has \"sim0:3\"");
	try_setting("FI_BRAID_IFACE=^all", "", "leave no active port");
	try_setting("FI_BRAID_TIMEOUT=1m", "", "FI_BRAID_TIMEOUT=1m is not");
	try_setting("FI_BRAID_TIMEOUT=1M", ALL, "for minutes");
	try_setting("FI_BRAID_LANE=4", ALL, "FI_BRAID_LANE is ignored");
	try_setting("FI_VERBS_IFACE=s1p1", ALL, "set FI_BRAID_IFACE");
	try_setting("FI_VERBS_DEVICE_NAME=sim1", ALL, "set FI_BRAID_DEVICE");
	try_setting("FI_PROVIDER=other, braid", "", "leaves braid out");
}

static void values_take_effect(void)
{
	CHECK_OK(setenv("FI_BRAID_LANES", " 3 ", 1));
	CHECK_OK(setenv("FI_BRAID_STRIPE_MIN", "64KB", 1));
	CHECK_OK(setenv("FI_BRAID_TIMEOUT", "30s", 1));
	CHECK_OK(setenv("FI_BRAID_RESUME", "yes", 1));
	CHECK_OK(setenv("FI_BRAID_QUEUE_DEPTH", "", 1));
	CHECK_OK(setenv("FI_BRAID_DEVICE", "sim0,sim1", 1));
	CHECK_OK(setenv("FI_VERBS_DEVICE_NAME", "sim0", 1));
	start();
	bed_open("roce", (struct fx_config){ 0 });
	CHECK_EQ(fx_ep_info(a->ep).lanes, 3);
	fx_checked_write(a, 64 * FX_KIB - 1);
	CHECK_EQ(fx_lane(a->ep, 1).bytes, 0);
	fx_checked_write(a, 64 * FX_KIB);
	CHECK(fx_lane(a->ep, 1).bytes);
	bed_close();
	check_told("good values", NULL);
}

static void domain_names_choose(void)
{
	static const char *const forms[][3] = {
		{ "sim1", "11 12" },
		{ " SIM1 ", "11 12" },
		{ "sim1-dgram", "11 12" },
		{ "sim0:2", "2" },
		{ "", ALL },
		{ "sim", "", "the domain \"sim\"" },
	};

	start();
	for (size_t i = 0; i < FX_COUNT(forms); i++) {
		check_hosts(forms[i][0], ask(NULL, NULL, 0, forms[i][0]),
			    forms[i][1]);
		check_told(forms[i][0], forms[i][2]);
	}
}

static void check_address(const char *input, const struct sockaddr *addr,
			  size_t len, const char *want)
{
	char host[64], port[8], got[80];

	CHECK_OK(getnameinfo(addr, (socklen_t)len, host, sizeof(host), port,
			     sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV));
	snprintf(got, sizeof(got), "%s %s", host, port);
	check_same(input, got, want);
}

static void nodes_and_services(void)
{
	static const struct {
		const char *node, *service;
		uint64_t flags;
		const char *first, *told;
	} forms[] = {
		{ "192.0.2.11 ", " 7471", FI_SOURCE, "192.0.2.11 7471", NULL },
		{ "192.0.2.11:7471", NULL, FI_SOURCE, "192.0.2.11 7471", NULL },
		{ "[2001:db8::11]", "7", FI_SOURCE, "2001:db8::11 7", NULL },
		{ "s1p2", "7471", FI_SOURCE, "192.0.2.12 7471", NULL },
		{ "", "7471", FI_SOURCE, "192.0.2.1 7471", NULL },
		{ "*", "7471", FI_SOURCE, "192.0.2.1 7471", NULL },
		{ "::ffff:192.0.2.9", "7471", 0, "192.0.2.9 7471", NULL },
		{ "192.0.2.1", " 70000", FI_SOURCE, NULL, "\" 70000\" is not" },
		{ "192.0.2.1", "-1", FI_SOURCE, NULL, "\"-1\" is not" },
		{ "192.0.2.1", "74x", FI_SOURCE, NULL, "\"74x\" is neither" },
		{ "192.0.2.1:7", "8", FI_SOURCE, NULL, "is another" },
		{ "192.0.2.011", "7", FI_SOURCE, NULL, "decimal or octal" },
		{ "127.0.1.1", "7", FI_SOURCE, NULL, "address is 127.0.1.1" },
		{ "fe80::9%1", "7", 0, NULL,
		  "[fe80::9%1]:7 is reached from no" },
		{ "nosuchhost", "7", 0, NULL, "resolve node nosuchhost" },
	};

	start();
	for (size_t i = 0; i < FX_COUNT(forms); i++) {
		struct fi_info *info = ask(forms[i].node, forms[i].service,
					   forms[i].flags, NULL);

		check_told(forms[i].node, forms[i].told);
		CHECK_EQ(!info, !forms[i].first);
		if (info && forms[i].flags)
			check_address(forms[i].node, info->src_addr,
				      info->src_addrlen, forms[i].first);
		else if (info)
			check_address(forms[i].node, info->dest_addr,
				      info->dest_addrlen, forms[i].first);
		fi_freeinfo(info);
	}
}

/* As getpeername() gives it on a socket for both families. */
static void mapped_destination_is_reached(void)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_DGRAM };

	for (size_t i = 0; i < FX_COUNT(types); i++) {
		union fx_sockaddr to[2];
		fi_addr_t addrs[2];

		bed_open("roce", (struct fx_config){ .type = types[i] });
		CHECK_OK(fi_av_remove(a->av, &a->peer_addr, 1, 0));
		to[0] = fx_sockaddr("::ffff:192.0.2.99", 1);
		to[1] = fx_sockaddr("::ffff:" SIM1_ADDR, bed_port(&b->ep->fid));
		CHECK_EQ(fi_av_insert(a->av, to, 2, addrs, 0, NULL), 2);
		a->peer_addr = addrs[1];
		fx_checked_exchange(a, 100);
		bed_close();
	}
}

static void fabric_is_the_subnet_or_one(bool one)
{
	struct fi_info *list;

	start();
	list = ask(NULL, NULL, 0, NULL);
	CHECK(list);
	for (struct fi_info *info = list; info; info = info->next)
		check_same(info->domain_attr->name, info->fabric_attr->name,
			   one ? "braid"
			   : info->addr_format == FI_SOCKADDR_IN
				   ? "192.0.2.0/24"
				   : "2001:db8::/64");
	check_hosts("any fabric", list, ALL);
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
	fx_checked_exchange(a, 100);
	bed_close();
}

static void fabric_is_the_subnet(void)
{
	fabric_is_the_subnet_or_one(false);
}

static void fabric_can_be_one(void)
{
	CHECK_OK(setenv("FI_BRAID_ONE_FABRIC", "on", 1));
	fabric_is_the_subnet_or_one(true);
}

static const struct fx_case cases[] = {
	FX_CASE(lists_choose),	       FX_CASE(doubts_are_told_once),
	FX_CASE(values_take_effect),   FX_CASE(domain_names_choose),
	FX_CASE(nodes_and_services),   FX_CASE(mapped_destination_is_reached),
	FX_CASE(fabric_is_the_subnet), FX_CASE(fabric_can_be_one),
};

FX_MAIN(cases)
