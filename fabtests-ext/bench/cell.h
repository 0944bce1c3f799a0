/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The name of one measurement, CLIENT[-OPTION...]/FORM[-unexpected]/NUMBER.
 * Every subject's program reads the same names; cells.txt explains them.
 */
#ifndef FX_CELL_H
#define FX_CELL_H

#include <stdbool.h>
#include <stddef.h>

struct cell {
	const char *name;
	char client[32], form[32]; /* without their suffixes */
	bool safe; /* any thread may call */
	bool registered; /* calls pass a descriptor of the local buffer */
	bool gpu; /* that buffer is registered as device memory */
	bool shared; /* both endpoints are in one domain */
	bool unexpected; /* messages arrive before their receives are posted */
	size_t number; /* bytes, or entries that wait to be matched */
};

/* Ends the program if the name is malformed.  The cell keeps the pointer. */
struct cell cell_parse(const char *name);

#endif /* FX_CELL_H */
