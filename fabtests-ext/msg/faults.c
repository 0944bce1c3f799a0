/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connections that end badly, or never begin, and what they leave behind. */
#include <malloc.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/inspect.h"
#include "../common/remote.h"

#define OUTSTANDING 3
#define UNUSED_ADDRESSES 100
#define HEAP_SLACK (32 * FX_KIB)

static const struct fx_config plain = { .lanes = 4 };
static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/*
 * The peer posts no receive, so none of these can complete.  On iWARP such a
 * send would end the connection, so only receives are outstanding.
 */
static void post_outstanding(struct fx_side *side)
{
	for (size_t i = 0; i < OUTSTANDING; i++) {
		fx_recv(side, i, 1);
		if (!fx_is_iwarp(side->info))
			fx_send(side, OUTSTANDING + i, i == 1 ? FX_LARGE : 8,
				i);
	}
}

static void expect_failed_send(struct fx_side *side, size_t i)
{
	struct fi_cq_err_entry entry = fx_next(side, side->tx_cq);

	CHECK(entry.op_context == side->buf + OUTSTANDING + i);
	/* The oldest may be the one that finds the peer gone. */
	CHECK(i ? entry.err == FI_ECANCELED : entry.err);
}

static void expect_one_end(struct fx_side *side)
{
	fx_expect_event(side, FI_SHUTDOWN);
	for (size_t i = 0; i < OUTSTANDING; i++) {
		if (!fx_is_iwarp(side->info))
			expect_failed_send(side, i);
		fx_expect(side, side->rx_cq, side->buf + i, FI_ECANCELED);
	}
	fx_expect_quiet(side);
}

static void open_with_outstanding(void)
{
	fx_need_braid();
	fx_pair_open(&pair, &plain);
	post_outstanding(a);
}

static void shutdown_cancels_operations(void)
{
	open_with_outstanding();
	CHECK_OK(fi_shutdown(a->ep, 0));
	expect_one_end(a);
	CHECK_EQ(fi_inject(a->ep, "", 1, 0), -FI_EOPBADSTATE);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_pair_close(&pair);
}

/* Side b does as ofi_rxm does when the shutdown comes before it has polled. */
static void close_keeps_what_has_arrived(void)
{
	struct fi_eq_cm_entry shutdown;
	struct fid_ep *closed;
	uint32_t event;

	fx_need_braid();
	fx_pair_open(&pair, &plain);
	a->peer = b->peer = NULL;
	fx_recv(b, 0, 8);
	fx_send(a, 0, 8, 1);
	fx_expect_tx(a, a->buf);
	fx_close_ep(a);
	CHECK(fi_eq_sread(b->eq, &event, &shutdown, sizeof(shutdown), 20000,
			  0) > 0);
	CHECK_EQ(event, FI_SHUTDOWN);

	closed = b->ep;
	fx_close_ep(b);
	fx_received(b, 0, 8, 1);
	CHECK_REFUSED(fi_recv(closed, b->buf, 8, b->desc, 0, NULL),
		      -FI_EOPBADSTATE);
	fx_pair_close(&pair);
}

static void peer_closes(void)
{
	open_with_outstanding();
	fx_close_ep(b);
	expect_one_end(a);
	fx_pair_close(&pair);
}

static void close_discards_operations(void)
{
	union fx_sockaddr listener;
	struct fi_cq_err_entry entry;

	open_with_outstanding();
	fx_close_ep(a);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_close_ep(b);
	while (fx_poll(a->tx_cq, &entry) || fx_poll(a->rx_cq, &entry))
		CHECK(entry.err);

	CHECK_OK(fi_getname(&b->pep->fid, &listener,
			    &(size_t){ sizeof(listener) }));
	fx_connect(a, fx_port(&listener));
	fx_checked_exchange(a, FX_LARGE);
	fx_pair_close(&pair);
}

/* The child waits for a byte before it starts, and is then killed. */
static pid_t fork_peer(struct fx_remote *remote)
{
	int fds[2];
	pid_t child;

	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	child = fork();
	CHECK(child >= 0);
	*remote = (struct fx_remote){ fds[!child], child != 0 };
	close(fds[!!child]);
	if (child)
		return child;
	fx_remote_sync(remote, NULL);
	fx_open(b, &plain);
	fx_remote_join(remote, b);
	fx_remote_exchange(remote, b, FX_LARGE);
	fx_remote_sync(remote, b);
	FAIL("the peer outlived its end");
}

