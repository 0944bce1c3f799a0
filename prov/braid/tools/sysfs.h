/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the one-line files of /sys and /proc/sys. */
#ifndef BRAID_TOOLS_SYSFS_H
#define BRAID_TOOLS_SYSFS_H

#include "util/base.h"

/* Stores the line without its end; an empty string if it cannot be read. */
bool doctor_read_line(char *line, size_t size, const char *path_fmt, ...)
	BRAID_PRINTF(3);

/* 0 if the file cannot be read. */
long doctor_read_number(const char *path_fmt, ...) BRAID_PRINTF(1);

bool doctor_exists(const char *path_fmt, ...) BRAID_PRINTF(1);

#endif
