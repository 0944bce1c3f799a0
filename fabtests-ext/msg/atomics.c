/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The device's 64-bit atomics on a MSG endpoint. */
#include <rdma/fi_atomic.h>

#include "../common/transfer.h"

#define START 0x01020304fffffff0ULL

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static struct {
	uint64_t operand, compare, result;
} * local;
static uint64_t *target;

static void open_pair(void)
{
	fx_need_braid();
	fx_pair_open(&pair, &(struct fx_config){ .caps = FI_ATOMIC });
	local = (void *)a->buf;
	target = (uint64_t *)b->buf;
	*target = START;
}

static ssize_t fetch(enum fi_datatype type, enum fi_op op, uint64_t operand)
{
	local->operand = operand;
	return fi_fetch_atomic(a->ep, &local->operand, 1, a->desc,
			       &local->result, a->desc, 0, a->peer_buf,
			       a->peer_key, type, op, local);
}

static uint64_t fetched(void)
{
	CHECK_EQ(fx_expect_tx(a, local).flags, FI_ATOMIC | FI_READ);
	return local->result;
}

static void fetch_and_add(void)
{
	open_pair();
	CHECK_OK(fetch(FI_UINT64, FI_SUM, 0x20));
	CHECK_EQ(fetched(), START);
	CHECK_OK(fetch(FI_INT64, FI_SUM, -1));
	CHECK_EQ(fetched(), START + 0x20);
	CHECK_OK(fetch(FI_UINT64, FI_ATOMIC_READ, 5));
	CHECK_EQ(fetched(), START + 0x1f);
	CHECK_EQ(*target, START + 0x1f);
	fx_pair_close(&pair);
}

static void add_without_result(void)
{
	uint64_t operand = 3;

	open_pair();
	CHECK_OK(fi_inject_atomic(a->ep, &operand, 1, 0, a->peer_buf,
				  a->peer_key, FI_UINT64, FI_SUM));
	local->operand = 40;
	CHECK_OK(fi_atomic(a->ep, &local->operand, 1, a->desc, 0, a->peer_buf,
			   a->peer_key, FI_UINT64, FI_SUM, local));
	CHECK_EQ(fx_expect_tx(a, local).flags, FI_ATOMIC | FI_WRITE);
	CHECK_EQ(*target, START + 43);
	CHECK_EQ(local->operand, 40);
	fx_pair_close(&pair);
}

static uint64_t swap_if(uint64_t compare, uint64_t operand)
{
	local->compare = compare;
	local->operand = operand;
	CHECK_OK(fi_compare_atomic(a->ep, &local->operand, 1, a->desc,
				   &local->compare, a->desc, &local->result,
				   a->desc, 0, a->peer_buf, a->peer_key,
				   FI_UINT64, FI_CSWAP, local));
	return fetched();
}

static void compare_and_swap(void)
{
	open_pair();
	CHECK_EQ(swap_if(START + 1, 7), START);
	CHECK_EQ(*target, START);
	CHECK_EQ(swap_if(START, 7), START);
	CHECK_EQ(*target, 7);
	fx_pair_close(&pair);
}

static void only_valid_operations_are_offered(void)
{
	struct fi_atomic_attr attr;
	size_t count = 0;

	open_pair();
	CHECK_OK(fi_fetch_atomicvalid(a->ep, FI_UINT64, FI_SUM, &count));
	CHECK_EQ(count, 1);
	CHECK_OK(fi_compare_atomicvalid(a->ep, FI_INT64, FI_CSWAP, &count));
	CHECK_OK(fi_query_atomic(a->domain, FI_UINT64, FI_SUM, &attr,
				 FI_FETCH_ATOMIC));
	CHECK_EQ(attr.size, sizeof(uint64_t));
	CHECK_EQ(fi_atomicvalid(a->ep, FI_DOUBLE, FI_SUM, &count),
		 -FI_EOPNOTSUPP);
	CHECK_EQ(fi_atomicvalid(a->ep, FI_UINT64, FI_PROD, &count),
		 -FI_EOPNOTSUPP);
	CHECK_EQ(fetch(FI_UINT32, FI_SUM, 1), -FI_EOPNOTSUPP);
	fx_expect_quiet(a);
	CHECK_EQ(*target, START);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(fetch_and_add),
	FX_CASE(add_without_result),
	FX_CASE(compare_and_swap),
	FX_CASE(only_valid_operations_are_offered),
};

FX_MAIN(cases)
