/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every atomic operation on every type, against the manual's definitions. */
#include <complex.h>

#include "../common/rdm.h"

#define ELEMENTS 9
#define ROOM 512
#define ADDERS 3
#define ADDS 50

typedef __int128 wide;

/* Whole numbers small enough that every floating type holds them exactly. */
struct value {
	wide re, im;
};

static const struct type {
	enum fi_datatype id;
	size_t size;
	enum {
		SIGNED,
		UNSIGNED,
		REAL,
		COMPLEX
	} kind;
} types[] = {
	{ FI_INT8, 1, SIGNED },
	{ FI_UINT8, 1, UNSIGNED },
	{ FI_INT16, 2, SIGNED },
	{ FI_UINT16, 2, UNSIGNED },
	{ FI_INT32, 4, SIGNED },
	{ FI_UINT32, 4, UNSIGNED },
	{ FI_INT64, 8, SIGNED },
	{ FI_UINT64, 8, UNSIGNED },
	{ FI_INT128, 16, SIGNED },
	{ FI_UINT128, 16, UNSIGNED },
	{ FI_FLOAT, sizeof(float), REAL },
	{ FI_DOUBLE, sizeof(double), REAL },
	{ FI_LONG_DOUBLE, sizeof(long double), REAL },
	{ FI_FLOAT_COMPLEX, sizeof(float complex), COMPLEX },
	{ FI_DOUBLE_COMPLEX, sizeof(double complex), COMPLEX },
	{ FI_LONG_DOUBLE_COMPLEX, sizeof(long double complex), COMPLEX },
};

/* Below, equal and above; zero and not; and a sign that unsigned types lack. */
static const int targets[ELEMENTS] = { 5, 5, 5, 0, 0, -3, 100, 6, -7 };
static const int operands[ELEMENTS] = { 9, 3, 2, 0, 4, 2, 100, 0, -1 };
static const int compares[ELEMENTS] = { 4, 5, 6, 0, -1, 1, 100, 3, -7 };

enum form {
	PLAIN,
	FETCH,
	COMPARE
};

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void store_real(void *to, size_t size, wide value)
{
	if (size == sizeof(float))
		*(float *)to = (float)value;
	else if (size == sizeof(double))
		*(double *)to = (double)value;
	else
		*(long double *)to = (long double)value;
}

static wide load_real(const void *from, size_t size)
{
	if (size == sizeof(float))
		return (wide) * (const float *)from;
	if (size == sizeof(double))
		return (wide) * (const double *)from;
	return (wide) * (const long double *)from;
}

static void store(const struct type *type, char *to, struct value value)
{
	if (type->kind == COMPLEX) {
		store_real(to, type->size / 2, value.re);
		store_real(to + type->size / 2, type->size / 2, value.im);
	} else if (type->kind == REAL) {
		store_real(to, type->size, value.re);
	} else {
		size_t skip = BYTE_ORDER == BIG_ENDIAN ? 16 - type->size : 0;

		memcpy(to, (char *)&value.re + skip, type->size);
	}
}

/* Integers come back with their sign extended, unsigned ones too. */
static struct value load(const struct type *type, const char *from)
{
	size_t skip = BYTE_ORDER == BIG_ENDIAN ? 0 : 16 - type->size;
	wide top = 0;

	if (type->kind == COMPLEX)
		return (struct value){ load_real(from, type->size / 2),
				       load_real(from + type->size / 2,
						 type->size / 2) };
	if (type->kind == REAL)
		return (struct value){ load_real(from, type->size), 0 };
	memcpy((char *)&top + skip, from, type->size);
	return (struct value){ top >> 8 * (16 - type->size), 0 };
}

static struct value sample(const struct type *type, int number)
{
	return (struct value){ number, type->kind == COMPLEX ? number % 4 : 0 };
}

static bool same(struct value x, struct value y)
{
	return x.re == y.re && x.im == y.im;
}

static bool below(const struct type *type, struct value x, struct value y)
{
	if (type->kind == UNSIGNED)
		return (unsigned __int128)x.re < (unsigned __int128)y.re;
	return x.re < y.re;
}

