/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of drivers, as read in rdma-core 65 and Linux 6.12. */
#include "device/driver.h"

#define MICROSOFT 0x1414
#define ASKED UINT32_MAX
#define FLUSHES_ALL BRAID_QUIRK_FLUSHES_ALL
#define FIXED_CQ BRAID_QUIRK_FIXED_CQ
#define NO_UD BRAID_QUIRK_NO_UD
#define LIVE_PSN BRAID_QUIRK_LIVE_PSN

/* By vendor, because udev renames devices. */
static const struct braid_driver drivers[] = {
	{ 0x14e4, FLUSHES_ALL, ASKED }, /* bnxt_re */
	{ 0x1425, FLUSHES_ALL | FIXED_CQ, ASKED }, /* cxgb4 */
	{ 0x1ded, FIXED_CQ, ASKED }, /* erdma */
	{ 0x19e5, FIXED_CQ | BRAID_QUIRK_COPIES_RECEIVES, ASKED }, /* hns */
	{ 0x1dd8, FLUSHES_ALL | FIXED_CQ, ASKED }, /* ionic */
	{ 0x8086, FLUSHES_ALL, ASKED }, /* irdma */
	/* mana accepts any inline size, and ignores IBV_SEND_INLINE. */
	{ MICROSOFT, FIXED_CQ | NO_UD, 0 },
	/* mlx4, mlx5 */
	{ 0x2c9, LIVE_PSN | BRAID_QUIRK_SCATTERS_TO_CQE, ASKED },
	{ 0x1077, FLUSHES_ALL | FIXED_CQ | NO_UD, 128 }, /* qedr */
	/* rxe */
	{ 0xffffff,
	  LIVE_PSN | BRAID_QUIRK_HIDES_BAD_KEYS | BRAID_QUIRK_FENCE_STALLS,
	  ASKED },
	{ 0x626d74, FIXED_CQ | BRAID_QUIRK_READS_LAG, ASKED }, /* siw */
};

/* mana may name no vendor, and is then known by giving no message size. */
static uint32_t vendor_of(struct ibv_context *context,
			  const struct ibv_device_attr *attr)
{
	struct ibv_port_attr port;

	if (!attr->vendor_id && !ibv_query_port(context, 1, &port) &&
	    !port.max_msg_sz)
		return MICROSOFT;
	return attr->vendor_id;
}

const struct braid_driver *braid_driver_find(struct ibv_context *context,
					     const struct ibv_device_attr *attr)
{
	static const struct braid_driver plain = { .max_inline = ASKED };
	uint32_t vendor_id = vendor_of(context, attr);

	for (size_t i = 0; i < count_of(drivers); i++)
		if (drivers[i].vendor_id == vendor_id)
			return &drivers[i];
	return &plain;
}
