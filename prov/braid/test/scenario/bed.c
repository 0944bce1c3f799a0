/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes the two sides of a scenario. */
#include "bed.h"

struct fx_pair pair;
struct fx_side *const a = &pair.a, *const b = &pair.b;

void bed_set(const char *variable, unsigned long value)
{
	char text[24];

	snprintf(text, sizeof(text), "%lu", value);
	CHECK_OK(setenv(variable, text, 1));
}

void bed_prepare(const char *profile, struct fx_config config)
{
	struct fx_config other;

	sim_reset(profile);
	if (config.type == FI_EP_RDM) {
		config.caps |= FI_RMA;
		config = fx_rdm(config);
	}
	other = config;
	other.addr = config.addr && strchr(config.addr, ':') ? SIM1_ADDR6
							     : SIM1_ADDR;
	if (!config.addr)
		config.addr = SIM0_ADDR;
	fx_pair_prepare(&pair, &config, &other);
}

void bed_open(const char *profile, struct fx_config config)
{
	bed_prepare(profile, config);
	fx_pair_join(&pair);
}

void bed_check_leaks(void)
{
	const char *leak = sim_leak();

	if (leak)
		FAIL("a %s has leaked", leak);
}

void bed_close(void)
{
	fx_pair_close(&pair);
	bed_check_leaks();
}

uint16_t bed_port(struct fid *fid)
{
	union {
		union fx_sockaddr addr;
		char room[FI_NAME_MAX];
	} name;

	CHECK_OK(fi_getname(fid, &name, &(size_t){ sizeof(name) }));
	return fx_port(&name.addr);
}

size_t bed_qps(unsigned int device, struct sim_qp_info qps[BED_QPS])
{
	size_t all = sim_list_qps(qps, BED_QPS), count = 0;

	for (size_t i = 0; i < all; i++)
		if (qps[i].device == device && qps[i].ready)
			qps[count++] = qps[i];
	return count;
}

uint32_t bed_newest_qp(void)
{
	struct sim_qp_info qps[BED_QPS];
	size_t count = bed_qps(0, qps);

	CHECK(count);
	return qps[count - 1].qp_num;
}

void bed_traffic(size_t len)
{
	fx_checked_exchange(a, len);
	fx_checked_write(a, len);
	fx_checked_read(a, len);
}
