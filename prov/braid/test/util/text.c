/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The values of variables, and the texts of errors. */
#include "../unit.h"

#include "util/error.h"
#include "util/parse.h"

#define REFUSED SIZE_MAX

struct form {
	const char *text;
	size_t value;
};

static void check_forms(bool (*parse)(const char *text, size_t *value),
			const struct form *forms, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t value;

		if (!parse(forms[i].text, &value))
			value = REFUSED;
		if (value != forms[i].value)
			fail_msg("\"%s\" is read as %zd", forms[i].text, value);
	}
}

static void sizes_take_units(void **state)
{
	static const struct form forms[] = {
		{ "010", 10 },
		{ "3k", 3 << 10 },
		{ "2G", 2ULL << 30 },
		{ "64KB", 65536 },
		{ " 64 KiB\r\n", 65536 },
		{ "512b", 512 },
		{ "1.5M", 3 << 19 },
		{ "0.125G", 1 << 27 },
		{ "1T", 1ULL << 40 },
		{ "0x1b", 27 },
		{ "", REFUSED },
		{ "two", REFUSED },
		{ "-1", REFUSED },
		{ "1.5", REFUSED },
		{ "1,5G", REFUSED },
		{ "1.024K", REFUSED },
		{ "1e6", REFUSED },
		{ "4 4", REFUSED },
		{ "0x10K", REFUSED },
		{ "30s", REFUSED },
		{ "18446744073709551616", REFUSED },
		{ "17179869184G", REFUSED },
	};

	check_forms(braid_parse_size, forms, count_of(forms));
}

static void times_are_milliseconds(void **state)
{
	static const struct form forms[] = {
		{ "250", 250 },	    { "250ms", 250 },	  { "30s", 30000 },
		{ "0.5 S", 500 },   { "2min", 120000 },	  { "1h", 3600000 },
		{ "10k", 10240 },   { "1M", 1 << 20 },	  { "1m", REFUSED },
		{ "1.5", REFUSED }, { "100us", REFUSED }, { "1m30s", REFUSED },
		{ "1KB", REFUSED },
	};

	check_forms(braid_parse_ms, forms, count_of(forms));
}

static void counts_and_switches(void **state)
{
	static const struct form counts[] = {
		{ " 4 ", 4 },	    { "1K", 1024 },	{ "4x", REFUSED },
		{ "4KB", REFUSED }, { "yes", REFUSED },
	};
	static const struct form switches[] = {
		{ "1", 1 },	  { "01", 1 },		 { "yes", 1 },
		{ " On", 1 },	  { "TRUE", 1 },	 { "0", 0 },
		{ "no", 0 },	  { "off\r", 0 },	 { "False", 0 },
		{ "o", REFUSED }, { "yes no", REFUSED },
	};

	check_forms(braid_parse_count, counts, count_of(counts));
	check_forms(braid_parse_switch, switches, count_of(switches));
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
		cmocka_unit_test(times_are_milliseconds),
		cmocka_unit_test(counts_and_switches),
		cmocka_unit_test(errors_are_never_success),
		cmocka_unit_test(long_texts_are_cut_and_ended),
		cmocka_unit_test(error_data_is_lent_to_callers_with_no_room),
		cmocka_unit_test(every_cause_has_a_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
