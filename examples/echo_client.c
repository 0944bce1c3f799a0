/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * echo_client HOST PORT: has echo_server send back each line of the input.
 * When the connection ends, it asks fi_getinfo() for the device anew.
 */
#include "echo.h"

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define ATTEMPTS 5
#define PATIENCE_MS 15000

struct session {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct link link;
};

/* The next event, or 0 after an error or when the time is up. */
static uint32_t next_event(struct fid_eq *eq, int timeout_ms)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_cm_entry cm;
	uint32_t event;

	if (fi_eq_sread(eq, &event, &cm, sizeof(cm), timeout_ms, 0) > 0)
		return event;
	if (fi_eq_readerr(eq, &error, 0) > 0)
		warnx("%s", fi_eq_strerror(eq, error.prov_errno, error.err_data,
					   NULL, 0));
	return 0;
}

static void hang_up(struct session *session)
{
	next_event(session->eq, 0);
	link_close(&session->link);
	must(fi_close(&session->domain->fid));
	must(fi_close(&session->eq->fid));
	must(fi_close(&session->fabric->fid));
	fi_freeinfo(session->info);
	session->info = NULL;
}

/* The route to the server decides the device. */
static bool dial(struct session *session, const char *host, const char *port)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_info *hints = echo_hints(), *info;
	int ret = fi_getinfo(ECHO_VERSION, host, port, 0, hints, &info);

	fi_freeinfo(hints);
	if (ret) {
		warnx("no RDMA device reaches %s", host);
		return false;
	}
	session->info = info;
	must(fi_fabric(info->fabric_attr, &session->fabric, NULL));
	must(fi_eq_open(session->fabric, &attr, &session->eq, NULL));
	must(fi_domain(session->fabric, info, &session->domain, NULL));
	link_open(&session->link, session->domain, info, session->eq);
	return !fi_connect(session->link.ep, info->dest_addr, NULL, 0) &&
	       next_event(session->eq, PATIENCE_MS) == FI_CONNECTED;
}

static bool exchange(struct session *session, const char *line)
{
	struct link *link = &session->link;
	struct fi_cq_msg_entry done;
	size_t len = strlen(line);

	memcpy(link->buffer.out, line, len);
	if (link_send(link, len))
		return false;
	for (int pending = 2; pending; pending--) {
		if (fi_cq_sread(link->cq, &done, 1, NULL, PATIENCE_MS) != 1)
			return false;
		if (done.flags & FI_RECV)
			len = done.len;
	}
	printf("%s: %.*s", session->info->domain_attr->name, (int)len,
	       link->buffer.in);
	link_receive(link);
	return true;
}

int main(int argc, char **argv)
{
	struct session session = { 0 };
	char line[ECHO_SIZE];

	if (argc != 3)
		errx(2, "usage: echo_client HOST PORT");
	setvbuf(stdout, NULL, _IOLBF, 0);
	while (fgets(line, sizeof(line), stdin)) {
		for (unsigned int attempt = 0;; attempt++) {
			if ((session.info ||
			     dial(&session, argv[1], argv[2])) &&
			    exchange(&session, line))
				break;
			if (session.info)
				hang_up(&session);
			if (attempt == ATTEMPTS)
				errx(1, "giving up");
			sleep(attempt);
		}
	}
	if (session.info)
		hang_up(&session);
	return 0;
}
