/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posts an atomic through the call that fits it, and models its effect. */
#include "amo.h"

size_t amo_size(enum fi_datatype type)
{
	return type == FI_UINT32 ? sizeof(uint32_t) : sizeof(uint64_t);
}

uint64_t amo_load(enum fi_datatype type, const void *from)
{
	union amo_values value = { 0 };

	memcpy(&value, from, amo_size(type));
	if (type == FI_DOUBLE)
		return (uint64_t)value.real[0];
	return type == FI_UINT32 ? value.narrow[0] : value.wide[0];
}

void amo_store(enum fi_datatype type, void *to, uint64_t value)
{
	union amo_values typed = { .wide = { value } };

	if (type == FI_DOUBLE)
		typed.real[0] = (double)value;
	else if (type == FI_UINT32)
		typed.narrow[0] = (uint32_t)value;
	memcpy(to, &typed, amo_size(type));
}

static size_t count_elements(const struct amo *amo)
{
	return amo->vector ? AMO_ELEMENTS : 1;
}

static ssize_t try_post(struct fx_side *side, struct amo *amo)
{
	const size_t count = count_elements(amo);
	const uint64_t addr = side->peer_buf + amo->at, key = side->peer_key;
	const struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){ &amo->operands, count },
		.iov_count = 1,
		.addr = side->peer_addr,
		.rma_iov = &(struct fi_rma_ioc){ addr, count, key },
		.rma_iov_count = 1,
		.datatype = amo->type,
		.op = amo->op,
		.context = amo,
		.data = amo->operand,
	};

	if (amo->form == AMO_WITH_DATA)
		return fi_atomicmsg(side->ep, &msg,
				    FI_REMOTE_CQ_DATA | FI_COMPLETION);
	if (amo->form == AMO_INJECT)
		return fi_inject_atomic(side->ep, &amo->operands, count,
					msg.addr, addr, key, amo->type,
					amo->op);
	if (amo->form == AMO_PLAIN)
		return fi_atomic(side->ep, &amo->operands, count, NULL,
				 msg.addr, addr, key, amo->type, amo->op, amo);
	if (amo->op < FI_CSWAP)
		return fi_fetch_atomic(side->ep, &amo->operands, count, NULL,
				       &amo->results, NULL, msg.addr, addr, key,
				       amo->type, amo->op, amo);
	return fi_compare_atomic(side->ep, &amo->operands, count, NULL,
				 &amo->compares, NULL, &amo->results, NULL,
				 msg.addr, addr, key, amo->type, amo->op, amo);
}

void amo_post(struct fx_side *side, struct amo *amo)
{
	for (size_t i = 0; i < AMO_ELEMENTS; i++) {
		const size_t at = i * amo_size(amo->type);

		amo_store(amo->type, (char *)&amo->operands + at, amo->operand);
		amo_store(amo->type, (char *)&amo->compares + at, amo->compare);
	}
	memset(&amo->results, 0x5a, sizeof(amo->results));
	FX_POST(side, try_post(side, amo));
}

static uint64_t combine(const struct amo *amo, uint64_t old)
{
	const uint64_t mask = amo->type == FI_UINT32 ? UINT32_MAX : UINT64_MAX;
	const uint64_t arg = amo->operand & mask, cmp = amo->compare & mask;

	switch (amo->op) {
	case FI_MIN:
		return arg < old ? arg : old;
	case FI_MAX:
		return arg > old ? arg : old;
	case FI_SUM:
		return old + arg;
	case FI_PROD:
		return old * arg;
	case FI_BOR:
		return old | arg;
	case FI_BAND:
		return old & arg;
	case FI_BXOR:
		return old ^ arg;
	case FI_ATOMIC_READ:
		return old;
	case FI_ATOMIC_WRITE:
		return arg;
	case FI_CSWAP:
		return old == cmp ? arg : old;
	case FI_MSWAP:
		return (arg & cmp) | (old & ~cmp);
	default:
		FAIL("operation %d has no model", amo->op);
	}
}

void amo_apply(const struct amo *amo, void *buf)
{
	for (size_t i = 0; i < count_elements(amo); i++) {
		char *place = (char *)buf + amo->at + i * amo_size(amo->type);

		amo_store(amo->type, place,
			  combine(amo, amo_load(amo->type, place)));
	}
}
