/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Prints a report for people: a table, the way to the peer, the findings. */
#include "doctor.h"

#include "mem/hmem.h"
#include "words.h"

enum {
	DEVICE,
	PORT,
	STATE,
	LINK,
	NETDEV,
	ADDRESS,
	INDEX,
	TYPE,
	GID,
	COLUMNS
};

struct row {
	char cell[COLUMNS][96];
};

static const struct row heading = { { "DEVICE", "PORT", "STATE", "LINK",
				      "NETDEV", "ADDRESS", "INDEX", "TYPE",
				      "GID" } };

#define set_cell(row, column, ...)                                             \
	snprintf((row).cell[column], sizeof((row).cell[column]), __VA_ARGS__)

/* `local` is NULL for a port that has no address. */
static struct row make_row(const struct doctor_port *port,
			   const struct braid_port_addr *local)
{
	struct row row = { 0 };

	set_cell(row, DEVICE, "%s", port->device->id.name);
	set_cell(row, PORT, "%u", port->number);
	set_cell(row, STATE, "%s", doctor_state(port));
	set_cell(row, LINK, "%s", doctor_link_layer(port));
	set_cell(row, NETDEV, "%s", local ? local->netdev : port->netdev);
	if (local)
		set_cell(row, ADDRESS, "%s/%u", doctor_ip(&local->addr).s,
			 local->prefix);
	if (local && !port->device->iwarp) {
		set_cell(row, INDEX, "%u", local->gid_index);
		set_cell(row, TYPE, "%s", doctor_gid_type(local));
		set_cell(row, GID, "%s", doctor_gid(local).s);
	}
	return row;
}

static void measure_row(const struct row *row, size_t *widths)
{
	for (int i = 0; i < COLUMNS - 1; i++)
		widths[i] = braid_max(widths[i], strlen(row->cell[i]) + 2);
}

static void print_row(const struct row *row, size_t *widths)
{
	for (int i = 0; i < COLUMNS; i++)
		printf("%-*s", (int)widths[i],
		       *row->cell[i] ? row->cell[i] : "-");
	putchar('\n');
}

static void visit_rows(const struct doctor_report *report, size_t *widths,
		       void (*visit)(const struct row *, size_t *))
{
	visit(&heading, widths);
	for (size_t i = 0; i < report->port_count; i++) {
		const struct doctor_port *port = &report->ports[i];
		const struct braid_port_addr *local =
			doctor_next_port_addr(report, port, NULL);

		do {
			struct row row = make_row(port, local);

			visit(&row, widths);
		} while (local &&
			 (local = doctor_next_port_addr(report, port, local)));
	}
}

static void print_gpu_memory(const struct braid_device *device)
{
	const char *rdm = braid_hmem_lacks(device, FI_EP_RDM);
	const char *msg = braid_hmem_lacks(device, FI_EP_MSG);

	if (rdm)
		printf("%s: no GPU memory: braid does not offer %s\n",
		       device->id.name, rdm);
	else
		printf("%s: GPU memory can work, by %s%s%s\n", device->id.name,
		       doctor_gpu_way(device),
		       msg ? "; braid does not offer " : "", msg ? msg : "");
}

void doctor_print_text(const struct doctor_report *report)
{
	const struct braid_port_addr *way = report->way;
	size_t problems = doctor_problem_count(report);
	size_t widths[COLUMNS] = { 0 };

	if (report->port_count) {
		visit_rows(report, widths, measure_row);
		visit_rows(report, widths, print_row);
		putchar('\n');
		for (size_t i = 0; i < report->port_count; i++)
			if (!i || report->ports[i].device !=
					  report->ports[i - 1].device)
				print_gpu_memory(report->ports[i].device);
		putchar('\n');
	}
	if (way)
		printf("%s is reached through device %s, port %u, netdev %s, from %s\n\n",
		       doctor_ip(&report->peer).s, way->device.name, way->port,
		       way->netdev, doctor_ip(&way->addr).s);
	for (size_t i = 0; i < report->finding_count; i++) {
		const struct doctor_finding *finding = &report->findings[i];

		printf("%s [%s]: %s\n    %s\n\n", doctor_severity(finding),
		       finding->id, finding->text, finding->fix);
	}
	if (problems)
		printf("%zu problem%s found.\n", problems,
		       problems == 1 ? "" : "s");
	else
		puts("No problem found.");
}
