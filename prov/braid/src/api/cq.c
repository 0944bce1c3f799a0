/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls on a completion queue. */
#include "api/cq.h"

/* Batches that one read polls for other queues before it gives up. */
#define READ_ROUNDS 64
#define FIRST_BACKLOG 64

struct braid_cq_failure {
	struct braid_error error;
	size_t overflow;
};

struct forwarded {
	struct braid_list link;
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	bool failed;
	struct braid_cq_failure failure;
};

/* Stands for the entries that were dropped for lack of memory. */
static struct braid_cq_failure overrun;

struct braid_cq braid_cq_full;

static struct braid_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct braid_cq, fid);
}

/* Moves the backlog to the start of an array that it fills at most by half. */
static bool make_room(struct braid_cq *cq)
{
	size_t backlog = braid_cq_backlog(cq);
	size_t size = braid_max(2 * backlog, FIRST_BACKLOG);
	struct braid_cq_entry *entries = malloc((size + 1) * sizeof(*entries));

	if (!entries)
		return false;
	if (backlog)
		memcpy(entries, cq->head, backlog * sizeof(*entries));
	free(cq->entries);
	cq->entries = cq->head = entries;
	cq->tail = entries + backlog;
	cq->limit = entries + size;
	return true;
}

static void note_overrun(struct braid_cq *cq)
{
	if (cq->tail <= cq->limit)
		*cq->tail++ =
			(struct braid_cq_entry){ .source = FI_ADDR_NOTAVAIL,
						 .failure = &overrun };
}

void braid_cq_queue(struct braid_cq *cq, const struct fi_cq_tagged_entry *entry,
		    fi_addr_t source, const struct braid_error *error,
		    size_t overflow)
{
	struct braid_cq_failure *failure = NULL;

	/* Later entries must not overtake this one. */
	cq->end = NULL;
	braid_wait_wake(&cq->wait);
	if ((cq->tail < cq->limit || make_room(cq)) &&
	    (!error || (failure = braid_pool_get(&cq->failures)))) {
		if (error)
			*failure =
				(struct braid_cq_failure){ *error, overflow };
		*cq->tail++ =
			(struct braid_cq_entry){ *entry, source, failure };
	} else {
		note_overrun(cq);
	}
}

void braid_cq_forward(struct braid_cq *cq,
		      const struct fi_cq_tagged_entry *entry, fi_addr_t source,
		      const struct braid_error *error, size_t overflow)
{
	struct forwarded *item = malloc(sizeof(*item));

	if (item) {
		item->entry = *entry;
		item->source = source;
		item->failed = error != NULL;
		item->failure.overflow = overflow;
		if (error)
			item->failure.error = *error;
	}
	pthread_mutex_lock(&cq->inbox_lock);
	if (item)
		braid_list_add(&cq->inbox, &item->link);
	cq->inbox_overrun |= !item;
	pthread_mutex_unlock(&cq->inbox_lock);
	braid_task_post(cq->wait.worker, &cq->wait.collect);
}

static void collect(struct braid_task *task)
{
	struct braid_cq *cq = container_of(task, struct braid_cq, wait.collect);

	pthread_mutex_lock(&cq->inbox_lock);
	braid_list_for_each_safe(pos, &cq->inbox) {
		struct forwarded *item =
			container_of(pos, struct forwarded, link);

		braid_cq_queue(cq, &item->entry, item->source,
			       item->failed ? &item->failure.error : NULL,
			       item->failure.overflow);
		free(item);
	}
	braid_list_init(&cq->inbox);
	if (cq->inbox_overrun) {
		note_overrun(cq);
		braid_wait_wake(&cq->wait);
	}
	cq->inbox_overrun = false;
	pthread_mutex_unlock(&cq->inbox_lock);
}

static void advance(struct braid_cq *cq, struct braid_cq_entry *head)
{
	cq->head = head;
	if (head == cq->tail)
		cq->head = cq->tail = cq->entries;
}

static BRAID_INLINE struct braid_cq_entry *copy_out(
	char *buf, size_t size, struct braid_cq_entry *next,
	const struct braid_cq_entry *end)
{
	for (; next != end && !next->failure; next++, buf += size)
		memcpy(buf, &next->entry, size);
	return next;
}

