/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each datatype brings an order and its arithmetic; the rest is common. */
#include "rdm/arith.h"

#include "util/iov.h"

enum order {
	LESS = 1,
	EQUAL = 2,
	GREATER = 4,
	UNORDERED = 8,
};

union element {
	int8_t i8;
	uint8_t u8;
	int16_t i16;
	uint16_t u16;
	int32_t i32;
	uint32_t u32;
	int64_t i64;
	uint64_t u64;
#ifdef __SIZEOF_INT128__
	__int128 i128;
	unsigned __int128 u128;
#endif
	float f;
	double d;
	long double ld;
	float _Complex fc;
	double _Complex dc;
	long double _Complex ldc;
	unsigned char bytes[2 * sizeof(long double)];
};

#define DEFINE_ORDER(m)                                                        \
	static enum order order_##m(const union element *a,                    \
				    const union element *b)                    \
	{                                                                      \
		if (a->m == b->m)                                              \
			return EQUAL;                                          \
		return a->m < b->m ? LESS : a->m > b->m ? GREATER : UNORDERED; \
	}

#define DEFINE_EQUALITY(m)                                                     \
	static enum order order_##m(const union element *a,                    \
				    const union element *b)                    \
	{                                                                      \
		return a->m == b->m ? EQUAL : UNORDERED;                       \
	}

/* `wide` keeps short unsigned operands from becoming signed and overflowing. */
#define DEFINE_ARITHMETIC(m, wide)                                             \
	static void arithmetic_##m(enum fi_op op, union element *a,            \
				   const union element *b)                     \
	{                                                                      \
		bool x = a->m != 0, y = b->m != 0;                             \
                                                                               \
		if (op == FI_SUM)                                              \
			a->m = (wide)a->m + b->m;                              \
		else if (op == FI_PROD)                                        \
			a->m = (wide)a->m * b->m;                              \
		else                                                           \
			a->m = op == FI_LOR    ? x || y                        \
			       : op == FI_LAND ? x && y                        \
					       : x != y;                       \
	}

/* clang-format off */
DEFINE_ORDER(i8) DEFINE_ORDER(u8) DEFINE_ARITHMETIC(u8, unsigned int)
DEFINE_ORDER(i16) DEFINE_ORDER(u16) DEFINE_ARITHMETIC(u16, unsigned int)
DEFINE_ORDER(i32) DEFINE_ORDER(u32) DEFINE_ARITHMETIC(u32, uint32_t)
DEFINE_ORDER(i64) DEFINE_ORDER(u64) DEFINE_ARITHMETIC(u64, uint64_t)
#ifdef __SIZEOF_INT128__
DEFINE_ORDER(i128) DEFINE_ORDER(u128) DEFINE_ARITHMETIC(u128, unsigned __int128)
#endif
DEFINE_ORDER(f) DEFINE_ARITHMETIC(f, float)
DEFINE_ORDER(d) DEFINE_ARITHMETIC(d, double)
DEFINE_ORDER(ld) DEFINE_ARITHMETIC(ld, long double)
DEFINE_EQUALITY(fc) DEFINE_ARITHMETIC(fc, float _Complex)
DEFINE_EQUALITY(dc) DEFINE_ARITHMETIC(dc, double _Complex)
DEFINE_EQUALITY(ldc) DEFINE_ARITHMETIC(ldc, long double _Complex)

