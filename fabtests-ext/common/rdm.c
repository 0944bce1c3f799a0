/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens RDM endpoints, posts tagged transfers and sorts their completions. */
#include "rdm.h"

#define KEPT_LIMIT 256

static _Thread_local struct {
	struct fid_cq *cq;
	struct fi_cq_err_entry entry;
} kept[KEPT_LIMIT];
static _Thread_local size_t kept_count;

struct fx_config fx_rdm(struct fx_config config)
{
	config.type = FI_EP_RDM;
	config.caps |= FI_TAGGED;
	config.order |= FI_ORDER_SAS;
	if (!config.cq_format)
		config.cq_format = FI_CQ_FORMAT_TAGGED;
	return config;
}

void fx_rdm_open(struct fx_pair *pair, struct fx_config config)
{
	config = fx_rdm(config);
	config.no_desc = true;
	fx_pair_open(pair, &config);
}

static void check_all_read(struct fx_side *side)
{
	struct fi_cq_err_entry entry = kept->entry;

	if (kept_count || fx_poll(side->tx_cq, &entry) ||
	    fx_poll(side->rx_cq, &entry))
		FAIL("a completion too many: %p with \"%s\"", entry.op_context,
		     fi_strerror(entry.err));
}

void fx_rdm_close(struct fx_pair *pair)
{
	check_all_read(&pair->a);
	check_all_read(&pair->b);
	fx_pair_close(pair);
}

void fx_group_open(struct fx_side *sides, size_t count, struct fx_config config)
{
	config = fx_rdm(config);
	config.no_desc = true;
	config.av_type = FI_AV_TABLE;
	for (size_t i = 0; i < count; i++) {
		fx_open(&sides[i], &config);
		sides[i].ep = fx_endpoint(&sides[i], sides[i].info);
		sides[i].ring = &sides[(i + 1) % count];
	}
	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < count; j++)
			CHECK_EQ(fx_insert(&sides[i], sides[j].ep), j);
}

void fx_group_close(struct fx_side *sides, size_t count)
{
	for (size_t i = 0; i < count; i++)
		check_all_read(&sides[i]);
	for (size_t i = 0; i < count; i++)
		fx_close(&sides[i]);
}

void fx_reopen_as(struct fx_side *side, const struct fx_name *name)
{
	CHECK_EQ(side->info->src_addrlen, name->len);
	memcpy(side->info->src_addr, name->bytes, name->len);
	side->ep = fx_endpoint(side, side->info);
	CHECK(!memcmp(fx_name_of(side->ep).bytes, name->bytes, name->len));
}

static struct fi_msg_tagged describe(struct fx_side *side,
				     const struct fx_tagged *request,
				     struct iovec *iov)
{
	*iov = (struct iovec){ side->buf + request->at, request->len };
	return (struct fi_msg_tagged){
		.msg_iov = iov,
		.desc = &side->desc,
		.iov_count = 1,
		.addr = side->peer_addr,
		.tag = request->tag,
		.ignore = request->ignore,
		.context = request->context ? request->context : iov->iov_base,
		.data = request->data,
	};
}

void fx_post_tsend(struct fx_side *side, struct fx_tagged request)
{
	struct iovec iov;
	struct fi_msg_tagged msg = describe(side, &request, &iov);

	FX_POST(side, fi_tsendmsg(side->ep, &msg, request.flags));
}

void fx_post_trecv(struct fx_side *side, struct fx_tagged request)
{
	struct iovec iov;
	struct fi_msg_tagged msg = describe(side, &request, &iov);

	if (!request.directed)
		msg.addr = FI_ADDR_UNSPEC;
	FX_POST(side, fi_trecvmsg(side->srx ? side->srx : side->ep, &msg,
				  request.flags));
}

void fx_trecv(struct fx_side *side, size_t at, size_t len, uint64_t tag)
{
	FX_POST(side,
		fi_trecv(side->srx ? side->srx : side->ep, side->buf + at, len,
			 side->desc, FI_ADDR_UNSPEC, tag, 0, side->buf + at));
}

void fx_tsend(struct fx_side *side, size_t at, size_t len, uint64_t tag,
	      uint64_t seed)
{
	fx_fill(side->buf + at, len, seed);
	FX_POST(side, fi_tsend(side->ep, side->buf + at, len, side->desc,
			       side->peer_addr, tag, side->buf + at));
}

struct fi_cq_err_entry fx_find(struct fx_side *side, struct fid_cq *cq,
			       const void *context)
{
	struct fi_cq_err_entry entry;

	for (size_t i = 0; i < kept_count; i++) {
		entry = kept[i].entry;
		if (kept[i].cq != cq || entry.op_context != context)
			continue;
		memmove(&kept[i], &kept[i + 1],
			(--kept_count - i) * sizeof(*kept));
		entry.err_data = NULL;
		return entry;
	}
	while ((entry = fx_next(side, cq)).op_context != context) {
		CHECK(kept_count < KEPT_LIMIT);
		kept[kept_count].cq = cq;
		kept[kept_count++].entry = entry;
	}
	return entry;
}

struct fi_cq_err_entry fx_find_tx(struct fx_side *side, size_t at)
{
	struct fi_cq_err_entry entry =
		fx_find(side, side->tx_cq, side->buf + at);

	CHECK_OK(-entry.err);
	return entry;
}

struct fi_cq_err_entry fx_find_rx(struct fx_side *side, size_t at, size_t len,
				  uint64_t seed)
{
	struct fi_cq_err_entry entry =
		fx_find(side, side->rx_cq, side->buf + at);

	CHECK_OK(-entry.err);
	CHECK_EQ(entry.len, len);
	CHECK_PAYLOAD(side->buf + at, len, seed);
	return entry;
}

struct fi_cq_err_entry fx_await_arrival(struct fx_side *side, uint64_t tag)
{
	struct fi_context2 context;
	double since = 0;

	for (;;) {
		struct fi_cq_err_entry entry;

		fx_post_trecv(side, (struct fx_tagged){ .tag = tag,
							.flags = FI_PEEK,
							.context = &context });
		entry = fx_find(side, side->rx_cq, &context);
		if (!entry.err)
			return entry;
		CHECK_EQ(entry.err, FI_ENOMSG);
		fx_progress(side);
		fx_idle(&since, "a message to arrive");
	}
}

void fx_await_peers(struct fx_side *side, uint64_t peers)
{
	double since = 0;

	while (fx_ep_info(side->ep).peers != peers) {
		fx_progress(side);
		fx_idle(&since, "the number of connections");
	}
}
