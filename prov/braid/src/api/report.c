/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tells an endpoint's CQs and counters that an operation has ended. */
#include "api/ep.h"

/* These tell the application what it cannot do without. */
#define ALWAYS_REPORTED                                                        \
	(FI_COMPLETION | FI_REMOTE_CQ_DATA | FI_MULTI_RECV | FI_PEEK)

struct held_data {
	struct braid_list link;
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
};

struct braid_ep *braid_ep_reporter(struct braid_ep *ep)
{
	if (ep->rx.cq || braid_list_empty(&ep->sharers))
		return ep;
	return container_of(ep->sharers.next, struct braid_ep, sharing);
}

static BRAID_INLINE void write_entry(const struct braid_ep *ep,
				     struct braid_cq *cq,
				     const struct fi_cq_tagged_entry *entry,
				     fi_addr_t source,
				     const struct braid_error *error,
				     size_t overflow)
{
	if (braid_unlikely(cq->wait.worker != ep->worker))
		braid_cq_forward(cq, entry, source, error, overflow);
	else if (error || !braid_cq_try_write(cq, *entry, source))
		braid_cq_queue(cq, entry, source, error, overflow);
}

BRAID_NOINLINE void braid_ep_sent(struct braid_ep *ep, void *context,
				  uint64_t flags,
				  const struct braid_error *error)
{
	struct fi_cq_tagged_entry entry = { .op_context = context,
					    .flags = flags & BRAID_KIND_FLAGS };

	if (ep->tx.cq && (error || flags & FI_COMPLETION))
		write_entry(ep, ep->tx.cq, &entry, FI_ADDR_NOTAVAIL, error, 0);
	else if (error)
		ep->untold++;
	if (flags & BRAID_COUNTED)
		braid_cntr_count(ep->worker, ep->cntrs[braid_counted_as(flags)],
				 1, error != NULL);
}

void braid_ep_succeeded(struct braid_ep *ep, void *context, uint64_t flags)
{
	if (flags & FI_COMPLETION)
		braid_ep_sent(ep, context, flags, NULL);
	else if (flags & BRAID_COUNTED)
		braid_cntr_count(ep->worker, ep->cntrs[braid_counted_as(flags)],
				 1, false);
}

void braid_ep_received(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
		       fi_addr_t source, const struct braid_error *error,
		       size_t overflow)
{
	uint64_t flags = entry.flags | ep->rx.always;

	entry.flags &= BRAID_RECEIVED_FLAGS;
	if (ep->rx.cq && (error || flags & ALWAYS_REPORTED))
		write_entry(ep, ep->rx.cq, &entry, source, error, overflow);
	if (flags & FI_RECV && !(flags & FI_PEEK))
		braid_cntr_count(
			ep->worker, ep->cntrs[BRAID_COUNT_RECV], 1,
			error && error->cause != FI_BRAID_CAUSE_UNKNOWN_SOURCE);
}

void braid_ep_delivered(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
			fi_addr_t source, size_t len)
{
	struct braid_error error;

	if (len > entry.len)
		braid_error_cause(&error, FI_ETRUNC, FI_BRAID_CAUSE_TRUNCATED,
				  NULL, 0);
	braid_ep_received(ep, entry, source, len > entry.len ? &error : NULL,
			  len - entry.len);
}

void braid_ep_stranger(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
		       const struct braid_name *name)
{
	char bytes[BRAID_NAME_ROOM];
	size_t size = braid_name_write(name, braid_domain_format(ep->domain),
				       false, bytes);
	struct braid_error error;

	braid_error_cause(&error, FI_EADDRNOTAVAIL,
			  FI_BRAID_CAUSE_UNKNOWN_SOURCE, bytes, size);
	braid_ep_received(ep, entry, FI_ADDR_NOTAVAIL, &error, 0);
}

bool braid_ep_remote_data(struct braid_ep *ep, struct fi_cq_tagged_entry entry,
			  fi_addr_t source)
{
	struct held_data *held;

	if (braid_likely(!ep->holds_data)) {
		braid_ep_received(ep, entry, source, NULL, 0);
		return true;
	}
	held = malloc(sizeof(*held));
	if (!held)
		return false;
	*held = (struct held_data){ .entry = entry, .source = source };
	braid_list_add(&ep->held_data, &held->link);
	return true;
}

void braid_ep_release_data(struct braid_ep *ep)
{
	ep->holds_data = false;
	braid_list_for_each_safe(pos, &ep->held_data) {
		struct held_data *held =
			container_of(pos, struct held_data, link);

		braid_ep_received(ep, held->entry, held->source, NULL, 0);
		free(held);
	}
	braid_list_init(&ep->held_data);
}

void braid_ep_canceled(struct braid_ep *ep, void *context, uint64_t flags)
{
	struct braid_error error;

	braid_error_cause(&error, FI_ECANCELED, FI_BRAID_CAUSE_CANCELED, NULL,
			  0);
	braid_ep_received(braid_ep_reporter(ep),
			  (struct fi_cq_tagged_entry){ .op_context = context,
						       .flags = flags },
			  FI_ADDR_NOTAVAIL, &error, 0);
}
