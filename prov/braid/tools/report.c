/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The lists of a report: its ports and its findings. */
#include "doctor.h"

#include <err.h>
#include <stdarg.h>

static void *grow(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count + 1, size);
	if (!array)
		errx(DOCTOR_CANNOT_RUN, "out of memory");
	return array;
}

char *doctor_format(const char *fmt, ...)
{
	va_list args;
	char *text;
	int ret;

	va_start(args, fmt);
	ret = vasprintf(&text, fmt, args);
	va_end(args);
	if (ret < 0)
		errx(DOCTOR_CANNOT_RUN, "out of memory");
	return text;
}

void doctor_problem(struct doctor_report *report, const char *id, char *text,
		    char *fix)
{
	report->findings = grow(report->findings, report->finding_count,
				sizeof(*report->findings));
	report->findings[report->finding_count++] =
		(struct doctor_finding){ .id = id, .text = text, .fix = fix };
}

void doctor_warning(struct doctor_report *report, const char *id, char *text,
		    char *fix)
{
	doctor_problem(report, id, text, fix);
	report->findings[report->finding_count - 1].warning = true;
}

void doctor_add_port(struct doctor_report *report,
		     const struct doctor_port *port)
{
	report->ports = grow(report->ports, report->port_count, sizeof(*port));
	report->ports[report->port_count++] = *port;
}

size_t doctor_problem_count(const struct doctor_report *report)
{
	size_t count = 0;

	for (size_t i = 0; i < report->finding_count; i++)
		count += !report->findings[i].warning;
	return count;
}

const struct braid_port_addr *doctor_next_port_addr(
	const struct doctor_report *report, const struct doctor_port *port,
	const struct braid_port_addr *local)
{
	const struct braid_scan *scan = &report->scan;

	for (size_t i = local ? (size_t)(local - scan->locals) + 1 : 0;
	     i < scan->local_count; i++) {
		local = &scan->locals[i];
		if (local->port == port->number &&
		    braid_device_same(&local->device, &port->device->id))
			return local;
	}
	return NULL;
}

void doctor_report_free(struct doctor_report *report)
{
	for (size_t i = 0; i < report->finding_count; i++) {
		free(report->findings[i].text);
		free(report->findings[i].fix);
	}
	free(report->findings);
	free(report->ports);
	braid_scan_free(&report->scan);
}
