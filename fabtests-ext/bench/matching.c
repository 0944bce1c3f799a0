/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A subject that matches under MPI's masks, behind a backlog of posted receives
 * or of unexpected messages.  Half of the backlog is a bystander's, and half is
 * the sender's own on another communicator.
 */
#include <rdma/fi_tagged.h>

#include "client.h"

#define WORD sizeof(uint64_t)

/* These fit the tag layouts of both MPIs. */
#define ANY_TAG 0x7fffffffULL
#define OTHER_COMMUNICATOR (1ULL << 40)

#define FIRST_BACKLOG_TAG 1000
#define QUEUE_SIZE (1 << 17)

static struct client_pair pair;
static struct fx_side bystander;
static struct cell backlog; /* the cell for which the pair was opened */
static struct count_plan plan;
static struct fi_context2 contexts[BATCH_WINDOW], *backlog_contexts;
static fi_addr_t source;
static uint64_t ignore;
static size_t due;

static void receive(size_t n)
{
	CHECK_OK(fi_trecv(pair.b.ep, plan.to + n * WORD, WORD, NULL, source, n,
			  ignore, &contexts[n]));
	due++;
}

static void receive_with(size_t n, uint64_t flags)
{
	const struct iovec iov = { plan.to + n * WORD, WORD };
	const struct fi_msg_tagged msg = { .msg_iov = &iov,
					   .iov_count = !(flags & FI_PEEK),
					   .addr = source,
					   .tag = n,
					   .ignore = ignore,
					   .context = &contexts[n] };

	CHECK_OK(fi_trecvmsg(pair.b.ep, &msg, flags | FI_COMPLETION));
	due++;
}

static void await_one(int error)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret;

	while ((ret = fi_cq_read(pair.b.rx_cq, &entry, 1)) == -FI_EAGAIN)
		count_settle();
	if (ret == -FI_EAVAIL)
		ret = fi_cq_readerr(pair.b.rx_cq, &entry, 0);
	CHECK_EQ(ret, 1);
	CHECK_EQ(entry.err, error);
	due--;
}

static void claim(size_t n)
{
	receive_with(n, FI_PEEK | FI_CLAIM);
	await_one(0);
	receive_with(n, FI_CLAIM);
	await_one(0);
}

static void miss(size_t n)
{
	receive_with(n, FI_PEEK);
	await_one(FI_ENOMSG);
}

static void cancel(size_t n)
{
	receive(n);
	CHECK_OK(fi_cancel(&pair.b.ep->fid, &contexts[n]));
	await_one(FI_ECANCELED);
}

static const struct form {
	const char *name;
	enum count_effect effect;
	void (*match)(size_t n);
	bool any_source;
	uint64_t ignore;
} forms[] = {
	{ "directed", COUNT_MESSAGE, receive, false, 0 },
	{ "any-source", COUNT_MESSAGE, receive, true, 0 },
	{ "any-tag", COUNT_MESSAGE, receive, false, ANY_TAG },
	{ "claim", COUNT_MESSAGE, claim, false, 0 },
	{ "miss", COUNT_NOTHING, miss, false, 0 },
	{ "cancel", COUNT_NOTHING, cancel, false, 0 },
}, *form;

static size_t reap(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[BATCH_WINDOW];
	ssize_t ret = fi_cq_read(cq, entries, BATCH_WINDOW);

	if (ret < 0 && ret != -FI_EAGAIN)
		client_fail(cq, ret);
	return ret < 0 ? 0 : ret;
}

static void drive_all(void)
{
	batch_settle();
	CHECK_EQ(reap(pair.b.rx_cq), 0);
	CHECK_EQ(reap(pair.a.tx_cq), 0);
	CHECK_EQ(reap(bystander.tx_cq), 0);
}

static void send_early(struct fx_side *side, uint64_t tag)
{
	double since = 0;
	ssize_t ret;

	while ((ret = fi_tinject(side->ep, &tag, WORD, side->peer_addr, tag))) {
		CHECK_EQ(ret, -FI_EAGAIN);
		fx_idle(&since, "room for the backlog");
		drive_all();
	}
}

