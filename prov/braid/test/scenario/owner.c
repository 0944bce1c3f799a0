/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* b imports its CQ, counter and receives from a small owner, and a sends. */
#include "api/owner.h"
#include "bed.h"

#define SLOTS 8
#define SLOT_SIZE (FX_MIB / 2)
#define WORD sizeof(uint64_t)

static uint32_t version = BRAID_OWNER_VERSION;

/* Stands in for libfabric's, so that any release of that can run this. */
uint32_t fi_version(void)
{
	return version;
}

/* A slot's index is its message's tag, and untagged messages take the last. */
static struct slot {
	struct braid_owner_entry entry;
	struct iovec iov;
	bool posted, queued, released, completed;
	struct fi_cq_err_entry completion;
	char buf[SLOT_SIZE];
} slots[SLOTS], *const untagged = &slots[SLOTS - 1];

static _Thread_local bool in_owner;
static uint64_t counts[2];
static bool refusing;

static ssize_t failed(struct braid_owner_cq *cq,
		      const struct fi_cq_err_entry *entry)
{
	struct slot *slot = entry->op_context;

	CHECK(in_owner && !slot->completed && !slot->released);
	slot->completed = true;
	slot->completion = *entry;
	return 0;
}

static ssize_t succeeded(struct braid_owner_cq *cq, void *context,
			 uint64_t flags, size_t len, void *buf, uint64_t data,
			 uint64_t tag, fi_addr_t source)
{
	return failed(cq, &(struct fi_cq_err_entry){ .op_context = context,
						     .flags = flags,
						     .len = len,
						     .buf = buf,
						     .data = data,
						     .tag = tag });
}

static void count_success(struct braid_owner_cntr *cntr)
{
	CHECK(in_owner);
	counts[0]++;
}

static void count_failure(struct braid_owner_cntr *cntr)
{
	CHECK(in_owner);
	counts[1]++;
}

/* lnx too registers memory from here. */
static int match(struct slot *slot, const struct braid_owner_message *message,
		 struct braid_owner_entry **entry)
{
	CHECK(in_owner);
	if (refusing)
		return -FI_ENOMEM;
	CHECK_OK(fi_close(&fx_register(b, slot->buf, WORD, FI_RECV)->fid));
	slot->entry.source = message->source;
	slot->entry.len = message->len;
	*entry = &slot->entry;
	return slot->posted ? 0 : -FI_ENOENT;
}

static int match_untagged(struct braid_owner_srx *srx,
			  struct braid_owner_message *message,
			  struct braid_owner_entry **entry)
{
	return match(untagged, message, entry);
}

static int match_tagged(struct braid_owner_srx *srx,
			struct braid_owner_message *message,
			struct braid_owner_entry **entry)
{
	CHECK(message->tag < SLOTS - 1);
	return match(&slots[message->tag], message, entry);
}

static int queue(struct braid_owner_entry *entry)
{
	CHECK(in_owner);
	((struct slot *)entry)->queued = true;
	return 0;
}

/* As with lnx, one of the entries is another provider's. */
static void each_stranger(struct braid_owner_srx *srx,
			  fi_addr_t (*source_of)(struct braid_owner_entry *))
{
	CHECK_EQ(source_of(&(struct braid_owner_entry){ .ours = counts }),
		 FI_ADDR_UNSPEC);
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
		if (slot->queued && slot->entry.source == FI_ADDR_UNSPEC)
			slot->entry.source = source_of(&slot->entry);
}

static void release(struct braid_owner_entry *entry)
{
	CHECK(in_owner && !((struct slot *)entry)->released);
	((struct slot *)entry)->released = true;
}

static struct braid_owner_cq owner_cq;
static struct braid_owner_cntr owner_cntr;
static struct braid_owner_srx owner_srx;

#define CONTEXT(object)                                                        \
	(&(struct braid_owner_context){ sizeof(struct braid_owner_context),    \
					object })

static int import_srx(struct fid_ep **srx)
{
	static typeof(*owner_srx.ops) ops = { sizeof(ops),
					      { match_untagged, match_tagged },
					      { queue, queue },
					      each_stranger,
					      release };

	owner_srx.ops = &ops;
	return fi_srx_context(b->domain,
			      &(struct fi_rx_attr){ .op_flags = FI_PEER }, srx,
			      CONTEXT(&owner_srx));
}

static void import_queues(void)
{
	static typeof(*owner_cq.ops) cq_ops = { sizeof(cq_ops), succeeded,
						failed };
	static typeof(*owner_cntr.ops) cntr_ops = {
		sizeof(cntr_ops), { count_success, count_failure }
	};
	struct fi_cq_attr attr = { .flags = FI_PEER };

	owner_cq.ops = &cq_ops;
	owner_cntr.ops = &cntr_ops;
	CHECK_OK(fi_close(&b->tx_cq->fid));
	CHECK_OK(fi_close(&b->rx_cq->fid));
	CHECK_OK(fi_cq_open(b->domain, &attr, &b->tx_cq, CONTEXT(&owner_cq)));
	CHECK_OK(fi_cq_open(b->domain, &attr, &b->rx_cq, CONTEXT(&owner_cq)));
	CHECK_OK(fi_cntr_open(b->domain,
			      &(struct fi_cntr_attr){ .flags = FI_PEER },
			      &b->rx_cntr, CONTEXT(&owner_cntr)));
}

