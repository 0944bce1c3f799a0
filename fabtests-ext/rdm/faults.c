/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RDM peers that die or never answer, and the QPs and memory that are left. */
#include <arpa/inet.h>
#include <malloc.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/rdm.h"
#include "../common/remote.h"

#define UNUSED_ADDRESSES 100
#define HEAP_SLACK (64 * FX_KIB)
#define LANES 4
#define RANKS 4

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static struct fx_config plain(void)
{
	return fx_rdm((struct fx_config){ .no_desc = true, .lanes = LANES });
}

/* Takes the name that it is told, if any; answers once; waits to be killed. */
static _Noreturn void serve(const struct fx_remote *remote)
{
	const struct fx_config config = plain();
	struct fx_name none = { 0 }, name;

	fx_remote_swap(remote, NULL, &none, &name, sizeof(name));
	fx_open(b, &config);
	if (name.len)
		memcpy(b->info->src_addr, name.bytes, name.len);
	b->ep = fx_endpoint(b, b->info);
	name = fx_name_of(b->ep);
	fx_remote_swap(remote, NULL, &name, &none, sizeof(name));
	b->peer_addr = fx_insert_name(b, none.bytes);
	fx_remote_exchange(remote, b, FX_LARGE);
	fx_remote_sync(remote, b);
	FAIL("the peer outlived its end");
}

static pid_t fork_peer(struct fx_remote *remote)
{
	int fds[2];
	pid_t child;

	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	child = fork();
	CHECK(child >= 0);
	*remote = (struct fx_remote){ fds[!child], child != 0 };
	close(fds[!!child]);
	if (!child)
		serve(remote);
	return child;
}

static void start_peer(const struct fx_remote *remote, struct fx_name *name)
{
	struct fx_name mine = fx_name_of(a->ep), theirs;

	fx_remote_swap(remote, NULL, name, &theirs, sizeof(theirs));
	fx_remote_swap(remote, NULL, &mine, &theirs, sizeof(theirs));
	if (name->len)
		CHECK(!memcmp(name->bytes, theirs.bytes, name->len));
	else
		a->peer_addr = fx_insert_name(a, theirs.bytes);
	*name = theirs;
	fx_remote_exchange(remote, a, FX_LARGE);
}

static void kill_peer(pid_t peer)
{
	/* The peer has no receive for these, so neither can complete. */
	fx_tsend(a, 0, FX_LARGE, 1, 1);
	fx_post_tsend(a, (struct fx_tagged){ .at = 1,
					     .len = 8,
					     .flags = FI_MATCH_COMPLETE });
	fx_expect_quiet(a);
	CHECK_OK(kill(peer, SIGKILL));
	CHECK_EQ(waitpid(peer, NULL, 0), peer);
	CHECK(fx_find(a, a->tx_cq, a->buf).err);
	CHECK(fx_find(a, a->tx_cq, a->buf + 1).err);
	fx_await_peers(a, 0);
}

static void peer_is_killed_and_restarts(void)
{
	const struct fx_config config = plain();
	struct fx_name name = { 0 };
	struct fx_remote remotes[2];
	pid_t peers[2];

	fx_need_braid();
	for (int i = 0; i < 2; i++)
		peers[i] = fork_peer(&remotes[i]);
	fx_open(a, &config);
	a->ep = fx_endpoint(a, a->info);
	fx_trecv(a, 2 * FX_LARGE, 8, 9);
	for (int i = 0; i < 2; i++) {
		start_peer(&remotes[i], &name);
		kill_peer(peers[i]);
		fx_send(a, 0, 8, 1);
		fx_expect(a, a->tx_cq, a->buf, FI_ECONNREFUSED);
	}
	/* A receive that is open to any sender outlives them all. */
	CHECK_OK(fi_cancel(&a->ep->fid, a->buf + 2 * FX_LARGE));
	fx_expect(a, a->rx_cq, a->buf + 2 * FX_LARGE, FI_ECANCELED);
	fx_expect_quiet(a);
	fx_close(a);
}

static void unused_addresses_fail_on_the_cq(void)
{
	union fx_sockaddr addr = fx_sockaddr("192.0.2.100", 4711);
	fi_addr_t to;

	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_undo("ip link set d0 arp off");
	fx_sh("ip link set d0 arp on");
	for (size_t i = 0; i < UNUSED_ADDRESSES; i++) {
		to = fx_insert_name(a, &addr);
		CHECK_OK(fi_send(a->ep, a->buf, 8, NULL, to, a->buf + 1 + i));
		addr.in.sin_addr.s_addr =
			htonl(ntohl(addr.in.sin_addr.s_addr) + 1);
	}
	fx_tsend(a, 0, FX_MEDIUM, 1, 1);
	fx_trecv(b, 0, FX_MEDIUM, 1);
	fx_find_rx(b, 0, FX_MEDIUM, 1);
	fx_find_tx(a, 0);
	for (size_t i = 0; i < UNUSED_ADDRESSES; i++)
		CHECK(fx_find(a, a->tx_cq, a->buf + 1 + i).err);
	fx_rdm_close(&pair);
}

