/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Puts, gets and atomics complete while their target is stopped, under the
 * hints of Open MPI's btl/ofi, MPICH and Sandia OpenSHMEM.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/remote.h"
#include "amo.h"

#define WORD sizeof(uint64_t)
#define WORDS_SIZE (8 * WORD)
#define REGION_SIZE (WORDS_SIZE + FX_LARGE)
#define WAIT_MILLISECONDS 20000
/* More than the target has receives for. */
#define FLOOD 1500

struct client {
	uint32_t api;
	uint64_t caps, mode, order, tx_flags;
	int mr_mode;
	enum fi_progress progress;
	bool counts; /* with a counter, and with selective completion */
};

static const struct client btl = {
	.api = FX_API,
	.caps = FI_RMA | FI_ATOMIC,
	.mode = FI_CONTEXT | FI_CONTEXT2,
	.tx_flags = FI_DELIVERY_COMPLETE,
	.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
	.progress = FI_PROGRESS_MANUAL,
};

static const struct client mpich = {
	.api = FX_API,
	.caps = FI_MSG | FI_MULTI_RECV | FI_TAGGED | FI_DIRECTED_RECV | FI_RMA |
		FI_ATOMIC,
	.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA,
	.order = FI_ORDER_SAS | AMO_ORDERS,
	.tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE,
	.progress = FI_PROGRESS_MANUAL,
	.counts = true,
};

static const struct client sos = {
	.api = FI_VERSION(1, 5),
	.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
	.tx_flags = FI_DELIVERY_COMPLETE,
	.mr_mode = FI_MR_RMA_EVENT,
	.progress = FI_PROGRESS_AUTO,
	.counts = true,
};

/* What the initiator has done to the region, for the target to check. */
struct outcome {
	char words[WORDS_SIZE];
	size_t bulk_len; /* of the pattern that follows the words */
	uint64_t changes;
};

static const struct client *client;
static struct fx_side self, *const side = &self;
static struct fid_cntr *arrivals;
static char *region; /* default: the side's buffer */
static struct outcome model;
static uint64_t issued;

static struct fi_info *query(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	CHECK(hints);
	hints->caps = client->caps;
	hints->mode = client->mode;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = client->tx_flags;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = client->order;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = client->progress;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = client->mr_mode;
	CHECK_OK(fi_getinfo(client->api, side->config.addr, NULL, FI_SOURCE,
			    hints, &info));
	fi_freeinfo(hints);
	return info;
}

static struct fid_cntr *new_counter(void)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(side->domain, &attr, &cntr, NULL));
	return cntr;
}

static void expose(void)
{
	bool enables = side->info->domain_attr->mr_mode & FI_MR_RMA_EVENT;

	if (!region)
		region = side->buf;
	CHECK_OK(fi_mr_reg(side->domain, region, REGION_SIZE,
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1,
			   enables ? FI_RMA_EVENT : 0, &side->mr, NULL));
	if (client->caps & FI_RMA_EVENT) {
		arrivals = new_counter();
		CHECK_OK(fi_mr_bind(side->mr, &arrivals->fid, FI_REMOTE_WRITE));
	}
	if (enables)
		CHECK_OK(fi_mr_enable(side->mr));
}

static void open_side(void)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT };

	side->config = (struct fx_config){ .addr = fx_env("BRAID_ADDR"),
					   .type = FI_EP_RDM,
					   .buf_size = REGION_SIZE,
					   .selective = client->counts,
					   .counters = client->counts };
	side->info = query();
	CHECK_OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	CHECK_OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
	CHECK_OK(fi_av_open(side->domain, &(struct fi_av_attr){ 0 }, &side->av,
			    NULL));
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->tx_cq, NULL));
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->rx_cq, NULL));
	if (client->counts) {
		side->tx_cntr = new_counter();
		side->rx_cntr = new_counter();
	}
	side->buf = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(side->buf != MAP_FAILED);
	expose();
}

static void close_side(void)
{
	fx_close_ep(side);
	CHECK_OK(fi_close(&side->mr->fid));
	side->mr = NULL;
	if (arrivals)
		CHECK_OK(fi_close(&arrivals->fid));
	fx_close(side);
}