/* Messages keep their order, so all have arrived once a further one has. */
static void await_arrival(struct fx_side *side, fi_addr_t addr)
{
	double since = 0;

	send_early(side, 0);
	CHECK_OK(fi_trecv(pair.b.ep, plan.to, WORD, NULL, addr, 0,
			  pair.client->ignore, contexts));
	while (!reap(pair.b.rx_cq)) {
		fx_idle(&since, "the backlog to arrive");
		reap(pair.a.tx_cq);
		reap(bystander.tx_cq);
	}
}

static void fill_backlog(fi_addr_t bystander_addr)
{
	static uint64_t unused;

	for (size_t i = 0; i < backlog.number; i++) {
		bool own = i % 2;
		uint64_t tag =
			(own ? OTHER_COMMUNICATOR : 0) + FIRST_BACKLOG_TAG + i;

		if (backlog.unexpected)
			send_early(own ? &pair.a : &bystander, tag);
		else
			CHECK_OK(fi_trecv(
				pair.b.ep, &unused, WORD, NULL,
				own ? pair.b.peer_addr : bystander_addr, tag,
				pair.client->ignore, &backlog_contexts[i]));
	}
	await_arrival(&bystander, bystander_addr);
	await_arrival(&pair.a, pair.b.peer_addr);
}

/* A long backlog is slow to build, so cells in a row share theirs. */
static void use_backlog(const struct cell *cell)
{
	if (!strcmp(cell->client, backlog.client) &&
	    cell->safe == backlog.safe && cell->number == backlog.number &&
	    cell->unexpected == backlog.unexpected)
		return;
	if (backlog.name) {
		client_leave(&bystander);
		client_close(&pair);
		free(backlog_contexts);
	}
	backlog = *cell;
	backlog_contexts = calloc(cell->number, sizeof(*backlog_contexts));
	CHECK(backlog_contexts);
	if (cell->unexpected && cell->number > FIRST_BACKLOG_TAG)
		batch_suspend();
	CHECK(client_open(&pair, cell, &plan, QUEUE_SIZE));
	fill_backlog(client_join(&pair, cell, &bystander));
}

const char *count_open(const struct cell *cell, struct count_plan *new)
{
	for (form = forms; strcmp(form->name, cell->form) != 0;)
		if (++form == forms + FX_COUNT(forms))
			FAIL("there is no form %s", cell->form);
	/* A single window keeps a linear search from taking minutes. */
	plan = (struct count_plan){ .effect = form->effect,
				    .size = WORD,
				    .windows = 1 };
	count_allocate(&plan);
	*new = plan;
	use_backlog(cell);
	source = form->any_source ? FI_ADDR_UNSPEC : pair.b.peer_addr;
	ignore = pair.client->ignore | form->ignore;
	return NULL;
}

static void send_window(void)
{
	ssize_t ret;

	for (size_t n = 0; n < BATCH_WINDOW; n++) {
		while ((ret = fi_tinject(pair.a.ep, plan.from + n * WORD, WORD,
					 pair.a.peer_addr, n))) {
			CHECK_EQ(ret, -FI_EAGAIN);
			count_make_room();
		}
	}
}

void count_post(void)
{
	bool sends = plan.effect == COUNT_MESSAGE;

	if (sends && backlog.unexpected) {
		send_window();
		count_settle();
		count_poll(COUNT_TARGET);
	}
	for (size_t n = 0; n < BATCH_WINDOW; n++)
		form->match(n);
	if (sends && !backlog.unexpected)
		send_window();
}

void count_poll(enum count_side side)
{
	if (side == COUNT_TARGET)
		due -= reap(pair.b.rx_cq);
	else
		CHECK_EQ(reap(pair.a.tx_cq), 0);
}

bool count_pending(void)
{
	return due;
}

/* count.c compares the payloads, which shows that each message met its match.
 */
void count_verify(void)
{
}

void count_close(void)
{
}
