/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A region with the application's key, which a peer reaches through the device,
 * gets new pages or gives way to another region with the same key.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "amo.h"

#define WORD sizeof(uint64_t)
#define DATA 0x12345678
#define USER_MODE_ONLY 1 /* RHEL 8's headers lack UFFD_USER_MODE_ONLY */
#define PIN_SIZE "8M"
#define OVER_PIN_SIZE (16 * FX_MIB)
#define SLOT (64 * FX_KIB) /* whole pages on every processor */
#define LENGTH (FX_COUNT(steps) * SLOT)

/* Each step has a slot of its own, in the region and in a's buffer. */
static const struct step {
	enum {
		WRITE,
		WRITE_DATA,
		INJECT,
		READ,
		ATOMIC
	} call;
	size_t len;
	enum fi_op op;
	enum amo_form form;
} steps[] = {
	{ WRITE, .len = WORD },	  { READ, .len = WORD },
	{ ATOMIC, .op = FI_SUM }, { WRITE_DATA, .len = 100 },
	{ INJECT, .len = WORD },  { ATOMIC, .op = FI_SUM, .form = AMO_INJECT },
	{ WRITE, .len = SLOT },	  { ATOMIC, .op = FI_BXOR },
	{ READ, .len = SLOT },
};

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;
static struct amo amos[FX_COUNT(steps)];
static char model[LENGTH], before[LENGTH];
static uint64_t key = 1000;
static char *moved; /* the pages that mremap() took from the region */

static void open_pair(void)
{
	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_PIN_SIZE", PIN_SIZE, 1));
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
					       .own_keys = true });
}

static char *map(void *at, size_t len)
{
	char *buf =
		mmap(at, len, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);

	CHECK(buf != MAP_FAILED);
	return buf;
}

static struct fid_mr *expose(char *buf, size_t len)
{
	struct fid_mr *mr;

	CHECK_OK(fi_mr_reg(b->domain, buf, len,
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr,
			   NULL));
	return mr;
}

/* A peer goes on sending packets for a key that it has found unpinned. */
static struct fid_mr *expose_with_new_key(char *buf)
{
	key++;
	return expose(buf, LENGTH);
}

static void post_step(size_t index)
{
	const struct step *step = &steps[index];
	const size_t at = index * SLOT;
	struct fx_request request = { .op = FX_WRITE,
				      .at = at,
				      .len = step->len,
				      .peer_at = at,
				      .flags = FI_DELIVERY_COMPLETE,
				      .data = DATA };

	if (step->call == ATOMIC) {
		amos[index] = (struct amo){ .form = step->form,
					    .type = FI_UINT64,
					    .op = step->op,
					    .at = at,
					    .operand = DATA };
		amo_post(a, &amos[index]);
		amo_apply(&amos[index], model);
	} else if (step->call == READ) {
		request.op = FX_READ;
		request.flags = 0;
		fx_post(a, &request);
	} else if (step->call == INJECT) {
		FX_POST(a, fi_inject_write(a->ep, a->buf + at, step->len,
					   a->peer_addr, at, a->peer_key));
	} else {
		if (step->call == WRITE_DATA)
			request.flags |= FI_REMOTE_CQ_DATA;
		fx_post(a, &request);
	}
	if (step->call < READ)
		memcpy(model + at, a->buf + at, step->len);
}

static bool is_injected(const struct step *step)
{
	return step->call == INJECT || step->form == AMO_INJECT;
}

static int await_step(size_t index)
{
	const void *context = a->buf + index * SLOT;

	if (steps[index].call == ATOMIC)
		context = &amos[index];
	return fx_find(a, a->tx_cq, context).err;
}

static void check_step(size_t index, const char *region)
{
	const struct step *step = &steps[index];
	const size_t at = index * SLOT;
	double since = 0;

	if (is_injected(step)) {
		while (memcmp(region + at, model + at, WORD) != 0) {
			fx_progress(a);
			fx_idle(&since, "an injected operation");
		}
		return;
	}
	CHECK_OK(-await_step(index));
	if (step->call == ATOMIC)
		CHECK_EQ(amos[index].results.wide[0],
			 amo_load(FI_UINT64, before + at));
	else if (step->call == READ)
		CHECK(!memcmp(a->buf + at, before + at, step->len));
	else if (step->call == WRITE_DATA)
		CHECK_EQ(fx_expect(b, b->rx_cq, NULL, 0).data, DATA);
}

/* Queues every step, from `first` round, and checks that each acted once. */
static void burst(char *region, size_t first)
{
	static uint64_t seed;

	fx_fill(before, LENGTH, ++seed);
	fx_fill(a->buf, LENGTH, ++seed);
	memcpy(model, before, LENGTH);
	memcpy(region, before, LENGTH);
	for (size_t i = 0; i < FX_COUNT(steps); i++)
		post_step((first + i) % FX_COUNT(steps));
	for (size_t i = 0; i < FX_COUNT(steps); i++)
		check_step(i, region);
	CHECK(!memcmp(region, model, LENGTH));
}