static void await_qps(struct fx_side *side, long count)
{
	double since = 0;

	while (fx_count_qps() != count) {
		for (double start = 0; fx_linger(&start);)
			fx_progress(side);
		fx_idle(&since, "the number of QPs");
	}
}

static void qps_come_with_use(void)
{
	fx_need_braid();
	fx_rdm_open(&pair, plain());
	CHECK_EQ(fx_count_qps(), 0);
	fx_checked_exchange(a, FX_MEDIUM);
	fx_expect_quiet(a);
	CHECK_EQ(fx_count_qps(), 2);
	fx_checked_send(a, FX_MIB);
	await_qps(a, 2L * LANES);
	fx_close_ep(b);
	await_qps(a, 0);
	fx_rdm_close(&pair);
}

static void crossed_calls_leave_one_qp_each(void)
{
	static struct fx_side ranks[RANKS];

	fx_need_braid();
	fx_group_open(ranks, RANKS, (struct fx_config){ 0 });
	for (size_t me = 0; me < RANKS; me++)
		for (size_t other = 0; other < RANKS; other++) {
			ranks[me].peer_addr = other;
			if (other != me)
				fx_tsend(&ranks[me], 8 * other, 8, me, other);
		}
	for (size_t me = 0; me < RANKS; me++)
		for (size_t other = 0; other < RANKS; other++) {
			if (other == me)
				continue;
			fx_trecv(&ranks[me], FX_KIB, 8, other);
			fx_find_rx(&ranks[me], FX_KIB, 8, me);
			fx_find_tx(&ranks[me], 8 * other);
		}
	await_qps(ranks, (long)RANKS * (RANKS - 1));
	fx_group_close(ranks, RANKS);
}

static void suspend_connection(void)
{
	fx_post(a, &(struct fx_request){ .op = FX_READ,
					 .len = 8,
					 .peer_at = b->config.buf_size });
	if (fx_on_iwarp())
		CHECK(fx_find(a, a->tx_cq, a->buf).err);
	else
		fx_expect(a, a->tx_cq, a->buf, FI_EACCES);
}

/* An access error replaces lane 0, and a new endpoint the whole connection. */
static void reconnect(const struct fx_name *name, unsigned long times)
{
	bool resumes = !fx_on_iwarp();

	for (unsigned long i = 0; i < times; i++) {
		if (!b->ep)
			fx_reopen_as(b, name);
		fx_checked_exchange(i % 2 ? a : b, i % 25 ? 100 : FX_LARGE);
		if (i % 25 == 1 || i + 1 == times)
			fx_close_ep(b);
		else
			suspend_connection();
		fx_await_peers(a, b->ep && resumes);
		if (b->ep)
			fx_await_peers(b, resumes);
	}
	await_qps(a, 0);
}

static long count_descriptors(void)
{
	return fx_sh("ls /proc/%d/fd | wc -l", getpid());
}

static size_t heap_in_use(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void reconnections_leave_nothing(void)
{
	struct fx_name name;
	long descriptors;
	size_t heap;

	fx_need_braid();
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA });
	name = fx_name_of(b->ep);
	fx_close_ep(b);
	reconnect(&name, 3);
	descriptors = count_descriptors();
	heap = heap_in_use();

	reconnect(&name, fx_env_number("BRAID_ROUNDS", 10));
	CHECK_EQ(count_descriptors(), descriptors);
	CHECK(heap_in_use() < heap + HEAP_SLACK);
	fx_rdm_close(&pair);
}

static long pinned_kib(void)
{
	return fx_sh("awk '/^VmPin:/ { print $2 }' /proc/%d/status", getpid());
}

static void idle_endpoint_pins_little(void)
{
	const struct fx_config config = plain();
	long before;

	fx_need_braid();
	fx_open(a, &config);
	before = pinned_kib();
	CHECK(before);
	a->ep = fx_endpoint(a, a->info);
	CHECK(pinned_kib() - before <= 1024);
	fx_close(a);
}

static const struct fx_case cases[] = {
	FX_CASE(idle_endpoint_pins_little),
	FX_CASE(peer_is_killed_and_restarts),
	FX_CASE(unused_addresses_fail_on_the_cq),
	FX_CASE(qps_come_with_use),
	FX_CASE(crossed_calls_leave_one_qp_each),
	FX_CASE(reconnections_leave_nothing),
};

FX_MAIN(cases)
