/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Named test cases and their checks.  Each case runs in a process of its own,
 * so it may set variables that a provider reads once, and a failed check simply
 * exits.  Its standard error holds libfabric's log and is shown if it fails.
 */
#ifndef FX_HARNESS_H
#define FX_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FX_EXIT_SKIP 77
#define FX_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FX_PRINTF(n) __attribute__((format(printf, (n), (n) + 1)))

struct fx_case {
	const char *name;
	void (*run)(void);
};

/* clang-format off */
#define FX_CASE(function) { #function, function }
/* clang-format on */

/* Runs the cases whose names match the arguments' patterns; by default, all. */
int fx_main(int argc, char **argv, const struct fx_case *cases, size_t count);

#define FX_MAIN(cases)                                                         \
	int main(int argc, char **argv)                                        \
	{                                                                      \
		return fx_main(argc, argv, cases, FX_COUNT(cases));            \
	}

_Noreturn void fx_fail(const char *file, int line, const char *format, ...)
	FX_PRINTF(3);
_Noreturn void fx_mismatch(const char *file, int line, const char *text,
			   long long got, long long want);
_Noreturn void fx_skip(const char *reason);

static inline void fx_check(const char *file, int line, const char *text,
			    bool holds)
{
	if (!holds)
		fx_fail(file, line, "false: %s", text);
}

static inline void fx_check_eq(const char *file, int line, const char *text,
			       long long got, long long want)
{
	if (got != want)
		fx_mismatch(file, line, text, got, want);
}

void fx_check_text(const char *file, int line, const char *text,
		   const char *part);
void fx_check_refused(const char *file, int line, const char *text,
		      long long got, long long want);

#define FAIL(...) fx_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) fx_check(__FILE__, __LINE__, #condition, condition)
#define CHECK_EQ(got, want)                                                    \
	fx_check_eq(__FILE__, __LINE__, #got, (long long)(got),                \
		    (long long)(want))
#define CHECK_OK(call) fx_check_eq(__FILE__, __LINE__, #call, call, 0)
#define CHECK_TEXT(text, part) fx_check_text(__FILE__, __LINE__, text, part)

/* The call returns this error, and braid logs a warning during it. */
#define CHECK_REFUSED(call, error)                                             \
	(fx_log_take(),                                                        \
	 fx_check_refused(__FILE__, __LINE__, #call, call, error))

/* What the case has logged since the last call; valid until the next. */
const char *fx_log_take(void);

/* A variable that describes the test bed.  Skips the case if it is not set. */
const char *fx_env(const char *name);
unsigned long fx_env_number(const char *name, unsigned long fallback);

bool fx_is_braid(void);
void fx_need_braid(void);

/* Runs a shell command, which must succeed, and returns the number it prints.
 */
long fx_sh(const char *format, ...) FX_PRINTF(1);

/* A shell command to run after the case, however it ends; the last one first.
 */
void fx_undo(const char *format, ...) FX_PRINTF(1);

double fx_now(void);

/*
 * Call on each turn of a waiting loop, with *since zero at first.  Yields the
 * processor, and fails once the wait is so long that it must be a hang.
 */
void fx_idle(double *since, const char *awaited);

/* True for a moment from the first call: for showing that nothing happens. */
bool fx_linger(double *since);

#endif /* FX_HARNESS_H */
