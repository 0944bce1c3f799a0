/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Takes two sides from fi_getinfo() to their first transfers, once for every
 * call and allocation on the way, with that one failing.  Either all works or
 * an error is reported; nothing hangs, and nothing is left behind. BRAID_STRIDE
 * makes it every Nth call only.
 */
#include <dirent.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bed.h"

#define STRIPE_MIN (8 * FX_KIB)
#define LARGE FX_MEDIUM
#define ACCESS                                                                 \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |             \
	 FI_REMOTE_WRITE)

/* Leaves the step if the call fails.  The fx_ calls would fail the case. */
#define TRY(call)                                                              \
	do {                                                                   \
		if ((call) < 0)                                                \
			return -1;                                             \
	} while (0)

static struct fx_config config;
static size_t completed;
static unsigned int connected;

static int open_side(struct fx_side *side, const char *addr)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_DATA,
				 .wait_obj = FI_WAIT_FD };
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_FD };
	struct fi_info *hints = fx_hints(&config);
	int ret = fi_getinfo(FX_API, addr, "0", FI_SOURCE, hints, &side->info);

	fi_freeinfo(hints);
	TRY(ret);
	TRY(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	TRY(fi_eq_open(side->fabric, &eq, &side->eq, NULL));
	TRY(fi_domain(side->fabric, side->info, &side->domain, NULL));
	TRY(fi_cq_open(side->domain, &cq, &side->tx_cq, NULL));
	TRY(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 },
			 &side->tx_cntr, NULL));
	if (config.type != FI_EP_MSG)
		TRY(fi_av_open(side->domain, &(struct fi_av_attr){ 0 },
			       &side->av, NULL));
	if (config.shared)
		TRY(fi_srx_context(side->domain, side->info->rx_attr,
				   &side->srx, NULL));
	TRY(fi_mr_reg(side->domain, side->buf, LARGE, ACCESS, 0, 1, 0,
		      &side->mr, NULL));
	side->desc = config.no_desc ? NULL : fi_mr_desc(side->mr);
	side->peer->peer_buf = fx_rma_addr(side, side->buf);
	side->peer->peer_key = fi_mr_key(side->mr);
	return 0;
}

