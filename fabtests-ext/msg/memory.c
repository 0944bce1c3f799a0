/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer gets the access to a region that the application gave, and no more. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/transfer.h"

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

/* Puts a region with only this access in the place of b's usual one. */
static void restrict_b(size_t len, uint64_t access)
{
	CHECK_OK(fi_close(&b->mr->fid));
	b->mr = fx_register(b, b->buf, len, access);
	b->desc = fi_mr_desc(b->mr);
	fx_link(a, b);
}

static void open_pair(size_t len, uint64_t access)
{
	fx_pair_open(&pair, &(struct fx_config){ .lanes = 4 });
	restrict_b(len, access);
}

static void expect_denied(enum fx_op op, size_t len)
{
	struct fi_cq_err_entry entry;

	fx_post(a, &(struct fx_request){ .op = op,
					 .len = len,
					 .flags = op == FX_WRITE
							  ? FI_DELIVERY_COMPLETE
							  : 0 });
	entry = fx_next(a, a->tx_cq);
	CHECK(entry.op_context == a->buf);
	CHECK(entry.err);
	/* siw reports a denied request as flushed, or as a local failure. */
	if (fx_is_braid() && !fx_is_iwarp(a->info))
		CHECK_EQ(entry.err, FI_EACCES);
}

static void send_only_region_is_not_readable(void)
{
	open_pair(FX_LARGE, FI_SEND);
	fx_checked_send(b, FX_LARGE);
	memset(a->buf, 0, FX_LARGE);
	expect_denied(FX_READ, 64);
	CHECK_ZERO(a->buf, FX_LARGE);
	fx_pair_close(&pair);
}

static void nor_while_it_is_being_sent(void)
{
	open_pair(FX_LARGE, FI_SEND);
	fx_send(b, 0, FX_LARGE, 1);
	fx_expect_quiet(a);
	expect_denied(FX_READ, 64);
	CHECK_ZERO(a->buf, FX_LARGE);
	fx_pair_close(&pair);
}

static void expect_unwritable(size_t len)
{
	fx_fill(a->buf, len, 1);
	memset(b->buf, 0, len);
	expect_denied(FX_WRITE, len);
	CHECK_ZERO(b->buf, len);
	fx_pair_close(&pair);
}

static void receive_only_region_is_not_writable(void)
{
	open_pair(FX_LARGE, FI_RECV);
	fx_checked_send(a, FX_LARGE);
	expect_unwritable(64);
}

static void write_only_region_takes_striped_writes(void)
{
	open_pair(FX_LARGE, FI_REMOTE_WRITE);
	fx_checked_write(a, FX_LARGE);
	expect_denied(FX_READ, 64);
	fx_pair_close(&pair);
}

static void closed_region_is_not_writable(void)
{
	open_pair(FX_LARGE, FI_REMOTE_WRITE);
	fx_checked_write(a, FX_LARGE);
	CHECK_OK(fi_close(&b->mr->fid));
	b->mr = NULL;
	expect_unwritable(FX_LARGE);
}

static void striped_write_past_the_end(void)
{
	const size_t size = FX_LARGE - 100;

	open_pair(size, FI_REMOTE_WRITE);
	fx_fill(a->buf, FX_LARGE, 1);
	expect_denied(FX_WRITE, FX_LARGE);
	CHECK_ZERO(b->buf + size, FX_LARGE - size);
	fx_pair_close(&pair);
}

static void read_only_pages_can_be_sent(void)
{
	open_pair(FX_LARGE, FI_SEND);
	fx_fill(b->buf, FX_LARGE, 1);
	CHECK_OK(mprotect(b->buf, b->config.buf_size, PROT_READ));
	restrict_b(FX_LARGE, FI_SEND);
	fx_recv(a, 0, FX_LARGE);
	fx_post(b, &(struct fx_request){ .op = FX_SEND, .len = FX_LARGE });
	fx_received(a, 0, FX_LARGE, 1);
	fx_pair_close(&pair);
}

static void remapped_address_sends_new_bytes(void)
{
	open_pair(FX_LARGE, FI_SEND);
	for (int i = 0; i < 3; i++) {
		CHECK(mmap(b->buf, b->config.buf_size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
			   0) == b->buf);
		restrict_b(FX_LARGE, FI_SEND);
		fx_checked_send(b, FX_LARGE);
	}
	fx_pair_close(&pair);
}

static void fork_harms_nothing(void)
{
	int status;
	pid_t child;

	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fx_checked_exchange(a, FX_LARGE);
	child = fork();
	CHECK(child >= 0);
	if (!child) {
		usleep(100000);
		_exit(0);
	}
	/* Copy-on-write must not take the registered pages from the parent. */
	fx_checked_exchange(a, FX_LARGE);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
	CHECK_EQ(fx_sh("echo 7"), 7);
	fx_checked_read(a, FX_LARGE);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(send_only_region_is_not_readable),
	FX_CASE(nor_while_it_is_being_sent),
	FX_CASE(receive_only_region_is_not_writable),
	FX_CASE(write_only_region_takes_striped_writes),
	FX_CASE(closed_region_is_not_writable),
	FX_CASE(striped_write_past_the_end),
	FX_CASE(read_only_pages_can_be_sent),
	FX_CASE(remapped_address_sends_new_bytes),
	FX_CASE(fork_harms_nothing),
};

FX_MAIN(cases)
