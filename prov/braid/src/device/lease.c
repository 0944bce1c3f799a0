/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Gives up a lease for a bind, of this process or of another. */
#include "device/lease.h"

#include <poll.h>
#include <stdio.h>
#include <sys/un.h>

#include "util/log.h"
#include "util/thread.h"

#define ANSWER_MS 2000
#define SLICE_MS 10
#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

static struct braid_list leases = { &leases, &leases };

static struct braid_lease *lease_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_lease, entry);
}

static struct sockaddr_un name_of(const union braid_addr *addr,
				  enum braid_rank rank)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "braid/%u/%s",
		 (unsigned int)rank, braid_addr_text(addr).s);
	return name;
}

static bool is_same_user(int fd)
{
	struct ucred asker;
	socklen_t size = sizeof(asker);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &asker, &size) &&
	       asker.uid == geteuid();
}

/* The end of the asker's connection is the answer. */
static void answer(struct braid_watch *watch)
{
	struct braid_lease *lease =
		container_of(watch, struct braid_lease, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	/* With no descriptor to take the call with, it would ring for ever. */
	if (fd < 0 && errno != EAGAIN) {
		braid_watch_stop(watch);
		close(watch->fd);
		watch->fd = -1;
	}
	if (fd < 0)
		return;
	if (lease->rank == BRAID_RANK_OTHER_DEVICE || is_same_user(fd)) {
		braid_info("%s is given up to another process",
			   braid_addr_text(&lease->addr).s);
		lease->revoke(lease);
	}
	close(fd);
}

int braid_lease_open(struct braid_lease *lease, struct braid_error *error)
{
	struct sockaddr_un name = name_of(&lease->addr, lease->rank);
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0), ret;

	braid_list_init(&lease->entry);
	lease->watch = (struct braid_watch){ fd, answer };
	ret = fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof(name)) ||
			      listen(fd, SOMAXCONN)
		      ? braid_errno()
		      : braid_watch_start(&lease->watch);
	if (!ret)
		return 0;
	if (fd >= 0)
		close(fd);
	return braid_error_set(error, ret, "cannot lease %s: %s",
			       braid_addr_text(&lease->addr).s,
			       fi_strerror(-ret));
}

void braid_lease_start(struct braid_lease *lease)
{
	braid_list_add(&leases, &lease->entry);
}

void braid_lease_close(struct braid_lease *lease)
{
	braid_list_del(&lease->entry);
	if (lease->watch.fd < 0)
		return;
	braid_watch_stop(&lease->watch);
	close(lease->watch.fd);
}

/* The IPv6 wildcard covers both families. */
static bool covers(const union braid_addr *addr, const union braid_addr *other)
{
	if (!braid_addr_is_any(addr))
		return !braid_addr_compare(addr, other);
	return braid_addr_port(addr) == braid_addr_port(other) &&
	       (addr->sa.sa_family == AF_INET6 ||
		other->sa.sa_family == AF_INET);
}

void braid_leases_revoke(const union braid_addr *addr, enum braid_rank rank)
{
	braid_list_for_each_safe(pos, &leases) {
		struct braid_lease *lease = lease_of(pos);

		if (lease->rank < rank && covers(addr, &lease->addr))
			lease->revoke(lease);
	}
}

/* The holder may be asking too, and the control thread cannot answer now. */
static bool await_answer(int fd)
{
	uint64_t deadline = braid_now_ms() + ANSWER_MS;
	struct pollfd ended = { .fd = fd, .events = POLLIN };

	while (poll(&ended, 1, SLICE_MS) <= 0) {
		if (braid_now_ms() >= deadline)
			return false;
		braid_list_for_each_safe(pos, &leases)
			if (lease_of(pos)->watch.fd >= 0)
				answer(&lease_of(pos)->watch);
	}
	return true;
}

bool braid_leases_ask(const union braid_addr *addr, enum braid_rank rank)
{
	bool answered = false;

	for (enum braid_rank lower = 0; lower < rank; lower++) {
		struct sockaddr_un name = name_of(addr, lower);
		int fd = socket(AF_UNIX, SOCKET_TYPE, 0);

		if (fd < 0)
			break;
		if (!connect(fd, (struct sockaddr *)&name, sizeof(name)))
			answered |= await_answer(fd);
		close(fd);
	}
	return answered;
}
