/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The entry point, which joins the parts. */
#include "dgram/dgram.h"
#include "info/info.h"
#include "msg/msg.h"
#include "rdm/rdm.h"
#include "util/params.h"

const struct braid_ep_type *const braid_ep_types[] = {
	&braid_rdm_type,
	&braid_msg_type,
	&braid_dgram_type,
	NULL,
};

/* Every thread and descriptor belongs to an object, and ends with it. */
static void cleanup(void)
{
}

struct fi_provider braid_provider = {
	.name = "braid",
	.version = FI_VERSION(0, 1),
	.getinfo = braid_getinfo,
	.fabric = braid_fabric_open,
	.cleanup = cleanup,
};

/* Weak, since the stand-in for verbs links all this with an entry of its own.
 */
__attribute__((visibility("default"), weak)) struct fi_provider *fi_prov_ini(
	void);

/* libfabric skips a provider that claims less than the application asks for. */
struct fi_provider *fi_prov_ini(void)
{
	braid_provider.fi_version = fi_version();
	braid_params_load();
	braid_params_review_provider(NULL);
	return &braid_provider;
}
