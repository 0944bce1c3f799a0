/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The memory that an RDM endpoint needs for each idle peer, each message whose
 * payload it holds back, and each address that it never uses; or, with
 * FI_BRAID_MAX_CONNECTIONS, for each parked peer.  The peers are endpoints of a
 * second process. Prints lines of "unit,case,value".
 */
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/rdm.h"
#include "../common/remote.h"

#define FEW_PEERS 50
#define MANY_PEERS 500
#define HELD 20000
#define ADDRESSES 100000

struct usage {
	double own; /* heap in use, and every other private mapping */
	double queues; /* shared mappings: the device's queues */
};

static struct fx_remote remote;
static struct fx_side side;

static double status_bytes(const char *field)
{
	return (double)FX_KIB *
	       (double)fx_sh("awk '/^%s:/ { print $2 }' /proc/%d/status", field,
			     getpid());
}

static struct usage usage_now(void)
{
	double data = status_bytes("VmData");

	return (struct usage){ data - (double)mallinfo2().fordblks,
			       status_bytes("VmSize") - data };
}

static bool parks(void)
{
	return getenv("FI_BRAID_MAX_CONNECTIONS") != NULL;
}

/* The second batch comes when the receiver holds all payloads back. */
static void send_unmatched(const struct fx_name *to)
{
	side.peer_addr = fx_insert_name(&side, to->bytes);
	fx_remote_sync(&remote, &side);
	for (int batch = 0; batch < 2; batch++) {
		for (size_t i = 0; i < HELD; i++)
			FX_POST(&side, fi_tsend(side.ep, side.buf, FX_KIB, NULL,
						side.peer_addr, 1, NULL));
		fx_remote_sync(&remote, &side);
		fx_remote_sync(&remote, &side);
	}
}

static _Noreturn void be_the_peers(void)
{
	const struct fx_config config = fx_rdm((struct fx_config){
		.queue_size = 1,
		.progress = parks() ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL });
	struct fx_name mine, theirs;

	for (size_t i = 0; i < MANY_PEERS; i++) {
		/* One domain's hardware CQ has room for only so many. */
		if (i % FEW_PEERS == 0)
			fx_open(&side, &config);
		side.ep = fx_endpoint(&side, side.info);
		mine = fx_name_of(side.ep);
		fx_recv(&side, 0, 8);
		fx_remote_swap(&remote, &side, &mine, &theirs, sizeof(mine));
		fx_received(&side, 0, 8, i);
	}
	if (!parks())
		send_unmatched(&theirs);
	fx_remote_sync(&remote, &side);
	_exit(EXIT_SUCCESS);
}

static double settled_heap(void)
{
	for (double since = 0; fx_linger(&since);)
		fx_progress(&side);
	return (double)(mallinfo2().uordblks + mallinfo2().hblkhd);
}

/* The first peer also pays for what all of them share, and is left out. */
static void measure_peers(void)
{
	struct fx_name mine = fx_name_of(side.ep), theirs;
	struct usage first = { 0 }, now;

	for (size_t peers = 1; peers <= MANY_PEERS; peers++) {
		fx_remote_swap(&remote, &side, &mine, &theirs, sizeof(mine));
		side.peer_addr = fx_insert_name(&side, theirs.bytes);
		fx_send(&side, 0, 8, peers - 1);
		fx_expect_tx(&side, side.buf);
		if (peers == 1)
			first = usage_now();
		if (peers != FEW_PEERS && peers != MANY_PEERS)
			continue;
		CHECK_EQ(fx_ep_info(side.ep).peers, peers);
		now = usage_now();
		printf("bytes,idle peer of %zu,%f\n", peers,
		       (now.own - first.own) / (double)(peers - 1));
		printf("bytes,device queues for a peer of %zu,%f\n", peers,
		       (now.queues - first.queues) / (double)(peers - 1));
	}
}

/* Its address is in the figure too. */
static void measure_parked(void)
{
	struct fx_name mine = fx_name_of(side.ep), theirs;
	double first = 0;

	for (size_t peers = 1; peers <= MANY_PEERS; peers++) {
		fx_remote_swap(&remote, &side, &mine, &theirs, sizeof(mine));
		side.peer_addr = fx_insert_name(&side, theirs.bytes);
		fx_send(&side, 0, 8, peers - 1);
		fx_expect_tx(&side, side.buf);
		if (peers == FEW_PEERS)
			first = settled_heap();
	}
	printf("bytes,parked peer of %d,%f\n", MANY_PEERS,
	       (settled_heap() - first) / (MANY_PEERS - FEW_PEERS));
}

static void measure_held(void)
{
	double heap[2];

	fx_remote_sync(&remote, &side);
	for (int batch = 0; batch < 2; batch++) {
		fx_remote_sync(&remote, &side);
		heap[batch] = settled_heap();
		fx_remote_sync(&remote, &side);
	}
	printf("bytes,held message of %d,%f\n", HELD,
	       (heap[1] - heap[0]) / HELD);
}

/* Nothing is ever sent to these. */
static void measure_addresses(void)
{
	union fx_sockaddr addr = fx_sockaddr("2001:db8:ffff::", 4711);
	double before = usage_now().own;

	if (side.info->addr_format != FI_SOCKADDR_IN6)
		addr = fx_sockaddr("203.0.113.0", 4711);
	for (uint32_t i = 0; i < ADDRESSES; i++) {
		uint8_t *host = addr.sa.sa_family == AF_INET
					? (uint8_t *)&addr.in.sin_addr + 3
					: &addr.in6.sin6_addr.s6_addr[15];

		*host = 1 + i % 250;
		addr.in.sin_port = htons(1024 + i / 250);
		fx_insert_name(&side, &addr);
	}
	printf("bytes,unused address of %d,%f\n", ADDRESSES,
	       (usage_now().own - before) / ADDRESSES);
}

int main(int argc, char **argv)
{
	const struct fx_config config = fx_rdm((struct fx_config){ 0 });
	int fds[2], status;
	pid_t child;

	if (argc != 1) {
		fprintf(stderr, "usage: %s\nscripts/bench runs this.\n",
			argv[0]);
		return 2;
	}
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	child = fork();
	CHECK(child >= 0);
	remote = (struct fx_remote){ fds[!child], child != 0 };
	close(fds[!!child]);
	if (!child)
		be_the_peers();

	fx_open(&side, &config);
	side.ep = fx_endpoint(&side, side.info);
	if (parks()) {
		measure_parked();
	} else {
		measure_peers();
		measure_held();
		measure_addresses();
	}
	fx_remote_sync(&remote, &side);
	fx_close(&side);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
	return 0;
}
