/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the kernel's attribute files, named by printf formats. */
#include "sysfs.h"

#include <limits.h>
#include <stdarg.h>

static bool read_line(char *line, size_t size, const char *path)
{
	FILE *file = fopen(path, "re");

	if (!file || !fgets(line, (int)size, file))
		*line = '\0';
	if (file)
		fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return *line != '\0';
}

bool doctor_read_line(char *line, size_t size, const char *path_fmt, ...)
{
	char path[PATH_MAX];
	va_list args;

	va_start(args, path_fmt);
	vsnprintf(path, sizeof(path), path_fmt, args);
	va_end(args);
	return read_line(line, size, path);
}

long doctor_read_number(const char *path_fmt, ...)
{
	char path[PATH_MAX], line[32];
	va_list args;

	va_start(args, path_fmt);
	vsnprintf(path, sizeof(path), path_fmt, args);
	va_end(args);
	read_line(line, sizeof(line), path);
	return strtol(line, NULL, 0);
}

bool doctor_exists(const char *path_fmt, ...)
{
	char path[PATH_MAX];
	va_list args;

	va_start(args, path_fmt);
	vsnprintf(path, sizeof(path), path_fmt, args);
	va_end(args);
	return !access(path, F_OK);
}
