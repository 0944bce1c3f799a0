/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Threads, and the descriptors that wake them. */
#ifndef BRAID_UTIL_THREAD_H
#define BRAID_UTIL_THREAD_H

#include <pthread.h>

/* The thread takes no signals: those are the application's. */
int braid_thread_start(pthread_t *thread, const char *name,
		       void *(*run)(void *), void *arg);

/* A signal is a descriptor that is readable from a set to the next clear. */
int braid_signal_open(void);
void braid_signal_set(int signal_fd);
void braid_signal_clear(int signal_fd);

int braid_fd_nonblock(int fd);

/* Has `epoll_fd` report `data` while `fd` is readable. */
int braid_epoll_add(int epoll_fd, int fd, void *data);

/* Its timed waits go by CLOCK_MONOTONIC. */
void braid_cond_init(pthread_cond_t *cond);

#endif
