/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Completion queues.  While fi_cq_read() makes progress, completions go
 * straight into its caller's array; all others wait in a list that grows.
 */
#ifndef BRAID_API_CQ_H
#define BRAID_API_CQ_H

#include "api/wait.h"
#include "util/pool.h"

struct braid_cq {
	struct fid_cq fid;
	struct braid_worker *worker;
	struct braid_domain *domain;
	size_t entry_size;
	char *out, *end; /* the rest of a reader's array */

	size_t backlog;
	struct braid_cq_entry *head, **tail;
	struct braid_pool entries;
	bool overrun; /* an entry was dropped for lack of memory */
	atomic_bool signalled;
	atomic_uint users;
	struct braid_wait wait;
	struct braid_error last_error;
	struct fi_ops_cq ops;
};

int braid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		  struct fid_cq **fid, void *context);

/* Enters the worker itself. */
int braid_cq_trywait(struct braid_cq *cq);

/* Queues an entry, or with `error` an error entry. */
void braid_cq_queue(struct braid_cq *cq, const struct fi_cq_tagged_entry *entry,
		    fi_addr_t source, const struct braid_error *error,
		    size_t overflow);

/* Every format is a prefix of the tagged one. */
static BRAID_INLINE void braid_cq_store(void *to, size_t size,
					struct fi_cq_tagged_entry entry)
{
	*(void **)to = entry.op_context;
	if (size == sizeof(struct fi_cq_entry))
		return;
	((struct fi_cq_msg_entry *)to)->flags = entry.flags;
	((struct fi_cq_msg_entry *)to)->len = entry.len;
	if (size == sizeof(struct fi_cq_msg_entry))
		return;
	((struct fi_cq_data_entry *)to)->buf = entry.buf;
	((struct fi_cq_data_entry *)to)->data = entry.data;
	if (size == sizeof(struct fi_cq_tagged_entry))
		((struct fi_cq_tagged_entry *)to)->tag = entry.tag;
}

/* A queue that never has a reader. */
extern struct braid_cq braid_cq_unread;

static BRAID_INLINE bool braid_cq_has_reader(const struct braid_cq *cq)
{
	return cq->out < cq->end;
}

/* For a queue that has a reader. */
static BRAID_INLINE void braid_cq_hand_over(struct braid_cq *cq,
					    struct fi_cq_tagged_entry entry)
{
	char *out = cq->out;
	size_t size = cq->entry_size;

	cq->out = out + size;
	braid_cq_store(out, size, entry);
}

static inline void braid_cq_write(struct braid_cq *cq,
				  const struct fi_cq_tagged_entry *entry,
				  fi_addr_t source)
{
	if (braid_cq_has_reader(cq))
		braid_cq_hand_over(cq, *entry);
	else
		braid_cq_queue(cq, entry, source, NULL, 0);
}

#endif