static void peer_is_killed_and_restarts(void)
{
	struct fx_remote remotes[2];
	pid_t peers[2];

	fx_need_braid();
	for (int i = 0; i < 2; i++)
		peers[i] = fork_peer(&remotes[i]);
	fx_open(a, &plain);
	for (int i = 0; i < 2; i++) {
		fx_remote_sync(&remotes[i], NULL);
		fx_remote_join(&remotes[i], a);
		fx_remote_exchange(&remotes[i], a, FX_LARGE);
		post_outstanding(a);
		CHECK_OK(kill(peers[i], SIGKILL));
		CHECK_EQ(waitpid(peers[i], NULL, 0), peers[i]);
		expect_one_end(a);
		fx_close_ep(a);
	}
	fx_close(a);
}

static void completed_send_survives_close(void)
{
	const size_t lens[] = { 8, FX_LARGE };

	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		fx_pair_open(&pair, &plain);
		if (fx_is_iwarp(a->info)) {
			fx_recv(b, 0, lens[i]);
			fx_send(a, 0, lens[i], 1);
		} else {
			fx_send(a, 0, lens[i], 1);
			fx_expect_quiet(b);
			fx_recv(b, 0, lens[i]);
		}
		fx_expect_tx(a, a->buf);
		fx_close(a);
		fx_expect_event(b, FI_SHUTDOWN);
		fx_received(b, 0, lens[i], 1);
		fx_close(b);
	}
}

static void unused_addresses_fail_on_the_eq(void)
{
	struct fid_ep *eps[UNUSED_ADDRESSES];
	char addr[INET_ADDRSTRLEN];

	fx_need_braid();
	fx_undo("ip link set d0 arp off");
	fx_sh("ip link set d0 arp on");
	fx_open(a, &(struct fx_config){ .queue_size = 4 });
	for (int i = 0; i < UNUSED_ADDRESSES; i++) {
		snprintf(addr, sizeof(addr), "192.0.2.%d", 100 + i);
		fx_dial(a, addr, 4711);
		eps[i] = a->ep;
	}
	for (int left = UNUSED_ADDRESSES; left; left--) {
		struct fx_event event = fx_next_event(a);
		int i = 0;

		CHECK(event.err);
		while (!eps[i] || event.fid != &eps[i]->fid)
			CHECK(++i < UNUSED_ADDRESSES);
		CHECK_OK(fi_close(event.fid));
		eps[i] = NULL;
	}
	a->ep = NULL;
	fx_expect_quiet(a);
	fx_close(a);
}

static void reconnect(uint16_t port, unsigned long times)
{
	while (times--) {
		fx_connect(a, port);
		fx_checked_exchange(a, 100);
		fx_close_ep(a);
		fx_expect_event(b, FI_SHUTDOWN);
		fx_close_ep(b);
	}
}

/* A CQ gets its memory when a completion first has to wait in it. */
static void let_completions_wait(uint16_t port)
{
	double since = 0;

	fx_connect(a, port);
	fx_recv(a, 0, 8);
	fx_recv(b, 0, 8);
	fx_send(a, 8, 8, 1);
	fx_send(b, 8, 8, 2);
	do
		fx_progress(a);
	while (fx_linger(&since));
	fx_received(a, 0, 8, 2);
	fx_received(b, 0, 8, 1);
	fx_expect_tx(a, a->buf + 8);
	fx_expect_tx(b, b->buf + 8);
	fx_close_ep(a);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_close_ep(b);
}

static long count_descriptors(void)
{
	return fx_sh("ls /proc/%d/fd | wc -l", getpid());
}

static void reconnections_leave_nothing(void)
{
	long descriptors;
	uint16_t port;
	size_t heap;

	fx_pair_prepare(&pair, &plain, &plain);
	port = fx_listen(b, b->config.addr);
	let_completions_wait(port);
	reconnect(port, 5);
	descriptors = count_descriptors();
	heap = mallinfo2().uordblks;

	reconnect(port, fx_env_number("BRAID_ROUNDS", 20));
	CHECK_EQ(count_descriptors(), descriptors);
	CHECK_EQ(fx_count_qps(), 0);
	CHECK((size_t)mallinfo2().uordblks < heap + HEAP_SLACK);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(shutdown_cancels_operations),
	FX_CASE(close_keeps_what_has_arrived),
	FX_CASE(peer_closes),
	FX_CASE(close_discards_operations),
	FX_CASE(peer_is_killed_and_restarts),
	FX_CASE(completed_send_survives_close),
	FX_CASE(unused_addresses_fail_on_the_eq),
	FX_CASE(reconnections_leave_nothing),
};

FX_MAIN(cases)
