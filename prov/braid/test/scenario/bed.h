/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the scenarios share: side a on sim0, side b on sim1, and leak checks. */
#ifndef BRAID_TEST_BED_H
#define BRAID_TEST_BED_H

#include "../../../../fabtests-ext/common/rdm.h"
#include "../sim/sim.h"

#define BED_QPS 64

extern struct fx_pair pair;
extern struct fx_side *const a, *const b;

/* These take effect only before the case's first call of libfabric. */
void bed_set(const char *variable, unsigned long value);

/* Opens both sides with no endpoints.  RDM ones are tagged. */
void bed_prepare(const char *profile, struct fx_config config);
void bed_open(const char *profile, struct fx_config config);

/* Closes both sides; nothing may be left on the devices. */
void bed_close(void);
void bed_check_leaks(void);

/* The IP port in the name of any kind of endpoint. */
uint16_t bed_port(struct fid *fid);

/* The QPs of one device that can send, oldest first. */
size_t bed_qps(unsigned int device, struct sim_qp_info qps[BED_QPS]);

/* Side a's newest QP that can send: with one lane, that lane's. */
uint32_t bed_newest_qp(void);

/* Checked sends both ways, a write and a read. */
void bed_traffic(size_t len);

/* Progresses both sides until the condition holds. */
#define BED_AWAIT(condition)                                                   \
	for (double since_ = 0; !(condition); fx_idle(&since_, #condition))    \
	fx_progress(a)

#endif
