/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a build with --enable-debug adds: checks of invariants, and a trace of
 * packets and transitions at FI_LOG_LEVEL=debug.  Other builds compile both
 * away.
 */
#ifndef BRAID_UTIL_DEBUG_H
#define BRAID_UTIL_DEBUG_H

#include "util/log.h"

#ifndef BRAID_DEBUG
#define BRAID_DEBUG 0
#endif

#define braid_trace(...)                                                       \
	(BRAID_DEBUG                                                           \
		 ? braid_log(FI_LOG_DEBUG, __func__, __LINE__, __VA_ARGS__)    \
		 : (void)0)

#define BRAID_ASSERT(condition)                                                \
	(BRAID_DEBUG && !(condition)                                           \
		 ? braid_broken(__FILE__, __LINE__, #condition)                \
		 : (void)0)

_Noreturn void braid_broken(const char *file, int line, const char *what);

#endif