static ssize_t take(struct braid_cq *cq, char *buf, size_t count,
		    fi_addr_t *sources)
{
	struct braid_cq_entry *first = cq->head, *next;
	const struct braid_cq_entry *end =
		first + braid_min(count, braid_cq_backlog(cq));

	if (first == cq->tail || first->failure)
		return first == cq->tail ? -FI_EAGAIN : -FI_EAVAIL;
	if (cq->entry_size == sizeof(struct fi_cq_tagged_entry))
		next = copy_out(buf, sizeof(struct fi_cq_tagged_entry), first,
				end);
	else if (cq->entry_size == sizeof(struct fi_cq_data_entry))
		next = copy_out(buf, sizeof(struct fi_cq_data_entry), first,
				end);
	else if (cq->entry_size == sizeof(struct fi_cq_msg_entry))
		next = copy_out(buf, sizeof(struct fi_cq_msg_entry), first,
				end);
	else
		next = copy_out(buf, sizeof(struct fi_cq_entry), first, end);
	for (ssize_t i = 0; sources && i < next - first; i++)
		sources[i] = first[i].source;
	advance(cq, next);
	return next - first;
}

static BRAID_NOINLINE ssize_t read_queued(struct braid_cq *cq, void *buf,
					  size_t count, fi_addr_t *sources)
{
	if (braid_cq_backlog(cq) < count || !count)
		for (int round = 0;
		     braid_worker_progress(cq->wait.worker) &&
		     !braid_cq_backlog(cq) && round < READ_ROUNDS;
		     round++)
			;
	return take(cq, buf, count, sources);
}

/* `*idle` says that there was no entry, and no full batch for other queues. */
static BRAID_INLINE ssize_t read_entered(struct braid_cq *cq,
					 struct braid_worker *worker, void *buf,
					 size_t count, bool *idle)
{
	bool more = true;

	cq->out = buf;
	if (braid_likely(cq->head == cq->tail && buf)) {
		cq->end = cq->out + (uint32_t)count * cq->entry_size;
		more = braid_worker_progress(worker);
		cq->end = NULL;
	}
	*idle = false;
	if (cq->out != buf)
		return (ssize_t)((size_t)(cq->out - (char *)buf) /
				 cq->entry_size);
	*idle = !more || !buf;
	if (more || cq->head != cq->tail)
		return read_queued(cq, buf, buf ? count : 0, NULL);
	return -FI_EAGAIN;
}

static ssize_t cq_read_any(struct fid_cq *fid, void *buf, size_t count)
{
	struct braid_worker *worker = braid_wait_enter(&cq_of(fid)->wait);
	bool idle;
	ssize_t ret = read_entered(cq_of(fid), worker, buf, count, &idle);

	braid_lock_leave(&worker->lock);
	braid_worker_polled(worker, idle && ret < 0);
	return ret;
}

/*
 * Programs spin on this call, so the biased lock has its own instance.  Moving
 * the queue revokes the bias, so a try that succeeds is on the right worker.
 */
static ssize_t cq_read_biased(struct fid_cq *fid, void *buf, size_t count)
{
	struct braid_worker *worker = cq_of(fid)->wait.worker;
	struct braid_bias *bias = braid_lock_try(&worker->lock);
	ssize_t ret;
	bool idle;

	if (!bias)
		return cq_read_any(fid, buf, count);
	ret = read_entered(cq_of(fid), worker, buf, count, &idle);
	braid_bias_exit(bias);
	braid_worker_polled(worker, idle && ret < 0);
	return ret;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
			   fi_addr_t *sources)
{
	struct braid_worker *worker = braid_wait_enter(&cq_of(fid)->wait);
	ssize_t ret = read_queued(cq_of(fid), buf, count, sources);

	braid_worker_leave(worker);
	braid_worker_polled(worker, ret <= 0);
	return ret;
}

static void export_error(struct braid_cq *cq,
			 const struct braid_cq_entry *queued,
			 struct fi_cq_err_entry *out)
{
	uint32_t version = cq->domain->fabric->fid.api_version;

