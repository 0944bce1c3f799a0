/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RMA between RDM endpoints: by the device, when the application takes its keys
 * or its regions are listed in a directory, and otherwise by the target's
 * software.
 */
#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define DATA 0x8899aabbccddeeffULL
#define ORDERS (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW)

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;
static const size_t kinds[] = { 1, 192, 5000, FX_MEDIUM, FX_LARGE };

static void open_pair(bool software, struct fx_config config)
{
	config.caps |= FI_RMA;
	config.own_keys = software;
	config.lanes = 4;
	fx_rdm_open(&pair, config);
	CHECK_EQ(!(a->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR), software);
}

static void write_and_read_back(size_t len, size_t iovs)
{
	struct fx_request request = { .op = FX_WRITE,
				      .at = 3,
				      .len = len,
				      .peer_at = 5,
				      .iovs = iovs,
				      .flags = FI_DELIVERY_COMPLETE };

	memset(b->buf, 0, len + 10);
	fx_fill(a->buf + 3, len, len + iovs);
	fx_post(a, &request);
	CHECK_EQ(fx_find_tx(a, 3).flags, FI_RMA | FI_WRITE);
	CHECK_ZERO(b->buf, 5);
	CHECK_PAYLOAD(b->buf + 5, len, len + iovs);
	CHECK_ZERO(b->buf + 5 + len, 5);

	memset(a->buf, 0, len + 6);
	request.op = FX_READ;
	request.flags = 0;
	fx_post(a, &request);
	CHECK_EQ(fx_find_tx(a, 3).flags, FI_RMA | FI_READ);
	CHECK_ZERO(a->buf, 3);
	CHECK_PAYLOAD(a->buf + 3, len, len + iovs);
	CHECK_ZERO(a->buf + 3 + len, 3);
}

static void write_with_data(size_t len, bool inject)
{
	struct fi_cq_err_entry entry;

	fx_fill(a->buf, len, ~len);
	if (inject) {
		FX_POST(a, fi_inject_writedata(a->ep, a->buf, len, DATA + len,
					       a->peer_addr, a->peer_buf,
					       a->peer_key));
		memset(a->buf, 0, len);
	} else {
		FX_POST(a, fi_writedata(a->ep, a->buf, len, a->desc, DATA + len,
					a->peer_addr, a->peer_buf, a->peer_key,
					a->buf));
	}
	entry = fx_expect(b, b->rx_cq, NULL, 0);
	CHECK_PAYLOAD(b->buf, len, ~len);
	CHECK_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	CHECK_EQ(entry.data, DATA + len);
	if (!inject)
		fx_find_tx(a, 0);
}

static void transfers(bool software)
{
	open_pair(software, (struct fx_config){ 0 });
	write_with_data(a->info->tx_attr->inject_size, true);
	write_and_read_back(0, 1);
	write_with_data(0, false);
	for (size_t i = 0; i < FX_COUNT(kinds); i++) {
		a->desc = NULL;
		write_and_read_back(kinds[i], 1);
		write_and_read_back(kinds[i], FX_IOVS);
		write_with_data(kinds[i], false);
		a->desc = fi_mr_desc(a->mr);
		write_and_read_back(kinds[i], 2);
	}
	fx_checked_write(b, FX_LARGE);
	fx_rdm_close(&pair);
}

/* Uses as many remote pieces as the provider reports, last place first. */
static void remote_vectors(bool software)
{
	struct fi_rma_iov remote[FX_IOVS];
	struct iovec local;
	struct fi_msg_rma msg = { .msg_iov = &local,
				  .iov_count = 1,
				  .rma_iov = remote };
	size_t count;

	open_pair(software, (struct fx_config){ 0 });
	count = a->info->tx_attr->rma_iov_limit;
	msg.rma_iov_count = count = count < FX_IOVS ? count : FX_IOVS;
	for (size_t i = 0; i < count; i++)
		remote[i] = (struct fi_rma_iov){ a->peer_buf + (count -
								i) * FX_MEDIUM,
						 FX_MEDIUM, a->peer_key };
	local = (struct iovec){ a->buf, count * FX_MEDIUM };
	msg.addr = a->peer_addr;
	msg.context = a->buf;
	fx_fill(a->buf, local.iov_len, 1);
	FX_POST(a, fi_writemsg(a->ep, &msg, FI_DELIVERY_COMPLETE));
	fx_find_tx(a, 0);
	for (size_t i = 0; i < count; i++)
		CHECK(!memcmp(b->buf + (count - i) * FX_MEDIUM,
			      a->buf + i * FX_MEDIUM, FX_MEDIUM));
	memset(a->buf, 0, local.iov_len);
	FX_POST(a, fi_readmsg(a->ep, &msg, 0));
	fx_find_tx(a, 0);
	CHECK_PAYLOAD(a->buf, local.iov_len, 1);
	fx_rdm_close(&pair);
}

