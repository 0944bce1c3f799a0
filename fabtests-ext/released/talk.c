/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The provider in $FI_PROVIDER_PATH talks to the released one, in the directory
 * $BRAID_RELEASED.  Each has a process, and both run the same steps: once as
 * the caller and once as the listener, and every transfer in both directions.
 */
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/rdm.h"
#include "steps.h"

#define MODULE "libbraid-fi.so"
#define EVENT_MILLISECONDS 20000

static struct fid_ep *sep;

static struct fi_info *read_event(uint32_t expected)
{
	struct fi_eq_cm_entry entry;
	uint32_t type;

	CHECK_EQ(fi_eq_sread(side->eq, &type, &entry, sizeof(entry),
			     EVENT_MILLISECONDS, 0),
		 sizeof(entry));
	CHECK_EQ(type, expected);
	return entry.info;
}

/*
 * Connects with no CQ read.  The release's listener would send at its first
 * one, and siw fails a caller that gets data together with the acceptance.
 */
static void join_unpolled(const struct fx_remote *other, struct fx_side *unused)
{
	const char *addr = side->config.addr;
	uint64_t theirs[3],
		mine[3] = { fx_rma_addr(side, side->buf), fi_mr_key(side->mr) };

	if (!other->first)
		mine[2] = fx_listen(side, addr);
	fx_remote_swap(other, NULL, mine, theirs, sizeof(mine));
	side->peer_buf = theirs[0];
	side->peer_key = theirs[1];
	if (other->first) {
		fx_dial(side, addr, theirs[2]);
	} else {
		fx_adopt(side, read_event(FI_CONNREQ));
		CHECK_OK(fi_accept(side->ep, NULL, 0));
	}
	read_event(FI_CONNECTED);
	fx_remote_sync(other, NULL);
}

/* The release reaches receive context 0, and hears from transmit context 1. */
static void join_scalable(const struct fx_remote *other, struct fx_side *unused)
{
	if (side->info->domain_attr->max_ep_tx_ctx > 1) {
		side->info->ep_attr->tx_ctx_cnt = 2;
		CHECK_OK(fi_scalable_ep(side->domain, side->info, &sep, NULL));
		CHECK_OK(fi_scalable_ep_bind(sep, &side->av->fid, 0));
		CHECK_OK(fi_tx_context(sep, 1, NULL, &side->ep, NULL));
		CHECK_OK(fi_rx_context(sep, 0, NULL, &side->srx, NULL));
		CHECK_OK(fi_ep_bind(side->ep, &side->tx_cq->fid, FI_TRANSMIT));
		CHECK_OK(fi_ep_bind(side->srx, &side->rx_cq->fid, FI_RECV));
		CHECK_OK(fi_enable(side->ep));
		CHECK_OK(fi_enable(side->srx));
	}
	fx_remote_join(other, side);
}

static void close_scalable(void)
{
	fx_close_ep(side);
	CHECK_OK(fi_close(&side->srx->fid));
	CHECK_OK(fi_close(&sep->fid));
	side->srx = sep = NULL;
}

static void find_module(const char *variable, char *path)
{
	char name[PATH_MAX];

	snprintf(name, sizeof(name), "%s/" MODULE, fx_env(variable));
	if (!realpath(name, path))
		FAIL("there is no %s", name);
}

/* libfabric silently takes whichever braid it finds. */
static void check_loaded(const char *module)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 128];
	bool found = false;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strstr(line, "/" MODULE))
			continue;
		if (strcmp(strchr(line, '/'), module) != 0)
			FAIL("loaded %s, not %s", strchr(line, '/'), module);
		found = true;
	}
	fclose(maps);
	CHECK(found);
}

/* Forks the released end, before libfabric has loaded any provider. */
static pid_t split(char *module)
{
	char released[PATH_MAX];
	int fds[2];
	pid_t child;

	fx_need_braid();
	find_module("BRAID_RELEASED", released);
	find_module("FI_PROVIDER_PATH", module);
	CHECK(strcmp(module, released) != 0);
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	child = fork();
	CHECK(child >= 0);
	remote.fd = fds[!child];
	close(fds[!!child]);
	if (!child) {
		CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
		CHECK_OK(setenv("FI_PROVIDER_PATH", fx_env("BRAID_RELEASED"),
				1));
		memcpy(module, released, PATH_MAX);
	}
	return child;
}

