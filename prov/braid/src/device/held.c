/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes librdmacm close its context of a device that is being removed. */
#include "device/held.h"

#include <pthread.h>

#include "device/device.h"
#include "util/log.h"

static struct {
	pthread_mutex_t lock; /* a leaf */
	struct braid_device_id devices[256];
	atomic_size_t count;
} held = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void add(const struct ibv_context *context)
{
	struct braid_device_id id = braid_device_identify(context->device);

	for (size_t i = 0; i < held.count; i++)
		if (braid_device_same(&held.devices[i], &id))
			return;
	if (held.count < count_of(held.devices))
		held.devices[held.count++] = id;
	else
		braid_info(
			"librdmacm may keep %s open after its removal: only %zu devices are followed",
			id.name, count_of(held.devices));
}

void braid_held_note(const struct rdma_cm_id *id)
{
	if (!id->verbs)
		return;
	pthread_mutex_lock(&held.lock);
	add(id->verbs);
	pthread_mutex_unlock(&held.lock);
}

static bool is_listed(const struct braid_device_id *id,
		      struct ibv_device **list)
{
	for (; *list; list++) {
		struct braid_device_id listed = braid_device_identify(*list);

		if (braid_device_same(&listed, id))
			return true;
	}
	return false;
}

/*
 * Only rdma_get_devices() makes librdmacm look for devices that have gone.  It
 * opens all the others as well, so it is not called before one has.
 */
static void release(const char *name)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	if (!contexts) {
		braid_info(
			"librdmacm keeps %s open, though it is being removed: %s",
			name, fi_strerror(errno));
		return;
	}
	held.count = 0;
	for (size_t i = 0; contexts[i]; i++)
		add(contexts[i]);
	rdma_free_devices(contexts);
}

void braid_held_compare(struct ibv_device **list)
{
	pthread_mutex_lock(&held.lock);
	for (size_t i = 0; i < held.count; i++) {
		if (!is_listed(&held.devices[i], list)) {
			release(held.devices[i].name);
			break;
		}
	}
	pthread_mutex_unlock(&held.lock);
}

void braid_held_check(void)
{
	struct ibv_device **list;

	if (!held.count)
		return;
	list = ibv_get_device_list(NULL);
	if (!list) {
		braid_warn("cannot look for removed devices: %s",
			   fi_strerror(errno));
		return;
	}
	braid_held_compare(list);
	ibv_free_device_list(list);
}