static void post_rma(enum fx_op op, size_t at, size_t len, size_t peer_at,
		     uint64_t flags)
{
	fx_post(a, &(struct fx_request){ .op = op,
					 .at = at,
					 .len = len,
					 .peer_at = peer_at,
					 .flags = flags });
}

/* Each short operation aims at the end of a long one, which lands last. */
static void check_order(uint64_t fence, uint64_t seed)
{
	const size_t tail = FX_LARGE - WORD, word = FX_LARGE,
		     copy = word + WORD;

	fx_fill(a->buf, FX_LARGE + WORD, seed);
	post_rma(FX_WRITE, 0, FX_LARGE, 0, 0);
	post_rma(FX_READ, copy, WORD, tail, fence);
	fx_find_tx(a, 0);
	fx_find_tx(a, copy);
	CHECK(!memcmp(a->buf + copy, a->buf + tail, WORD));

	fx_fill(a->buf, FX_LARGE + WORD, ~seed);
	fx_recv(b, FX_LARGE, 0);
	post_rma(FX_WRITE, 0, FX_LARGE, 0, 0);
	post_rma(FX_WRITE, word, WORD, tail, fence);
	post_rma(FX_SEND, copy, 0, 0, fence);
	fx_find_rx(b, FX_LARGE, 0, 0);
	CHECK(!memcmp(b->buf + tail, a->buf + word, WORD));
	CHECK_PAYLOAD(b->buf, tail, ~seed);
	fx_find_tx(a, 0);
	fx_find_tx(a, word);
	fx_find_tx(a, copy);
}

static void order(bool software)
{
	open_pair(software, (struct fx_config){ .order = ORDERS });
	CHECK_EQ(a->info->tx_attr->msg_order & ORDERS, ORDERS);
	for (uint64_t round = 0; round < 3; round++)
		check_order(0, round);
	fx_rdm_close(&pair);
}

static void fence(bool software)
{
	open_pair(software, (struct fx_config){ .caps = FI_FENCE });
	for (uint64_t round = 0; round < 3; round++) {
		check_order(FI_FENCE, round);
		/* Only a fence keeps a write behind a read. */
		fx_fill(b->buf, FX_LARGE, round);
		post_rma(FX_READ, 0, FX_LARGE, 0, 0);
		post_rma(FX_WRITE, FX_LARGE, WORD, FX_LARGE - WORD,
			 FI_FENCE | FI_DELIVERY_COMPLETE);
		fx_find_tx(a, 0);
		fx_find_tx(a, FX_LARGE);
		CHECK_PAYLOAD(a->buf, FX_LARGE, round);
	}
	fx_rdm_close(&pair);
}

static void expect_denied(enum fx_op op, size_t len, uint64_t addr,
			  uint64_t key)
{
	const uint64_t good_addr = a->peer_buf, good_key = a->peer_key;
	int err;

	a->peer_buf = addr;
	a->peer_key = key;
	post_rma(op, 0, len, 0, op == FX_WRITE ? FI_DELIVERY_COMPLETE : 0);
	err = fx_find(a, a->tx_cq, a->buf).err;
	a->peer_buf = good_addr;
	a->peer_key = good_key;

	/* There the device ends the connection, and siw gives no cause. */
	if (!a->config.own_keys && fx_on_iwarp()) {
		CHECK(err);
		fx_expect_quiet(a);
	} else {
		CHECK_EQ(err, FI_EACCES);
		CHECK_EQ(fx_ep_info(a->ep).peers, 1);
	}
	post_rma(FX_READ, FX_LARGE, WORD, 2 * FX_LARGE, 0);
	fx_find_tx(a, FX_LARGE);
	CHECK_PAYLOAD(a->buf + FX_LARGE, WORD, 2);
}

