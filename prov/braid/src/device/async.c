/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads, acknowledges and hands out asynchronous events. */
#include "device/async.h"
#include "util/log.h"

void braid_observers_notify(struct braid_list *observers,
			    const struct ibv_async_event *event)
{
	braid_list_for_each_safe(pos, observers) {
		struct braid_observer *observer =
			container_of(pos, struct braid_observer, entry);

		observer->notify(observer, event);
	}
}

void braid_async_lose(struct braid_device *device, const char *reason)
{
	if (atomic_exchange(&device->lost, true))
		return;
	braid_warn("device %s is lost: %s", device->id.name, reason);
	braid_watch_stop(&device->watch);
	braid_observers_notify(&device->observers,
			       &(struct ibv_async_event){
				       .event_type = IBV_EVENT_DEVICE_FATAL });
}

int braid_async_lost_error(const struct braid_device *device,
			   struct braid_error *error)
{
	return braid_error_set(error, FI_ENODEV,
			       "device %s has been removed or has failed",
			       device->id.name);
}

int braid_async_check(const struct braid_device *device)
{
	struct braid_error error;

	return device->lost && braid_async_lost_error(device, &error)
		       ? braid_error_refuse(&error)
		       : 0;
}

static void dispatch(struct braid_device *device,
		     const struct ibv_async_event *event)
{
	const char *what = ibv_event_type_str(event->event_type);
	struct braid_observer *observer;

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
		observer = event->element.qp->qp_context;
		if (observer)
			observer->notify(observer, event);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		observer = event->element.srq->srq_context;
		observer->notify(observer, event);
		break;
	case IBV_EVENT_PORT_ERR:
		braid_warn("port %d of %s is down", event->element.port_num,
			   device->id.name);
		braid_observers_notify(&device->observers, event);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		braid_info("port %d of %s: %s", event->element.port_num,
			   device->id.name, what);
		braid_observers_notify(&device->observers, event);
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		braid_async_lose(device, what);
		break;
	default: /* steps of a QP's life that its completions show as well */
		break;
	}
}

/* Queues are destroyed under the control lock, so the event's is there. */
static void read_event(struct braid_watch *watch)
{
	struct braid_device *device =
		container_of(watch, struct braid_device, watch);
	struct ibv_async_event event;

	if (!ibv_get_async_event(device->context, &event)) {
		ibv_ack_async_event(&event);
		dispatch(device, &event);
	} else if (errno != EAGAIN && errno != EINTR) {
		braid_async_lose(device, "its events cannot be read");
	}
}

int braid_async_start(struct braid_device *device)
{
	int ret;

	braid_control_lock();
	braid_list_init(&device->observers);
	device->watch =
		(struct braid_watch){ device->context->async_fd, read_event };
	ret = braid_watch_start(&device->watch);
	braid_control_unlock();
	return ret;
}

void braid_async_stop(struct braid_device *device)
{
	braid_control_lock();
	braid_watch_stop(&device->watch);
	braid_control_unlock();
}

void braid_async_observe(struct braid_device *device,
			 struct braid_observer *observer,
			 void (*notify)(struct braid_observer *observer,
					const struct ibv_async_event *event))
{
	braid_control_lock();
	observer->notify = notify;
	braid_list_add(&device->observers, &observer->entry);
	braid_control_unlock();
}

void braid_async_ignore(struct braid_observer *observer)
{
	braid_control_lock();
	braid_list_del(&observer->entry);
	braid_control_unlock();
}
