/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The words by which the doctor's output names things. */
#ifndef BRAID_TOOLS_WORDS_H
#define BRAID_TOOLS_WORDS_H

#include <limits.h>

#include "doctor.h"

/* Returned by value, so that it can be an argument of printf(). */
struct doctor_word {
	char s[PATH_MAX];
};

/* `text` as one word of a shell command, in quotes if it needs them. */
struct doctor_word doctor_quote(const char *text);

/* An address with no scope and no port. */
struct braid_addr_text doctor_ip(const union braid_addr *addr);
struct braid_addr_text doctor_gid(const struct braid_port_addr *local);

const char *doctor_gid_type(const struct braid_port_addr *local);
const char *doctor_state(const struct doctor_port *port);
const char *doctor_link_layer(const struct doctor_port *port);
const char *doctor_severity(const struct doctor_finding *finding);

/* How the device reaches a GPU's memory; empty if it cannot. */
const char *doctor_gpu_way(const struct braid_device *device);

#endif
