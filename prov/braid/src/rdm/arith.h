/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomic operations in software, on every integer and floating type. */
#ifndef BRAID_RDM_ARITH_H
#define BRAID_RDM_ARITH_H

#include "api/atomic.h"

bool braid_arith_has(enum fi_datatype datatype, enum fi_op op);

/*
 * Applies an operation that exists to `len` bytes of elements, at any
 * alignment.  `operand` and `compare` are read only if the operation has them.
 * The caller keeps other atomics out.
 */
void braid_arith_apply(enum fi_datatype datatype, enum fi_op op, char *target,
		       const char *operand, const char *compare, size_t len);

#endif
