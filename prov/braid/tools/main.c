/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_braid_doctor: shows what braid sees of this host, and what is amiss. */
#include "doctor.h"

#include <err.h>
#include <getopt.h>

#include "util/params.h"
#include "util/resolve.h"

/* The shared code logs in this name; the provider itself is not linked in. */
struct fi_provider braid_provider = { .name = "braid" };

static const char usage[] =
	"usage: fi_braid_doctor [--json] [PEER]\n"
	"\n"
	"Lists this host's RDMA ports and addresses as braid sees them, and each\n"
	"fault in their set-up with a command for it.  Changes nothing.\n"
	"\n"
	"  PEER           a host name or IP address: show which device reaches it\n"
	"  -j, --json     print one JSON object\n"
	"  -h, --help     print this text\n"
	"  -V, --version  print the version\n"
	"\n"
	"Exit status: 0 no problem, 1 a problem was found, 2 could not run.\n";

static _Noreturn void finish(enum doctor_status status)
{
	if (fflush(stdout) || ferror(stdout))
		err(DOCTOR_CANNOT_RUN, "cannot write the output");
	exit(status);
}

/* Returns whether JSON is wanted, and leaves optind at the operands. */
static bool parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	bool json = false;
	int option;

	while ((option = getopt_long(argc, argv, "jhV", options, NULL)) != -1) {
		switch (option) {
		case 'j':
			json = true;
			break;
		case 'h':
			fputs(usage, stdout);
			finish(DOCTOR_HEALTHY);
		case 'V':
			puts("fi_braid_doctor " PACKAGE_VERSION);
			finish(DOCTOR_HEALTHY);
		default:
			errx(DOCTOR_CANNOT_RUN, "see --help");
		}
	}
	if (argc - optind > 1)
		errx(DOCTOR_CANNOT_RUN, "takes one peer at most; see --help");
	return json;
}

static void resolve_peer(struct doctor_report *report)
{
	struct braid_error error = { .data = "it names no host" };
	struct braid_node node;

	if (braid_node_parse(&node, report->peer_name, NULL, &error) ||
	    !*node.host ||
	    braid_node_resolve(&node, AF_UNSPEC, 0, &report->peer, 1, &error) <
		    0 ||
	    braid_addr_is_any(&report->peer))
		errx(DOCTOR_CANNOT_RUN,
		     "'%s' is not the IP address or name of a host: %s",
		     report->peer_name, error.data);
}

int main(int argc, char **argv)
{
	bool json = parse_options(argc, argv);
	struct doctor_report report = { .peer_name = argv[optind] };
	struct braid_error error;
	bool healthy;

	if (report.peer_name)
		resolve_peer(&report);
	if (doctor_scan(&report, &error))
		errx(DOCTOR_CANNOT_RUN, "%s", braid_error_text(&error));

	braid_params_load_environment();
	doctor_check_settings(&report);
	doctor_select(&report);
	doctor_check_kernel(&report);
	doctor_check_ports(&report);
	doctor_check_provider(&report);
	doctor_check_memlock(&report);
	doctor_check_cache(&report);
	doctor_check_subnets(&report);
	if (report.peer_name)
		doctor_check_peer(&report);

	if (json)
		doctor_print_json(&report);
	else
		doctor_print_text(&report);
	healthy = !doctor_problem_count(&report);
	doctor_report_free(&report);
	finish(healthy ? DOCTOR_HEALTHY : DOCTOR_PROBLEM);
}
