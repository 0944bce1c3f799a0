/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Arms lanes for path migration, and takes them off a port that is down. */
#include "cm/ports.h"

#include "cm/path.h"
#include "device/qp.h"

#define IB_FULL_MEMBER 0x8000

static bool query_active(const struct braid_cm_conn *conn, uint8_t port,
			 struct ibv_port_attr *attr)
{
	return !ibv_query_port(conn->ep->device->context, port, attr) &&
	       attr->state == IBV_PORT_ACTIVE &&
	       attr->link_layer != IBV_LINK_LAYER_ETHERNET;
}

/* The alternate is another port of the subnet, or else a second LID. */
uint16_t braid_migrate_choose(struct braid_cm_conn *conn)
{
	const struct ibv_device_attr *device = &conn->ep->device->attr;
	struct ibv_port_attr own, other;

	conn->alternate.lid = 0;
	if (!(device->device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) ||
	    !query_active(conn, conn->lanes[0]->port, &own))
		return 0;
	for (unsigned int port = 1; port <= device->phys_port_cnt; port++) {
		if (port != conn->lanes[0]->port &&
		    query_active(conn, (uint8_t)port, &other) &&
		    other.sm_lid == own.sm_lid) {
			conn->alternate.port = (uint8_t)port;
			conn->alternate.path_bits = 0;
			return conn->alternate.lid = other.lid;
		}
	}
	conn->alternate.port = conn->lanes[0]->port;
	conn->alternate.path_bits = 1;
	return conn->alternate.lid = own.lmc ? own.lid + 1 : 0;
}

static void arm(struct braid_cm_lane *lane)
{
	const struct braid_route *standby = &lane->standby;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.path_mig_state = IBV_MIG_REARM,
		.alt_ah_attr = standby->ah,
		.alt_port_num = standby->ah.port_num,
		.alt_pkey_index = standby->pkey_index,
		.alt_timeout = braid_ack_timeout(lane),
	};
	struct ibv_port_attr port;
	struct braid_error error;

	if (lane->armed || !standby->ah.dlid ||
	    !query_active(lane->conn, standby->ah.port_num, &port))
		return;
	lane->armed = !braid_qp_modify(lane->ep->device, lane->qp, &attr,
				       IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
				       &error);
	if (!lane->armed)
		braid_warn("lane %u has no alternate path: %s", lane->index,
			   error.data);
}

static int find_pkey(const struct braid_cm_conn *conn, uint8_t port,
		     __be16 pkey)
{
	struct ibv_context *context = conn->ep->device->context;
	int index = ibv_get_pkey_index(context, port,
				       pkey | htobe16(IB_FULL_MEMBER));

	return index >= 0 ? index
			  : ibv_get_pkey_index(context, port,
					       pkey & ~htobe16(IB_FULL_MEMBER));
}

void braid_migrate_start(struct braid_cm_lane *lane)
{
	struct braid_cm_conn *conn = lane->conn;
	int pkey_index;

	/* The LIDs that were exchanged are alternates to the first path only.
	 */
	if (!conn->alternate.lid || !conn->remote.alternate_lid ||
	    lane->route.ah.is_global ||
	    braid_paths_find(conn, lane->cm.id) != 0)
		return;
	pkey_index = find_pkey(conn, conn->alternate.port,
			       lane->cm.id->route.addr.addr.ibaddr.pkey);
	if (pkey_index < 0)
		return;
	lane->standby =
		(struct braid_route){ lane->route.ah, (uint16_t)pkey_index };
	lane->standby.ah.dlid = conn->remote.alternate_lid;
	lane->standby.ah.port_num = conn->alternate.port;
	lane->standby.ah.src_path_bits = conn->alternate.path_bits;
	arm(lane);
}

void braid_migrate_moved(struct braid_cm_lane *lane, bool success)
{
	struct braid_route old = lane->route;

	lane->armed = false;
	if (!success) {
		braid_warn("lane %u could not move to its alternate path",
			   lane->index);
	} else if (lane->standby.ah.dlid) {
		lane->route = lane->standby;
		lane->standby = old;
		lane->port = lane->route.ah.port_num;
		braid_info("lane %u has moved to port %u, LID %u", lane->index,
			   lane->port, lane->route.ah.dlid);
		braid_cm_tell_worker(lane->conn);
	}
	arm(lane);
}

/*
 * A link that is down for less than the time-out costs nothing, so a lane is
 * given up at once only if another port can take its work.
 */
void braid_ports_changed(struct braid_cm_conn *conn, uint8_t port, bool up)
{
	struct braid_error error;
	bool spared;

	if (conn->state != BRAID_CM_UP)
		return;
	spared = conn->lanes[0]->port != port ||
		 (conn->resumes && !conn->lanes[0]->armed &&
		  braid_paths_avoid(conn, port));
	braid_error_format(&error, FI_ENETDOWN,
			   "the link of port %u of %s is down", port,
			   conn->ep->device->id.name);
	for (unsigned int i = 0;
	     i < conn->lane_count && conn->state != BRAID_CM_DOWN; i++) {
		struct braid_cm_lane *lane = conn->lanes[i];

		if (!lane || lane->state != BRAID_CM_LANE_UP)
			continue;
		if (up)
			arm(lane);
		else if (spared && lane->port == port && !lane->armed)
			braid_cm_lose_lane(lane, &error, false);
	}
}
