/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Socket addresses: what is accepted, and how it is printed and compared. */
#include "../unit.h"

static void import_refuses_bad_addresses(void **state)
{
	struct sockaddr_in6 in6 = { .sin6_family = AF_INET6 };
	struct sockaddr local = { .sa_family = AF_UNIX };
	union braid_addr addr;

	assert_int_equal(braid_addr_import(&addr, NULL, 16), -FI_EINVAL);
	assert_int_equal(braid_addr_import(&addr, &in6, 2), -FI_EINVAL);
	assert_int_equal(braid_addr_import(&addr, &in6, sizeof(in6) - 1),
			 -FI_EINVAL);
	assert_int_equal(braid_addr_import(&addr, &local, sizeof(local)),
			 -FI_EINVAL);
}

static void import_drops_padding_at_any_alignment(void **state)
{
	union braid_addr want = unit_addr("192.0.2.7", "80"), got;
	char bytes[1 + sizeof(want.in)];

	memset(bytes, 0xff, sizeof(bytes));
	memcpy(bytes + 1, &want, offsetof(struct sockaddr_in, sin_zero));
	assert_int_equal(braid_addr_import(&got, bytes + 1, sizeof(want.in)),
			 0);
	assert_memory_equal(&got, &want, sizeof(want));
}

static void export_truncates_and_reports_the_size(void **state)
{
	char to[8] = "-------";
	size_t len = 2;

	assert_int_equal(braid_addr_export("abcd", 4, to, &len), -FI_ETOOSMALL);
	assert_int_equal(len, 4);
	assert_string_equal(to, "ab-----");
	assert_int_equal(braid_addr_export("abcd", 4, NULL, &len),
			 -FI_ETOOSMALL);
	assert_int_equal(braid_addr_export("abcd", 4, to, &len), 0);
	assert_string_equal(to, "abcd---");
	assert_int_equal(braid_addr_export("abcd", 4, to, NULL), -FI_EINVAL);
}

static void strings_resolve(void **state)
{
	static const char *const cases[][3] = {
		{ "192.0.2.1", NULL, "192.0.2.1" },
		{ "192.0.2.1", "65535", "192.0.2.1:65535" },
		{ " 192.0.2.1\n", " 80 ", "192.0.2.1:80" },
		{ "192.0.2.1", "", "192.0.2.1" },
		{ "192.0.2.001", "080", "192.0.2.1:80" },
		{ "192.0.2.1:80", NULL, "192.0.2.1:80" },
		{ "192.0.2.1:80", "80", "192.0.2.1:80" },
		{ "192.0.2.1/24", "80", "192.0.2.1:80" },
		{ "::ffff:192.0.2.1", "80", "192.0.2.1:80" },
		{ "[2001:DB8::1]", "8", "[2001:db8::1]:8" },
		{ "[2001:db8::1]:8", NULL, "[2001:db8::1]:8" },
		{ "fi_sockaddr_in6://2001:db8::1", "8", "[2001:db8::1]:8" },
		{ "FI_SOCKADDR_IN://192.0.2.1:80", NULL, "192.0.2.1:80" },
		{ "fe80::1%7", "9", "[fe80::1%7]:9" },
		{ "fi_sockaddr_in://192.0.2.1:80", "9", "192.0.2.1:80" },
		{ "fi_sockaddr_in://192.0.2.1", "9", "192.0.2.1:9" },
		{ "fi_sockaddr://192.0.2.1:80/x?y=1", NULL, "192.0.2.1:80" },
		{ "fi_sockaddr_in6://[2001:db8::1]:8", NULL,
		  "[2001:db8::1]:8" },
	};

	for (size_t i = 0; i < count_of(cases); i++) {
		union braid_addr addr = unit_addr(cases[i][0], cases[i][1]);

		assert_string_equal(braid_addr_text(&addr).s, cases[i][2]);
	}
}

