/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Completion queues.  While fi_cq_read() makes progress, completions go
 * straight into its caller's array; all others wait in a backlog that grows.
 */
#ifndef BRAID_API_CQ_H
#define BRAID_API_CQ_H

#include "api/wait.h"
#include "util/pool.h"

struct braid_cq_entry {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	struct braid_cq_failure *failure; /* NULL for a success */
};

struct braid_cq {
	struct fid_cq fid;
	struct braid_domain *domain;
	size_t entry_size;
	char *out, *end; /* the rest of a reader's array */

	/* The backlog.  The entry at `limit` is kept to tell of an overrun. */
	struct braid_cq_entry *entries, *head, *tail, *limit;
	struct braid_pool failures; /* MPI_Iprobe() spins on them */
	atomic_bool signalled; /* and no wait has ended for that yet */
	atomic_uint signals; /* each ends all the waits that have begun */
	atomic_uint users;
	struct braid_wait wait;

	/* Entries from the endpoints of other workers. */
	pthread_mutex_t inbox_lock; /* a leaf */
	struct braid_list inbox;
	bool inbox_overrun;

	struct braid_error last_error;
	struct fi_ops_cq ops;
	struct braid_owner_cq *owner; /* with FI_PEER (api/import.h) */
};

/* All but read(), which depends on the lock. */
extern const struct fi_ops_cq braid_cq_ops;

int braid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		  struct fid_cq **fid, void *context);

/* Enters the worker itself. */
int braid_cq_trywait(struct braid_cq *cq);

/* Queues an entry, or with `error` an error entry. */
void braid_cq_queue(struct braid_cq *cq, const struct fi_cq_tagged_entry *entry,
		    fi_addr_t source, const struct braid_error *error,
		    size_t overflow);

/* The same, for a worker that is not the queue's. */
void braid_cq_forward(struct braid_cq *cq,
		      const struct fi_cq_tagged_entry *entry, fi_addr_t source,
		      const struct braid_error *error, size_t overflow);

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

static inline size_t braid_cq_backlog(const struct braid_cq *cq)
{
	return (size_t)(cq->tail - cq->head);
}

/* A queue that has neither a reader nor room. */
extern struct braid_cq braid_cq_full;

/* False if the entry is one for braid_cq_queue(). */
static BRAID_INLINE bool braid_cq_try_write(struct braid_cq *cq,
					    struct fi_cq_tagged_entry entry,
					    fi_addr_t source)
{
	char *out = cq->out;
	size_t size = cq->entry_size;

	if (braid_likely(out < cq->end)) {
		cq->out = out + size;
		braid_cq_store(out, size, entry);
		return true;
	}
	if (braid_unlikely(cq->tail >= cq->limit || cq->wait.armed))
		return false;
	*cq->tail++ = (struct braid_cq_entry){ entry, source, NULL };
	return true;
}

#endif
