/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Ranges of addresses, and sets of them that are searched in O(log n). */
#ifndef BRAID_MEM_RANGE_H
#define BRAID_MEM_RANGE_H

#include "util/base.h"

struct braid_range {
	uintptr_t start, end;
};

static inline size_t braid_range_len(struct braid_range range)
{
	return range.end - range.start;
}

static inline bool braid_ranges_meet(struct braid_range a, struct braid_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool braid_range_encloses(struct braid_range outer,
					struct braid_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

/*
 * The members of a set may overlap, but none encloses another.  They belong to
 * the caller, who serializes all calls.  All zeroes is an empty set.
 */
struct braid_range_set {
	void *root;
};

/* `range` must enclose no member.  Fails if one encloses it, or for memory. */
bool braid_range_add(struct braid_range_set *set, struct braid_range *range);
void braid_range_del(struct braid_range_set *set, struct braid_range *range);

/* These return any member that stands so to `range`, or NULL. */
struct braid_range *braid_range_enclosing(const struct braid_range_set *set,
					  struct braid_range range);
struct braid_range *braid_range_inside(const struct braid_range_set *set,
				       struct braid_range range);
struct braid_range *braid_range_meeting(const struct braid_range_set *set,
					struct braid_range range);

#endif