static void deny(size_t len)
{
	char *start = b->buf + FX_LARGE;
	struct fid_mr *readable = fx_register(b, start, len, FI_REMOTE_READ);
	struct fid_mr *writable = fx_register(b, start, len, FI_REMOTE_WRITE);
	const uint64_t addr = fx_rma_addr(b, start), key = fi_mr_key(writable);

	fx_fill(a->buf, len, 1);
	expect_denied(FX_WRITE, len, addr, fi_mr_key(readable));
	expect_denied(FX_READ, len, addr, key);
	CHECK_PAYLOAD(a->buf, len, 1);
	expect_denied(FX_WRITE, WORD, addr + len - 1, key);
	expect_denied(FX_WRITE, WORD, addr - 1, key);
	expect_denied(FX_WRITE, WORD, UINT64_MAX - 3, key);
	CHECK_OK(fi_close(&writable->fid));
	expect_denied(FX_WRITE, len, addr, key);
	expect_denied(FX_READ, len, addr + 1, fi_mr_key(readable));
	CHECK_OK(fi_close(&readable->fid));
	CHECK_ZERO(b->buf, 2 * FX_LARGE);
}

static void denied(bool software)
{
	fx_need_braid();
	open_pair(software, (struct fx_config){ 0 });
	fx_fill(b->buf + 2 * FX_LARGE, WORD, 2);
	deny(WORD);
	deny(FX_LARGE);
	fx_checked_exchange(a, FX_LARGE);
	fx_rdm_close(&pair);
}

static void list_regions(const char *bytes)
{
	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_PIN_SIZE", bytes, 1));
	CHECK_OK(setenv("FI_BRAID_PIN_UNWATCHED", "1", 1));
}

#define ALL_MODES(test)                                                        \
	static void listed_##test(void)                                        \
	{                                                                      \
		list_regions("64M");                                           \
		test(true);                                                    \
	}                                                                      \
	static void hardware_##test(void)                                      \
	{                                                                      \
		test(false);                                                   \
	}                                                                      \
	static void software_##test(void)                                      \
	{                                                                      \
		CHECK_OK(setenv("FI_BRAID_PIN_SIZE", "0", 1));                 \
		test(true);                                                    \
	}

ALL_MODES(transfers)
ALL_MODES(remote_vectors)
ALL_MODES(order)
ALL_MODES(fence)
ALL_MODES(denied)

static void hardware_needs_no_target_progress(void)
{
	double since = 0;

	fx_need_braid();
	open_pair(false, (struct fx_config){ 0 });
	fx_checked_send(a, WORD);
	a->peer = NULL;
	/* The first bulk transfer must not wait for lanes that nobody accepts.
	 */
	for (size_t i = 0; i < FX_COUNT(kinds); i++)
		write_and_read_back(kinds[i], 1);
	a->peer = b;
	while (!fx_lane(a->ep, 3).bytes) {
		fx_checked_write(a, FX_MIB);
		fx_idle(&since, "the last lane to carry bytes");
	}
	fx_rdm_close(&pair);
}

/* What the target's software carries out, it answers. */
static uint64_t answers_to_rma(const char *pin_size)
{
	uint64_t answers;

	list_regions(pin_size);
	open_pair(true, (struct fx_config){ 0 });
	for (size_t i = 0; i < FX_COUNT(kinds); i++)
		write_and_read_back(kinds[i], 1);
	answers = fx_lane(b->ep, 0).operations;
	fx_rdm_close(&pair);
	return answers;
}

static void listed_needs_nothing_of_its_target(void)
{
	CHECK_EQ(answers_to_rma("64M"), 0);
}

static void region_over_the_pin_size_is_the_softwares(void)
{
	CHECK(answers_to_rma("64K") >= 2 * FX_COUNT(kinds));
}

/* The initiator has the listing of the last region each time. */
static void listed_key_is_used_again(void)
{
	list_regions("64M");
	open_pair(true, (struct fx_config){ .buf_size = 4 * FX_MIB });
	a->peer_key = 999;
	for (size_t i = 0; i < 2 * FX_COUNT(kinds); i++) {
		const size_t len = kinds[i / 2], at = i * FX_LARGE;
		struct fid_mr *mr;

		CHECK_OK(fi_mr_reg(b->domain, b->buf + at, FX_LARGE,
				   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 999, 0,
				   &mr, NULL));
		memset(b->buf, 0, at);
		fx_fill(i % 2 ? b->buf + at : a->buf, len, i);
		post_rma(i % 2 ? FX_READ : FX_WRITE, 0, len, 0,
			 i % 2 ? 0 : FI_DELIVERY_COMPLETE);
		fx_find_tx(a, 0);
		CHECK_PAYLOAD(a->buf, len, i);
		CHECK_PAYLOAD(b->buf + at, len, i);
		CHECK_ZERO(b->buf, at);
		CHECK_OK(fi_close(&mr->fid));
	}
	fx_rdm_close(&pair);
}

