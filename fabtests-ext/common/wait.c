/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polls EQs and CQs, keeping both sides of a test moving meanwhile. */
#include "wait.h"

static void progress_domain(struct fx_side *side)
{
	/* A read of no entries is the manual's way to drive progress. */
	fi_cq_read(side->tx_cq, NULL, 0);
	fi_cq_read(side->rx_cq, NULL, 0);
}

void fx_progress(struct fx_side *side)
{
	progress_domain(side);
	if (side->peer)
		progress_domain(side->peer);
	for (struct fx_side *s = side->ring; s && s != side; s = s->ring)
		progress_domain(s);
}

static void read_eq_error(struct fid_eq *eq, struct fx_event *event)
{
	struct fi_eq_err_entry error = { 0 };
	char buf[sizeof(event->text)];
	const char *text;

	CHECK(fi_eq_readerr(eq, &error, 0) > 0);
	CHECK(error.err > 0);
	*event = (struct fx_event){ .err = error.err, .fid = error.fid };
	if (error.err_data && error.err_data_size <= sizeof(event->data)) {
		event->len = error.err_data_size;
		memcpy(event->data, error.err_data, event->len);
	}
	text = fi_eq_strerror(eq, error.prov_errno, error.err_data, buf,
			      sizeof(buf));
	snprintf(event->text, sizeof(event->text), "%s", text ? text : "");
}

/*
 * Some providers connect only while their EQ is read, so a side holds one
 * event that was read on behalf of its peer.
 */
static void poll_eq(struct fx_side *side)
{
	struct fx_event *event = &side->event;
	union {
		struct fi_eq_cm_entry cm;
		char room[sizeof(struct fi_eq_cm_entry) + sizeof(event->data)];
	} entry;
	uint32_t type;
	ssize_t ret;

	if (side->has_event)
		return;
	ret = fi_eq_read(side->eq, &type, &entry, sizeof(entry), 0);
	if (ret == -FI_EAGAIN)
		return;
	side->has_event = true;
	if (ret == -FI_EAVAIL) {
		read_eq_error(side->eq, event);
		return;
	}
	CHECK(ret >= (ssize_t)sizeof(entry.cm));
	*event = (struct fx_event){ .type = type,
				    .fid = entry.cm.fid,
				    .info = entry.cm.info,
				    .len = ret - sizeof(entry.cm) };
	memcpy(event->data, entry.room + sizeof(entry.cm), event->len);
}

struct fx_event fx_next_event(struct fx_side *side)
{
	double since = 0;

	for (poll_eq(side); !side->has_event; poll_eq(side)) {
		if (side->peer)
			poll_eq(side->peer);
		fx_progress(side);
		fx_idle(&since, "an event");
	}
	side->has_event = false;
	return side->event;
}

static struct fx_event expect_on_eq(struct fx_side *side, uint32_t type,
				    int err)
{
	struct fx_event event = fx_next_event(side);

	if (event.err && !err)
		FAIL("the connection has failed: %s: %s",
		     fi_strerror(event.err), event.text);
	if (event.type != type || event.err != err)
		FAIL("got event %u with error %d (%s), not event %u with error %d",
		     event.type, event.err, event.text, type, err);
	return event;
}

struct fx_event fx_expect_event(struct fx_side *side, uint32_t type)
{
	return expect_on_eq(side, type, 0);
}

struct fx_event fx_expect_eq_error(struct fx_side *side, int err)
{
	return expect_on_eq(side, 0, err);
}

bool fx_poll(struct fid_cq *cq, struct fi_cq_err_entry *entry)
{
	ssize_t ret;

	/* Every CQ format is a prefix of the error entry. */
	*entry = (struct fi_cq_err_entry){ 0 };
	ret = fi_cq_read(cq, entry, 1);
	if (ret == -FI_EAGAIN)
		return false;
	if (ret == -FI_EAVAIL) {
		ret = fi_cq_readerr(cq, entry, 0);
		CHECK(entry->err > 0);
	}
	CHECK_EQ(ret, 1);
	return true;
}

struct fi_cq_err_entry fx_next(struct fx_side *side, struct fid_cq *cq)
{
	struct fi_cq_err_entry entry;
	double since = 0;

	while (!fx_poll(cq, &entry)) {
		fx_progress(side);
		fx_idle(&since, cq == side->rx_cq ? "a receive completion"
						  : "a transmit completion");
	}
	if (side->gpu.addr &&
	    (uintptr_t)entry.buf - (uintptr_t)side->gpu.addr < side->gpu.len)
		entry.buf = side->buf + ((char *)entry.buf - side->gpu.addr);
	return entry;
}

struct fi_cq_err_entry fx_expect(struct fx_side *side, struct fid_cq *cq,
				 const void *context, int err)
{
	struct fi_cq_err_entry entry = fx_next(side, cq);

	if (entry.err && !err)
		FAIL("a %s has failed: %s: %s",
		     cq == side->rx_cq ? "receive" : "transmit",
		     fi_strerror(entry.err), fx_error_text(cq, &entry));
	if (entry.err != err || entry.op_context != context)
		FAIL("%s %p completed with \"%s\"; expected %p with \"%s\"",
		     cq == side->rx_cq ? "receive" : "transmit",
		     entry.op_context, fi_strerror(entry.err), context,
		     fi_strerror(err));
	return entry;
}

struct fi_cq_err_entry fx_expect_tx(struct fx_side *side, const void *context)
{
	return fx_expect(side, side->tx_cq, context, 0);
}

struct fi_cq_err_entry fx_expect_rx(struct fx_side *side, const void *context,
				    size_t len)
{
	struct fi_cq_err_entry entry = fx_expect(side, side->rx_cq, context, 0);

	if (side->config.cq_format != FI_CQ_FORMAT_CONTEXT)
		CHECK_EQ(entry.len, len);
	return entry;
}

const char *fx_error_text(struct fid_cq *cq,
			  const struct fi_cq_err_entry *entry)
{
	return fi_cq_strerror(cq, entry->prov_errno, entry->err_data, NULL, 0);
}

void fx_expect_quiet(struct fx_side *side)
{
	struct fi_cq_err_entry entry;
	double since = 0;

	do {
		fx_progress(side);
		poll_eq(side);
		if (side->has_event)
			FAIL("unexpected event %u with error %d (%s)",
			     side->event.type, side->event.err,
			     side->event.text);
		if (fx_poll(side->tx_cq, &entry) ||
		    fx_poll(side->rx_cq, &entry))
			FAIL("unexpected completion of %p with \"%s\"",
			     entry.op_context, fi_strerror(entry.err));
	} while (fx_linger(&since));
}
