/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Chooses workers, and moves endpoints, CQs and counters to them. */
#include "api/place.h"

#define MOST_BOUND (2 + BRAID_COUNTS)

/* Workers are locked in the order of their indexes. */
static void lock_both(struct braid_worker *a, struct braid_worker *b)
{
	braid_worker_lock(a->index < b->index ? a : b);
	braid_worker_lock(a->index < b->index ? b : a);
}

static int place_wait(struct braid_wait *wait, struct braid_worker *to)
{
	struct braid_worker *from = wait->worker;
	int ret = 0;

	if (!wait->placed && from != to) {
		lock_both(from, to);
		ret = braid_wait_move(wait, to);
		braid_worker_unlock(from);
		braid_worker_unlock(to);
	}
	if (ret)
		return ret;
	wait->worker->users += !wait->bound;
	wait->placed = wait->bound = true;
	return 0;
}

/* The CQs come first, since forwarding to them costs more. */
static size_t list_bound(const struct braid_ep *ep,
			 struct braid_wait *bound[MOST_BOUND])
{
	size_t count = 0;

	if (ep->tx.cq)
		bound[count++] = &ep->tx.cq->wait;
	if (ep->rx.cq)
		bound[count++] = &ep->rx.cq->wait;
	for (size_t i = 0; i < BRAID_COUNTS; i++)
		if (ep->cntrs[i])
			bound[count++] = &ep->cntrs[i]->wait;
	return count;
}

static struct braid_worker *choose(const struct braid_ep *ep)
{
	struct braid_wait *bound[MOST_BOUND];
	size_t count = list_bound(ep, bound);

	if (ep->placed || ep->rooted || !ep->ops->move)
		return ep->worker;
	for (size_t i = 0; i < count; i++)
		if (bound[i]->placed)
			return bound[i]->worker;
	return braid_workers_choose(&ep->domain->workers);
}

static int place_ep(struct braid_ep *ep, struct braid_worker *to)
{
	struct braid_worker *from = ep->worker;
	struct braid_wait *bound[MOST_BOUND];
	size_t count = list_bound(ep, bound);
	int ret = 0;

	if (from != to) {
		lock_both(from, to);
		ret = ep->ops->move(ep, to);
		braid_worker_unlock(from);
		braid_worker_unlock(to);
	}
	if (ret)
		return ret;
	from->users -= ep->placed;
	to->users++;
	ep->placed = true;
	for (size_t i = 0; i < count && !ret; i++)
		ret = place_wait(bound[i], to);
	return ret;
}

int braid_place_ep(struct braid_ep *ep)
{
	struct braid_workers *workers = &ep->domain->workers;
	int ret;

	pthread_mutex_lock(&workers->lock);
	ret = place_ep(ep, choose(ep));
	pthread_mutex_unlock(&workers->lock);
	return ret;
}

/* What does not fit the endpoint is left for the binding to refuse. */
static int place_binding(struct braid_ep *ep, struct fid *other)
{
	if (other->fclass == FI_CLASS_CQ && ep->placed) {
		struct braid_cq *cq =
			container_of(other, struct braid_cq, fid.fid);

		if (cq->domain == ep->domain)
			return place_wait(&cq->wait, ep->worker);
	} else if (other->fclass == FI_CLASS_CNTR && ep->placed) {
		struct braid_cntr *cntr =
			container_of(other, struct braid_cntr, fid.fid);

		if (cntr->domain == ep->domain)
			return place_wait(&cntr->wait, ep->worker);
	} else if (other->fclass == FI_CLASS_SRX_CTX && !ep->rooted &&
		   !ep->srx) {
		struct braid_ep *srx =
			container_of(other, struct braid_ep, fid.fid);

		if (srx->domain == ep->domain && srx->type == ep->type)
			return place_ep(ep, srx->worker);
	}
	return 0;
}

int braid_place_binding(struct braid_ep *ep, struct fid *other)
{
	struct braid_workers *workers = &ep->domain->workers;
	int ret;

	if (!other)
		return 0;
	pthread_mutex_lock(&workers->lock);
	ret = place_binding(ep, other);
	pthread_mutex_unlock(&workers->lock);
	return ret;
}
