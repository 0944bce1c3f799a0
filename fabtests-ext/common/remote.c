/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The out-of-band socket of a two-host test, and joining endpoints over it. */
#include "remote.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#define MEETING_PORT 18515
#define RETRY_MICROSECONDS 50000
#define MEETING_MILLISECONDS 60000

/* What each end tells the other. */
struct card {
	union {
		union fx_sockaddr listener;
		struct fx_name name;
	};
	uint64_t buf, key;
};

static int stream_socket(const union fx_sockaddr *addr)
{
	int fd = socket(addr->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int on = 1;

	CHECK(fd >= 0);
	CHECK_OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	CHECK_OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	return fd;
}

static int await_peer(void)
{
	union fx_sockaddr me = fx_sockaddr(fx_env("BRAID_ADDR"), MEETING_PORT);
	struct pollfd listener = { stream_socket(&me), POLLIN, 0 };
	int fd;

	CHECK_OK(bind(listener.fd, &me.sa, fx_sockaddr_len(&me)));
	CHECK_OK(listen(listener.fd, 1));
	CHECK_EQ(poll(&listener, 1, MEETING_MILLISECONDS), 1);
	fd = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC);
	CHECK(fd >= 0);
	close(listener.fd);
	return fd;
}

static int call_peer(void)
{
	union fx_sockaddr to = fx_sockaddr(fx_env("BRAID_PEER"), MEETING_PORT);
	double deadline = fx_now() + MEETING_MILLISECONDS / 1e3;

	while (fx_now() < deadline) {
		int fd = stream_socket(&to);

		if (!connect(fd, &to.sa, fx_sockaddr_len(&to)))
			return fd;
		close(fd);
		usleep(RETRY_MICROSECONDS);
	}
	FAIL("the other host did not answer");
}

struct fx_remote fx_remote_meet(void)
{
	bool first = !strcmp(fx_env("BRAID_HOST"), "0");

	return (struct fx_remote){ first ? call_peer() : await_peer(), first };
}

void fx_remote_swap(const struct fx_remote *remote, struct fx_side *side,
		    const void *mine, void *theirs, size_t len)
{
	struct pollfd other = { remote->fd, POLLIN, 0 };

	/* No deadline here: if the other end fails, its socket closes. */
	CHECK_EQ(send(remote->fd, mine, len, MSG_NOSIGNAL), len);
	while (side && !poll(&other, 1, 1))
		fx_progress(side);
	if (recv(remote->fd, theirs, len, MSG_WAITALL) != (ssize_t)len)
		FAIL("the other end has gone");
}

void fx_remote_sync(const struct fx_remote *remote, struct fx_side *side)
{
	char mine = 0, theirs;

	fx_remote_swap(remote, side, &mine, &theirs, 1);
}

static void connect_to(struct fx_side *side, union fx_sockaddr *listener)
{
	/* A link-local address has this host's scope, not its owner's. */
	if (listener->sa.sa_family == AF_INET6)
		listener->in6.sin6_scope_id =
			fx_sockaddr(side->config.addr, 0).in6.sin6_scope_id;
	fx_aim(side, listener);
	CHECK_OK(fi_connect(side->ep, listener, NULL, 0));
	fx_expect_event(side, FI_CONNECTED);
}

void fx_remote_join(const struct fx_remote *remote, struct fx_side *side)
{
	const char *addr = side->config.addr;
	struct card mine, theirs;

	memset(&mine, 0, sizeof(mine));
	mine.buf = fx_rma_addr(side, side->buf);
	mine.key = fi_mr_key(side->mr);
	if (side->av) {
		if (!side->ep)
			side->ep = fx_endpoint(side, side->info);
		mine.name = fx_name_of(side->ep);
	} else if (!remote->first) {
		mine.listener = fx_sockaddr(addr, fx_listen(side, addr));
	}
	fx_remote_swap(remote, NULL, &mine, &theirs, sizeof(mine));
	side->peer_buf = theirs.buf;
	side->peer_key = theirs.key;

	if (side->av)
		side->peer_addr = fx_insert_name(side, theirs.name.bytes);
	else if (remote->first)
		connect_to(side, &theirs.listener);
	else
		fx_accept(side, fx_expect_event(side, FI_CONNREQ).info);
	fx_remote_sync(remote, side);
}

void fx_remote_exchange(const struct fx_remote *remote, struct fx_side *side,
			size_t len)
{
	memset(side->buf, 0, len);
	fx_recv(side, 0, len);
	fx_remote_sync(remote, side);
	fx_send(side, len, len, remote->first);
	fx_received(side, 0, len, !remote->first);
	fx_expect_tx(side, side->buf + len);
	fx_remote_sync(remote, side);
}
