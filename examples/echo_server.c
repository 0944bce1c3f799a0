/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * echo_server PORT: listens on every RDMA device and keeps one domain for each.
 *
 * Every request names the device that it came in on.  When a bond fails over,
 * the old connections end with FI_EDOMAIN and the next request names the other
 * device, so the same look-up that serves two cards also serves the failover.
 */
#include "echo.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/queue.h>

struct device {
	char name[64];
	struct fid_domain *domain;
	LIST_ENTRY(device) entry;
};

struct client {
	struct link link; /* first: it is the endpoint's context */
	LIST_ENTRY(client) entry;
};

static LIST_HEAD(, device) devices;
static LIST_HEAD(, client) clients;
static struct fid_fabric *fabric;
static struct fid_eq *eq;
static int epoll_fd;

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		errx(1, "out of memory");
	return memory;
}

/* A device can gain its address late, so a request may be first to name it. */
static struct fid_domain *domain_of(struct fi_info *info)
{
	const char *name = info->domain_attr->name;
	struct device *device;

	for (device = LIST_FIRST(&devices); device;
	     device = LIST_NEXT(device, entry))
		if (!strcmp(device->name, name))
			return device->domain;
	device = allocate(sizeof(*device));
	snprintf(device->name, sizeof(device->name), "%s", name);
	must(fi_domain(fabric, info, &device->domain, NULL));
	LIST_INSERT_HEAD(&devices, device, entry);
	printf("opened a domain on %s\n", name);
	return device->domain;
}

static void watch(struct fid *queue, int operation)
{
	struct epoll_event event = { .events = EPOLLIN };
	int fd;

	must(fi_control(queue, FI_GETWAIT, &fd));
	if (epoll_ctl(epoll_fd, operation, fd, &event))
		err(1, "epoll_ctl");
}

static void drop(struct client *client, const char *why)
{
	printf("dropped a client: %s\n", why);
	LIST_REMOVE(client, entry);
	watch(&client->link.cq->fid, EPOLL_CTL_DEL);
	link_close(&client->link);
	free(client);
}

static void admit(struct fi_info *info)
{
	struct client *client = allocate(sizeof(*client));
	int ret;

	link_open(&client->link, domain_of(info), info, eq);
	watch(&client->link.cq->fid, EPOLL_CTL_ADD);
	LIST_INSERT_HEAD(&clients, client, entry);
	ret = fi_accept(client->link.ep, NULL, 0);
	if (ret)
		drop(client, fi_strerror(-ret));
	else
		printf("accepted a client on %s\n", info->domain_attr->name);
	fi_freeinfo(info);
}

static void handle_event(void)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_cm_entry cm;
	uint32_t event;
	ssize_t ret = fi_eq_read(eq, &event, &cm, sizeof(cm), 0);

	if (ret == -FI_EAGAIN)
		return;
	if (ret == -FI_EAVAIL) {
		const char *why;

		must(fi_eq_readerr(eq, &error, 0));
		why = fi_eq_strerror(eq, error.prov_errno, error.err_data, NULL,
				     0);
		if (error.fid->fclass != FI_CLASS_EP)
			errx(1, "the listener failed: %s", why);
		drop(error.fid->context, why);
		return;
	}
	must(ret);
	if (event == FI_CONNREQ)
		admit(cm.info);
	else if (event == FI_SHUTDOWN)
		drop(cm.fid->context, "it disconnected");
}

/* Failures are left to the EQ, which reports each connection's end once. */
static void echo(struct link *link)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry done;
	ssize_t ret = fi_cq_read(link->cq, &done, 1);

	if (ret == -FI_EAVAIL) {
		must(fi_cq_readerr(link->cq, &error, 0));
	} else if (ret == 1 && done.flags & FI_RECV) {
		memcpy(link->buffer.out, link->buffer.in, done.len);
		link_send(link, done.len);
	} else if (ret == 1) {
		link_receive(link);
	}
}

static _Noreturn void serve(void)
{
	for (;;) {
		struct fid *queue = &eq->fid;
		struct epoll_event event;
		int busy;

		handle_event();
		busy = fi_trywait(fabric, &queue, 1);
		for (struct client *client = LIST_FIRST(&clients); client;
		     client = LIST_NEXT(client, entry)) {
			echo(&client->link);
			queue = &client->link.cq->fid;
			busy |= fi_trywait(fabric, &queue, 1);
		}
		if (!busy)
			epoll_wait(epoll_fd, &event, 1, -1);
	}
}

int main(int argc, char **argv)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_FD };
	struct fid_pep *listener;
	struct fi_info *hints, *info;

	if (argc != 2 || *argv[1] == '-')
		errx(2, "usage: echo_server PORT");
	setvbuf(stdout, NULL, _IOLBF, 0);
	epoll_fd = epoll_create1(0);

	/* With no node, the source address is the wildcard. */
	hints = echo_hints();
	must(fi_getinfo(ECHO_VERSION, NULL, argv[1], FI_SOURCE, hints, &info));
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_eq_open(fabric, &attr, &eq, NULL));
	watch(&eq->fid, EPOLL_CTL_ADD);
	for (struct fi_info *entry = info; entry; entry = entry->next)
		domain_of(entry);

	must(fi_passive_ep(fabric, info, &listener, NULL));
	must(fi_pep_bind(listener, &eq->fid, 0));
	must(fi_listen(listener));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	printf("listening on port %s\n", argv[1]);
	serve();
}
