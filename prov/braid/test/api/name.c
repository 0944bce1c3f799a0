/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The names of connectionless endpoints. */
#include "../unit.h"

#include "api/name.h"

static const char *const ips[] = { "192.0.2.1", "2001:db8::1" };

static struct braid_name full_name(const char *ip)
{
	return (struct braid_name){ .addr = unit_addr(ip, "80"),
				    .qp_num = 0xabcdef,
				    .pkey = 0x8001,
				    .gid = { [15] = 9 } };
}

static void full_name_is_also_a_socket_address(void **state)
{
	for (size_t i = 0; i < count_of(ips); i++) {
		struct braid_name name = full_name(ips[i]), got;
		size_t plain = braid_addr_size(&name.addr);
		uint8_t bytes[BRAID_NAME_SIZE];

		assert_int_equal(braid_name_encode(&name, bytes),
				 sizeof(bytes));
		assert_int_equal(
			braid_name_import(&got, bytes, BRAID_ADDR_UNSIZED),
			sizeof(bytes));
		assert_memory_equal(&got, &name, sizeof(name));
		assert_int_equal(braid_name_import(&got, bytes, plain), plain);
		assert_memory_equal(&got.addr, &name.addr, sizeof(name.addr));
		assert_int_equal(got.qp_num, 0);
	}
}

/* Exactly as large as the address, for a sanitizer to watch. */
static void socket_address_is_read_no_further(void **state)
{
	for (size_t i = 0; i < count_of(ips); i++) {
		union braid_addr addr = unit_addr(ips[i], "80");
		size_t size = braid_addr_size(&addr);
		void *exact = memcpy(test_malloc(size), &addr, size);
		struct braid_name got;

		assert_int_equal(
			braid_name_import(&got, exact, BRAID_ADDR_UNSIZED),
			size);
		test_free(exact);
	}
}

static void damaged_and_newer_names_are_refused(void **state)
{
	static const size_t places[] = { 11, 28, 35 }; /* version, marker, QP */

	for (size_t i = 0; i < count_of(places); i++) {
		struct braid_name name = full_name(ips[0]);
		uint8_t bytes[BRAID_NAME_SIZE];

		braid_name_encode(&name, bytes);
		bytes[places[i]]++;
		assert_int_equal(braid_name_import(&name, bytes, sizeof(bytes)),
				 -FI_EINVAL);
	}
}

static void sender_is_known_by_what_a_datagram_shows(void **state)
{
	struct braid_name name = full_name(ips[0]), seen = full_name(ips[0]);

	braid_addr_set_port(&seen.addr, 0);
	assert_true(braid_name_same(&name, &seen));
	assert_int_equal(braid_name_hash(&name), braid_name_hash(&seen));
	seen.addr = unit_addr("0.0.0.0", NULL);
	assert_false(braid_name_same(&name, &seen));

	name.lid = seen.lid = 7;
	assert_true(braid_name_same(&name, &seen));
	assert_int_equal(braid_name_hash(&name), braid_name_hash(&seen));
	seen.qp_num++;
	assert_false(braid_name_same(&name, &seen));
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(full_name_is_also_a_socket_address),
		cmocka_unit_test(socket_address_is_read_no_further),
		cmocka_unit_test(damaged_and_newer_names_are_refused),
		cmocka_unit_test(sender_is_known_by_what_a_datagram_shows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
