/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomics on a peer's buffer, and what they do to an unsigned integer. */
#ifndef FX_AMO_H
#define FX_AMO_H

#include "../common/rdm.h"

#define AMO_ORDERS                                                             \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |     \
	 FI_ORDER_ATOMIC_WAW)

#define AMO_ELEMENTS 2

union amo_values {
	uint64_t wide[AMO_ELEMENTS];
	uint32_t narrow[AMO_ELEMENTS];
	double real[AMO_ELEMENTS];
};

enum amo_form {
	AMO_FETCH, /* or compare, if the operation does */
	AMO_PLAIN,
	AMO_WITH_DATA,
	AMO_INJECT, /* has no completion */
};

/* One request, which is its own context and must last until it completes. */
struct amo {
	struct fi_context2 context;
	enum amo_form form;
	enum fi_datatype type; /* FI_UINT64, FI_UINT32 or FI_DOUBLE */
	enum fi_op op;
	size_t at; /* in the peer's buffer */
	bool vector; /* of AMO_ELEMENTS, each with the same operand */
	uint64_t operand, compare;
	union amo_values operands, compares, results;
};

size_t amo_size(enum fi_datatype type);

/* These convert a double from and to a whole number. */
uint64_t amo_load(enum fi_datatype type, const void *from);
void amo_store(enum fi_datatype type, void *to, uint64_t value);

/* Posts with the endpoint's default flags, unless the form needs others. */
void amo_post(struct fx_side *side, struct amo *amo);

/* Does to local memory what the request does to the peer's buffer. */
void amo_apply(const struct amo *amo, void *buf);

#endif /* FX_AMO_H */
