/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A list of events and errors, read in the order in which they came. */
#include "api/eq.h"

#include <poll.h>

#include "api/wait.h"
#include "util/thread.h"

static struct braid_eq *eq_of(struct fid_eq *fid)
{
	return container_of(fid, struct braid_eq, fid);
}

static struct braid_event *first(const struct braid_eq *eq)
{
	return braid_list_empty(&eq->events)
		       ? NULL
		       : container_of(eq->events.next, struct braid_event,
				      entry);
}

static void push(struct braid_eq *eq, struct braid_event *event)
{
	pthread_mutex_lock(&eq->lock);
	braid_list_add(&eq->events, &event->entry);
	braid_signal_set(eq->signal_fd);
	pthread_mutex_unlock(&eq->lock);
}

static void drop(struct braid_eq *eq, struct braid_event *event)
{
	braid_list_del(&event->entry);
	free(event);
	if (braid_list_empty(&eq->events))
		braid_signal_clear(eq->signal_fd);
}

void braid_eq_report(struct braid_eq *eq, struct braid_event *event,
		     struct fid *fid, uint32_t type, struct fi_info *info,
		     const void *data, size_t len)
{
	*event = (struct braid_event){ .type = type, .fid = fid, .info = info };
	braid_error_cause(&event->error, 0, FI_BRAID_CAUSE_NONE, data, len);
	push(eq, event);
}

void braid_eq_report_error(struct braid_eq *eq, struct braid_event *event,
			   struct fid *fid, const struct braid_error *error)
{
	*event = (struct braid_event){ .fid = fid, .error = *error };
	push(eq, event);
}

static void purge(struct braid_eq *eq, const struct fid *fid)
{
	pthread_mutex_lock(&eq->lock);
	braid_list_for_each_safe(pos, &eq->events) {
		struct braid_event *event =
			container_of(pos, struct braid_event, entry);

		if (event->fid == fid) {
			fi_freeinfo(event->info);
			drop(eq, event);
		}
	}
	pthread_mutex_unlock(&eq->lock);
}

void braid_eq_unbind(struct braid_eq *eq, const struct fid *fid)
{
	purge(eq, fid);
	eq->users--;
}

static ssize_t copy_out(const struct braid_event *event, void *buf, size_t len)
{
	struct fi_eq_cm_entry entry = { .fid = event->fid,
					.info = event->info };
	size_t size = event->fid ? sizeof(entry) : event->written;

	if (!buf || len < size)
		return braid_refuse(FI_ETOOSMALL,
				    "the event needs a buffer of %zu bytes",
				    size);
	if (!event->fid) {
		memcpy(buf, event->bytes, size);
		return (ssize_t)size;
	}
	len = braid_min(len - size, event->error.size);
	memcpy(buf, &entry, size);
	memcpy((char *)buf + size, event->error.data, len);
	return (ssize_t)(size + len);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf,
		       size_t len, uint64_t flags)
{
	struct braid_eq *eq = eq_of(fid);
	struct braid_event *event;
	ssize_t ret = -FI_EAGAIN;

	pthread_mutex_lock(&eq->lock);
	event = first(eq);
	if (event)
		ret = event->error.code ? -FI_EAVAIL
					: copy_out(event, buf, len);
	if (ret >= 0) {
		if (type)
			*type = event->type;
		if (!(flags & FI_PEEK))
			drop(eq, event);
	}
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry,
			  uint64_t flags)
{
	struct braid_eq *eq = eq_of(fid);
	struct braid_event *event;
	ssize_t ret = -FI_EAGAIN;

	pthread_mutex_lock(&eq->lock);
	event = first(eq);
	if (event && event->error.code) {
		eq->last_error = event->error;
		entry->fid = event->fid;
		entry->context = event->fid->context;
		entry->data = 0;
		entry->err = eq->last_error.code;
		entry->prov_errno = (int)eq->last_error.cause;
		braid_error_export(&eq->last_error, eq->fabric->fid.api_version,
				   &entry->err_data, &entry->err_data_size);
		if (!(flags & FI_PEEK))
			drop(eq, event);
		ret = sizeof(*entry);
	}
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf,
			size_t len, uint64_t flags)
{
	struct braid_event *event;

	if (!buf || len > INT32_MAX)
		return braid_refuse(FI_EINVAL, "the event is NULL or too long");
	event = calloc(1, sizeof(*event) + len);
	if (!event)
		return braid_refuse(FI_ENOMEM, "no memory for an event");
	event->type = type;
	event->written = len;
	memcpy(event->bytes, buf, len);
	push(eq_of(fid), event);
	return (ssize_t)len;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf,
			size_t len, int timeout, uint64_t flags)
{
	struct pollfd signal_fd = { .fd = eq_of(fid)->signal_fd,
				    .events = POLLIN };
	uint64_t deadline = braid_deadline(timeout);
	ssize_t ret;

	while ((ret = eq_read(fid, type, buf, len, flags)) == -FI_EAGAIN &&
	       poll(&signal_fd, 1, braid_time_left(deadline)) > 0)
		;
	return ret;
}

static const char *eq_strerror(struct fid_eq *fid, int cause, const void *data,
			       char *buf, size_t len)
{
	return braid_strerror(cause, data, buf, len);
}

int braid_eq_trywait(struct braid_eq *eq)
{
	int ret;

	pthread_mutex_lock(&eq->lock);
	ret = first(eq) ? -FI_EAGAIN : 0;
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static bool has_news(struct braid_wait_member *member)
{
	return braid_eq_trywait(
		       container_of(member, struct braid_eq, member)) != 0;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	struct braid_eq *eq = container_of(fid, struct braid_eq, fid.fid);

	return braid_wait_control(eq->wait_obj, eq->signal_fd, command, arg);
}

static int eq_close(struct fid *fid)
{
	struct braid_eq *eq = container_of(fid, struct braid_eq, fid.fid);
	int ret = braid_check_unused(&eq->users, "event queue");

	if (ret)
		return ret;
	braid_wait_set_remove(&eq->member);
	purge(eq, NULL);
	close(eq->signal_fd);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(eq_close, braid_no_bind, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int braid_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		  struct fid_eq **fid, void *context)
{
	struct braid_eq *eq;
	int ret;

	if (!attr)
		return braid_refuse(FI_EINVAL, "the EQ attributes are NULL");
	ret = braid_wait_check(attr->wait_obj);
	if (ret)
		return ret;
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return braid_refuse(FI_ENOMEM, "no memory for an event queue");
	pthread_mutex_init(&eq->lock, NULL);
	braid_list_init(&eq->events);
	ret = eq->signal_fd = braid_signal_open();
	if (ret >= 0)
		ret = braid_wait_set_add(attr->wait_obj, attr->wait_set,
					 &eq->member, eq->signal_fd, has_news);
	if (ret < 0) {
		if (eq->signal_fd >= 0)
			close(eq->signal_fd);
		free(eq);
		return ret;
	}
	braid_fid_init(&eq->fid.fid, FI_CLASS_EQ, &fid_ops, context);
	eq->fid.ops = &eq_ops;
	eq->wait_obj = attr->wait_obj;
	eq->fabric = container_of(fabric, struct braid_fabric, fid);
	eq->fabric->users++;
	*fid = &eq->fid;
	return 0;
}
