/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Prints a report for programs, as one JSON object on one line. */
#include "doctor.h"

#include <locale.h>
#include <wchar.h>

#include "words.h"

/* Names and paths may hold any bytes, but JSON must be UTF-8. */
static void print_string(const char *text)
{
	putchar('"');
	while (*text) {
		mbstate_t state = { 0 };
		size_t len = mbrlen(text, strlen(text), &state);

		if (len > 4) {
			fputs("\\ufffd", stdout);
			len = 1;
		} else if ((unsigned char)*text < ' ' ||
			   strchr("\"\\", *text)) {
			printf("\\u%04x", *text);
		} else {
			fwrite(text, 1, len, stdout);
		}
		text += len;
	}
	putchar('"');
}

/* `before` is '{' or ','.  An empty value is null. */
static void print_member(char before, const char *name, const char *value)
{
	printf("%c\"%s\":", before, name);
	if (*value)
		print_string(value);
	else
		fputs("null", stdout);
}

static void print_port_addr(const struct doctor_port *port,
			    const struct braid_port_addr *local)
{
	print_member('{', "netdev", local->netdev);
	print_member(',', "address", doctor_ip(&local->addr).s);
	printf(",\"prefix\":%u,\"gid\":", local->prefix);
	if (port->device->iwarp) {
		fputs("null}", stdout);
		return;
	}
	print_member('{', "value", doctor_gid(local).s);
	print_member(',', "type", doctor_gid_type(local));
	printf(",\"index\":%u}}", local->gid_index);
}

static void print_port(const struct doctor_report *report,
		       const struct doctor_port *port)
{
	const struct braid_port_addr *local =
		doctor_next_port_addr(report, port, NULL);

	print_member('{', "device", port->device->id.name);
	printf(",\"port\":%u", port->number);
	print_member(',', "state", doctor_state(port));
	print_member(',', "link_layer", doctor_link_layer(port));
	print_member(',', "netdev", port->netdev);
	print_member(',', "bond", port->bond);
	print_member(',', "gpu_memory", doctor_gpu_way(port->device));
	fputs(",\"addresses\":[", stdout);
	while (local) {
		print_port_addr(port, local);
		local = doctor_next_port_addr(report, port, local);
		if (local)
			putchar(',');
	}
	fputs("]}", stdout);
}

static void print_peer(const struct doctor_report *report)
{
	const struct braid_port_addr *way = report->way;

	print_member('{', "address", doctor_ip(&report->peer).s);
	fputs(",\"via\":", stdout);
	if (!way) {
		fputs("null}", stdout);
		return;
	}
	print_member('{', "device", way->device.name);
	printf(",\"port\":%u", way->port);
	print_member(',', "netdev", way->netdev);
	print_member(',', "source", doctor_ip(&way->addr).s);
	fputs("}}", stdout);
}

static void print_finding(const struct doctor_finding *finding)
{
	print_member('{', "id", finding->id);
	print_member(',', "severity", doctor_severity(finding));
	print_member(',', "text", finding->text);
	print_member(',', "fix", finding->fix);
	putchar('}');
}

void doctor_print_json(const struct doctor_report *report)
{
	setlocale(LC_CTYPE, "C.UTF-8");
	printf("{\"healthy\":%s,\"ports\":[",
	       doctor_problem_count(report) ? "false" : "true");
	for (size_t i = 0; i < report->port_count; i++) {
		if (i)
			putchar(',');
		print_port(report, &report->ports[i]);
	}
	fputs("],\"peer\":", stdout);
	if (report->peer_name)
		print_peer(report);
	else
		fputs("null", stdout);
	fputs(",\"findings\":[", stdout);
	for (size_t i = 0; i < report->finding_count; i++) {
		if (i)
			putchar(',');
		print_finding(&report->findings[i]);
	}
	puts("]}");
}
