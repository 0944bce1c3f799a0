/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A device has two atomics, fetch-and-add and compare-and-swap, on aligned
 * words of 64 bits.  Any other operation within a word is a *loop*: guess the
 * word, swap in the result, and try again if the guess was wrong.
 */
#ifndef BRAID_RDM_WORD_H
#define BRAID_RDM_WORD_H

#include "rdm/arith.h"

#define BRAID_WORD sizeof(uint64_t)

/* A change of whole elements, `len` bytes from `offset` in a word. */
struct braid_word_op {
	enum fi_datatype datatype;
	enum fi_op op;
	size_t offset, len;
	uint64_t operand, compare; /* their first `len` bytes */
};

/* One request to the device. */
struct braid_word_step {
	bool adds;
	uint64_t compare_add, swap;
};

static inline bool braid_word_loops(const struct braid_word_op *word)
{
	return (word->datatype != FI_INT64 && word->datatype != FI_UINT64) ||
	       (word->op != FI_SUM && word->op != FI_CSWAP);
}

static inline uint64_t braid_word_apply(const struct braid_word_op *word,
					uint64_t value)
{
	braid_arith_apply(word->datatype, word->op,
			  (char *)&value + word->offset,
			  (const char *)&word->operand,
			  (const char *)&word->compare, word->len);
	return value;
}

static inline struct braid_word_step braid_word_plan(
	const struct braid_word_op *word, uint64_t guess)
{
	if (braid_word_loops(word))
		return (struct braid_word_step){
			false, guess, braid_word_apply(word, guess)
		};
	if (word->op == FI_CSWAP)
		return (struct braid_word_step){ false, word->compare,
						 word->operand };
	return (struct braid_word_step){ true, word->operand, 0 };
}

/* Whether a step that has fetched `found` was the operation. */
static inline bool braid_word_is_done(const struct braid_word_op *word,
				      uint64_t guess, uint64_t found)
{
	return !braid_word_loops(word) || found == guess ||
	       braid_word_apply(word, found) == found;
}

#endif