/* Waits as the client does.  An injected operation has no context. */
static void complete(const void *context)
{
	if (client->counts) {
		CHECK_OK(fi_cntr_wait(side->tx_cntr, ++issued,
				      WAIT_MILLISECONDS));
		CHECK_EQ(fi_cntr_read(side->tx_cntr), issued);
	}
	if (context && (!client->counts || client->tx_flags & FI_COMPLETION))
		fx_expect_tx(side, context);
}

static void put(size_t len)
{
	struct fi_context2 context;

	fx_fill(side->buf, len, len);
	FX_POST(side, fi_write(side->ep, side->buf, len, NULL, side->peer_addr,
			       side->peer_buf + WORDS_SIZE, side->peer_key,
			       &context));
	complete(&context);
	model.bulk_len = len;
	model.changes++;
}

static void get(size_t at, size_t len)
{
	struct fi_context2 context;

	memset(side->buf, 0x5a, len);
	FX_POST(side, fi_read(side->ep, side->buf, len, NULL, side->peer_addr,
			      side->peer_buf + at, side->peer_key, &context));
	complete(&context);
}

static void inject(uint64_t value)
{
	FX_POST(side, fi_inject_write(side->ep, &value, WORD, side->peer_addr,
				      side->peer_buf, side->peer_key));
	memcpy(model.words, &value, WORD);
	model.changes++;
}

static void puts_and_gets(void)
{
	static const size_t lens[] = { 1, WORD, 5000, FX_MEDIUM, FX_LARGE };

	for (size_t i = 0; i < FX_COUNT(lens); i++) {
		put(lens[i]);
		get(WORDS_SIZE, lens[i]);
		CHECK_PAYLOAD(side->buf, lens[i], lens[i]);
	}
	if (client->counts) {
		inject(0x1122334455667788);
		complete(NULL);
	}
}

static void act(struct amo amo)
{
	const uint64_t before = amo_load(amo.type, model.words + amo.at);

	amo_post(side, &amo);
	complete(amo.form == AMO_INJECT ? NULL : &amo);
	if (amo.form == AMO_FETCH && amo_load(amo.type, &amo.results) != before)
		FAIL("operation %d on type %d at %zu fetched a wrong value",
		     amo.op, amo.type, amo.at);
	amo_apply(&amo, model.words);
	model.changes += amo.op != FI_ATOMIC_READ;
}

static void act_on_integer(enum fi_datatype type, size_t at)
{
	static const enum fi_op ops[] = { FI_ATOMIC_WRITE, FI_SUM,  FI_BAND,
					  FI_BOR,	   FI_BXOR, FI_MIN,
					  FI_MAX };
	struct amo amo = { .type = type, .at = at };
	uint64_t seed = at;

	for (size_t i = 0; i < FX_COUNT(ops); i++) {
		amo.op = ops[i];
		amo.operand = fx_random(&seed);
		amo.form = AMO_PLAIN;
		act(amo);
		amo.operand = fx_random(&seed);
		amo.form = AMO_FETCH;
		act(amo);
	}
	/* The first comparison succeeds, and so the second fails. */
	amo.op = FI_CSWAP;
	amo.compare = amo_load(type, model.words + at);
	for (int i = 0; i < 2; i++) {
		amo.operand = fx_random(&seed);
		act(amo);
	}
	amo.op = FI_MSWAP;
	act(amo);
	amo.op = FI_ATOMIC_READ;
	act(amo);
	/* This sum overflows, which a neighbour must not notice. */
	amo.op = FI_SUM;
	amo.operand = UINT64_MAX;
	amo.form = client->counts ? AMO_INJECT : AMO_PLAIN;
	act(amo);
}

static void wide_calls(void)
{
	puts_and_gets();
	act_on_integer(FI_UINT64, WORD);
	for (uint64_t i = 1; i <= 2; i++)
		act((struct amo){ .type = FI_DOUBLE,
				  .op = FI_SUM,
				  .at = 2 * WORD,
				  .operand = i });
}