static struct value combine(enum fi_op op, struct value old, struct value arg,
			    struct value mask)
{
	const bool x = old.re || old.im, y = arg.re || arg.im;
	const struct value results[FI_MSWAP + 1] = {
		[FI_SUM] = { old.re + arg.re, old.im + arg.im },
		[FI_PROD] = { old.re * arg.re - old.im * arg.im,
			      old.re * arg.im + old.im * arg.re },
		[FI_LOR] = { x || y, 0 },
		[FI_LAND] = { x && y, 0 },
		[FI_LXOR] = { x != y, 0 },
		[FI_BOR] = { old.re | arg.re, 0 },
		[FI_BAND] = { old.re & arg.re, 0 },
		[FI_BXOR] = { old.re ^ arg.re, 0 },
		[FI_ATOMIC_READ] = old,
		[FI_ATOMIC_WRITE] = arg,
		[FI_MSWAP] = { (arg.re & mask.re) | (old.re & ~mask.re), 0 },
	};

	return results[op];
}

static struct value expected(const struct type *type, enum fi_op op, size_t i)
{
	const struct value old = sample(type, targets[i]);
	const struct value arg = sample(type, operands[i]);
	const struct value cmp = sample(type, compares[i]);
	long double complex room;

	switch (op) {
	case FI_MIN:
		return below(type, arg, old) ? arg : old;
	case FI_MAX:
		return below(type, old, arg) ? arg : old;
	case FI_CSWAP:
		return same(cmp, old) ? arg : old;
	case FI_CSWAP_NE:
		return same(cmp, old) ? old : arg;
	case FI_CSWAP_LE:
		return below(type, old, cmp) ? old : arg;
	case FI_CSWAP_LT:
		return below(type, cmp, old) ? arg : old;
	case FI_CSWAP_GE:
		return below(type, cmp, old) ? old : arg;
	case FI_CSWAP_GT:
		return below(type, old, cmp) ? arg : old;
	default:
		/* Through the type, so that narrow ones wrap. */
		store(type, (char *)&room, combine(op, old, arg, cmp));
		return load(type, (char *)&room);
	}
}

static bool defined(const struct type *type, enum fi_op op, enum form form)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR ||
		       op == FI_MSWAP;
	bool ordered = op <= FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if ((form == COMPARE) != (op >= FI_CSWAP) ||
	    (form == PLAIN && op == FI_ATOMIC_READ))
		return false;
	return !(bitwise && type->kind >= REAL) &&
	       !(ordered && type->kind == COMPLEX);
}

static bool offered(const struct type *type, enum fi_op op, enum form form)
{
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC,
					  FI_COMPARE_ATOMIC };
	struct fi_atomic_attr attr = { 0 };
	size_t count = 0;
	int ret;

	if (form == PLAIN)
		ret = fi_atomicvalid(a->ep, type->id, op, &count);
	else if (form == FETCH)
		ret = fi_fetch_atomicvalid(a->ep, type->id, op, &count);
	else
		ret = fi_compare_atomicvalid(a->ep, type->id, op, &count);
	CHECK_EQ(!fi_query_atomic(a->domain, type->id, op, &attr, flags[form]),
		 !ret);
	CHECK(ret || (count >= ELEMENTS && attr.count == count &&
		      attr.size == type->size));
	return !ret;
}

/* a's buffer holds the operands, then what is compared, then the results. */
static ssize_t try_atomic(enum fi_datatype type, enum fi_op op, enum form form,
			  size_t count)
{
	struct fi_ioc operand = { a->buf, count };
	struct fi_rma_ioc target = { a->peer_buf, count, a->peer_key };
	struct fi_msg_atomic msg = { &operand, NULL, 1,	 a->peer_addr, &target,
				     1,	       type, op, a->buf,       0 };
	char *compare = a->buf + ROOM, *result = compare + ROOM;

	if (form == PLAIN)
		return fi_atomicmsg(a->ep, &msg, FI_DELIVERY_COMPLETE);
	if (form == FETCH)
		return fi_fetch_atomic(
			a->ep, op == FI_ATOMIC_READ ? NULL : a->buf, count,
			NULL, result, NULL, a->peer_addr, a->peer_buf,
			a->peer_key, type, op, a->buf);
	return fi_compare_atomic(a->ep, a->buf, count, NULL, compare, NULL,
				 result, NULL, a->peer_addr, a->peer_buf,
				 a->peer_key, type, op, a->buf);
}

