/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the command line. */
#include "check.h"

#include <ctype.h>
#include <err.h>
#include <getopt.h>

#define USUAL_PORT "18516"
#define USUAL_WAIT 120
#define LONGEST_WAIT 86400

static const char usage[] =
	"usage: fi_braid_check [OPTION...]            on one host\n"
	"       fi_braid_check [OPTION...] --listen   on the first of two\n"
	"       fi_braid_check [OPTION...] PEER       on the second\n"
	"\n"
	"Sends checked traffic of every kind through an RDMA device with braid, and\n"
	"measures it beside the verbs provider.  Needs no root, and changes nothing.\n"
	"\n"
	"  -d, --device NAME     the RDMA device, such as mlx5_0\n"
	"  -a, --address IP      this host's RDMA address\n"
	"  -r, --report FILE     also write a report to attach to a bug\n"
	"  -o, --only PATTERN    only the steps that match, such as 'rdm-*'\n"
	"  -l, --listen          wait for the other host\n"
	"  -p, --port PORT       the TCP port where the hosts meet (" USUAL_PORT
	")\n"
	"  -w, --wait SECONDS    how long to wait for the other host (120)\n"
	"  -h, --help            print this text\n"
	"  -V, --version         print the version\n"
	"\n"
	"Exit status: 0 passed, 1 a step failed, 2 could not run or lost the peer.\n";

static char *trim(char *text)
{
	size_t len;

	while (isspace((unsigned char)*text))
		text++;
	for (len = strlen(text); len && isspace((unsigned char)text[len - 1]);)
		text[--len] = '\0';
	return text;
}

static unsigned int number(const char *what, const char *text, const char *unit,
			   unsigned long most)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (!isdigit((unsigned char)*text) || !value || value > most ||
	    (*end && strcmp(end, unit) != 0))
		errx(CHECK_CANNOT_RUN, "%s '%s' is not a number from 1 to %lu",
		     what, text, most);
	return (unsigned int)value;
}

/* HOST, HOST:PORT, an IPv6 address, or that in brackets with or without a port.
 */
static void read_peer(struct check_options *options, char *text)
{
	char *port = strrchr(text, ':'), *bracket = strrchr(text, ']');

	if (*text == '[' && bracket && (!bracket[1] || bracket + 1 == port)) {
		port = bracket[1] ? port : NULL;
		*bracket = '\0';
		text++;
	} else if (port != strchr(text, ':')) {
		port = NULL;
	}
	if (port) {
		*port++ = '\0';
		if (options->port && strcmp(options->port, port) != 0)
			errx(CHECK_CANNOT_RUN, "the port is both %s and %s",
			     options->port, port);
		options->port = port;
	}
	options->peer = text;
}

static void read_option(struct check_options *options, int option)
{
	switch (option) {
	case 'd':
		options->device = trim(optarg);
		break;
	case 'a':
		options->address = trim(optarg);
		break;
	case 'r':
		options->report = optarg;
		break;
	case 'o':
		options->only = trim(optarg);
		break;
	case 'l':
		options->listen = true;
		break;
	case 'p':
		options->port = trim(optarg);
		break;
	case 'w':
		options->wait_seconds = number("the time in seconds",
					       trim(optarg), "s", LONGEST_WAIT);
		break;
	case 'h':
		check_say("%s", usage);
		check_finish(CHECK_PASSED);
	case 'V':
		check_say("fi_braid_check " PACKAGE_VERSION "\n");
		check_finish(CHECK_PASSED);
	default:
		errx(CHECK_CANNOT_RUN, "see --help");
	}
}

struct check_options check_read_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "device", required_argument, NULL, 'd' },
		{ "address", required_argument, NULL, 'a' },
		{ "report", required_argument, NULL, 'r' },
		{ "only", required_argument, NULL, 'o' },
		{ "listen", no_argument, NULL, 'l' },
		{ "port", required_argument, NULL, 'p' },
		{ "wait", required_argument, NULL, 'w' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct check_options options = { .wait_seconds = USUAL_WAIT };
	int option;

	while ((option = getopt_long(argc, argv, "d:a:r:o:lp:w:hV", known,
				     NULL)) != -1)
		read_option(&options, option);
	if (argc - optind > !options.listen)
		errx(CHECK_CANNOT_RUN,
		     "takes one peer, or --listen, or neither; see --help");
	if (optind < argc)
		read_peer(&options, trim(argv[optind]));
	if (!options.port)
		options.port = USUAL_PORT;
	number("the port", options.port, "", UINT16_MAX);
	return options;
}
