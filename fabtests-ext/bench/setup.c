/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What an endpoint costs before and between transfers: discovery, connecting, a
 * cached registration and an idle progress thread.  Prints lines of
 * "unit,case,value".
 */
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "../common/rdm.h"

#define SAMPLES 5
#define IDLE_SECONDS 2
#define WRITES 200
#define HANG_SECONDS 60

/* Long enough that no provider copies it to avoid a registration. */
#define UNCOPIED (20 * FX_KIB)

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;
static const char *type_name;

static void report(const char *unit, const char *what, double value)
{
	printf("%s,%s %s,%f\n", unit, type_name, what, value);
}

/* The first call also loads libfabric's providers. */
static void time_getinfo(const struct fx_config *config)
{
	for (int i = 0; i <= SAMPLES; i++) {
		double start = fx_now();

		fi_freeinfo(fx_getinfo(config, NULL, NULL, 0));
		report("ms", i ? "fi_getinfo again" : "fi_getinfo first",
		       1e3 * (fx_now() - start));
	}
}

/* Up to the completion of a first message.  On MSG, opening is part of it. */
static void time_connecting(const struct fx_config *config, const char *what)
{
	uint16_t port = 0;

	fx_pair_prepare(&pair, config, config);
	if (!b->av)
		port = fx_listen(b, b->config.addr);
	for (int i = 0; i < SAMPLES; i++) {
		double start = fx_now();

		if (port) {
			fx_connect(a, port);
		} else {
			fx_pair_join(&pair);
			report("ms", "open two endpoints",
			       1e3 * (fx_now() - start));
			start = fx_now();
		}
		fx_checked_send(a, 8);
		report("ms", what, 1e3 * (fx_now() - start));
		fx_close_ep(a);
		if (port)
			fx_expect_event(b, FI_SHUTDOWN);
		fx_close_ep(b);
	}
	fx_pair_close(&pair);
}

/* Both write the same bytes, so they differ by a hit and its release. */
static void time_cache(struct fx_config config)
{
	struct fx_pair pairs[2];

	config.caps |= FI_RMA;
	for (int cached = 0; cached < 2; cached++) {
		config.no_desc = cached;
		fx_pair_open(&pairs[cached], &config);
		fx_checked_write(&pairs[cached].a, UNCOPIED);
	}
	for (int i = 0; i < 2 * WRITES; i++) {
		struct fx_side *side = &pairs[i % 2].a;
		struct fi_cq_err_entry entry;
		double start = fx_now();

		fx_post(side, &(struct fx_request){ .op = FX_WRITE,
						    .len = UNCOPIED });
		while (!fx_poll(side->tx_cq, &entry))
			CHECK(fx_now() < start + HANG_SECONDS);
		CHECK_OK(-entry.err);
		report("us",
		       i % 2 ? "write from the cache" : "write from a region",
		       1e6 * (fx_now() - start));
	}
	fx_pair_close(&pairs[0]);
	fx_pair_close(&pairs[1]);
}

static double cpu_seconds(void)
{
	struct timespec used;

	CHECK_OK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* What all threads but this one have used: seconds, and times woken. */
static void others_usage(double *seconds, long *wakeups)
{
	struct rusage all, mine;
	struct timespec own;

	CHECK_OK(getrusage(RUSAGE_SELF, &all));
	CHECK_OK(getrusage(RUSAGE_THREAD, &mine));
	CHECK_OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own));
	*seconds =
		cpu_seconds() - (double)own.tv_sec - (double)own.tv_nsec / 1e9;
	*wakeups = all.ru_nvcsw - mine.ru_nvcsw;
}

static void watch_idle_threads(struct fx_config config)
{
	double seconds[2];
	long wakeups[2];

	config.progress = FI_PROGRESS_AUTO;
	fx_pair_open(&pair, &config);
	fx_checked_exchange(a, FX_LARGE);
	fx_recv(b, 0, 8);
	for (int i = 0; i < 2; i++) {
		sleep(i ? IDLE_SECONDS : 1);
		others_usage(&seconds[i], &wakeups[i]);
	}
	/* The two clocks are not read at one instant. */
	if (seconds[1] < seconds[0])
		seconds[1] = seconds[0];
	report("% CPU", "idle threads",
	       100 * (seconds[1] - seconds[0]) / IDLE_SECONDS);
	report("wakeups/s", "idle threads",
	       (double)(wakeups[1] - wakeups[0]) / IDLE_SECONDS);
	fx_pair_close(&pair);
}

int main(int argc, char **argv)
{
	struct fx_config config = { .type = FI_EP_MSG };

	if (argc != 2 || argv[1][0] == '-') {
		fprintf(stderr, "usage: %s msg|rdm\nscripts/bench runs this.\n",
			argv[0]);
		return 2;
	}
	type_name = argv[1];
	if (!strcmp(type_name, "rdm"))
		config = fx_rdm(config);
	time_getinfo(&config);
	time_connecting(&config, "connect");
	if (config.type == FI_EP_MSG)
		time_connecting(&(struct fx_config){ .lanes = 1 },
				"connect with one lane");
	if (config.type == FI_EP_RDM)
		time_cache(config);
	watch_idle_threads(config);
	return 0;
}
