/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What fi_braid_doctor learns about a host, and the steps that learn it. */
#ifndef BRAID_TOOLS_DOCTOR_H
#define BRAID_TOOLS_DOCTOR_H

#include "device/scan.h"

enum doctor_status {
	DOCTOR_HEALTHY = 0,
	DOCTOR_PROBLEM = 1,
	DOCTOR_CANNOT_RUN = 2,
};

/* A port, whether or not it has an address. */
struct doctor_port {
	const struct braid_device *device;
	uint8_t number;
	struct ibv_port_attr attr;
	char netdev[IF_NAMESIZE]; /* the port's own; empty if it has none */
	char bond[IF_NAMESIZE]; /* of which that netdev is a member */
};

struct doctor_finding {
	const char *id;
	bool warning; /* braid works, though perhaps not as intended */
	char *text;
	char *fix; /* a shell command */
};

struct doctor_report {
	struct braid_scan scan;
	struct doctor_port *ports;
	size_t port_count;
	struct doctor_finding *findings;
	size_t finding_count;

	const char *peer_name; /* NULL if no peer was given */
	union braid_addr peer;
	const struct braid_port_addr *way; /* NULL if the peer is unreachable */
};

/* report.c.  These end the program when memory runs out. */

char *doctor_format(const char *fmt, ...) BRAID_PRINTF(1);

/* The report takes `text` and `fix`, which come from doctor_format(). */
void doctor_problem(struct doctor_report *report, const char *id, char *text,
		    char *fix);
void doctor_warning(struct doctor_report *report, const char *id, char *text,
		    char *fix);
void doctor_add_port(struct doctor_report *report,
		     const struct doctor_port *port);
size_t doctor_problem_count(const struct doctor_report *report);
void doctor_report_free(struct doctor_report *report);

/* The port's address after `local`, or after NULL its first; else NULL. */
const struct braid_port_addr *doctor_next_port_addr(
	const struct doctor_report *report, const struct doctor_port *port,
	const struct braid_port_addr *local);

/* scan.c: finds all addresses; then the ports that the FI_BRAID_* lists allow.
 */
int doctor_scan(struct doctor_report *report, struct braid_error *error);
void doctor_select(struct doctor_report *report);

/* check_*.c: each adds its findings. */
void doctor_check_settings(struct doctor_report *report);
void doctor_check_kernel(struct doctor_report *report);
void doctor_check_memlock(struct doctor_report *report);
void doctor_check_cache(struct doctor_report *report);
void doctor_check_ports(struct doctor_report *report);
void doctor_check_subnets(struct doctor_report *report);
void doctor_check_peer(struct doctor_report *report);
void doctor_check_provider(struct doctor_report *report);

/* print_*.c: to standard output. */
void doctor_print_text(const struct doctor_report *report);
void doctor_print_json(const struct doctor_report *report);

#endif
