/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain: one verbs device, one protection domain and one hardware CQ.
 *
 * A domain, with all its objects, has one *owner* at a time: the thread that
 * has entered or locked it (util/lock.h).  Unless a header says otherwise, only
 * the worker may call its functions.
 */
#ifndef BRAID_API_DOMAIN_H
#define BRAID_API_DOMAIN_H

#include <pthread.h>

#include "api/fabric.h"
#include "api/type.h"
#include "util/control.h"
#include "util/lock.h"
#include "util/map.h"

/* Shares of the hardware CQ, so that no kind of work can starve another. */
enum braid_budget {
	BRAID_BUDGET_RECEIVE, /* and whatever else no peer can stall */
	BRAID_BUDGET_TRANSMIT,
	BRAID_BUDGET_SPARE, /* transmits, once stalled peers hold all of those
			     */
	BRAID_BUDGET_CONTROL,
	BRAID_BUDGETS
};

struct braid_domain {
	struct fid_domain fid;
	struct ibv_cq *hw_cq;
	atomic_bool has_tasks;
	struct braid_lock lock;
	bool automatic; /* a thread of ours makes all progress */

	struct braid_fabric *fabric;
	struct fi_info *info;
	struct braid_device device;
	struct ibv_pd *pd;
	atomic_uint users;
	struct braid_eq *eq; /* for endpoints that are given none */

	/* worker/worker.c */
	struct ibv_comp_channel *channel;
	size_t hw_size;
	size_t room[BRAID_BUDGETS];

	int signal_fd; /* rung for a task while someone sleeps */
	pthread_mutex_t task_lock; /* a leaf; guards the next three */
	struct braid_list tasks;
	size_t task_count;
	bool sleepy;

	/* worker/thread.c */
	struct {
		pthread_t id;
		int signal_fd;
		atomic_bool stopping;
		atomic_bool watching; /* it will look at `debts` with no ring */
		atomic_size_t debts;
	} thread;

	/* device/async.c, under the control lock */
	struct braid_watch watch;
	struct braid_list observers;
	atomic_bool lost; /* the device is gone or broken */

	struct braid_map regions; /* by key */
	struct braid_map descriptors; /* all regions, by their own address */
	uint64_t last_key;
	struct braid_cache *cache;
	struct braid_transport *transport;
	struct braid_ep *last_closed;
};

int braid_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		      struct fid_domain **fid, void *context);

static inline struct braid_domain *braid_domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct braid_domain, fid);
}

/* For data transfer and completion calls, which obey the threading level. */
static inline void braid_domain_enter(struct braid_domain *domain)
{
	braid_lock_enter(&domain->lock);
}

static inline void braid_domain_leave(struct braid_domain *domain)
{
	braid_lock_leave(&domain->lock);
}

/* For control calls and the provider's threads, which may come at any time. */
static inline void braid_domain_lock(struct braid_domain *domain)
{
	braid_lock_seize(&domain->lock);
}

static inline void braid_domain_unlock(struct braid_domain *domain)
{
	pthread_mutex_unlock(&domain->lock.mutex);
}

/* Logs why a verbs call could not make `what`; returns the negative code. */
int braid_domain_refuse(const struct braid_domain *domain, const char *what);

#endif
