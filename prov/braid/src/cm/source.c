/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shares the checks of a local address among its connections. */
#include "cm/source.h"

#include "device/check.h"

/* For this long, one scan serves all the connections that fail together. */
#define SCAN_LASTS_MS 50

struct braid_source {
	struct braid_list entry;
	struct braid_device *device;
	union braid_addr addr;
	size_t refs;
	struct braid_list users;
	struct braid_observer observer;
	struct braid_timer timer;
	uint64_t known_until; /* `verdict` holds until then */
	struct braid_error verdict;
};

static struct braid_list sources = { &sources, &sources };

static void put(struct braid_source *source)
{
	if (--source->refs)
		return;
	braid_timer_stop(&source->timer);
	braid_list_del(&source->observer.entry);
	braid_list_del(&source->entry);
	free(source);
}

/* A user may leave when it hears the event, and may be the last. */
static void forward(struct braid_source *source,
		    const struct ibv_async_event *event)
{
	source->refs++;
	braid_observers_notify(&source->users, event);
	put(source);
}

static void on_device_event(struct braid_observer *observer,
			    const struct ibv_async_event *event)
{
	struct braid_source *source =
		container_of(observer, struct braid_source, observer);

	if (event->event_type == IBV_EVENT_GID_CHANGE)
		braid_source_revalidate(source);
	else
		forward(source, event);
}

static void on_timer(struct braid_timer *timer)
{
	struct braid_source *source =
		container_of(timer, struct braid_source, timer);

	source->known_until = 0;
	if (braid_source_moved(source))
		forward(source, &(struct ibv_async_event){
					.event_type = IBV_EVENT_GID_CHANGE });
}

static struct braid_source *find_or_add(struct braid_device *device,
					const union braid_addr *addr)
{
	struct braid_source *source;

	braid_list_for_each(pos, &sources) {
		source = container_of(pos, struct braid_source, entry);
		if (source->device == device &&
		    braid_addr_same_ip(&source->addr, addr) &&
		    source->addr.in6.sin6_scope_id == addr->in6.sin6_scope_id)
			return source;
	}

	source = malloc(sizeof(*source));
	if (!source)
		return NULL;
	*source = (struct braid_source){ .device = device,
					 .addr = *addr,
					 .observer.notify = on_device_event };
	braid_addr_set_port(&source->addr, 0);
	braid_list_init(&source->users);
	braid_timer_init(&source->timer, on_timer);
	braid_list_add(&device->observers, &source->observer.entry);
	braid_list_add(&sources, &source->entry);
	return source;
}

struct braid_source *braid_source_join(struct braid_device *device,
				       const union braid_addr *addr,
				       struct braid_observer *user)
{
	struct braid_source *source = find_or_add(device, addr);

	if (source) {
		source->refs++;
		braid_list_add(&source->users, &user->entry);
	}
	return source;
}

void braid_source_leave(struct braid_source *source,
			struct braid_observer *user)
{
	braid_list_del(&user->entry);
	put(source);
}

void braid_source_revalidate(struct braid_source *source)
{
	source->known_until = 0;
	braid_timer_start(&source->timer, BRAID_REVALIDATE_MS);
}

const struct braid_error *braid_source_moved(struct braid_source *source)
{
	struct braid_port_addr found;

	if (!source->device->lost && braid_now_ms() >= source->known_until) {
		if (!braid_check_source(source->device, &source->addr, &found,
					&source->verdict))
			source->verdict.code = 0;
		source->known_until = braid_now_ms() + SCAN_LASTS_MS;
	}
	return source->verdict.code == FI_EDOMAIN ? &source->verdict : NULL;
}
