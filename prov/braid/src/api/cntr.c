/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls on a counter. */
#include "api/cntr.h"

static struct braid_cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct braid_cntr, fid);
}

void braid_cntr_forward(struct braid_cntr *cntr, uint64_t count, bool failed)
{
	*(failed ? &cntr->forwarded_errors : &cntr->forwarded) += count;
	braid_task_post(cntr->wait.worker, &cntr->wait.collect);
}

static void collect(struct braid_task *task)
{
	struct braid_cntr *cntr =
		container_of(task, struct braid_cntr, wait.collect);

	cntr->value += atomic_exchange(&cntr->forwarded, 0);
	cntr->errors += atomic_exchange(&cntr->forwarded_errors, 0);
	braid_wait_wake(&cntr->wait);
}

static uint64_t read_word(struct braid_cntr *cntr, const uint64_t *word,
			  uint64_t *seen)
{
	struct braid_worker *worker = braid_wait_enter(&cntr->wait);
	uint64_t before = *seen, value;

	braid_worker_progress(worker);
	value = *seen = *word;
	braid_worker_leave(worker);
	braid_worker_polled(worker, value == before);
	return value;
}

static int change_word(struct braid_cntr *cntr, uint64_t *word, uint64_t value,
		       bool add)
{
	struct braid_worker *worker = braid_wait_enter(&cntr->wait);

	collect(&cntr->wait.collect);
	*word = add ? *word + value : value;
	braid_worker_leave(worker);
	return 0;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return read_word(cntr_of(fid), &cntr_of(fid)->value,
			 &cntr_of(fid)->value_seen);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return read_word(cntr_of(fid), &cntr_of(fid)->errors,
			 &cntr_of(fid)->errors_seen);
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change_word(cntr_of(fid), &cntr_of(fid)->value, value, true);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change_word(cntr_of(fid), &cntr_of(fid)->value, value, false);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change_word(cntr_of(fid), &cntr_of(fid)->errors, value, true);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	struct braid_cntr *cntr = cntr_of(fid);

	/* A later wait must not take this for a new error. */
	braid_wait_enter(&cntr->wait);
	cntr->errors_seen = value;
	braid_worker_leave(cntr->wait.worker);
	return change_word(cntr, &cntr->errors, value, false);
}

/* An error that the application has not read yet ends the wait too. */
static int verdict(struct braid_cntr *cntr, uint64_t threshold, uint64_t errors)
{
	if (cntr->value >= threshold)
		return 0;
	return cntr->errors != errors ? -FI_EAVAIL : -FI_ETIMEDOUT;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct braid_cntr *cntr = cntr_of(fid);
	uint64_t deadline = braid_deadline(timeout);
	struct braid_worker *worker;
	uint64_t errors;
	int ret;

	braid_wait_enter(&cntr->wait);
	errors = cntr->errors_seen;
	braid_worker_progress(cntr->wait.worker);
	while ((ret = verdict(cntr, threshold, errors)) == -FI_ETIMEDOUT) {
		braid_wait_arm(&cntr->wait, BRAID_WAITER_CALL);
		if (verdict(cntr, threshold, errors) == -FI_ETIMEDOUT &&
		    !braid_wait_sleep(&cntr->wait, deadline) &&
		    !braid_time_left(deadline))
			break;
	}
	if (ret == -FI_EAVAIL)
		cntr->errors_seen = cntr->errors;
	worker = cntr->wait.worker;
	braid_worker_leave(worker);
	braid_worker_polled(worker, ret != 0);
	return ret;
}

bool braid_cntr_take_news(struct braid_cntr *cntr)
{
	bool news = cntr->value != cntr->value_seen ||
		    cntr->errors != cntr->errors_seen;

	cntr->value_seen = cntr->value;
	cntr->errors_seen = cntr->errors;
	return news;
}

static bool has_news(struct braid_wait_member *member)
{
	struct braid_cntr *cntr =
		container_of(member, struct braid_cntr, wait.member);
	bool news;

	braid_wait_lock(&cntr->wait);
	braid_wait_arm(&cntr->wait, BRAID_WAITER_PROGRAM);
	news = braid_cntr_take_news(cntr);
	braid_worker_unlock(cntr->wait.worker);
	return news;
}

int braid_cntr_trywait(struct braid_cntr *cntr)
{
	if (cntr->wait.fd < 0)
		return braid_refuse(FI_EINVAL,
				    "the counter has no descriptor to wait on");
	return has_news(&cntr->wait.member) ? -FI_EAGAIN : 0;
}

static int cntr_control(struct fid *fid, int command, void *arg)
{
	struct braid_cntr *cntr = container_of(fid, struct braid_cntr, fid.fid);

	return braid_wait_control(cntr->wait.kind, cntr->wait.fd, command, arg);
}

static int cntr_close(struct fid *fid)
{
	struct braid_cntr *cntr = container_of(fid, struct braid_cntr, fid.fid);
	int ret = braid_check_unused(&cntr->users, "counter");

	if (ret)
		return ret;
	braid_domain_await_imports(cntr->domain);
	braid_wait_close(&cntr->wait);
	cntr->domain->users--;
	free(cntr);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(cntr_close, braid_no_bind, cntr_control);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int braid_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		    struct fid_cntr **fid, void *context)
{
	struct braid_cntr *cntr;
	int ret;

	if (attr && (attr->events != FI_CNTR_EVENTS_COMP || attr->flags))
		return braid_refuse(
			FI_EINVAL,
			"a counter counts completions and takes no flags");
	cntr = braid_alloc_apart(sizeof(*cntr));
	if (!cntr)
		return braid_refuse(FI_ENOMEM, "no memory for a counter");
	cntr->domain = braid_domain_of(domain);
	ret = braid_wait_open(&cntr->wait,
			      braid_workers_first(&cntr->domain->workers),
			      attr ? attr->wait_obj : FI_WAIT_NONE,
			      attr ? attr->wait_set : NULL, has_news, collect);
	if (ret) {
		free(cntr);
		return ret;
	}
	braid_fid_init(&cntr->fid.fid, FI_CLASS_CNTR, &fid_ops, context);
	cntr->fid.ops = &cntr_ops;
	cntr->domain->users++;
	*fid = &cntr->fid;
	return 0;
}
