/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The parts of the module that stands in for libfabric's verbs provider. */
#ifndef BRAID_VERBS_STAND_IN_H
#define BRAID_VERBS_STAND_IN_H

#include "device/scan.h"
#include "util/log.h"

#define BRAID_VERBS_STRANGER                                                   \
	"braid's stand-in for verbs cannot talk to the real verbs provider: set FI_PROVIDER_PATH alike at both ends"

/* This is what libfabric knows.  The code below it logs as braid_provider. */
extern struct fi_provider braid_verbs_provider;

/* Declares and reads FI_VERBS_IFACE and FI_VERBS_DEVICE_NAME. */
void braid_verbs_settings_load(void);

/* Tells the user of each FI_VERBS_* variable that has no use or no match. */
void braid_verbs_settings_review(void);

const char *braid_verbs_leave_out(const struct braid_port_addr *local);
const char *braid_verbs_adapt(struct fi_info *offer,
			      const struct braid_device *device, bool layered);

int braid_verbs_getinfo(uint32_t version, const char *node, const char *service,
			uint64_t flags, const struct fi_info *hints,
			struct fi_info **list);

/* Copies an info that has verbs' names into one with braid's. */
int braid_verbs_info_import(const struct fi_info *info, struct fi_info **copy);

int braid_verbs_fabric_open(struct fi_fabric_attr *attr,
			    struct fid_fabric **fabric, void *context);

#endif
