/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The stand-in's entry point, which takes the place of the provider's. */
#include "stand_in.h"

#include <pthread.h>

#include <rdma/fi_ext_braid.h>

#include "util/guise.h"
#include "util/params.h"

/* ofi_rxm answers a failed connection by calling again, and reports nothing. */
static void met_stranger(const union braid_addr *peer)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&told))
		braid_tell(
			"%s is not a braid endpoint, and " BRAID_VERBS_STRANGER,
			braid_addr_text(peer).s);
}

static const struct braid_guise guise = {
	.leave_out = braid_verbs_leave_out,
	.adapt = braid_verbs_adapt,
	.met_stranger = met_stranger,
};

static void introduce(void)
{
	braid_info("this verbs provider is braid " PACKAGE_VERSION
		   ", standing in for it");
	braid_verbs_settings_review();
}

/* A program that never asks for verbs hears nothing from the stand-in. */
static int getinfo(uint32_t version, const char *node, const char *service,
		   uint64_t flags, const struct fi_info *hints,
		   struct fi_info **list)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, introduce);
	return braid_verbs_getinfo(version, node, service, flags, hints, list);
}

/* Of two providers with one name, libfabric hides the lower version. */
struct fi_provider braid_verbs_provider = {
	.name = "verbs",
	.version = FI_BRAID_STAND_IN_VERSION,
	.getinfo = getinfo,
	.fabric = braid_verbs_fabric_open,
};

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	braid_guise = &guise;
	braid_verbs_provider.fi_version = fi_version();
	braid_verbs_provider.cleanup = braid_provider.cleanup;
	braid_params_load();
	braid_verbs_settings_load();
	return &braid_verbs_provider;
}