/* Aims at the region.  After one write, a read needs nothing of the target. */
static void reach_by_device(const char *region, struct fid_mr *mr)
{
	a->peer_key = fi_mr_key(mr);
	fx_fill(a->buf, WORD, key);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .len = WORD,
					 .flags = FI_DELIVERY_COMPLETE });
	fx_find_tx(a, 0);
	CHECK_PAYLOAD(region, WORD, key);
	a->peer = NULL;
	fx_post(a,
		&(struct fx_request){ .op = FX_READ, .at = WORD, .len = WORD });
	fx_find_tx(a, WORD);
	CHECK_PAYLOAD(a->buf + WORD, WORD, key);
	a->peer = b;
}

static void need_userfaultfd(void)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);

	if (fd < 0)
		fx_skip("there is no userfaultfd");
	close(fd);
}

/* Each step in turn is the first to meet the change. */
static void change_pages(void (*change)(char *region))
{
	need_userfaultfd();
	open_pair();
	for (size_t first = 0; first < FX_COUNT(steps); first++) {
		char *region = map(NULL, LENGTH);
		struct fid_mr *mr = expose_with_new_key(region);

		reach_by_device(region, mr);
		change(region);
		burst(region, first);
		if (moved) {
			CHECK_PAYLOAD(moved, WORD, key);
			CHECK_ZERO(moved + WORD, LENGTH - WORD);
			CHECK_OK(munmap(moved, LENGTH));
		}
		reach_by_device(b->buf, b->mr);
		CHECK_OK(fi_close(&mr->fid));
		CHECK_OK(munmap(region, LENGTH));
	}
	fx_rdm_close(&pair);
}

static void unmap(char *region)
{
	CHECK_OK(munmap(region, LENGTH));
	map(region, LENGTH);
}

static void map_over(char *region)
{
	map(region, LENGTH);
}

static void map_over_one(char *region)
{
	map(region + LENGTH - SLOT, getpagesize());
}

static void discard(char *region)
{
	CHECK_OK(madvise(region, LENGTH, MADV_DONTNEED));
}

static void move(char *region)
{
	moved = mremap(region, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED,
		       map(NULL, LENGTH));
	CHECK(moved != MAP_FAILED);
	map(region, LENGTH);
}

static void pages_unmapped(void)
{
	change_pages(unmap);
}

static void pages_mapped_over(void)
{
	change_pages(map_over);
}

static void pages_mapped_over_in_part(void)
{
	change_pages(map_over_one);
}

static void pages_discarded(void)
{
	change_pages(discard);
}

static void pages_moved(void)
{
	change_pages(move);
}

static void open_pinning_pair(void)
{
	CHECK_OK(setenv("FI_BRAID_PIN_UNWATCHED", "1", 1));
	open_pair();
}

static void use_key_again(size_t len)
{
	char *old = map(NULL, LENGTH), *region = map(NULL, len);

	open_pinning_pair();
	for (size_t first = 0; first < FX_COUNT(steps); first++) {
		struct fid_mr *mr = expose_with_new_key(old);

		reach_by_device(old, mr);
		CHECK_OK(fi_close(&mr->fid));
		memset(old, 0, WORD);
		mr = expose(region, len);
		burst(region, first);
		CHECK_ZERO(old, LENGTH);
		CHECK_OK(fi_close(&mr->fid));
	}
	fx_rdm_close(&pair);
}

static void key_goes_to_a_pinned_region(void)
{
	use_key_again(LENGTH);
}

static void key_goes_to_an_unpinned_region(void)
{
	use_key_again(OVER_PIN_SIZE);
}

static void closed_key_is_denied(void)
{
	char *region = map(NULL, LENGTH);

	open_pinning_pair();
	for (size_t i = 0; i < FX_COUNT(steps); i++) {
		struct fid_mr *mr;

		if (is_injected(&steps[i]))
			continue;
		mr = expose_with_new_key(region);
		reach_by_device(region, mr);
		CHECK_OK(fi_close(&mr->fid));
		memset(region, 0, WORD);
		fx_fill(a->buf + i * SLOT, SLOT, i);
		post_step(i);
		CHECK_EQ(await_step(i), FI_EACCES);
		CHECK_ZERO(region, LENGTH);
	}
	reach_by_device(b->buf, b->mr);
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(pages_unmapped),
	FX_CASE(pages_mapped_over),
	FX_CASE(pages_mapped_over_in_part),
	FX_CASE(pages_discarded),
	FX_CASE(pages_moved),
	FX_CASE(key_goes_to_a_pinned_region),
	FX_CASE(key_goes_to_an_unpinned_region),
	FX_CASE(closed_key_is_denied),
};

FX_MAIN(cases)
