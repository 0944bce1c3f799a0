/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The C library as the provider sees it: the simulated netdevs and, through the
 * linker's --wrap, allocations that can be made to fail, and copies that take
 * the virtual clock's time.
 */
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/un.h>

#include "cm.h"

struct address {
	struct ifaddrs ifa;
	struct sockaddr_storage ip, mask;
};

static void add_address(struct address *list, struct sim_port *port, bool v6)
{
	union ibv_gid mask = { 0 };
	struct address *last = list;

	while (last->ifa.ifa_next)
		last++;
	last->ifa.ifa_next = &last[1].ifa;
	last++;
	memset(mask.raw + (v6 ? 0 : 10), 0xff, v6 ? 8 : 5);
	sim_sockaddr(&last->ip, &port->ips[v6], 0);
	sim_sockaddr(&last->mask, &mask, 0);
	last->ifa = (struct ifaddrs){
		.ifa_name = port->netdev,
		.ifa_flags = IFF_UP | (port->up ? IFF_RUNNING : 0),
		.ifa_addr = (struct sockaddr *)&last->ip,
		.ifa_netmask = (struct sockaddr *)&last->mask,
	};
}

int getifaddrs(struct ifaddrs **ifap)
{
	static char bare[] = "bare0";
	struct address *list;
	SIM_LOCKED;

	if (sim_fails(__func__))
		return -1;
	list = sim_new(SIM_LIST,
		       (1 + 2 * SIM_DEVICES * SIM_PORTS) * sizeof(*list));
	list->ifa.ifa_name = bare; /* a netdev may have no address at all */
	for (int i = 0; i < SIM_DEVICES; i++)
		for (int n = 0; n < 2 * sim.profile->ports; n++)
			if (!sim.devices[i].removed)
				add_address(list, &sim.devices[i].ports[n / 2],
					    n % 2);
	*ifap = &list->ifa;
	return 0;
}

void freeifaddrs(struct ifaddrs *ifa)
{
	SIM_LOCKED;

	sim_delete(SIM_LIST, ifa);
}

unsigned int if_nametoindex(const char *ifname)
{
	SIM_LOCKED;

	for (int i = 0; i < SIM_DEVICES; i++)
		for (int n = 0; n < sim.profile->ports; n++)
			if (!strcmp(sim.devices[i].ports[n].netdev, ifname))
				return sim.devices[i].ports[n].ifindex;
	errno = ENODEV;
	return 0;
}

/* Makefile.include names the same functions. */
#define WRAP(type, name, failure, parameters, ...)                             \
	type __real_##name parameters;                                         \
	type __wrap_##name parameters;                                         \
	type __wrap_##name parameters                                          \
	{                                                                      \
		if (!sim_inside() && sim_fails(#name))                         \
			return failure;                                        \
		return __real_##name(__VA_ARGS__);                             \
	}

#define WRAP_COPY(name)                                                        \
	void *__real_##name(void *to, const void *from, size_t len);           \
	void *__wrap_##name(void *to, const void *from, size_t len);           \
	void *__wrap_##name(void *to, const void *from, size_t len)            \
	{                                                                      \
		if (!sim_inside())                                             \
			sim_clock_copied(len);                                 \
		return __real_##name(to, from, len);                           \
	}

/* clang-format off */
/* Each process is a host of its own, and so has its own abstract sockets. */
#define WRAP_NAMED(call)                                                       \
	int __real_##call(int fd, const struct sockaddr *addr, socklen_t len); \
	int __wrap_##call(int fd, const struct sockaddr *addr, socklen_t len); \
	int __wrap_##call(int fd, const struct sockaddr *addr, socklen_t len)  \
	{                                                                      \
		struct sockaddr_un name;                                       \
		if (addr->sa_family != AF_UNIX || len != sizeof(name))         \
			return __real_##call(fd, addr, len);                   \
		name = *(const struct sockaddr_un *)addr;                      \
		snprintf(name.sun_path + sizeof(name.sun_path) - 12, 12, "%d", \
			 getpid());                                            \
		return __real_##call(fd, (struct sockaddr *)&name, len);       \
	}
/* NOLINTBEGIN(readability-redundant-declaration) */
WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t n, size_t size), n, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(void *, reallocarray, NULL, (void *old, size_t n, size_t size), old, n, size)
WRAP(void *, aligned_alloc, NULL, (size_t align, size_t size), align, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(struct fi_info *, fi_dupinfo, NULL, (const struct fi_info *info), info)
WRAP(int, eventfd, -1, (unsigned int count, int flags), count, flags)
WRAP(int, epoll_create1, -1, (int flags), flags)
WRAP(int, pthread_create, EAGAIN,
     (pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *arg),
     thread, attr, run, arg)
WRAP_NAMED(bind)
WRAP_NAMED(connect)
WRAP_COPY(memcpy)
WRAP_COPY(mempcpy)
WRAP_COPY(memmove)
/* NOLINTEND(readability-redundant-declaration) */
/* clang-format on */
