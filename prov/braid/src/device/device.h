/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One open verbs device: its identity, its limits and its errors. */
#ifndef BRAID_DEVICE_DEVICE_H
#define BRAID_DEVICE_DEVICE_H

#include <infiniband/verbs.h>

#include "device/driver.h"
#include "util/control.h"
#include "util/error.h"

/* The GUID alone can repeat, as on the members of a bond. */
struct braid_device_id {
	int index;
	uint64_t guid;
	char name[IBV_SYSFS_NAME_MAX];
};

struct braid_device {
	struct ibv_context *context;
	struct braid_device_id id;
	struct ibv_device_attr attr;
	bool iwarp;
	unsigned int quirks; /* BRAID_QUIRK_* */
	uint32_t max_inline; /* as far as the table of drivers knows */

	/* The rest is only for a device that a domain has opened. */
	struct ibv_pd *pd;
	atomic_bool lost; /* it is gone or broken */
	struct braid_watch watch; /* device/async.c, under the control lock */
	struct braid_list observers;
};

/* Each open has its own context, and so its own asynchronous events. */
int braid_device_open(struct braid_device *device, struct ibv_device *verbs,
		      struct braid_error *error);
int braid_device_open_name(struct braid_device *device, const char *name,
			   struct braid_error *error);
void braid_device_close(struct braid_device *device);

/* Fills `device` from a context that the caller does not own or close. */
int braid_device_view(struct braid_device *device, struct ibv_context *context,
		      struct braid_error *error);

struct braid_device_id braid_device_identify(struct ibv_device *verbs);
bool braid_device_same(const struct braid_device_id *a,
		       const struct braid_device_id *b);

/*
 * Describes the errno of a verbs call that failed to make `what`, naming the
 * locked-memory limit where that may be the cause.  Returns the negative code.
 */
int braid_device_error(struct braid_error *error, const char *device,
		       const char *what);

/* Logs the text of braid_device_error(), and returns its code. */
int braid_device_refuse(const struct braid_device *device, const char *what);

/* Describes a failed work completion. */
void braid_wc_error(struct braid_error *error, const char *device,
		    enum ibv_wc_status status, bool receive);

#endif
