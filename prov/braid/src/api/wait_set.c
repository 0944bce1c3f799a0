/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A wait set, as an epoll descriptor over those of its members. */
#include "api/wait_set.h"

#include <poll.h>
#include <sys/epoll.h>

#include "util/error.h"
#include "util/thread.h"

struct braid_wait_set {
	struct fid_wait fid;
	struct braid_fabric *fabric;
	atomic_uint users;
	enum fi_wait_obj kind;
	int fd;
	pthread_mutex_t lock; /* taken before any worker's */
	struct braid_list members;
};

static struct braid_wait_set *set_of(struct fid *fid)
{
	return container_of(fid, struct braid_wait_set, fid.fid);
}

/* Arming a member makes progress, which may signal the other members. */
int braid_wait_set_trywait(struct fid *fid)
{
	struct braid_wait_set *set = set_of(fid);
	bool news = false;

	pthread_mutex_lock(&set->lock);
	braid_list_for_each(pos, &set->members) {
		struct braid_wait_member *member =
			container_of(pos, struct braid_wait_member, entry);

		news |= member->has_news(member);
	}
	pthread_mutex_unlock(&set->lock);
	return news ? -FI_EAGAIN : 0;
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct pollfd fd = { .fd = set_of(&fid->fid)->fd, .events = POLLIN };
	uint64_t deadline = braid_deadline(timeout);

	while (!braid_wait_set_trywait(&fid->fid)) {
		int left = braid_time_left(deadline);

		if (!left)
			return -FI_ETIMEDOUT;
		poll(&fd, 1, left);
	}
	return 0;
}

static int set_control(struct fid *fid, int command, void *arg)
{
	return braid_wait_control(set_of(fid)->kind, set_of(fid)->fd, command,
				  arg);
}

static int set_close(struct fid *fid)
{
	struct braid_wait_set *set = set_of(fid);
	int ret = braid_check_unused(&set->users, "wait set");

	if (ret)
		return ret;
	close(set->fd);
	pthread_mutex_destroy(&set->lock);
	set->fabric->users--;
	free(set);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(set_close, braid_no_bind, set_control);

static struct fi_ops_wait wait_ops = {
	.size = sizeof(struct fi_ops_wait),
	.wait = set_wait,
};

int braid_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
			struct fid_wait **fid)
{
	struct braid_wait_set *set;
	int ret;

	if (!attr || attr->flags || attr->wait_obj == FI_WAIT_NONE ||
	    attr->wait_obj == BRAID_WAIT_SET)
		return braid_refuse(
			FI_EINVAL,
			"a wait set has a wait object of its own, and no flags");
	ret = braid_wait_check(attr->wait_obj);
	if (ret)
		return ret;
	set = calloc(1, sizeof(*set));
	if (!set)
		return braid_refuse(FI_ENOMEM, "no memory for a wait set");
	set->fd = epoll_create1(EPOLL_CLOEXEC);
	if (set->fd < 0) {
		ret = braid_errno();
		free(set);
		return braid_refuse(-ret, "cannot make a wait descriptor: %s",
				    fi_strerror(-ret));
	}

	braid_fid_init(&set->fid.fid, FI_CLASS_WAIT, &fid_ops, NULL);
	set->fid.ops = &wait_ops;
	set->kind = attr->wait_obj;
	pthread_mutex_init(&set->lock, NULL);
	braid_list_init(&set->members);
	set->fabric = container_of(fabric, struct braid_fabric, fid);
	set->fabric->users++;
	*fid = &set->fid;
	return 0;
}

int braid_wait_set_add(enum fi_wait_obj kind, struct fid_wait *fid,
		       struct braid_wait_member *member, int fd,
		       bool (*has_news)(struct braid_wait_member *member))
{
	struct braid_wait_set *set;
	int ret;

	if (kind != BRAID_WAIT_SET)
		return 0;
	if (!fid || fid->fid.ops != &fid_ops)
		return braid_refuse(FI_EINVAL,
				    "FI_WAIT_SET needs a wait set of braid's");
	set = set_of(&fid->fid);
	ret = braid_epoll_add(set->fd, fd, NULL);
	if (ret)
		return braid_refuse(-ret, "cannot add to a wait set: %s",
				    fi_strerror(-ret));

	*member = (struct braid_wait_member){ .set = set,
					      .fd = fd,
					      .has_news = has_news };
	set->users++;
	pthread_mutex_lock(&set->lock);
	braid_list_add(&set->members, &member->entry);
	pthread_mutex_unlock(&set->lock);
	return 0;
}

void braid_wait_set_remove(struct braid_wait_member *member)
{
	struct braid_wait_set *set = member->set;

	if (!set)
		return;
	pthread_mutex_lock(&set->lock);
	braid_list_del(&member->entry);
	pthread_mutex_unlock(&set->lock);
	epoll_ctl(set->fd, EPOLL_CTL_DEL, member->fd, NULL);
	set->users--;
}
