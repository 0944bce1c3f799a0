/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls on a completion queue. */
#include "api/cq.h"

/* Batches that one read polls for other queues before it gives up. */
#define READ_ROUNDS 64

struct braid_cq_entry {
	struct braid_cq_entry *next;
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	int err;
	struct braid_error *error; /* NULL if there was no memory for it */
};

struct braid_cq braid_cq_unread;

static struct braid_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct braid_cq, fid);
}

void braid_cq_queue(struct braid_cq *cq, const struct fi_cq_tagged_entry *entry,
		    fi_addr_t source, const struct braid_error *error,
		    size_t overflow)
{
	struct braid_cq_entry *queued = braid_pool_get(&cq->entries);

	/* Later entries must not overtake this one. */
	cq->end = NULL;
	braid_wait_wake(&cq->wait);
	if (!queued) {
		cq->backlog += !cq->overrun;
		cq->overrun = true;
		return;
	}
	*queued = (struct braid_cq_entry){ .entry = *entry,
					   .source = source,
					   .overflow = overflow };
	if (error) {
		queued->err = error->code;
		queued->error = malloc(sizeof(*error));
		if (queued->error)
			*queued->error = *error;
	}
	*cq->tail = queued;
	cq->tail = &queued->next;
	cq->backlog++;
}

static void pop(struct braid_cq *cq)
{
	struct braid_cq_entry *queued = cq->head;

	cq->head = queued->next;
	if (!cq->head)
		cq->tail = &cq->head;
	cq->backlog--;
	braid_pool_put(&cq->entries, queued);
}

static ssize_t take(struct braid_cq *cq, char *buf, size_t count,
		    fi_addr_t *sources)
{
	size_t taken = 0;

	for (; taken < count && cq->head && !cq->head->err; taken++) {
		braid_cq_store(buf + taken * cq->entry_size, cq->entry_size,
			       cq->head->entry);
		if (sources)
			sources[taken] = cq->head->source;
		pop(cq);
	}
	if (taken || (cq->head && !cq->head->err))
		return (ssize_t)taken;
	return cq->backlog ? -FI_EAVAIL : -FI_EAGAIN;
}

static BRAID_NOINLINE ssize_t read_queued(struct braid_cq *cq, void *buf,
					  size_t count, fi_addr_t *sources)
{
	if (cq->backlog < count || !count)
		for (int round = 0; braid_worker_progress(cq->worker) &&
				    !cq->backlog && round < READ_ROUNDS;
		     round++)
			;
	return take(cq, buf, count, sources);
}

static BRAID_INLINE ssize_t read_direct(struct fid_cq *fid, void *buf,
					size_t count)
{
	struct braid_cq *cq = cq_of(fid);
	bool more;

	if (braid_unlikely(cq->backlog || !buf))
		return read_queued(cq, buf, buf ? count : 0, NULL);
	cq->out = buf;
	cq->end = cq->out + (uint32_t)count * cq->entry_size;
	more = braid_worker_progress(cq->worker);
	cq->end = NULL;
	if (cq->out != buf)
		return (ssize_t)((size_t)(cq->out - (char *)buf) /
				 cq->entry_size);
	return more || cq->backlog ? read_queued(cq, buf, count, NULL)
				   : -FI_EAGAIN;
}

static BRAID_NOINLINE ssize_t cq_read_locked(struct fid_cq *fid, void *buf,
					     size_t count)
{
	struct braid_worker *worker = cq_of(fid)->worker;
	ssize_t ret;

	braid_worker_enter(worker);
	ret = read_direct(fid, buf, count);
	braid_worker_leave(worker);
	return ret;
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	struct braid_lock *lock = &cq_of(fid)->worker->lock;
	ssize_t ret;

	if (!braid_lock_try(lock))
		return cq_read_locked(fid, buf, count);
	ret = read_direct(fid, buf, count);
	braid_lock_exit(lock);
	return ret;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
			   fi_addr_t *sources)
{
	struct braid_cq *cq = cq_of(fid);
	ssize_t ret;

	braid_worker_enter(cq->worker);
	ret = read_queued(cq, buf, count, sources);
	braid_worker_leave(cq->worker);
	return ret;
}

static void export_error(struct braid_cq *cq,
			 const struct braid_cq_entry *queued,
			 struct fi_cq_err_entry *out)
{
	uint32_t version = cq->domain->fabric->fid.api_version;

	braid_cq_store(out, sizeof(queued->entry), queued->entry);
	if (queued->error)
		cq->last_error = *queued->error;
	else
		braid_error_cause(&cq->last_error, queued->err,
				  FI_BRAID_CAUSE_NONE, NULL, 0);
	out->olen = queued->overflow;
	out->err = queued->err;
	out->prov_errno = (int)cq->last_error.cause;
	braid_error_export(&cq->last_error, version, &out->err_data,
			   &out->err_data_size);

