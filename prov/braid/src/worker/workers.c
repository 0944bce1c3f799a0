/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes, chooses and locks the workers of a domain. */
#include "worker/workers.h"

#include "util/log.h"
#include "worker/thread.h"

static int start(struct braid_workers *workers, struct braid_worker *worker)
{
	int ret = braid_worker_open(worker, workers->device, workers->automatic,
				    workers->one_sided);

	if (ret)
		return ret;
	worker->workers = workers;
	worker->index = (unsigned int)workers->count;
	ret = braid_worker_thread_start(worker);
	if (ret)
		braid_worker_close(worker);
	return ret;
}

static int add(struct braid_workers *workers)
{
	struct braid_worker *worker = braid_alloc_apart(sizeof(*worker));
	int ret = worker ? start(workers, worker)
			 : braid_refuse(FI_ENOMEM, "no memory for a worker");

	if (ret) {
		free(worker);
		return ret;
	}
	workers->all[worker->index] = worker;
	workers->count++;
	for (size_t i = 0; worker->index && i < workers->count; i++) {
		if (!atomic_exchange(&workers->all[i]->accompanied, true) &&
		    workers->sleeps)
			braid_worker_nudge(workers->all[i]);
	}
	return 0;
}

int braid_workers_open(struct braid_workers *workers)
{
	workers->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	return add(workers);
}

void braid_workers_close(struct braid_workers *workers)
{
	for (size_t i = 0; i < workers->count; i++) {
		braid_worker_thread_stop(workers->all[i]);
		braid_worker_close(workers->all[i]);
		free(workers->all[i]);
	}
	pthread_mutex_destroy(&workers->lock);
}

struct braid_worker *braid_workers_choose(struct braid_workers *workers)
{
	struct braid_worker *best = workers->all[0];

	for (size_t i = 1; i < workers->count; i++)
		if (workers->all[i]->users < best->users)
			best = workers->all[i];
	if (!best->users || workers->full ||
	    workers->count >= braid_params.workers)
		return best;
	if (!add(workers))
		return workers->all[workers->count - 1];
	braid_warn(
		"%s has no room for more than %zu workers, so endpoints share them (see FI_BRAID_WORKERS)",
		workers->device->id.name, (size_t)workers->count);
	workers->full = true;
	return best;
}

void braid_workers_lock(struct braid_workers *workers)
{
	struct braid_lock *locks[BRAID_MOST_WORKERS];
	size_t count;

	pthread_mutex_lock(&workers->lock);
	count = workers->count;
	for (size_t i = 0; i < count; i++)
		locks[i] = &workers->all[i]->lock;
	braid_lock_seize_all(locks, count);
}

void braid_workers_unlock(struct braid_workers *workers)
{
	for (size_t i = 0; i < workers->count; i++)
		braid_worker_unlock(workers->all[i]);
	pthread_mutex_unlock(&workers->lock);
}
