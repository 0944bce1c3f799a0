/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The instruction benchmark's transport over any libfabric provider. */
#include <rdma/fi_tagged.h>

#include "../common/transfer.h"
#include "count.h"

#define WORD sizeof(uint64_t)

#define BUFFER (32 * FX_KIB)
#define DEEP_QUEUE 16384

const char count_modes[] =
	"msg-send|msg-write|dgram-send|rdm-tagged|match-10|match-10000|"
	"msg-send-safe|rdm-tagged-safe";

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void post_sends(size_t first, size_t end)
{
	for (size_t at = first; at < end; at += WORD)
		CHECK_OK(fi_recv(b->ep, b->buf + at, WORD, b->desc,
				 FI_ADDR_UNSPEC, NULL));
	for (size_t at = first; at < end; at += WORD)
		CHECK_OK(fi_send(a->ep, a->buf + at, WORD, a->desc,
				 a->peer_addr, NULL));
}

static void post_writes(size_t first, size_t end)
{
	for (size_t at = first; at < end; at += WORD)
		CHECK_OK(fi_write(a->ep, a->buf + at, WORD, a->desc,
				  a->peer_addr, a->peer_buf + at, a->peer_key,
				  NULL));
}

static void post_tagged(size_t first, size_t end)
{
	for (size_t at = first; at < end; at += WORD)
		CHECK_OK(fi_trecv(b->ep, b->buf + at, WORD, b->desc,
				  FI_ADDR_UNSPEC, at, 0, NULL));
	for (size_t at = first; at < end; at += WORD)
		FX_POST(a, fi_tsend(a->ep, a->buf + at, WORD, a->desc,
				    a->peer_addr, at, NULL));
}

#define RDM(...)                                                               \
	{                                                                      \
		.type = FI_EP_RDM, __VA_ARGS__                                 \
	}

static const struct mode {
	const char *name;
	void (*post)(size_t first, size_t end);
	struct fx_config config;
	size_t idle_receives; /* posted first, with tags that nothing matches */
} modes[] = {
	{ "msg-send", post_sends, { .type = FI_EP_MSG }, 0 },
	{ "msg-write", post_writes, { .type = FI_EP_MSG }, 0 },
	{ "dgram-send", post_sends, { .type = FI_EP_DGRAM }, 0 },
	{ "rdm-tagged", post_tagged, RDM(.caps = FI_TAGGED), 0 },
	{ "msg-send-safe", post_sends, { .threading = FI_THREAD_SAFE }, 0 },
	{ "rdm-tagged-safe", post_tagged, RDM(.caps = FI_TAGGED, .threading = FI_THREAD_SAFE), 0 },
	{ "match-10", post_tagged, RDM(.caps = FI_TAGGED, .queue_size = DEEP_QUEUE), 10 },
	{ "match-10000", post_tagged, RDM(.caps = FI_TAGGED, .queue_size = DEEP_QUEUE), 10000 },
}, *mode;

bool count_open(const char *name, size_t messages, struct count_arrays *arrays)
{
	struct fx_config config;

	for (mode = modes; strcmp(mode->name, name) != 0;)
		if (++mode == modes + FX_COUNT(modes))
			return false;
	CHECK(messages * WORD <= BUFFER);
	config = mode->config;
	if (!config.threading)
		config.threading = FI_THREAD_DOMAIN;
	config.cq_format = FI_CQ_FORMAT_CONTEXT;
	config.buf_size = BUFFER;
	fx_pair_open(&pair, &config);
	/* An RDM endpoint connects on first use. */
	fx_checked_send(a, WORD);
	for (size_t i = 0; i < mode->idle_receives; i++)
		CHECK_OK(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC,
				  BUFFER + i, 0, NULL));
	*arrays = (struct count_arrays){ (void *)a->buf, (void *)b->buf };
	return true;
}

void count_post(size_t first, size_t window)
{
	mode->post(first * WORD, (first + window) * WORD);
}

static void reap(struct fid_cq *cq, size_t left)
{
	struct fi_cq_entry entries[COUNT_REAP];

	while (left) {
		ssize_t ret = fi_cq_read(cq, entries, COUNT_REAP);

		if (ret > 0) {
			left -= ret;
			continue;
		}
		CHECK_EQ(ret, -FI_EAGAIN);
		fx_progress(a);
		count_wait();
	}
}

void count_reap(size_t window)
{
	reap(a->tx_cq, window);
	if (mode->post == post_sends || mode->post == post_tagged)
		reap(b->rx_cq, window);
}

void count_close(void)
{
	/* ofi_rxm 1.17 crashes if it is closed with work left to do. */
	fx_expect_quiet(a);
	fx_expect_quiet(b);
	fx_pair_close(&pair);
}
