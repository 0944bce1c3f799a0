/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Atomics on the same words by every path: a request to the device, a loop of
 * them, and a packet that the target carries out.  $BRAID_ROUNDS sets how long.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/remote.h"
#include "amo.h"

#define SIDES 4
#define ROUNDS 8
#define BURST 60

/* The start of the target's buffer.  The narrow pair shares one 64-bit word. */
struct words {
	union amo_values wide, narrow, real;
};

static const struct row {
	enum fi_datatype type;
	size_t at;
	uint64_t start; /* the integers overflow early on */
} rows[] = {
	{ FI_UINT64, offsetof(struct words, wide), UINT64_MAX - 50 },
	{ FI_UINT32, offsetof(struct words, narrow), UINT32_MAX - 50 },
	{ FI_DOUBLE, offsetof(struct words, real), 0 },
};

/* What one initiator has done. */
struct tally {
	struct words added;
	uint64_t changes, notices;
};

static struct fx_side sides[SIDES], *const target = sides;
static struct tally tallies[SIDES];
static atomic_uint finished;
static uint64_t notices;

static struct fx_config configure(const char *bits, struct fx_config config)
{
	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_PIN_UNWATCHED", "1", 1));
	if (bits)
		CHECK_OK(setenv("FI_BRAID_DEVICE_ATOMICS", bits, 1));
	config.caps |= FI_RMA | FI_ATOMIC;
	config.order = AMO_ORDERS;
	config.threading = FI_THREAD_DOMAIN;
	config.buf_size = 4 * FX_KIB;
	return config;
}

static void aim_at_target(struct fx_side *side, fi_addr_t addr)
{
	side->peer_addr = addr;
	side->peer_buf = fx_rma_addr(target, target->buf);
	side->peer_key = fi_mr_key(target->mr);
}

static void open_sides(size_t count, struct fx_config config)
{
	fx_group_open(sides, count, config);
	for (size_t i = 0; i < count; i++)
		aim_at_target(&sides[i], 0);
}

static size_t place(const struct row *row, size_t element)
{
	return row->at + element * amo_size(row->type);
}

static void set_start(void *words)
{
	for (const struct row *row = rows; row < rows + FX_COUNT(rows); row++)
		for (size_t i = 0; i < AMO_ELEMENTS; i++)
			amo_store(row->type, (char *)words + place(row, i),
				  row->start);
}

static void read_notices(void)
{
	struct fi_cq_err_entry entry;

	while (fx_poll(target->rx_cq, &entry)) {
		CHECK_OK(-entry.err);
		CHECK(entry.flags & FI_REMOTE_CQ_DATA);
		notices++;
	}
}

static void post(struct fx_side *side, struct amo *amo)
{
	struct tally *tally = &tallies[side - sides];

	amo_post(side, amo);
	tally->changes += amo->op != FI_ATOMIC_READ;
	tally->notices += amo->form == AMO_WITH_DATA;
	if (amo->op == FI_SUM)
		amo_apply(amo, &tally->added);
}

static void await(struct fx_side *side, const struct amo *amo)
{
	if (amo->form != AMO_INJECT)
		CHECK_OK(-fx_find(side, side->tx_cq, amo).err);
}

static void add_by_swapping(struct fx_side *side, enum fi_datatype type,
			    size_t at)
{
	struct amo amo = { .type = type, .op = FI_ATOMIC_READ, .at = at };

	for (;;) {
		uint64_t found;

		post(side, &amo);
		await(side, &amo);
		found = amo_load(type, &amo.results);
		if (amo.op == FI_CSWAP && found == amo.compare)
			break;
		amo.op = FI_CSWAP;
		amo.compare = found;
		amo.operand = found + 1;
	}
	amo.op = FI_SUM;
	amo.operand = 1;
	amo_apply(&amo, &tallies[side - sides].added);
}

/* Flipping the top bit commutes with sums, so a pair of flips cancels out. */
static void mix(struct fx_side *side, const struct row *row, size_t element)
{
	const uint64_t top = 1ULL << (8 * amo_size(row->type) - 1);
	struct amo amos[] = {
		{ .op = FI_SUM, .operand = 2 },
		{ .op = FI_SUM, .operand = 3, .vector = true },
		{ .op = FI_SUM, .operand = 5, .form = AMO_INJECT },
		{ .op = FI_SUM, .operand = 7, .form = AMO_WITH_DATA },
		{ .op = FI_SUM, .operand = 11, .form = AMO_PLAIN },
		{ .op = FI_BXOR, .operand = top },
		{ .op = FI_BXOR, .operand = top, .form = AMO_PLAIN },
	};
	const size_t count = FX_COUNT(amos) - (row->type == FI_DOUBLE ? 2 : 0);

	for (size_t i = 0; i < count; i++) {
		amos[i].type = row->type;
		amos[i].at = place(row, amos[i].vector ? 0 : element);
		post(side, &amos[i]);
	}
	for (size_t i = 0; i < count; i++)
		await(side, &amos[i]);
	/* This fetches, so everything before it has been carried out. */
	add_by_swapping(side, row->type, place(row, element));
}

