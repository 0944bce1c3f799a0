/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An intrusive circular list.  A node that is on no list points at itself. */
#ifndef BRAID_UTIL_LIST_H
#define BRAID_UTIL_LIST_H

#include "util/base.h"

struct braid_list {
	struct braid_list *next;
	struct braid_list *prev;
};

static inline void braid_list_init(struct braid_list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool braid_list_empty(const struct braid_list *list)
{
	return list->next == list;
}

static inline bool braid_list_linked(const struct braid_list *node)
{
	return node->next != node;
}

/* Puts `node` before `pos`: at the tail, when `pos` is the list itself. */
static inline void braid_list_add(struct braid_list *pos,
				  struct braid_list *node)
{
	node->next = pos;
	node->prev = pos->prev;
	pos->prev->next = node;
	pos->prev = node;
}

/* Leaves the node's own pointers stale: for one that is about to be reused. */
static inline void braid_list_unlink(const struct braid_list *node)
{
	struct braid_list *prev = node->prev, *next = node->next;

	prev->next = next;
	next->prev = prev;
}

/* Harmless on a node that is on no list. */
static inline void braid_list_del(struct braid_list *node)
{
	braid_list_unlink(node);
	braid_list_init(node);
}

/* Takes the first node off a list that is not empty. */
static inline struct braid_list *braid_list_pop(struct braid_list *list)
{
	struct braid_list *node = list->next;

	list->next = node->next;
	node->next->prev = list;
	braid_list_init(node);
	return node;
}

#define braid_list_for_each(pos, list)                                         \
	for (struct braid_list *pos = (list)->next; pos != (list);             \
	     pos = pos->next)

/* The body may take `pos`, and no other node, off the list. */
#define braid_list_for_each_safe(pos, list)                                    \
	for (struct braid_list *pos = (list)->next, *pos##_next = pos->next;   \
	     pos != (list); pos = pos##_next, pos##_next = pos->next)

#endif
