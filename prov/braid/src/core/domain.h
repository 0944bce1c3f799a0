/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain: one verbs device, one protection domain and one hardware CQ.
 *
 * The data path of a domain, and of all its objects, has one *owner* at a
 * time: the thread that holds the domain's lock or, under FI_THREAD_DOMAIN with
 * manual progress, where there is no lock, the application's.  Unless a header
 * says otherwise, only the owner may call its functions.
 */
#ifndef BRAID_CORE_DOMAIN_H
#define BRAID_CORE_DOMAIN_H

#include <pthread.h>

#include "core/fabric.h"
#include "core/type.h"
#include "util/control.h"
#include "util/map.h"

/* Shares of the hardware CQ, so that no kind of work can starve another. */
enum braid_budget {
	BRAID_BUDGET_RECEIVE,
	BRAID_BUDGET_TRANSMIT,
	BRAID_BUDGET_CONTROL,
	BRAID_BUDGETS
};

struct braid_domain {
	struct fid_domain fid;
	struct ibv_cq *hw_cq;
	atomic_bool has_tasks;
	bool locked;
	bool automatic; /* a thread of ours makes progress */
	pthread_mutex_t lock; /* recursive, for core/locked.c alone */

	struct braid_fabric *fabric;
	struct fi_info *info;
	struct braid_device device;
	struct ibv_pd *pd;
	atomic_uint users;
	struct braid_eq *eq; /* for endpoints that are given none */

	/* core/progress.c */
	struct ibv_comp_channel *channel;
	size_t hw_size;
	size_t room[BRAID_BUDGETS];
	pthread_t thread;
	bool stopping;
	int bell; /* rung for a task while someone sleeps */
	pthread_mutex_t task_lock; /* a leaf; guards the next three */
	struct braid_list tasks;
	size_t task_count;
	bool sleepy;

	/* core/async.c, under the control lock */
	struct braid_watch watch;
	struct braid_list observers;
	atomic_bool lost; /* the device is gone or broken */

	struct braid_map regions; /* by key */
	struct braid_map descriptors; /* all regions, by their own address */
	uint64_t last_key;
	struct braid_cache *cache;
	struct braid_hub *hub;
	struct braid_ep *last_closed;
};

int braid_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		      struct fid_domain **fid, void *context);

static inline struct braid_domain *braid_domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct braid_domain, fid);
}

static inline void braid_domain_enter(struct braid_domain *domain)
{
	if (domain->locked)
		pthread_mutex_lock(&domain->lock);
}

static inline void braid_domain_leave(struct braid_domain *domain)
{
	if (domain->locked)
		pthread_mutex_unlock(&domain->lock);
}

/* Logs why a verbs call could not make `what`; returns the negative code. */
int braid_domain_refuse(const struct braid_domain *domain, const char *what);

#endif