static int open_ep(struct fx_side *side, struct fi_info *info)
{
	TRY(fi_endpoint(side->domain, info, &side->ep, NULL));
	TRY(fi_ep_bind(side->ep, side->av ? &side->av->fid : &side->eq->fid,
		       0));
	TRY(fi_ep_bind(side->ep, &side->tx_cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_ep_bind(side->ep, &side->tx_cntr->fid, FI_SEND));
	if (side->srx)
		TRY(fi_ep_bind(side->ep, &side->srx->fid, 0));
	return fi_enable(side->ep);
}

static int answer(struct fi_info *request)
{
	int ret = open_ep(b, request);

	if (ret && !b->ep)
		fi_reject(b->pep, request->handle, NULL, 0);
	fi_freeinfo(request);
	return ret ? ret : fi_accept(b->ep, NULL, 0);
}

static int step(struct fx_side *side)
{
	struct fi_cq_data_entry completion;
	struct fi_eq_cm_entry entry;
	uint32_t type;
	ssize_t ret = fi_cq_read(side->tx_cq, &completion, 1);

	if (ret != -FI_EAGAIN) {
		TRY(ret);
		completed++;
	}
	ret = fi_eq_read(side->eq, &type, &entry, sizeof(entry), 0);
	if (ret == -FI_EAGAIN)
		return 0;
	TRY(ret);
	if (type == FI_CONNREQ)
		return answer(entry.info);
	connected++;
	return type == FI_CONNECTED ? 0 : -1;
}

static int step_both(double *since)
{
	static double dropped;

	TRY(step(a));
	TRY(step(b));
	if (*since == 0)
		dropped = 0;
	if (config.type == FI_EP_DGRAM && sim_failed_call() &&
	    !fx_linger(&dropped))
		return -1; /* a datagram may be lost with no word */
	fx_idle(since, "a success or an error");
	return 0;
}

static int connect_sides(void)
{
	union fx_sockaddr name;
	double since = 0;

	TRY(fi_passive_ep(b->fabric, b->info, &b->pep, NULL));
	TRY(fi_pep_bind(b->pep, &b->eq->fid, 0));
	TRY(fi_listen(b->pep));
	TRY(fi_getname(&b->pep->fid, &name, &(size_t){ sizeof(name) }));
	TRY(open_ep(a, a->info));
	TRY(fi_connect(a->ep, &name, NULL, 0));
	for (connected = 0; connected < 2;)
		TRY(step_both(&since));
	return 0;
}

/* By the socket address alone, so that a DGRAM endpoint has to ask. */
static int introduce_sides(void)
{
	union fx_sockaddr name;

	TRY(open_ep(a, a->info));
	TRY(open_ep(b, b->info));
	name = fx_sockaddr(SIM1_ADDR, bed_port(&b->ep->fid));
	return fi_av_insert(a->av, &name, 1, &a->peer_addr, 0, NULL) - 1;
}

static int post(struct fx_side *side, enum fx_op op, size_t len)
{
	struct fx_request request = {
		.op = op,
		.len = len,
		.flags = op == FX_WRITE ? FI_DELIVERY_COMPLETE : 0,
	};
	double since = 0;
	ssize_t ret;

	while ((ret = fx_try(side, &request)) == -FI_EAGAIN)
		TRY(step_both(&since));
	return (int)ret;
}

static int transfer(enum fx_op op, size_t len)
{
	struct fx_side *from = op == FX_READ ? b : a;
	static uint64_t seed;
	double since = 0;

	completed = 0;
	fx_fill(from->buf, len, ++seed);
	if (op == FX_SEND)
		TRY(post(b, FX_RECV, len));
	TRY(post(a, op, len));
	while (completed < (op == FX_SEND ? 2U : 1U))
		TRY(step_both(&since));
	CHECK_PAYLOAD(from->peer->buf, len, seed);
	return 0;
}

static int attempt(void)
{
	TRY(open_side(a, SIM0_ADDR));
	TRY(open_side(b, SIM1_ADDR));
	TRY(config.type == FI_EP_MSG ? connect_sides() : introduce_sides());
	TRY(transfer(FX_SEND, 8));
	if (config.type == FI_EP_DGRAM)
		return transfer(FX_SEND, 1000);
	TRY(transfer(FX_SEND, LARGE));
	TRY(transfer(FX_WRITE, LARGE));
	return transfer(FX_READ, LARGE);
}

static size_t count_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	size_t count = 0;

	CHECK(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

/* A side that fx_close() can close, however little of it gets opened. */
static void blank(struct fx_side *side, struct fx_side *peer)
{
	*side = (struct fx_side){ .config.buf_size = LARGE, .peer = peer };
	side->buf = mmap(NULL, LARGE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(side->buf != MAP_FAILED);
}

/* Returns whether there was an Nth call. */
static bool fail_one(const char *profile, long nth)
{
	const char *failed;
	int ret;

	CHECK_OK(ftruncate(STDERR_FILENO, 0));
	rewind(stderr);
	fprintf(stderr, "call %ld fails on %s\n", nth, profile);
	alarm(60);
	sim_reset(profile);
	sim_set_retry(20);
	blank(a, b);
	blank(b, a);
	sim_fail_call(nth);
	ret = attempt();
	failed = sim_failed_call();
	sim_fail_call(0);
	fprintf(stderr, "it was %s\n", failed ? failed : "never made");
	CHECK(failed || !ret);
	bed_close();
	return failed != NULL;
}

static void fail_each(const char *profile, struct fx_config wanted)
{
	long nth = 0, stride = (long)fx_env_number("BRAID_STRIDE", 1);
	size_t descriptors;

	bed_set("FI_BRAID_STRIPE_MIN", STRIPE_MIN);
	bed_set("FI_BRAID_TIMEOUT", 500);
	config = wanted;
	fail_one(profile, 0);
	descriptors = count_descriptors();
	while (fail_one(profile, nth += stride))
		CHECK_EQ(count_descriptors(), descriptors);
	CHECK(nth > 50);
	printf("%ld calls\n", nth - 1);
}

static void msg(void)
{
	fail_each("roce", (struct fx_config){ .type = FI_EP_MSG });
}

static void msg_shared_on_infiniband(void)
{
	fail_each("apm", (struct fx_config){ .type = FI_EP_MSG,
					     .shared = true,
					     .progress = FI_PROGRESS_AUTO });
}

static void msg_on_iwarp(void)
{
	fail_each("iwarp", (struct fx_config){ .type = FI_EP_MSG });
}

static void dgram(void)
{
	fail_each("roce", (struct fx_config){ .type = FI_EP_DGRAM });
}

static void rdm(void)
{
	fail_each("roce",
		  (struct fx_config){ .type = FI_EP_RDM, .caps = FI_RMA });
}

static void rdm_on_iwarp(void)
{
	fail_each("iwarp",
		  (struct fx_config){ .type = FI_EP_RDM, .caps = FI_RMA });
}

static void rdm_with_own_keys(void)
{
	fail_each("roce", (struct fx_config){ .type = FI_EP_RDM,
					      .caps = FI_RMA,
					      .no_desc = true,
					      .own_keys = true });
}

static const struct fx_case cases[] = {
	FX_CASE(msg),	       FX_CASE(msg_shared_on_infiniband),
	FX_CASE(msg_on_iwarp), FX_CASE(dgram),
	FX_CASE(rdm),	       FX_CASE(rdm_with_own_keys),
	FX_CASE(rdm_on_iwarp),
};

FX_MAIN(cases)