static void check_operation(const struct type *type, enum fi_op op,
			    enum form form)
{
	char *compare = a->buf + ROOM, *result = compare + ROOM;

	memset(b->buf, 0, ROOM);
	memset(result, 0, ROOM);
	for (size_t i = 0, at = 0; i < ELEMENTS; i++, at += type->size) {
		store(type, b->buf + at, sample(type, targets[i]));
		store(type, a->buf + at, sample(type, operands[i]));
		store(type, compare + at, sample(type, compares[i]));
	}
	FX_POST(a, try_atomic(type->id, op, form, ELEMENTS));
	CHECK_EQ(fx_find_tx(a, 0).flags,
		 FI_ATOMIC | (form == PLAIN ? FI_WRITE : FI_READ));
	for (size_t i = 0, at = 0; i < ELEMENTS; i++, at += type->size)
		if (!same(load(type, b->buf + at), expected(type, op, i)) ||
		    (form != PLAIN &&
		     !same(load(type, result + at), sample(type, targets[i]))))
			FAIL("type %d, operation %d, form %d: element %zu",
			     type->id, op, form, i);
	CHECK_ZERO(b->buf + ELEMENTS * type->size, type->size);
	CHECK_ZERO(result + ELEMENTS * type->size, type->size);
}

static void open_pair(bool own_keys)
{
	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
					       .own_keys = own_keys });
}

static void check_type(const struct type *type)
{
	for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++)
		for (enum form form = PLAIN; form <= COMPARE; form++) {
			bool valid = defined(type, op, form);

			if (offered(type, op, form) != valid)
				FAIL("type %d, operation %d, form %d is %soffered",
				     type->id, op, form, valid ? "not " : "");
			if (valid)
				check_operation(type, op, form);
			else
				CHECK(try_atomic(type->id, op, form, 1) < 0);
		}
}

static void every_operation_and_type(void)
{
	open_pair(false);
	for (size_t i = 0; i < FX_COUNT(types); i++)
		check_type(&types[i]);
	fx_rdm_close(&pair);
}

static void largest_count_in_pieces(void)
{
	struct fi_ioc operand[2], result[2];
	uint32_t *mine, *theirs;
	size_t count;

	open_pair(true);
	mine = (uint32_t *)a->buf;
	theirs = (uint32_t *)b->buf;
	CHECK_OK(fi_fetch_atomicvalid(a->ep, FI_UINT32, FI_SUM, &count));
	CHECK(2 * count * sizeof(*mine) < a->config.buf_size);
	for (size_t i = 0; i < count; i++) {
		mine[i] = i;
		theirs[i] = 7 * i;
	}
	operand[0] = (struct fi_ioc){ mine, 1 };
	operand[1] = (struct fi_ioc){ mine + 1, count - 1 };
	result[0] = (struct fi_ioc){ mine + count, count - 2 };
	result[1] = (struct fi_ioc){ mine + 2 * count - 2, 2 };
	FX_POST(a, fi_fetch_atomicv(a->ep, operand, NULL, 2, result, NULL, 2,
				    a->peer_addr, 0, a->peer_key, FI_UINT32,
				    FI_SUM, a->buf));
	fx_find_tx(a, 0);
	for (size_t i = 0; i < count; i++) {
		CHECK_EQ(theirs[i], 8 * i);
		CHECK_EQ(mine[count + i], 7 * i);
	}
	CHECK_EQ(try_atomic(FI_UINT32, FI_SUM, FETCH, count + 1), -FI_EMSGSIZE);
	fx_rdm_close(&pair);
}

/* The first atomic waits for the connection, and so starts after its call. */
static void operands_are_copied_in_the_call(void)
{
	uint64_t *mine;

	open_pair(true);
	mine = (uint64_t *)a->buf;
	mine[0] = 9;
	mine[1] = *(uint64_t *)b->buf = 5;
	FX_POST(a, fi_compare_atomic(a->ep, &mine[0], 1, NULL, &mine[1], NULL,
				     &mine[2], NULL, a->peer_addr, 0,
				     a->peer_key, FI_UINT64, FI_CSWAP, a->buf));
	mine[0] = mine[1] = 0;
	fx_find_tx(a, 0);
	CHECK_EQ(mine[2], 5);
	CHECK_EQ(*(uint64_t *)b->buf, 9);
	fx_rdm_close(&pair);
}