static void narrow_calls(void)
{
	act_on_integer(FI_UINT32, WORD + sizeof(uint32_t));
	act_on_integer(FI_UINT32, WORD);
	act_on_integer(FI_UINT64, 2 * WORD);
}

static void flood(void)
{
	for (uint64_t i = 0; i < FLOOD; i++)
		inject(7);
	for (uint64_t i = 0; i < FLOOD; i++)
		amo_post(side, &(struct amo){ .form = AMO_INJECT,
					      .type = FI_UINT64,
					      .op = FI_SUM,
					      .at = WORD,
					      .operand = 1 });
	amo_store(FI_UINT64, model.words + WORD, FLOOD);
	model.changes += FLOOD;
	issued += 2 * FLOOD - 1;
	complete(NULL);
}

static void be_target(const struct fx_remote *remote)
{
	struct outcome want;
	double since = 0;

	fx_remote_swap(remote, side, &model, &want, sizeof(want));
	CHECK(!memcmp(region, want.words, WORDS_SIZE));
	CHECK_PAYLOAD(region + WORDS_SIZE, want.bulk_len, want.bulk_len);
	CHECK_ZERO(region + WORDS_SIZE + want.bulk_len,
		   FX_LARGE - want.bulk_len);
	if (!arrivals)
		return;
	while (fi_cntr_read(arrivals) < want.changes)
		fx_idle(&since, "the region's counter");
	for (since = 0; fx_linger(&since);)
		CHECK_EQ(fi_cntr_read(arrivals), want.changes);
}

static void be_initiator(const struct fx_remote *remote, pid_t target,
			 void (*calls)(void))
{
	struct outcome unused;
	int status;

	put(1);
	CHECK_OK(kill(target, SIGSTOP));
	CHECK_EQ(waitpid(target, &status, WUNTRACED), target);
	CHECK(WIFSTOPPED(status));
	calls();
	get(0, WORDS_SIZE);
	CHECK(!memcmp(side->buf, model.words, WORDS_SIZE));
	CHECK_OK(kill(target, SIGCONT));
	fx_remote_swap(remote, side, &model, &unused, sizeof(model));
}

static void run(const struct client *chosen, void (*calls)(void))
{
	struct fx_remote remote;
	int status, fds[2];
	pid_t target;

	fx_need_braid();
	client = chosen;
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	target = fork();
	CHECK(target >= 0);
	/* A failed case must not leave a stopped process behind. */
	if (!target)
		CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	remote = (struct fx_remote){ fds[!target], target != 0 };
	close(fds[!!target]);
	open_side();
	fx_remote_join(&remote, side);
	if (target)
		be_initiator(&remote, target, calls);
	else
		be_target(&remote);
	fx_remote_sync(&remote, side);
	close_side();
	if (!target)
		_exit(0);
	CHECK_EQ(waitpid(target, &status, 0), target);
	CHECK_EQ(status, 0);
}

#define BOTH_SIZES(hints)                                                      \
	static void hints##_64(void)                                           \
	{                                                                      \
		run(&(hints), wide_calls);                                     \
	}                                                                      \
	static void hints##_32(void)                                           \
	{                                                                      \
		CHECK_OK(setenv("FI_BRAID_DEVICE_ATOMICS", "32", 1));          \
		run(&(hints), narrow_calls);                                   \
	}

BOTH_SIZES(btl)
BOTH_SIZES(mpich)
BOTH_SIZES(sos)

/* The array has a value, so that it lies in pages of the program's file. */
static void sos_static_data(void)
{
	static uint64_t data[REGION_SIZE / WORD + 1] = { 1 };

	data[0] = 0;
	region = (char *)data;
	run(&sos, wide_calls);
}

static void sos_flood(void)
{
	run(&sos, flood);
}

static const struct fx_case cases[] = {
	FX_CASE(btl_64),	  FX_CASE(btl_32),    FX_CASE(mpich_64),
	FX_CASE(mpich_32),	  FX_CASE(sos_64),    FX_CASE(sos_32),
	FX_CASE(sos_static_data), FX_CASE(sos_flood),
};

FX_MAIN(cases)
