/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens imported objects, and passes completions and counts to their owners. */
#include "api/import.h"

#include "api/place.h"

#define BATCH 16

static void check_taken(ssize_t ret)
{
	if (ret < 0)
		braid_warn("the owner of a CQ has lost a completion: %s",
			   fi_strerror((int)-ret));
}

static void pass_failure(struct braid_cq *cq)
{
	/* From API 1.20 on, the source follows the fields of older headers. */
	struct {
		struct fi_cq_err_entry entry;
		fi_addr_t source;
	} failure = { .source = FI_ADDR_NOTAVAIL };

	if (braid_cq_ops.readerr(&cq->fid, &failure.entry, 0) > 0)
		check_taken(cq->owner->ops->failed(cq->owner, &failure.entry));
}

/* Passes all that the CQ holds now, and no more, so that it ends. */
static void pass_completions(struct braid_cq *cq)
{
	struct braid_worker *worker = braid_wait_enter(&cq->wait);
	size_t left = braid_cq_backlog(cq);

	braid_worker_leave(worker);
	while (left) {
		struct fi_cq_tagged_entry entries[BATCH];
		fi_addr_t sources[BATCH];
		ssize_t count = braid_cq_ops.readfrom(
			&cq->fid, entries, braid_min(left, BATCH), sources);

		if (count == -FI_EAVAIL)
			pass_failure(cq);
		for (ssize_t i = 0; i < count; i++)
			check_taken(cq->owner->ops->succeeded(
				cq->owner, entries[i].op_context,
				entries[i].flags, entries[i].len,
				entries[i].buf, entries[i].data, entries[i].tag,
				sources[i]));
		left -= count > 0 ? (size_t)count : 1;
	}
}

static void pass_counts(struct braid_cntr *cntr)
{
	struct braid_worker *worker = braid_wait_enter(&cntr->wait);
	uint64_t counts[2] = { cntr->value, cntr->errors };

	cntr->value = cntr->errors = 0;
	braid_worker_leave(worker);
	for (size_t failed = 0; failed < count_of(counts); failed++)
		while (counts[failed]--)
			cntr->owner->ops->count[failed](cntr->owner);
}

static bool is_bound(const struct braid_ep *ep, const struct braid_wait *wait)
{
	for (size_t i = 0; i < BRAID_COUNTS; i++)
		if (ep->cntrs[i] && &ep->cntrs[i]->wait == wait)
			return true;
	return (ep->tx.cq && &ep->tx.cq->wait == wait) ||
	       (ep->rx.cq && &ep->rx.cq->wait == wait);
}

/*
 * The owner's lock is sure to cover a receive context only if its endpoint is
 * bound to the object that is read.  A multi-receive ends when its last entry
 * is released, so that follows the completions.
 */
static void serve(struct braid_import *import, const struct braid_wait *read)
{
	struct braid_worker *worker = import->srx->worker;
	struct braid_cntr *cntr;
	struct braid_cq *cq;
	struct braid_ep *ep;
	bool bound;

	braid_worker_enter(worker);
	ep = braid_ep_reporter(import->srx);
	bound = is_bound(ep, read);
	cq = ep->rx.cq;
	cntr = ep->cntrs[BRAID_COUNT_RECV];
	braid_worker_leave(worker);
	if (!bound)
		return;
	import->ops->offer(import);
	if (cq && cq->owner)
		pass_completions(cq);
	if (cntr && cntr->owner)
		pass_counts(cntr);
	import->ops->release(import);
}

static void progress(struct braid_domain *domain, struct braid_wait *read)
{
	struct braid_worker *worker = braid_wait_enter(read);
	bool more = braid_worker_progress(worker);

	braid_worker_leave(worker);
	braid_worker_polled(worker, !more);
	pthread_mutex_lock(&domain->imports.lock);
	braid_list_for_each(pos, &domain->imports.all)
		serve(container_of(pos, struct braid_import, entry), read);
	pthread_mutex_unlock(&domain->imports.lock);
}

static int refuse_use(void)
{
	return braid_refuse(
		FI_ENOSYS,
		"a CQ or counter with FI_PEER is only read, to make progress");
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	struct braid_cq *cq = container_of(fid, struct braid_cq, fid);

	progress(cq->domain, &cq->wait);
	pass_completions(cq);
	return -FI_EAGAIN;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
			   fi_addr_t *sources)
{
	return cq_read(fid, buf, count);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out,
			  uint64_t flags)
{
	return refuse_use();
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct braid_cntr *cntr = container_of(fid, struct braid_cntr, fid);

	progress(cntr->domain, &cntr->wait);
	pass_counts(cntr);
	return 0;
}