	/* From API 1.20 on, src_addr follows the fields of older headers. */
	if (FI_VERSION_GE(version, FI_VERSION(1, 20)))
		memcpy((char *)out +
			       offsetof(struct fi_cq_err_entry, err_data_size) +
			       sizeof(size_t),
		       &queued->source, sizeof(queued->source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out,
			  uint64_t flags)
{
	struct braid_cq *cq = cq_of(fid);
	ssize_t ret = 1;

	braid_worker_enter(cq->worker);
	if (cq->head && cq->head->err) {
		export_error(cq, cq->head, out);
		free(cq->head->error);
		pop(cq);
	} else if (!cq->head && cq->overrun) {
		braid_warn("completions were dropped for lack of memory");
		export_error(
			cq,
			&(struct braid_cq_entry){ .err = FI_EOVERRUN,
						  .source = FI_ADDR_NOTAVAIL },
			out);
		cq->overrun = false;
		cq->backlog--;
	} else {
		ret = -FI_EAGAIN;
	}
	braid_worker_leave(cq->worker);
	return ret;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count,
			    fi_addr_t *sources, const void *cond, int timeout)
{
	struct braid_cq *cq = cq_of(fid);
	uint64_t deadline = braid_deadline(timeout);
	ssize_t ret;

	if (cq->wait.kind == FI_WAIT_NONE)
		return braid_refuse(
			FI_EINVAL,
			"a CQ opened with FI_WAIT_NONE cannot be waited for");
	braid_worker_enter(cq->worker);
	while ((ret = read_queued(cq, buf, count, sources)) == -FI_EAGAIN) {
		braid_wait_arm(&cq->wait, cq->worker);
		if (!cq->backlog &&
		    (atomic_exchange(&cq->signalled, false) ||
		     !braid_wait_sleep(&cq->wait, cq->worker, deadline)))
			break;
	}
	braid_worker_leave(cq->worker);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count,
			const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

/* Any thread, whatever the threading level: its point is to reach another. */
static int cq_signal(struct fid_cq *fid)
{
	struct braid_cq *cq = cq_of(fid);

	cq->signalled = true;
	if (cq->wait.signal_fd >= 0)
		braid_signal_set(cq->wait.signal_fd);
	return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int cause, const void *data,
			       char *buf, size_t len)
{
	return braid_strerror(cause, data, buf, len);
}

/* Any thread may wait for a set or a descriptor, so this locks the worker. */
static bool has_news(struct braid_wait_member *member)
{
	struct braid_cq *cq =
		container_of(member, struct braid_cq, wait.member);
	bool news;

	braid_worker_lock(cq->worker);
	if (!cq->backlog)
		braid_wait_arm(&cq->wait, cq->worker);
	news = cq->backlog || atomic_exchange(&cq->signalled, false);
	braid_worker_unlock(cq->worker);
	return news;
}

int braid_cq_trywait(struct braid_cq *cq)
{
	if (cq->wait.fd < 0)
		return braid_refuse(FI_EINVAL,
				    "the CQ has no descriptor to wait on");
	return has_news(&cq->wait.member) ? -FI_EAGAIN : 0;
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	struct braid_cq *cq = container_of(fid, struct braid_cq, fid.fid);

	return braid_wait_control(cq->wait.kind, cq->wait.fd, command, arg);
}

static int cq_close(struct fid *fid)
{
	struct braid_cq *cq = container_of(fid, struct braid_cq, fid.fid);
	int ret = braid_check_unused(&cq->users, "completion queue");

	if (ret)
		return ret;
	braid_wait_close(&cq->wait);
	for (struct braid_cq_entry *queued = cq->head; queued;
	     queued = queued->next)
		free(queued->error);
	braid_pool_fini(&cq->entries);
	cq->domain->users--;
	free(cq);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(cq_close, braid_no_bind, cq_control);

static const struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

static const size_t entry_sizes[] = {
	[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

int braid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		  struct fid_cq **fid, void *context)
{
	struct braid_cq *cq;
	int ret;

	if (!attr || (size_t)attr->format >= count_of(entry_sizes))
		return braid_refuse(
			FI_EINVAL,
			"the CQ attributes are NULL or name no format");
	if (attr->flags & ~FI_AFFINITY)
		return braid_refuse(FI_EBADFLAGS,
				    "a CQ takes no flag but FI_AFFINITY");
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return braid_refuse(FI_ENOMEM,
				    "no memory for a completion queue");
	cq->domain = braid_domain_of(domain);
	cq->worker = &cq->domain->worker;
	ret = braid_wait_open(&cq->wait, cq->worker, attr->wait_obj,
			      attr->wait_set, has_news);
	if (ret) {
		free(cq);
		return ret;
	}
	braid_fid_init(&cq->fid.fid, FI_CLASS_CQ, &fid_ops, context);
	cq->fid.ops = &cq->ops;
	cq->ops = cq_ops;
	if (!cq->worker->lock.biased)
		cq->ops.read = cq_read_locked;
	cq->entry_size = entry_sizes[attr->format];
	cq->tail = &cq->head;
	braid_pool_init(&cq->entries, sizeof(struct braid_cq_entry), 128, NULL);
	cq->domain->users++;
	*fid = &cq->fid;
	return 0;
}
