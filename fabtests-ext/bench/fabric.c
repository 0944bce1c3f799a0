/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The instruction benchmark's transport over any libfabric provider. */
#include <rdma/fi_tagged.h>

#include "../common/transfer.h"
#include "count.h"

#define WORD sizeof(uint64_t)

const char count_modes[] = "msg-send|msg-write|dgram-send|rdm-tagged";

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
		CHECK_OK(fi_tsend(a->ep, a->buf + at, WORD, a->desc,
				  a->peer_addr, at, NULL));
}

static const struct mode {
	const char *name;
	enum fi_ep_type type;
	uint64_t caps;
	void (*post)(size_t first, size_t end);
} modes[] = {
	{ "msg-send", FI_EP_MSG, 0, post_sends },
	{ "msg-write", FI_EP_MSG, 0, post_writes },
	{ "dgram-send", FI_EP_DGRAM, 0, post_sends },
	{ "rdm-tagged", FI_EP_RDM, FI_TAGGED, post_tagged },
}, *mode;

bool count_open(const char *name, size_t messages, struct count_arrays *arrays)
{
	for (mode = modes; strcmp(mode->name, name) != 0;)
		if (++mode == modes + FX_COUNT(modes))
			return false;
	fx_pair_open(&pair,
		     &(struct fx_config){ .type = mode->type,
					  .caps = mode->caps,
					  .threading = FI_THREAD_DOMAIN,
					  .cq_format = FI_CQ_FORMAT_CONTEXT,
					  .buf_size = messages * WORD });
	/* An RDM endpoint connects on first use. */
	fx_checked_send(a, WORD);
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
	if (mode->post != post_writes)
		reap(b->rx_cq, window);
}

void count_close(void)
{
	fx_pair_close(&pair);
}
