/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Logging through libfabric.  Whoever first sees an error logs it, once. */
#ifndef BRAID_UTIL_LOG_H
#define BRAID_UTIL_LOG_H

#include "util/base.h"

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

extern struct fi_provider braid_provider;

/* Leaves errno as it was. */
void braid_log(enum fi_log_level level, const char *func, int line,
	       const char *fmt, ...) BRAID_PRINTF(4) __attribute__((cold));

#define braid_warn(...) braid_log(FI_LOG_WARN, __func__, __LINE__, __VA_ARGS__)
#define braid_info(...) braid_log(FI_LOG_INFO, __func__, __LINE__, __VA_ARGS__)

/*
 * A warning about something that the user has typed.  libfabric shows no
 * warning unless FI_LOG_LEVEL is set, so this one then goes to standard error.
 * A text is shown there once, since programs call fi_getinfo() many times.
 */
void braid_tell(const char *fmt, ...) BRAID_PRINTF(1) __attribute__((cold));

/* Logs why a call is refused; its value is the negated `code`. */
#define braid_refuse(code, ...) (braid_warn(__VA_ARGS__), -(code))

#endif