static void *contend(void *argument)
{
	struct fx_side *side = argument;
	const size_t rounds = fx_env_number("BRAID_ROUNDS", ROUNDS);
	uint64_t seed = side - sides;

	for (size_t round = 0; round < rounds; round++) {
		for (size_t i = 0; i < FX_COUNT(rows); i++)
			mix(side, &rows[i], fx_random(&seed) % AMO_ELEMENTS);
		if (side == target)
			read_notices();
	}
	finished++;
	return NULL;
}

static void check_sum(const struct row *row, size_t at)
{
	uint64_t sum = row->start, want;

	for (size_t i = 0; i < SIDES; i++)
		sum += amo_load(row->type, (char *)&tallies[i].added + at);
	want = row->type == FI_UINT32 ? (uint32_t)sum : sum;
	CHECK_EQ(amo_load(row->type, target->buf + at), want);
}

static void check_tallies(void)
{
	struct tally all = { 0 };
	double since = 0;

	for (const struct row *row = rows; row < rows + FX_COUNT(rows); row++)
		for (size_t i = 0; i < AMO_ELEMENTS; i++)
			check_sum(row, place(row, i));
	for (size_t i = 0; i < SIDES; i++) {
		all.changes += tallies[i].changes;
		all.notices += tallies[i].notices;
	}
	while (notices < all.notices ||
	       (target->rx_cntr &&
		fi_cntr_read(target->rx_cntr) < all.changes)) {
		read_notices();
		fx_progress(target);
		fx_idle(&since, "the target's completions and counter");
	}
	CHECK_EQ(notices, all.notices);
	if (!target->rx_cntr)
		return;
	fx_expect_quiet(target);
	CHECK_EQ(fi_cntr_read(target->rx_cntr), all.changes);
}

static void count_changes(void)
{
	CHECK_OK(fi_cntr_open(target->domain, &(struct fi_cntr_attr){ 0 },
			      &target->rx_cntr, NULL));
	CHECK_OK(
		fi_mr_bind(target->mr, &target->rx_cntr->fid, FI_REMOTE_WRITE));
	CHECK_OK(fi_mr_enable(target->mr));
}

/* Each side has a thread and a domain.  The target is an initiator too. */
static void sums(struct fx_config config)
{
	pthread_t threads[SIDES];

	open_sides(SIDES, config);
	if (config.caps & FI_RMA_EVENT)
		count_changes();
	set_start(target->buf);
	for (size_t i = 0; i < SIDES; i++)
		fx_wait_alone(&sides[i]);
	for (size_t i = 1; i < SIDES; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, contend, &sides[i]));
	contend(target);
	while (finished < SIDES) {
		read_notices();
		usleep(100);
	}
	for (size_t i = 1; i < SIDES; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	for (size_t i = 0; i < SIDES; i++)
		sides[i].ring = &sides[(i + 1) % SIDES];
	check_tallies();
	fx_group_close(sides, SIDES);
}

