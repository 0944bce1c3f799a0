/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Pairs the ports of two ends, and arms lanes for path migration. */
#include "cm/ports.h"
#include "device/qp.h"
#include "device/route.h"
#include "util/params.h"

#define IB_FULL_MEMBER 0x8000

static bool scan_ports(const struct braid_cm_conn *conn,
		       struct braid_scan *scan)
{
	struct braid_error error;

	if (!braid_params.spread_ports || conn->lane_count == 1 ||
	    conn->ep->device->attr.phys_port_cnt == 1)
		return false;
	if (!braid_scan_one(scan, conn->ep->device, &error))
		return true;
	braid_warn("the lanes stay on one port: %s", error.data);
	return false;
}

static uint64_t port_bit(uint8_t port)
{
	return 1ULL << (port % 64);
}

static bool is_candidate(const struct braid_cm_conn *conn,
			 const struct braid_port_addr *local, uint64_t used)
{
	return !(used & port_bit(local->port)) &&
	       braid_port_addr_active(local) &&
	       !braid_addr_is_link_local(&local->addr) &&
	       local->addr.sa.sa_family == conn->paths[0].source.sa.sa_family;
}

void braid_ports_offer(const struct braid_cm_conn *conn,
		       struct braid_cm_data *accept)
{
	uint64_t used = port_bit(conn->lanes[0]->port);
	struct braid_scan scan;
	size_t count = 0;

	if (!scan_ports(conn, &scan))
		return;
	for (size_t i = 0; i < scan.local_count && count < BRAID_OTHER_PORTS;
	     i++) {
		if (is_candidate(conn, &scan.locals[i], used)) {
			used |= port_bit(scan.locals[i].port);
			accept->others[count++] =
				braid_addr_ip(&scan.locals[i].addr);
		}
	}
	braid_scan_free(&scan);
}

void braid_ports_pair(struct braid_cm_conn *conn)
{
	uint64_t used = port_bit(conn->lanes[0]->port);
	struct braid_scan scan;

	if (!scan_ports(conn, &scan))
		return;
	for (size_t i = 0; i < BRAID_OTHER_PORTS; i++) {
		union braid_addr peer;

		braid_addr_from_ip(&peer, &conn->remote.others[i]);
		for (size_t j = 0;
		     j < scan.local_count && !braid_addr_is_any(&peer); j++) {
			const struct braid_port_addr *local = &scan.locals[j];

			if (is_candidate(conn, local, used) &&
			    braid_route_reaches(local, &peer)) {
				used |= port_bit(local->port);
				conn->paths[conn->path_count++] =
					(struct braid_path){ local->addr,
							     peer };
				break;
			}
		}
	}
	braid_scan_free(&scan);
}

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
		.alt_timeout = braid_ack_timeout(),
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

	/* The LIDs that were exchanged are alternates to lane 0's path only. */
	if (!conn->alternate.lid || !conn->remote.alternate_lid ||
	    lane->route.ah.is_global ||
	    lane->port != conn->lanes[0]->cm.id->port_num)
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
 * given up at once only if lane 0's port can take its work.
 */
void braid_ports_changed(struct braid_cm_conn *conn, uint8_t port, bool up)
{
	struct braid_error error;
	bool spared;

	if (conn->state != BRAID_CM_UP)
		return;
	spared = conn->lanes[0]->port != port;
	braid_error_format(&error, FI_ENETDOWN, "port %u is down", port);
	for (unsigned int i = 0;
	     i < conn->lane_count && conn->state == BRAID_CM_UP; i++) {
		struct braid_cm_lane *lane = conn->lanes[i];

		if (!lane || lane->state != BRAID_CM_LANE_UP)
			continue;
		if (up)
			arm(lane);
		else if (spared && lane->port == port && !lane->armed)
			braid_cm_lose_lane(lane, &error, false);
	}
}
