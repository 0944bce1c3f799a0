/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Too few ports or descriptors, a peer in a debugger, and whom errors blame. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/rdm.h"
#include "../common/remote.h"

#define WORD sizeof(uint64_t)
#define RANKS 6
#define PORT_RANGE "/proc/sys/net/ipv4/ip_local_port_range"
#define MOST_DESCRIPTORS 12
/* Above the default of FI_BRAID_TIMEOUT. */
#define STOP_SECONDS 13

static struct fx_side sides[RANKS];
static struct fx_side *const a = &sides[0], *const b = &sides[1];

/* 7 listeners leave 9 ports to 15 connections. */
static void connections_share_ports(void)
{
	fx_undo("echo %ld %ld >" PORT_RANGE, fx_sh("cut -f 1 " PORT_RANGE),
		fx_sh("cut -f 2 " PORT_RANGE));
	fx_sh("echo 40000 40015 >" PORT_RANGE);
	fx_group_open(sides, RANKS, (struct fx_config){ 0 });
	for (size_t from = 0; from < RANKS; from++)
		for (size_t to = from + 1; to < RANKS; to++) {
			sides[from].peer_addr = to;
			fx_trecv(&sides[to], 0, WORD, 1);
			fx_tsend(&sides[from], WORD, WORD, 1, from);
			fx_find_tx(&sides[from], WORD);
			fx_find_rx(&sides[to], 0, WORD, from);
		}
	fx_group_close(sides, RANKS);
}

static void stopped_peer_is_waited_for(void)
{
	const struct fx_config config = fx_rdm((struct fx_config){ 0 });
	struct fx_remote remote;
	int status, fds[2];
	pid_t child;

	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	child = fork();
	CHECK(child >= 0);
	remote = (struct fx_remote){ fds[!child], child != 0 };
	fx_open(a, &config);
	fx_remote_join(&remote, a);
	if (child) {
		CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
		fx_send(a, 0, FX_MEDIUM, 1);
		sleep(STOP_SECONDS);
		CHECK_OK(kill(child, SIGCONT));
		fx_expect_tx(a, a->buf);
	} else {
		CHECK_OK(raise(SIGSTOP));
		fx_recv(a, 0, FX_MEDIUM);
		fx_received(a, 0, FX_MEDIUM, 1);
	}
	fx_remote_sync(&remote, a);
	fx_close(a);
	if (!child)
		_exit(0);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

static void leave_descriptors(rlim_t count)
{
	int fds[MOST_DESCRIPTORS + 1];
	struct rlimit limit;

	for (rlim_t i = 0; i <= count; i++)
		CHECK((fds[i] = open("/", O_PATH)) >= 0);
	for (rlim_t i = 0; i <= count; i++)
		close(fds[i]);
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = (rlim_t)fds[count];
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Opens a domain and an endpoint, with ever more descriptors, until it works.
 */
static void run_short(enum fi_ep_type type)
{
	struct fid_domain *domain = NULL;
	struct fid_ep *ep = NULL;
	struct rlimit ample;
	int failures = 0;

	fx_need_braid();
	fx_open(a, &(struct fx_config){ .type = type });
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &ample));
	for (rlim_t count = 0; !ep; count++) {
		int ret;

		CHECK(count <= MOST_DESCRIPTORS);
		leave_descriptors(count);
		ret = domain ? fi_endpoint(domain, a->info, &ep, NULL)
			     : fi_domain(a->fabric, a->info, &domain, NULL);
		CHECK_OK(setrlimit(RLIMIT_NOFILE, &ample));
		if (ret) {
			CHECK_EQ(ret, -FI_EMFILE);
			CHECK_TEXT(fx_log_take(), strerror(EMFILE));
			failures++;
		} else {
			count = (rlim_t)-1;
		}
	}
	CHECK(failures >= 2);
	CHECK_OK(fi_close(&ep->fid));
	CHECK_OK(fi_close(&domain->fid));
	fx_close(a);
}

static void descriptors_run_out_on_rdm(void)
{
	run_short(FI_EP_RDM);
}

static void descriptors_run_out_on_dgram(void)
{
	run_short(FI_EP_DGRAM);
}

static void refused_read_costs_no_other(void)
{
	struct fi_cq_err_entry entry;

	fx_need_braid();
	fx_group_open(sides, 2, (struct fx_config){ .caps = FI_RMA });
	fx_link(a, b);
	a->peer_addr = 1;
	fx_tsend(a, 0, FX_MEDIUM, 1, 1);
	fx_await_arrival(b, 1);
	fx_post(a, &(struct fx_request){ .op = FX_READ,
					 .at = FX_LARGE,
					 .len = WORD,
					 .peer_at = FX_MIB });
	entry = fx_expect(a, a->tx_cq, a->buf + FX_LARGE, FI_EACCES);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry), "no region");
	fx_trecv(b, 0, FX_MEDIUM, 1);
	fx_find_rx(b, 0, FX_MEDIUM, 1);
	fx_find_tx(a, 0);
	fx_group_close(sides, 2);
}

static const struct fx_case cases[] = {
	FX_CASE(connections_share_ports),
	FX_CASE(stopped_peer_is_waited_for),
	FX_CASE(descriptors_run_out_on_rdm),
	FX_CASE(descriptors_run_out_on_dgram),
	FX_CASE(refused_read_costs_no_other),
};

FX_MAIN(cases)
