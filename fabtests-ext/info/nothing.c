/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* When fi_getinfo can offer nothing at all, the log says why. */
#include "../common/side.h"

static void expect_nothing(const char *reason)
{
	struct fi_info *info;

	fx_need_braid();
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, NULL, &info), -FI_ENODATA);
	CHECK_TEXT(fx_log_take(), reason);
}

static void no_device(void)
{
	CHECK_OK(setenv("FI_LOG_LEVEL", "info", 1));
	expect_nothing("no RDMA device");
}

static void refuse(const char *name, const char *value)
{
	CHECK_OK(setenv(name, value, 1));
	expect_nothing(name);
}

static void bad_lanes_zero(void)
{
	refuse("FI_BRAID_LANES", "0");
}

static void bad_lanes_too_many(void)
{
	refuse("FI_BRAID_LANES", "17");
}

static void bad_lanes_trailing_text(void)
{
	refuse("FI_BRAID_LANES", "4x");
}

static void bad_stripe_min_negative(void)
{
	refuse("FI_BRAID_STRIPE_MIN", "-1");
}

static const struct fx_case cases[] = {
	FX_CASE(no_device),
	FX_CASE(bad_lanes_zero),
	FX_CASE(bad_lanes_too_many),
	FX_CASE(bad_lanes_trailing_text),
	FX_CASE(bad_stripe_min_negative),
};

FX_MAIN(cases)