static int cntr_change(struct fid_cntr *fid, uint64_t value)
{
	return refuse_use();
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	return refuse_use();
}

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_read,
	.add = cntr_change,
	.set = cntr_change,
	.wait = cntr_wait,
	.adderr = cntr_change,
	.seterr = cntr_change,
};

/* NULL, with a warning, if the call is at fault. */
static void *owner_of(struct fid_domain *domain,
		      const struct braid_owner_context *context)
{
	if ((braid_domain_of(domain)->info->caps & (FI_PEER | FI_HMEM)) !=
	    FI_PEER)
		braid_warn(
			"FI_PEER needs a domain with that capability, and without FI_HMEM");
	else if (!context || context->size < sizeof(*context) ||
		 !context->object)
		braid_warn("with FI_PEER, the context must name the owner");
	else
		return context->object;
	return NULL;
}

static void place(struct braid_domain *domain, struct braid_wait *wait)
{
	pthread_mutex_lock(&domain->workers.lock);
	braid_place_here(wait);
	pthread_mutex_unlock(&domain->workers.lock);
}

/* The owner has the wait object and the format that the attributes name. */
int braid_any_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		      struct fid_cq **fid, void *context)
{
	struct fi_cq_attr plain = { .format = FI_CQ_FORMAT_TAGGED };
	struct braid_owner_cq *owner;
	struct braid_cq *cq;
	int ret;

	if (!attr || !(attr->flags & FI_PEER))
		return braid_cq_open(domain, attr, fid, context);
	owner = owner_of(domain, context);
	plain.flags = attr->flags & ~FI_PEER;
	ret = owner ? braid_cq_open(domain, &plain, fid, NULL) : -FI_EINVAL;
	if (ret)
		return ret;
	cq = container_of(*fid, struct braid_cq, fid);
	cq->owner = owner;
	cq->ops.read = cq_read;
	cq->ops.readfrom = cq_readfrom;
	cq->ops.readerr = cq_readerr;
	place(cq->domain, &cq->wait);
	return 0;
}

int braid_any_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
			struct fid_cntr **fid, void *context)
{
	struct fi_cntr_attr plain = { 0 };
	struct braid_owner_cntr *owner;
	struct braid_cntr *cntr;
	int ret;

	if (!attr || !(attr->flags & FI_PEER))
		return braid_cntr_open(domain, attr, fid, context);
	owner = owner_of(domain, context);
	plain.events = attr->events;
	plain.flags = attr->flags & ~FI_PEER;
	ret = owner ? braid_cntr_open(domain, &plain, fid, NULL) : -FI_EINVAL;
	if (ret)
		return ret;
	cntr = container_of(*fid, struct braid_cntr, fid);
	cntr->owner = owner;
	cntr->fid.ops = &cntr_ops;
	place(cntr->domain, &cntr->wait);
	return 0;
}

static int srx_close(struct fid *fid)
{
	struct braid_ep *srx = container_of(fid, struct braid_ep, fid.fid);
	int ret = braid_check_unused(&srx->users, "receive context");

	if (ret)
		return ret;
	pthread_mutex_lock(&srx->domain->imports.lock);
	braid_list_del(&srx->import->entry);
	pthread_mutex_unlock(&srx->domain->imports.lock);
	srx->import->ops->offer(srx->import);
	srx->import->ops->release(srx->import);
	return braid_ep_fid_ops.close(fid);
}

static struct fi_ops srx_fid_ops =
	BRAID_FID_OPS(srx_close, braid_no_bind, braid_no_control);

int braid_any_srx_open(struct fid_domain *fid, struct fi_rx_attr *attr,
		       struct fid_ep **out, void *context)
{
	struct braid_domain *domain = braid_domain_of(fid);
	const struct braid_ep_type *type = braid_ep_type_of(domain->info);
	struct braid_owner_srx *owner;
	struct braid_ep *srx;

	if (!attr || !(attr->op_flags & FI_PEER))
		return braid_srx_open(fid, attr, out, context);
	owner = owner_of(fid, context);
	if (!owner)
		return -FI_EINVAL;
	if (!type->import_srx)
		return braid_refuse(FI_EINVAL, "%s endpoints have no FI_PEER",
				    type->name);
	srx = type->import_srx(domain, owner);
	if (!srx)
		return -FI_ENOMEM;
	braid_fid_init(&srx->fid.fid, FI_CLASS_SRX_CTX, &srx_fid_ops, NULL);
	srx->enabled = true;
	domain->users++;
	pthread_mutex_lock(&domain->imports.lock);
	braid_list_add(&domain->imports.all, &srx->import->entry);
	pthread_mutex_unlock(&domain->imports.lock);
	*out = &srx->fid;
	return 0;
}
