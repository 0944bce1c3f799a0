/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * N threads of one domain, each of which sends 8-byte tagged messages to its
 * own endpoint or context.  It prints the rate of all together, and how often
 * they took a mutex and had to wait for one.  Under callgrind the threads take
 * turns, a window at a time, and it dumps their instructions.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "../common/sibling.h"
#include "batch.h"

#define MOST_THREADS 16
#define CONTEXT_BITS 8
#define TIMED_SECONDS 0.5
#define COUNTED_WINDOWS 32
#define SETTLE_MICROSECONDS 3000

static struct seat {
	_Alignas(64) struct fx_side side;
	struct fid_ep *rx;
	sem_t turn;
	size_t windows, locks, waits;
} seats[MOST_THREADS];

static struct fx_side elder;
static struct fid_ep *sep;
static size_t count;
static pthread_barrier_t barrier;
static char label[64];
static _Thread_local struct seat *watched;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	static int (*real)(pthread_mutex_t * mutex);

	if (!real)
		real = dlsym(RTLD_NEXT, "pthread_mutex_lock");
	if (watched) {
		watched->locks++;
		if (!pthread_mutex_trylock(mutex))
			return 0;
		watched->waits++;
	}
	return real(mutex);
}

/* One CQ serves both directions. */
static void open_seat(struct seat *seat, int index)
{
	struct fx_side *side = &seat->side;

	fx_sibling_open(side, &elder);
	if (sep) {
		CHECK_OK(fi_tx_context(sep, index, NULL, &side->ep, NULL));
		CHECK_OK(fi_rx_context(sep, index, NULL, &seat->rx, NULL));
	} else {
		CHECK_OK(
			fi_endpoint(elder.domain, elder.info, &side->ep, NULL));
		CHECK_OK(fi_ep_bind(side->ep, &elder.av->fid, 0));
		seat->rx = side->ep;
	}
	CHECK_OK(fi_ep_bind(side->ep, &side->tx_cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_ep_bind(seat->rx, &side->tx_cq->fid, FI_RECV));
	CHECK_OK(fi_enable(side->ep));
	if (sep)
		CHECK_OK(fi_enable(seat->rx));
	side->peer_addr = fx_insert(side, sep ? sep : side->ep);
	if (sep)
		side->peer_addr =
			fi_rx_addr(side->peer_addr, index, CONTEXT_BITS);
	CHECK_OK(sem_init(&seat->turn, 0, !index));
}

/* With `counted`, the device gets time, so that no poll spins. */
static void run_window(struct seat *seat, bool counted)
{
	struct fx_side *side = &seat->side;
	uint64_t *from = (uint64_t *)side->buf, *to = from + BATCH_WINDOW;
	struct fi_cq_tagged_entry entries[BATCH_WINDOW];
	double since = 0;

	for (size_t i = 0; i < BATCH_WINDOW; i++)
		from[i] = seat->windows * BATCH_WINDOW + i + 1;
	if (counted)
		BATCH_COUNT();
	for (size_t i = 0; i < BATCH_WINDOW; i++)
		CHECK_OK(fi_trecv(seat->rx, &to[i], sizeof(*to), NULL,
				  FI_ADDR_UNSPEC, i, 0, NULL));
	for (size_t i = 0; i < BATCH_WINDOW; i++)
		FX_POST(side, fi_tsend(side->ep, &from[i], sizeof(*from), NULL,
				       side->peer_addr, i, NULL));
	for (ssize_t left = 2L * BATCH_WINDOW, ret; left;) {
		if (counted) {
			BATCH_UNCOUNT();
			usleep(SETTLE_MICROSECONDS);
			BATCH_COUNT();
		}
		ret = fi_cq_read(side->tx_cq, entries, FX_COUNT(entries));
		if (ret == -FI_EAGAIN)
			fx_idle(&since, "a window to complete");
		else if (ret < 0)
			FAIL("a message has failed");
		else
			left -= ret;
	}
	if (counted)
		BATCH_UNCOUNT();
	CHECK(!memcmp(from, to, BATCH_WINDOW * sizeof(*to)));
	seat->windows++;
}

static void warm_up(struct seat *seat)
{
	for (int i = 0; i < 8; i++)
		run_window(seat, false);
	pthread_barrier_wait(&barrier);
}

static void *race(void *object)
{
	struct seat *seat = object;
	double end;

	warm_up(seat);
	seat->windows = 0;
	watched = seat;
	for (end = fx_now() + TIMED_SECONDS; fx_now() < end;)
		run_window(seat, false);
	watched = NULL;
	return NULL;
}

static void *take_turns(void *object)
{
	struct seat *seat = object;

	warm_up(seat);
	if (seat == seats)
		CALLGRIND_START_INSTRUMENTATION;
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < 2 * COUNTED_WINDOWS; i++) {
		while (sem_wait(&seat->turn))
			CHECK_EQ(errno, EINTR);
		if (seat == seats && i == COUNTED_WINDOWS)
			CALLGRIND_ZERO_STATS;
		run_window(seat, true);
		if (seat == &seats[count - 1] && i == 2 * COUNTED_WINDOWS - 1) {
			CALLGRIND_DUMP_STATS_AT(label);
			CALLGRIND_STOP_INSTRUMENTATION;
		}
		CHECK_OK(sem_post(&seats[(seat - seats + 1) % count].turn));
	}
	return NULL;
}

