/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The instruction benchmark's subject for any libfabric provider. */
#include "forms.h"

/* This holds all of a cell's messages, so it is never released. */
#define LANDING_SIZE (8 * FX_MIB)

/* A window's completions on one CQ, kept to be checked outside the count. */
struct harvest {
	struct fid_cq *cq;
	size_t due, taken;
	struct fi_context2 contexts[BATCH_WINDOW];
	struct fi_cq_tagged_entry entries[BATCH_WINDOW + CLIENT_MOST_ENTRIES];
};

static struct client_pair pair;
static const struct form *form;
static form_loop *transmit;
static struct form_args tx_args, rx_args;
static struct harvest harvests[2];
static struct harvest *const sent = &harvests[COUNT_INITIATOR];
static struct harvest *const received = &harvests[COUNT_TARGET];
static size_t entry_size, cq_entries;
static bool unexpected;

/* The counter is set if it, and not the CQ, tells of the initiator's calls. */
static struct fid_cntr *counter;
static uint64_t issued, counted;

/* This one is set if the target counts those calls too. */
static struct fid_cntr *arrivals;
static uint64_t arrived;

static size_t size_of_entry(enum fi_cq_format format)
{
	if (format == FI_CQ_FORMAT_CONTEXT)
		return sizeof(struct fi_cq_entry);
	if (format == FI_CQ_FORMAT_DATA)
		return sizeof(struct fi_cq_data_entry);
	return sizeof(struct fi_cq_tagged_entry);
}

static struct form_args args_of(const struct fx_side *side,
				const struct count_plan *plan,
				struct harvest *harvest)
{
	return (struct form_args){ .ep = side->ep,
				   .buf = side->buf,
				   .size = plan->size,
				   .desc = side->desc,
				   .peer = side->peer_addr,
				   .contexts = harvest->contexts,
				   .ignore = pair.client->ignore,
				   .peer_buf = side->peer_buf,
				   .peer_key = side->peer_key,
				   .fetched = plan->fetched,
				   .fetched_desc = pair.fetched_desc };
}

static bool multi_receives(void)
{
	return form->effect == COUNT_MESSAGE && !form->receive;
}

static void post_landing(void)
{
	static struct iovec landing = { .iov_len = LANDING_SIZE };
	const struct fi_msg msg = { .msg_iov = &landing,
				    .iov_count = 1,
				    .addr = FI_ADDR_UNSPEC,
				    .context = received->contexts };

	if (!landing.iov_base)
		landing.iov_base = batch_buffer(LANDING_SIZE / BATCH_WINDOW);
	CHECK_OK(fi_recvmsg(pair.b.ep, &msg, FI_MULTI_RECV | FI_COMPLETION));
}

const char *count_open(const struct cell *cell, struct count_plan *new)
{
	bool message, injects;

	form = form_find(cell->form);
	*new = (struct count_plan){ .effect = form->effect,
				    .size = cell->number };
	count_allocate(new);
	if (!client_open(&pair, cell, new, 0))
		return "the provider does not offer what the client asks";

	message = form->effect == COUNT_MESSAGE;
	injects =
		form->inject && new->size <= pair.a.info->tx_attr->inject_size;
	transmit = injects ? form->inject : form->transmit;
	unexpected = cell->unexpected;
	CHECK(transmit && (form->receive || !unexpected));
	entry_size = size_of_entry(pair.client->cq_format);
	cq_entries = pair.client->cq_entries;
	counter = message ? NULL : pair.a.tx_cntr;
	arrivals =
		counter && form->effect != COUNT_READ ? pair.b.rx_cntr : NULL;
	issued = counted = arrived = 0;

	sent->cq = pair.a.tx_cq;
	sent->due = injects || counter ? 0 : BATCH_WINDOW;
	received->cq = pair.b.rx_cq;
	received->due = message ? BATCH_WINDOW : 0;
	tx_args = args_of(&pair.a, new, sent);
	rx_args = args_of(&pair.b, new, received);
	if (!(pair.client->caps & FI_DIRECTED_RECV))
		rx_args.peer = FI_ADDR_UNSPEC;
	if (multi_receives())
		post_landing();
	return NULL;
}

static void reap(struct harvest *harvest)
{
	ssize_t ret;

	do {
		ret = fi_cq_read(harvest->cq,
				 (char *)harvest->entries +
					 harvest->taken * entry_size,
				 cq_entries);
		if (ret < 0 && ret != -FI_EAGAIN)
			client_fail(harvest->cq, ret);
	} while (ret > 0 && (harvest->taken += ret) < harvest->due);
	CHECK(harvest->taken <= harvest->due);
}

static void read_counter(void)
{
	uint64_t before;

	do {
		before = counted;
		counted = fi_cntr_read(counter);
	} while (counted != before && counted < issued);
}

void count_poll(enum count_side side)
{
	if (side == COUNT_INITIATOR && counter)
		read_counter();
	else if (side == COUNT_TARGET && arrivals)
		arrived = fi_cntr_read(arrivals);
	else
		reap(&harvests[side]);
}

void count_post(void)
{
	if (form->receive && !unexpected)
		form->receive(rx_args);
	transmit(tx_args);
	if (counter)
		issued += BATCH_WINDOW;
	if (!unexpected)
		return;
	/* A provider may take in no more than the caller has room for. */
	count_settle();
	for (size_t room = 0; room < BATCH_WINDOW; room += cq_entries)
		reap(received);
	form->receive(rx_args);
}

bool count_pending(void)
{
	return sent->taken < sent->due || received->taken < received->due ||
	       counted < issued || (arrivals && arrived < issued);
}

static struct fi_cq_tagged_entry entry_at(const struct harvest *harvest,
					  size_t index)
{
	struct fi_cq_tagged_entry entry = { 0 };

	memcpy(&entry, (char *)harvest->entries + index * entry_size,
	       entry_size);
	return entry;
}

static void check_contexts(const struct harvest *harvest)
{
	bool seen[BATCH_WINDOW] = { false };

	for (size_t i = 0; i < harvest->taken; i++) {
		struct fi_context2 *context = entry_at(harvest, i).op_context;
		size_t n = context - harvest->contexts;

		CHECK(n < BATCH_WINDOW && !seen[n]);
		seen[n] = true;
	}
}

static void check_receive(size_t index)
{
	struct fi_cq_tagged_entry entry = entry_at(received, index);

	if (pair.client->cq_format == FI_CQ_FORMAT_CONTEXT)
		return;
	CHECK_EQ(entry.len, rx_args.size);
	if (form->cq_data)
		CHECK_EQ(entry.data, FORM_CQ_DATA);
	if (multi_receives())
		memcpy(rx_args.buf + index * entry.len, entry.buf, entry.len);
}

void count_verify(void)
{
	CHECK_EQ(counted, issued);
	CHECK(!arrivals || arrived == issued);
	check_contexts(sent);
	if (!multi_receives())
		check_contexts(received);
	for (size_t i = 0; i < received->taken; i++)
		check_receive(i);
	sent->taken = received->taken = 0;
}

void count_close(void)
{
	client_close(&pair);
}
