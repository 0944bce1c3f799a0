/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Software atomics, against values worked out from fi_atomic(3). */
#include "../unit.h"

#include <complex.h>
#include <math.h>

#include "rdm/arith.h"

/* The target is misaligned, and has neighbours that must not change. */
static void expect(enum fi_datatype datatype, enum fi_op op, const void *before,
		   const void *operand, const void *compare, const void *after)
{
	size_t size = braid_datatype_size(datatype);
	char memory[34] = { 0 };

	assert_true(braid_arith_has(datatype, op));
	memcpy(memory + 1, before, size);
	braid_arith_apply(datatype, op, memory + 1, operand, compare, size);
	if (memcmp(memory + 1, after, size) != 0 || memory[0] ||
	    memory[1 + size])
		fail_msg("datatype %d, operation %d", datatype, op);
}

#define EXPECT(type, datatype, op, before, operand, compare, after)            \
	expect(datatype, op, &(type){ before }, &(type){ operand },            \
	       &(type){ compare }, &(type){ after })

static void every_operation_on_int32(void **state)
{
	/* On a target of 12, with an operand of 10 and compares of 6, 12, 13.
	 */
	static const int32_t compares[] = { 6, 12, 13 }, results[][3] = {
		[FI_MIN] = { 10, 10, 10 },
		[FI_MAX] = { 12, 12, 12 },
		[FI_SUM] = { 22, 22, 22 },
		[FI_PROD] = { 120, 120, 120 },
		[FI_LOR] = { 1, 1, 1 },
		[FI_LAND] = { 1, 1, 1 },
		[FI_BOR] = { 14, 14, 14 },
		[FI_BAND] = { 8, 8, 8 },
		[FI_LXOR] = { 0, 0, 0 },
		[FI_BXOR] = { 6, 6, 6 },
		[FI_ATOMIC_READ] = { 12, 12, 12 },
		[FI_ATOMIC_WRITE] = { 10, 10, 10 },
		[FI_CSWAP] = { 12, 10, 12 },
		[FI_CSWAP_NE] = { 10, 12, 10 },
		[FI_CSWAP_LE] = { 10, 10, 12 },
		[FI_CSWAP_LT] = { 10, 12, 12 },
		[FI_CSWAP_GE] = { 12, 10, 10 },
		[FI_CSWAP_GT] = { 12, 12, 10 },
		[FI_MSWAP] = { 10, 8, 8 },
	};

	for (size_t op = 0; op < count_of(results); op++)
		for (size_t i = 0; i < count_of(compares); i++)
			EXPECT(int32_t, FI_INT32, op, 12, 10, compares[i],
			       results[op][i]);
}

static void integers_have_their_sign_and_wrap(void **state)
{
	EXPECT(int8_t, FI_INT8, FI_MIN, 1, -1, 0, -1);
	EXPECT(uint8_t, FI_UINT8, FI_MIN, 1, 255, 0, 1);
	EXPECT(int16_t, FI_INT16, FI_MAX, 1, -1, 0, 1);
	EXPECT(uint16_t, FI_UINT16, FI_PROD, 65535, 65535, 0, 1);
	EXPECT(int32_t, FI_INT32, FI_SUM, INT32_MAX, 1, 0, INT32_MIN);
	EXPECT(int64_t, FI_INT64, FI_PROD, INT64_MIN, -1, 0, INT64_MIN);
	EXPECT(uint64_t, FI_UINT64, FI_MAX, 1, UINT64_MAX, 0, UINT64_MAX);
	EXPECT(uint64_t, FI_UINT64, FI_LAND, 1ULL << 40, 2, 0, 1);
}

static void floats_compare_by_value(void **state)
{
	EXPECT(float, FI_FLOAT, FI_CSWAP, -0.0F, 5, 0.0F, 5);
	EXPECT(double, FI_DOUBLE, FI_CSWAP, NAN, 5, NAN, NAN);
	EXPECT(double, FI_DOUBLE, FI_CSWAP_NE, NAN, 5, NAN, 5);
	EXPECT(double, FI_DOUBLE, FI_MIN, 1, NAN, 0, 1);
	EXPECT(double complex, FI_DOUBLE_COMPLEX, FI_PROD, 1 + 2 * I, 3 + I, 0,
	       1 + 7 * I);
	EXPECT(float complex, FI_FLOAT_COMPLEX, FI_CSWAP, 1 + I, 5, 1, 1 + I);
}

static void only_meaningful_operations_exist(void **state)
{
	for (int op = FI_MIN; op <= FI_MSWAP; op++) {
		bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR ||
			       op == FI_MSWAP;
		bool ordered = op == FI_MIN || op == FI_MAX ||
			       (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

		assert_true(braid_arith_has(FI_UINT8, op));
		assert_int_equal(braid_arith_has(FI_LONG_DOUBLE, op), !bitwise);
		assert_int_equal(braid_arith_has(FI_FLOAT_COMPLEX, op),
				 !bitwise && !ordered);
		assert_false(braid_arith_has(255, op));
	}
	assert_false(braid_arith_has(FI_UINT8, FI_MSWAP + 1));
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_operation_on_int32),
		cmocka_unit_test(integers_have_their_sign_and_wrap),
		cmocka_unit_test(floats_compare_by_value),
		cmocka_unit_test(only_meaningful_operations_exist),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
