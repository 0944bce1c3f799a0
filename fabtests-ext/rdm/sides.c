/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens a domain with several workers, and four siblings in it. */
#include "sides.h"

struct fx_side elder, sides[SIDES];
atomic_size_t running;

void open_domain(const char *workers, struct fx_config config)
{
	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_WORKERS", workers, 1));
	if (!config.threading)
		config.threading = FI_THREAD_DOMAIN;
	if (config.type != FI_EP_MSG && config.type != FI_EP_DGRAM) {
		config.caps |= FI_RMA | FI_ATOMIC;
		config.no_desc = true;
		config = fx_rdm(config);
	}
	fx_open(&elder, &config);
}

void open_sides(const char *workers, struct fx_config config)
{
	open_domain(workers, config);
	for (size_t i = 0; i < SIDES; i++) {
		fx_sibling_open(&sides[i], &elder);
		sides[i].ep = fx_endpoint(&sides[i], elder.info);
	}
	for (size_t i = 0; i < SIDES; i++)
		fx_sibling_aim(&sides[i], &sides[i ^ 1]);
	running = SIDES;
}

void close_sides(void)
{
	for (size_t i = 0; i < SIDES; i++)
		fx_sibling_close(&sides[i]);
	fx_close(&elder);
	fx_expect_workers(0);
}

struct fid_cntr *open_counter(enum fi_wait_obj wait)
{
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(elder.domain,
			      &(struct fi_cntr_attr){ .wait_obj = wait }, &cntr,
			      NULL));
	return cntr;
}
