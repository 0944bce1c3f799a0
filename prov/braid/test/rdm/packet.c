/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The bytes of RDM packets, and what is refused. */
#include "../unit.h"

#include "api/atomic.h"
#include "rdm/packet.h"

static char bytes[BRAID_PACKET_MAX + 1];
static struct braid_packet got;

static bool survives(struct braid_packet packet, size_t payload_len)
{
	return braid_packet_decode(
		&got, bytes, braid_packet_encode(&packet, bytes) + payload_len);
}

static void tagged_message_has_fixed_bytes(void **state)
{
	static const char want[] = "\2\1\0\0\1\2\3\4"
				   "\5\0\0\0\0\0\0\6"
				   "\7\0\0\0\0\0\0\0";

	assert_true(
		survives((struct braid_packet){ .type = BRAID_PACKET_TAGGED,
						.flags = BRAID_PACKET_CQ_DATA,
						.id = 0x04030201,
						.tag = 0x0600000000000005,
						.data = 7 },
			 9));
	assert_memory_equal(bytes, want, sizeof(want) - 1);
	assert_ptr_equal(got.payload, bytes + sizeof(want) - 1);
	assert_int_equal(got.len, 9);
	assert_int_equal(got.tag, 0x0600000000000005);
}

static void unknown_types_and_flags_are_refused(void **state)
{
	struct braid_packet packet = { .type = BRAID_PACKET_MESSAGE };
	size_t size = braid_packet_encode(&packet, bytes);

	assert_false(braid_packet_decode(&got, bytes, size - 1));
	assert_false(braid_packet_decode(&got, bytes, sizeof(bytes)));
	for (unsigned int type = BRAID_PACKET_TYPES; type <= 256; type++) {
		bytes[0] = (char)type;
		assert_false(braid_packet_decode(&got, bytes, size));
	}
	packet.flags = BRAID_PACKET_FETCH;
	assert_false(survives(packet, 0));
}

static void payload_must_be_as_long_as_said(void **state)
{
	struct braid_packet packet = { .type = BRAID_PACKET_WRITE, .len = 8 };

	assert_true(survives(packet, 8));
	assert_false(survives(packet, 7));
	assert_false(survives(packet, 9));
	packet.type = BRAID_PACKET_READ;
	assert_true(survives(packet, 0));
	assert_false(survives(packet, 8));
	assert_false(survives(packet, (size_t)-1));
}

static void offer_must_add_up(void **state)
{
	struct braid_packet packet = { .type = BRAID_PACKET_TAGGED,
				       .flags = BRAID_PACKET_RTS,
				       .len = 30 };

	assert_true(survives(packet, 0));
	braid_span_add(&packet.source, 0x1000, 10, 1);
	assert_false(survives(packet, 0));
	braid_span_add(&packet.source, 0x2000, 20, 2);
	assert_true(survives(packet, 0));
	assert_int_equal(got.source.pieces[1].key, 2);
	assert_int_equal(got.payload_len, 0);
	assert_false(survives(packet, 1));
	assert_false(survives(packet, 24 * BRAID_IOV_LIMIT));

	packet.source.pieces[0].len = UINT64_MAX;
	packet.source.pieces[1].len = 31;
	assert_false(survives(packet, 0));
}

static void atomic_brings_whole_operands(void **state)
{
	struct braid_packet packet = { .type = BRAID_PACKET_ATOMIC,
				       .code = FI_CSWAP,
				       .datatype = FI_UINT32,
				       .len = 8 };

	assert_true(survives(packet, 16));
	assert_false(survives(packet, 8));
	packet.code = FI_ATOMIC_READ;
	assert_true(survives(packet, 0));
	packet.len = 6;
	assert_false(survives(packet, 0));
	packet.len = BRAID_ATOMIC_SIZE + 4;
	assert_false(survives(packet, 0));
}

static void flags_must_agree(void **state)
{
	static const uint8_t refused[] = {
		BRAID_PACKET_COUNTED | BRAID_PACKET_ANSWER,
		BRAID_PACKET_COUNTED | BRAID_PACKET_RTS,
		BRAID_PACKET_PREFIXED | BRAID_PACKET_RTS,
	};
	struct braid_packet packet = { .type = BRAID_PACKET_TAGGED,
				       .flags = BRAID_PACKET_COUNTED |
						BRAID_PACKET_PREFIXED };

	assert_true(survives(packet, 8));
	for (size_t i = 0; i < count_of(refused); i++) {
		packet.flags = refused[i];
		assert_false(survives(packet, 0));
	}
	packet = (struct braid_packet){ .type = BRAID_PACKET_ACK, .id = 3 };
	assert_true(survives(packet, 0));
	assert_memory_equal(bytes, "\14\0\0\0\3\0\0\0", 8);
	assert_false(survives(packet, 1));
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(tagged_message_has_fixed_bytes),
		cmocka_unit_test(unknown_types_and_flags_are_refused),
		cmocka_unit_test(payload_must_be_as_long_as_said),
		cmocka_unit_test(offer_must_add_up),
		cmocka_unit_test(atomic_brings_whole_operands),
		cmocka_unit_test(flags_must_agree),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
