/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The values of variables, and the texts of errors. */
#include "../unit.h"

#include "util/error.h"
#include "util/params.h"

static void sizes_take_units(void **state)
{
	static const char *const bad[] = {
		"",
		"two",
		"-1",
		" 1",
		"1KB",
		"1.5",
		"0x10",
		"18446744073709551616",
		"17179869184G",
	};
	size_t value;

	assert_true(braid_parse_size("010", &value));
	assert_int_equal(value, 10);
	assert_true(braid_parse_size("3k", &value));
	assert_int_equal(value, 3 << 10);
	assert_true(braid_parse_size("2G", &value));
	assert_int_equal(value, 2ULL << 30);
	for (size_t i = 0; i < count_of(bad); i++)
		if (braid_parse_size(bad[i], &value))
			fail_msg("\"%s\" was accepted", bad[i]);
}

static void lists_match_whole_names(void **state)
{
	assert_true(braid_list_allows(NULL, "eth0"));
	assert_true(braid_list_allows(" ,", "eth0"));
	assert_true(braid_list_allows("eth1, eth0", "eth0"));
	assert_false(braid_list_allows("eth0.10,eth", "eth0"));
}

static void errors_are_never_success(void **state)
{
	struct braid_error error;

	assert_int_equal(braid_error_set(&error, -FI_EIO, "x"), -FI_EIO);
	assert_int_equal(error.code, FI_EIO);
	assert_int_equal(braid_error_set(&error, 0, "x"), -FI_EOTHER);
}

static void long_texts_are_cut_and_ended(void **state)
{
	struct braid_error error;
	char room[4];
	void *data = room;
	size_t size = sizeof(room);

	braid_error_format(&error, FI_EIO, "abc%1000d", 1);
	assert_int_equal(error.size, BRAID_ERROR_DATA);
	braid_error_export(&error, FI_VERSION(1, 17), &data, &size);
	assert_ptr_equal(data, room);
	assert_string_equal(room, "abc");
}

static void error_data_is_lent_to_callers_with_no_room(void **state)
{
	struct braid_error error;
	void *data = NULL;
	size_t size = 0;

	braid_error_cause(&error, FI_ECONNREFUSED, FI_BRAID_CAUSE_REJECTED,
			  "no", 2);
	braid_error_export(&error, FI_VERSION(1, 17), &data, &size);
	assert_int_equal(size, 2);
	assert_memory_equal(data, "no", 2);

	/* Before 1.5 the entry ends at err_data. */
	data = &size;
	braid_error_export(&error, FI_VERSION(1, 4), &data, NULL);
	assert_ptr_equal(data, error.data);
}

static void every_cause_has_a_text(void **state)
{
	const char *unknown = braid_strerror(-1, NULL, NULL, 0);
	char buf[5];

	for (int cause = 0; cause <= FI_BRAID_CAUSE_NO_MATCH; cause++)
		assert_string_not_equal(braid_strerror(cause, NULL, NULL, 0),
					unknown);
	assert_string_equal(braid_strerror(1000, NULL, NULL, 0), unknown);
	assert_string_equal(
		braid_strerror(FI_BRAID_CAUSE_TEXT, "detail", buf, sizeof(buf)),
		"deta");
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_take_units),
		cmocka_unit_test(lists_match_whole_names),
		cmocka_unit_test(errors_are_never_success),
		cmocka_unit_test(long_texts_are_cut_and_ended),
		cmocka_unit_test(error_data_is_lent_to_callers_with_no_room),
		cmocka_unit_test(every_cause_has_a_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
