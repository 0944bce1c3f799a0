/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The bytes of an RTS in the mailbox, and what is refused. */
#include "../unit.h"

#include "msg/wire.h"

static struct braid_wire_rts encoded(uint64_t number)
{
	struct braid_msg_rts rts = { .number = number, .len = 30 };
	struct braid_wire_rts wire;

	braid_span_add(&rts.source, 0x1000, 10, 7);
	braid_span_add(&rts.source, 0x2000, 20, 8);
	braid_msg_rts_encode(&rts, &wire);
	return wire;
}

static void rts_answers_only_to_its_number(void **state)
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

/* Some bytes of rts 0x101 are in a cleared slot, and look like number 1. */
static void half_landed_rts_is_none(void **state)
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

static void inconsistent_rts_fields_are_refused(void **state)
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
		cmocka_unit_test(rts_answers_only_to_its_number),
		cmocka_unit_test(half_landed_rts_is_none),
		cmocka_unit_test(inconsistent_rts_fields_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