static void open_sides(enum fi_progress progress)
{
	struct fx_config config = fx_rdm((struct fx_config){
		.addr = SIM0_ADDR, .no_desc = true, .progress = progress });

	fx_open(a, &config);
	a->ep = fx_endpoint(a, a->info);
	config.caps |= FI_PEER;
	fx_open(b, &config);
	CHECK_OK(fi_endpoint(b->domain, b->info, &b->ep, NULL));
	CHECK_OK(fi_ep_bind(b->ep, &b->av->fid, 0));
	a->peer_addr = fx_insert(a, b->ep);
}

static void bind_cqs(void)
{
	CHECK_OK(fi_ep_bind(b->ep, &b->srx->fid, 0));
	CHECK_OK(fi_ep_bind(b->ep, &b->tx_cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_ep_bind(b->ep, &b->rx_cq->fid, FI_RECV));
}

static void open_imported(enum fi_progress progress)
{
	open_sides(progress);
	import_queues();
	CHECK_OK(import_srx(&b->srx));
	bind_cqs();
	CHECK_OK(fi_ep_bind(b->ep, &b->rx_cntr->fid, FI_RECV));
	CHECK_OK(fi_enable(b->ep));
}

static void close_sides(void)
{
	in_owner = true;
	fx_close(b);
	fx_close(a);
}

/* With `cq` NULL, the owner reads the counter. */
static void turn(struct fid_cq *cq)
{
	fi_cq_read(a->rx_cq, NULL, 0);
	in_owner = true;
	if (cq)
		CHECK_EQ(fi_cq_read(cq, NULL, 0), -FI_EAGAIN);
	else
		fi_cntr_read(b->rx_cntr);
	in_owner = false;
}

static void await(const bool *flag, struct fid_cq *cq)
{
	for (double since = 0; !*flag; fx_idle(&since, "a call to the owner"))
		turn(cq);
}

static int post(struct slot *slot, size_t len)
{
	slot->iov = (struct iovec){ slot->buf, len };
	slot->entry.iov = &slot->iov;
	slot->entry.count = 1;
	slot->entry.context = slot;
	slot->posted = true;
	return slot->queued
		       ? owner_srx.calls->start[slot != untagged](&slot->entry)
		       : 0;
}

static void send_to(struct slot *slot, size_t len)
{
	uint64_t tag = (uint64_t)(slot - slots);

	fx_fill(a->buf, len, tag);
	fx_post_tsend(a, (struct fx_tagged){ .len = len,
					     .tag = tag,
					     .flags = FI_REMOTE_CQ_DATA,
					     .data = ~tag });
}

static void finish(struct slot *slot, size_t len, struct fid_cq *cq)
{
	uint64_t tag = (uint64_t)(slot - slots);

	await(&slot->released, cq);
	CHECK(slot->completed);
	CHECK_OK(slot->completion.err);
	CHECK_EQ(slot->completion.flags,
		 FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	CHECK_EQ(slot->completion.len, len);
	CHECK_EQ(slot->completion.tag, tag);
	CHECK_EQ(slot->completion.data, ~tag);
	CHECK_PAYLOAD(slot->buf, len, tag);
	fx_find_tx(a, 0);
}

/* Reading any of the endpoint's objects serves it. */
static void every_size(enum fi_progress progress)
{
	static const size_t lens[] = { WORD, FX_PREFIXED, FX_LARGE };

	open_imported(progress);
	for (size_t i = 0; i < 2 * FX_COUNT(lens); i++) {
		struct fid_cq *cqs[] = { b->rx_cq, b->tx_cq, NULL };
		struct fid_cq *cq = cqs[i % FX_COUNT(cqs)];
		struct slot *slot = &slots[i];
		size_t len = lens[i / 2];

		if (i % 2)
			CHECK_OK(post(slot, SLOT_SIZE));
		send_to(slot, len);
		if (!slot->posted) {
			await(&slot->queued, cq);
			CHECK_EQ(slot->entry.len, len);
			CHECK_EQ(slot->entry.data, ~i);
			CHECK(slot->entry.flags & FI_REMOTE_CQ_DATA);
			CHECK_OK(post(slot, SLOT_SIZE));
		}
		finish(slot, len, cq);
		CHECK_EQ(counts[0], i + 1);
	}
	close_sides();
}

static void expected_and_unexpected(void)
{
	every_size(FI_PROGRESS_MANUAL);
}

static void no_thread_calls_the_owner(void)
{
	every_size(FI_PROGRESS_AUTO);
}

static void untagged_and_sent(void)
{
	open_imported(FI_PROGRESS_MANUAL);
	CHECK_OK(post(untagged, SLOT_SIZE));
	fx_send(a, 0, 100, 1);
	await(&untagged->released, b->rx_cq);
	CHECK_EQ(untagged->completion.flags, FI_MSG | FI_RECV);
	CHECK(untagged->completion.buf == untagged->buf);
	CHECK_PAYLOAD(untagged->buf, 100, 1);

	fx_recv(a, WORD, 100);
	CHECK_OK(fi_send(b->ep, untagged->buf, 100, NULL, fx_insert(b, a->ep),
			 slots));
	await(&slots->completed, b->tx_cq);
	CHECK_EQ(slots->completion.flags, FI_MSG | FI_SEND);
	fx_find_rx(a, WORD, 100, 1);
	close_sides();
}

static void truncated_and_discarded(void)
{
	open_imported(FI_PROGRESS_MANUAL);
	CHECK_OK(post(slots, WORD));
	send_to(slots, WORD + 3);
	await(&slots->released, b->rx_cq);
	CHECK_EQ(slots->completion.err, FI_ETRUNC);
	CHECK_EQ(slots->completion.olen, 3);
	CHECK_EQ(counts[1], 1);
	fx_find_tx(a, 0);

	send_to(&slots[1], FX_LARGE);
	await(&slots[1].queued, b->rx_cq);
	CHECK_OK(owner_srx.calls->discard[1](&slots[1].entry));
	fx_find_tx(a, 0);
	close_sides();
	CHECK(!slots[1].completed && !slots[1].released);
}

static void stranger_is_named_later(void)
{
	fi_addr_t sender;

	open_imported(FI_PROGRESS_MANUAL);
	fx_insert(b, b->ep);
	send_to(slots, WORD);
	await(&slots->queued, b->rx_cq);
	CHECK_EQ(slots->entry.source, FI_ADDR_UNSPEC);
	sender = fx_insert(b, a->ep);
	CHECK_EQ(slots->entry.source, sender);
	close_sides();
}

static void refused_message_is_shown_again(void)
{
	open_imported(FI_PROGRESS_MANUAL);
	refusing = true;
	CHECK_OK(post(slots, SLOT_SIZE));
	send_to(slots, WORD);
	for (double since = 0; !strstr(fx_log_take(), "refuses one");
	     fx_idle(&since, "a warning"))
		turn(b->rx_cq);
	refusing = false;
	finish(slots, WORD, b->rx_cq);
	close_sides();
}

static void endpoint_closes_first(void)
{
	open_imported(FI_PROGRESS_MANUAL);
	send_to(slots, WORD);
	await(&slots->queued, b->rx_cq);
	fx_close_ep(b);
	CHECK_REFUSED(post(slots, SLOT_SIZE), -FI_ECANCELED);
	close_sides();
	CHECK(slots->released && !slots->completed);
}

static void bad_input(void)
{
	struct fi_cq_attr attr = { .flags = FI_PEER };
	struct fid_ep *second;
	struct fid_cq *cq;

	open_sides(FI_PROGRESS_MANUAL);
	CHECK(!(a->info->caps & FI_PEER));
	CHECK_REFUSED(fi_cq_open(a->domain, &attr, &cq, CONTEXT(&owner_cq)),
		      -FI_EINVAL);
	CHECK_REFUSED(fi_cq_open(b->domain, &attr, &cq, NULL), -FI_EINVAL);
	CHECK_OK(import_srx(&b->srx));
	bind_cqs();
	CHECK_REFUSED(fi_enable(b->ep), -FI_ENOCQ);
	CHECK_REFUSED(fi_recv(b->srx, NULL, 0, NULL, 0, NULL), -FI_EOPNOTSUPP);
	CHECK_OK(fi_endpoint(b->domain, b->info, &second, NULL));
	CHECK_REFUSED(fi_ep_bind(second, &b->srx->fid, 0), -FI_EBUSY);
	CHECK_OK(fi_close(&second->fid));
	close_sides();
}

static void what_is_not_offered(void)
{
	struct fx_config config = fx_rdm((struct fx_config){ .caps = FI_PEER });
	struct fi_info *hints = fx_hints(&config), *info;

	bed_set("FI_BRAID_HMEM", 1);
	hints->domain_attr->mr_mode |= FI_MR_HMEM;
	hints->caps ^= FI_PEER | FI_HMEM;
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	fi_freeinfo(info);
	hints->caps |= FI_PEER;
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);

	hints->caps &= ~FI_HMEM;
	version = FI_VERSION(2, 2);
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static const struct fx_case cases[] = {
	FX_CASE(expected_and_unexpected),
	FX_CASE(no_thread_calls_the_owner),
	FX_CASE(untagged_and_sent),
	FX_CASE(truncated_and_discarded),
	FX_CASE(stranger_is_named_later),
	FX_CASE(refused_message_is_shown_again),
	FX_CASE(endpoint_closes_first),
	FX_CASE(bad_input),
	FX_CASE(what_is_not_offered),
};

FX_MAIN(cases)
