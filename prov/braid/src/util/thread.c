/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Wrappers of pthreads, eventfd and epoll that return libfabric's codes. */
#include "util/thread.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "util/error.h"
#include "util/log.h"

int braid_thread_start(pthread_t *thread, const char *name,
		       void *(*run)(void *), void *arg)
{
	sigset_t all, before;
	int ret;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	ret = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (ret)
		return braid_refuse(FI_ENOMEM, "cannot start the thread %s: %s",
				    name, fi_strerror(ret));
	pthread_setname_np(*thread, name);
	return 0;
}

int braid_signal_open(void)
{
	int signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (signal_fd >= 0)
		return signal_fd;
	braid_warn("cannot open an eventfd: %s", fi_strerror(errno));
	return braid_errno();
}

void braid_signal_set(int signal_fd)
{
	eventfd_write(signal_fd, 1);
}

void braid_signal_clear(int signal_fd)
{
	eventfd_t sets;

	eventfd_read(signal_fd, &sets);
}

int braid_fd_nonblock(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK)
		       ? braid_errno()
		       : 0;
}

int braid_epoll_add(int epoll_fd, int fd, void *data)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = data };

	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) ? braid_errno()
							      : 0;
}

void braid_cond_init(pthread_cond_t *cond)
{
	pthread_condattr_t attr;

	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(cond, &attr);
	pthread_condattr_destroy(&attr);
}
