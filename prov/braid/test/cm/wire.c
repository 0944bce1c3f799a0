/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The bytes of CM data, and what is refused. */
#include "../unit.h"

#include "cm/wire.h"

static const struct braid_cm_data request = { .kind = BRAID_CM_DATA_MSG,
					      .lanes = 4,
					      .features = 0x0201,
					      .addr = 0x0807060504030201,
					      .key = 0x0d0c0b0a,
					      .alternate_lid = 0x1211,
					      .join_port = 0x1413,
					      .data_len = 2,
					      .data = "hi" };

static struct braid_error error;
static struct braid_cm_data got;

static void request_has_fixed_bytes(void **state)
{
	static const char want[] = "br\1\1\4\2\1\2"
				   "\1\2\3\4\5\6\7\10"
				   "\12\13\14\15\21\22\23\24hi";
	uint8_t bytes[BRAID_CM_DATA_MAX] = { 0 };

	assert_int_equal(braid_cm_data_encode(&request, bytes),
			 sizeof(want) - 1);
	assert_memory_equal(bytes, want, sizeof(want));
	assert_int_equal(braid_cm_data_decode(&got, bytes, 56, &error), 0);
	assert_int_equal(got.addr, request.addr);
	assert_int_equal(got.join_port, request.join_port);
	assert_int_equal(got.data_len, 2);
	assert_string_equal(got.data, "hi");
}

static void every_kind_fits_and_needs_all_its_bytes(void **state)
{
	static const struct {
		enum braid_cm_data_kind kind;
		uint8_t data_len;
		size_t room; /* that rdma_cm has on InfiniBand */
	} kinds[] = {
		{ BRAID_CM_DATA_MSG, BRAID_USER_DATA_SIZE, 56 },
		{ BRAID_CM_DATA_RDM, BRAID_USER_DATA_SIZE, 56 },
		{ BRAID_CM_DATA_JOIN, 0, 56 },
		{ BRAID_CM_DATA_ACCEPT, BRAID_USER_DATA_SIZE, 196 },
		{ BRAID_CM_DATA_REJECT, sizeof(got.data), 148 },
	};

	for (size_t i = 0; i < count_of(kinds); i++) {
		struct braid_cm_data cm_data = request;
		uint8_t bytes[UINT8_MAX] = { 0 };
		size_t size;

		cm_data.kind = kinds[i].kind;
		cm_data.data_len = kinds[i].data_len;
		size = braid_cm_data_encode(&cm_data, bytes);
		assert_true(size <= kinds[i].room);
		for (size_t len = 0; len <= size; len++)
			assert_int_equal(
				braid_cm_data_decode(&got, bytes, len, &error),
				len < size ? -EPROTO : 0);
		bytes[5]++;
		assert_int_equal(braid_cm_data_decode(&got, bytes,
						      sizeof(bytes), &error),
				 -EPROTO);
	}
}

static int decode_changed(enum braid_cm_data_kind kind, size_t at,
			  uint8_t value)
{
	uint8_t bytes[BRAID_CM_DATA_MAX] = { 0 };
	struct braid_cm_data cm_data = request;

	cm_data.kind = kind;
	braid_cm_data_encode(&cm_data, bytes);
	bytes[at] = value;
	return braid_cm_data_decode(&got, bytes, sizeof(bytes), &error);
}

static void bad_fields_are_refused_with_a_reason(void **state)
{
	static const struct {
		size_t at;
		uint8_t value;
		const char *reason;
	} cases[] = {
		{ 0, 'x', "not a braid endpoint" },
		{ 2, 2, "version 2" },
		{ 3, 0, "kind" },
		{ 3, BRAID_CM_DATA_REJECT + 1, "kind" },
		{ 4, 0, "lanes" },
		{ 4, FI_BRAID_MAX_LANES + 1, "lanes" },
	};

	for (size_t i = 0; i < count_of(cases); i++) {
		assert_int_equal(decode_changed(BRAID_CM_DATA_MSG, cases[i].at,
						cases[i].value),
				 -EPROTO);
		assert_contains(braid_error_text(&error), cases[i].reason);
	}
}

static void newer_rejections_and_features_are_understood(void **state)
{
	assert_int_equal(decode_changed(BRAID_CM_DATA_REJECT, 2, 9), 0);
	assert_string_equal(got.data, "hi");
	assert_int_equal(decode_changed(BRAID_CM_DATA_MSG, 7, 0xff), 0);
}

static void rejoin_has_fixed_bytes(void **state)
{
	static const char want[] = "br\1\3\0\0\40\0"
				   "\1\2\3\0\3\0\0\0"
				   "\0\0\0\0\0\0\0\0"
				   "\11\0\0\0\0\0\0\0"
				   "\7\0\0\0\21\22\23\24";
	const struct braid_cm_data join = {
		.kind = BRAID_CM_DATA_JOIN,
		.features = BRAID_FEATURE_RESUME,
		.token = 9,
		.epoch = 7,
		.receipt = { 0x14131211, 0xff030201, true, true, false },
	};
	uint8_t bytes[BRAID_CM_DATA_MAX] = { 0 };

	assert_int_equal(braid_cm_data_encode(&join, bytes), sizeof(want) - 1);
	assert_memory_equal(bytes, want, sizeof(want));
	assert_int_equal(braid_cm_data_decode(&got, bytes, 56, &error), 0);
	assert_int_equal(got.receipt.messages, 0x14131211);
	assert_int_equal(got.receipt.packets, 0x030201);
	assert_true(got.receipt.has_packets && got.receipt.timed_out);

	bytes[6] = 0;
	assert_int_equal(braid_cm_data_decode(&got, bytes, 56, &error),
			 -EPROTO);
}

static void request_names_another_port_if_it_has_room(void **state)
{
	struct braid_cm_data cm_data = request;
	uint8_t bytes[BRAID_CM_DATA_MAX] = { 0 };

	cm_data.features = BRAID_FEATURE_RESUME;
	cm_data.others[0].s6_addr[15] = 5;
	for (cm_data.data_len = 16; cm_data.data_len <= 17;
	     cm_data.data_len++) {
		size_t size = braid_cm_data_encode(&cm_data, bytes);

		assert_int_equal(size, cm_data.data_len == 16 ? 56 : 41);
		assert_int_equal(
			braid_cm_data_decode(&got, bytes, size, &error), 0);
		assert_int_equal(got.others[0].s6_addr[15],
				 cm_data.data_len == 16 ? 5 : 0);
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(request_has_fixed_bytes),
		cmocka_unit_test(every_kind_fits_and_needs_all_its_bytes),
		cmocka_unit_test(bad_fields_are_refused_with_a_reason),
		cmocka_unit_test(newer_rejections_and_features_are_understood),
		cmocka_unit_test(rejoin_has_fixed_bytes),
		cmocka_unit_test(request_names_another_port_if_it_has_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