static void expect_denied(enum fi_op op, enum form form, size_t count)
{
	FX_POST(a, try_atomic(FI_UINT64, op, form, count));
	CHECK_EQ(fx_find(a, a->tx_cq, a->buf).err, FI_EACCES);
	CHECK_EQ(fx_ep_info(a->ep).peers, 1);
}

static void target_checks_key_bounds_and_access(void)
{
	const uint64_t access[] = { FI_REMOTE_READ, FI_REMOTE_WRITE,
				    FI_REMOTE_READ | FI_REMOTE_WRITE };
	struct fid_mr *mrs[FX_COUNT(access)];

	open_pair(false);
	fx_fill(a->buf, ROOM, 1);
	for (size_t i = 0; i < FX_COUNT(access); i++)
		mrs[i] = fx_register(b, b->buf, 16, access[i]);
	a->peer_key = fi_mr_key(mrs[0]);
	expect_denied(FI_SUM, PLAIN, 1);
	expect_denied(FI_SUM, FETCH, 1);
	expect_denied(FI_CSWAP, COMPARE, 1);
	FX_POST(a, try_atomic(FI_UINT64, FI_ATOMIC_READ, FETCH, 2));
	fx_find_tx(a, 0);

	a->peer_key = fi_mr_key(mrs[1]);
	expect_denied(FI_ATOMIC_READ, FETCH, 1);
	expect_denied(FI_SUM, FETCH, 1);

	a->peer_key = fi_mr_key(mrs[2]);
	expect_denied(FI_SUM, PLAIN, 3);
	a->peer_buf -= 8;
	expect_denied(FI_SUM, PLAIN, 2);
	a->peer_buf += 8;
	for (size_t i = 0; i < FX_COUNT(access); i++)
		CHECK_OK(fi_close(&mrs[i]->fid));
	expect_denied(FI_SUM, PLAIN, 1);
	CHECK_ZERO(b->buf, ROOM);
	fx_rdm_close(&pair);
}

/* Side 0 is the target, and adds to itself too. */
static void adders_each_see_another_value(void)
{
	static struct fx_side sides[ADDERS];
	static const uint64_t one = 1;
	bool seen[ADDERS * ADDS] = { false };

	fx_need_braid();
	fx_group_open(sides, ADDERS,
		      (struct fx_config){ .caps = FI_RMA | FI_ATOMIC });
	for (size_t i = 0; i < FX_COUNT(seen); i++) {
		struct fx_side *side = &sides[i % ADDERS];
		uint64_t *result = (uint64_t *)side->buf + 1 + i;

		FX_POST(side,
			fi_fetch_atomic(side->ep, &one, 1, NULL, result, NULL,
					0, fx_rma_addr(sides, sides->buf),
					fi_mr_key(sides->mr), FI_UINT64, FI_SUM,
					result));
	}
	for (size_t i = 0; i < FX_COUNT(seen); i++) {
		struct fx_side *side = &sides[i % ADDERS];
		uint64_t *result = (uint64_t *)side->buf + 1 + i;

		fx_find_tx(side, (1 + i) * sizeof(*result));
		CHECK(*result < FX_COUNT(seen) && !seen[*result]);
		seen[*result] = true;
		/* One initiator's atomics run in order. */
		CHECK(i < ADDERS || *result > result[-ADDERS]);
	}
	CHECK_EQ(*(uint64_t *)sides->buf, FX_COUNT(seen));
	fx_group_close(sides, ADDERS);
}

static const struct fx_case cases[] = {
	FX_CASE(every_operation_and_type),
	FX_CASE(largest_count_in_pieces),
	FX_CASE(operands_are_copied_in_the_call),
	FX_CASE(target_checks_key_bounds_and_access),
	FX_CASE(adders_each_see_another_value),
};

FX_MAIN(cases)
