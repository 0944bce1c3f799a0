/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls on a poll set. */
#include "api/poll.h"

#include "api/cntr.h"
#include "api/cq.h"

struct poll_set {
	struct fid_poll fid;
	struct braid_domain *domain;
	pthread_mutex_t lock; /* taken before any worker's */
	struct braid_list members;
};

struct member {
	struct braid_list entry;
	struct fid *fid;
	struct braid_cq *cq; /* one of these two */
	struct braid_cntr *cntr;
};

static struct poll_set *set_of(struct fid_poll *fid)
{
	return container_of(fid, struct poll_set, fid);
}

static atomic_uint *users_of(const struct member *member)
{
	return member->cq ? &member->cq->users : &member->cntr->users;
}

static struct braid_wait *wait_of(const struct member *member)
{
	return member->cq ? &member->cq->wait : &member->cntr->wait;
}

static bool has_news(const struct member *member)
{
	return member->cq ? braid_cq_backlog(member->cq) != 0
			  : braid_cntr_take_news(member->cntr);
}

/* Each worker that has members makes progress once; with none, the first. */
static int set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct poll_set *set = set_of(fid);
	struct braid_worker *worker =
		braid_workers_first(&set->domain->workers);
	bool polled[BRAID_MOST_WORKERS] = { false };
	int found = 0;

	pthread_mutex_lock(&set->lock);
	if (braid_list_empty(&set->members)) {
		braid_worker_enter(worker);
		braid_worker_progress(worker);
		braid_worker_leave(worker);
	}
	braid_list_for_each(pos, &set->members) {
		struct member *member = container_of(pos, struct member, entry);
		bool first;

		worker = braid_wait_enter(wait_of(member));
		first = !polled[worker->index];
		polled[worker->index] = true;
		if (first)
			braid_worker_progress(worker);
		if (found < count && has_news(member))
			contexts[found++] = member->fid->context;
		braid_worker_leave(worker);
		if (first)
			braid_worker_polled(worker, false);
	}
	pthread_mutex_unlock(&set->lock);
	braid_worker_polled(worker, !found);
	return found;
}

static int set_add(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
	struct poll_set *set = set_of(fid);
	struct member wanted = { .fid = other }, *member;

	if (other && other->fclass == FI_CLASS_CQ)
		wanted.cq = container_of(other, struct braid_cq, fid.fid);
	else if (other && other->fclass == FI_CLASS_CNTR)
		wanted.cntr = container_of(other, struct braid_cntr, fid.fid);
	else
		return braid_refuse(FI_EINVAL,
				    "a poll set takes CQs and counters");
	if ((wanted.cq ? wanted.cq->domain : wanted.cntr->domain) !=
	    set->domain)
		return braid_refuse(
			FI_EDOMAIN,
			"the object is of another domain than the poll set");
	member = malloc(sizeof(*member));
	if (!member)
		return braid_refuse(FI_ENOMEM,
				    "no memory for a member of a poll set");
	*member = wanted;
	++*users_of(member);
	pthread_mutex_lock(&set->lock);
	braid_list_add(&set->members, &member->entry);
	pthread_mutex_unlock(&set->lock);
	return 0;
}

/* With NULL, removes all.  Returns whether it removed any. */
static bool remove_members(struct poll_set *set, const struct fid *fid)
{
	bool found = false;

	pthread_mutex_lock(&set->lock);
	braid_list_for_each_safe(pos, &set->members) {
		struct member *member = container_of(pos, struct member, entry);

		if (!fid || member->fid == fid) {
			--*users_of(member);
			braid_list_del(pos);
			free(member);
			found = true;
		}
	}
	pthread_mutex_unlock(&set->lock);
	return found;
}

static int set_del(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
	if (other && remove_members(set_of(fid), other))
		return 0;
	return braid_refuse(FI_EINVAL, "the object is not in the poll set");
}

static int set_close(struct fid *fid)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid.fid);

	remove_members(set, NULL);
	set->domain->users--;
	free(set);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(set_close, braid_no_bind, braid_no_control);

static struct fi_ops_poll poll_ops = {
	.size = sizeof(struct fi_ops_poll),
	.poll = set_poll,
	.poll_add = set_add,
	.poll_del = set_del,
};

int braid_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		    struct fid_poll **fid)
{
	struct poll_set *set = calloc(1, sizeof(*set));

	if (!set)
		return braid_refuse(FI_ENOMEM, "no memory for a poll set");
	braid_fid_init(&set->fid.fid, FI_CLASS_POLL, &fid_ops, NULL);
	set->fid.ops = &poll_ops;
	set->domain = braid_domain_of(domain);
	set->domain->users++;
	set->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_list_init(&set->members);
	*fid = &set->fid;
	return 0;
}
