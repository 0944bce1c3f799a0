/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The bytes of the handshake and of mailbox notices, and what is refused. */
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

static struct braid_wire_rts encoded(uint64_t number)
{
	struct braid_msg_rts rts = { .number = number, .len = 30 };
	struct braid_wire_rts wire;

	braid_span_add(&rts.source, 0x1000, 10, 7);
	braid_span_add(&rts.source, 0x2000, 20, 8);
	braid_msg_rts_encode(&rts, &wire);
	return wire;
}

static void notice_answers_only_to_its_number(void **state)
{
	struct braid_wire_rts wire = encoded(5);
	struct braid_msg_rts rts;

	assert_int_equal(braid_msg_rts_decode(&rts, &wire, 4), 0);
	assert_int_equal(braid_msg_rts_decode(&rts, &wire, 5), 1);
	assert_int_equal(rts.len, 30);
	assert_int_equal(rts.source.count, 2);
	assert_int_equal(rts.source.pieces[1].addr, 0x2000);
	assert_int_equal(rts.source.pieces[1].key, 8);
}

/* Some bytes of notice 0x101 are in a cleared slot, and look like number 1. */
static void half_landed_notice_is_none(void **state)
{
	const struct braid_wire_rts later = encoded(0x101);
	struct braid_msg_rts rts;

	for (unsigned int landed = 0; landed < 1U << 16; landed++) {
		struct braid_wire_rts slot = later;

		for (unsigned int i = 0; i < 16; i++)
			if (!(landed >> i & 1))
				((char *)&slot)[i] = 0;
		assert_int_equal(braid_msg_rts_decode(&rts, &slot, 1), 0);
	}
}

static void inconsistent_notices_are_refused(void **state)
{
	struct braid_wire_rts wire = encoded(1);
	struct braid_msg_rts rts;

	wire.count = htole32(BRAID_IOV_LIMIT + 1);
	assert_int_equal(braid_msg_rts_decode(&rts, &wire, 1), -EPROTO);

	/* In 32 bits these add up to the length. */
	wire = encoded(1);
	wire.pieces[0].len = htole32(UINT32_MAX);
	wire.pieces[1].len = htole32(31);
	assert_int_equal(braid_msg_rts_decode(&rts, &wire, 1), -EPROTO);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(request_has_fixed_bytes),
		cmocka_unit_test(every_kind_fits_and_needs_all_its_bytes),
		cmocka_unit_test(bad_fields_are_refused_with_a_reason),
		cmocka_unit_test(newer_rejections_and_features_are_understood),
		cmocka_unit_test(notice_answers_only_to_its_number),
		cmocka_unit_test(half_landed_notice_is_none),
		cmocka_unit_test(inconsistent_notices_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