/* Signed integers wrap round as the unsigned ones do, with the same bits. */
static const struct datatype {
	enum { COMPLEX = 1, REAL, INTEGER } kind;
	enum order (*order)(const union element *a, const union element *b);
	void (*arithmetic)(enum fi_op op, union element *a, const union element *b);
} datatypes[] = {
	[FI_INT8] = { INTEGER, order_i8, arithmetic_u8 },
	[FI_UINT8] = { INTEGER, order_u8, arithmetic_u8 },
	[FI_INT16] = { INTEGER, order_i16, arithmetic_u16 },
	[FI_UINT16] = { INTEGER, order_u16, arithmetic_u16 },
	[FI_INT32] = { INTEGER, order_i32, arithmetic_u32 },
	[FI_UINT32] = { INTEGER, order_u32, arithmetic_u32 },
	[FI_INT64] = { INTEGER, order_i64, arithmetic_u64 },
	[FI_UINT64] = { INTEGER, order_u64, arithmetic_u64 },
#ifdef __SIZEOF_INT128__
	[FI_INT128] = { INTEGER, order_i128, arithmetic_u128 },
	[FI_UINT128] = { INTEGER, order_u128, arithmetic_u128 },
#endif
	[FI_FLOAT] = { REAL, order_f, arithmetic_f },
	[FI_DOUBLE] = { REAL, order_d, arithmetic_d },
	[FI_LONG_DOUBLE] = { REAL, order_ld, arithmetic_ld },
	[FI_FLOAT_COMPLEX] = { COMPLEX, order_fc, arithmetic_fc },
	[FI_DOUBLE_COMPLEX] = { COMPLEX, order_dc, arithmetic_dc },
	[FI_LONG_DOUBLE_COMPLEX] = { COMPLEX, order_ldc, arithmetic_ldc },
};
/* clang-format on */

/* The operations that store the operand only if a comparison holds. */
static const uint8_t stores_when[FI_MSWAP + 1] = {
	[FI_MIN] = LESS,
	[FI_MAX] = GREATER,
	[FI_ATOMIC_WRITE] = LESS | EQUAL | GREATER | UNORDERED,
	[FI_CSWAP] = EQUAL,
	[FI_CSWAP_NE] = LESS | GREATER | UNORDERED,
	[FI_CSWAP_LE] = LESS | EQUAL,
	[FI_CSWAP_LT] = LESS,
	[FI_CSWAP_GE] = GREATER | EQUAL,
	[FI_CSWAP_GT] = GREATER,
};

static bool is_bitwise(enum fi_op op)
{
	return op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
}

bool braid_arith_has(enum fi_datatype datatype, enum fi_op op)
{
	if ((size_t)datatype >= count_of(datatypes) ||
	    (unsigned int)op > FI_MSWAP)
		return false;
	if (is_bitwise(op))
		return datatypes[datatype].kind == INTEGER;
	if (!(stores_when[op] & LESS) != !(stores_when[op] & GREATER))
		return datatypes[datatype].kind >= REAL;
	return datatypes[datatype].kind >= COMPLEX;
}

static unsigned char bitwise(enum fi_op op, unsigned char target,
			     unsigned char operand, unsigned char mask)
{
	if (op == FI_MSWAP)
		return (operand & mask) | (target & ~mask);
	return op == FI_BOR    ? target | operand
	       : op == FI_BAND ? target & operand
			       : target ^ operand;
}

/* Returns whether `value` is to be stored. */
static bool combine(const struct datatype *type, enum fi_op op,
		    union element *value, const union element *operand,
		    const union element *compare, size_t size)
{
	if (stores_when[op]) {
		bool stores =
			type->order(braid_op_compares(op) ? compare : operand,
				    value) &
			stores_when[op];

		*value = *operand;
		return stores;
	}
	if (!is_bitwise(op))
		type->arithmetic(op, value, operand);
	for (size_t i = 0; i < size && is_bitwise(op); i++)
		value->bytes[i] = bitwise(op, value->bytes[i],
					  operand->bytes[i], compare->bytes[i]);
	return true;
}

void braid_arith_apply(enum fi_datatype datatype, enum fi_op op, char *target,
		       const char *operand, const char *compare, size_t len)
{
	size_t size = braid_datatype_size(datatype);
	union element value, given, compared = { .bytes = { 0 } };

	for (size_t at = 0; at < len && op != FI_ATOMIC_READ; at += size) {
		memcpy(&value, target + at, size);
		memcpy(&given, operand + at, size);
		if (braid_op_compares(op))
			memcpy(&compared, compare + at, size);
		if (combine(&datatypes[datatype], op, &value, &given, &compared,
			    size))
			braid_place(target + at, &value, size);
	}
}
