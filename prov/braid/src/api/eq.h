/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Event queues.  Any thread may call these; each queue has a leaf lock. */
#ifndef BRAID_API_EQ_H
#define BRAID_API_EQ_H

#include <pthread.h>

#include "api/fabric.h"
#include "api/wait_set.h"
#include "util/error.h"
#include "util/list.h"

struct braid_eq {
	struct fid_eq fid;
	struct braid_fabric *fabric;
	atomic_uint users;
	enum fi_wait_obj wait_obj;
	int signal_fd; /* readable while there is an event */
	struct braid_wait_member member;

	pthread_mutex_t lock;
	struct braid_list events;
	struct braid_error last_error;
};

/* Allocated before it is needed, so that reporting cannot fail. */
struct braid_event {
	struct braid_list entry;
	uint32_t type;
	struct fid *fid; /* NULL if the application wrote the event */
	struct fi_info *info;
	struct braid_error error; /* code 0: only its data and size count */
	size_t written;
	char bytes[];
};

int braid_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		  struct fid_eq **fid, void *context);
int braid_eq_trywait(struct braid_eq *eq);

/* These two take over the event, and the first also `info`. */
void braid_eq_report(struct braid_eq *eq, struct braid_event *event,
		     struct fid *fid, uint32_t type, struct fi_info *info,
		     const void *data, size_t len);
void braid_eq_report_error(struct braid_eq *eq, struct braid_event *event,
			   struct fid *fid, const struct braid_error *error);

/* Drops the unread events of an object that is closing, and its use. */
void braid_eq_unbind(struct braid_eq *eq, const struct fid *fid);

#endif