static void bad_strings_are_refused(void **state)
{
	static const char *const nodes[] = {
		"fi_sockaddr_ib://1",
		"fi_sockaddr_in://192.0.2.1:65536",
		"fi_sockaddr_in://192.0.2.1:0000100000",
		"fi_sockaddr_in://[2001:db8::1]:1",
		"fi_sockaddr_in6://[2001:db8::1",
		"fi_sockaddr_in6://[2001:db8::1]x",
		"192.0.2.256",
		"192.0.2.010",
		"192.0.2.1:-1",
		"192.0.2.1: 70000",
		"/tmp/socket",
	};
	union braid_addr addr;

	for (size_t i = 0; i < count_of(nodes); i++)
		if (braid_addr_resolve(nodes[i], NULL, AF_UNSPEC,
				       FI_NUMERICHOST, &addr, 1) >= 0)
			fail_msg("%s was accepted", nodes[i]);
}

static void nodes_advance(void **state)
{
	static const char *const cases[][2] = {
		{ "node009", "node011" },
		{ "r1n99", "r1n101" },
		{ "10.0.255.255", "10.1.0.1" },
		{ "fe80::f%eth0", "fe80::11%eth0" },
		{ "node", NULL },
		{ "255.255.255.254", NULL },
	};

	for (size_t i = 0; i < count_of(cases); i++) {
		struct braid_error error;
		struct braid_node node;

		assert_int_equal(
			braid_node_parse(&node, cases[i][0], NULL, &error), 0);
		assert_int_equal(braid_node_advance(&node, 2), !!cases[i][1]);
		if (cases[i][1])
			assert_string_equal(node.host, cases[i][1]);
	}
}

static void uri_leads_back_to_the_address(void **state)
{
	static const char *const ips[] = { "192.0.2.1", "2001:db8::1" };

	for (size_t i = 0; i < count_of(ips); i++) {
		union braid_addr addr = unit_addr(ips[i], "4711"), back;
		char uri[80];
		size_t size = braid_addr_uri(&addr, uri, sizeof(uri));

		assert_int_equal(size, strlen(uri) + 1);
		assert_int_equal(braid_addr_uri(&addr, NULL, 0), size);
		back = unit_addr(uri, NULL);
		assert_memory_equal(&back, &addr, sizeof(addr));
	}
}

static void comparison_ignores_scopes(void **state)
{
	union braid_addr a = unit_addr("fe80::1%1", "5");
	union braid_addr b = unit_addr("fe80::1%2", "5");

	assert_int_equal(braid_addr_compare(&a, &b), 0);
	assert_int_equal(braid_addr_hash(&a), braid_addr_hash(&b));
	braid_addr_set_port(&b, 256);
	assert_true(braid_addr_compare(&a, &b) < 0);
	assert_true(braid_addr_compare(&b, &a) > 0);
	assert_true(braid_addr_same_ip(&a, &b));
}

static void subnets_keep_the_prefix(void **state)
{
	union braid_addr v4 = unit_addr("192.0.2.255", "1");
	union braid_addr v6 = unit_addr("2001:db8:ffff::1", "1");
	union braid_addr subnet = braid_addr_subnet(&v4, 27);

	assert_string_equal(braid_addr_text(&subnet).s, "192.0.2.224");
	subnet = braid_addr_subnet(&v4, 0);
	assert_string_equal(braid_addr_text(&subnet).s, "0.0.0.0");
	subnet = braid_addr_subnet(&v6, 36);
	assert_string_equal(braid_addr_text(&subnet).s, "2001:db8:f000::");
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(import_refuses_bad_addresses),
		cmocka_unit_test(import_drops_padding_at_any_alignment),
		cmocka_unit_test(export_truncates_and_reports_the_size),
		cmocka_unit_test(strings_resolve),
		cmocka_unit_test(bad_strings_are_refused),
		cmocka_unit_test(nodes_advance),
		cmocka_unit_test(uri_leads_back_to_the_address),
		cmocka_unit_test(comparison_ignores_scopes),
		cmocka_unit_test(subnets_keep_the_prefix),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