static void report(const char *kind)
{
	double messages = 0, locks = 0, waits = 0;

	for (size_t i = 0; i < count; i++) {
		messages += (double)(seats[i].windows * BATCH_WINDOW);
		locks += (double)seats[i].locks;
		waits += (double)seats[i].waits;
	}
	printf("messages/s,%s %zu,%f\n", kind, count, messages / TIMED_SECONDS);
	printf("mutexes/1000 messages,%s %zu,%f\n", kind, count,
	       1000 * locks / messages);
	printf("waits/1000 messages,%s %zu,%f\n", kind, count,
	       1000 * waits / messages);
}

static void measure(const char *kind)
{
	struct fi_ep_attr *attr = elder.info->ep_attr;

	if (!strcmp(kind, "contexts")) {
		attr->tx_ctx_cnt = attr->rx_ctx_cnt = count;
		CHECK_OK(fi_scalable_ep(elder.domain, elder.info, &sep, NULL));
		CHECK_OK(fi_scalable_ep_bind(sep, &elder.av->fid, 0));
		CHECK_OK(fi_enable(sep));
	}
	memset(seats, 0, sizeof(seats));
	for (size_t i = 0; i < count; i++)
		open_seat(&seats[i], (int)i);
	snprintf(label, sizeof(label), "%zu %zu",
		 count * COUNTED_WINDOWS * BATCH_WINDOW, count);
	CHECK_OK(pthread_barrier_init(&barrier, NULL, count));
	fx_in_threads(RUNNING_ON_VALGRIND ? take_turns : race, seats,
		      sizeof(*seats), count);
	pthread_barrier_destroy(&barrier);
	if (!RUNNING_ON_VALGRIND)
		report(kind);

	/* ofi_rxm 1.17 can crash in closing an endpoint that is its own peer.
	 */
	if (!fx_is_braid()) {
		fflush(stdout);
		_exit(0);
	}
	for (size_t i = 0; i < count; i++) {
		if (sep)
			CHECK_OK(fi_close(&seats[i].rx->fid));
		fx_sibling_close(&seats[i].side);
	}
	if (sep)
		CHECK_OK(fi_close(&sep->fid));
}

int main(int argc, char **argv)
{
	struct fx_config config =
		fx_rdm((struct fx_config){ .threading = FI_THREAD_COMPLETION,
					   .buf_size = 4 * FX_KIB,
					   .no_desc = true });
	bool contexts = argc > 1 && !strcmp(argv[1], "contexts");

	if (argc < 3) {
		fprintf(stderr, "usage: %s endpoints|contexts THREADS...\n%s\n",
			argv[0], "scripts/bench runs this.");
		return 2;
	}
	if (contexts)
		config.caps |= FI_NAMED_RX_CTX;
	for (int i = 2; i < argc; i++) {
		count = strtoul(argv[i], NULL, 10);
		CHECK(count && count <= MOST_THREADS);
		fx_open(&elder, &config);
		if (contexts) {
			CHECK_OK(fi_close(&elder.av->fid));
			CHECK_OK(fi_av_open(
				elder.domain,
				&(struct fi_av_attr){ .rx_ctx_bits =
							      CONTEXT_BITS },
				&elder.av, NULL));
		}
		measure(argv[1]);
		fx_close(&elder);
	}
	return 0;
}
