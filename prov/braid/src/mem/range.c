/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sets of ranges, in the C library's balanced tree.  Since no member encloses
 * another, their starts and their ends are in the same order.  So a member that
 * does not fit a search shows on which side any that fits must be.
 */
#include "mem/range.h"

#include <search.h>

static int side(const struct braid_range *key, const struct braid_range *member)
{
	return key->start < member->start ? -1 : 1;
}

static int compare_enclosing(const void *left, const void *right)
{
	const struct braid_range *key = left, *member = right;

	return braid_range_encloses(*member, *key) ? 0 : side(key, member);
}

static int compare_inside(const void *left, const void *right)
{
	return -compare_enclosing(right, left);
}

static int compare_meeting(const void *left, const void *right)
{
	const struct braid_range *key = left, *member = right;

	return braid_ranges_meet(*key, *member) ? 0 : side(key, member);
}

static struct braid_range *member_of(void *node)
{
	return node ? *(struct braid_range **)node : NULL;
}

bool braid_range_add(struct braid_range_set *set, struct braid_range *range)
{
	return member_of(tsearch(range, &set->root, compare_enclosing)) ==
	       range;
}

void braid_range_del(struct braid_range_set *set, struct braid_range *range)
{
	tdelete(range, &set->root, compare_enclosing);
}

struct braid_range *braid_range_enclosing(const struct braid_range_set *set,
					  struct braid_range range)
{
	return member_of(tfind(&range, &set->root, compare_enclosing));
}

struct braid_range *braid_range_inside(const struct braid_range_set *set,
				       struct braid_range range)
{
	return member_of(tfind(&range, &set->root, compare_inside));
}

struct braid_range *braid_range_meeting(const struct braid_range_set *set,
					struct braid_range range)
{
	return member_of(tfind(&range, &set->root, compare_meeting));
}