/* The child sends only packets, as the first release does. */
static void sums_with_packets_from_another_process(void)
{
	struct fx_config config;
	struct fx_remote remote;
	struct fx_side *side;
	int status, fds[2];
	pid_t child;

	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	child = fork();
	CHECK(child >= 0);
	if (!child)
		CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	remote = (struct fx_remote){ fds[!child], child != 0 };
	close(fds[!!child]);
	side = &sides[!child];
	config = fx_rdm(configure(child ? "32" : "0",
				  (struct fx_config){ .no_desc = true }));
	fx_open(side, &config);
	set_start(side->buf);
	fx_remote_join(&remote, side);
	if (child)
		aim_at_target(side, fx_insert(side, side->ep));
	contend(side);
	fx_remote_swap(&remote, side, &tallies[!child], &tallies[!!child],
		       sizeof(*tallies));
	if (child)
		check_tallies();
	fx_remote_sync(&remote, side);
	fx_close(side);
	if (!child)
		_exit(0);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

/* Few of these commute, and a comparison succeeds only in its turn. */
static void check_burst(const struct row *row, uint64_t seed)
{
	static const struct amo kinds[] = {
		{ .op = FI_SUM },
		{ .op = FI_BXOR },
		{ .op = FI_SUM, .vector = true },
		{ .op = FI_CSWAP },
		{ .op = FI_PROD, .form = AMO_PLAIN },
		{ .op = FI_SUM, .form = AMO_INJECT },
		{ .op = FI_BXOR, .form = AMO_INJECT, .vector = true },
		{ .op = FI_ATOMIC_READ },
		{ .op = FI_ATOMIC_WRITE },
	};
	struct amo amos[BURST];
	uint64_t before[BURST];
	struct words model;

	memcpy(&model, target->buf, sizeof(model));
	for (size_t i = 0; i < BURST; i++) {
		struct amo *amo = &amos[i];

		*amo = kinds[i + 1 < BURST ? fx_random(&seed) % FX_COUNT(kinds)
					   : 0];
		amo->type = row->type;
		amo->at = row->at;
		amo->operand = fx_random(&seed) | 1;
		amo->compare = before[i] =
			amo_load(row->type, (char *)&model + row->at);
		amo_apply(amo, &model);
		amo_post(&sides[1], amo);
	}
	for (size_t i = 0; i < BURST; i++) {
		await(&sides[1], &amos[i]);
		if (amos[i].form == AMO_FETCH &&
		    amo_load(row->type, &amos[i].results) != before[i])
			FAIL("request %zu, operation %d on type %d, was out of turn",
			     i, amos[i].op, row->type);
	}
	CHECK(!memcmp(target->buf, (char *)&model, sizeof(model)));
}

/* The first burst also waits for the connection and for the key's look-up. */
static void order(struct fx_config config)
{
	open_sides(2, config);
	for (uint64_t seed = 0; seed < 4; seed++)
		check_burst(&rows[seed % 2], seed);
	fx_group_close(sides, 2);
}

#define ALL_MODES(test, bits)                                                  \
	static void test##_device_keys_##bits(void)                            \
	{                                                                      \
		test(configure(#bits, (struct fx_config){ 0 }));               \
	}                                                                      \
	static void test##_own_keys_##bits(void)                               \
	{                                                                      \
		test(configure(#bits,                                          \
			       (struct fx_config){ .own_keys = true }));       \
	}

ALL_MODES(sums, 64)
ALL_MODES(sums, 32)
ALL_MODES(order, 64)
ALL_MODES(order, 32)

static void sums_in_software(void)
{
	sums(configure("0", (struct fx_config){ 0 }));
}

static void sums_are_counted(void)
{
	sums(configure("32", (struct fx_config){ .caps = FI_RMA_EVENT,
						 .progress = FI_PROGRESS_AUTO,
						 .own_keys = true }));
}

static void *keep_storing(void *argument)
{
	volatile uint32_t *mine = argument;

	for (uint32_t value = 0; !finished; *mine = ++value)
		if (*mine != value)
			FAIL("an atomic undid a store to its neighbour");
	return NULL;
}

/* FI_BRAID_DEVICE_ATOMICS=32 gives this up, so the default is what is tested.
 */
static void stores_beside_narrow_atomics_last(void)
{
	const size_t count = 25 * fx_env_number("BRAID_ROUNDS", ROUNDS);
	uint32_t want = 0;
	pthread_t thread;

	open_sides(2, configure(NULL, (struct fx_config){ 0 }));
	CHECK_OK(pthread_create(&thread, NULL, keep_storing,
				target->buf + sizeof(want)));
	for (size_t i = 0; i < count; i++) {
		struct amo amo = { .type = FI_UINT32,
				   .op = i % 2 ? FI_SUM : FI_BXOR,
				   .operand = i };

		amo_post(&sides[1], &amo);
		await(&sides[1], &amo);
		CHECK_EQ(amo.results.narrow[0], want);
		amo_apply(&amo, &want);
	}
	finished++;
	CHECK_OK(pthread_join(thread, NULL));
	fx_group_close(sides, 2);
}

static const struct fx_case cases[] = {
	FX_CASE(sums_device_keys_64),
	FX_CASE(sums_device_keys_32),
	FX_CASE(sums_own_keys_64),
	FX_CASE(sums_own_keys_32),
	FX_CASE(sums_in_software),
	FX_CASE(sums_are_counted),
	FX_CASE(sums_with_packets_from_another_process),
	FX_CASE(order_device_keys_64),
	FX_CASE(order_device_keys_32),
	FX_CASE(order_own_keys_64),
	FX_CASE(order_own_keys_32),
	FX_CASE(stores_beside_narrow_atomics_last),
};

FX_MAIN(cases)
