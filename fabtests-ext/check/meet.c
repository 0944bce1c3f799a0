/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The TCP connection over which two hosts keep in step. */
#include "check.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#define RETRY_MICROSECONDS 200000
#define ATTEMPT_SECONDS 3
#define SILENCE_SECONDS (CHECK_STEP_SECONDS + 30)

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

static int set_limit(int fd, int name, unsigned int seconds)
{
	struct timeval limit = { .tv_sec = seconds };

	return setsockopt(fd, SOL_SOCKET, name, &limit, sizeof(limit));
}

/* Returns -1, with errno, if this host has not that family or port. */
static int listen_at(const struct addrinfo *at)
{
	int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	if (at->ai_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (!bind(fd, at->ai_addr, at->ai_addrlen) && !listen(fd, 1))
		return fd;
	close(fd);
	return -1;
}

static int await_caller(const struct check_options *options,
			const struct addrinfo *list)
{
	struct pollfd fds[2];
	nfds_t count = 0;
	int fd = -1;

	for (; list && count < FX_COUNT(fds); list = list->ai_next) {
		fds[count] = (struct pollfd){ listen_at(list), POLLIN, 0 };
		if (fds[count].fd >= 0)
			count++;
		else if (errno != EAFNOSUPPORT)
			check_give_up("cannot listen on TCP port %s: %s",
				      options->port, strerror(errno));
	}
	check_say("waiting up to %u s for the peer, on TCP port %s\n",
		  options->wait_seconds, options->port);
	if (poll(fds, count, (int)options->wait_seconds * 1000) <= 0)
		check_give_up(
			"no peer has called in %u s: run fi_braid_check on the other host, with this one's address",
			options->wait_seconds);
	for (nfds_t i = 0; i < count; i++) {
		if (fds[i].revents && fd < 0)
			fd = accept4(fds[i].fd, NULL, NULL, SOCK_CLOEXEC);
		close(fds[i].fd);
	}
	if (fd < 0)
		check_give_up("cannot accept the peer: %s", strerror(errno));
	return fd;
}

static int call_once(const struct addrinfo *to, int *error)
{
	int fd = socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !set_limit(fd, SO_SNDTIMEO, ATTEMPT_SECONDS) &&
	    !connect(fd, to->ai_addr, to->ai_addrlen))
		return fd;
	*error = errno == EINPROGRESS ? ETIMEDOUT : errno;
	if (fd >= 0)
		close(fd);
	return -1;
}

/* The two may be started in either order. */
static int call(const struct check_options *options,
		const struct addrinfo *list)
{
	double deadline = fx_now() + options->wait_seconds;
	int error = 0;

	check_say("calling %s, on TCP port %s, for up to %u s\n", options->peer,
		  options->port, options->wait_seconds);
	do {
		for (const struct addrinfo *to = list; to; to = to->ai_next) {
			int fd = call_once(to, &error);

			if (fd >= 0)
				return fd;
		}
		usleep(RETRY_MICROSECONDS);
	} while (fx_now() < deadline);
	check_give_up(
		"the peer %s does not answer on TCP port %s (%s): run fi_braid_check --listen there",
		options->peer, options->port, strerror(error));
}

int check_meet(const struct check_options *options,
	       char met_at[CHECK_ADDRESS_SIZE])
{
	struct addrinfo *list,
		hints = { .ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM };
	union fx_sockaddr own;
	socklen_t len = sizeof(own);
	int fd, ret = getaddrinfo(options->peer, options->port, &hints, &list);

	if (ret)
		check_give_up("cannot resolve '%s': %s",
			      options->peer ? options->peer : options->port,
			      gai_strerror(ret));
	fd = options->peer ? call(options, list) : await_caller(options, list);
	freeaddrinfo(list);
	if (set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) ||
	    set_limit(fd, SO_SNDTIMEO, SILENCE_SECONDS) ||
	    set_limit(fd, SO_RCVTIMEO, SILENCE_SECONDS) ||
	    getsockname(fd, &own.sa, &len) ||
	    getnameinfo(&own.sa, len, met_at, CHECK_ADDRESS_SIZE, NULL, 0,
			NI_NUMERICHOST))
		check_give_up("cannot use the connection to the peer: %s",
			      strerror(errno));
	return fd;
}

static _Noreturn void lose_peer(ssize_t ret)
{
	int error = ret ? errno : 0;

	check_say("\n");
	if (error == EAGAIN)
		check_give_up("the peer has been silent for %d s",
			      SILENCE_SECONDS);
	check_give_up("the peer has gone: %s",
		      error ? strerror(error) : "it closed the connection");
}

void check_send(int peer, const void *bytes, size_t len)
{
	for (const char *next = bytes; len;) {
		ssize_t ret = send(peer, next, len, MSG_NOSIGNAL);

		if (ret <= 0 && errno != EINTR)
			lose_peer(ret);
		next += ret > 0 ? ret : 0;
		len -= ret > 0 ? ret : 0;
	}
}

void check_receive(int peer, void *bytes, size_t len)
{
	for (char *next = bytes; len;) {
		ssize_t ret = recv(peer, next, len, 0);

		if (!ret || (ret < 0 && errno != EINTR))
			lose_peer(ret);
		next += ret > 0 ? ret : 0;
		len -= ret > 0 ? ret : 0;
	}
}