static void talk(struct fx_config config, void (*steps)(void),
		 void (*join)(const struct fx_remote *, struct fx_side *))
{
	char module[PATH_MAX];
	const pid_t child = split(module);
	int status;

	is_this_build = child != 0;
	config.gpu &= is_this_build;
	config.lanes = config.type == FI_EP_DGRAM ? 0 : 2;
	for (int round = 0; round < 2; round++) {
		remote.first = round == !child;
		fx_open(side, &config);
		check_loaded(module);
		join(&remote, side);
		/* On RDM, the end that transmits first is the caller. */
		for (int turn = 0; turn < 2; turn++) {
			active = turn != remote.first;
			if (active)
				fprintf(stderr, "%s transmits, as the %s\n",
					child ? "this build" : "the release",
					turn ? "listener" : "caller");
			steps();
			meet();
		}
		CHECK_EQ(sep != NULL, child && join == join_scalable);
		if (sep)
			close_scalable();
		fx_close(side);
	}
	if (!child)
		exit(EXIT_SUCCESS);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

static void talk_rdm(struct fx_config config, void (*steps)(void))
{
	config.no_desc = true;
	talk(fx_rdm(config), steps, fx_remote_join);
}

static void msg(void)
{
	talk((struct fx_config){ .caps = FI_ATOMIC }, msg_steps,
	     fx_remote_join);
}

static void msg_refusal(void)
{
	talk((struct fx_config){ 0 }, refusal_steps, fx_remote_join);
}

static void dgram(void)
{
	talk((struct fx_config){ .type = FI_EP_DGRAM }, dgram_steps,
	     fx_remote_join);
}

static void rdm_messages(void)
{
	talk_rdm((struct fx_config){ 0 }, rdm_message_steps);
}

static void rdm_device_keys(void)
{
	talk_rdm((struct fx_config){ .caps = FI_RMA | FI_ATOMIC },
		 rdm_rma_steps);
}

static void rdm_own_keys(void)
{
	talk_rdm((struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
				     .own_keys = true },
		 rdm_rma_steps);
}

static void rdm_pause(void)
{
	CHECK_OK(setenv("FI_BRAID_UNEXPECTED_SIZE", UNEXPECTED_SIZE, 1));
	talk_rdm((struct fx_config){ 0 }, pause_steps);
}

static void rdm_flood(void)
{
	CHECK_OK(setenv("FI_BRAID_UNEXPECTED_SIZE", "128K", 1));
	talk_rdm((struct fx_config){ 0 }, flood_steps);
}

static void rdm_cancel(void)
{
	talk_rdm((struct fx_config){ 0 }, cancel_steps);
}

/* Only this build's buffer is device memory. */
static void gpu_rdm(void)
{
	CHECK_OK(setenv("FI_BRAID_HMEM", "1", 1));
	talk_rdm((struct fx_config){ .gpu = true }, rdm_message_steps);
}

static void gpu_rma(void)
{
	CHECK_OK(setenv("FI_BRAID_HMEM", "1", 1));
	talk_rdm((struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
				     .own_keys = true,
				     .gpu = true },
		 rdm_rma_steps);
}

static void gpu_msg(void)
{
	CHECK_OK(setenv("FI_BRAID_HMEM", "1", 1));
	talk((struct fx_config){ .caps = FI_ATOMIC, .gpu = true },
	     gpu_msg_steps, fx_remote_join);
}

static void rdm_scalable(void)
{
	talk(fx_rdm((struct fx_config){ .no_desc = true }), context_steps,
	     join_scalable);
}

static void iwarp(void)
{
	talk((struct fx_config){ 0 }, iwarp_steps, join_unpolled);
}

static const struct fx_case cases[] = {
	FX_CASE(msg),	       FX_CASE(dgram),
	FX_CASE(rdm_messages), FX_CASE(rdm_device_keys),
	FX_CASE(rdm_own_keys), FX_CASE(rdm_pause),
	FX_CASE(iwarp),	       FX_CASE(msg_refusal),
	FX_CASE(rdm_flood),    FX_CASE(rdm_cancel),
	FX_CASE(gpu_rdm),      FX_CASE(gpu_rma),
	FX_CASE(gpu_msg),      FX_CASE(rdm_scalable),
};

FX_MAIN(cases)
