/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A device's asynchronous events.  The control thread reads them; observers
 * are called, added and removed under the control lock.
 */
#ifndef BRAID_DEVICE_ASYNC_H
#define BRAID_DEVICE_ASYNC_H

#include "device/device.h"

/*
 * An observer on the device's list hears the events of ports and of the device;
 * one that is a QP's or SRQ's context hears those of that queue.  Whatever ends
 * the device's use arrives as IBV_EVENT_DEVICE_FATAL.
 */
struct braid_observer {
	struct braid_list entry;
	void (*notify)(struct braid_observer *observer,
		       const struct ibv_async_event *event);
};

/* An observer may take itself, and no other, off the list meanwhile. */
void braid_observers_notify(struct braid_list *observers,
			    const struct ibv_async_event *event);

/* Call these two without the control lock. */
int braid_async_start(struct braid_device *device);
void braid_async_stop(struct braid_device *device);

/* These two take the control lock themselves. */
void braid_async_observe(struct braid_device *device,
			 struct braid_observer *observer,
			 void (*notify)(struct braid_observer *observer,
					const struct ibv_async_event *event));
void braid_async_ignore(struct braid_observer *observer);

/* Gives the device up, once, for a reason that goes to the log. */
void braid_async_lose(struct braid_device *device, const char *reason);

/* Any thread.  Logs and returns -FI_ENODEV if the device is lost; else 0. */
int braid_async_check(const struct braid_device *device);

/* Any thread.  Describes a lost device; returns the negative code. */
int braid_async_lost_error(const struct braid_device *device,
			   struct braid_error *error);

#endif