	braid_cq_store(out, sizeof(queued->entry), queued->entry);
	if (queued->failure == &overrun) {
		braid_warn("completions were dropped for lack of memory");
		braid_error_cause(&cq->last_error, FI_EOVERRUN,
				  FI_BRAID_CAUSE_NONE, NULL, 0);
	} else {
		cq->last_error = queued->failure->error;
	}
	out->olen = queued->failure->overflow;
	out->err = cq->last_error.code;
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
	ssize_t ret = -FI_EAGAIN;

	braid_wait_enter(&cq->wait);
	if (braid_cq_backlog(cq) && cq->head->failure) {
		export_error(cq, cq->head, out);
		if (cq->head->failure != &overrun)
			braid_pool_put(&cq->failures, cq->head->failure);
		advance(cq, cq->head + 1);
		ret = 1;
	}
	braid_worker_leave(cq->wait.worker);
	return ret;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count,
			    fi_addr_t *sources, const void *cond, int timeout)
{
	struct braid_cq *cq = cq_of(fid);
	uint64_t deadline = braid_deadline(timeout);
	unsigned int signals = cq->signals;
	struct braid_worker *worker;
	ssize_t ret;

	if (cq->wait.kind == FI_WAIT_NONE)
		return braid_refuse(
			FI_EINVAL,
			"a CQ opened with FI_WAIT_NONE cannot be waited for");
	braid_wait_enter(&cq->wait);
	while ((ret = read_queued(cq, buf, count, sources)) == -FI_EAGAIN) {
		braid_wait_arm(&cq->wait, BRAID_WAITER_CALL);
		if (!braid_cq_backlog(cq) &&
		    (atomic_exchange(&cq->signalled, false) ||
		     cq->signals != signals ||
		     !braid_wait_sleep(&cq->wait, deadline)))
			break;
	}
	worker = cq->wait.worker;
	braid_worker_leave(worker);
	braid_worker_polled(worker, ret < 0);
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
	cq->signals++;
	braid_wait_signal(&cq->wait, ~0U);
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

	braid_wait_lock(&cq->wait);
	if (!braid_cq_backlog(cq))
		braid_wait_arm(&cq->wait, BRAID_WAITER_PROGRAM);
	news = braid_cq_backlog(cq) || atomic_exchange(&cq->signalled, false);
	braid_worker_unlock(cq->wait.worker);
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
	braid_domain_await_imports(cq->domain);
	braid_wait_close(&cq->wait);
	braid_list_for_each_safe(pos, &cq->inbox)
		free(container_of(pos, struct forwarded, link));
	braid_pool_fini(&cq->failures);
	free(cq->entries);
	cq->domain->users--;
	free(cq);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(cq_close, braid_no_bind, cq_control);

const struct fi_ops_cq braid_cq_ops = {
	.size = sizeof(struct fi_ops_cq),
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
	struct braid_worker *worker;
	struct braid_cq *cq;
	int ret;

	if (!attr || (size_t)attr->format >= count_of(entry_sizes))
		return braid_refuse(
			FI_EINVAL,
			"the CQ attributes are NULL or name no format");
	if (attr->flags & ~FI_AFFINITY)
		return braid_refuse(FI_EBADFLAGS,
				    "a CQ takes no flag but FI_AFFINITY");
	cq = braid_alloc_apart(sizeof(*cq));
	if (!cq || !make_room(cq)) {
		free(cq);
		return braid_refuse(FI_ENOMEM,
				    "no memory for a completion queue");
	}
	cq->domain = braid_domain_of(domain);
	cq->inbox_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_list_init(&cq->inbox);
	braid_pool_init(&cq->failures, sizeof(struct braid_cq_failure), 16,
			NULL);
	worker = braid_workers_first(&cq->domain->workers);
	ret = braid_wait_open(&cq->wait, worker, attr->wait_obj, attr->wait_set,
			      has_news, collect);
	if (ret) {
		free(cq->entries);
		free(cq);
		return ret;
	}
	braid_fid_init(&cq->fid.fid, FI_CLASS_CQ, &fid_ops, context);
	cq->ops = braid_cq_ops;
	cq->ops.read = worker->lock.biased ? cq_read_biased : cq_read_any;
	cq->fid.ops = &cq->ops;
	cq->entry_size = entry_sizes[attr->format];
	cq->domain->users++;
	*fid = &cq->fid;
	return 0;
}
