/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hands log lines to libfabric, formatting only those that it will print. */
#include "util/debug.h"
#include "util/log.h"

#include <stdarg.h>

#include "util/map.h"

#define MOST_TOLD 64

void braid_log(enum fi_log_level level, const char *func, int line,
	       const char *fmt, ...)
{
	int saved = errno;
	char text[512];
	va_list args;

	if (!fi_log_enabled(&braid_provider, level, FI_LOG_CORE))
		return;
	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	fi_log(&braid_provider, level, FI_LOG_CORE, func, line, "%s\n", text);
	errno = saved;
}

/* Beyond MOST_TOLD texts, the oldest are forgotten. */
static bool is_news(const char *text)
{
	static _Atomic uint64_t told[MOST_TOLD];
	static atomic_uint count;
	uint64_t hash = braid_hash_bytes(text, strlen(text), 0);

	for (size_t i = 0; i < MOST_TOLD; i++)
		if (told[i] == hash)
			return false;
	told[count++ % MOST_TOLD] = hash;
	return true;
}

void braid_tell(const char *fmt, ...)
{
	char text[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (fi_log_enabled(&braid_provider, FI_LOG_WARN, FI_LOG_CORE))
		braid_warn("%s", text);
	else if (is_news(text))
		fprintf(stderr, "braid: %s\n", text);
}

void braid_broken(const char *file, int line, const char *what)
{
	fprintf(stderr, "braid: %s:%d: broken invariant: %s\n", file, line,
		what);
	abort();
}
