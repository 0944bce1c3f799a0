/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Keeps registration caches working under valgrind, which does not implement
 * the userfaultfd system call.  This replaces libc's syscall(), and takes the
 * same descriptor from the device that Linux has had since 6.1.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* This is USERFAULTFD_IOC_NEW: the headers may be older than the kernel. */
#define NEW_DESCRIPTOR _IO(0xaa, 0)
#define MOST_ARGUMENTS 6

static int open_userfaultfd(int flags)
{
	int device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC), fd = -1;

	if (device >= 0) {
		fd = ioctl(device, NEW_DESCRIPTOR, flags);
		close(device);
	}
	if (fd < 0) {
		perror("counting with no registration cache: /dev/userfaultfd");
		errno = ENOSYS;
	}
	return fd;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
long syscall(long number, ...)
{
	static long (*next)(long number, ...);
	long arg[MOST_ARGUMENTS];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < MOST_ARGUMENTS; i++)
		arg[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_userfaultfd)
		return open_userfaultfd((int)arg[0]);
	if (!next)
		next = dlsym(RTLD_NEXT, "syscall");
	return next(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
}
