/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completion counters. */
#ifndef BRAID_API_CNTR_H
#define BRAID_API_CNTR_H

#include "api/wait.h"

struct braid_cntr {
	struct fid_cntr fid;
	struct braid_domain *domain;
	uint64_t value, errors;
	uint64_t value_seen, errors_seen; /* by the last read */
	_Atomic uint64_t forwarded, forwarded_errors; /* by other workers */
	atomic_uint users;
	struct braid_wait wait;
	struct braid_owner_cntr *owner; /* with FI_PEER (api/import.h) */
};

int braid_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		    struct fid_cntr **fid, void *context);

/* Enters the worker itself. */
int braid_cntr_trywait(struct braid_cntr *cntr);

/* Whether it has changed since it was read, or since the last such call. */
bool braid_cntr_take_news(struct braid_cntr *cntr);

BRAID_COLD void braid_cntr_forward(struct braid_cntr *cntr, uint64_t count,
				   bool failed);

/* `worker` is the caller's, and `cntr` may be NULL. */
static inline void braid_cntr_count(const struct braid_worker *worker,
				    struct braid_cntr *cntr, uint64_t count,
				    bool failed)
{
	if (!cntr || !count)
		return;
	if (braid_unlikely(cntr->wait.worker != worker)) {
		braid_cntr_forward(cntr, count, failed);
		return;
	}
	*(failed ? &cntr->errors : &cntr->value) += count;
	braid_wait_wake(&cntr->wait);
}

#endif
