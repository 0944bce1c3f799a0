/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writes to the terminal and the report, at once, since a run may be cut off.
 */
#include "check.h"

#include <err.h>
#include <stdarg.h>

#define WARNINGS_SHOWN 4

static FILE *report;

void check_report_open(const char *path)
{
	report = fopen(path, "we");
	if (!report)
		err(CHECK_CANNOT_RUN, "cannot write the report %s", path);
}

static void put(FILE *file, const char *text)
{
	if (file && (fputs(text, file) == EOF || fflush(file)))
		err(CHECK_CANNOT_RUN, "cannot write the %s",
		    file == report ? "report" : "output");
}

static __attribute__((format(printf, 2, 0))) void print(FILE *screen,
							const char *format,
							va_list args)
{
	char *text;

	if (vasprintf(&text, format, args) < 0)
		errx(CHECK_CANNOT_RUN, "out of memory");
	put(screen, text);
	put(report, text);
	free(text);
}

void check_say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print(stdout, format, args);
	va_end(args);
}

void check_record(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print(NULL, format, args);
	va_end(args);
}

/* The terminal gets braid's first warnings, without libfabric's preamble. */
void check_say_cause(const char *who, const struct check_outcome *outcome)
{
	static const char mark[] = "<warn> ";
	const char *line = outcome->log;
	int shown = 0;

	check_say("        %s%s\n", who, outcome->text);
	while (*line && shown < WARNINGS_SHOWN) {
		const char *end = strchrnul(line, '\n');
		const char *name = strstr(line, ":braid:");
		const char *text = name ? strstr(name, mark) : NULL;

		if (text && text < end) {
			text += strlen(mark);
			check_say("        %sbraid: %.*s\n", who,
				  (int)(end - text), text);
			shown++;
		}
		line = *end ? end + 1 : end;
	}
}

void check_finish(enum check_status status)
{
	if (report && fclose(report))
		err(CHECK_CANNOT_RUN, "cannot write the report");
	exit(status);
}

void check_give_up(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	warnx("%s", text);
	check_record("gave up: %s\n", text);
	check_finish(CHECK_CANNOT_RUN);
}