/* The first write is not over before its initiator has polled. */
static void fence_is_queued(void)
{
	char word[WORD];
	struct iovec iov = { word, WORD };
	struct fi_rma_iov remote;
	struct fi_msg_rma msg = { .msg_iov = &iov,
				  .iov_count = 1,
				  .rma_iov = &remote,
				  .rma_iov_count = 1,
				  .context = a };

	fx_need_braid();
	open_pair(true, (struct fx_config){ .caps = FI_FENCE });
	fx_checked_write(a, WORD);
	remote = (struct fi_rma_iov){ FX_LARGE - WORD, WORD, a->peer_key };
	msg.addr = a->peer_addr;
	post_rma(FX_WRITE, 0, FX_LARGE, 0, FI_DELIVERY_COMPLETE);
	fx_fill(word, WORD, 7);
	CHECK_OK(fi_writemsg(a->ep, &msg,
			     FI_FENCE | FI_INJECT | FI_COMPLETION |
				     FI_DELIVERY_COMPLETE));
	memset(word, 0, WORD);
	fx_find_tx(a, 0);
	CHECK_EQ(fx_find(a, a->tx_cq, a).err, 0);
	CHECK_PAYLOAD(b->buf + FX_LARGE - WORD, WORD, 7);
	fx_rdm_close(&pair);
}

static void software_keys_are_the_applications(void)
{
	const uint64_t keys[] = { 0, 1ULL << 40, UINT64_MAX - 1 };
	struct fid_mr *mrs[FX_COUNT(keys)], *twin;

	open_pair(true, (struct fx_config){ 0 });
	for (size_t i = 0; i < FX_COUNT(keys); i++) {
		CHECK_OK(fi_mr_reg(b->domain, b->buf + i * FX_KIB, FX_KIB,
				   FI_REMOTE_WRITE, 0, keys[i], 0, &mrs[i],
				   NULL));
		CHECK_EQ(fi_mr_key(mrs[i]), keys[i]);
	}
	CHECK_EQ(fi_mr_reg(b->domain, b->buf, 1, FI_REMOTE_WRITE, 0, keys[1], 0,
			   &twin, NULL),
		 -FI_ENOKEY);
	for (size_t i = 0; i < FX_COUNT(keys); i++) {
		a->peer_key = keys[i];
		fx_fill(a->buf, 100, i);
		post_rma(FX_WRITE, 0, 100, 24, FI_DELIVERY_COMPLETE);
		fx_find_tx(a, 0);
		CHECK_PAYLOAD(b->buf + i * FX_KIB + 24, 100, i);
		CHECK_OK(fi_close(&mrs[i]->fid));
	}
	fx_rdm_close(&pair);
}

/* Once fi_close() has returned, no more of a write under way may land. */
static void software_region_closes_under_a_write(void)
{
	const size_t len = 4 * FX_MIB;
	struct fid_mr *mr;
	double since = 0;

	fx_need_braid();
	open_pair(true, (struct fx_config){ .buf_size = len });
	mr = fx_register(b, b->buf, len, FI_REMOTE_WRITE);
	a->peer_key = fi_mr_key(mr);
	memset(a->buf, 1, len);
	post_rma(FX_WRITE, 0, len, 0, FI_DELIVERY_COMPLETE);
	while (!*(volatile char *)b->buf) {
		fx_idle(&since, "the write to begin");
		fx_progress(a);
	}
	CHECK_OK(fi_close(&mr->fid));
	memset(b->buf, 0, len);
	fx_find(a, a->tx_cq, a->buf);
	fx_expect_quiet(a);
	CHECK_ZERO(b->buf, len);
	fx_checked_exchange(a, FX_MEDIUM);
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(hardware_transfers),
	FX_CASE(software_transfers),
	FX_CASE(hardware_remote_vectors),
	FX_CASE(software_remote_vectors),
	FX_CASE(hardware_order),
	FX_CASE(software_order),
	FX_CASE(hardware_fence),
	FX_CASE(software_fence),
	FX_CASE(hardware_denied),
	FX_CASE(software_denied),
	FX_CASE(listed_transfers),
	FX_CASE(listed_remote_vectors),
	FX_CASE(listed_order),
	FX_CASE(listed_fence),
	FX_CASE(listed_denied),
	FX_CASE(listed_needs_nothing_of_its_target),
	FX_CASE(listed_key_is_used_again),
	FX_CASE(region_over_the_pin_size_is_the_softwares),
	FX_CASE(fence_is_queued),
	FX_CASE(hardware_needs_no_target_progress),
	FX_CASE(software_keys_are_the_applications),
	FX_CASE(software_region_closes_under_a_write),
};

FX_MAIN(cases)
