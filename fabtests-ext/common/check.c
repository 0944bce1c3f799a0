/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a case calls to fail, skip, wait and learn about its test bed. */
#include "harness.h"

#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#define HANG_SECONDS 20
#define LINGER_SECONDS 0.15
#define IDLE_MICROSECONDS 100

/* Other threads may be inside the provider, so no exit handler may run. */
static _Noreturn void leave(int status)
{
	fflush(NULL);
	_exit(status);
}

void fx_fail(const char *file, int line, const char *format, ...)
{
	va_list args;

	printf("%s:%d: ", file, line);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	leave(EXIT_FAILURE);
}

void fx_mismatch(const char *file, int line, const char *text, long long got,
		 long long want)
{
	fx_fail(file, line, "%s is %lld%s%s, not %lld", text, got,
		got < 0 ? ": " : "", got < 0 ? fi_strerror((int)-got) : "",
		want);
}

void fx_skip(const char *reason)
{
	printf("skipping: %s\n", reason);
	leave(FX_EXIT_SKIP);
}

void fx_check_text(const char *file, int line, const char *text,
		   const char *part)
{
	if (!text || !strstr(text, part))
		fx_fail(file, line, "\"%s\" is not in \"%s\"", part,
			text ? text : "");
}

void fx_check_refused(const char *file, int line, const char *text,
		      long long got, long long want)
{
	fx_check_eq(file, line, text, got, want);
	if (fx_is_braid() && !strstr(fx_log_take(), ":braid:"))
		fx_fail(file, line, "%s logged no cause", text);
}

const char *fx_log_take(void)
{
	static char text[1 << 18];
	static off_t taken;
	ssize_t len = pread(STDERR_FILENO, text, sizeof(text) - 1, taken);

	CHECK(len >= 0);
	taken += len;
	text[len] = '\0';
	return text;
}

const char *fx_env(const char *name)
{
	const char *value = getenv(name);

	if (!value || !*value) {
		printf("%s is not set\n", name);
		fx_skip("the case needs another topology");
	}
	return value;
}

unsigned long fx_env_number(const char *name, unsigned long fallback)
{
	const char *text = getenv(name);
	unsigned long value;
	char *end;

	if (!text)
		return fallback;
	value = strtoul(text, &end, 0);
	if (end == text || *end)
		FAIL("%s=%s is not a number", name, text);
	return value;
}

bool fx_is_braid(void)
{
	const char *provider = getenv("FI_PROVIDER");

	return provider && !strcmp(provider, "braid");
}

void fx_need_braid(void)
{
	if (!fx_is_braid())
		fx_skip("only braid promises this");
}

double fx_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double pause_and_measure(double *since)
{
	if (*since == 0)
		*since = fx_now();
	usleep(IDLE_MICROSECONDS);
	return fx_now() - *since;
}

void fx_idle(double *since, const char *awaited)
{
	if (pause_and_measure(since) > HANG_SECONDS)
		FAIL("gave up waiting for %s", awaited);
}

bool fx_linger(double *since)
{
	return pause_and_measure(since) < LINGER_SECONDS;
}
