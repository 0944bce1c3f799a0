/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hands log lines to libfabric, formatting only those that it will print. */
#include "util/debug.h"
#include "util/log.h"

#include <stdarg.h>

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

void braid_broken(const char *file, int line, const char *what)
{
	fprintf(stderr, "braid: %s:%d: broken invariant: %s\n", file, line,
		what);
	abort();
}
