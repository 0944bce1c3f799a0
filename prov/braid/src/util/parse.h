/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Values as people type them: one parser for each kind.  Each ignores
 * surrounding white space and the case of letters, and returns false for
 * anything that it cannot read in exactly one way.
 */
#ifndef BRAID_UTIL_PARSE_H
#define BRAID_UTIL_PARSE_H

#include "util/base.h"

#define BRAID_SPACES " \t\r\n"

/* Whether `text` is NULL, empty or all white space. */
bool braid_is_blank(const char *text);

/* Copies `text` without the white space around it.  False if it is too long. */
bool braid_trim(char *to, size_t size, const char *text);

/* Decimal, or hexadecimal after 0x.  K, M and G are powers of 1024. */
bool braid_parse_count(const char *text, size_t *value);

/* Also "64KB", "64 KiB" and "1.5G"; all units are powers of 1024. */
bool braid_parse_size(const char *text, size_t *value);

/* Milliseconds, unless the unit is s, min or h.  "1m" is ambiguous. */
bool braid_parse_ms(const char *text, size_t *value);

/* 1 for yes, on and true, and 0 for their opposites; or else a count. */
bool braid_parse_switch(const char *text, size_t *value);

#endif
