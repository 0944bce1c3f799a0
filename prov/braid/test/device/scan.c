/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* From addresses to devices, ports and GIDs, and the device rule. */
#include "../unit.h"

#include "device/check.h"

static struct braid_error error;

static struct braid_port_addr port_addr_of(const char *ip)
{
	union braid_addr addr = unit_addr(ip, NULL);
	const struct braid_port_addr *found;
	struct braid_port_addr local = { 0 };
	struct braid_scan scan;

	assert_int_equal(braid_scan_all(&scan, &error), 0);
	found = braid_scan_find(&scan, &addr);
	assert_non_null(found);
	if (found)
		local = *found;
	braid_scan_free(&scan);
	return local;
}

static void roce_takes_the_v2_gid_wherever_it_is(void **state)
{
	struct braid_port_addr before, after;

	sim_reset("ports");
	before = port_addr_of(SIM0_PORT2_ADDR);
	assert_string_equal(before.device.name, "sim0");
	assert_string_equal(before.netdev, "s0p2");
	assert_int_equal(before.port, 2);
	assert_int_equal(before.prefix, 24);
	assert_int_equal(before.gid_type, IBV_GID_TYPE_ROCE_V2);
	assert_int_equal(port_addr_of(SIM1_ADDR6).prefix, 64);

	sim_move_gids(0);
	after = port_addr_of(SIM0_PORT2_ADDR);
	assert_int_not_equal(after.gid_index, before.gid_index);
	assert_int_equal(after.gid_type, IBV_GID_TYPE_ROCE_V2);
	assert_memory_equal(&after.gid, &before.gid, sizeof(after.gid));
}

static void infiniband_is_placed_by_binding(void **state)
{
	struct braid_port_addr local;

	sim_reset("apm");
	local = port_addr_of(SIM0_PORT2_ADDR);
	assert_true(braid_port_addr_infiniband(&local));
	assert_int_equal(local.port, 2);
	assert_int_equal(local.gid.raw[0], 0xfe);
	assert_int_equal(local.pkey, 0x8001);
	assert_int_equal(local.pkey_index, 1);
	assert_string_equal(port_addr_of(SIM1_ADDR).device.name, "sim1");
}

static void iwarp_is_placed_by_binding(void **state)
{
	sim_reset("iwarp");
	assert_string_equal(port_addr_of(SIM0_ADDR6).device.name, "sim0");
	assert_string_equal(port_addr_of(SIM1_ADDR).device.name, "sim1");
}

static void active_ports_and_ipv4_come_first(void **state)
{
	static const char *const order[] = { SIM1_ADDR, SIM1_ADDR6, SIM0_ADDR,
					     SIM0_ADDR6 };
	struct braid_scan scan;

	sim_reset("roce");
	sim_set_port(0, 1, false);
	assert_int_equal(braid_scan_all(&scan, &error), 0);
	assert_int_equal(scan.local_count, count_of(order));
	for (size_t i = 0; i < count_of(order); i++)
		assert_string_equal(braid_addr_text(&scan.locals[i].addr).s,
				    order[i]);
	braid_scan_free(&scan);
}

static void no_device_is_an_error(void **state)
{
	struct braid_scan scan;
	struct braid_device device;

	sim_reset("roce");
	sim_remove_device(0);
	assert_int_equal(braid_device_open_name(&device, "sim0", &error),
			 -FI_ENODEV);
	assert_contains(braid_error_text(&error), "sim0");
	sim_remove_device(1);
	assert_int_equal(braid_scan_all(&scan, &error), -FI_ENODEV);
}

static void failing_device_hides_no_other(void **state)
{
	const char *failed;
	long nth = 0;

	sim_reset("ib");
	do {
		struct braid_scan scan;

		sim_fail_call(++nth);
		if (!braid_scan_all(&scan, &error))
			assert_in_range(scan.local_count, 2, 4);
		failed = sim_failed_call();
		braid_scan_free(&scan);
		assert_null(sim_leak());
	} while (failed);
	assert_true(nth > 20);
}

/* The two devices have one GUID. */
static void address_of_another_device_names_both(void **state)
{
	union braid_addr addr = unit_addr(SIM1_ADDR, NULL);
	struct braid_device device;
	struct braid_port_addr local;

	sim_reset("roce");
	assert_int_equal(braid_device_open_name(&device, "sim0", &error), 0);
	assert_int_equal(braid_check_source(&device, &addr, &local, &error),
			 -FI_EDOMAIN);
	assert_contains(braid_error_text(&error), SIM1_ADDR);
	assert_contains(braid_error_text(&error), "sim0");
	assert_contains(braid_error_text(&error), "sim1");

	addr = unit_addr("192.0.2.99", NULL);
	assert_int_equal(braid_check_source(&device, &addr, &local, &error),
			 -FI_EADDRNOTAVAIL);
	addr = unit_addr("::", NULL);
	assert_int_equal(braid_check_source(&device, &addr, &local, &error), 0);
	assert_string_equal(braid_addr_text(&local.addr).s, SIM0_ADDR6);
	braid_device_close(&device);
	assert_null(sim_leak());
}

static void completion_errors_become_libfabric_codes(void **state)
{
	braid_wc_error(&error, "sim0", IBV_WC_REM_INV_REQ_ERR, true);
	assert_int_equal(error.code, FI_ETRUNC);
	braid_wc_error(&error, "sim0", IBV_WC_REM_INV_REQ_ERR, false);
	assert_int_equal(error.code, FI_EREMOTEIO);
	braid_wc_error(&error, "sim0", IBV_WC_RETRY_EXC_ERR, false);
	assert_int_equal(error.code, FI_ETIMEDOUT);
	braid_wc_error(&error, "sim0", IBV_WC_GENERAL_ERR, false);
	assert_int_equal(error.code, FI_EIO);
	assert_contains(braid_error_text(&error), "sim0");
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(roce_takes_the_v2_gid_wherever_it_is),
		cmocka_unit_test(infiniband_is_placed_by_binding),
		cmocka_unit_test(iwarp_is_placed_by_binding),
		cmocka_unit_test(active_ports_and_ipv4_come_first),
		cmocka_unit_test(no_device_is_an_error),
		cmocka_unit_test(failing_device_hides_no_other),
		cmocka_unit_test(address_of_another_device_names_both),
		cmocka_unit_test(completion_errors_become_libfabric_codes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
